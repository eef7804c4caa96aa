"""Each cause's cumulative incidence after a landmark, integrated over the random effects."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, Ints, batches
from jointsurv.data.cohort import Cohort
from jointsurv.design.time_rule import ORDERS
from jointsurv.errors import refusal
from jointsurv.estimation.estimate import Estimate
from jointsurv.kernel import MAX_NODES
from jointsurv.likelihood.integrand import Future, Integrand
from jointsurv.likelihood.mixture import Mixture
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.prediction.panels import Panels, partial_integrals
from jointsurv.prediction.posterior import by_shard, quadrature_of


class _Level(NamedTuple):
    """A refinement. Each is finer than the last in time, and over the random effects."""

    size: int  # Nodes on each panel.
    halves: bool  # Whether the last level's panels are halved.
    tolerance: float


_LEVELS = (
    _Level(2, False, 3e-2),
    _Level(3, False, 1e-3),
    _Level(4, False, 3e-5),
    *(_Level(5, True, 1e-5 / 2**k) for k in range(7)),
)
_FIRST = 1  # The level at which the estimate's own risks start. The one before is for others.
# Two levels that agree this well leave the finer one within a fraction of it.
_AGREEMENT = 4e-5
# The error allowed under other parameters, beside the spread of the first few. The ends of an
# interval from 200 draws have a Monte Carlo error of twice this.
_SHARE_OF_SPREAD = 0.1
_TRIALS = 8
# Horizons are reached in stages, which end at these multiples of the longest follow-up. Beyond the
# last, survival is too steep in the random effects for the kernel's finest rule.
_STAGES = (2, 8, 64)
# Later stages would ask for vast grids, and their errors count only for those who are left.
_LATER_NODES = 2**16
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class _Forecast:
    """Some subjects' integrals at one level of refinement, ready for any parameters."""

    estimate: Estimate
    integrand: Integrand
    panels: Panels
    max_nodes: int
    step: int = 0

    def of(self, subjects: Ints) -> "_Forecast":
        if len(subjects) == len(self.integrand.cohort):
            return self
        integrand = Integrand(self.estimate.layout, self.integrand.cohort.of(subjects))
        return replace(self, integrand=integrand, panels=self.panels.of(subjects))

    def finer(self) -> "_Forecast":
        panels = self.panels.split(2) if _LEVELS[self.step + 1].halves else self.panels
        return replace(self, panels=panels, step=self.step + 1)

    @cached_property
    def _ready(self) -> tuple[Mixture, Quadrature]:
        estimate = self.estimate
        level = _LEVELS[self.step]
        place = ORDERS.index(estimate.optimisation.time_order) + self.step - _FIRST
        order = ORDERS[np.clip(place, 0, len(ORDERS) - 1)]
        rule = estimate.layout.time_rule(order, estimate.parameters)
        nodes = self.panels.nodes(self.integrand.cohort, level.size)
        mixture = self.integrand.given_all(rule, Future(nodes, partial_integrals(level.size)))
        return mixture, Quadrature(rule, level.tolerance, self.max_nodes)

    def chances(self, parameters: Floats) -> Floats:
        """Subjects by horizons by causes and then survival."""
        mixture, quadrature = self._ready
        posterior = mixture.posterior(parameters, quadrature)
        risks = posterior.mean(lambda each: self.panels.accumulate(np.asarray(each.panel_risks)))
        # Rounding alone can take a total past 1.
        risks *= 1 - 1e-13
        return np.dstack([risks, 1 - np.einsum("ihk->ih", risks)])

    def under(self, vectors: Floats) -> Floats:
        return np.stack([self.chances(parameters) for parameters in vectors], axis=-1)


def _converged(forecast: _Forecast) -> tuple[Floats, Ints]:
    """Chances under the estimate, or NaN, and the step at which each subject's settled.

    Each subject is refined until two levels agree, so no result depends on another subject.
    """
    found = forecast.chances(forecast.estimate.parameters)
    steps = np.zeros(len(found), dtype=np.int64)
    open_ = np.arange(len(found))
    while forecast.step + 1 < len(_LEVELS):
        forecast = forecast.finer()
        chances = forecast.chances(forecast.estimate.parameters)
        agrees = np.all(np.abs(chances - found[open_]) <= _AGREEMENT, axis=(1, 2))
        found[open_] = chances
        steps[open_] = forecast.step
        if agrees.all():
            return found, steps
        open_ = open_[~agrees]
        forecast = forecast.of(np.flatnonzero(~agrees))
    found[open_] = np.nan
    return found, steps


def _under_others(forecast: _Forecast, exact: Floats, steps: Ints, others: Floats) -> Floats:
    """Chances under other parameters: the exact ones, times their ratio at a coarser level.

    Most of a level's error cancels in the ratio. Even so, a subject's level is the first whose
    whole error is small beside what the parameters do.
    """
    found = np.empty((*exact.shape, len(others)))
    open_ = np.arange(len(exact))
    while True:
        centre = forecast.chances(forecast.estimate.parameters)
        trials = forecast.under(others[:_TRIALS])
        spread = np.sqrt(np.mean((trials - centre[..., None]) ** 2, axis=-1))
        close = np.abs(centre - exact[open_]) <= _SHARE_OF_SPREAD * spread + _NEGLIGIBLE**2
        settled = np.all(close, axis=(1, 2)) | (steps[open_] <= forecast.step)
        rows = np.flatnonzero(settled)
        if len(rows):
            rest = [forecast.of(rows).under(others[_TRIALS:])] if len(others) > _TRIALS else []
            ratio = exact[open_[rows]] / np.maximum(centre[rows], 1e-300)
            found[open_[rows]] = np.concatenate([trials[rows], *rest], axis=-1) * ratio[..., None]
        if settled.all():
            return np.minimum(found, 1)
        open_ = open_[~settled]
        forecast = forecast.of(np.flatnonzero(~settled)).finer()


def _refined(
    estimate: Estimate, known: Cohort, horizons: Floats, others: Floats, max_nodes: int = MAX_NODES
) -> Floats:
    """`_Forecast.chances`, with a last axis for the estimate and then each other vector."""
    panels = Panels.until(horizons, estimate.layout, known, quadrature_of(estimate).rule)
    integrand = Integrand(estimate.layout, known)
    coarsest = _Forecast(estimate, integrand, panels, max_nodes)
    exact, steps = _converged(replace(coarsest, step=_FIRST))
    rest = [_under_others(coarsest, exact, steps, others)] if len(others) else []
    return np.concatenate([exact[..., None], *rest], axis=-1)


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
    others = np.empty((0, 0)) if others is None else others

    def of_batch(batch: Cohort) -> Floats:
        found = _in_stages(estimate, batch, horizons[batch.position], others)
        if quantiles is None:
            return found
        return np.stack([found[..., 0], *np.quantile(found[..., 1:], quantiles, axis=-1)], axis=-1)

    def of_shard(shard: Cohort) -> Floats:
        parts = batches(len(shard), horizons.shape[1] * (1 + len(others)))
        return np.concatenate(
            [of_batch(shard.of(rows) if len(parts) > 1 else shard) for rows in parts]
        )

    found = by_shard(known, of_shard)
    if np.isnan(found).any():
        raise refusal(
            "The risks cannot be computed accurately",
            known.ids[np.isnan(found).any(axis=(1, 2, 3))],
            remedy="A time or a value may be far outside the fitted range.",
        )
    return np.asarray(found)
