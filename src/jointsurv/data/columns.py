"""A table's columns as numbers, times and statuses, or a refusal that says why not."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask
from jointsurv.data import rounding
from jointsurv.data.tables import UserTable, Values, spelling
from jointsurv.errors import DataError, ModelError, listing, refusal
from jointsurv.spec import expressions, limits
from jointsurv.spec.model import DAYS_IN, Specification, label

_GENOTYPE = re.compile(r"(([a-z])/?\2)+", re.IGNORECASE)
_FOR_DATES = 'Dates need a column and a unit, such as origin="birth" and time_unit="years".'


def is_text(values: Values) -> bool:
    return isinstance(values, pd.Categorical)


def _is_date(values: Values) -> bool:
    return bool(values.dtype.kind == "M")


def _level_numbers(text: pd.Categorical) -> Floats:
    """Each level as a number, or NaN if it is not a finite one."""
    levels = np.array([label(level) for level in text.categories], dtype=object)
    numbers = np.asarray(pd.to_numeric(levels, errors="coerce"), dtype=float)
    finite = np.isfinite(numbers)
    numbers[finite] = levels[finite].astype(float)  # Correctly rounded.
    numbers[~finite] = np.nan
    return numbers


def _examples(text: pd.Categorical, rows: Mask) -> str:
    return listing(repr(str(level)) for level in text[rows].unique())


def _refuse_near_twins(name: str, text: pd.Categorical) -> None:
    """Levels such as Male and male are usually one, though genotypes AA and Aa are not."""
    first: dict[str, str] = {}
    for level in text.categories[: limits.LEVELS]:
        plain = " ".join(spelling(level).split()).rstrip(".")
        twin = first.setdefault(plain if _GENOTYPE.fullmatch(plain) else plain.casefold(), level)
        if twin != level:
            raise DataError(
                f"'{name}' has both {twin!a} and {level!a}. If they are the same, correct the "
                "column; if not, rename one, or make the column categorical."
            )


class CheckedColumns:
    """A table whose rows belong to subjects, so that refusals can name them."""

    def __init__(self, table: UserTable, spec: Specification, noun: str) -> None:
        self.table = table
        self.spec = spec
        self.noun = noun

    @cached_property
    def ids(self) -> "pd.Index[Any]":
        return self.table.ids(self.spec.id_column)

    def refuse(self, bad: Mask, problem: str, remedy: str = "") -> None:
        if bad.any():
            raise refusal(problem, self.ids[bad], self.noun, remedy)

    def __getitem__(self, name: str) -> Values:
        values = self.table[name]
        if values.dtype.kind == "f":
            self.refuse(np.isinf(values), f"'{name}' is infinite")
            return rounding.as_typed(values)
        return values

    def as_numbers(self, name: str, values: Values, remedy: str = "") -> Floats:
        """Values that must be numbers or missing. Text that spells a number will do."""
        if is_text(values):
            levels = _level_numbers(values)
            # Stata's encode gives codes to numbers that were text, and those are then the labels.
            if np.isnan(levels).any() and (codes := self.table.level_codes(name)):
                levels = np.array([codes[level] for level in values.categories])
            numbers = np.append(levels, np.nan)[values.codes]
            bad = np.isnan(numbers) & (values.codes >= 0)
            self.refuse(bad, f"'{name}' must be a number but is {_examples(values, bad)}", remedy)
            return np.asarray(numbers)
        if values.dtype.kind != "f":
            raise DataError(f"'{name}' must be a number, not a date or a duration.")
        return np.asarray(values)

    def value(self, text: str) -> Values:
        """An expression's value in each row. It is missing wherever one of its columns is."""
        if (name := shown(text)) in expressions.variables(text):
            return self[name]
        inputs = {name: self[name] for name in expressions.variables(text)}
        # Labelled numbers are their numbers in `status == 1`, and their labels in `== "dead"`.
        labelled = [] if {"'", '"'} & set(text) else filter(self.table.level_codes, inputs)
        for name in [*expressions.numeric_variables(text), *labelled]:
            if is_text(inputs[name]):
                inputs[name] = self.as_numbers(name, inputs[name])
        values = expressions.evaluate(text, inputs.__getitem__)
        if is_text(values):
            return values
        if np.ndim(values) > 1:
            raise ModelError(f"'{text}' must give one value for each row.")
        values = np.broadcast_to(values, len(self.table))
        missing = np.zeros(len(values), dtype=bool)
        for column in inputs.values():
            missing |= pd.isna(column)
        if values.dtype.kind in "OU":
            return pd.Categorical(np.where(missing, np.array(None), values))
        if values.dtype.kind in "mM":
            return values
        self.refuse(~np.isfinite(values) & ~missing, f"'{text}' is not a finite number")
        return np.where(missing, np.nan, values)

    def numbers(self, text: str) -> Floats:
        """An expression's value, which must be a number or missing."""
        return self.as_numbers(shown(text), self.value(text))

    def dates_or_numbers(self, text: str) -> Values:
        """An expression's value as dates or numbers, with durations in the model's unit."""
        values = self.value(text)
        unit = self.spec.time_unit
        if is_text(values) and (unit is None or np.isfinite(_level_numbers(values)).mean() > 0.5):
            looks_dated = any(sum(map(str(v).count, "-/.")) == 2 for v in values.categories[:5])
            values = self.as_numbers(shown(text), values, _FOR_DATES * looks_dated)
        if unit and shown(text) == self.spec.origin and values.dtype.kind == "f":
            raise DataError(
                f"The origin '{shown(text)}' holds plain numbers, which cannot be put in {unit}. "
                "Store them as dates, or leave time_unit= out to keep their own unit."
            )
        if not is_text(values):
            return self._in_units(text, values)
        # Any other way to write a date leaves the order of day and month in doubt.
        levels = values.categories.astype(str)
        parsed = pd.to_datetime(levels, format="ISO8601", errors="coerce", utc=True)
        dates = np.append(parsed.tz_localize(None).to_numpy("M8[us]"), np.datetime64("NaT", "us"))
        bad = np.isnat(dates[values.codes]) & (values.codes >= 0)
        self.refuse(
            bad,
            f"'{shown(text)}' must be a date like 2020-12-31 but is {_examples(values, bad)}",
            'Convert it, or read its file with a format such as date_format="%d/%m/%Y".',
        )
        return dates[values.codes]

    def _in_units(self, text: str, values: Values) -> Values:
        if values.dtype.kind != "m":
            return values
        if self.spec.time_unit is None:
            raise DataError(f"'{shown(text)}' needs a unit, such as time_unit=\"years\".")
        return values / np.timedelta64(1, "D") / DAYS_IN[self.spec.time_unit]

    def times(self, text: str, origins: Values | None) -> Floats:
        """A time in each row, measured from that row's own origin if there is one."""
        values = self.dates_or_numbers(text)
        if pd.isna(values).all():  # A column with no values has no type to go by.
            return np.full(len(values), np.nan)
        if _is_date(values) != (origins is not None and _is_date(origins)):
            raise DataError(
                f"'{shown(text)}' and the origin must both be dates or both be numbers. "
                + _FOR_DATES
            )
        since = values if origins is None else self._in_units(text, values - origins)
        return rounding.as_intended(np.asarray(since))

    def statuses(self, text: str) -> tuple[Ints, list[str]]:
        """Each row's place among the statuses, or -1 where it is missing, and their labels."""
        values = self.value(text)
        if values.dtype.kind in "mM":
            raise DataError(f"The status '{shown(text)}' is a date or a duration.")
        codes, found = pd.factorize(values, sort=True)
        labels = self._as_the_model_names(shown(text), [label(value) for value in found])
        if is_text(values) and not values.ordered:
            _refuse_near_twins(shown(text), values)
            numbers = _level_numbers(values)[values.categories.get_indexer(found)]
            labels = [a if np.isnan(b) else label(b) for a, b in zip(labels, numbers, strict=True)]
            known = np.isin(labels, [self.spec.censored_label, *self.spec.named_statuses])
            if np.any(~np.isnan(numbers) & ~known):
                stray = np.append(np.isnan(numbers) & ~known, False)[codes]
                self.refuse(
                    stray,
                    f"'{shown(text)}' is a number for some causes but {_examples(values, stray)}",
                    "Correct it, or make the column categorical if each of these is a cause.",
                )
        return np.asarray(codes), labels

    def _as_the_model_names(self, name: str, statuses: list[str]) -> list[str]:
        """A status with value labels goes by its numbers, wherever the model does."""
        numbers = {level: label(code) for level, code in self.table.level_codes(name).items()}
        censored = self.spec.censored_label
        histories = self.spec.histories
        if numbers.keys() >= set(statuses) and (histories.states or histories.recorded):
            named = [censored, *self.spec.named_statuses]
            by_number = {s: numbers[s] for s in statuses if s not in named and numbers[s] in named}
            if histories.states or numbers.keys() & set(named[1:]):
                return [by_number.get(s, s) for s in statuses]
        if censored in numbers or censored not in numbers.values():
            return statuses
        # With 0 for dead and 1 for alive, the default would invert the events.
        unharmed = {numbers[level] for level in numbers if re.search("(?i)alive|censor", level)}
        if self.spec.censored is None and unharmed - {censored}:
            return statuses
        by_label = any(cause in numbers for cause in self.spec.named_causes)
        return [s if by_label and numbers[s] != censored else numbers[s] for s in statuses]

    def covariate(self, name: str) -> Values:
        values = self[name]
        if values.dtype.kind in "Mm":
            raise DataError(f"The covariate '{name}' is a date or duration. Make it a number.")
        if is_text(values) and not values.ordered and name in self.spec.numeric_covariates:
            return self.as_numbers(name, values)
        if is_text(values) and not values.ordered:
            _refuse_near_twins(name, values)
        return values


def shown(text: str) -> str:
    """An expression as a message shows it."""
    return expressions.dotted_name(expressions.parse(text)) or text
