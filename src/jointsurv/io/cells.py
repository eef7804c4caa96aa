"""What a column of text cells holds: numbers, dates, ids or words, some of them missing."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Mask
from jointsurv.errors import ModelError, listing
from jointsurv.io.ids import whole_ids
from jointsurv.io.numbers import DecimalMark, possible_marks

# Spellings of missing, in lower case. The second kind are as likely to be levels, among words.
_MISSING = frozenset(["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "."])
_MISSING |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # A spreadsheet's errors.
_MISSING_NUMBER = frozenset(["none", "missing", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"])
_ANY_MISSING = _MISSING | _MISSING_NUMBER
_BOOLEANS = {"false": 0.0, "true": 1.0}
_ISO_DATE = re.compile(r"\d{4}([-/])\d\d\1\d\d([T ]\d.*)?")
# A month's name leaves no doubt. Stata and SAS write 31jan2020.
_NAMED_MONTH = re.compile(r"\d\d?([- ]?)[A-Za-z]{3}\1\d{4}")


def is_word(cell: str) -> bool:
    """Whether a cell could name a column, as a number, a date or a gap could not."""
    return not (possible_marks([cell]) or _ISO_DATE.fullmatch(cell) or cell.lower() in _MISSING)


def _outside(gaps: set[str], cells: list[str]) -> Mask:
    return np.array([cell not in gaps for cell in cells], dtype=bool)


def warn_of_gaps(holder: str, gaps: dict[str, str], kept: dict[str, str], kind: str) -> None:
    """Say how values that may stand for missing were read. Each maps to how it is shown."""
    for found, reading, other, argument in (
        (gaps, "missing", kind, "not_missing"),
        (kept, kind, "missing", "missing"),
    ):
        if found:
            warnings.warn(
                f"{holder} holds {listing(found.values())}, which is read as {reading}. If it is "
                f'{other}, pass {argument}="{next(iter(found))}".',
                stacklevel=1,
            )


@dataclass(frozen=True)
class Conventions:
    """How a file spells its values. `read_table` documents each."""

    labels: Collection[str]
    decimal: DecimalMark
    missing: Collection[str]
    not_missing: Collection[str]
    date_format: str | None

    def __post_init__(self) -> None:
        for name in ("labels", "missing", "not_missing"):
            given = getattr(self, name)
            listed = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, frozenset(map(str, listed)))

    @property
    def gaps(self) -> set[str]:
        """The commonest cells that are missing among numbers, for a parser to pass over."""
        return {"", "NA", "N/A", "NaN", "nan", "NULL", "."} - set(self.not_missing)

    @property
    def codes(self) -> list[float]:
        """The numbers that the user says are missing, however they are written."""
        return [
            float(c.replace(",", ".")) for c in self.missing if re.fullmatch(r"-?\d+([.,]\d+)?", c)
        ]

    def expected(self, wanted: Collection[str] | None) -> list[str]:
        """The names by which to know the header."""
        return [*(wanted or ()), *self.labels]

    def _present(self, cells: Collection[str]) -> set[str]:
        stripped = {cell.strip() for cell in cells} - {"", *self.missing}
        return {cell for cell in stripped if cell.lower() not in _ANY_MISSING}

    def looks_numeric(self, name: str, sample: Sequence[str]) -> bool:
        return name not in self.labels and bool(possible_marks(self._present(sample[:20])))

    def in_view_of(
        self,
        samples: Mapping[str, Collection[str]],
        used: Collection[str] | None,
        delimiter: str = "",
    ) -> "Conventions":
        """With the decimal marks that a file's columns show, given their first cells."""
        shown = {
            name: marks[0]
            for name, cells in samples.items()
            if name not in self.labels and len(marks := possible_marks(self._present(cells))) == 1
        }
        decimal = replace(
            self.decimal,
            shown={mark for name, mark in shown.items() if used is None or name in used},
            shown_elsewhere=set(shown.values()),
            all_read=used is None,
            semicolons=delimiter == ";",
        )
        return replace(self, decimal=decimal)

    def without_codes(self, values: Any) -> Any:
        """Numbers, with the user's codes for missing replaced."""
        return np.where(self._is_code(values), np.nan, values) if self.codes else values

    def _is_code(self, values: Any) -> Any:
        # 99.9 in single precision is another number than 99.9, even once it has been widened.
        with np.errstate(over="ignore"):
            single = [float(np.float32(code)) for code in self.codes if not code.is_integer()]
        return np.isin(values, [*self.codes, *single])

    def stored(self, name: str, column: "pd.Series[Any]") -> "pd.Series[Any]":
        """A column that its file gives a type, with the user's gaps and dates made so."""
        if name in self.labels:
            return column
        if column.dtype.kind in "iuf" and self.codes:
            return column.mask(self._is_code(column.to_numpy(dtype=float, na_value=np.nan)))
        if column.dtype.kind == "O" and self.missing:
            column = column.mask(column.isin([*self.missing, *self.codes]))
        if self.date_format and pd.api.types.infer_dtype(column) == "string":
            places, distinct = pd.factorize(column.mask(column == ""))
            if (dates := self._dates(list(distinct))) is not None:
                return pd.Series(pd.api.extensions.take(dates, places, allow_fill=True))
        return column

    def _dates(self, cells: list[str]) -> Any:
        form = self.date_format
        if all(map(_ISO_DATE.fullmatch, cells)):
            form = "ISO8601"
        elif not form and all(map(_NAMED_MONTH.fullmatch, cells)):
            form = "%d%b%Y"
            cells = [re.sub("[- ]", "", cell) for cell in cells]
        if not form:
            return None
        try:
            dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise ModelError(f"The date format '{form}' is not valid: {error}") from None
        return None if dates.hasnans else dates.tz_localize(None).to_numpy("M8[us]")

    def _typed(self, name: str, cells: list[str]) -> Any:
        """The cells, of which none is missing, as an array. None if they are words."""
        if name in self.labels:
            return whole_ids(name, cells)
        if all(cell.lower() in _BOOLEANS for cell in cells):
            return np.array([_BOOLEANS[cell.lower()] for cell in cells])
        numbers = self.decimal.numbers(name, cells)
        return self._dates(cells) if numbers is None else self.without_codes(numbers)

    def _missing_among_words(self, name: str, spelt: Collection[str]) -> set[str]:
        missing = [cell for cell in sorted(spelt) if cell.lower() in _MISSING]
        kept = [cell for cell in sorted(spelt) if cell not in missing]
        holder = f"The text column '{name}'"
        warn_of_gaps(holder, {c: repr(c) for c in missing}, {c: repr(c) for c in kept}, "a level")
        return set(missing)

    def column(self, name: str, text: Any) -> Any:
        """A column's values, from its cells. Each distinct cell is read once."""
        codes, distinct = pd.factorize(np.asarray(text, dtype=object))
        cells = [cell.strip() for cell in distinct]
        blank = {"", *(() if name in self.labels else self.missing)}
        spelt = {cell for cell in cells if cell.lower() in _ANY_MISSING} - blank
        spelt -= set(self.not_missing)
        spellings = np.array(cells, dtype=object)
        present = _outside(blank | spelt, cells)
        values = self._typed(name, spellings[present].tolist())
        if values is None:
            missing = self._missing_among_words(name, spelt)
            present = _outside(blank | missing, cells)
            values = spellings[present]
        places = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[codes]
        return pd.api.extensions.take(values, places, allow_fill=True)
