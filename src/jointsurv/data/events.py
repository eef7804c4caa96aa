"""Reading events from wherever users hold them: rows' statuses, tables, or columns of dates."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data import rounding
from jointsurv.data.columns import CheckedColumns, shown
from jointsurv.data.subjects import Subjects
from jointsurv.data.tables import UserTable, places_among
from jointsurv.errors import DataError, ModelError, listing, refusal
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification, label

# A table; or by recurrent process or state entered, a table or the subjects' columns of dates.
Events = Any


def _columns(source: Any) -> list[str] | None:
    """The names in a source that is a column or a list of them, and not a table."""
    names = [source] if isinstance(source, str) else source
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if is_list else None


def _by_name(spec: Specification, events: Events) -> dict[str | None, Any]:
    if events is None:
        return {}
    histories = spec.histories
    names = [*histories.recorded, *histories.states]
    if not names:
        raise ModelError("events= is for recurrent processes and states, and the model has none.")
    if _columns(events) is not None:
        if len(names) > 1:
            raise ModelError(f"Say whose dates those are, as in events={{'{names[-1]}': column}}.")
        return {names[0]: events}
    # A dictionary of columns is a table.
    if not isinstance(events, Mapping) or {spec.id_column, spec.time} <= events.keys():
        return {None: events}
    if unknown := [name for name in map(label, events) if name not in names]:
        raise ModelError(f"events= names '{unknown[0]}'. It takes {listing(names)}.")
    return {label(name): source for name, source in events.items()}


@dataclass(frozen=True)
class Sources:
    """What `events=` gives, by recurrent process or state entered."""

    tables: dict[str | None, Any]  # The key None stands for one table of everything.
    dates: dict[str, list[str]]  # Columns of the subjects' table.

    @classmethod
    def of(cls, spec: Specification, events: Events) -> "Sources":
        if isinstance(events, cls):
            return events
        given = _by_name(spec, events)
        dates = {name: found for name in given if name and (found := _columns(given[name]))}
        return cls({name: table for name, table in given.items() if name not in dates}, dates)

    @property
    def date_columns(self) -> list[str]:
        return [column for columns in self.dates.values() for column in columns]


class EventReader:
    """Gathers events by recurrent process or state entered. Times are on the user's clock."""

    def __init__(self, subjects: Subjects, entry: Floats, end: Floats) -> None:
        self._subjects = subjects
        self._spec = subjects.spec
        self._entry = entry
        self._end = end
        self.found: dict[str, list[tuple[Ints, Floats]]] = defaultdict(list)

    def add(self, name: str, subject: Ints, time: Floats) -> None:
        subjects = self._subjects
        for mark in (self._entry, self._end):
            time = rounding.snapped(time, mark[subject], subjects.slack[subject])
        early = time <= self._entry[subject]
        if name in self._spec.histories.states:  # Such a subject did not enter in the first state.
            problem = f"The time of '{name}' is not after entry"
            subjects.exclude(subject[early], problem, "exit_not_after_entry")
        kept = subjects.keep[subject]
        outside = kept & (early | (time > self._end[subject]))
        problem = f"'{name}' is outside follow-up, which is after entry and up to exit,"
        self._leave_out(subjects.ids[subject[outside]], problem, "events_outside_follow_up")
        self.found[name].append((subject[kept & ~outside], time[kept & ~outside]))

    def _leave_out(self, ids: Any, problem: str, reason: str) -> None:
        """Count the events of these subjects if the user asked to drop them. Refuse them if not."""
        subjects = self._subjects
        if len(ids) and reason not in subjects.options.drop:
            raise refusal(problem, ids, "event", subjects.remedy(reason))
        subjects.dropped[f"events ({reason})"] += len(ids)

    def _times(self, columns: CheckedColumns, name: str, subject: Ints) -> Floats:
        origins = self._subjects.origins
        return columns.times(
            expressions.column(name), None if origins is None else origins[subject]
        )

    def add_marked_rows(self, name: str, text: str, rows: Ints, stop: Floats) -> None:
        """An event at the stop of each of the rows in which an expression is 1."""
        subjects = self._subjects
        marks, subject = subjects.columns.numbers(text)[rows], subjects.row_subject[rows]
        subjects.exclude(subject[np.isnan(marks)], f"'{shown(text)}' is missing", "missing_times")
        if (bad := (marks != 0) & (marks != 1) & subjects.keep[subject]).any():
            raise refusal(f"'{shown(text)}' is not 0 or 1", subjects.ids[np.unique(subject[bad])])
        self.add(name, subject[marks == 1], stop[rows][marks == 1])

    def _add_dates(self, name: str, column: str) -> None:
        """A missing date is no event. A subject's rows may repeat one."""
        subject = self._subjects.row_subject
        time = self._times(self._subjects.columns, column, subject)
        pairs = np.unique(np.column_stack([subject, time])[~np.isnan(time)], axis=0)
        self.add(name, pairs[:, 0].astype(np.int64), pairs[:, 1])

    def _kinds(self, columns: CheckedColumns) -> tuple[Ints, list[str]]:
        """In one table of everything: each row's place among some names."""
        histories, status = self._spec.histories, self._spec.outcome.status
        has_status = all(name in columns.table for name in expressions.variables(status))
        if len(histories.recorded) == 1 and not (histories.states and has_status):
            return np.zeros(len(columns.table), dtype=np.int64), histories.recorded
        known = [*histories.recorded, *histories.states]
        if not has_status:
            raise DataError(
                f"The events table needs the column '{shown(status)}', to say which of "
                f"{listing(known)} each row is. Or pass events={{name: table}}."
            )
        codes, names = columns.statuses(status)
        unknown = np.append(~np.isin(names, known), True)[codes]
        columns.refuse(unknown, f"'{shown(status)}' is not one of {listing(known)}")
        for name in histories.recorded:
            self.found.setdefault(name, [])
        return codes, names

    def _add_table(self, name: str | None, table: Any) -> None:
        spec = self._spec
        columns = CheckedColumns(UserTable(table, "events", spec.columns), spec, "event")
        subject = places_among(self._subjects.ids, columns.ids)
        problem = f"'{spec.id_column}' is not in the subjects table"
        self._leave_out(columns.ids[subject < 0], problem, "unknown_ids")
        time = self._times(columns, spec.time, subject)
        known = (subject >= 0) & self._subjects.keep[subject]
        self._leave_out(
            columns.ids[known & np.isnan(time)], f"'{spec.time}' is missing", "missing_times"
        )
        codes, names = self._kinds(columns) if name is None else (0 * subject, [name])
        for code, each in enumerate(names):
            rows = known & ~np.isnan(time) & (codes == code)
            self.add(each, subject[rows], time[rows])

    def add_given(self, events: Sources) -> None:
        for name, table in events.tables.items():
            self._add_table(name, table)
        for name, columns in events.dates.items():
            for column in columns:
                self._add_dates(name, column)

    def gathered(self, name: str) -> tuple[Ints, Floats]:
        """Subjects and times, in no order."""
        parts = [(np.empty(0, dtype=np.int64), np.empty(0)), *self.found[name]]
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])
