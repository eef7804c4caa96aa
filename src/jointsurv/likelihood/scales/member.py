"""A member of a mixture that is itself a sum, over a rule for the scales' factors.

Its derivatives are found as a mixture's are, by Fisher's and Louis' identities.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, batches, offsets_of
from jointsurv.likelihood.marker_rows import MarkerRows
from jointsurv.likelihood.mixture import Member
from jointsurv.likelihood.quadrature import START_TOLERANCE, Quadrature
from jointsurv.likelihood.scales.given import Given, Nodes, Scaled, rows_of
from jointsurv.likelihood.scales.guess import rough_posterior
from jointsurv.likelihood.scales.rows import ScaleRows
from jointsurv.likelihood.scales.rule import Rule, first_radius, log_sums, settled
from jointsurv.likelihood.scales.structure import ScaleShape

_DERIVATIVES = {"gradient", "hessian", "scores"}
_USUAL_VARIANCE = 0.25**2
_NUMBERS_A_NODE = 48  # About what the kernel is given and gives back.


class _Sum:
    """Everyone's outputs, filled in a few subjects at a time. Those with no nodes stay NaN."""

    def __init__(
        self,
        scaled: Scaled,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output],
        weights: Floats | None,
    ) -> None:
        self._scaled = scaled
        self._quadrature = quadrature
        self._outputs = outputs
        self._count = len(scaled.problem.constants)
        self._weights = np.ones(self._count) if weights is None else weights
        self._differentiates = not _DERIVATIVES.isdisjoint(outputs)
        self._asked: set[kernel.Output] = {*outputs} - {"gradient"}
        if self._differentiates:
            self._asked.add("scores")
        self.plain = scaled.given(linearised=False)
        self._given = scaled.given(linearised=True) if self._differentiates else self.plain
        n_functions = max(len(rows.totals) for rows in scaled.scales) * ("hessian" in outputs)
        self._by_function = {by: scaled.given(True, by) for by in range(1, n_functions)}
        self._moving = [each for each in scaled.directions if each.parameter is not None]
        self._hessian = np.zeros((len(self._given.rewritten.chain),) * 2)
        self._found: dict[Any, Floats] = {}

    def _put(self, key: Any, places: Ints, values: Floats, size: int | None = None) -> None:
        if key not in self._found:
            shape = (self._count if size is None else size, *values.shape[1:])
            self._found[key] = np.full(shape, np.nan)
        self._found[key][places] = values

    def add(self, rule: Rule) -> None:
        nodes = rule.nodes
        weights = None
        if "hessian" in self._outputs:
            weights = log_sums(nodes.subject, rule.logs)[2] * self._weights[nodes.subject]
        found = self._given.integrate(nodes, self._quadrature, self._asked, weights)
        subjects, totals, shares = log_sums(nodes.subject, found.log_integral + rule.log_weights)
        own = np.searchsorted(subjects, nodes.subject)
        mean = sparse.csr_array((shares, np.arange(len(own)), offsets_of(own, len(subjects))))
        is_capped = mean @ (found.nodes < 0) > np.sqrt(self._quadrature.tolerance)
        self._put("log_integral", subjects, totals)
        self._put("nodes", subjects, mean @ np.abs(found.nodes) * np.where(is_capped, -1, 1))
        if weights is not None:
            self._add_curvature(nodes, found, weights)
        if found.scores is not None:
            self._add_densities(nodes, found.scores)
            self._put("scores", subjects, mean @ found.scores)
        if weights is not None:
            spread = found.scores - self._found["scores"].take(nodes.subject, axis=0)
            spread *= np.sqrt(shares * self._weights[nodes.subject])[:, None]
            self._hessian += spread.T @ spread
        if found.factor_mean is not None:
            self._add_factors(nodes, found, subjects, mean)
        self._add_rows(nodes, found, shares)

    def _add_densities(self, nodes: Nodes, scores: Floats) -> None:
        """Their factors 1 / sigma, to the scores."""
        products = self._given.products([each.product for each in self._moving], nodes)
        for k, each in enumerate(self._moving):
            totals = self._scaled.scales[each.scale].totals[each.function].take(nodes.subject)
            scores[:, self._given.rewritten.added.start + k] += totals * products[:, k]

    def _add_curvature(self, nodes: Nodes, found: kernel.Result, weights: Floats) -> None:
        """The kernel's Hessian, and what it lacks as its 1 / sigma is linear in the multipliers.

        The second derivative of 1 / sigma is itself times x x', so that part is made of scores too.
        """
        added = self._given.rewritten.added
        scale = np.array([each.scale for each in self._moving])
        function = np.array([each.function for each in self._moving])
        products = self._given.products([each.product for each in self._moving], nodes).T * weights
        bend = products @ np.asarray(found.scores)[:, added]
        for by, given in self._by_function.items():
            scores = np.asarray(given.integrate(nodes, self._quadrature, ["scores"]).scores)
            bend[function == by] = products[function == by] @ scores[:, added]
        bend = np.where((function[:, None] > 0) & (function == 0), bend.T, bend)
        self._hessian += np.asarray(found.hessian)
        self._hessian[added, added] += bend * (scale[:, None] == scale)

    def _add_factors(self, nodes: Nodes, found: kernel.Result, subjects: Ints, mean: Any) -> None:
        """The moments of all the factors, from those of the rest at each node."""
        given = np.array(self._scaled.factors, dtype=np.int64) - 1
        size = len(given) + np.shape(found.factor_mean)[1]
        rest = np.setdiff1d(np.arange(size), given)
        means = np.empty((len(nodes.subject), size))
        means[:, given] = nodes.factors
        means[:, rest] = found.factor_mean
        self._put("factor_mean", subjects, mean @ means)
        means -= self._found["factor_mean"][nodes.subject]
        products = means[:, :, None] * means[:, None]
        products[:, rest[:, None], rest] += found.factor_covariance
        covariance = mean @ products.reshape(len(means), size**2)
        self._put("factor_covariance", subjects, covariance.reshape(len(subjects), size, size))

    def _add_rows(self, nodes: Nodes, found: kernel.Result, shares: Floats) -> None:
        """Outputs that are by row, or by panel."""
        problem = self._scaled.problem
        ragged: dict[Any, tuple[Ints, Floats]] = {}
        for place, channel in enumerate(problem.structure.channels):
            offsets = problem.tables[channel.table].offsets
            if found.row_means is not None:
                ragged[place] = offsets, found.row_means[place]
            if channel.future and found.panel_risks is not None:
                panels = offsets // len(np.asarray(problem.panel_integrals))
                ragged["panel_risks"] = panels, found.panel_risks
        for key, (offsets, values) in ragged.items():
            taken, rows = rows_of(offsets, nodes.subject)
            distinct, row = np.unique(rows, return_inverse=True)
            by_row = np.repeat(shares, np.diff(taken)), (row, np.arange(len(row)))
            mean = sparse.csr_array(by_row, shape=(len(distinct), len(row)))
            self._put(key, distinct, mean @ values, offsets[-1])

    def result(self) -> kernel.Result:
        chain = self._given.rewritten.chain
        found: dict[str, Any] = {k: v for k, v in self._found.items() if isinstance(k, str)}
        if "row_means" in self._outputs:
            count = len(self._scaled.problem.structure.channels)
            found["row_means"] = [self._found[place] for place in range(count)]
        if self._differentiates:
            scores = found.pop("scores")
            found["gradient"] = self._weights @ scores @ chain
            found["scores"] = scores @ chain if "scores" in self._outputs else None
        if "hessian" in self._outputs:
            found["hessian"] = chain.T @ (self._hessian + self._hessian.T) @ chain / 2
        return kernel.Result(**found)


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
        found = _Sum(scaled, quadrature, outputs, weights)
        count, size = len(self.problem.constants), len(scaled.factors)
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
