"""Each cause's cumulative incidence after a landmark, integrated over the random effects."""

from dataclasses import replace
from functools import cache

import numpy as np

from jointsurv.analysis.posterior import accuracy_of, by_shard, require_finite
from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data.cohort import Cohort
from jointsurv.design.cuts import Cuts
from jointsurv.design.points import Points
from jointsurv.design.predictor import find_cuts
from jointsurv.design.time_rule import ORDERS, Nodes, legendre
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.backend import Accuracy
from jointsurv.likelihood.integrand import Integral, Integrand

_PANEL = 4
_TOLERANCE = 1e-5
# Two rules that agree this well leave the finer one within about a tenth of it.
_AGREEMENT = 5e-5
_MOST_LEVELS = 7


@cache
def _panel_integrals(size: int) -> Floats:
    """Row j integrates up to node j the polynomial through a panel's weighted values."""
    nodes, weights = legendre(size)
    degrees = np.arange(1, size + 1)
    to_coefficients = np.linalg.inv(np.vander(nodes, increasing=True))
    return np.asarray((nodes[:, None] ** degrees / degrees) @ to_coefficients / weights)


class _Forecast:
    """One shard's integral at one level of refinement. Each level is finer in time."""

    def __init__(
        self, estimate: Estimate, integrand: Integrand, horizons: Floats, level: int
    ) -> None:
        cohort, layout = integrand.cohort, estimate.layout
        self.count, self.n_causes = len(cohort), len(layout.causes)
        order = ORDERS[min(ORDERS.index(estimate.optimisation.time_order) + level, len(ORDERS) - 1)]
        rule = layout.time_rule(order, estimate.parameters)
        # The grid over the random effects must suit survival, which is harder than a hazard.
        self.accuracy: Accuracy = replace(accuracy_of(estimate, _TOLERANCE), rule=rule)
        lower, ends = cohort.exit - cohort.origin, horizons - cohort.origin
        everyone = np.arange(self.count)
        cuts = find_cuts(layout.hazards, cohort, ends[:, -1])
        cuts += Cuts(np.empty(0), np.repeat(everyone, ends.shape[1]), ends.ravel())
        panels, starts, stops = cuts.panels(self.count, everyone, lower, ends[:, -1].copy())

        # Equal parts in the rule's root of time: more of them where a panel is long.
        first, last = (np.power(bound / rule.span, 1 / rule.power) for bound in (starts, stops))
        parts = np.ceil(np.minimum(last - first, 1) * 2 ** (1 + level) + 1e-9).astype(np.int64)
        part_offsets = np.append(0, np.cumsum(parts))
        panel = owners(part_offsets)
        width = ((last - first) / parts)[panel, None]
        unit_nodes, unit_weights = legendre(size := _PANEL + min(level, 2))
        roots = first[panel, None] + width * (
            (np.arange(len(panel)) - part_offsets[panel])[:, None] + unit_nodes
        )
        slopes = rule.span * roots ** (rule.power - 1)
        self.offsets = part_offsets[panels]
        points = Points(cohort, owners(self.offsets * size), (slopes * roots).ravel())
        future = Nodes(
            self.offsets * size, points, (slopes * rule.power * width * unit_weights).ravel()
        )
        history = integrand.history(rule)
        self.integral: Integral = integrand.given_all(
            history, future, panel_integrals=_panel_integrals(size)
        )
        self.subject = owners(self.offsets)
        self.interval = (ends[self.subject] < stops[panel, None]).sum(axis=1)
        self.n_horizons = ends.shape[1]

    def risks(self, parameters: Floats) -> Floats:
        """Subjects by horizons by causes."""
        posterior = self.integral.posterior(parameters, self.accuracy)
        by_panel = sum(
            share[self.subject, None] * result.panel_risks
            for share, result in zip(posterior.shares, posterior.results, strict=True)
            if result.panel_risks is not None
        )
        cell, size = self.subject * self.n_horizons + self.interval, self.count * self.n_horizons
        steps = np.column_stack([np.bincount(cell, part, size) for part in np.transpose(by_panel)])
        risks = np.cumsum(steps.reshape(self.count, self.n_horizons, self.n_causes), axis=1)
        # Rounding alone can take a total past 1.
        return np.asarray(risks * (1 - 1e-14))


def _of_shard(
    estimate: Estimate, shard: Cohort, horizons: Floats, draws: Floats | None, quantiles: Floats
) -> Floats:
    """Refines each subject until two levels agree, so no result depends on another subject."""
    shape = (len(shard), horizons.shape[1], len(estimate.layout.causes) + 1)
    found = np.full((*shape, 1 + len(quantiles)), np.nan)
    open_: Ints = np.arange(len(shard))
    integrand = Integrand(estimate.layout, shard, forecast=True)
    before = _Forecast(estimate, integrand, horizons, 0).risks(estimate.parameters)
    for level in range(1, _MOST_LEVELS + 1):
        forecast = _Forecast(estimate, integrand, horizons[open_], level)
        risks = forecast.risks(estimate.parameters)
        doubtful = np.abs(risks - before).max(axis=(1, 2)) > _AGREEMENT
        found[open_, ..., 0] = _with_survival(risks)
        if draws is not None:
            sampled = [_with_survival(forecast.risks(parameters)) for parameters in draws]
            found[open_, ..., 1:] = np.moveaxis(np.quantile(sampled, quantiles, axis=0), 0, -1)
        open_, before = open_[doubtful], risks[doubtful]
        if not len(open_):
            break
        integrand = Integrand(estimate.layout, shard.of(open_), forecast=True)
    found[open_] = np.nan
    return found


def _with_survival(risks: Floats) -> Floats:
    return np.concatenate([risks, 1 - risks.sum(axis=-1, keepdims=True)], axis=-1)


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
    found = by_shard(
        known, lambda shard: _of_shard(estimate, shard, horizons[shard.position], draws, wanted)
    )
    return require_finite(known, found)
