"""Columns out of pandas, polars and Arrow tables, in one form. The tables are only read."""

import difflib
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from jointsurv.errors import DataError
from jointsurv.spec import limits

# Floats, dates, durations, or a pandas Categorical. The last is marked as ordered where the user
# declared its levels; plain text has its levels sorted.
Values = Any


def _series(column: nw.Series[Any]) -> "pd.Series[Any]":
    if column.dtype == nw.Enum:
        levels = column.dtype.categories  # type: ignore[attr-defined]
        return pd.Series(pd.Categorical(column.cast(nw.String).to_numpy(), levels))
    native = column.to_native()
    # An unordered dictionary is only a way to store text: its order is an accident.
    if column.dtype == nw.Categorical and getattr(getattr(native, "type", None), "ordered", False):
        return pd.Series(native.to_pandas())
    if column.dtype == nw.Categorical:
        return pd.Series(column.to_list())
    return pd.Series(column.to_numpy())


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
    return pd.Categorical(series.astype("string").to_numpy(dtype=object, na_value=None))


class Table:
    """A user's table, under the name that messages call it by."""

    def __init__(self, table: Any, name: str) -> None:
        self.name = name
        if isinstance(table, Mapping):
            table = pd.DataFrame(table)
        if isinstance(table, pd.DataFrame):
            indices = [n for n in table.index.names if n is not None and n not in table.columns]
            self._frame: Any = table.reset_index(indices) if indices else table
        else:
            frame = nw.from_native(table, pass_through=True)
            if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
                raise DataError(
                    f"{name} must be a pandas, polars or Arrow table, not {type(table).__name__}."
                )
            self._frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        self.columns = list(self._frame.columns)
        limits.require(len(self), limits.ROWS, f"rows in {name}", DataError)

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def series(self, column: str) -> "pd.Series[Any]":
        if column not in self:
            raise unknown_column(column, self)
        if self.columns.count(column) > 1:
            raise DataError(f"{self.name} has more than one column named '{column}'.")
        found = self._frame[column]
        return found if isinstance(found, pd.Series) else _series(found)

    def __getitem__(self, column: str) -> Values:
        return _values(self.series(column))

    def labels(self, column: str) -> "pd.Index[Any]":
        """A column of ids, in their own type."""
        series = self.series(column)
        if missing := int(series.isna().sum()):
            raise DataError(f"The column '{column}' of {self.name} is missing in {missing:,} rows.")
        return pd.Index(np.asarray(series), name=column).infer_objects()


def unknown_column(column: str, *tables: Table) -> DataError:
    names = [str(name) for table in tables for name in table.columns]
    close = difflib.get_close_matches(column, names, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else f"The columns are: {', '.join(names[:30])}."
    where = " or ".join(dict.fromkeys(table.name for table in tables))
    return DataError(f"There is no column '{column}' in {where}. {hint}")


def comparable(values: Values) -> Any:
    """An array that is equal where the values are."""
    return values.codes if isinstance(values, pd.Categorical) else values
