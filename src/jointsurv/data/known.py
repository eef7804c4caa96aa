"""Event histories as far as they are known at each subject's landmark."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, offsets_of
from jointsurv.data import rounding
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.columns import CheckedColumns, shown
from jointsurv.data.history import History, Stays, Times
from jointsurv.data.history_rules import HistoryReader
from jointsurv.data.options import DataOptions
from jointsurv.data.periods import Periods
from jointsurv.data.sources import Events, Sources, as_fitted, table_name
from jointsurv.data.subjects import Subjects
from jointsurv.data.tables import UserTable, places_among, unknown_column
from jointsurv.errors import listing, refusal
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification


class Known(NamedTuple):
    """Each history ends at its landmark, or at an event that nothing can follow."""

    cohort: Cohort
    landmark: Floats  # On the formulas' clock.

    @property
    def event_free(self) -> Cohort:
        """With the markers and recurrences, but supposing no other event, seen or unseen."""
        return self.cohort if self.cohort.history is None else self.cohort.until(self.landmark)

    def supposed(self, spec: Specification) -> "Known":
        """Supposing that no plain cause has come by the landmark."""
        return self if spec.histories.transitions else Known(self.event_free, self.landmark)


def _latest_visits(cohort: Cohort, landmark: Floats) -> Floats:
    """Of those up to each landmark, or else the origin."""
    visits = cohort.visits
    early = visits.time <= landmark[visits.subject]
    latest = np.full(len(cohort), cohort.origin)
    np.maximum.at(latest, visits.subject[early], visits.time[early])
    return latest


def _stays_by(spec: Specification, cohort: Cohort, stays: Stays, landmark: Floats) -> Stays:
    mark = landmark[stays.subject]
    begun = cohort.near(stays.start, mark, stays.subject) <= mark
    begun[stays.offsets[:-1]] = True
    stays = stays.rows(offsets_of(stays.subject[begun], len(cohort)), begun)
    last, mark = stays.offsets[1:] - 1, mark[begun]
    sources = [0, *(spec.histories.ends(label)[0] for label in spec.histories.transitions)]
    np.minimum(stays.start, mark, out=stays.start)
    np.minimum(stays.stop, mark, out=stays.stop)
    stays.stop[last] = np.where(np.isin(stays.state[last], sources), landmark, stays.start[last])
    stays.ending[last] = CENSORED
    latest = _latest_visits(cohort, landmark)[stays.subject]
    for times in stays.last_seen.values():
        times[:] = cohort.near(times, mark, stays.subject)
        times[:] = np.fmax(np.where(times > mark, latest, times), stays.start)
    return stays


def known_at(spec: Specification, cohort: Cohort, landmark: Floats) -> Known:
    """A cohort with outcomes, cut at the landmarks. Follow-up that ends sooner is taken to go on.

    An examination after the landmark is not yet known, so the latest visit stands in for it.
    """
    history = cohort.history or History(_first_stays(cohort), {})
    before = cohort.until(landmark)
    stays = _stays_by(spec, before, history.stays, landmark)
    end = stays.stop[stays.offsets[1:] - 1]
    recurrences = {}
    for name, times in history.recurrences.items():
        time = cohort.near(times.time, end[times.subject], times.subject)
        recurrences[name] = Times(times.offsets, time).where(time <= end[times.subject])
    before = replace(before, entry=stays.start[stays.offsets[:-1]])
    return Known(before.with_history(History(stays, recurrences)), landmark)


def _first_stays(cohort: Cohort) -> Stays:
    """Those of a cohort that knows only its first events."""
    had = cohort.cause != CENSORED
    subject = np.repeat(np.arange(len(cohort)), 1 + had)
    state = (np.diff(subject, prepend=-1) == 0).astype(np.int64)
    start = np.where(state, cohort.exit[subject], cohort.entry[subject])
    ending = np.where(state, CENSORED, cohort.cause[subject])
    return Stays(offsets_of(subject, len(cohort)), start, cohort.exit[subject], state, ending, {})


class _Subjects(Subjects):
    def remedy(self, reason: str) -> str:
        return ""


class _Periods(Periods):
    """What a row holds of times after its subject's landmark is passed over."""

    has_ended: Mask  # By row of the table, as are the next two.
    landmark: Floats
    latest_visit: Floats

    def values(self, name: str, by_row: Floats) -> Floats:
        spec = self._subjects.spec
        if name not in spec.histories.last_seen.values():
            return super().values(name, np.where(self.has_ended, by_row, 0))
        is_late = rounding.later(by_row, self.landmark, spec.clock_origin)
        return super().values(name, np.where(is_late, self.latest_visit, by_row))


