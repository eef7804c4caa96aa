"""Forecasts made finer, subject by subject, until they settle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from jointsurv.arrays import Floats, Ints, batches
from jointsurv.data.cohort import Cohort
from jointsurv.design.time_rule import ORDERS
from jointsurv.errors import refusal
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.prediction.panels import Panels
from jointsurv.prediction.posterior import by_shard

# By level: the tolerance over the random effects. Each level is finer in time too.
_TOLERANCES = (3e-2, 1e-3, 3e-5, *(1e-5 / 2**k for k in range(7)))
_FIRST = 1  # The level at which the estimate's own forecast starts. The one before is for others.
# The error allowed under other parameters, beside the spread of the first few. The ends of an
# interval from 200 draws have a Monte Carlo error of twice this.
_SHARE_OF_SPREAD = 0.1
_TRIALS = 8
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Forecast:
    """Some subjects' integrals at one level of refinement, ready for any parameters."""

    # Two levels that agree this well leave the finer one within a fraction of it.
    agreement: ClassVar[float]
    estimate: Estimate
    known: Cohort
    panels: Panels
    max_nodes: int
    level: int = 0

    def values(self, parameters: Floats) -> Floats:
        """Subjects by horizons by parts. None is negative."""
        raise NotImplementedError

    def of(self, subjects: Ints) -> Self:
        if len(subjects) == len(self.known):
            return self
        return replace(self, known=self.known.of(subjects), panels=self.panels.of(subjects))

    def finer(self) -> Self:
        return replace(self, level=self.level + 1)

    @cached_property
    def quadrature(self) -> Quadrature:
        estimate = self.estimate
        place = ORDERS.index(estimate.optimisation.time_order) + self.level - _FIRST
        order = ORDERS[np.clip(place, 0, len(ORDERS) - 1)]
        rule = estimate.layout.time_rule(order, estimate.parameters)
        return Quadrature(rule, _TOLERANCES[self.level], self.max_nodes)

    def under(self, vectors: Floats) -> Floats:
        return np.stack([self.values(parameters) for parameters in vectors], axis=-1)


def _converged(forecast: Forecast) -> tuple[Floats, Ints]:
    """Values under the estimate, or NaN, and the level at which each subject's settled.

    Each subject is refined until two levels agree, so no result depends on another subject.
    """
    found = forecast.values(forecast.estimate.parameters)
    levels = np.zeros(len(found), dtype=np.int64)
    open_ = np.arange(len(found))
    while forecast.level + 1 < len(_TOLERANCES):
        forecast = forecast.finer()
        values = forecast.values(forecast.estimate.parameters)
        allowed = forecast.agreement * np.maximum(values, 1)
        agrees = np.all(np.abs(values - found[open_]) <= allowed, axis=(1, 2))
        found[open_] = values
        levels[open_] = forecast.level
        if agrees.all():
            return found, levels
        open_ = open_[~agrees]
        forecast = forecast.of(np.flatnonzero(~agrees))
    found[open_] = np.nan
    return found, levels


def _under_others(forecast: Forecast, exact: Floats, levels: Ints, others: Floats) -> Floats:
    """Values under other parameters: the exact ones, times their ratio at a coarser level.

    Most of a level's error cancels in the ratio. Even so, a subject's level is the first whose
    whole error is small beside what the parameters do.
    """
    found = np.empty((*exact.shape, len(others)))
    open_ = np.arange(len(exact))
    while True:
        centre = forecast.values(forecast.estimate.parameters)
        trials = forecast.under(others[:_TRIALS])
        spread = np.sqrt(np.mean((trials - centre[..., None]) ** 2, axis=-1))
        close = np.abs(centre - exact[open_]) <= _SHARE_OF_SPREAD * spread + _ROUNDING
        settled = np.all(close, axis=(1, 2)) | (levels[open_] <= forecast.level)
        rows = np.flatnonzero(settled)
        if len(rows):
            rest = [forecast.of(rows).under(others[_TRIALS:])] if len(others) > _TRIALS else []
            ratio = exact[open_[rows]] / np.maximum(centre[rows], 1e-300)
            found[open_[rows]] = np.concatenate([trials[rows], *rest], axis=-1) * ratio[..., None]
        if settled.all():
            return found
        open_ = open_[~settled]
        forecast = forecast.of(np.flatnonzero(~settled)).finer()


def refined(coarsest: Forecast, others: Floats) -> Floats:
    """`Forecast.values`, with a last axis for the estimate and then each other vector."""
    exact, levels = _converged(replace(coarsest, level=_FIRST))
    rest = [_under_others(coarsest, exact, levels, others)] if len(others) else []
    return np.concatenate([exact[..., None], *rest], axis=-1)


def in_batches(
    function: Callable[[Cohort, Floats, Floats], Floats],
    noun: str,
    known: Cohort,
    horizons: Floats,
    others: Floats | None,
    quantiles: Floats | None,
) -> Floats:
    """function(subjects, their horizons, other vectors), refused where it gives NaN.

    With `quantiles`, only those are kept of the values under the other vectors.
    """
    others = np.empty((0, 0)) if others is None else others

    def of_batch(batch: Cohort) -> Floats:
        found = function(batch, horizons[batch.position], others)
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
            f"The {noun} cannot be computed accurately",
            known.ids[np.isnan(found).any(axis=(1, 2, 3))],
            remedy="A time or a value may be far outside the fitted range.",
        )
    return np.asarray(found)
