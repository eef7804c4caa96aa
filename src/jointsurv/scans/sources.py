"""Where candidates come from, and the tables and arrays among those places."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from jointsurv.arrays import Ints, Numbers
from jointsurv.errors import DataError, listing, optional

_NUMERIC = "biuf"


class Block(NamedTuple):
    """Rows by candidates. A missing value is NaN, or negative among calls."""

    values: Numbers
    are_calls: bool = False  # Whether they are allele counts, as int8.

    @classmethod
    def of(cls, values: Numbers) -> "Block":
        is_whole = values.dtype.kind in "biu"
        if is_whole and values.min() >= 0 and values.max() <= 2:
            return cls(values.astype(np.int8, copy=False), are_calls=True)
        return cls(values)

    def floats(self) -> Numbers:
        return np.where(self.values < 0, np.nan, self.values) if self.are_calls else self.values


class Source(ABC):
    """Rows of subjects by columns of candidates. It pickles, and any thread may read it."""

    ids: "pd.Index[Any]"
    # Indexed by the candidates' names. For genotypes it says where they are, and their alleles.
    about: pd.DataFrame
    is_genetic = False
    item_size = 8  # The bytes that one value takes once read.

    @abstractmethod
    def read(self, columns: slice, rows: Ints) -> Block:
        """`rows` are in rising order."""

    def identity(self) -> Any:
        """What changes if the values do, for a checkpoint. None if only the values can tell."""
        return None


def taken(values: Numbers, rows: Ints) -> Numbers:
    return values if len(rows) == len(values) else values[rows]


def stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class File(Source):
    """Each thread opens the file for itself."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve(strict=True)

    @abstractmethod
    def _open(self) -> Any: ...

    @cached_property
    def _local(self) -> threading.local:
        return threading.local()

    @property
    def _reader(self) -> Any:
        if not hasattr(self._local, "reader"):
            self._local.reader = self._open()
        return self._local.reader

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    def identity(self) -> Any:
        return stamp(self.path)


def _block(frame: pd.DataFrame, rows: Ints) -> Block:
    kinds = set(frame.dtypes)
    if bad := {kind for kind in kinds if kind.kind not in _NUMERIC}:
        text = [name for name, column in frame.items() if column.dtype in bad and column.count()]
        if text:
            raise DataError(
                f"Candidates must be numbers, unlike {listing(map(repr, text))}. Remove each, or "
                "code it as 0 and 1."
            )
    if len(kinds) == 1 and not bad and isinstance(kinds.pop(), np.dtype):
        return Block.of(taken(frame.to_numpy(), rows))
    return Block(taken(frame.to_numpy(dtype=float, na_value=np.nan), rows))


def _plain(ids: Any) -> "pd.Index[Any]":
    index: pd.Index[Any] = pd.Index(np.asarray(ids)).infer_objects()
    return index


def _named(names: Any) -> pd.DataFrame:
    about = pd.DataFrame(index=names)
    if about.index.has_duplicates:
        twice = about.index[about.index.duplicated()].unique()
        raise DataError(f"More than one candidate is named {listing(map(repr, twice))}.")
    return about.rename_axis("candidate") if about.index.nlevels == 1 else about


class PandasTable(Source):
    def __init__(self, frame: pd.DataFrame, id_column: str) -> None:
        self._frame = frame.set_index(id_column) if id_column in frame.columns else frame
        self.ids = _plain(self._frame.index)
        self.about = _named(self._frame.columns)

    def read(self, columns: slice, rows: Ints) -> Block:
        return _block(self._frame.iloc[:, columns], rows)


class ColumnarTable(Source):
    def __init__(self, frame: nw.DataFrame[Any], id_column: str) -> None:
        if id_column not in frame.columns:
            raise DataError(f"The candidates need a column '{id_column}'.")
        self._native = frame.to_native()
        self.ids = _plain(frame[id_column].to_numpy())
        self.about = _named([name for name in frame.columns if name != id_column])

    def read(self, columns: slice, rows: Ints) -> Block:
        frame = nw.from_native(self._native, eager_only=True)
        return _block(frame[list(self.about.index[columns])].to_pandas(), rows)


def _is_labelled(index: str | dict[str, Any], id_column: str) -> bool:
    """pandas stores an index as a column or as a range. Unnamed, a range only numbers the rows."""
    return isinstance(index, str) or index["name"] == id_column


class ParquetFile(File):
    def __init__(self, path: Path, id_column: str) -> None:
        super().__init__(path)
        try:
            file = self._reader
        except ValueError as error:
            raise DataError(f"Cannot read '{path}' as Parquet: {error}") from None
        schema = file.schema_arrow
        stored = (schema.pandas_metadata or {}).get("index_columns", [])
        if id_column in schema.names:
            self.ids = _plain(file.read([id_column]).column(0).to_numpy())
        elif len(stored) == 1 and _is_labelled(stored[0], id_column):
            self.ids = _plain(file.read([], use_pandas_metadata=True).to_pandas().index)
        else:
            raise DataError(f"'{path}' needs a column '{id_column}'.")
        self.about = _named([name for name in schema.names if name not in (id_column, *stored)])

    def _open(self) -> Any:
        return optional("pyarrow.parquet", "files").ParquetFile(self.path)

    def read(self, columns: slice, rows: Ints) -> Block:
        table = self._reader.read(list(self.about.index[columns]), use_threads=False)
        # Without its metadata, which describes every column, a block costs only its own.
        table = table.replace_schema_metadata()
        if any(column.null_count and column.type == "bool" for column in table.columns):
            return _block(table.to_pandas().convert_dtypes(), rows)
        return _block(table.to_pandas(use_threads=False), rows)


class Array(Source):
    def __init__(self, array: Numbers, ids: Any, names: Sequence[Any] | None) -> None:
        if array.ndim != 2 or array.dtype.kind not in _NUMERIC:
            raise DataError("An array of candidates must hold numbers, subjects by candidates.")
        labels = pd.RangeIndex(array.shape[1]) if names is None else pd.Index(names)
        if ids is None or (np.shape(ids), len(labels)) != (array.shape[:1], array.shape[1]):
            raise DataError(
                f"The array needs ids= with an id for each of its {len(array):,} rows, and any "
                f"names= must name each of its {array.shape[1]:,} columns."
            )
        self._array = array
        self.ids = _plain(ids)
        self.about = _named(labels)
        self.item_size = array.itemsize

    def read(self, columns: slice, rows: Ints) -> Block:
        values = taken(self._array[:, columns], rows)
        if isinstance(values, np.ma.MaskedArray):
            return Block(np.ma.filled(values.astype(float), np.nan))
        return Block.of(np.asarray(values))
