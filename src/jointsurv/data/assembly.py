"""The user's tables into a Cohort, under the data rules. docs/data.md states them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, offsets_of, owners
from jointsurv.data import _marshal
from jointsurv.data.cohort import CENSORED, Cohort, Rows, take
from jointsurv.data.columns import Columns, is_text, shown
from jointsurv.data.tables import Table, Values, comparable, unknown_column
from jointsurv.errors import DataError, ModelError, listing, refusal
from jointsurv.spec import expressions, limits
from jointsurv.spec.model import Marker, Specification, label

DROPS = (
    "missing_covariates",
    "missing_times",
    "exit_not_after_entry",
    "entry_before_origin",
    "visits_after_exit",
    "unknown_ids",
)
# Times this close, relative to their size, differ only by how they were computed or printed.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class DataOptions:
    """How the tables are to be read. `JointModel.fit` documents each."""

    weights: str | None = None
    cluster: str | None = None
    drop: Collection[str] = ()
    allow_early_visits: bool = False

    def __post_init__(self) -> None:
        drop = [self.drop] if isinstance(self.drop, str) else list(self.drop)
        object.__setattr__(self, "drop", tuple(drop))
        if unknown := [reason for reason in drop if reason not in DROPS]:
            raise ModelError(f"Cannot drop {listing(unknown)}. Choose from {', '.join(DROPS)}.")
        if not all(isinstance(name, str | None) for name in (self.weights, self.cluster)):
            raise ModelError("weights and cluster each name a column of the subjects table.")


def _later(first: Floats, second: Floats) -> Mask:
    return np.asarray(first - second > _ROUNDING * np.abs(second))


def _changes(offsets: Ints, values: Values) -> Mask:
    """The rows that differ from the same subject's row before."""
    plain = comparable(values)
    changed = np.ones(len(plain), dtype=bool)
    changed[1:] = plain[1:] != plain[:-1]
    changed[offsets[:-1][offsets[:-1] < len(plain)]] = False
    return changed


