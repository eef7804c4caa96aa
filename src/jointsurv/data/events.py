"""Reading events from wherever users hold them: rows' statuses, tables, or columns of dates."""

from collections import defaultdict
from typing import Any

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data import _marshal
from jointsurv.data.cohort import changes
from jointsurv.data.columns import CheckedColumns, shown
from jointsurv.data.periods import Periods
from jointsurv.data.sources import Sources, table_name
from jointsurv.data.subjects import Subjects
from jointsurv.data.tables import UserTable, places_among
from jointsurv.errors import DataError, listing, refusal
from jointsurv.spec import expressions


class EventReader:
    """Gathers events by recurrent process or state entered. Times are on the user's clock."""

    def __init__(self, subjects: Subjects, periods: Periods) -> None:
        self._subjects = subjects
        self._spec = subjects.spec
        self._periods = periods
        self._found: dict[str, list[tuple[Ints, Floats]]] = defaultdict(list)

    def add(self, name: str, subject: Ints, time: Floats) -> None:
        subjects = self._subjects
        states = self._spec.histories.states
        time = self._periods.aligned(subject, time)
        early = time <= self._periods.entry[subject]
        is_news = np.ones(len(time), dtype=bool)
        if name in states[:1]:  # A table of states may begin with the one that everyone enters in.
            is_news = time != self._periods.entry[subject]
        elif name in states:
            problem = f"Everyone must enter in '{states[0]}', but '{name}' is not after entry"
            subjects.exclude(subject[early], problem, "exit_not_after_entry")
        kept = subjects.keep[subject] & is_news
        outside = kept & (early | (time > self._periods.end[subject]))
        problem = f"'{name}' is outside follow-up, which is after entry and up to exit,"
        if 4 * outside.sum() > len(outside) >= 20:
            problem += " (are they on one clock?)"
        self._leave_out(subjects.ids[subject[outside]], problem, "events_outside_follow_up")
        self._found[name].append((subject[kept & ~outside], time[kept & ~outside]))

    def _leave_out(self, ids: Any, problem: str, reason: str) -> None:
        """Count the events of these subjects if the user asked to drop them. Refuse them if not."""
        subjects = self._subjects
        if len(ids) and reason not in subjects.options.drop:
            raise refusal(problem, ids, "event", subjects.remedy(reason))
        subjects.dropped[f"events ({reason})"] += len(ids)

    def add_marked_rows(self, name: str, text: str) -> None:
        """An event at the stop of each of the rows in which an expression is 1."""
        subjects = self._subjects
        periods = self._periods
        marks = periods.values(shown(text), subjects.columns.numbers(text))
        subject = periods.subject
        subjects.exclude(subject[np.isnan(marks)], f"'{shown(text)}' is missing", "missing_times")
        subjects.refuse(subject[(marks != 0) & (marks != 1)], f"'{shown(text)}' is not 0 or 1")
        self.add(name, subject[marks == 1], periods.stop[marks == 1])

    def _add_dates(self, name: str, column: str) -> None:
        """A missing date is no event. A subject's rows may repeat one."""
        subjects = self._subjects
        time = subjects.times(subjects.columns, column, subjects.row_subject)
        subject = subjects.row_subject[~np.isnan(time)]
        time = time[~np.isnan(time)]
        offsets, order = _marshal.group_rows(subject, time, len(subjects))
        is_first = np.diff(subject[order], prepend=-1) > 0
        distinct = order[is_first | changes(offsets, time[order])]
        self.add(name, subject[distinct], time[distinct])

    def _kinds(self, columns: CheckedColumns) -> tuple[Ints, list[str]]:
        """In one table of everything: each row's place among some names."""
        histories = self._spec.histories
        status = self._spec.outcome.status
        known = [*histories.recorded, *histories.states]
        remedy = "Or pass events={name: table}."
        if all(name in columns.table for name in expressions.variables(status)):
            codes, names = columns.statuses(status)
            unknown = np.append(~np.isin(names, known), True)[codes]
            found = listing(
                repr(names[c]) if c >= 0 else "missing" for c in np.unique(codes[unknown])
            )
            problem = f"'{shown(status)}' of the events table is {found}"
            columns.refuse(unknown, problem, f"It must be one of {listing(known)}. {remedy}")
            return codes, names
        if len(histories.recorded) != 1 and len(columns.table):
            raise DataError(
                f"The events table needs the column '{shown(status)}', to say which of "
                f"{listing(known)} each row is. {remedy}"
            )
        return np.zeros(len(columns.table), dtype=np.int64), known[:1]

    def _add_table(self, name: str | None, table: Any) -> None:
        spec = self._spec
        subjects = self._subjects
        columns = CheckedColumns(UserTable(table, table_name(name), spec.columns), spec, "event")
        subject = places_among(subjects.ids, columns.ids)
        problem = f"'{spec.id_column}' is not in the subjects table"
        self._leave_out(columns.ids[subject < 0], problem, "unknown_ids")
        time = subjects.times(columns, spec.time, subject)
        # Without the event, the rest of such a history would be wrong.
        untimed = subject[(subject >= 0) & np.isnan(time)]
        subjects.exclude(untimed, f"An event's '{spec.time}' is missing", "missing_times")
        codes, names = self._kinds(columns) if name is None else (0 * subject, [name])
        for code, each in enumerate(names):
            rows = (subject >= 0) & (codes == code)
            self.add(each, subject[rows], time[rows])

    def add_given(self, events: Sources) -> None:
        for name, table in events.tables.items():
            self._add_table(name, table)
        for name, columns in events.dates.items():
            for column in columns:
                self._add_dates(name, column)

    def gathered(self, name: str) -> tuple[Ints, Floats]:
        """Subjects and times, in no order."""
        parts = [(np.empty(0, dtype=np.int64), np.empty(0)), *self._found[name]]
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])
