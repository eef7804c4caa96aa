"""Subjects' (start, stop] rows, which the events of a history are placed among."""

import numpy as np

from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data import _marshal, rounding
from jointsurv.data.subjects import Subjects


class Periods:
    """By subject and then by time, on the user's clock. `rows` are their places in the table."""

    def __init__(
        self, subjects: Subjects, offsets: Ints, rows: Ints, start: Floats, stop: Floats
    ) -> None:
        self._subjects = subjects
        self._offsets = offsets
        self.rows = rows
        self.subject = owners(offsets)
        self.start = start[rows]
        self.entry = self.start[offsets[:-1]]
        self.end = stop[rows[offsets[1:] - 1]]
        # Rows may meet only to within rounding, which must not put an event in the next.
        self.stop = np.roll(self.start, -1)
        self.stop[offsets[1:] - 1] = self.end

    def holding(self, subject: Ints, time: Floats) -> Ints:
        """The period that each time is in, or else the nearest."""
        return np.asarray(_marshal.locate(self._offsets, self.start, subject, time))

    def aligned(self, subject: Ints, time: Floats) -> Floats:
        """Times that rounding moved from a period's start or stop, or past the end, put back."""
        subjects = self._subjects
        period = self.holding(subject, time)
        for mark in (self.start[period], self.stop[period]):
            time = np.where(subjects.coincide(subject, time, mark), mark, time)
        end = self.end[subject]
        return np.where(time > end, rounding.snapped(time, end, subjects.slack[subject]), time)

    def values(self, name: str, by_row: Floats) -> Floats:
        """A column by period. In one long table, every visit of a period must repeat it."""
        subjects = self._subjects
        first = by_row[subjects.period_row]
        differs = (by_row != first) & ~(np.isnan(by_row) & np.isnan(first))
        subjects.refuse(
            subjects.row_subject[differs],
            f"'{name}' differs between rows",
            "In one long table, each row repeats its subject's outcome.",
        )
        return by_row[self.rows]
