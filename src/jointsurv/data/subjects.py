"""Reading each subject's times, outcome and covariates, and marking who is left out."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, offsets_of
from jointsurv.data import _marshal, rounding
from jointsurv.data.cohort import CENSORED, changes
from jointsurv.data.columns import CheckedColumns, shown
from jointsurv.data.options import DataOptions
from jointsurv.data.tables import Values, comparable
from jointsurv.errors import DataError, refusal
from jointsurv.spec import expressions, limits


class Subjects:
    """The subjects of a table, in order of appearance.

    `is_long` says that its rows are visits, each of which repeats its subject's outcome. Without
    `outcomes`, as for prediction, no exit or status is read and nothing can be dropped.
    """

    def __init__(
        self, columns: CheckedColumns, options: DataOptions, is_long: bool, outcomes: bool
    ) -> None:
        self.columns = columns
        self.spec = columns.spec
        self.options = options
        self.is_long = is_long
        self.outcomes = outcomes
        self.has_exits = outcomes and self.spec.has_events
        if not len(columns.ids):
            raise DataError(f"The {columns.table.name} table has no rows.")
        self.row_subject, ids = columns.ids.factorize()
        self.ids: pd.Index[Any] = pd.Index(ids, name=self.spec.id_column, tupleize_cols=False)
        self.first_row = np.empty(len(ids), dtype=np.int64)
        self.first_row[self.row_subject[::-1]] = np.arange(len(columns.table))[::-1]
        self.keep = np.ones(len(ids), dtype=bool)
        self.dropped: Counter[str] = Counter()
        self.origins: Values | None = None  # By subject, if a column holds them.
        self.slack = np.zeros(len(ids))  # How far rounding may have moved each subject's times.
        self.period_row = np.arange(len(columns.table))  # The first of each row's period.

    def __len__(self) -> int:
        return len(self.ids)

    def remedy(self, reason: str) -> str:
        return f'To leave them out, pass drop="{reason}".' if self.outcomes else ""

    def refuse(self, subjects: Ints, problem: str, remedy: str = "") -> None:
        """Refuse any of these subjects who have not been left out."""
        if len(subjects := np.unique(subjects[self.keep[subjects]])):
            raise refusal(problem, self.ids[subjects], remedy=remedy)

    def times(self, columns: CheckedColumns, name: str, subject: Ints) -> Floats:
        """A column of times from a table whose rows are of these subjects."""
        origins = None if self.origins is None else self.origins[subject]
        return columns.times(expressions.column(name), origins)

    def coincide(self, subject: Ints, first: Floats, second: Floats) -> Mask:
        """Where two of a subject's times are one, rounded before any origin was taken from them."""
        same = first == second
        close = np.flatnonzero(~same & (np.abs(first - second) <= self.slack[subject]))
        origins = self.origins
        taken = origins[subject[close]] if origins is not None and origins.dtype.kind == "f" else 0
        same[close] = rounding.coincide(first[close] + taken, second[close] + taken)
        return np.asarray(same)

    def exclude(self, subjects: Ints, problem: str, reason: str) -> None:
        """Drop the subjects if the user asked to, and refuse them if not."""
        subjects = np.unique(subjects[self.keep[subjects]])
        if len(subjects) and reason not in self.options.drop:
            raise refusal(problem, self.ids[subjects], remedy=self.remedy(reason))
        self.keep[subjects] = False
        self.dropped[f"subjects ({reason})"] += len(subjects)

    def _require(self, name: str, values: Values, reason: str) -> Values:
        self.exclude(self.row_subject[pd.isna(values)], f"'{name}' is missing", reason)
        return values

    def _by_subject(self, name: str, values: Values, reason: str = "missing_covariates") -> Values:
        """A column that must not change between a subject's rows."""
        first = self._require(name, values, reason)[self.first_row]
        differs = np.asarray(values != first[self.row_subject])
        self.refuse(self.row_subject[differs], f"'{name}' differs between rows")
        return first

    def _varies(self, name: str, first: Ints) -> bool:
        """Whether any row of a column differs from its `first` row."""
        values = comparable(self.columns[name])
        return not np.array_equal(values, values[first], equal_nan=True)

    def _has_periods(self, entry: str) -> bool:
        if not self.is_long:
            return len(self.row_subject) > len(self)
        names = [name for name in expressions.variables(entry) if name in self.columns.table]
        return any(self._varies(name, self.first_row[self.row_subject]) for name in names)

    def read_times(self) -> tuple[Floats, Floats]:
        """Each row's start and stop, on the user's clock."""
        spec = self.spec
        outcome = spec.outcome
        origins = None
        origin = 0.0
        if isinstance(spec.origin, str):
            origins = self.columns.dates_or_numbers(expressions.column(spec.origin))
            self.origins = self._by_subject(spec.origin, origins, "missing_times")
        else:
            origin = float(spec.origin)

        def read(text: str) -> Floats:
            times = self.columns.times(text, origins)
            return np.asarray(self._require(shown(text), times, "missing_times"))

        start = np.full(len(self.row_subject), origin)
        stop = np.full(len(self.row_subject), np.inf)
        needs_entry = self.outcomes or not spec.entry.survives
        if outcome.entry and (needs_entry or self._has_periods(outcome.entry)):
            start = read(outcome.entry)
        if self.has_exits:
            stop = read(outcome.exit)
        # Times were rounded before their origin was taken from them.
        taken = origins if origins is not None and origins.dtype.kind == "f" else 0.0
        latest = stop if self.has_exits else start
        np.fmax.at(self.slack, self.row_subject, rounding.slack(latest + taken, origin + taken))
        start = rounding.snapped(start, origin, self.slack[self.row_subject])
        entry = f"'{shown(outcome.entry)}'" if outcome.entry else "the origin"
        self.exclude(
            self.row_subject[start < origin],
            f"{entry} is before the origin ({spec.origin}; see origin=)",
            "entry_before_origin",
        )
        if self.has_exits:
            self.exclude(
                self.row_subject[(stop < start) | rounding.coincide(start + taken, stop + taken)],
                f"'{shown(outcome.exit)}' is not after {entry}",
                "exit_not_after_entry",
            )
        return np.maximum(start, origin), stop

    def read_status(self) -> tuple[Ints, tuple[str, ...]]:
        """Each row's place among the causes, and their labels."""
        if not self.has_exits:
            return np.full(len(self.row_subject), CENSORED), ()
        text = self.spec.outcome.status
        codes, labels = self.columns.statuses(text)
        self.exclude(self.row_subject[codes < 0], f"'{shown(text)}' is missing", "missing_times")
        causes = tuple(name for name in dict.fromkeys(labels) if name != self.spec.censored_label)
        limits.require(len(causes), limits.CAUSES, f"causes in '{shown(text)}'", DataError)
        places = [causes.index(name) if name in causes else CENSORED for name in labels]
        return np.array([*places, CENSORED])[codes], causes

    def read_periods(
        self, start: Floats, stop: Floats, cause: Ints, labels: tuple[str, ...]
    ) -> tuple[Ints, Ints]:
        """The offsets and rows of each subject's (start, stop] rows, in order."""
        if not self.spec.has_events:
            return np.arange(len(self) + 1), self.first_row
        most = np.bincount(self.row_subject).max()
        limits.require(most, limits.ROWS_A_SUBJECT, "rows for one subject", DataError)
        offsets, rows = _marshal.group_rows(self.row_subject, start, len(self))
        if len(rows) == len(self):
            return offsets, rows
        if self.is_long:
            fresh = np.any([changes(offsets, v[rows]) for v in (start, stop, cause)], axis=0)
            fresh[offsets[:-1]] = True
            self.period_row[rows] = rows[fresh][np.cumsum(fresh) - 1]
            rows = rows[fresh]
            offsets = offsets_of(self.row_subject[rows], len(self))
        before, after = rows[:-1], rows[1:]
        subject = self.row_subject[after]
        follows = (subject == self.row_subject[before]) & self.keep[subject]
        overlap = start[before] == start[after]
        if self.outcomes:
            overlap |= stop[before] - start[after] > self.slack[subject]
        gap = start[after] - stop[before] > self.slack[subject]
        repeated = f"'{self.spec.id_column}' is repeated, in rows whose times overlap,"
        remedy = "Give one row a subject, or (start, stop] rows that meet end to end."
        if self.is_long:
            outcome = ", ".join(f"'{shown(text)}'" for text in self.spec.outcome.expressions)
            repeated = f"The outcome ({outcome}) differs between rows"
            remedy = "In one long table, each row repeats its subject's outcome."
        histories = self.spec.histories
        goes_on = np.array(
            [bool(histories.states) or name in histories.recurrent for name in labels]
        )
        for bad, problem in (
            (overlap, repeated),
            (gap, "There is a gap between (start, stop] rows"),
            (
                ~np.append(goes_on, True).astype(bool)[cause[before]],
                "An event is followed by further rows",
            ),
        ):
            self.refuse(subject[bad & follows], problem, remedy)
        return offsets, rows

    def holds(self, name: str) -> bool:
        """Whether a covariate is read from here, and not from the visits.

        In a long table, those are the hazard's that do not change within a period, which it needs
        even where no visit is kept. A marker reads a changing one from its own row.
        """
        if not self.is_long:
            return name in self.columns.table
        by_subject = name in self.spec.marker_covariates
        first = self.first_row[self.row_subject] if by_subject else self.period_row
        return name in self.spec.hazard_covariates and not self._varies(name, first)

    def read_covariates(
        self, offsets: Ints, rows: Ints
    ) -> tuple[dict[str, Values], dict[str, Values]]:
        """The constant ones by subject, and those that change, by period."""
        constant = {}
        changing = {}
        for name in filter(self.holds, self.spec.covariates):
            values = self._require(name, self.columns.covariate(name), "missing_covariates")
            if not self.spec.has_events:  # Nothing says when each of a subject's rows holds.
                self._by_subject(name, values)
            kept = self.keep[self.row_subject[rows]]
            if len(rows) > len(self) and np.any(changes(offsets, values[rows]) & kept):
                changing[name] = values[rows]
            else:
                constant[name] = values[self.first_row]
        return constant, changing

    def read_weights(self) -> Floats | None:
        if not (name := self.options.weights):
            return None
        given = self.columns.numbers(expressions.column(name))
        self.columns.refuse(given < 0, f"The weight '{name}' is negative")
        weights = self._by_subject(name, given)
        self.dropped["subjects (zero weight)"] += int(np.sum(self.keep & (weights == 0)))
        self.keep &= weights != 0
        return np.asarray(weights)

    def read_clusters(self) -> "pd.Index[Any] | None":
        if not (name := self.options.cluster):
            return None
        labels = self.columns.table.labels(name)
        codes = labels.factorize()[0]
        self._by_subject(name, np.where(codes < 0, np.nan, codes))
        return labels[self.first_row]
