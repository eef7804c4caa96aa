"""The known-answer histories, in each of the forms that users hold them in."""

from functools import cache

import pandas as pd
from support import CASES, case, coin_and_normal

RECURRENT = case("histories/recurrent")
ILLNESS = case("histories/illness-death")
UNSEEN = case("histories/unseen-illness")
KINDS = [RECURRENT, ILLNESS, UNSEEN]


def gathered(rows, name, censored):
    """From (start, stop] rows: one row a subject, and a table of the events with one status."""
    events = rows.assign(t=rows.exit).loc[rows.status == name, ["id", "t", "status"]]
    by_id = rows.groupby("id", as_index=False)
    subjects = by_id.first().assign(exit=by_id.last().exit, status=by_id.last().status)
    status = subjects.status.astype(object)
    return subjects.assign(status=status.mask(status == name, censored)), events


def with_events(kind):
    """Visits, one row a subject, and a table of events."""
    if kind is RECURRENT:
        return kind.visits, kind.subjects, pd.read_csv(CASES / "histories/recurrent/events.csv")
    return kind.visits, *gathered(kind.subjects, "ill", "censored")


def as_dates(kind):
    """Visits, one row a subject with a column for each date, and what names those columns."""
    visits, subjects, events = with_events(kind)
    numbered = events.assign(column="date" + events.groupby("id").cumcount().astype(str))
    dates = numbered.pivot(index="id", columns="column", values="t")
    name = "admission" if kind is RECURRENT else "ill"
    return visits, subjects.join(dates, on="id"), {name: list(dates)}


def recurrences_as_rows():
    _, subjects, events = with_events(RECURRENT)
    admitted = subjects.merge(events).assign(exit=lambda rows: rows.t, status="admission")
    rows = pd.concat([admitted.drop(columns="t"), subjects.astype({"status": str})])
    rows = rows.sort_values(["id", "exit"], ignore_index=True)
    return rows.assign(entry=rows.groupby("id").exit.shift().fillna(rows.entry))


def cohort_of(kind):
    """A simulated cohort that is large enough to fit, as `with_events` gives the case."""
    return _simulated(_place(kind))


def fit_of(kind):
    return _fitted(_place(kind))


def _place(kind):
    return [each.model for each in KINDS].index(kind.model)


@cache
def _fitted(place):
    visits, subjects, events = _simulated(place)
    return KINDS[place].model.fit(visits, subjects, events=events, threads=1)


@cache
def _simulated(place):
    kind = KINDS[place]
    visits, rows = kind.model.simulate(
        kind.params, 400, covariates=coin_and_normal, seed=1, **kind.design
    )
    rows = rows.astype({"status": str})
    if kind is RECURRENT:
        return visits, *gathered(rows, "admission", "0")
    return visits, *gathered(rows, "ill", "censored")
