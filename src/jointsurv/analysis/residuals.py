"""Residuals whose distribution under the model does not depend on when subjects entered."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import roots_hermitenorm

from jointsurv.analysis.exposure import cumulative_hazards, knowing_markers, survived
from jointsurv.analysis.posterior import (
    Factors,
    accuracy_of,
    by_shard,
    marker_moments,
    require_finite,
)
from jointsurv.analysis.risk_sets import nelson_aalen
from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.shards import split
from jointsurv.design.layout import MarkerModel
from jointsurv.design.points import Points
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integral, Integrand, Posterior

_NODES = 12


def by_subject(cohort: Cohort, subject: Ints, columns: dict[str, Any]) -> pd.DataFrame:
    """A table whose rows belong to these subjects, with their ids and any weights."""
    weights = {} if cohort.weights is None else {"weight": cohort.weights[subject]}
    return pd.DataFrame({"id": cohort.ids[subject]} | columns | weights)


def martingale(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Given b and survival to entry, events less the hazard over (entry, exit] have mean zero.

    So has that difference's posterior mean.
    """

    def of_shard(shard: Cohort) -> Floats:
        integrand = Integrand(estimate.layout, shard)
        nodes = survived(integrand, accuracy_of(estimate).rule, shard.exit)
        followed = nodes.points.elapsed > (shard.entry - shard.origin)[nodes.points.subject]
        return cumulative_hazards(estimate, integrand.given_all(nodes), nodes, followed)[:, 1]

    causes = pd.Index([cause.label for cause in estimate.layout.causes])
    expected = require_finite(cohort, by_shard(cohort, of_shard)).ravel()
    event = np.column_stack([cohort.had(cause) for cause in causes]).ravel().astype(np.int64)
    subject, cause = np.divmod(np.arange(len(event)), len(causes))
    columns = {"cause": causes[cause], "event": event, "expected": expected}
    return by_subject(cohort, subject, columns | {"residual": event - expected})


def cox_snell(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Minus the log chance of staying event-free to exit, given what is known at entry.

    A posterior given later visits would know that the subject lived to make them.
    """

    def of_shard(shard: Cohort) -> Floats:
        known = knowing_markers(shard, shard.visits.time <= shard.entry[shard.visits.subject])
        integrand, accuracy = Integrand(estimate.layout, known), accuracy_of(estimate)
        to_entry, to_exit = (
            integrand.given_all(survived(integrand, accuracy.rule, until))
            .posterior(estimate.parameters, accuracy)
            .log_integral
            for until in (shard.entry, shard.exit)
        )
        return np.maximum(to_entry - to_exit, 0)

    residual, event = require_finite(cohort, by_shard(cohort, of_shard)), cohort.cause != CENSORED
    columns = {
        "residual": residual,
        "event": event.astype(np.int64),
        "cumulative_hazard": nelson_aalen(residual, event, cohort.case_weights),
    }
    return by_subject(cohort, np.arange(len(cohort)), columns)


def _predictors(
    estimate: Estimate, found: Factors, marker: MarkerModel, points: Points
) -> Iterator[tuple[Floats, Floats]]:
    """A rule over the posterior of each point's predictor: values, and their chances.

    It takes the predictor to be normal within a class, which is exact for a Gaussian marker's mean.
    """
    nodes, weights = roots_hermitenorm(1 if marker.family.is_continuous else _NODES)
    for only, share in zip(np.eye(len(found.shares)), found.shares, strict=True):
        in_class = replace(found, shares=np.outer(only, np.ones(len(share))))
        centre, variance = marker_moments(
            estimate.layout, estimate.parameters, in_class, marker.predictor, points
        )
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            yield centre + node * np.sqrt(variance), weight * share[points.subject]


def _row_slopes(integral: Integral, posterior: Posterior) -> Iterator[Floats]:
    """The posterior mean slope of each row, for each of the markers' channels in turn."""
    channels = integral.problem.structure.channels
    for k in range(len(integral.layout.causes), len(channels)):
        subject = owners(integral.problem.tables[channels[k].table].offsets)
        means = [result.row_means[k] for result in posterior.results if result.row_means]
        yield (posterior.shares[:, subject] * means).sum(axis=0)


def _of_marker(
    estimate: Estimate, shard: Cohort, found: Factors, marker: MarkerModel, slopes: Iterator[Floats]
) -> dict[str, Any]:
    """Takes the marker's channels from `slopes`, as likelihood/marker_rows.py lays them out."""
    family, own = marker.family, marker.own_block.to_natural(estimate.parameters[marker.own])
    measured = marker.measurements(shard)
    points, y = measured.points, measured.values
    fitted, pearson, side = np.zeros((3, len(y)))
    # Scaling further, to unit variance, would use the number of later visits. That depends on
    # survival, so the result would not be centred.
    for predictor, chance in _predictors(estimate, found, marker, points):
        mean, variance = family.moments(predictor, own)
        fitted += chance * mean
        pearson += chance * (y - mean) / np.sqrt(np.maximum(variance, 1e-300))

    # Where a row's slope is the very quantity wanted, the kernel has its exact posterior mean.
    match family.name:
        case "gaussian" if measured.lower is not None or measured.upper is not None:
            y = np.clip(y, measured.lower, measured.upper)
            side = 1.0 * (y == measured.upper) - (y == measured.lower)
            pearson[side != 0] = side[side != 0] * next(slopes)
        case "binomial":
            fitted = y + (1 - 2 * y) * next(slopes)
        case "poisson":
            fitted = next(slopes)
        case "ordinal":
            next(slopes)
        case "negative_binomial":
            next(slopes), next(slopes)
    return {
        "subject": shard.position[points.subject],
        "time": points.time + shard.shift[points.subject],
        "observed": y,
        "at_limit": side != 0,
        "fitted": fitted,
        "residual": pearson * own[0] if family.is_continuous else y - fitted,
        "pearson": pearson,
    }


def _of_shard(shard: Cohort, estimate: Estimate) -> list[dict[str, Any]]:
    integrand, accuracy = Integrand(estimate.layout, shard), accuracy_of(estimate)
    integral = integrand.given_all(integrand.history(accuracy.rule))
    posterior = integral.posterior(estimate.parameters, accuracy, ["factors", "row_means"])
    require_finite(shard, posterior.log_integral)
    found, slopes = Factors.of(posterior), _row_slopes(integral, posterior)
    return [_of_marker(estimate, shard, found, each, slopes) for each in estimate.layout.markers]


def markers(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Each measurement against its subject's trajectory, by subject, marker and time."""
    models = estimate.layout.markers
    parts = [part for each in split(cohort).map(_of_shard, estimate) for part in each]
    marker = np.repeat(np.arange(len(parts)) % len(models), [len(part["time"]) for part in parts])
    order = np.argsort(np.concatenate([part["subject"] for part in parts]), kind="stable")
    columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    subject, names = columns.pop("subject"), pd.Index([model.name for model in models])
    return by_subject(cohort, subject, {"marker": names[marker[order]]} | columns)
