"""Many fits in one call."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.batch.checkpoints import finished_fits, open_journal
from jointsurv.batch.tasks import RESULT_COLUMNS, Result, Shared, Task, run
from jointsurv.data.partitions import as_pandas, columns_read
from jointsurv.data.sources import Sources, table_name
from jointsurv.data.tables import UserTable, unknown_column
from jointsurv.errors import DataError, ModelError, listing
from jointsurv.io.files import PathLike
from jointsurv.model import JointModel, read_options
from jointsurv.running.journal import digest
from jointsurv.running.tracking import finishing


def _named(models: Any) -> dict[Any, JointModel]:
    named = dict(models) if isinstance(models, Mapping) else {None: models}
    if not named or not all(isinstance(model, JointModel) for model in named.values()):
        raise ModelError("models must be a JointModel, or {name: JointModel}.")
    return named


def _placeholder(models: Sequence[JointModel]) -> str:
    """The column that each of many markers stands in for: the first marker's response."""
    firsts = {m.parsed_markers[0].measurement_variables[0] if m.markers else None for m in models}
    if len(firsts) > 1 or (column := firsts.pop()) is None:
        raise ModelError("With markers=, every model's first marker must have the same response.")
    return column


def _groups(table: pd.DataFrame, by: str, id_column: str) -> list[Any]:
    if missing := int(table[by].isna().sum()):
        raise DataError(f"'{by}' is missing in {missing:,} rows. Give them a group of their own.")
    if id_column in table and table.groupby(id_column, observed=True)[by].nunique().max() > 1:
        raise DataError(f"'{by}' changes within a subject, so it cannot split the cohort.")
    return list(table[by].drop_duplicates().sort_values().tolist())


def _tasks(
    shared: Shared, axes: Mapping[str, Sequence[Any]], visits: UserTable | None
) -> Iterator[Task]:
    """In the order of the axes' product."""
    for model, marker in product(range(len(shared.models)), axes["marker"]):
        values = None
        if marker is not None:
            assert visits is not None
            if marker not in visits:
                raise unknown_column(marker, visits)
            values = as_pandas(visits, [marker])
        content = None if values is None else digest(values)
        for group, replicate in product(axes["group"], axes["replicate"]):
            key = repr((model, marker, content, group, replicate))
            yield Task(key, model, values, group, replicate)


def fit_many(
    models: JointModel | Mapping[Any, JointModel],
    visits: Any,
    subjects: Any = None,
    *,
    events: Any = None,
    markers: Sequence[str] | None = None,
    by: str | None = None,
    bootstrap: int = 0,
    seed: int = 0,
    executor: Executor | Any = None,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit every combination of some models, markers, subgroups and bootstrap samples.

    Args:
        models: A model, or `{name: model}`.
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        markers: Columns of `visits`. Each in turn takes the place of the response of the model's
            first marker, whose name the parameters keep.
        by: A column of `subjects` whose values are fitted separately.
        bootstrap: How many samples of subjects, or of clusters, to draw with replacement. They
            share the knots, levels and scaling of the data that they are drawn from.
        seed: The seed of those samples.
        executor: Any `concurrent.futures` executor, or a Dask client. Each fit uses one thread.
        threads: With no executor, how many fits run at once. By default, one for each core.
        checkpoint: A file to record each finished fit in, and to resume from if it exists.
        progress: Whether to show progress. By default, on a terminal after a second.
        **options: The other options of `JointModel.fit`.

    Returns:
        A row for each parameter of each fit. The first columns say which fit: any of `model`,
        `marker`, `group` and `replicate`. Then come `part`, `term`, the columns of `Fit.table`,
        `loglik`, `n_subjects`, `converged`, `failure` and `estimator`. A fit that failed has one
        row, with no estimate and its reason in `failure`.
    """
    named = _named(models)
    reading, fitting = read_options(progress=False, **options)
    if not all(
        isinstance(number, int | np.integer) and number >= 0 for number in (bootstrap, seed)
    ):
        raise ModelError("bootstrap and seed must be whole numbers, and not negative.")
    if visits is None and subjects is None:
        raise DataError("Pass a table of visits, one of subjects, or both.")
    given = {"visits": visits, "subjects": subjects}
    tables = {name: UserTable(table, name) for name, table in given.items() if table is not None}
    specs = list(named.values())
    sources, *_ = (Sources.of(model, events) for model in specs)  # Each model must take them.
    wanted = dict.fromkeys(c for model in specs for c in columns_read(model, reading, sources))
    axes: dict[str, Sequence[Any]] = {"model": list(named), "marker": [None], "group": [None]}
    axes["replicate"] = range(bootstrap) or [None]
    placeholder = None
    if markers is not None:
        axes["marker"] = names = [markers] if isinstance(markers, str) else list(markers)
        if not names or len(set(names)) < len(names) or visits is None:
            raise ModelError(f"markers must name columns of visits, each once: {listing(names)}.")
        del wanted[placeholder := _placeholder(specs)]
    for column in wanted.keys() - {model.time for model in specs}:
        if not any(column in table for table in tables.values()):
            raise unknown_column(column, *tables.values())
    frames = {name: as_pandas(table, wanted) for name, table in tables.items()}
    of_events = {
        key: as_pandas(UserTable(table, table_name(key)), wanted)
        for key, table in sources.tables.items()
    }
    if by is not None:
        name = list(tables)[-1]
        frames[name][by] = tables[name].series(by).reset_index(drop=True)
        axes["group"] = _groups(frames[name], by, specs[0].id_column)
    shared = Shared(
        specs,
        frames.get("visits"),
        frames.get("subjects"),
        None if events is None else replace(sources, tables=of_events),
        reading,
        fitting,
        placeholder,
        by,
        int(seed),
    )

    tasks = list(_tasks(shared, axes, tables.get("visits")))
    with closing(open_journal(checkpoint, shared)) as journal:
        results = finished_fits(journal)
        waiting = [task for task in tasks if task.key not in results]
        with finishing(
            run,
            shared,
            waiting,
            executor=executor,
            threads=threads,
            progress=progress,
            title="Fitting",
            already_done=len(tasks) - len(waiting),
        ) as finished:
            for task, future in finished:
                try:
                    result = future.result()
                except Exception as error:  # Whatever befell one fit, the rest go on.
                    result = Result.of_error(error)
                results[task.key] = result.rows
                if result.lasting:
                    journal.record(task.key, result.rows)
    rows = [
        [*labels, *row]
        for labels, task in zip(product(*axes.values()), tasks, strict=True)
        for row in results[task.key]
    ]
    table = pd.DataFrame(rows, columns=[*axes, *RESULT_COLUMNS]).astype(RESULT_COLUMNS)
    return table.drop(columns=[name for name, values in axes.items() if values[0] is None])
