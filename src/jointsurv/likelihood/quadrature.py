"""How finely to integrate. Time rules, tolerances and node limits are all chosen here."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Mask
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.time_rule import ORDERS, TimeRule
from jointsurv.errors import ModelError
from jointsurv.kernel import MAX_NODES

if TYPE_CHECKING:
    from jointsurv.likelihood.backend import Backend, Evaluation

START_TOLERANCE = 1e-3  # While a start is sought.
COARSEST_FIT = 1e-4  # Past this the Hessian is too rough for Newton steps to settle.
# From this rank on, spheres take the place of a vast grid. Their error is random, and larger.
HIGH_RANK = kernel.MIN_SPHERE_RANK
_FINEST = 1e-13
_FACTOR = 20  # Between one tolerance and the next.
_USUAL_CURVATURE = 0.05
_PROBES = 48
_PEAKS_RANK = 3  # Past this, room for further peaks would make every subject's grid vast.


def check_tolerance(tolerance: float) -> None:
    if not _FINEST <= tolerance <= 0.1:
        raise ModelError(f"tolerance must be between 1e-13 and 0.1, not {tolerance!r}.")


@dataclass(frozen=True)
class Quadrature:
    rule: TimeRule
    tolerance: float  # For each integral over the random effects.
    max_nodes: float = MAX_NODES
    grid_order: int | None = None  # The same on every axis, in place of the tolerance.
    split: bool = False  # Whether time before entry is integrated apart, which gives U-.
    sharpness: float | None = None  # See `sharper`. If it is given, gradients have it too.

    def integrate(
        self,
        problem: kernel.Problem,
        parameters: Floats,
        outputs: Collection[kernel.Output],
        weights: Floats | None,
    ) -> kernel.Result:
        return kernel.integrate(
            problem,
            parameters,
            outputs,
            weights=weights,
            tolerance=self.tolerance,
            max_nodes=self.max_nodes,
            order=self.grid_order,
        )

    def sharper(self, rank: int) -> "Quadrature":
        """For a numerator's Hessian where every marker is integrated exactly.

        Such markers make the information a small difference of large terms. They also make the
        grid small, so at a low rank a finer one costs little.
        """
        tolerance = self.tolerance / (self.sharpness or _FACTOR)
        return replace(self, tolerance=tolerance) if rank < HIGH_RANK else self

    def serves_for(self, other: "Quadrature") -> bool:
        """Whether it is the same, or has a time rule too little finer for a change to pay."""
        is_close = other.rule.order <= self.rule.order <= 1.4 * other.rule.order
        return is_close and self == replace(other, rule=replace(other.rule, order=self.rule.order))

    def noise(self, rank: int, subjects: float) -> float:
        """How far the log-likelihood may jump, or its changes differ from its gradient's."""
        random = np.sqrt(subjects * self.tolerance) / 4 if rank >= HIGH_RANK else 0
        return float(subjects * self.tolerance / 4 + random)

    def finer_in_time(self, layout: Layout, parameters: Floats, steps: int = 2) -> "Quadrature":
        """With a time rule some steps up the ladder, as far as that goes."""
        order = ORDERS[min(ORDERS.index(self.rule.order) + steps, len(ORDERS) - 1)]
        return replace(self, rule=layout.time_rule(order, parameters))

    def refined(self, layout: Layout, parameters: Floats) -> "Quadrature":
        """Finer over time and over the random effects."""
        tolerance = max(self.tolerance / _FACTOR, _FINEST)
        finer = replace(self, tolerance=tolerance, max_nodes=min(4 * self.max_nodes, MAX_NODES))
        return finer.finer_in_time(layout, parameters)


def sharpness_for(rank: int, curvature: Floats | None = None) -> float:
    """Given any rough Hessian for one subject, in the optimiser's scaled coordinates.

    A Hessian's error, which goes as about the tolerance to the power 2/3, must be small beside its
    least curvature. Past two directions a finer grid is dear, and waits until it is needed.
    """
    if curvature is None or rank > 2:
        return _FACTOR
    least = np.linalg.eigvalsh(-curvature).min(initial=_USUAL_CURVATURE)
    return _FACTOR * min(float(_USUAL_CURVATURE / max(least, 1e-9)) ** 1.5, 100)


def first_node_limit(rank: int, tolerance: float) -> float:
    """Far from the estimate, a grid that met the tolerance could be vast and would be wasted.

    At a high rank this also decides where spheres are the cheaper rule.
    """
    if rank < HIGH_RANK:
        return float(max(4096, 6**rank) / (4 if tolerance >= START_TOLERANCE else 1))
    return float(np.clip(26 / np.sqrt(tolerance), 4096, MAX_NODES / 16))


