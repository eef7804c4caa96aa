"""Cumulative incidence for a population: averaged over its covariates and random effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.analysis.risk import risks
from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.tables import comparable
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.estimate import Estimate


def _standardised(estimate: Estimate, cohort: Cohort, at: Mapping[str, Any]) -> Cohort:
    """The cohort with no marker values, and with some covariates the same for everyone."""
    known = estimate.layout.spec.hazard_covariates
    if unknown := [name for name in at if name not in known]:
        raise ModelError(
            f"The hazards do not depend on {listing(unknown)}, only on: {listing(known)}."
        )
    count, visits, periods = len(cohort), cohort.visits, cohort.periods
    values = {
        n: pd.Categorical([v]).repeat(count) if isinstance(v, str) else np.full(count, float(v))
        for n, v in at.items()
    }
    unmeasured = {name: np.full_like(y, np.nan) for name, y in visits.measured.items()}
    return replace(
        cohort,
        covariates=cohort.covariates | values,
        visits=replace(
            visits,
            measured=unmeasured,
            covariates={n: v for n, v in visits.covariates.items() if n not in at},
        ),
        periods=replace(
            periods, covariates={n: v for n, v in periods.covariates.items() if n not in at}
        ),
    )


def _profiles(estimate: Estimate, cohort: Cohort) -> tuple[Cohort, Floats]:
    """One subject for each pattern of covariates, and each pattern's weight."""
    names = estimate.layout.spec.hazard_covariates
    if not set(names) <= cohort.covariates.keys():
        return cohort, cohort.case_weights
    table = np.column_stack(
        [np.zeros(len(cohort)), *(comparable(cohort.covariates[n]) for n in names)]
    )
    _, first, pattern = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return cohort.of(first), np.bincount(pattern.ravel(), cohort.case_weights).astype(float)


def incidence(
    estimate: Estimate, cohort: Cohort, start: float, times: Floats, at: Mapping[str, Any]
) -> Floats:
    """Times by causes and then survival, for people event-free at `start` with these covariates."""
    if not cohort.origin <= start <= times[0]:
        raise ModelError("start must lie between the origin and the first of the times.")
    profiles, weights = _profiles(estimate, _standardised(estimate, cohort, at))
    starts = np.full(len(profiles), float(start))
    # Under "source" the random effects are as in the source population whenever follow-up begins.
    known = replace(profiles, entry=starts).until(starts)
    found = risks(estimate, known, np.tile(times, (len(profiles), 1)))[..., 0]
    return np.asarray(np.average(found, axis=0, weights=weights))
