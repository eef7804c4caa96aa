"""The values that the hazards' terms take among subjects: what is typical, and how they vary."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import pinvh

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor
from jointsurv.design.process import Process
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import wald_table
from jointsurv.kernel import ONE
from jointsurv.prediction.posterior import class_moments, factors

# "sd", or by term a number of its units or "sd".
Units = str | Mapping[str, float | str] | None


def term_places(cause: Process) -> list[int]:
    """The coefficients of a cause's formula, in the parameter vector."""
    return list(range(cause.baselines[-1].stop, cause.coefficients.stop))


class _Values(NamedTuple):
    """What a coefficient multiplies."""

    predictor: Predictor
    by_class: tuple[float, ...]  # A further factor.


def _values(estimate: Estimate, cause: Process, place: int) -> _Values:
    """For ONE: the offsets and any frailty."""
    terms = tuple(replace(t, multiplier=ONE) for t in cause.predictor if t.multiplier == place)
    return _Values(terms, (1.0,) if place == ONE else tuple(estimate.layout.class_scales[:, place]))


def _sums(shard: Cohort, estimate: Estimate, terms: list[_Values]) -> Floats:
    given = factors(estimate, shard)
    # A row's covariates hold from just after its time.
    entry = shard.entry + 1e-9 * (shard.exit - shard.entry)
    sums = np.zeros((2, 2, len(terms)))
    for row, time in enumerate((entry, (shard.entry + shard.exit) / 2)):
        points = Points.at(shard, time)
        for k, term in enumerate(terms):
            centres, variances = class_moments(estimate, given, term.predictor, points)
            scale = np.array(term.by_class)[:, None]
            moments = np.array([scale * centres, scale**2 * (centres**2 + variances)])
            sums[row, :, k] = (given.shares * moments).sum(axis=1) @ shard.case_weights
    return sums


def _moments(estimate: Estimate, cohort: Cohort, terms: list[_Values]) -> tuple[Floats, Floats]:
    """Means and variances over subjects, by term: at entry, then halfway through follow-up."""
    distinct = list(dict.fromkeys(terms))
    sums = np.sum(split(cohort).map(_sums, estimate, distinct), axis=0)
    moments = sums[..., [distinct.index(term) for term in terms]] / cohort.case_weights.sum()
    return moments[:, 0], np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0)


def typical_values(estimate: Estimate, cohort: Cohort, cause: Process) -> tuple[Floats, float]:
    """Each term's mean halfway through follow-up, and that of what has no coefficient."""
    terms = [_values(estimate, cause, place) for place in [*term_places(cause), ONE]]
    means = _moments(estimate, cohort, terms)[0][1]
    return means[:-1], float(means[-1])


def best_known_values(estimate: Estimate, cause: Process, baseline: Floats) -> Floats:
    """Where a log baseline with these derivatives, plus the terms, has the least variance.

    The terms are then at about their means among the cause's events, and no data are needed.
    """
    places = term_places(cause)
    covariance = estimate.covariance[places]
    scale = np.sqrt(np.diag(covariance[:, places])) + 1e-150
    inverse = pinvh(covariance[:, places] / scale / scale[:, None]) if places else np.empty((0, 0))
    return np.asarray(-inverse @ (covariance @ baseline / scale) / scale)


def _standard_deviations(estimate: Estimate, cohort: Cohort, terms: list[_Values]) -> Floats:
    """At entry, unless a term only varies later. NaN for an indicator."""
    means, variances = _moments(estimate, cohort, terms)
    varies = variances[0] > 1e-6 * variances[1]
    mean, variance = (np.where(varies, values[0], values[1]) for values in (means, variances))
    return np.where(np.isclose(variance, mean * (1 - mean), 1e-9, 0), np.nan, np.sqrt(variance))


def needs_data(per: Units) -> bool:
    return "sd" in (per.values() if isinstance(per, Mapping) else [per])


def _by_term(per: Any, names: list[str]) -> Mapping[str, float | str]:
    if per is None:
        return {}
    given = per if isinstance(per, Mapping) else dict.fromkeys(names, "sd")
    valid = (
        v == "sd" or (isinstance(v, Real) and 0 < abs(float(v)) < np.inf) for v in given.values()
    )
    if not all(valid) or not (isinstance(per, Mapping) or per == "sd"):
        raise ModelError('per must be "sd", or a dict of terms, each with a number or "sd".')
    if unknown := [name for name in given if name not in names]:
        known = ", ".join(dict.fromkeys(names))
        raise ModelError(f"The hazards have no term {listing(unknown)}. Their terms are: {known}.")
    return given


def hazard_ratios(
    estimate: Estimate, cohort: Cohort | None, per: Units, level: float
) -> pd.DataFrame:
    """For each of the hazards' terms, less any that were held."""
    pairs = [
        (cause, place)
        for cause in estimate.layout.processes
        for place in term_places(cause)
        if place not in estimate.held
    ]
    table = wald_table(estimate, level).iloc[[place for _, place in pairs]].reset_index()
    given = _by_term(per, table.term.tolist())
    asked = [given.get(name, 1.0) for name in table.term]
    units = np.array([np.nan if unit == "sd" else unit for unit in asked], dtype=float)
    rows = np.flatnonzero(np.isnan(units))
    if len(rows):
        assert cohort is not None
        units[rows] = _standard_deviations(
            estimate, cohort, [_values(estimate, *pairs[k]) for k in rows]
        )
    is_sd = np.isin(np.arange(len(units)), rows) & ~np.isnan(units)
    units = np.nan_to_num(units, nan=1)
    with np.errstate(over="ignore"):
        ratio, *ends = np.exp(units * table[["estimate", "lower", "upper"]].to_numpy().T)
    keys = {"cause": table.part, "term": table.term, "per": units, "per_sd": is_sd}
    ratios = {"hazard_ratio": ratio, "lower": np.minimum(*ends), "upper": np.maximum(*ends)}
    return pd.DataFrame(keys | ratios | {"p_value": table.p_value})
