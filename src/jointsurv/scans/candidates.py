"""A wide table of candidates, matched to a cohort by id and read a block of columns at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Numbers
from jointsurv.data.tables import places_among
from jointsurv.errors import DataError, listing, optional, refusal

BLOCK_BYTES = 2**26
_NUMERIC = "biuf"


@dataclass(frozen=True)
class _Source:
    ids: "pd.Index[Any]"
    names: "pd.Index[Any]"
    read: Callable[[slice], Numbers]  # Some columns: rows by candidates, NaN where missing.
    item_size: int = 8


def _numbers(frame: pd.DataFrame) -> Numbers:
    kinds = set(frame.dtypes)
    if bad := {kind for kind in kinds if kind.kind not in _NUMERIC}:
        text = [name for name, column in frame.items() if column.dtype in bad and column.count()]
        if text:
            raise DataError(
                f"Candidates must be numbers, unlike {listing(map(repr, text))}. Remove each, or "
                "code it as 0 and 1."
            )
    if len(kinds) == 1 and not bad and isinstance(kinds.pop(), np.dtype):
        return frame.to_numpy()
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _plain(ids: Any) -> "pd.Index[Any]":
    index: pd.Index[Any] = pd.Index(np.asarray(ids)).infer_objects()
    return index


def _of_pandas(frame: pd.DataFrame, id_column: str) -> _Source:
    if id_column in frame.columns:
        frame = frame.set_index(id_column)
    return _Source(_plain(frame.index), frame.columns, lambda part: _numbers(frame.iloc[:, part]))


def _of_columnar(frame: nw.DataFrame[Any], id_column: str) -> _Source:
    if id_column not in frame.columns:
        raise DataError(f"The candidates need a column '{id_column}'.")
    names = [name for name in frame.columns if name != id_column]
    ids = _plain(frame[id_column].to_numpy())
    return _Source(ids, pd.Index(names), lambda part: _numbers(frame[names[part]].to_pandas()))


def _is_labelled(index: str | dict[str, Any], id_column: str) -> bool:
    """pandas stores an index as a column or as a range. Unnamed, a range only numbers the rows."""
    return isinstance(index, str) or index["name"] == id_column


def _of_parquet(path: Path, id_column: str) -> _Source:
    try:
        file = optional("pyarrow.parquet", "files").ParquetFile(path)
    except ValueError as error:
        raise DataError(f"Cannot read '{path}' as Parquet: {error}") from None
    schema = file.schema_arrow
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    if id_column in schema.names:
        ids = file.read([id_column]).column(0).to_numpy()
    elif len(stored) == 1 and _is_labelled(stored[0], id_column):
        ids = file.read([], use_pandas_metadata=True).to_pandas().index
    else:
        raise DataError(f"'{path}' needs a column '{id_column}'.")
    names = [name for name in schema.names if name != id_column and name not in stored]

    def read(part: slice) -> Numbers:
        # Without its metadata, which describes every column, a block costs only its own.
        table = file.read(names[part], use_threads=False).replace_schema_metadata()
        if any(column.null_count and column.type == "bool" for column in table.columns):
            return _numbers(table.to_pandas().convert_dtypes())
        return _numbers(table.to_pandas(use_threads=False))

    return _Source(_plain(ids), pd.Index(names), read)


def _of_array(array: Numbers, ids: Any, names: Sequence[Any] | None) -> _Source:
    if array.ndim != 2 or array.dtype.kind not in _NUMERIC:
        raise DataError("An array of candidates must hold numbers, subjects by candidates.")
    labels = pd.RangeIndex(array.shape[1]) if names is None else pd.Index(names)
    if ids is None or (np.shape(ids), len(labels)) != (array.shape[:1], array.shape[1]):
        raise DataError(
            f"The array needs ids= with an id for each of its {len(array):,} rows, and any names= "
            f"must name each of its {array.shape[1]:,} columns."
        )

    def read(part: slice) -> Numbers:
        block = array[:, part]
        if isinstance(block, np.ma.MaskedArray):
            return np.ma.filled(block.astype(float), np.nan)
        return np.asarray(block)

    return _Source(_plain(ids), labels, read, array.itemsize)


def _source(given: Any, id_column: str, ids: Any, names: Sequence[Any] | None) -> _Source:
    if isinstance(given, np.ndarray):
        return _of_array(given, ids, names)
    if ids is not None or names is not None:
        raise DataError("ids= and names= are for an array. A table has its own.")
    if isinstance(given, str | os.PathLike):
        return _of_parquet(Path(given), id_column)
    if isinstance(given, pd.Series | pd.DataFrame):
        return _of_pandas(pd.DataFrame(given), id_column)
    if isinstance(frame := nw.from_native(given, pass_through=True), nw.DataFrame):
        return _of_columnar(frame, id_column)
    raise DataError(
        "Candidates must be a pandas, polars or Arrow table, an array, or the path of a Parquet "
        f"file, not {type(given).__name__}."
    )


class Candidates:
    """The subjects' rows stay in the candidates' own order, so that no block has to be permuted."""

    def __init__(
        self,
        given: Any,
        subjects: "pd.Index[Any]",
        ids: Any = None,
        names: Sequence[Any] | None = None,
    ) -> None:
        source = self._source = _source(given, str(subjects.name), ids, names)
        self.names = source.names
        if source.names.has_duplicates:
            twice = source.names[source.names.duplicated()].unique()
            raise DataError(f"More than one candidate is named {listing(map(repr, twice))}.")
        places = places_among(subjects, source.ids)
        rows = np.flatnonzero(places >= 0)
        self.subjects: Ints = places[rows]  # Each row's place in the cohort.
        self._rows = slice(None) if len(rows) == len(places) else rows
        counts = np.bincount(self.subjects, minlength=len(subjects))
        if np.any(counts > 1):
            raise refusal("The candidates have more than one row", subjects[counts > 1])
        if not counts.all():
            remedy = (
                f"Their ids are {listing(map(repr, source.ids))}. Fit to the subjects who have "
                "candidates, or add rows of missing values."
            )
            raise refusal("The candidates have no row", subjects[counts == 0], remedy=remedy)

    def blocks(self) -> Iterator[tuple[slice, Numbers]]:
        width = max(1, BLOCK_BYTES // (self._source.item_size * len(self._source.ids)))
        for first in range(0, len(self.names), width):
            part = slice(first, first + width)
            yield part, self._source.read(part)[self._rows]

    def column(self, place: int) -> Floats:
        """One candidate in the cohort's order."""
        values = np.empty(len(self.subjects))
        values[self.subjects] = self._source.read(slice(place, place + 1))[self._rows, 0]
        return values
