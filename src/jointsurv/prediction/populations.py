"""Means over a population's covariates, with some of those set for everyone."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.fft import dct

from jointsurv.arrays import Floats, batches
from jointsurv.data.assembly import assemble_histories
from jointsurv.data.cohort import Cohort, changes
from jointsurv.data.columns import CheckedColumns
from jointsurv.data.tables import UserTable, Values, comparable
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction.draws import covariance_root
from jointsurv.prediction.histories import model_columns, no_visits
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification

Setting = Mapping[str, Any]  # Covariates' values.
# Takes subjects and further parameter vectors. Returns subjects by times by parts, with a last axis
# for the estimate and then each of those vectors.
Quantity = Callable[[Cohort, Floats], Floats]

_STEP = 0.5  # Of a central difference, in standard errors.
# A derivative is averaged over at most this many profiles, or this many for each parameter. Either
# leaves a standard error within a few percent.
_MOST_PROFILES = 500
_PROFILES_A_PARAMETER = 10


def from_tables(
    estimate: Estimate, visits: Any, subjects: Any, needed: Collection[str], given: Collection[str]
) -> Cohort:
    """The people of the user's tables, which need no markers, and none of the `given` columns."""
    spec = estimate.layout.spec
    table = UserTable(visits, "visits") if subjects is None else UserTable(subjects, "subjects")
    frame = model_columns(spec, table).assign(**dict.fromkeys(given, 0.0))
    unmeasured = {
        n: np.nan for marker in spec.parsed_markers for n in marker.measurement_variables[:1]
    }
    if subjects is None:
        cohort = assemble_histories(spec, frame.assign(**unmeasured), None)
    elif visits is None or set(needed) <= set(frame):
        cohort = assemble_histories(
            spec, no_visits(spec, UserTable(frame, "subjects"), needed), frame
        )
    else:
        rows = model_columns(spec, UserTable(visits, "visits")).assign(**unmeasured)
        cohort = assemble_histories(spec, rows.drop(columns=list(given), errors="ignore"), frame)
    if estimate.weights is None or estimate.weights not in table:
        return cohort
    columns = CheckedColumns(table, spec, "row")
    weights = columns.numbers(expressions.column(estimate.weights))
    columns.refuse(
        ~(weights >= 0) | ~weights.any(), f"The weight '{estimate.weights}' is not usable"
    )
    return replace(cohort, weights=weights[~columns.ids.duplicated()])


def anyone(spec: Specification, needed: Collection[str]) -> Cohort:
    """One person with no covariates: the whole population, once all of those have been set."""
    frame = pd.DataFrame({spec.id_column: [1]} | {name: [0.0] for name in needed})
    plain = replace(spec, origin=spec.clock_origin, entry_handling="entrants")
    return assemble_histories(plain, no_visits(spec, UserTable(frame, "subjects")), frame)


def require_constant(estimate: Estimate, cohort: Cohort | None, names: Collection[str]) -> None:
    """The model does not say how a covariate moves, and where it went depended on survival."""
    changing = set(estimate.census.changing)
    for rows in (cohort.visits, cohort.periods) if cohort else ():
        changing |= {n for n, v in rows.covariates.items() if changes(rows.offsets, v).any()}
    if unset := [name for name in names if name in changing]:
        raise ModelError(
            f"'{unset[0]}' changes during follow-up and the model does not say how, so a "
            f"population's curve cannot follow it. Hold {listing(unset)} at a value with at=, or "
            "fit it as a marker."
        )


def _repeated(name: str, value: Any, count: int) -> Values:
    if isinstance(value, str):
        return pd.Categorical([value]).repeat(count)
    if not isinstance(value, Real | np.bool_) or not np.isfinite(float(value)):
        raise ModelError(f"'{name}' must be set to one number or label, not {value!r}.")
    return np.full(count, float(value))


@dataclass(frozen=True)
class Population:
    """One subject for each pattern of covariates, and each pattern's share."""

    profiles: Cohort
    shares: Floats

    @classmethod
    def of(cls, cohort: Cohort, names: Collection[str]) -> "Population":
        """Only the named covariates tell subjects apart."""
        weights = cohort.case_weights / cohort.case_weights.sum()
        if not set(names) <= cohort.covariates.keys():
            return cls(cohort, weights)
        columns = [np.zeros(len(cohort)), *(comparable(cohort.covariates[n]) for n in names)]
        order = np.lexsort(columns)
        fresh = np.any([np.diff(column[order], prepend=np.nan) != 0 for column in columns], axis=0)
        return cls(cohort.of(order[fresh]), np.add.reduceat(weights[order], np.flatnonzero(fresh)))

    def sample(self, most: int) -> "Population":
        """At most so many profiles, one drawn from each equal share. The same each time."""
        if len(self.shares) <= most:
            return self
        places = (np.arange(most) + np.random.default_rng(0).random(most)) / most
        drawn = np.searchsorted(np.cumsum(self.shares)[:-1], places)
        rows, counts = np.unique(drawn, return_counts=True)
        return Population(self.profiles.of(rows), counts / most)

    def at(self, setting: Setting) -> "Population":
        """With no marker values, and with some covariates the same for everyone."""
        cohort = self.profiles
        values = {name: _repeated(name, value, len(cohort)) for name, value in setting.items()}
        visits, periods = (
            replace(
                rows,
                measured={name: np.full_like(y, np.nan) for name, y in rows.measured.items()},
                covariates={n: v for n, v in rows.covariates.items() if n not in setting},
            )
            for rows in (cohort.visits, cohort.periods)
        )
        covariates = cohort.covariates | values
        profiles = replace(cohort, covariates=covariates, visits=visits, periods=periods)
        return Population(profiles, self.shares)

    def mean(self, quantity: Quantity, width: int, others: Floats | None = None) -> Floats:
        """`width` is about how many numbers the quantity holds for one subject and vector."""
        others = np.empty((0, 0)) if others is None else others
        parts = batches(len(self.shares), width * (1 + len(others)))
        found = (
            np.tensordot(self.shares[r], quantity(self.profiles.of(r), others), 1) for r in parts
        )
        return np.asarray(sum(found))


def sensitivities(
    estimate: Estimate, population: Population, quantity: Quantity, setting: Setting, width: int
) -> Floats:
    """Derivatives of a mean, along directions in which the estimates have unit variance.

    The sum of their squares is its variance, by the delta method.
    """
    # Each direction mixes all the parameters, so that none moves the quantity by mere rounding.
    steps = _STEP * dct(covariance_root(estimate), norm="ortho", axis=1).T
    others = estimate.parameters + np.stack([steps, -steps], axis=1).reshape(-1, len(steps))
    some = population.sample(max(_MOST_PROFILES, _PROFILES_A_PARAMETER * len(steps)))
    found = some.at(setting).mean(quantity, width, others)
    return np.asarray((found[..., 1::2] - found[..., 2::2]) / (2 * _STEP))
