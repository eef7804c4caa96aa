"""The user's tables, read only as far as each subject's landmark.

Later rows are removed before the data rules see them, so nothing in them can move a prediction or
have it refused.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask
from jointsurv.data import _marshal
from jointsurv.data.assembly import assemble_histories
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import CheckedColumns
from jointsurv.data.known import Known, frame_of, read_known
from jointsurv.data.options import DataOptions
from jointsurv.data.rounding import later
from jointsurv.data.sources import Events
from jointsurv.data.tables import UserTable, places_among, unknown_column
from jointsurv.errors import DataError, ModelError, listing, refusal
from jointsurv.prediction import landmarks
from jointsurv.prediction.landmarks import Landmark
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification


def model_columns(spec: Specification, table: UserTable, rows: Mask | None = None) -> pd.DataFrame:
    """A new frame of the columns that a table has and the model names."""
    columns = {name: table.series(name).array for name in spec.columns if name in table}
    kept = columns if rows is None else {name: values[rows] for name, values in columns.items()}
    return pd.DataFrame(kept, copy=False)


def no_visits(
    spec: Specification, subjects: UserTable, needed: Collection[str] = ()
) -> pd.DataFrame:
    """A visits table with no rows, and with the columns that only visits would need."""
    measured = [name for marker in spec.parsed_markers for name in marker.measurement_variables]
    covariates = [name for name in spec.marker_covariates if name not in subjects]
    if absent := [name for name in [*spec.hazard_covariates, *needed] if name not in subjects]:
        raise unknown_column(absent[0], subjects)
    return pd.DataFrame(
        dict.fromkeys([spec.id_column, spec.time, *measured, *covariates], np.empty(0))
    )


class _Reader:
    """`people` is the subjects table, or else the one long table."""

    def __init__(self, spec: Specification, people: UserTable, landmark: Landmark) -> None:
        self.spec = spec
        self.people = CheckedColumns(people, spec, "subject")
        self.subject, ids = self.people.ids.factorize()
        self.ids = pd.Index(ids, name=spec.id_column)
        self.landmarks = self._by_subject(landmark)

    @cached_property
    def _row(self) -> Ints:
        """One row of each subject."""
        rows = np.empty(len(self.ids), dtype=np.int64)
        rows[self.subject] = np.arange(len(self.subject))
        return rows

    def _times(self, table: CheckedColumns, text: str, subject: Ints) -> Floats:
        if not isinstance(self.spec.origin, str):
            return table.times(text, None)
        origins = self.people.dates_or_numbers(expressions.column(self.spec.origin))
        return table.times(text, origins[self._row[subject]])

    def _end_rows(self, text: str) -> Ints | None:
        """Of (start, stop] rows, a time in the entry reads the first, and in the exit the last."""
        outcome, names = self.spec.outcome, expressions.variables(text)
        ends = [expressions.variables(each) for each in (outcome.entry or "0", outcome.exit)]
        is_present = all(name in self.people.table for name in ends[0])
        if len(self.subject) == len(self.ids) or not (outcome.entry and is_present):
            return None
        if names not in ends:
            return None
        starts = self._times(self.people, outcome.entry, self.subject)
        offsets, rows = _marshal.group_rows(self.subject, starts, len(self.ids))
        return np.asarray(rows[offsets[:-1] if names == ends[0] else offsets[1:] - 1])

    def _by_subject(self, landmark: Landmark) -> Floats:
        if isinstance(landmark, str):
            text = landmarks.as_expression(landmark, self.people.table)
            times = self._times(self.people, text, self.subject)
            if (rows := self._end_rows(text)) is not None:
                return times[rows]
            found = times[self._row]
            differs = ~np.isclose(times, found[self.subject], 0, 0, equal_nan=True)
            self.people.refuse(differs, f"'{landmark}' differs between a subject's rows")
            return found
        if isinstance(landmark, Mapping | pd.Series):
            return landmarks.by_id(landmark, self.ids)
        fits = np.shape(landmark) in ((), (len(self.ids),))
        if not fits or np.asarray(landmark).dtype.kind not in "iuf":
            raise ModelError(landmarks.FORMS)
        return np.full(len(self.ids), landmark, dtype=float)

    def _later(self, times: Floats, marks: Floats) -> Mask:
        return later(times, marks, self.spec.clock_origin)

    def _known_or_first(self, times: Floats) -> Mask:
        """A subject's first row stays even if late, as its covariates hold from the origin."""
        first = np.full(len(self.ids), np.inf)
        np.fmin.at(first, self.subject, times)
        return ~self._later(times, np.maximum(self.landmarks, first)[self.subject])

    def subjects(self) -> pd.DataFrame:
        entry = self.spec.outcome.entry
        rows = None
        if entry and len(self.subject) > len(self.ids):
            rows = self._known_or_first(self._times(self.people, entry, self.subject))
        return model_columns(self.spec, self.people.table, rows)

    def long_table(self) -> pd.DataFrame:
        if self.spec.time not in self.people.table:
            return model_columns(self.spec, self.people.table)
        times = self._times(self.people, expressions.column(self.spec.time), self.subject)
        rows = self._known_or_first(times)
        frame = model_columns(self.spec, self.people.table, rows)
        late = self._later(times, self.landmarks[self.subject])[rows]
        responses = {marker.measurement_variables[0] for marker in self.spec.parsed_markers}
        return frame.assign(**{n: frame[n].mask(late) for n in responses if n in frame})

    def visits(self, table: UserTable) -> pd.DataFrame:
        """Those of the listed subjects, up to their landmarks."""
        visits = CheckedColumns(table, self.spec, "visit")
        subject = places_among(self.ids, visits.ids)
        rows = subject >= 0
        if not rows.any():
            # The two tables may code ids differently, which must not pass as having no visits.
            remedy = (
                f"Its ids are {listing(self.ids)}. If these subjects have no visits, pass no "
                "table of visits."
            )
            visits.refuse(~rows, f"'{self.spec.id_column}' is not in the subjects table", remedy)
        if self.spec.time in table:
            times = self._times(visits, expressions.column(self.spec.time), subject)
            rows &= ~self._later(times, self.landmarks[subject])
        return model_columns(self.spec, table, rows)


