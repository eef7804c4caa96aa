"""Dask dataframes, in any partitioning, into shards of whole subjects."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.data.assembly import assemble
from jointsurv.data.cohort import Cohort, require_subjects
from jointsurv.data.hashing import hashes
from jointsurv.data.options import DataOptions
from jointsurv.data.remote import Held, RemoteShards
from jointsurv.data.shards import SHARD_SIZE, Shards, split
from jointsurv.data.sources import Events, Sources, table_name
from jointsurv.data.tables import LEVEL_CODES, UserTable, unknown_column
from jointsurv.errors import DataError, optional
from jointsurv.spec.model import Specification

# The client hears from every shard in every step. Beyond this many, or four for each of the
# cluster's threads, shards grow instead, so the client's memory does not depend on the cohort.
MOST_SHARDS = 256
_HASH = "jointsurv: hash of id"
_ROW = "jointsurv: row"
_KINDS = {"f": "numbers", "M": "dates", "m": "durations"}
_KINDS_FOUND = dict.fromkeys(["table", "column", "kind", "example"], object)


def is_partitioned(*tables: Any) -> bool:
    """Whether any is a Dask dataframe, or maps a name to one. Only an imported Dask has any."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and any(
        is_partitioned(*table.values())
        if isinstance(table, Mapping)
        else isinstance(table, module.DataFrame)
        for table in tables
    )


def columns_read(
    spec: Specification, options: DataOptions, events: Sources | None = None
) -> list[str]:
    """Every column that a fit reads, from any table."""
    named = [
        *filter(None, [options.weights, options.cluster]),
        *(events.date_columns if events else ()),
    ]
    return list(dict.fromkeys([*spec.columns, *named]))


def as_pandas(table: UserTable, wanted: Iterable[str]) -> pd.DataFrame:
    """Those of the wanted columns that a table has, with rows numbered from 0."""
    columns = {name: table.series(name).reset_index(drop=True) for name in wanted if name in table}
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {LEVEL_CODES: {name: table.level_codes(name) for name in columns}}
    return frame


def _keyed(part: pd.DataFrame, id_column: str, partition_info: Any = None) -> pd.DataFrame:
    """With each row's destination, and its place, since a shuffle loses the order of rows."""
    first = (partition_info or {"number": 0})["number"] << 40
    keys = {_HASH: hashes(part[id_column]), _ROW: first + np.arange(len(part))}
    return part.assign(**keys).reset_index(drop=True)


def _selected(table: Any, name: str, wanted: list[str], id_column: str) -> tuple[Any, UserTable]:
    """A Dask dataframe of the wanted columns that the table has, and the table's heading."""
    if not is_partitioned(table):
        local = UserTable(table, name)
        dataframe = optional("dask.dataframe", "dask")
        return dataframe.from_pandas(as_pandas(local, wanted), chunksize=2**20, sort=False), local
    if table.index.name in wanted and table.index.name not in table.columns:
        table = table.reset_index()
    heading = UserTable(pd.DataFrame(columns=table.columns), name)
    table = table[list(as_pandas(heading, wanted).columns)]
    # Categories that differ between partitions would give each shard its own order of levels.
    for column in table.select_dtypes("category").columns:
        if column == id_column:
            table[column] = table[column].astype(object)
        elif not table[column].cat.known:
            table[column] = table[column].cat.as_known()
    return table, heading


def _kinds(part: pd.DataFrame, name: str, id_column: str) -> pd.DataFrame:
    """What each column of a partition holds, with an example. The id 7 may be the id "7"."""
    table = UserTable(part, name)
    found = [
        (name, column, _KINDS.get(table[column].dtype.kind, "text"), repr(str(present.iloc[0])))
        for column in table.columns
        if column != id_column and len(present := part[column].dropna())
    ]
    return pd.DataFrame(found, columns=list(_KINDS_FOUND), dtype=object)


def _refuse_mixed_kinds(kinds: pd.DataFrame) -> None:
    """Each shard would otherwise read the column in its own way, as numbers or as levels."""
    distinct = kinds.drop_duplicates(["table", "column", "kind"])
    for (name, column), found in distinct.groupby(["table", "column"]):
        if len(found) > 1:
            held = " and ".join(found.kind + " such as " + found.example)
            raise DataError(
                f"The partitions of {name} differ in '{column}', which holds {held}. Read them all "
                "with one type and one decimal mark."
            )


@dataclass(frozen=True)
class _Reading:
    """All that reading a shard takes, but for its tables."""

    spec: Specification
    options: DataOptions
    events: Sources

    def cohort(self, tables: Mapping[str, pd.DataFrame]) -> Cohort:
        of_events = {key: tables[table_name(key)] for key in self.events.tables}
        events = replace(self.events, tables=of_events)
        visits, subjects = map(tables.get, ("visits", "subjects"))
        return assemble(self.spec, visits, subjects, self.options, events)