def coarse_tolerances(tolerance: float) -> list[float]:
    """Those at which a fit searches, from the coarsest, before it integrates to its own."""
    return sorted({min(factor * tolerance, START_TOLERANCE) for factor in (100, 10)}, reverse=True)


def _disagreement(first: "Evaluation", second: "Evaluation") -> Floats:
    """How far each subject's integrals differ between two evaluations."""
    with np.errstate(invalid="ignore"):
        numerators = np.abs(first.log_numerator - second.log_numerator)
        return np.asarray(numerators + np.abs(first.log_entry_survival - second.log_entry_survival))


def probing_subjects(cohort: Cohort) -> Cohort:
    """Subjects that test a time rule: those followed longest, and a spread of the rest."""
    order = np.argsort(cohort.end, kind="stable")
    spread = np.linspace(0, len(cohort) - 1, _PROBES * 3 // 4).astype(np.int64)
    return cohort.of(np.union1d(order[spread], order[-_PROBES // 4 :]))


class Probe:
    """Chooses time rules by trying them on a few subjects. The reference needs no trial."""

    def __init__(self, layout: Layout, subjects: "Backend", rank: int, tries: bool) -> None:
        self.subjects = subjects
        self.rank = rank  # The directions of the random effects that need quadrature.
        self._layout = layout
        self._tries = tries
        self._ready: dict[TimeRule, Backend] = {}

    def choose(
        self, parameters: Floats, tolerance: float, max_nodes: float = MAX_NODES
    ) -> Quadrature:
        """The lowest time rule that meets the tolerance, with room to spare."""
        layout = self._layout
        found: dict[TimeRule, Evaluation] = {}
        # A grid that moved with the rule would add its own error to their difference.
        grid_order = 7 if self.rank <= 2 else 3 if self.rank <= 5 else 2

        def tried(quadrature: Quadrature) -> "Evaluation":
            rule = quadrature.rule
            if rule not in self._ready:
                self._ready[rule] = self.subjects.on(rule)
            if rule not in found:
                fixed_grid = replace(quadrature, grid_order=grid_order)
                found[rule] = self._ready[rule].evaluate(parameters, fixed_grid)
            return found[rule]

        lowest = next((order for order in ORDERS if order >= 1 - np.log10(tolerance)), ORDERS[-1])
        chosen = Quadrature(layout.time_rule(lowest, parameters), tolerance, max_nodes)
        while self._tries and chosen.rule.order < ORDERS[-3]:
            finer = chosen.finer_in_time(layout, parameters)
            error = _disagreement(tried(chosen), tried(finer)).max()
            if not error > max(tolerance / 4, 1e-12):
                break
            chosen = chosen.finer_in_time(layout, parameters, 1 + int(error > 100 * tolerance))
        return chosen

    def with_room(self, quadrature: Quadrature) -> Quadrature:
        """For a fit's check: with enough nodes allowed for a beta marker's further peaks."""
        has_peaks = any(marker.family.name == "beta" for marker in self._layout.markers)
        if not has_peaks or self.rank > _PEAKS_RANK:
            return quadrature
        return replace(quadrature, max_nodes=max(quadrature.max_nodes, MAX_NODES / 4))

    def verified(self, shard: "Backend", parameters: Floats, quadrature: Quadrature) -> Floats:
        """Each subject's two log integrals, under the first time rule that a finer one confirms.

        NaN where the tolerance cannot be met.
        """
        tolerance = quadrature.tolerance
        found = shard.evaluate(parameters, quadrature)
        logs = np.column_stack([found.log_numerator, found.log_entry_survival])
        doubtful = np.full(len(logs), self._tries)
        while doubtful.any() and quadrature.rule.order < ORDERS[-1]:
            quadrature = quadrature.finer_in_time(self._layout, parameters)
            finer = shard.evaluate(parameters, quadrature)
            doubtful &= _disagreement(found, finer) > tolerance / 2 + 1e-13 * np.abs(logs[:, 0])
            logs[doubtful, 0] = finer.log_numerator[doubtful]
            logs[doubtful, 1] = finer.log_entry_survival[doubtful]
            found = finer
        logs[doubtful | falls_short(shard, parameters, quadrature, found)] = np.nan
        return logs


def falls_short(
    shard: "Backend", parameters: Floats, quadrature: Quadrature, found: "Evaluation"
) -> Mask:
    """The subjects whom the node limit kept from the tolerance: a smaller grid moves them."""
    if not found.capped:
        return np.zeros(len(shard.cohort), dtype=bool)
    smaller = shard.evaluate(parameters, replace(quadrature, max_nodes=quadrature.max_nodes / 3))
    on_spheres = found.variance + smaller.variance > 0
    allowed = np.where(on_spheres, 3 * np.sqrt(quadrature.tolerance), quadrature.tolerance)
    return np.asarray(_disagreement(found, smaller) > allowed)
