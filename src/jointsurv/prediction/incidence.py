"""Cumulative incidence for a population: averaged over its covariates and random effects."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, batches
from jointsurv.data.assembly import assemble_histories
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import Columns
from jointsurv.data.tables import Table, Values, comparable
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction.histories import model_columns, no_visits
from jointsurv.prediction.landmarks import known_at
from jointsurv.prediction.risk import risks
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification


def population(estimate: Estimate, visits: Any, subjects: Any, at: Mapping[str, Any]) -> Cohort:
    """The people of the user's tables, which need no markers, and no column that `at` names."""
    spec = estimate.layout.spec
    table = Table(visits, "visits") if subjects is None else Table(subjects, "subjects")
    frame = model_columns(spec, table).assign(**dict.fromkeys(at, 0.0))
    unmeasured = {
        n: np.nan for marker in spec.parsed_markers for n in marker.measurement_variables[:1]
    }
    if subjects is None:
        cohort = assemble_histories(spec, frame.assign(**unmeasured), None)
    elif visits is None or set(spec.hazard_covariates) <= set(frame):
        cohort = assemble_histories(spec, no_visits(spec, Table(frame, "subjects")), frame)
    else:
        rows = model_columns(spec, Table(visits, "visits")).assign(**unmeasured)
        cohort = assemble_histories(spec, rows.drop(columns=list(at), errors="ignore"), frame)
    if estimate.weights is None or estimate.weights not in table:
        return cohort
    columns = Columns(table, spec, "row")
    weights = columns.numbers(expressions.column(estimate.weights))
    columns.refuse(
        ~(weights >= 0) | ~weights.any(), f"The weight '{estimate.weights}' is not usable"
    )
    return replace(cohort, weights=weights[~columns.ids.duplicated()])


def anyone(spec: Specification) -> Cohort:
    """One person with no covariates: the whole population, once all of those have been set."""
    frame = pd.DataFrame({spec.id_column: [1]} | {name: [0.0] for name in spec.hazard_covariates})
    plain = replace(spec, origin=spec.clock_origin, entry_handling="entrants")
    return assemble_histories(plain, no_visits(spec, Table(frame, "subjects")), frame)


def _repeated(name: str, value: Any, count: int) -> Values:
    if isinstance(value, str):
        return pd.Categorical([value]).repeat(count)
    if not isinstance(value, Real | np.bool_) or not np.isfinite(float(value)):
        raise ModelError(f"at needs one number or label for '{name}', not {value!r}.")
    return np.full(count, float(value))


def _standardised(estimate: Estimate, cohort: Cohort, at: Mapping[str, Any]) -> Cohort:
    """The cohort with no marker values, and with some covariates the same for everyone."""
    known = estimate.layout.spec.hazard_covariates
    if unknown := [name for name in at if name not in known]:
        others = f", only on: {listing(known)}" if known else ""
        raise ModelError(f"The hazards do not depend on {listing(unknown)}{others}.")
    visits, periods = cohort.visits, cohort.periods
    values = {name: _repeated(name, value, len(cohort)) for name, value in at.items()}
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
    if not isinstance(start, Real) or not cohort.origin <= start <= times[0]:
        raise ModelError("start must lie between the origin and the first of the times.")
    profiles, weights = _profiles(estimate, _standardised(estimate, cohort, at))
    starts = np.full(len(profiles), float(start))
    # Under "source" the random effects are as in the source population whenever follow-up begins.
    known = known_at(replace(profiles, entry=starts), starts)
    total = np.zeros((len(times), len(estimate.layout.causes) + 1))
    for rows in batches(len(known), len(times)):
        found = risks(estimate, known.of(rows), np.tile(times, (len(rows), 1)))[..., 0]
        total += np.tensordot(weights[rows], found, 1)
    return np.asarray(total / weights.sum())