def _assemble(reading: _Reading, count: int, parts: Mapping[str, pd.DataFrame]) -> Cohort:
    tables = {name: p.sort_values(_ROW).drop(columns=[_HASH, _ROW]) for name, p in parts.items()}
    try:
        cohort = reading.cohort(tables)
    except DataError as error:
        scope = f" This is from one of {count} shards, so there may be more." * (count > 1)
        raise DataError(f"{error}{scope}") from None
    # Neighbours share a vector in the kernel, and do best with grids of about the same size.
    order = np.argsort(cohort.entry, kind="stable")
    return replace(cohort.of(order), dropped=cohort.dropped)


def _shard(held: Held, *parts: pd.DataFrame) -> Held:
    reading, count, names = held.value()
    return Held(partial(_assemble, reading, count, dict(zip(names, parts, strict=True))))


def _size(cohort: Cohort) -> tuple[int, Counter[str]]:
    return len(cohort), cohort.dropped


def _with_dropped(cohort: Cohort, dropped: Counter[str]) -> Cohort:
    return replace(cohort, dropped=cohort.dropped + dropped)


def _occupied(shards: RemoteShards[Cohort]) -> RemoteShards[Cohort]:
    """The shards with any subject left, largest first. The first takes over the others' counts."""
    sizes, dropped = zip(*shards.map(_size), strict=True)
    require_subjects(sum(sizes))
    order = np.argsort(-np.array(sizes), kind="stable")
    first, *rest = (shards.futures[k] for k in order if sizes[k])
    lost = sum((dropped[k] for k in order if not sizes[k]), Counter[str]())
    if lost:
        [first] = RemoteShards(shards.client, [first]).derive(_with_dropped, lost).futures
    return RemoteShards(shards.client, [first, *rest])


def _current_client() -> Any:
    try:
        return optional("distributed", "dask").Client.current()
    except ValueError:
        return None


def _named(visits: Any, subjects: Any, events: Sources) -> dict[str, Any]:
    """Every table that was given, by what messages call it."""
    given = {"visits": visits, "subjects": subjects}
    named = {name: table for name, table in given.items() if table is not None}
    return named | {table_name(key): table for key, table in events.tables.items()}


def shards_of_partitions(
    spec: Specification, visits: Any, subjects: Any, options: DataOptions, events: Events = None
) -> Shards[Cohort]:
    """On the current client's workers. With no client, the columns are collected here."""
    if visits is None and subjects is None:
        return split(assemble(spec, None, None, options, events))  # Which refuses.
    dask = optional("dask", "dask")
    client = _current_client()
    sources = Sources.of(spec, events)
    wanted = columns_read(spec, options, sources)
    chosen = {
        name: _selected(table, name, wanted, spec.id_column)
        for name, table in _named(visits, subjects, sources).items()
    }
    tables = {name: table for name, (table, _) in chosen.items()}
    for _, heading in chosen.values():
        heading.series(spec.id_column)
    own = [name for name in ("visits", "subjects") if name in chosen]
    headings = [chosen[name][1] for name in own]
    for column in wanted:
        if column != spec.time and not any(column in heading for heading in headings):
            raise unknown_column(column, *headings)
    kinds = [
        table.map_partitions(_kinds, name, spec.id_column, meta=_KINDS_FOUND)
        for name, table in tables.items()
    ]
    reading = _Reading(spec, options, replace(sources, tables=dict.fromkeys(sources.tables)))
    if client is None:
        local, kinds = dask.compute(tables, kinds)
        _refuse_mixed_kinds(pd.concat(kinds))
        return split(reading.cohort(local))

    keyed = {name: table.map_partitions(_keyed, spec.id_column) for name, table in tables.items()}
    n_subjects, kinds = dask.compute(keyed[own[-1]][_HASH].nunique_approx(), kinds)
    _refuse_mixed_kinds(pd.concat(kinds))
    most = max(MOST_SHARDS, 4 * sum(client.nthreads().values()))
    count = int(np.clip(np.ceil(n_subjects / SHARD_SIZE), 1, most))
    parts = [table.shuffle(_HASH, npartitions=count).to_delayed() for table in keyed.values()]
    held = dask.delayed(Held(lambda: (reading, count, list(keyed))))
    tasks = [dask.delayed(_shard)(held, *group) for group in zip(*parts, strict=True)]
    return _occupied(RemoteShards(client, client.compute(tasks)))
