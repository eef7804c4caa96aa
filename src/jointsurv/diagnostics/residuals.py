"""Residuals whose distribution under the model does not depend on when subjects entered."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, batches, group_sums
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.shards import split
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Points
from jointsurv.design.unseen import exact_paths
from jointsurv.diagnostics.risk_sets import nelson_aalen
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integrand
from jointsurv.prediction.marginals import NODES_A_POINT, marginals
from jointsurv.prediction.posterior import (
    Factors,
    by_shard,
    class_moments,
    factors,
    quadrature_of,
    require_finite,
)
from jointsurv.prediction.scales import Copies, in_parts, sigmas

# With more measurements than this, a subject's posterior is narrow, and its shape hardly matters.
_MOST_SHAPES = 32
_AVERAGES = ("fitted", "residual", "pearson")
# Among a table's attrs: whether a weight counts identical subjects, and is not a sampling weight.
REPEATS = "weights_are_repeats"


def by_subject(
    estimate: Estimate, cohort: Cohort, subject: Ints, columns: dict[str, Any]
) -> pd.DataFrame:
    """A table whose rows belong to these subjects, with their ids and any weights and clusters."""
    design = {"weight": cohort.weights, "cluster": cohort.clusters}
    given = {name: values[subject] for name, values in design.items() if values is not None}
    table = pd.DataFrame({"id": cohort.ids[subject]} | columns | given)
    table.attrs[REPEATS] = estimate.se == "model"
    return table


def weights_of(table: pd.DataFrame) -> tuple[Floats, Floats]:
    """The rows' weights in a sum, and in its variance."""
    weights = np.asarray(table.get("weight", np.ones(len(table))), dtype=float)
    return weights, weights if table.attrs.get(REPEATS) else weights**2


def variances_of_sums(table: pd.DataFrame, centred: Floats, group: Ints) -> Floats:
    """Of each group's weighted sum, with clusters or else subjects as the independent units."""
    count = group.max() + 1
    unit = table["cluster" if "cluster" in table else "id"].factorize()[0]
    cell, cells = pd.factorize(unit * count + group)
    sums = group_sums(cell, np.sqrt(weights_of(table)[1]) * centred, len(cells))
    return group_sums(cells % count, sums**2, count)


def events_and_expected(estimate: Estimate, shard: Cohort) -> Floats:
    """Subjects by processes by 2: posterior means of the events, and of the hazard while at risk.

    Events are whole numbers unless some may have come unseen.
    """
    layout, quadrature = estimate.layout, quadrature_of(estimate)
    numerator, _ = Integrand(layout, shard).split_at_entry(quadrature.rule)
    posterior = numerator.posterior(estimate.parameters, quadrature, ["row_means"])
    paths = exact_paths(layout, shard, quadrature.rule)
    exact = paths.cohort if paths else shard
    counts = np.column_stack(
        [np.bincount(p.events(exact).subject, minlength=len(exact)) for p in layout.processes]
    ).astype(float)
    events = posterior.mean(lambda _: counts) if paths else counts
    expected = np.column_stack([posterior.cumulative_hazard(p.label) for p in layout.processes])
    return require_finite(shard, np.dstack([events, expected]))


