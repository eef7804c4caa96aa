"""Columns out of pandas, polars and Arrow tables, in one form. The tables are only read."""

import difflib
import os
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe
from pandas.api import types

from jointsurv.arrays import Ints
from jointsurv.errors import DataError, counted, listing, optional
from jointsurv.spec import limits
from jointsurv.spec.model import label

# Floats, dates, durations, or a pandas Categorical. The last is marked as ordered where the user
# declared its levels; plain text has its levels sorted.
Values = Any
# Where a table that holds only some of its file's columns lists them all, one to a line.
COLUMNS_IN_FILE = "columns_in_file"
# Where a table keeps the numbers for which its file's value labels stand, by column and level.
LEVEL_CODES = "level_codes"
_EXACT_IN_A_FLOAT = 2.0**53


def spelling(name: Any) -> Any:
    """A name as Python's parser leaves it in a formula, where the micro sign becomes a mu."""
    return unicodedata.normalize("NFKC", name) if isinstance(name, str) else name


def from_dictionary(column: "pd.Series[Any]", keeps_order: bool) -> "pd.Series[Any]":
    """An Arrow dictionary, unless ordered or made by pandas, has its values in no special order."""
    if keeps_order or column.cat.ordered:
        return column
    if types.is_string_dtype(column.cat.categories):  # It is only a way to store text.
        return column.astype(object)
    return column.cat.reorder_categories(sorted(column.cat.categories))


def _series(frame: nw.DataFrame[Any], name: str) -> "pd.Series[Any]":
    column = frame[name]
    if isinstance(column.dtype, nw.Enum):
        text = column.cast(nw.String).to_numpy()
        return pd.Series(pd.Categorical(text, list(column.dtype.categories), ordered=True))
    if column.dtype != nw.Categorical:
        return pd.Series(column.to_numpy())
    if not frame.implementation.is_pyarrow():
        return pd.Series(column.cast(nw.String).to_numpy())
    keeps_order = frame.to_native().schema.pandas_metadata is not None
    return from_dictionary(column.to_native().to_pandas(), keeps_order)


def _text(series: "pd.Series[Any]") -> pd.Categorical:
    """Blank text is missing."""
    codes, found = pd.factorize(series)
    levels = pd.Categorical([str(value) if str(value).strip() else None for value in found])
    return levels.take(codes, allow_fill=True)


def _values(series: "pd.Series[Any]") -> Values:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return pd.Categorical(series, ordered=True)
    kind = types.infer_dtype(series, skipna=True)
    if kind in ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"):
        return series.to_numpy(dtype=float, na_value=np.nan)
    if kind in ("datetime64", "datetime", "date"):
        return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    if kind in ("timedelta64", "timedelta"):
        return pd.to_timedelta(series).to_numpy("timedelta64[us]")
    return np.full(len(series), np.nan) if series.isna().all() else _text(series)


