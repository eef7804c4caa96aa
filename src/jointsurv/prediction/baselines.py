"""Fitted baseline hazards, with pointwise bands."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, even_times
from jointsurv.data.cohort import Cohort
from jointsurv.design.process import Process
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction import terms


def _designs(estimate: Estimate, cause: Process, elapsed: Floats) -> Floats:
    """The log baseline is linear in the parameters: strata by times by parameters."""
    baseline = cause.baseline
    basis = [np.ones(len(elapsed))] * baseline.has_intercept + baseline.functions(elapsed)
    designs = np.zeros((len(cause.strata), len(elapsed), len(estimate.parameters)))
    for design, where in zip(designs, cause.baselines, strict=True):
        design[:, where] = np.column_stack(basis)
    return designs


def _reference(
    estimate: Estimate, cause: Process, designs: Floats, typical: bool, cohort: Cohort | None
) -> tuple[Floats, float]:
    """The terms' values, and what is added to them."""
    if not typical:
        # The kernel's columns are centred.
        (own,) = (each for each in estimate.layout.encoding.processes if each.label == cause.label)
        return -np.array([sum(a.centre for a in c.regressors) for c in own.columns.fixed]), 0.0
    if cohort is not None:
        return terms.typical_values(estimate, cohort, cause)
    variances = (designs @ estimate.covariance * designs).sum(axis=-1)
    best = designs[np.unravel_index(variances.argmin(), variances.shape)]
    return terms.best_known_values(estimate, cause, best), 0.0


def hazards(
    estimate: Estimate, times: Floats | None, z: float, typical: bool, cohort: Cohort | None
) -> pd.DataFrame:
    """Bands are symmetric in the log hazard."""
    origin = estimate.layout.spec.clock_origin
    first = origin + estimate.layout.encoding.first_entry
    last = origin + estimate.layout.encoding.last_exit
    times = even_times(origin, last, 200) if times is None else times
    if times[0] <= origin:
        raise ModelError(f"times must be after the origin, {origin:g}.")
    unseen = (times < first) | (times > last)
    tables = []
    for cause in estimate.layout.causes:
        followed = _designs(estimate, cause, even_times(first, last, 50) - origin)
        values, offset = _reference(estimate, cause, followed, typical, cohort)
        for stratum, design in zip(
            cause.strata, _designs(estimate, cause, times - origin), strict=True
        ):
            design[:, terms.term_places(cause)] = values
            centre = design @ estimate.parameters + offset
            reach = z * np.sqrt(np.maximum((design @ estimate.covariance * design).sum(axis=1), 0))
            with np.errstate(over="ignore"):
                hazard, lower, upper = np.exp([centre, centre - reach, centre + reach])
            keys = {"cause": cause.label, "stratum": "" if stratum.is_intercept else stratum.name}
            columns = {"time": times, "hazard": hazard, "lower": lower, "upper": upper}
            tables.append(pd.DataFrame(keys | columns | {"extrapolated": unseen}))
    return pd.concat(tables, ignore_index=True)