def martingale(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Given b and survival to entry, events less the hazard over (entry, exit] have mean zero.

    So has that difference's posterior mean.
    """
    processes = estimate.layout.processes
    causes = pd.Index([process.label for process in processes])
    event, expected = by_shard(cohort, partial(events_and_expected, estimate)).reshape(-1, 2).T
    if not estimate.layout.spec.histories.last_seen:
        event = event.astype(np.int64)
    subject, cause = np.divmod(np.arange(len(event)), len(causes))
    columns = {"cause": causes[cause], "event": event, "expected": expected}
    return by_subject(estimate, cohort, subject, columns | {"residual": event - expected})


def _knowing_markers(cohort: Cohort, known: Mask) -> Cohort:
    """The cohort with no events, and with markers at the known visits alone. Covariates stay."""
    measured = {name: np.where(known, y, np.nan) for name, y in cohort.visits.measured.items()}
    visits = replace(cohort.visits, measured=measured)
    return replace(cohort, visits=visits, cause=np.full(len(cohort), CENSORED), history=None)


def cox_snell(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Minus the log chance of staying event-free to exit, given what is known at entry.

    A posterior given later visits would know that the subject lived to make them.
    """

    def of_shard(shard: Cohort) -> Floats:
        known = _knowing_markers(shard, shard.visits.time <= shard.entry[shard.visits.subject])
        quadrature = quadrature_of(estimate)
        to_entry, to_exit = (
            Integrand(estimate.layout, replace(known, exit=until))
            .given_all(quadrature.rule)
            .posterior(estimate.parameters, quadrature)
            .log_integral
            for until in (shard.entry, shard.exit)
        )
        return np.maximum(to_entry - to_exit, 0)

    residual = require_finite(cohort, by_shard(cohort, of_shard))
    event = cohort.cause != CENSORED
    columns = {
        "residual": residual,
        "event": event.astype(np.int64),
        "cumulative_hazard": nelson_aalen(residual, event, cohort.case_weights),
    }
    return by_subject(estimate, cohort, np.arange(len(cohort)), columns)


def _of_marker(
    estimate: Estimate, shard: Cohort, given: Factors, marker: MarkerModel
) -> dict[str, Any]:
    family = marker.family
    scale = estimate.layout.scales.get(marker.name)
    measured = marker.measurements(shard)
    points = measured.points
    seen = measured.observations._replace(y=measured.observed)
    y = seen.limited
    side = seen.sides

    # Scaling further, to unit variance, would use the number of later visits. That depends on
    # survival, so the result would not be centred.
    def averages(rows: Ints, eta: Floats, chances: Floats) -> Floats:
        own = own_unseen = marker.own_values(estimate.parameters)
        if scale:
            by_class = sigmas(estimate, given, scale.predictor, points.of(rows)).T
            own = np.repeat(by_class, eta.shape[1] // by_class.shape[1], axis=1)[None]
            own_unseen = own[:, side[rows] != 0]
        mean, variance = family.moments(eta, own)
        if seen.trials is not None:
            variance = variance / seen.trials[rows, None]
        values = y[rows, None] + np.zeros_like(eta)
        if (unseen := side[rows] != 0).any():
            beyond = side[rows][unseen, None]
            values[unseen] = family.mean_beyond(values[unseen], beyond, eta[unseen], own_unseen)
        pearson = np.divide(values - mean, np.sqrt(variance), out=0 * mean, where=variance > 0)
        return np.array([(chances * v).sum(axis=1) for v in (mean, values - mean, pearson)])

    found = np.empty((3, len(y)))
    # Where all three are linear in the predictor, its mean is enough.
    linear = family.is_linear & (side == 0)
    rows = np.flatnonzero(linear)
    at = points.of(rows)
    centres, _ = class_moments(estimate, given, marker.predictor, at)
    found[:, rows] = averages(rows, centres.T, given.shares[:, at.subject].T)
    others = np.flatnonzero(~linear)
    for part in filter(len, batches(len(others), NODES_A_POINT)):
        rows = others[part]
        rule = marginals(estimate, given, marker.predictor, points.of(rows), _MOST_SHAPES).rule()
        found[:, rows] = averages(rows, *rule)
    return {
        "subject": shard.position[points.subject],
        "time": points.time + shard.shift[points.subject],
        "observed": y,
        "at_limit": side != 0,
    } | dict(zip(_AVERAGES, found, strict=True))


def _over_copies(
    estimate: Estimate, cohort: Cohort, copies: Copies, marker: MarkerModel
) -> dict[str, Any]:
    """The same, where any marker has a model of its log sigma."""
    found = _of_marker(estimate, copies.cohort, copies.given, marker)
    copied, rows = copies.points(Points.of_visits(cohort, marker.name))
    firsts = np.unique(rows, return_index=True)[1]
    means = {name: copies.mean(found[name], copied, rows) for name in _AVERAGES}
    return {name: values[firsts] for name, values in found.items()} | means


def _of_shard(shard: Cohort, estimate: Estimate) -> list[dict[str, Any]]:
    """By marker, for each of one or more parts of the shard."""
    models = estimate.layout.markers
    if estimate.layout.scales:
        parts = in_parts(estimate, shard)
        return [_over_copies(estimate, *part, marker) for part in parts for marker in models]
    given = factors(estimate, shard)
    return [_of_marker(estimate, shard, given, marker) for marker in models]


def markers(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Each measurement against its subject's trajectory, by subject, marker and time."""
    models = estimate.layout.markers
    parts = [part for each in split(cohort).map(_of_shard, estimate) for part in each]
    marker = np.repeat(np.arange(len(parts)) % len(models), [len(part["time"]) for part in parts])
    order = np.argsort(np.concatenate([part["subject"] for part in parts]), kind="stable")
    columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    subject = columns.pop("subject")
    names = pd.Index([model.name for model in models])
    return by_subject(estimate, cohort, subject, {"marker": names[marker[order]]} | columns)
