"""Fitted cumulative incidence beside the Aalen-Johansen estimate, like with like.

The Aalen-Johansen hazard at a time belongs to whoever is then at risk, and their covariates reflect
who entered and who survived. So the fitted curve is built from the mean hazard of the same people,
each given their covariates and their survival so far.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from jointsurv.arrays import Floats, even_times, group_sums
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.design.cuts import Cuts
from jointsurv.design.predictor import find_cuts
from jointsurv.diagnostics import risk_sets
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Future, Integrand
from jointsurv.prediction.panels import partial_integrals
from jointsurv.prediction.posterior import quadrature_of, require_finite

# Hazards are averaged over the risk set in cells of time, of which there are at least this many.
_CELLS = 40
_PANEL = 2  # Nodes in a cell, which is short.
# Errors over the random effects mostly cancel in a risk, and are then less than the cells' own.
_TOLERANCE = 1e-2


def _exposure(shard: Cohort, estimate: Estimate, edges: Floats) -> Floats:
    """The time at risk, and then each cause's expected events, by cells."""
    layout, origin = estimate.layout, shard.origin
    quadrature = quadrature_of(estimate, _TOLERANCE)
    elapsed = edges - origin
    lower = np.maximum(shard.entry, edges[0])
    upper = np.minimum(shard.exit, edges[-1]) - origin
    cuts = find_cuts(layout.hazards, shard, upper) + Cuts.at(elapsed)
    future = replace(quadrature.rule, order=_PANEL).nodes(shard, cuts, lower - origin, upper)
    survivors = Integrand(layout, shard).given_survival(
        quadrature.rule,
        since=None if layout.spec.entry.survives else shard.entry,
        until=np.minimum(lower, shard.exit),
        future=Future(future, partial_integrals(_PANEL)),
    )
    posterior = survivors.posterior(estimate.parameters, quadrature)
    require_finite(shard, posterior.log_integral)
    subject = future.points.subject[::_PANEL]
    risks = posterior.panel_risks(subject)

    # A panel's cumulative hazard is the fall in log survival, shared out as its risks are.
    total = risks.sum(axis=1)
    spent = np.append(0, np.cumsum(total))
    alive = np.maximum(1 - spent[:-1] + spent[future.offsets[subject] // _PANEL], 1e-9)
    fall = -np.log1p(-np.minimum(total / alive, 1 - 1e-9))
    hazards = risks * np.divide(fall, total, out=np.zeros_like(total), where=total > 0)[:, None]
    widths = future.weights.reshape(-1, _PANEL).sum(axis=1)
    cell = np.searchsorted(elapsed[1:-1], future.points.elapsed[::_PANEL])
    weights = shard.case_weights[subject]
    return np.array([group_sums(cell, weights * v, len(edges) - 1) for v in (widths, *hazards.T)])


def fitted_incidence(estimate: Estimate, cohort: Cohort, start: float, times: Floats) -> Floats:
    """What the Aalen-Johansen estimate should be if the fit is right: times by causes."""
    ends = np.unique(np.append(start, times))
    width = (ends[-1] - start) / _CELLS
    counts = np.ceil(np.diff(ends) / width * (1 - 1e-9)).astype(int)
    parts = map(np.linspace, ends[:-1], ends[1:], counts + 1)
    edges = np.unique(np.concatenate(list(parts)))
    exposure, *expected = np.sum(split(cohort).map(_exposure, estimate, edges), axis=0)
    rates = np.divide(expected, exposure, out=np.zeros_like(expected), where=exposure > 0)
    # Neither curve moves while no one is at risk.
    changes, sizes = risk_sets.stretches(cohort.entry, cohort.exit)
    watched = np.interp(edges, changes, np.append(0, np.cumsum(np.diff(changes) * (sizes > 0))))
    hazards = rates * np.diff(watched)
    total = hazards.sum(axis=0)
    falls = -np.diff(np.exp(-np.append(0, np.cumsum(total))))
    steps = hazards * np.divide(falls, total, out=np.zeros_like(total), where=total > 0)
    return np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)]).T[np.searchsorted(edges, times)]


def _window(cohort: Cohort, start: float | None, times: Floats | None) -> tuple[float, Floats]:
    filled, emptied = risk_sets.well_filled(cohort.entry, cohort.exit, len(cohort))
    first = float(cohort.entry.min())
    last = float(cohort.exit.max())
    start = filled if start is None else float(start)
    if not first <= start < last:
        raise ModelError(
            f"start must lie between the earliest entry, {first:.12g}, and the last exit, {last:g}."
        )
    if times is None:
        return start, even_times(start, emptied if emptied > start else last, _CELLS)
    if times[0] <= start or times[-1] > last:
        raise ModelError(
            f"times must be after the start, {start:g} (see start=), and no later than the last "
            f"exit, {last:.12g}."
        )
    return start, times


def fitted_and_observed(
    estimate: Estimate, cohort: Cohort, start: float | None, times: Floats | None, z: float
) -> pd.DataFrame:
    """Intervals are symmetric on the logit scale."""
    start, times = _window(cohort, start, times)
    causes = [cause.label for cause in estimate.layout.causes]
    found = risk_sets.aalen_johansen(cohort, causes, start, times, repeats=estimate.se == "model")
    observed, error = map(np.ravel, found)
    spread = observed * (1 - observed)
    reach = np.divide(z * error, spread, out=np.zeros_like(error), where=spread > 1e-12)
    sizes = risk_sets.at_risk(times, cohort.entry, cohort.exit).astype(np.int64)
    return pd.DataFrame(
        {
            "start": start,
            "time": times.repeat(len(causes)),
            "cause": causes * len(times),
            "at_risk": sizes.repeat(len(causes)),
            "fitted": fitted_incidence(estimate, cohort, start, times).ravel(),
            "observed": observed,
            "std_error": error,
            "lower": expit(logit(observed) - reach),
            "upper": expit(logit(observed) + reach),
        }
    )
