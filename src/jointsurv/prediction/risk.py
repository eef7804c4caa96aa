"""Each cause's cumulative incidence after a landmark, integrated over the random effects."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.estimation.estimate import Estimate
from jointsurv.kernel import MAX_NODES
from jointsurv.likelihood.integrand import Future, Integrand
from jointsurv.likelihood.mixture import Mixture
from jointsurv.prediction.panels import Panels, partial_integrals
from jointsurv.prediction.posterior import quadrature_of
from jointsurv.prediction.refinement import Forecast, in_batches, refined

# By level: the nodes on each panel. From the last on, each level halves the panels.
_SIZES = (2, 3, 4, 5)
# Horizons are reached in stages, which end at these multiples of the longest follow-up. Beyond the
# last, survival is too steep in the random effects for the kernel's finest rule.
_STAGES = (2, 8, 64)
# Later stages would ask for vast grids, and their errors count only for those who are left.
_LATER_NODES = 2**16
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class _Risks(Forecast):
    """The parts are the causes, and then survival."""

    agreement = 4e-5
    integrand: Integrand | None = None  # Levels share it while they have the same subjects.

    def of(self, subjects: Ints) -> Self:
        some = super().of(subjects)
        if some is self:
            return self
        return replace(some, integrand=Integrand(self.estimate.layout, some.known))

    def finer(self) -> Self:
        panels = self.panels.split(2) if self.level + 2 >= len(_SIZES) else self.panels
        return replace(super().finer(), panels=panels)

    @cached_property
    def _mixture(self) -> Mixture:
        assert self.integrand is not None
        size = _SIZES[min(self.level, len(_SIZES) - 1)]
        future = Future(self.panels.nodes(self.known, size), partial_integrals(size))
        return self.integrand.given_all(self.quadrature.rule, future)

    def values(self, parameters: Floats) -> Floats:
        posterior = self._mixture.posterior(parameters, self.quadrature)
        risks = posterior.mean(lambda each: self.panels.accumulate(np.asarray(each.panel_risks)))
        # Rounding alone can take a total past 1.
        risks *= 1 - 1e-13
        return np.dstack([risks, 1 - np.einsum("ihk->ih", risks)])


def _refined(
    estimate: Estimate, known: Cohort, horizons: Floats, others: Floats, max_nodes: int = MAX_NODES
) -> Floats:
    panels = Panels.until(horizons, estimate.layout, known, quadrature_of(estimate).rule)
    integrand = Integrand(estimate.layout, known)
    coarsest = _Risks(estimate, known, panels, max_nodes, integrand=integrand)
    return np.minimum(refined(coarsest, others), 1)


def _in_stages(estimate: Estimate, known: Cohort, horizons: Floats, others: Floats) -> Floats:
    """`_refined`, going no further in time for a subject once an event is all but certain."""
    span = np.maximum(estimate.layout.encoding.last_exit, known.exit - known.origin)
    limits = [known.origin + multiple * span[:, None] for multiple in _STAGES]
    found = _refined(estimate, known, np.minimum(horizons, limits[0]), others)

    def unfinished(limit: Floats) -> Ints:
        is_left = found[:, -1, -1].max(axis=-1) > _NEGLIGIBLE
        return np.flatnonzero(is_left & (horizons[:, -1] > limit[:, 0]))

    for start, stop in pairwise(limits):
        if not len(rows := unfinished(start)):
            return found
        times = np.hstack([start, np.clip(horizons, start, stop)])[rows]
        later = _refined(estimate, known.of(rows), times, others, _LATER_NODES)
        found[rows] += (later[:, 1:] - later[:, :1]) / later[:, :1, -1:] * found[rows, -1:, -1:]
    found[unfinished(limits[-1])] = np.nan
    return found


def risks(
    estimate: Estimate,
    known: Cohort,
    horizons: Floats,
    others: Floats | None = None,
    quantiles: Floats | None = None,
) -> Floats:
    """Subjects by horizons by causes and then survival, by the estimate and then the others.

    `known` is a cohort cut at its landmarks by `Cohort.until`. `horizons` has a sorted row for each
    subject, on the formulas' clock and from the landmark on. `others` are further parameter
    vectors. With `quantiles`, only those are kept of the risks under them.
    """
    estimate.layout.require_causes("risk of a cause")
    return in_batches(partial(_in_stages, estimate), "risks", known, horizons, others, quantiles)
