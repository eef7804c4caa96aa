"""A table's columns as numbers, times and statuses, or a refusal that says why not."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Mask
from jointsurv.data.tables import Table, Values
from jointsurv.errors import DataError, listing, refusal
from jointsurv.spec import expressions
from jointsurv.spec.model import DAYS_IN, Specification


def is_text(values: Values) -> bool:
    return isinstance(values, pd.Categorical)


def _is_date(values: Values) -> bool:
    return bool(values.dtype.kind == "M")


class Columns:
    """A table whose rows belong to subjects, so that refusals can name them."""

    def __init__(self, table: Table, spec: Specification, noun: str) -> None:
        self.table, self.spec, self.noun = table, spec, noun

    @cached_property
    def ids(self) -> "pd.Index[Any]":
        return self.table.labels(self.spec.id_column)

    def refuse(self, bad: Mask, problem: str, remedy: str = "") -> None:
        if bad.any():
            raise refusal(problem, self.ids[bad], self.noun, remedy)

    def __getitem__(self, name: str) -> Values:
        values = self.table[name]
        if values.dtype.kind == "f":
            self.refuse(np.isinf(values), f"'{name}' is infinite")
        return values

    def _from_text(self, name: str, text: pd.Categorical) -> Floats:
        numbers = pd.to_numeric(np.asarray(text.categories, dtype=object), errors="coerce")
        values = np.append(numbers.astype(float), np.nan)[text.codes]
        bad = ~np.isfinite(values) & (text.codes >= 0)
        self.refuse(bad, f"'{name}' must be a number but holds {listing(text[bad].unique())}")
        return np.asarray(values)

    def value(self, text: str) -> Values:
        """An expression's value in each row. It is missing wherever one of its columns is."""
        if (name := expressions.dotted_name(expressions.parse(text))) is not None:
            return self[name]
        inputs = {name: self[name] for name in expressions.variables(text)}
        if not expressions.has_text(text):
            inputs = {n: self._from_text(n, v) if is_text(v) else v for n, v in inputs.items()}
        values = np.broadcast_to(expressions.evaluate(text, inputs.__getitem__), len(self.table))
        if values.dtype.kind != "f":
            return values
        missing = np.zeros(len(values), dtype=bool)
        for column in inputs.values():
            missing |= pd.isna(column)
        self.refuse(~np.isfinite(values) & ~missing, f"'{text}' is not a finite number")
        return np.where(missing, np.nan, values)

    def numbers(self, text: str) -> Floats:
        """An expression's value, which must be a number or missing."""
        values = self.value(text)
        if is_text(values):
            return self._from_text(shown(text), values)
        if values.dtype.kind != "f":
            raise DataError(f"'{shown(text)}' must be a number, not a date or a duration.")
        return np.asarray(values)

    def dates_or_numbers(self, text: str) -> Values:
        values = self.value(text)
        if not is_text(values):
            return values
        if self.spec.time_unit is None:
            return self._from_text(shown(text), values)
        # Any other way to write a date leaves the order of day and month in doubt.
        parsed = pd.to_datetime(values.categories, format="ISO8601", errors="coerce", utc=True)
        dates = np.append(parsed.tz_localize(None).to_numpy("M8[us]"), np.datetime64("NaT"))
        bad = np.isnat(dates[values.codes]) & (values.codes >= 0)
        self.refuse(
            bad, f"'{shown(text)}' is not a date like 2020-12-31, but {listing(values[bad])},"
        )
        return dates[values.codes]

    def times(self, text: str, origins: Values | None) -> Floats:
        """A time in each row, measured from that row's own origin if there is one."""
        values = self.dates_or_numbers(text)
        if _is_date(values) != (origins is not None and _is_date(origins)):
            raise DataError(
                f"'{shown(text)}' and the origin must both be dates or both be numbers. For dates, "
                'name a column as the origin, and a unit: origin="birth", time_unit="years".'
            )
        if origins is not None:
            values = values - origins
        if values.dtype.kind == "f":
            return np.asarray(values)
        if self.spec.time_unit is None:
            raise DataError(f"'{shown(text)}' needs a unit, such as time_unit=\"years\".")
        return np.asarray(values / np.timedelta64(1, "D") / DAYS_IN[self.spec.time_unit])

    def covariate(self, name: str) -> Values:
        values = self[name]
        if values.dtype.kind in "Mm":
            raise DataError(f"The covariate '{name}' is a date or duration. Make it a number.")
        return values


def shown(text: str) -> str:
    """An expression as a message shows it."""
    return expressions.dotted_name(expressions.parse(text)) or text
