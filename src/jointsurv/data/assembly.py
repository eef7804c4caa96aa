"""The user's tables into a Cohort, under the data rules. docs/data.md states them."""

from dataclasses import replace
from typing import Any

import numpy as np

from jointsurv.data import clocks, comparisons
from jointsurv.data.cohort import Cohort, Rows
from jointsurv.data.columns import CheckedColumns
from jointsurv.data.history_rules import HistoryReader
from jointsurv.data.options import DataOptions
from jointsurv.data.periods import Periods
from jointsurv.data.sources import Events, Sources
from jointsurv.data.subjects import Subjects
from jointsurv.data.tables import UserTable, unknown_column
from jointsurv.data.visits import Visits
from jointsurv.errors import DataError
from jointsurv.spec.model import Specification

__all__ = ["DataOptions", "assemble", "assemble_histories"]


def _cohort(subjects: Subjects, visits: CheckedColumns | None, events: Sources) -> Cohort:
    spec = subjects.spec
    count = len(subjects)
    tables = [columns.table for columns in (subjects.columns, visits) if columns]
    for name in spec.covariates:
        if not any(name in table for table in tables):
            raise unknown_column(name, *tables)
    start, stop = subjects.read_times()
    cause, causes = subjects.read_status()
    offsets, rows = subjects.read_periods(start, stop, cause, causes)
    first, last = rows[offsets[:-1]], rows[offsets[1:] - 1]
    shift = start[first] if spec.entry.restarts else np.zeros(count)
    histories = None
    if subjects.outcomes and spec.histories:
        histories = HistoryReader(
            subjects, Periods(subjects, offsets, rows, start, stop), cause, causes, events
        )
    covariates, changing = subjects.read_covariates(offsets, rows)
    from_visits = [name for name in spec.covariates if name not in covariates | changing]
    weights = subjects.read_weights()
    clusters = subjects.read_clusters()
    periods = Rows(offsets, start[rows], changing)
    if visits is not None and (from_visits or (len(visits.table) and spec.parsed_markers)):
        reader = Visits(visits, subjects, covariates)
        measured = reader.read(from_visits, periods, stop[last], shift)
        levels = reader.levels
    else:
        no_values = {marker.name: np.empty(0) for marker in spec.parsed_markers}
        measured = Rows(np.zeros(count + 1, dtype=np.int64), np.empty(0), {}, no_values)
        levels = {}
    cohort = Cohort(
        ids=subjects.ids,
        position=np.arange(count),
        time_name=spec.time,
        origin=spec.clock_origin,
        shift=shift,
        entry=start[first] - shift,
        exit=stop[last] - shift,
        cause=cause[last],
        causes=causes,
        covariates=covariates,
        visits=measured,
        periods=replace(periods, time=periods.time - shift[periods.subject]),
        levels=levels,
        weights=weights,
        clusters=clusters,
    )
    if subjects.outcomes and not spec.has_events:
        last_visits = clocks.last_visits(measured.subject, measured.time, count)
        cohort = replace(cohort, exit=np.maximum(last_visits, cohort.entry))
    if histories:
        history = histories.read(replace(measured, time=measured.time + shift[measured.subject]))
        cohort = replace(cohort, causes=histories.causes).with_history(history.shifted(shift))
    if not subjects.keep.all():
        cohort = cohort.of(np.flatnonzero(subjects.keep))
    return replace(cohort, position=np.arange(len(cohort)), dropped=+subjects.dropped)


def _assemble(
    spec: Specification,
    visits: Any,
    subjects: Any,
    options: DataOptions,
    events: Events,
    outcomes: bool,
) -> Cohort:
    sources = Sources.of(spec, events)

    def columns(table: Any, name: str, noun: str) -> CheckedColumns | None:
        wanted = [*spec.columns, options.weights, options.cluster, *sources.date_columns]
        return None if table is None else CheckedColumns(UserTable(table, name, wanted), spec, noun)

    of_visits = columns(visits, "visits", "visit")
    of_subjects = columns(subjects, "subjects", "subject") or of_visits
    if of_subjects is None:
        beside = " beside events=" * (events is not None)
        raise DataError(f"Pass a table of visits, one of subjects, or both{beside}.")
    cohort = _cohort(Subjects(of_subjects, options, subjects is None, outcomes), of_visits, sources)
    tables = [of_subjects] if subjects is None or of_visits is None else [of_subjects, of_visits]
    return replace(cohort, unmatched=comparisons.unmatched(spec, tables)) if outcomes else cohort


def assemble(
    spec: Specification,
    visits: Any,
    subjects: Any,
    options: DataOptions | None = None,
    events: Events = None,
) -> Cohort:
    """A cohort with its outcomes. Without `subjects`, `visits` is one long table."""
    return _assemble(spec, visits, subjects, options or DataOptions(), events, outcomes=True)


def assemble_histories(spec: Specification, visits: Any, subjects: Any) -> Cohort:
    """Subjects to predict for. No exit or status is read."""
    return _assemble(spec, visits, subjects, DataOptions(), None, outcomes=False)
