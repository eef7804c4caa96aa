"""Each cause's cumulative incidence after a landmark, integrated over the random effects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jointsurv.analysis.panels import Panels, partial_integrals
from jointsurv.analysis.posterior import accuracy_of, by_shard
from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.time_rule import ORDERS
from jointsurv.errors import ModelError, refusal
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.backend import Accuracy
from jointsurv.likelihood.integrand import Integrand


class _Level(NamedTuple):
    """A refinement. Each is finer than the last in time, and over the random effects."""

    size: int  # Nodes on each panel.
    halves: bool  # Whether the last level's panels are halved.
    tolerance: float


_LEVELS = (
    _Level(3, False, 1e-3),
    _Level(4, False, 3e-5),
    *(_Level(5, True, 1e-5 / 2**k) for k in range(7)),
)
# Two levels that agree this well leave the finer one within a fraction of it.
_AGREEMENT = 4e-5
# The most subjects times horizons times parameter vectors to hold at once, in a thread.
_MOST_AT_ONCE = 2**18


class _Forecast:
    """Some subjects' integrals at one level of refinement, ready for any parameters."""

    def __init__(self, estimate: Estimate, integrand: Integrand, panels: Panels, step: int) -> None:
        level, place = _LEVELS[step], ORDERS.index(estimate.optimisation.time_order) + step
        rule = estimate.layout.time_rule(ORDERS[min(place, len(ORDERS) - 1)], estimate.parameters)
        self._panels, self._accuracy = panels, Accuracy(rule, level.tolerance)
        self._integral = integrand.given_all(
            integrand.history(rule),
            panels.nodes(integrand.cohort, level.size),
            panel_integrals=partial_integrals(level.size),
        )

    def chances(self, parameters: Floats) -> Floats:
        """Subjects by horizons by causes and then survival."""
        posterior = self._integral.posterior(parameters, self._accuracy)
        risks = sum(
            share[:, None, None] * self._panels.accumulate(np.asarray(result.panel_risks))
            for share, result in zip(posterior.shares, posterior.results, strict=True)
        )
        # Rounding alone can take a total past 1.
        risks *= 1 - 1e-13
        return np.dstack([risks, 1 - np.einsum("ihk->ih", risks)])


def _refined(
    estimate: Estimate, known: Cohort, horizons: Floats, draws: Floats | None, quantiles: Floats
) -> Floats:
    """Refines each subject until two levels agree, so no result depends on another subject."""
    layout, open_ = estimate.layout, np.arange(len(known))
    found = np.full((*horizons.shape, len(layout.causes) + 1, 1 + len(quantiles)), np.nan)
    integrand = Integrand(layout, known, forecast=True)
    panels = Panels.until(horizons, layout, known, accuracy_of(estimate).rule)
    before = _Forecast(estimate, integrand, panels, 0).chances(estimate.parameters)
    for step in range(1, len(_LEVELS)):
        panels = panels.split(2) if _LEVELS[step].halves else panels
        forecast = _Forecast(estimate, integrand, panels, step)
        found[open_, ..., 0] = chances = forecast.chances(estimate.parameters)
        if draws is not None:
            sampled = np.stack([forecast.chances(parameters) for parameters in draws], axis=-1)
            found[open_, ..., 1:] = np.moveaxis(np.quantile(sampled, quantiles, axis=-1), 0, -1)
        doubtful = np.unique(np.nonzero(~(np.abs(chances - before) <= _AGREEMENT))[0])
        open_, before, panels = open_[doubtful], chances[doubtful], panels.of(doubtful)
        if not len(open_):
            break
        integrand = Integrand(layout, known.of(open_), forecast=True)
    found[open_] = np.nan
    return found


def batches(count: int, width: int) -> Iterator[Ints]:
    """Places among `count` subjects, few enough at a time to hold `width` forecasts of each."""
    yield from np.array_split(np.arange(count), min(count, 1 + count * width // _MOST_AT_ONCE))


def parameter_draws(estimate: Estimate, count: int, seed: int | None) -> Floats:
    """Draws from the estimates' normal approximation, kept where the parameters are in range."""
    scale = np.sqrt(np.abs(np.diag(estimate.covariance)))
    scale[scale == 0] = 1
    variances, axes = np.linalg.eigh(estimate.covariance / scale / scale[:, None])
    root = scale[:, None] * axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    z = np.random.default_rng(seed).standard_normal((2 * count, len(scale)))
    draws = estimate.parameters + np.stack([z, -z], axis=1).reshape(-1, len(scale)) @ root.T
    names = estimate.layout.parameters
    natural = names.to_natural(draws)
    valid = [
        np.isfinite(row).all() and all(block.allows(row[where]) for block, where in names.blocks)
        for row in natural
    ]
    if sum(valid) < count:
        raise ModelError(
            "The estimates are too uncertain for intervals: most draws from their normal "
            "approximation are out of range. Leave out level=, or fit a simpler model."
        )
    return np.asarray(draws[valid][:count])


def risks(
    estimate: Estimate,
    known: Cohort,
    horizons: Floats,
    draws: Floats | None = None,
    quantiles: Floats | None = None,
) -> Floats:
    """Subjects by horizons by causes and then survival, by the estimate and then its quantiles.

    `known` is a cohort cut at its landmarks by `Cohort.until`. `horizons` has a sorted row for each
    subject, on the formulas' clock and from the landmark on. Quantiles are over `draws`.
    """
    wanted = np.empty(0) if draws is None or quantiles is None else quantiles
    width = horizons.shape[1] * (1 if draws is None else 1 + len(draws) // 10)

    def of_shard(shard: Cohort) -> Floats:
        parts = [
            shard.of(rows) if len(rows) < len(shard) else shard
            for rows in batches(len(shard), width)
        ]
        return np.concatenate(
            [_refined(estimate, part, horizons[part.position], draws, wanted) for part in parts]
        )

    found = by_shard(known, of_shard)
    if np.isnan(found).any():
        raise refusal(
            "The risks cannot be computed accurately",
            known.ids[np.isnan(found).any(axis=(1, 2, 3))],
            remedy="A time or a value may be far outside the fitted range.",
        )
    return np.asarray(found)
