"""Simulated subjects as the table that users would hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.data import _marshal
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.design.layout import Layout
from jointsurv.errors import ModelError
from jointsurv.simulation.events import Events
from jointsurv.spec import expressions
from jointsurv.spec.histories import VISITS


def plain_column(text: str) -> str:
    if (name := expressions.dotted_name(expressions.parse(text))) is None:
        raise ModelError(f"To be simulated, '{text}' must be a plain column.")
    return name


def from_labels(labels: Sequence[str]) -> Any:
    if all(label.lstrip("-").isdecimal() for label in labels):
        return np.array([int(label) for label in labels])
    return pd.Categorical(list(labels), list(dict.fromkeys(labels)), ordered=True)


def _stops(cohort: Cohort, events: Events) -> Events:
    """Rows stop at each event, at each change of the covariates, and at exit."""
    periods, everyone = cohort.periods, np.arange(len(cohort))
    subject = periods.subject
    inside = (periods.time > cohort.entry[subject]) & (periods.time < cohort.exit[subject])
    inside[periods.offsets[:-1]] = False
    changes = Events(subject, periods.time, np.full(len(subject), CENSORED)).where(inside)
    stops = Events.joined([events, changes, Events(everyone, cohort.exit, 0 * everyone + CENSORED)])
    return stops.where(
        (np.diff(stops.subject, prepend=-1) > 0) | (np.diff(stops.time, prepend=0) > 0)
    )


def _last_seen(cohort: Cohort, stops: Events, revealed: list[int]) -> Floats:
    """The last visit by each stop, or the one before if that visit revealed an event."""
    visits = cohort.visits
    by = np.where(np.isin(stops.process, revealed), stops.time, np.nextafter(stops.time, np.inf))
    return visits.time[_marshal.locate(visits.offsets, visits.time, stops.subject, by)]


def subjects_table(
    layout: Layout, cohort: Cohort, events: Events, covariates: pd.DataFrame, first_id: int
) -> pd.DataFrame:
    """(start, stop] rows. `covariates` has a row for each of the cohort's periods."""
    spec, stops = layout.spec, _stops(cohort, events)
    histories, subject, shift = spec.histories, stops.subject, cohort.shift[stops.subject]
    is_first = np.diff(subject, prepend=-1) > 0
    columns: dict[str, Any] = {spec.id_column: subject + first_id}
    if spec.outcome.entry:
        start = np.where(is_first, cohort.entry[subject], np.roll(stops.time, 1))
        columns[plain_column(spec.outcome.entry)] = start + shift
    elif not is_first.all():
        raise ModelError("Subjects with several rows need Surv(start, stop, status).")
    columns[plain_column(spec.outcome.exit)] = stops.time + shift

    labels = [process.label for process in layout.processes]
    marks = histories.row_events(spec.outcome)
    statuses = {label: pair.target for label, pair in histories.transitions.items()}
    statuses |= dict.fromkeys([*marks, *[VISITS] * histories.has_visits], spec.censored_label)
    shown = [statuses.get(label, label) for label in labels]
    columns[plain_column(spec.outcome.status)] = from_labels([*shown, spec.censored_label])[
        stops.process
    ]
    for name, text in marks.items():
        columns[plain_column(text)] = 1 * (stops.process == labels.index(name))
    for name in histories.last_seen.values():
        columns[name] = (
            _last_seen(cohort, stops, list(map(labels.index, histories.last_seen))) + shift
        )
    rows = _marshal.locate(cohort.periods.offsets, cohort.periods.time, subject, stops.time)
    given = {name: covariates[name].array[rows] for name in covariates if name not in columns}
    return pd.DataFrame(columns | given)
