"""One fit of a batch, as a worker runs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointsurv.arrays import offsets_of, owners
from jointsurv.data import _marshal
from jointsurv.data.assembly import assemble
from jointsurv.data.census import take_census
from jointsurv.data.cohort import Cohort
from jointsurv.data.options import DataOptions
from jointsurv.data.shards import split
from jointsurv.data.sources import Sources, noting_sources
from jointsurv.data.tables import LEVEL_CODES, places_among
from jointsurv.errors import DataError, ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.fitting import FitOptions, estimate
from jointsurv.estimation.inference import require_converged, wald_table
from jointsurv.model import JointModel

_WALD = ["estimate", "std_error", "lower", "upper", "p_value"]
RESULT_COLUMNS: dict[str, Any] = {
    "part": object,
    "term": object,
    **dict.fromkeys([*_WALD, "loglik"], float),
    "n_subjects": "Int64",
    "converged": bool,
    "failure": object,
    "estimator": object,
}


@dataclass(frozen=True)
class Shared:
    """What every task of a batch needs."""

    models: Sequence[JointModel]
    visits: pd.DataFrame | None
    subjects: pd.DataFrame | None
    events: Sources | None
    reading: DataOptions
    options: FitOptions
    placeholder: str | None  # The column of visits that a task's marker fills.
    by: str | None
    seed: int


@dataclass(frozen=True)
class Task:
    key: str
    model: int
    marker: pd.DataFrame | None  # Of one column.
    group: Any
    replicate: int | None


class Result(NamedTuple):
    rows: list[list[Any]]  # With the result columns.
    lasting: bool  # False if the failure may be the machine's, and is worth another try.

    @classmethod
    def failed(cls, reason: str, lasting: bool) -> "Result":
        return cls([[*[None] * (len(RESULT_COLUMNS) - 3), False, reason, None]], lasting)

    @classmethod
    def of_error(cls, error: BaseException) -> "Result":
        if isinstance(error, DataError | ModelError):
            return cls.failed(str(error), lasting=True)
        return cls.failed(f"{type(error).__name__}: {error}", lasting=False)


def _visits(shared: Shared, task: Task) -> pd.DataFrame | None:
    """With the task's marker."""
    if shared.visits is None or task.marker is None:
        return shared.visits
    [name] = task.marker
    visits = shared.visits.copy(deep=False)
    visits[shared.placeholder] = task.marker[name]
    visits.attrs[LEVEL_CODES][shared.placeholder] = task.marker.attrs[LEVEL_CODES][name]
    return visits


def _data(shared: Shared, task: Task) -> tuple[Any, Any, Sources | None]:
    """The visits, subjects and events of the task's group."""
    visits = _visits(shared, task)
    events = shared.events
    if shared.by is None:
        return visits, shared.subjects, events
    grouped = visits if shared.subjects is None else shared.subjects
    assert grouped is not None
    inside = grouped[shared.by] == task.group
    id_column = shared.models[task.model].id_column

    def without_others(table: pd.DataFrame | None) -> pd.DataFrame | None:
        """Rows of unknown subjects stay, to be refused or counted as in any fit."""
        if table is None or id_column not in table or id_column not in grouped:
            return table
        outside = pd.Index(np.asarray(grouped[id_column][~inside])).unique()
        return table[places_among(outside, pd.Index(np.asarray(table[id_column]))) < 0]

    if events is not None:
        events = replace(events, tables={k: without_others(t) for k, t in events.tables.items()})
    if shared.subjects is None:
        return grouped[inside], None, events
    return without_others(visits), grouped[inside], events


def resample(cohort: Cohort, generator: np.random.Generator) -> Cohort:
    """Subjects, or whole clusters, drawn with replacement. The order of rows does not matter."""
    units, labels = pd.factorize(
        cohort.ids if cohort.clusters is None else cohort.clusters, sort=True
    )
    drawn = generator.integers(len(labels), size=len(labels))
    offsets, rows = _marshal.take_groups(offsets_of(units, len(labels)), drawn)
    sample = cohort.of(np.argsort(units, kind="stable")[rows])
    if cohort.clusters is None:
        return sample
    return replace(sample, clusters=pd.Index(owners(offsets)))


def _estimate(shared: Shared, task: Task) -> Estimate:
    model = shared.models[task.model]
    visits, subjects, events = _data(shared, task)
    reading = noting_sources(model, shared.reading, events)
    cohort = assemble(model, visits, subjects, reading, events)
    shards = split(cohort)
    layout, census = model._compile(shards, reading)
    options = shared.options
    if task.replicate is not None:
        if model.classes and options.start is None:  # So that the classes keep their numbers.
            whole = estimate(layout, shards, census, options)
            require_converged(whole, "a bootstrap")
            options = replace(options, start=layout.parameters.series(whole.natural))
        shards = split(resample(cohort, np.random.default_rng([shared.seed, task.replicate])))
        census = take_census(model, shards, reading)
    return estimate(layout, shards, census, options)


def run(shared: Shared, task: Task) -> Result:
    try:
        found = _estimate(shared, task)
    except (DataError, ModelError) as refusal:
        return Result.of_error(refusal)
    if found.failure:
        return Result.failed(f"The fit did not converge. {found.failure}", lasting=True)
    whole = [found.loglik, found.census.subjects, True, None, found.estimator]
    values = wald_table(found, 0.95)[_WALD].to_numpy().tolist()
    rows = zip(found.layout.parameters.names, values, strict=True)
    return Result([[*name, *row, *whole] for name, row in rows], lasting=True)
