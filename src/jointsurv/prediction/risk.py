"""Each cause's cumulative incidence after a landmark, integrated over the random effects."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, Ints, batches
from jointsurv.data.cohort import Cohort
from jointsurv.design.time_rule import ORDERS
from jointsurv.errors import ModelError, refusal
from jointsurv.estimation.estimate import Estimate
from jointsurv.kernel import MAX_NODES
from jointsurv.likelihood.backend import Accuracy
from jointsurv.likelihood.integrand import Integrand
from jointsurv.prediction.panels import Panels, partial_integrals
from jointsurv.prediction.posterior import accuracy_of, by_shard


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
# Horizons are reached in stages, which end at these multiples of the longest follow-up. Beyond the
# last, survival is too steep in the random effects for the kernel's finest rule.
_STAGES = (2, 8, 64)
# Later stages would ask for vast grids, and their errors count only for those who are left.
_LATER_NODES = 2**16
_NEGLIGIBLE = 1e-6


class _Forecast:
    """Some subjects' integrals at one level of refinement, ready for any parameters."""

    def __init__(
        self, estimate: Estimate, integrand: Integrand, panels: Panels, step: int, max_nodes: int
    ) -> None:
        level, place = _LEVELS[step], ORDERS.index(estimate.optimisation.time_order) + step
        rule = estimate.layout.time_rule(ORDERS[min(place, len(ORDERS) - 1)], estimate.parameters)
        self._panels, self._accuracy = panels, Accuracy(rule, level.tolerance, max_nodes)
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
    estimate: Estimate, known: Cohort, horizons: Floats, draws: Floats, max_nodes: int = MAX_NODES
) -> Floats:
    """`_Forecast.chances`, with a last axis for the estimate and then each draw. NaN if it fails.

    Each subject is refined until two levels agree, so no result depends on another subject.
    """
    layout, open_ = estimate.layout, np.arange(len(known))
    found = np.empty((*horizons.shape, len(layout.causes) + 1, 1 + len(draws)))
    integrand = Integrand(layout, known, forecast=True)
    panels = Panels.until(horizons, layout, known, accuracy_of(estimate).rule)
    before = _Forecast(estimate, integrand, panels, 0, max_nodes).chances(estimate.parameters)
    for step in range(1, len(_LEVELS)):
        panels = panels.split(2) if _LEVELS[step].halves else panels
        forecast = _Forecast(estimate, integrand, panels, step, max_nodes)
        found[open_, ..., 0] = chances = forecast.chances(estimate.parameters)
        for place, parameters in enumerate(draws, 1):
            found[open_, ..., place] = forecast.chances(parameters)
        agrees = np.abs(chances - before) <= _AGREEMENT
        if agrees.all():
            return found
        doubtful = np.unique(np.nonzero(~agrees)[0])
        open_, before, panels = open_[doubtful], chances[doubtful], panels.of(doubtful)
        integrand = Integrand(layout, known.of(open_), forecast=True)
    found[open_] = np.nan
    return found


def _in_stages(estimate: Estimate, known: Cohort, horizons: Floats, draws: Floats) -> Floats:
    """`_refined`, going no further in time for a subject once an event is all but certain."""
    span = np.maximum(estimate.layout.encoding.last_exit, known.exit - known.origin)
    limits = [known.origin + multiple * span[:, None] for multiple in _STAGES]
    found = _refined(estimate, known, np.minimum(horizons, limits[0]), draws)

    def unfinished(limit: Floats) -> Ints:
        is_left = found[:, -1, -1].max(axis=-1) > _NEGLIGIBLE
        return np.flatnonzero(is_left & (horizons[:, -1] > limit[:, 0]))

    for start, stop in pairwise(limits):
        if not len(rows := unfinished(start)):
            return found
        times = np.hstack([start, np.clip(horizons, start, stop)])[rows]
        later = _refined(estimate, known.of(rows), times, draws, _LATER_NODES)
        found[rows] += (later[:, 1:] - later[:, :1]) / later[:, :1, -1:] * found[rows, -1:, -1:]
    found[unfinished(limits[-1])] = np.nan
    return found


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
    sampled = np.empty((0, 0)) if draws is None or quantiles is None else draws

    def of_batch(batch: Cohort) -> Floats:
        found = _in_stages(estimate, batch, horizons[batch.position], sampled)
        if quantiles is None or not len(sampled):
            return found
        return np.stack([found[..., 0], *np.quantile(found[..., 1:], quantiles, axis=-1)], axis=-1)

    def of_shard(shard: Cohort) -> Floats:
        parts = batches(len(shard), horizons.shape[1] * (1 + len(sampled)))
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
