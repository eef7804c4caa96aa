"""A checked cohort, as arrays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, offsets_of, owners
from jointsurv.data import _marshal, rounding
from jointsurv.data.history import CENSORED, History
from jointsurv.data.tables import Values, comparable
from jointsurv.errors import DataError

__all__ = ["CENSORED", "Cohort", "Rows", "changes", "require_subjects", "take"]


def take(columns: Mapping[str, Values], rows: Ints | Mask) -> dict[str, Values]:
    return {name: values[rows] for name, values in columns.items()}


def changes(offsets: Ints, values: Values) -> Mask:
    """The rows that differ from the same subject's row before."""
    plain = comparable(values)
    changed = np.ones(len(plain), dtype=bool)
    changed[1:] = plain[1:] != plain[:-1]
    changed[offsets[:-1][offsets[:-1] < len(plain)]] = False
    return changed


@dataclass(frozen=True)
class Rows:
    """Timed rows, sorted by subject and then by time."""

    offsets: Ints
    time: Floats
    # Covariates that change within some subject. Each holds from just after a row's time, and a
    # subject's first value also holds before it.
    covariates: dict[str, Values]
    # Markers' values, NaN where not measured, and any detection limits and trials, by name.
    measured: dict[str, Floats] = field(default_factory=dict)
    lower: dict[str, Floats] = field(default_factory=dict)
    upper: dict[str, Floats] = field(default_factory=dict)
    trials: dict[str, Floats] = field(default_factory=dict)

    @property
    def subject(self) -> Ints:
        return owners(self.offsets)

    def changes_in(self, name: str) -> Mask:
        """The subjects in whom a covariate changes."""
        changed = changes(self.offsets, self.covariates[name])
        return np.bincount(self.subject[changed], minlength=len(self.offsets) - 1) > 0

    def _select(self, offsets: Ints, rows: Ints | Mask) -> "Rows":
        groups = (self.covariates, self.measured, self.lower, self.upper, self.trials)
        return Rows(offsets, self.time[rows], *(take(group, rows) for group in groups))

    def of(self, subjects: Ints) -> "Rows":
        return self._select(*_marshal.take_groups(self.offsets, subjects))

    def where(self, keep: Mask) -> "Rows":
        return self._select(offsets_of(self.subject[keep], len(self.offsets) - 1), keep)


@dataclass(frozen=True)
class Cohort:
    """Arrays are by subject. Times are on the clock that formulas see."""

    ids: "pd.Index[Any]"
    position: Ints  # Each subject's place in the whole cohort.
    time_name: str
    origin: float
    shift: Floats  # Add this to a time to get the user's. It is zero unless clocks are reset.
    entry: Floats
    exit: Floats  # At the first event, or at censoring.
    cause: Ints  # A place in `causes`, or CENSORED.
    causes: tuple[str, ...]
    covariates: dict[str, Values]  # Those that no subject's rows disagree on.
    visits: Rows
    periods: Rows  # The subjects table's (start, stop] rows, by their starts.
    levels: dict[str, list[Any]]  # The labels of markers whose values are codes for them.
    weights: Floats | None = None
    clusters: "pd.Index[Any] | None" = None
    history: History | None = None  # Without one, only the first event is known.
    # What was left out on the way here, by a phrase for the summary.
    dropped: Counter[str] = field(default_factory=Counter)
    # Columns and values that formulas compare, where its tables never have that value.
    unmatched: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def end(self) -> Floats:
        """When each subject's follow-up ends."""
        return self.exit if self.history is None else self.history.end

    def with_history(self, history: History) -> "Cohort":
        exit, cause = history.first_stays
        return replace(self, exit=exit, cause=cause, history=history)

    @property
    def case_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def changing(self) -> frozenset[str]:
        """The names whose values depend on time."""
        return frozenset([self.time_name, *self.visits.covariates, *self.periods.covariates])

    def had(self, cause: str) -> Mask:
        """Who had an event of the cause."""
        if cause not in self.causes:
            return np.zeros(len(self), dtype=bool)
        return np.asarray(self.cause == self.causes.index(cause))

    def of(self, subjects: Ints) -> "Cohort":
        """Some subjects, in the given order, with any repeats."""
        return replace(
            self,
            ids=self.ids[subjects],
            position=self.position[subjects],
            shift=self.shift[subjects],
            entry=self.entry[subjects],
            exit=self.exit[subjects],
            cause=self.cause[subjects],
            covariates=take(self.covariates, subjects),
            visits=self.visits.of(subjects),
            periods=self.periods.of(subjects),
            weights=None if self.weights is None else self.weights[subjects],
            clusters=None if self.clusters is None else self.clusters[subjects],
            history=None if self.history is None else self.history.of(subjects),
            dropped=Counter(),
        )

    def near(self, times: Floats, marks: Any, subject: Ints | slice = slice(None)) -> Floats:
        """Subjects' times, with those within rounding of their marks made equal to them."""
        shift = self.shift[subject]
        return rounding.snapped(times, marks, rounding.slack(marks + shift, self.origin))

    def until(self, landmark: Floats) -> "Cohort":
        """What is known at each subject's landmark, supposing them event-free there.

        A first row still gives its covariates, which hold from the origin.
        """

        def known(rows: Rows) -> Rows:
            subject = rows.subject
            time = self.near(rows.time, landmark[subject], subject)
            early = time <= landmark[subject]
            if not rows.covariates and rows is self.visits:
                return replace(rows, time=time).where(early)
            measured = {name: np.where(early, y, np.nan) for name, y in rows.measured.items()}
            first = np.diff(subject, prepend=-1) > 0
            return replace(rows, time=time, measured=measured).where(early | first)

        entry = self.near(self.entry, landmark)
        return replace(
            self,
            entry=entry,
            history=None if self.history is None else self.history.until(entry, landmark),
            exit=landmark,
            cause=np.full(len(self), CENSORED),
            visits=known(self.visits),
            periods=known(self.periods),
        )


def require_subjects(count: int) -> None:
    if not count:
        raise DataError("No subject is left after those that were dropped.")
