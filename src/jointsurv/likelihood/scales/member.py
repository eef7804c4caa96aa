"""A member of a mixture that is itself a sum, over a rule for the scales' factors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, batches
from jointsurv.likelihood.marker_rows import MarkerRows
from jointsurv.likelihood.mixture import Member
from jointsurv.likelihood.quadrature import START_TOLERANCE, Quadrature
from jointsurv.likelihood.scales.given import Given, Nodes, Scaled
from jointsurv.likelihood.scales.guess import rough_posterior
from jointsurv.likelihood.scales.rows import ScaleRows
from jointsurv.likelihood.scales.rule import Rule, first_radius, settled
from jointsurv.likelihood.scales.structure import ScaleShape
from jointsurv.likelihood.scales.sums import NodeSums

_USUAL_VARIANCE = 0.25**2
_NUMBERS_A_NODE = 48  # About what the kernel is given and gives back.


def _for_spread(quadrature: Quadrature, loadings: Floats) -> Quadrature:
    """Finer where a scale hardly varies, as its correlations then move the likelihood little."""
    variances = (loadings**2).sum(axis=1)
    least = variances[variances > 0].min(initial=_USUAL_VARIANCE)
    tolerance = quadrature.tolerance * max(least / _USUAL_VARIANCE, 1e-4)
    return replace(quadrature, tolerance=max(tolerance, min(quadrature.tolerance, 1e-10)))


def _one_each(factors: Floats) -> Rule:
    zeros = np.zeros(len(factors))
    return Rule(Nodes(np.arange(len(factors)), factors), zeros, zeros)


def _rule(
    given: Given, subjects: Ints, posterior: list[Floats], search: Quadrature, tolerance: float
) -> Rule:
    """For some subjects, who follow one another."""

    def log_integrals(nodes: Nodes) -> Floats:
        own = nodes._replace(subject=nodes.subject + subjects[0])
        return given.integrate(own, search).log_integral

    centre, root = (each[subjects] for each in posterior)
    rule = settled(log_integrals, centre, root, given.loadings, tolerance)
    return replace(rule, nodes=rule.nodes._replace(subject=rule.nodes.subject + subjects[0]))


@dataclass(frozen=True, kw_only=True)
class ScaledMember(Member):
    """Its problem has the scaled markers at a standard deviation of 1."""

    scales: Sequence[ScaleRows]
    n_marker_channels: int  # They are the problem's last.

    @classmethod
    def of(cls, member: Member, markers: MarkerRows) -> Member:
        return cls(**vars(member), scales=markers.scales, n_marker_channels=len(markers.channels))

    def _shape(self, rows: ScaleRows) -> ScaleShape:
        first_block = len(self.problem.structure.channels)
        first_channel = first_block - self.n_marker_channels
        groups = [p.place + (first_block if p.is_square else first_channel) for p in rows.parts]
        return ScaleShape(tuple(groups), rows.effects, rows.functions, rows.has_constant)

    @np.errstate(all="ignore")
    def integrals(
        self,
        values: Floats,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output],
        weights: Floats | None,
    ) -> kernel.Result:
        scaled = Scaled(self.problem, self.scales, tuple(map(self._shape, self.scales)), values)
        quadrature = _for_spread(quadrature, scaled.loadings())
        found = NodeSums(scaled, quadrature, outputs, weights)
        count = len(self.problem.constants)
        size = len(scaled.factors)
        known = self.scales[0].known_factors
        if known is not None or not size:
            found.add(_one_each(np.empty((count, 0)) if known is None else known))
            return found.result()
        posterior = list(rough_posterior(found.plain))
        if (
            quadrature.grid_order is not None
        ):  # Time rules are being compared, and nothing may move.
            found.add(_one_each(posterior[0]))
            return found.result()
        tolerance = quadrature.tolerance
        # Settling a rule takes far fewer digits than its sum.
        rough = max(min(np.sqrt(tolerance) / 30, START_TOLERANCE), tolerance)
        search = replace(quadrature, tolerance=rough)
        nodes_each = int(2 * first_radius(tolerance) + 1) ** size
        for subjects in batches(count, nodes_each * _NUMBERS_A_NODE):
            rule = _rule(found.plain, subjects, posterior, search, tolerance)
            found.add(rule)
        return found.result()