def _require_columns(spec: Specification, visits: UserTable, subjects: UserTable) -> None:
    """While the tables still have all their columns, among which a near miss may be."""
    for name in [*spec.marker_covariates, *spec.hazard_covariates]:
        if name not in visits and name not in subjects:
            raise unknown_column(name, subjects, visits)
    for marker in spec.parsed_markers:
        for name in [spec.time, *marker.measurement_variables]:
            if name not in visits:
                raise unknown_column(name, visits)


def _is_empty(table: UserTable) -> bool:
    """A file has no rows here, too, if it has none of the columns that were asked of it."""
    return not len(table) and (bool(table.columns) or not len(table.offered))


def _people(visits: Any, subjects: Any) -> UserTable:
    return UserTable(visits, "visits") if subjects is None else UserTable(subjects, "subjects")


def landmarks_in(spec: Specification, people: Any, landmark: Landmark) -> "pd.Series[float]":
    """By id, on the user's clock."""
    reader = _Reader(spec, UserTable(people, "subjects"), landmark)
    return pd.Series(reader.landmarks, reader.ids)


def history(spec: Specification, visits: Any, subjects: Any, landmark: Landmark) -> Cohort:
    """What is known of each subject at their landmark, which becomes their exit."""
    if visits is None and subjects is None:
        raise DataError("Pass a table of visits, one of subjects, or both.")
    people = _people(visits, subjects)
    reader = _Reader(spec, people, landmark)
    landmarks.require_known(reader.landmarks, reader.ids)
    if subjects is None:
        _require_columns(spec, people, people)
        cohort = assemble_histories(spec, reader.long_table(), None)
    elif visits is None or _is_empty(table := UserTable(visits, "visits")):
        cohort = assemble_histories(spec, no_visits(spec, people), reader.subjects())
    else:
        _require_columns(spec, table, people)
        cohort = assemble_histories(spec, reader.visits(table), reader.subjects())
    times = pd.Series(reader.landmarks, reader.ids).reindex(cohort.ids).to_numpy() - cohort.shift
    times = cohort.near(times, cohort.origin)
    if (early := times < cohort.origin).any():
        start = "entry" if spec.entry.restarts else "the origin"
        raise refusal(f"The landmark is before {start}", cohort.ids[early])
    return cohort.until(times)


def known_history(
    spec: Specification,
    options: DataOptions,
    visits: Any,
    subjects: Any,
    events: Events,
    landmark: Landmark,
) -> Known:
    """`history`, with the events up to each landmark."""
    before = history(spec, visits, subjects, landmark)
    return read_known(spec, options, before, _people(visits, subjects), subjects is None, events)


def supposed_history(
    spec: Specification,
    options: DataOptions,
    visits: Any,
    subjects: Any,
    events: Events,
    landmark: Landmark,
) -> Known:
    """`known_history`, but supposing that no plain cause has come by the landmark."""
    if not (spec.histories.transitions or spec.histories.recurrent or events is not None):
        before = history(spec, visits, subjects, landmark)
        return Known(before, before.exit)
    return known_history(spec, options, visits, subjects, events, landmark).supposed(spec)


def one_known(
    spec: Specification, options: DataOptions, before: Cohort, data: tuple[Any, Any, Events]
) -> Known:
    """`known_history` of one subject of the tables, whose markers are read and cut already."""
    visits, subjects, events = data
    people = _people(visits, subjects)
    rows = places_among(before.ids, people.ids(spec.id_column)) == 0
    own = UserTable(frame_of(people, people.columns, rows), people.name)
    return read_known(spec, options, before, own, subjects is None, events)