class UserTable:
    """A user's table, under the name that messages call it by.

    Of a lazy table, only the `wanted` columns are computed.
    """

    def __init__(self, table: Any, name: str, wanted: Collection[str | None] | None = None) -> None:
        self.name = name
        if is_dask_dataframe(table):
            [table] = optional("dask", "dask").compute(table)
        elif isinstance(table, Mapping):
            try:
                table = pd.DataFrame(table)
            except ValueError as error:
                raise DataError(f"{name} is not a table: {error}") from None
        if isinstance(table, pd.DataFrame):
            indices = [n for n in table.index.names if n is not None and n not in table.columns]
            self._frame: Any = table.reset_index(indices) if indices else table
            self.offered = table.attrs.get(COLUMNS_IN_FILE, "").splitlines() or self._frame.columns
        else:
            self._frame = nw.from_native(table, pass_through=True)
            if not isinstance(self._frame, nw.DataFrame | nw.LazyFrame):
                hint = " Read a file with read_table." * isinstance(table, str | os.PathLike)
                raise DataError(
                    f"{name} must be a pandas, polars or Arrow table, not "
                    f"{type(table).__name__}.{hint}"
                )
            self.offered = self._frame.collect_schema().names()
        if isinstance(self._frame, nw.LazyFrame):
            spellings = set(map(spelling, wanted or self.offered))
            used = [column for column in self.offered if spelling(column) in spellings]
            self._frame = self._frame.select(used or self.offered[:1]).collect()
        self.columns = list(self._frame.columns)
        self._named = {spelling(c): c for c in self.columns} | {c: c for c in self.columns}
        limits.require(len(self), limits.ROWS, f"rows in {name}", DataError)

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, column: str) -> bool:
        return column in self._named

    def series(self, column: str) -> "pd.Series[Any]":
        if column not in self:
            raise unknown_column(column, self)
        column = self._named[column]
        if self.columns.count(column) > 1:
            raise DataError(f"{self.name} has more than one column named '{column}'.")
        if not isinstance(self._frame, pd.DataFrame):
            return _series(self._frame, column)
        series: pd.Series[Any] = self._frame[column]
        if (
            isinstance(series.dtype, pd.ArrowDtype)
            and series.dtype.type is pd.CategoricalDtype.type
        ):
            return from_dictionary(
                self._frame[column].array.__arrow_array__().to_pandas(), keeps_order=False
            )
        return series

    def __getitem__(self, column: str) -> Values:
        series = self.series(column)
        try:
            return _values(series)
        except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
            raise self._unusable(column, error) from None

    def _unusable(self, column: str, reason: object) -> DataError:
        return DataError(
            f"The column '{column}' of {self.name} must hold numbers, text or dates ({reason})."
        )

    def level_codes(self, column: str) -> dict[str, float]:
        """The number that each level stands for, if the column was read from labelled numbers."""
        attributes = self._frame.attrs if isinstance(self._frame, pd.DataFrame) else {}
        codes: dict[str, float] = attributes.get(LEVEL_CODES, {}).get(self._named.get(column), {})
        levels = getattr(self.series(column).dtype, "categories", None) if codes else None
        return codes if levels is not None and codes.keys() >= set(levels) else {}

    def is_ordered(self, column: str) -> bool:
        """Whether the user has said that a column's levels rise in their order."""
        return bool(getattr(self.series(column).dtype, "ordered", False))

    def labels(self, column: str) -> "pd.Index[Any]":
        """A column of ids, in their own type."""
        series = self.series(column)
        plain = series.array if isinstance(series.dtype, pd.StringDtype) else np.asarray(series)
        labels = pd.Index(plain, name=column, tupleize_cols=False).infer_objects()
        if labels.dtype == object and not all(map(types.is_hashable, labels)):
            raise self._unusable(column, "it holds lists")
        if labels.dtype.kind == "f" and np.any(np.abs(labels) > _EXACT_IN_A_FLOAT):
            raise DataError(
                f"The column '{column}' of {self.name} holds ids past 2^53 as floating-point "
                "numbers, which have lost digits. Store them as text or as integers."
            )
        return labels

    def ids(self, column: str) -> "pd.Index[Any]":
        """`labels`, of which none may be missing."""
        labels = self.labels(column)
        if len(rows := np.flatnonzero(labels.isna())):
            raise DataError(
                f"The column '{column}' of {self.name} is missing in {counted(len(rows), 'row')} "
                f"(row {listing(rows + 1)}, counting from 1)."
            )
        return labels


def places_among(known: "pd.Index[Any]", ids: "pd.Index[Any]") -> Ints:
    """Each id's place among distinct known ones, or -1. The number 7 matches the text "7"."""
    places = known.get_indexer(ids)
    if known.dtype != ids.dtype and (unmatched := places < 0).any():
        codes, distinct = ids[unmatched].factorize()
        by_label = {label(value): place for place, value in enumerate(known)}
        places[unmatched] = np.array([by_label.get(label(v), -1) for v in distinct])[codes]
    return np.asarray(places, dtype=np.int64)


def unknown_column(column: str, *tables: UserTable) -> DataError:
    names = list(dict.fromkeys(str(name) for table in tables for name in table.offered))
    by_case = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(column.casefold(), by_case, n=1)
    hint = f"The columns are: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
    where = " or ".join(dict.fromkeys(table.name for table in tables))
    return DataError(
        f"There is no column '{column}' in {where}. "
        + (f"Did you mean {by_case[close[0]]!r}?" if close else hint)
    )


def comparable(values: Values) -> Any:
    """An array that is equal where the values are."""
    return values.codes if isinstance(values, pd.Categorical) else values
