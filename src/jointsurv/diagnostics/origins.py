"""Refits from other origins. When risk began is an assumption, which the data barely test."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from jointsurv.arrays import Floats
from jointsurv.data.assembly import DataOptions
from jointsurv.data.census import take_census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.design.layout import Layout
from jointsurv.design.learning import learn
from jointsurv.errors import ConvergenceWarning, ModelError
from jointsurv.estimation.class_labels import ClassLabels
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.refit import refit
from jointsurv.estimation.start import find_start
from jointsurv.prediction.posterior import by_shard, factors


def _class_chances(estimate: Estimate, cohort: Cohort) -> Floats:
    return np.asarray(by_shard(cohort, lambda shard: factors(estimate, shard).shares.T))


def _refit(estimate: Estimate, cohort: Cohort, reading: DataOptions, origin: float) -> Estimate:
    # The cohort's times are already measured from any column that the origin names.
    spec = replace(estimate.layout.spec, origin=origin)
    shards = split(replace(cohort, origin=origin))
    census = take_census(spec, shards, reading)
    if origin == cohort.origin and census == estimate.census:
        return estimate
    layout = Layout(spec, learn(spec, shards, list(census.events)))
    other = refit(estimate, shards, layout=layout, census=census, warm=False)
    if other.search is None or other.failure:
        return other
    # The largest class at another origin may be another class.
    chances = [
        _class_chances(estimate, cohort),
        _class_chances(other, replace(cohort, origin=origin)),
    ]
    order = linear_sum_assignment(chances[0].T @ chances[1], maximize=True)[1]
    if np.all(np.diff(order) > 0):
        return other
    labels = ClassLabels(layout, find_start(layout, shards, other.held).class_metric)
    return refit(replace(other, parameters=labels.renumbered(other.parameters, order)), shards)


def _comparable(estimate: Estimate) -> pd.DataFrame:
    """All but the baselines' parameters, whose meaning moves with the origin."""
    table = pd.DataFrame(
        {"estimate": estimate.natural, "std_error": estimate.std_errors},
        estimate.layout.parameters.index,
    )
    kept = np.ones(len(table), dtype=bool)
    for cause in estimate.layout.processes:
        kept[cause.baselines[0].start : cause.baselines[-1].stop] = False
    return table[kept]


def _checked(estimate: Estimate, cohort: Cohort, origins: Floats | None) -> Floats:
    earliest = float(cohort.entry.min())
    if estimate.layout.spec.entry.restarts:
        raise ModelError('Under "reset" each clock starts at entry, so the origin plays no part.')
    if estimate.layout.spec.outcome.entry is None:
        raise ModelError("This model has no entry time, so follow-up begins at its origin.")
    if origins is None and earliest == cohort.origin:
        raise ModelError(
            "Some enter at the origin, so it cannot be later. Give earlier ones as origins=."
        )
    if origins is None:
        return np.linspace(cohort.origin, earliest, 3)
    if origins[-1] > earliest:
        raise ModelError(f"No origin may be after the earliest entry, which is at {earliest:.12g}.")
    return origins


def sensitivity(
    estimate: Estimate, cohort: Cohort, reading: DataOptions, origins: Floats | None
) -> pd.DataFrame:
    """A refit that does not converge has no numbers, and gives a warning."""
    fitted = _comparable(estimate)
    tables = []
    for origin in _checked(estimate, cohort, origins).tolist():
        other = _refit(estimate, cohort, reading, origin)
        table = _comparable(other)
        moved = (table.estimate - fitted.estimate) / fitted.std_error
        table = table.assign(shift=moved.mask(fitted.std_error == 0, 0.0), loglik=other.loglik)
        if other.failure:
            message = f"The fit from the origin {origin:g} did not converge. {other.failure}"
            warnings.warn(message, ConvergenceWarning, 3)
            table *= np.nan
        table = table.reset_index().assign(converged=other.failure is None)
        table.insert(0, "origin", origin)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