def frame_of(table: UserTable, names: list[str], rows: Mask) -> pd.DataFrame:
    """Some rows of those of the columns that a table has."""
    present = filter(table.__contains__, dict.fromkeys(names))
    return pd.DataFrame({name: table.series(name).array[rows] for name in present}, copy=False)


class _Reader:
    """Takes what is later than a landmark out of the user's tables. Times are on their clock."""

    def __init__(
        self, spec: Specification, people: UserTable, before: Cohort, is_long: bool
    ) -> None:
        self._spec = spec
        self._people = people
        self._before = before
        self._is_long = is_long
        self._everyone = self._subjects(people)
        self._order = places_among(before.ids, self._everyone.ids)
        self._landmark = (before.exit + before.shift)[self._order]
        self._start = self._starts()

    def _subjects(self, table: UserTable) -> Subjects:
        columns = CheckedColumns(table, self._spec, "subject")
        subjects = _Subjects(columns, DataOptions(), self._is_long, outcomes=False)
        if isinstance(self._spec.origin, str):
            origins = columns.dates_or_numbers(expressions.column(self._spec.origin))
            subjects.origins = origins[subjects.first_row]
        return subjects

    def _has(self, text: str) -> bool:
        return all(name in self._people for name in expressions.variables(text))

    def _times(self, subjects: Subjects, text: str) -> Floats:
        origins = None if subjects.origins is None else subjects.origins[subjects.row_subject]
        return subjects.columns.times(text, origins)

    def _is_late(self, times: Floats, subject: Ints) -> Mask:
        return rounding.later(times, self._landmark[subject], self._spec.clock_origin)

    def _starts(self) -> Floats:
        """Recurrences are counted from entry. Nothing else needs it."""
        spec, everyone = self._spec, self._everyone
        entry = spec.outcome.entry
        if not entry or not (spec.histories.recurrent or self._has(entry)):
            return np.full(len(everyone.row_subject), spec.clock_origin)
        start = self._times(everyone, entry)
        everyone.refuse(everyone.row_subject[np.isnan(start)], f"'{shown(entry)}' is missing")
        early = rounding.later(spec.clock_origin, start, spec.clock_origin)
        everyone.refuse(everyone.row_subject[early], f"'{shown(entry)}' is before the origin")
        return np.maximum(start, spec.clock_origin)

    @property
    def _begun(self) -> Mask:
        """The rows that start before their landmarks, and each subject's first."""
        subject = self._everyone.row_subject
        first = np.full(len(self._everyone), np.inf)
        np.minimum.at(first, subject, self._start)
        is_early = rounding.later(self._landmark[subject], self._start, self._spec.clock_origin)
        return np.asarray(is_early | (self._start == first[subject]))

    @property
    def is_followed(self) -> bool:
        """Whether anyone has entered before their landmark."""
        return bool(np.any(self._start < self._landmark[self._everyone.row_subject]))

    def _table_by(self, name: str | None, table: object) -> pd.DataFrame:
        """Other people's events are passed over, unless their ids are of another kind."""
        spec, everyone = self._spec, self._everyone
        columns = CheckedColumns(UserTable(table, table_name(name), spec.columns), spec, "event")
        subject = places_among(everyone.ids, columns.ids)
        is_numeric = [ids.dtype.kind in "iuf" for ids in (everyone.ids, columns.ids)]
        if np.all(subject < 0) and is_numeric[0] != is_numeric[1]:
            problem = f"'{spec.id_column}' is not in the subjects table"
            columns.refuse(subject < 0, problem, f"Its ids are {listing(everyone.ids)}.")
        is_late = self._is_late(everyone.times(columns, spec.time, subject), subject)
        return frame_of(columns.table, spec.columns, (subject >= 0) & ~is_late)

    def _rows(self, sources: Sources) -> pd.DataFrame:
        everyone, rows = self._everyone, self._begun
        frame = frame_of(self._people, [*self._spec.columns, *sources.date_columns], rows)
        for name in sources.date_columns:
            times = everyone.times(everyone.columns, name, everyone.row_subject)
            frame[name] = frame[name].mask(self._is_late(times, everyone.row_subject)[rows])
        return frame

    def _needs_statuses(self, sources: Sources) -> bool:
        """With neither an exit nor a status, a subject's one row says that nothing has happened."""
        histories, outcome = self._spec.histories, self._spec.outcome
        given = {*sources.tables, *sources.dates}
        in_rows = set() if None in given else set(histories.recorded) - given
        if in_rows:
            return self.is_followed
        if not histories.transitions or given:
            return self._has(outcome.exit) and self._has(outcome.status)
        several = not self._is_long and bool(self._begun.sum() > len(self._everyone))
        return several or self._has(outcome.exit) or self._has(outcome.status)

    def _outcomes(
        self, subjects: Subjects, sources: Sources, subject: Ints
    ) -> tuple[Floats, Ints, tuple[str, ...]]:
        """Each row's stop, which may be infinite, and its place among the statuses by then."""
        outcome = self._spec.outcome
        status = np.full(len(subject), CENSORED)
        if not self._needs_statuses(sources):
            return np.full(len(subject), np.inf), status, ()
        for name in (n for text in outcome.expressions for n in expressions.variables(text)):
            if name not in self._people:
                raise unknown_column(name, self._people)
        stop = self._times(subjects, outcome.exit)
        is_open = np.isnan(stop)
        rows = ~self._is_late(stop, subject)
        frame = frame_of(subjects.columns.table, self._spec.columns, rows)
        ended = CheckedColumns(UserTable(frame, self._people.name), self._spec, "subject")
        codes, names = ended.statuses(outcome.status) if rows.any() else (status[rows], [])
        labels = tuple(name for name in dict.fromkeys(names) if name != self._spec.censored_label)
        places = [labels.index(name) if name in labels else CENSORED for name in names]
        status[rows] = np.array([*places, CENSORED])[codes]
        for bad, text in (
            ((codes < 0) & ~is_open[rows], outcome.status),
            ((status != CENSORED)[rows] & is_open[rows], outcome.exit),
        ):
            subjects.refuse(subjects.row_subject[rows][bad], f"'{shown(text)}' is missing")
        return np.where(is_open, np.inf, stop), status, labels

    def read(self, sources: Sources) -> Cohort:
        spec, before = self._spec, self._before
        subjects = self._subjects(UserTable(self._rows(sources), self._people.name))
        own = places_among(self._everyone.ids, subjects.ids)
        subject = own[subjects.row_subject]
        landmark = self._landmark[subject]
        start = np.minimum(self._start[self._begun], landmark)
        stop, status, labels = self._outcomes(subjects, sources, subject)
        problem = f"'{shown(spec.outcome.exit)}' is not after entry"
        subjects.refuse(subjects.row_subject[stop <= self._start[self._begun]], problem)
        subjects.outcomes = True
        subjects.slack = rounding.slack(self._landmark[own], spec.clock_origin)
        until = np.minimum(stop, landmark)
        offsets, rows = subjects.read_periods(start, until, status, labels)
        periods = _Periods(subjects, offsets, rows, start, until)
        periods.has_ended = ~self._is_late(stop, subject)
        periods.landmark = landmark
        periods.latest_visit = (_latest_visits(before, before.exit) + before.shift)[
            self._order[subject]
        ]
        tables = {name: self._table_by(name, table) for name, table in sources.tables.items()}
        reader = HistoryReader(subjects, periods, status, labels, replace(sources, tables=tables))
        visits = before.of(self._order[own]).visits
        shift = before.shift[self._order[own]]
        history = reader.read(replace(visits, time=visits.time + shift[visits.subject]))
        history = history.shifted(shift).of(np.argsort(self._order[own]))
        return replace(before, causes=reader.causes, history=history)


def read_known(
    spec: Specification,
    options: DataOptions,
    before: Cohort,
    people: UserTable,
    is_long: bool,
    events: Events,
) -> Known:
    """`before` has the markers and covariates up to each landmark, which is its exit."""
    reader = _Reader(spec, people, before, is_long)
    sources = as_fitted(spec, options, events) if reader.is_followed else Sources.of(spec, events)
    return known_at(spec, reader.read(sources), before.exit)


def require_unmoved(spec: Specification, known: Known) -> Cohort:
    """`Known.event_free`, unless a history shows a transition."""
    cohort = known.cohort
    if spec.histories.transitions and (moved := cohort.cause != CENSORED).any():
        raise refusal(
            f"This is the risk of a first transition, but '{spec.histories.states[0]}' was left "
            "by the landmark",
            cohort.ids[moved],
            remedy="predict_states gives anyone's chance of being in each state.",
        )
    return known.event_free