class _Assembly:
    """Reads the subjects, then the visits, marking who and what is left out."""

    def __init__(
        self, spec: Specification, options: DataOptions, visits: Any, subjects: Any, outcomes: bool
    ) -> None:
        self.spec, self.options, self.outcomes = spec, options, outcomes
        if visits is None and subjects is None:
            raise DataError("Pass a table of visits, one of subjects, or both.")
        self.is_long = subjects is None
        self.visits = None if visits is None else Columns(Table(visits, "visits"), spec, "visit")
        table = Table(subjects, "subjects") if subjects is not None else Table(visits, "visits")
        self.subjects = Columns(table, spec, "row" if self.is_long else "subject")
        if not len(table):
            raise DataError(f"The {table.name} table has no rows.")
        self.row_subject, self.ids = self.subjects.ids.factorize()
        self.ids = self.ids.rename(spec.id_column)
        self.keep = np.ones(len(self.ids), dtype=bool)
        self.dropped: Counter[str] = Counter()
        self.covariates: dict[str, Values] = {}
        self.levels: dict[str, list[Any]] = {}

    def exclude(self, subjects: Ints, problem: str, reason: str) -> None:
        """Drop the subjects if the user asked to, and refuse them if not."""
        subjects = np.unique(subjects[self.keep[subjects]])
        if len(subjects) and reason not in self.options.drop:
            remedy = f'To leave them out, pass drop="{reason}".' if self.outcomes else ""
            raise refusal(problem, self.ids[subjects], remedy=remedy)
        self.keep[subjects] = False
        self.dropped[f"subjects ({reason})"] += len(subjects)

    def exclude_visits(self, bad: Mask, problem: str, reason: str) -> None:
        assert self.visits is not None
        bad = bad & self.keep_visit
        if reason not in self.options.drop:
            remedy = f'To leave them out, pass drop="{reason}".' if self.outcomes else ""
            self.visits.refuse(bad, problem, remedy)
        self.keep_visit &= ~bad
        self.dropped[f"visits ({reason})"] += int(bad.sum())

    def by_subject(self, name: str, values: Values) -> Values:
        """A column that must not change between a subject's rows."""
        self.exclude(
            self.row_subject[pd.isna(values)], f"'{name}' is missing", "missing_covariates"
        )
        first = values[self.first_row]
        differs = np.asarray(values != first[self.row_subject]) & self.keep[self.row_subject]
        self.subjects.refuse(differs, f"'{name}' differs from the same subject's first row")
        return first

    def read_times(self) -> tuple[Floats, Floats]:
        """Each row's start and stop, on the user's clock."""
        spec, outcome, table = self.spec, self.spec.outcome, self.subjects.table
        self.first_row = np.empty(len(self.ids), dtype=np.int64)
        self.first_row[self.row_subject[::-1]] = np.arange(len(table))[::-1]
        self.origins, origins, origin = None, None, 0.0
        if isinstance(spec.origin, str):
            origins = self.subjects.dates_or_numbers(expressions.column(spec.origin))
            self.origins = self.by_subject(spec.origin, origins)
        else:
            origin = float(spec.origin)
        start, stop = np.full(len(table), origin), np.full(len(table), np.inf)
        needs_entry = self.outcomes or spec.entry_handling in ("source", "reset")
        has_periods = len(table) > len(self.ids) and not self.is_long
        if outcome.entry and (needs_entry or has_periods):
            start = self.read_time(outcome.entry, origins)
            self.exclude(
                self.row_subject[_later(np.array(origin), start)],
                f"'{shown(outcome.entry)}' is before the origin ({spec.origin}; see origin=)",
                "entry_before_origin",
            )
            start = np.maximum(start, origin)
        if self.outcomes:
            stop = self.read_time(outcome.exit, origins)
            entry = f"'{shown(outcome.entry)}'" if outcome.entry else "the origin"
            self.exclude(
                self.row_subject[stop <= start],
                f"'{shown(outcome.exit)}' is not after {entry}",
                "exit_not_after_entry",
            )
        return start, stop

    def read_time(self, text: str, origins: Values | None) -> Floats:
        times = self.subjects.times(text, origins)
        self.exclude(
            self.row_subject[np.isnan(times)], f"'{shown(text)}' is missing", "missing_times"
        )
        return times

    def read_status(self) -> tuple[Ints, tuple[str, ...]]:
        if not self.outcomes:
            return np.full(len(self.row_subject), CENSORED), ()
        text = self.spec.outcome.status
        codes, values = pd.factorize(self.subjects.value(text), sort=True)
        self.exclude(self.row_subject[codes < 0], f"'{shown(text)}' is missing", "missing_times")
        labels = [label(value) for value in values]
        causes = tuple(name for name in labels if name != self.spec.censored_label)
        limits.require(len(causes), limits.CAUSES, f"causes in '{shown(text)}'", DataError)
        places = [causes.index(name) if name in causes else CENSORED for name in labels]
        return np.array([*places, CENSORED])[codes], causes

    def read_periods(self, start: Floats, stop: Floats, cause: Ints) -> tuple[Ints, Ints]:
        """The offsets and rows of each subject's (start, stop] rows, in order."""
        limits.require(
            np.bincount(self.row_subject).max(), limits.ROWS_A_SUBJECT, "rows a subject", DataError
        )
        offsets, rows = _marshal.group_rows(self.row_subject, start, len(self.ids))
        if len(rows) == len(self.ids):
            return offsets, rows
        if self.is_long:  # Each visit repeats its subject's outcome.
            fresh = np.any([_changes(offsets, v[rows]) for v in (start, stop, cause)], axis=0)
            fresh[offsets[:-1]] = True
            rows = rows[fresh]
            offsets = offsets_of(self.row_subject[rows], len(self.ids))
        before, after = rows[:-1], rows[1:]
        subject = self.row_subject[after]
        follows = (subject == self.row_subject[before]) & self.keep[subject]
        overlap = (
            _later(stop[before], start[after]) if self.outcomes else start[before] == start[after]
        )
        for bad, problem in (
            (overlap, f"'{self.spec.id_column}' is repeated, in rows whose times overlap,"),
            (_later(start[after], stop[before]), "There is a gap between (start, stop] rows"),
            (cause[before] != CENSORED, "An event is followed by further rows"),
        ):
            if np.any(bad & follows):
                remedy = "Give one row a subject, or (start, stop] rows that meet end to end."
                raise refusal(problem, self.ids[np.unique(subject[bad & follows])], remedy=remedy)
        return offsets, rows

    def in_subjects(self, name: str) -> bool:
        return not self.is_long and name in self.subjects.table

    def read_subject_covariates(self, offsets: Ints, rows: Ints) -> dict[str, Values]:
        """Stores the constant ones, and returns those that change, by period."""
        changing = {}
        for name in dict.fromkeys(self.spec.marker_covariates + self.spec.hazard_covariates):
            if not self.in_subjects(name):
                continue
            values = self.subjects.covariate(name)
            self.exclude(
                self.row_subject[pd.isna(values)], f"'{name}' is missing", "missing_covariates"
            )
            if len(rows) > len(self.ids) and _changes(offsets, values[rows]).any():
                changing[name] = values[rows]
            else:
                self.covariates[name] = values[self.first_row]
        return changing

    def read_marker(self, marker: Marker, visits: Columns) -> Floats:
        values = visits.value(marker.response)
        if marker.family.has_levels and is_text(values) and values.ordered:
            self.levels[marker.name] = values.categories.tolist()
            return np.where(values.codes < 0, np.nan, values.codes)
        y = visits.numbers(marker.response) if values.dtype.kind != "f" else values
        family = marker.family
        problem = f"The {family.name} marker '{marker.name}' is not {family.support}"
        visits.refuse(~family.supports(y) & ~np.isnan(y), problem)
        return np.asarray(y)

    def read_visits(self, stop: Floats, shift: Floats) -> Rows:
        spec, visits, count = self.spec, self.visits, len(self.ids)
        names = [
            name
            for name in dict.fromkeys(spec.marker_covariates + spec.hazard_covariates)
            if not self.in_subjects(name)
        ]
        tables = [self.subjects.table, *([visits.table] if visits else [])]
        for name in names:
            if visits is None or name not in visits.table:
                raise unknown_column(name, *tables)
        if visits is None or not (names or (len(visits.table) and spec.parsed_markers)):
            empty = {marker.name: np.empty(0) for marker in spec.parsed_markers}
            return Rows(np.zeros(count + 1, dtype=np.int64), np.empty(0), {}, empty)

        subject = self.row_subject if self.is_long else self.ids.get_indexer(visits.ids)
        self.keep_visit = (subject < 0) | self.keep[subject]
        problem = f"'{spec.id_column}' is not in the subjects table"
        if _is_number(visits.ids) != _is_number(self.ids):
            problem += " (one table has numbers there and the other text)"
        self.exclude_visits(subject < 0, problem, "unknown_ids")
        measured = {marker.name: self.read_marker(marker, visits) for marker in spec.parsed_markers}
        has_value = np.zeros(len(subject), dtype=bool)
        for y in measured.values():
            has_value |= ~np.isnan(y)

        time = np.full(len(subject), np.nan)
        if measured or spec.time in visits.table:
            origins = None if self.origins is None else self.origins[subject]
            time = visits.times(expressions.column(spec.time), origins)
        self.exclude_visits(
            np.isnan(time) & has_value, f"'{spec.time}' is missing", "missing_times"
        )
        problem = f"'{spec.time}' is after '{shown(spec.outcome.exit)}'"
        self.exclude_visits(_later(time, stop[subject]) & has_value, problem, "visits_after_exit")
        covariates = {name: visits.covariate(name) for name in names}
        for name, values in covariates.items():
            missing = pd.isna(values)
            self.exclude_visits(missing & has_value, f"'{name}' is missing", "missing_covariates")
        self.check_agreement(visits, subject)

        # A row with no marker value still says what its covariates were.
        for values in covariates.values():
            self.keep_visit &= ~pd.isna(values)
        rows = np.flatnonzero(self.keep_visit)
        limits.require(
            np.bincount(subject[rows], minlength=1).max(),
            limits.ROWS_A_SUBJECT,
            "visits a subject",
            DataError,
        )
        offsets, order = _marshal.group_rows(subject[rows], time[rows], count)
        rows = rows[order]
        bounds = [
            {
                m.name: visits.numbers(text)
                for m in spec.parsed_markers
                if (text := getattr(m.family, side))
            }
            for side in ("lower", "upper")
        ]
        for name in bounds[0].keys() & bounds[1].keys():
            visits.refuse(
                bounds[0][name] >= bounds[1][name], f"The limits of '{name}' are out of order"
            )
        found = Rows(
            offsets,
            time[rows] - shift[subject[rows]],
            self.settle_visit_covariates(offsets, take(covariates, rows)),
            *(take(group, rows) for group in (measured, *bounds)),
        )
        timed = ~np.isnan(found.time)
        if found.covariates and not timed.all():
            problem = f"'{spec.time}' is missing, though {listing(found.covariates)} changes,"
            self.exclude(found.subject[~timed], problem, "missing_times")
        return found if timed.all() else found.where(timed)

    def check_agreement(self, visits: Columns, subject: Ints) -> None:
        """A marker's covariate that both tables hold could mean either, unless they agree."""
        for name in self.spec.marker_covariates:
            if name in self.covariates and name in visits.table:
                here, there = visits[name], self.covariates[name][subject]
                if is_text(here) or is_text(there):
                    differs = np.asarray(here, dtype=object) != np.asarray(there, dtype=object)
                else:
                    differs = ~np.isclose(here, there, rtol=1e-6, atol=0)
                visits.refuse(
                    differs & ~pd.isna(here) & self.keep_visit,
                    f"'{name}' differs between the two tables",
                    "Rename or remove the one that the formula does not mean.",
                )

    def settle_visit_covariates(
        self, offsets: Ints, columns: dict[str, Values]
    ) -> dict[str, Values]:
        """Stores those that are constant within subjects, and returns the rest."""
        changing = {}
        for name, values in columns.items():
            if name in self.spec.hazard_covariates:
                problem = f"'{name}', which only the visits table has, is missing"
                self.exclude(np.flatnonzero(np.diff(offsets) == 0), problem, "missing_covariates")
            if not len(values) or _changes(offsets, values).any():
                changing[name] = values
            else:  # A subject with no visits gets a neighbour's value, which nothing uses.
                self.covariates[name] = values[np.minimum(offsets[:-1], len(values) - 1)]
        return changing

    def cohort(self) -> Cohort:
        spec, options = self.spec, self.options
        start, stop = self.read_times()
        cause, causes = self.read_status()
        offsets, rows = self.read_periods(start, stop, cause)
        first, last = rows[offsets[:-1]], rows[offsets[1:] - 1]
        shift = start[first] if spec.entry_handling == "reset" else np.zeros(len(self.ids))
        changing = self.read_subject_covariates(offsets, rows)
        weights = clusters = None
        if options.weights:
            given = self.subjects.numbers(expressions.column(options.weights))
            self.subjects.refuse(given < 0, f"The weight '{options.weights}' is negative")
            weights = self.by_subject(options.weights, given)
            self.dropped["subjects (zero weight)"] += int(np.sum(self.keep & (weights == 0)))
            self.keep &= weights != 0
        if options.cluster:
            clusters = self.by_subject(options.cluster, self.subjects.table.labels(options.cluster))
        visits = self.read_visits(stop[last], shift)
        cohort = Cohort(
            ids=self.ids,
            position=np.arange(len(self.ids)),
            time_name=spec.time,
            origin=spec.clock_origin,
            shift=shift,
            entry=start[first] - shift,
            exit=stop[last] - shift,
            cause=cause[last],
            causes=causes,
            covariates=self.covariates,
            visits=visits,
            periods=Rows(offsets, start[rows] - shift[owners(offsets)], changing),
            levels=self.levels,
            weights=weights,
            clusters=clusters,
        )
        if not self.keep.all():
            cohort = cohort.of(np.flatnonzero(self.keep))
        return replace(cohort, position=np.arange(len(cohort)), dropped=+self.dropped)


def _is_number(ids: "pd.Index[Any]") -> bool:
    return ids.dtype.kind in "iuf"


def assemble(
    spec: Specification, visits: Any, subjects: Any, options: DataOptions | None = None
) -> Cohort:
    """A cohort with its outcomes. Without `subjects`, `visits` is one long table."""
    return _Assembly(spec, options or DataOptions(), visits, subjects, outcomes=True).cohort()


def assemble_histories(spec: Specification, visits: Any, subjects: Any) -> Cohort:
    """Subjects to predict for. No exit or status is read."""
    return _Assembly(spec, DataOptions(), visits, subjects, outcomes=False).cohort()
