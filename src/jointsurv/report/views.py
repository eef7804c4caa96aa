"""Tables that only the plots need."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.known import Known
from jointsurv.data.tables import places_among
from jointsurv.design.points import Points
from jointsurv.errors import DataError, ModelError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction import forecasts, landmarks, risk, states
from jointsurv.report.canvas import with_nouns
from jointsurv.spec.model import Specification

MOST_LEVELS = 30  # Of a factor that a plot groups subjects by.


def one_subject(cohort: Cohort, id: Any) -> Cohort:
    place = places_among(cohort.ids, pd.Index([id]))
    if place[0] < 0:
        raise DataError(f"No subject has the id {id!r}. The ids are {listing(cohort.ids)}.")
    return cohort.of(place)


def own_landmark(subject: Cohort, landmark: float, horizon: float) -> Floats:
    """On the formulas' clock."""
    if not (isinstance(landmark, Real) and isinstance(horizon, Real)):
        raise ModelError("A subject's plot takes one landmark and one horizon, each a number.")
    first = subject.origin + subject.shift[0]
    if not first <= landmark < horizon < np.inf:
        raise ModelError(f"The landmark must be {first:g} or later, and before the horizon.")
    return landmark - subject.shift


def _ahead(known: Known, horizon: float) -> tuple[Floats, Floats]:
    """Times from the landmark to the horizon: on the user's clock, and as horizons."""
    times = np.linspace(known.landmark[0] + known.cohort.shift[0], horizon, 41)
    return times, landmarks.horizons(known.event_free, times[None])


def risks(estimate: Estimate, known: Known, horizon: float) -> pd.DataFrame:
    """`time`, `cause` and `risk`. In a multistate model the causes are the later states."""
    if names := estimate.layout.spec.histories.states:
        table = futures(estimate, "chances", known, horizon, None, None)
        table = table[table.state != names[0]].set_axis(["time", "cause", "risk"], axis=1)
        return with_nouns(table, dict.fromkeys(names, "State"))
    times, horizons = _ahead(known, horizon)
    found = risk.risks(estimate, known.cohort, horizons)[0, :, :-1, 0]
    causes = [cause.label for cause in estimate.layout.causes]
    return pd.DataFrame(
        {"time": times.repeat(len(causes)), "cause": causes * len(times), "risk": found.ravel()}
    )


def futures(
    estimate: Estimate,
    measure: states.Measure,
    known: Known,
    horizon: float,
    others: Floats | None,
    quantiles: Floats | None,
) -> pd.DataFrame:
    """One subject's rows of `Fit.predict_states` or `Fit.predict_recurrences`."""
    parts = states.parts(estimate, measure)
    times, horizons = _ahead(known, horizon)
    found = states.futures(estimate, measure, known.cohort, horizons, others, quantiles)[0]
    part, value = states.COLUMNS[measure]
    columns = zip([value, "lower", "upper"], found.reshape(-1, found.shape[-1]).T, strict=False)
    return pd.DataFrame(
        {"time": times.repeat(len(parts)), part: parts * len(times)} | dict(columns)
    )


def past_events(subject: Cohort) -> pd.DataFrame:
    """The `time` and `label` of each of one subject's transitions and recurrences."""
    assert subject.history is not None
    stays = subject.history.stays
    events = [(stays.stop[k], subject.causes[stays.ending[k]]) for k in range(len(stays.stop) - 1)]
    events += [(t, name) for name, own in subject.history.recurrences.items() for t in own.time]
    table = pd.DataFrame(events, columns=["time", "label"])
    return table.assign(time=table.time + subject.shift[0])


def trajectory(
    estimate: Estimate, subject: Cohort, known: Known, marker: int, horizon: float, level: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A marker's values up to the horizon, and its forecast from the first of them on."""
    landmark = known.landmark[0] + subject.shift[0]
    measured = estimate.layout.markers[marker].measurements(subject)
    seen = pd.DataFrame(
        {"time": measured.points.time + subject.shift[0], "value": measured.observed}
    )
    times = np.linspace(seen.time.to_numpy().min(initial=landmark), horizon, 120)
    found = forecasts.forecasts(estimate, known.cohort, times[None] - subject.shift[0], level)[
        0, marker
    ]
    forecast = pd.DataFrame(found, columns=list(forecasts.COLUMNS)).assign(time=times)
    return seen[seen.time <= horizon], forecast


def _entry_values(cohort: Cohort, marker: str) -> Floats:
    """A marker's last value by entry. One measured later would know of survival until then."""
    points = Points.of_visits(cohort, marker)
    values = np.full(len(cohort), np.nan)
    known = points.time <= cohort.entry[points.subject]
    found = pd.Series(cohort.visits.measured[marker][points.visits][known])
    last = found.groupby(points.subject[known]).last()
    values[last.index] = last
    return values


def at_entry(spec: Specification, cohort: Cohort, name: str | None) -> "pd.Series[Any]":
    """By id: the time of entry, or a covariate or marker as it stood then.

    By default, the first that varies and that most subjects have.
    """
    if name is None:
        for each in ["entry", *cohort.visits.measured, *spec.hazard_covariates]:
            values = at_entry(spec, cohort, each)
            most = np.inf if values.dtype.kind in "iuf" else MOST_LEVELS
            if 1 < values.nunique() <= most and values.notna().mean() > 0.5:
                return values
        return pd.Series("All subjects", cohort.ids)
    covariates = list(dict.fromkeys(spec.hazard_covariates + spec.marker_covariates))
    if name in covariates:
        # A row's values hold from just after its time.
        points = Points.at(cohort, np.nextafter(cohort.entry, np.inf))
        return pd.Series(points.variable(name), cohort.ids, name=name)
    if name in cohort.visits.measured:
        return pd.Series(_entry_values(cohort, name), cohort.ids, name=f"{name} at entry")
    if name == "entry":
        return pd.Series(cohort.entry + cohort.shift, cohort.ids, name="Time of entry")
    choices = ", ".join(["entry", *covariates, *cohort.visits.measured])
    raise ModelError(f"against must be a Series indexed by id, or one of: {choices}.")
