"""Reading the visits: whose they are, their markers and covariates, and which are left out."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, owners
from jointsurv.data import _marshal, clocks, rounding
from jointsurv.data.cohort import Rows, changes, take
from jointsurv.data.columns import CheckedColumns, is_text, shown
from jointsurv.data.subjects import Subjects
from jointsurv.data.tables import Values, places_among
from jointsurv.errors import DataError, listing, refusal
from jointsurv.spec import limits
from jointsurv.spec.markers import Marker
from jointsurv.spec.model import label


def _differ(here: Values, there: Values) -> Mask:
    if not (is_text(here) or is_text(there)):
        return np.asarray(~np.isclose(here, there, rtol=1e-6, atol=0))
    sides = (pd.Categorical(values) for values in (here, there))
    first, second = (
        np.array([*map(label, s.categories), ""], dtype=object)[s.codes] for s in sides
    )
    return np.asarray(first != second)


class Visits:
    """`covariates` starts as the subjects' constant ones, and gains those that visits supply."""

    def __init__(
        self, columns: CheckedColumns, subjects: Subjects, covariates: dict[str, Values]
    ) -> None:
        self.columns = columns
        self.subjects = subjects
        self.spec = columns.spec
        self.covariates = covariates
        self.levels: dict[str, list[Any]] = {}
        self.trials: dict[str, Floats] = {}
        self.subject = (
            subjects.row_subject if subjects.is_long else places_among(subjects.ids, columns.ids)
        )
        self.keep = (self.subject < 0) | subjects.keep[self.subject]
        problem = f"'{self.spec.id_column}' is not in the subjects table"
        if len({ids.dtype.kind in "iuf" for ids in (columns.ids, subjects.ids)}) > 1:
            problem += " (one table has numbers there and the other text, such as 007)"
        self._exclude(self.subject < 0, problem, "unknown_ids")

    def _exclude(self, bad: Mask, problem: str, reason: str) -> None:
        bad = bad & self.keep
        if reason not in self.subjects.options.drop:
            self.columns.refuse(bad, problem, self.subjects.remedy(reason))
        self.keep &= ~bad
        self.subjects.dropped[f"visits ({reason})"] += int(bad.sum())

    def _marker(self, marker: Marker) -> Floats:
        columns = self.columns
        family = marker.family
        values = columns.value(marker.response)
        if (
            family.has_levels
            and is_text(values)
            and columns.table.is_ordered(shown(marker.response))
        ):
            self.levels[marker.name] = values.categories.tolist()
            return np.where(values.codes < 0, np.nan, values.codes)
        remedy = family.remedy.format(name=marker.name)
        y = columns.as_numbers(shown(marker.response), values, remedy * family.is_discrete)
        problem = f"The {family.name} marker '{marker.whole}' is not {family.support}"
        columns.refuse(~family.supports(y) & ~np.isnan(y) & self.keep, problem, remedy)
        return (
            self._successes(marker.name, y, family.trials) if family.trials else family.modelled(y)
        )

    def _successes(self, name: str, y: Floats, text: str) -> Floats:
        """Reads their trials too. No successes in no trials is no measurement."""
        trials = self.columns.numbers(text)
        seen = ~np.isnan(y) & self.keep
        for bad, problem in (
            (np.isnan(trials), "is missing its trials"),
            (trials % 1 != 0, "has trials that are not a whole number"),
            (y % 1 != 0, "is not a whole number of successes"),
            ((y < 0) | (y > trials), "is not between 0 and its trials"),
        ):
            self.columns.refuse(bad & seen, f"The binomial marker '{name}' {problem}")
        self.trials[name] = np.where(trials > 0, trials, np.nan)
        return np.where(trials > 0, y, np.nan)

    def _align(self, time: Floats, periods: Rows, exit: Floats) -> None:
        """Times within rounding of the origin, a period's start or the exit become it."""
        subject = self.subject if self.subject.min(initial=0) == 0 else np.maximum(self.subject, 0)
        slack = self.subjects.slack
        period = subject
        if len(periods.time) > len(exit):
            period = _marshal.locate(periods.offsets, periods.time, subject, time + slack[subject])
        origin = 0.0 if isinstance(self.spec.origin, str) else float(self.spec.origin)
        _marshal.snap(time, np.full(len(exit), origin), slack, subject)
        _marshal.snap(time, periods.time, slack[periods.subject], period)
        _marshal.snap(time, exit, slack, subject)

    def _times(self, has_value: Mask, periods: Rows, exit: Floats) -> Floats:
        spec = self.spec
        if not (spec.parsed_markers or spec.time in self.columns.table):
            return np.full(len(has_value), np.nan)
        time = self.subjects.times(self.columns, spec.time, self.subject)
        self._exclude(np.isnan(time) & has_value, f"'{spec.time}' is missing", "missing_times")
        self._align(time, periods, exit)
        late = (time > exit[self.subject]) & has_value
        if np.any(late & self.keep):
            used = self.keep & has_value
            clocks.refuse_late_clock(spec, self.subject[used], time[used], exit)
        problem = f"'{spec.time}' is after '{shown(spec.outcome.exit)}'"
        if 4 * np.sum(late & self.keep) > len(late):
            problem += " (are they on one clock?)"
        self._exclude(late, problem, "visits_after_exit")
        return time

    def _limits(self) -> list[dict[str, Floats]]:
        """The lower and the upper detection limits, by marker."""
        lower, upper = (
            {
                marker.name: self.columns.numbers(text)
                for marker in self.spec.parsed_markers
                if (text := getattr(marker.family, side))
            }
            for side in ("lower", "upper")
        )
        for name in lower.keys() & upper.keys():
            problem = f"The limits of '{name}' are out of order"
            self.columns.refuse((lower[name] >= upper[name]) & self.keep, problem)
        return [lower, upper]

    def _check_agreement(self) -> None:
        """A marker's covariate that both tables hold could mean either, unless they agree."""
        for name in () if self.subjects.is_long else self.spec.marker_covariates:
            if name in self.covariates and name in self.columns.table:
                here = self.columns.covariate(name)
                self.columns.refuse(
                    _differ(here, self.covariates[name][self.subject]) & ~pd.isna(here) & self.keep,
                    f"'{name}' differs between the two tables",
                    "Rename or remove the one that the formula does not mean.",
                )

    def _settle(self, offsets: Ints, time: Floats, name: str, values: Values) -> bool:
        """Whether a covariate is constant within subjects, in which case it is stored."""
        subjects = self.subjects
        unseen = np.diff(offsets) == 0
        changed = changes(offsets, values)
        if name in self.spec.hazard_covariates:
            where = "" if subjects.is_long else ", which only the visits table has,"
            subjects.exclude(
                np.flatnonzero(unseen), f"'{name}'{where} is missing", "missing_covariates"
            )
            at_once = np.diff(time, prepend=-np.inf) <= subjects.slack[owners(offsets)]
            if (tied := changed & at_once).any():
                whose = np.unique(np.searchsorted(offsets, np.flatnonzero(tied), "right") - 1)
                problem = f"'{name}' has two values at one '{self.spec.time}'"
                raise refusal(problem, subjects.ids[whose], remedy="The hazard needs one.")
        if unseen[subjects.keep].any() or not len(values) or changed.any():
            return False
        self.covariates[name] = values[np.minimum(offsets[:-1], len(values) - 1)]
        return True

    def _kept_in_order(self, time: Floats) -> tuple[Ints, Ints]:
        """The offsets and rows of the visits that are kept, by subject and then by time."""
        kept = None if self.keep.all() else np.flatnonzero(self.keep)
        subject = self.subject if kept is None else self.subject[kept]
        time = time if kept is None else time[kept]
        most = np.bincount(subject, minlength=1).max()
        limits.require(most, limits.ROWS_A_SUBJECT, "visits for one subject", DataError)
        offsets, order = _marshal.group_rows(subject, time, len(self.subjects))
        return offsets, order if kept is None else kept[order]

    def read(self, names: list[str], periods: Rows, exit: Floats, shift: Floats) -> Rows:
        """The visits that are kept, with those of the named covariates that change.

        `periods` and `exit` are on the user's clock, and the result is `shift` earlier.
        """
        spec = self.spec
        subject = self.subject
        measured = {marker.name: self._marker(marker) for marker in spec.parsed_markers}
        has_value = np.zeros(len(subject), dtype=bool)
        for y in measured.values():
            has_value |= ~np.isnan(y)
        time = self._times(has_value, periods, exit)
        covariates = {name: self.columns.covariate(name) for name in names}
        for name, values in covariates.items():
            missing = pd.isna(values)
            self._exclude(missing & has_value, f"'{name}' is missing", "missing_covariates")
        self._check_agreement()
        bounds = self._limits()
        for side in bounds:
            measured |= {name: rounding.at_limit(measured[name], side[name]) for name in side}

        # A row with no marker value still says what its covariates were.
        for values in covariates.values():
            self.keep &= ~pd.isna(values)
        offsets, rows = self._kept_in_order(time)
        time = time[rows]
        if shift.any():
            time -= shift[subject[rows]]
        changing = {
            name: values
            for name, values in take(covariates, rows).items()
            if not self._settle(offsets, time, name, values)
        }
        groups = (measured, *bounds, self.trials)
        found = Rows(offsets, time, changing, *(take(group, rows) for group in groups))
        if (timed := ~np.isnan(time)).all():
            return found
        if stepping := [name for name, v in changing.items() if changes(offsets, v).any()]:
            problem = f"'{spec.time}' is missing, though {listing(stepping)} changes,"
            self.subjects.exclude(found.subject[~timed], problem, "missing_times")
        return found.where(timed)
