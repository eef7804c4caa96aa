"""What a column of text cells holds: numbers, dates, ids or words, some of them missing."""

import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import DataError, ModelError, listing

# Spellings of missing, in lower case. The second kind are as likely to be levels, among words.
_MISSING = frozenset(["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "."])
_MISSING_NUMBER = frozenset(["none", "missing", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"])
_BOOLEANS = {"false": 0.0, "true": 1.0}
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_THOUSANDS = {".": "," + _SPACERS, ",": "." + _SPACERS}
_NUMBER = {
    mark: re.compile(
        rf"[+\-\N{{MINUS SIGN}}]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, thousands in _THOUSANDS.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "\N{MINUS SIGN}": "-"} | dict.fromkeys(thousands))
    for mark, thousands in _THOUSANDS.items()
}
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(\.0+)?", re.ASCII)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}([-/])\d\d\1\d\d([T ]\d.*)?")


def marks_of(cell: str) -> list[str]:
    """The decimal marks under which a cell is a number."""
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cells allow only that one and none allows only the other."""
    found = {marks[0] for cell in set(cells) if len(marks := marks_of(cell.strip())) == 1}
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Conventions:
    """How a file spells its values. `read_table` documents each."""

    labels: Collection[str]
    decimal: str | None
    missing: Collection[str]
    not_missing: Collection[str]
    date_format: str | None
    # These settle numbers such as 1,234 and 1.234, which fit either mark.
    usual_mark: str | None = None  # The one that the file's other numbers have.
    doubts_points: bool = False

    def __post_init__(self) -> None:
        for name in ("labels", "missing", "not_missing"):
            given = getattr(self, name)
            listed = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, frozenset(map(str, listed)))
        if self.decimal not in (None, *_NUMBER):
            raise ModelError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")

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

    def is_spelt(self, cell: str, spellings: Collection[str] = _MISSING | _MISSING_NUMBER) -> bool:
        """Whether a cell is a usual spelling of missing."""
        return cell.lower() in spellings and cell not in self.not_missing

    def without_codes(self, values: Any) -> Any:
        """Numbers, with the user's codes for missing replaced."""
        return np.where(np.isin(values, self.codes), np.nan, values) if self.codes else values

    def _numbers(self, name: str, cells: list[str]) -> Any:
        allowed = [self.decimal] if self.decimal else _NUMBER
        marks = [mark for mark in allowed if all(map(_NUMBER[mark].fullmatch, cells))]
        if not marks:
            return None
        if len(marks) > 1 and not self.usual_mark:
            for cell in cells:
                if "," in cell or (self.doubts_points and "." in cell):
                    raise DataError(
                        f"The column '{name}' holds {cell}, in which the mark could be for "
                        'decimals or for thousands. Name the decimal mark: decimal="," or '
                        'decimal=".".'
                    )
        plain = _PLAIN[self.usual_mark if self.usual_mark in marks else marks[0]]
        return self.without_codes(np.array([float(cell.translate(plain)) for cell in cells]))

    def _dates(self, cells: list[str]) -> Any:
        is_iso = all(map(_ISO_DATE.fullmatch, cells))
        if not (form := "ISO8601" if is_iso else self.date_format):
            return None
        try:
            dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise ModelError(f"The date format '{form}' is not valid: {error}") from None
        return None if dates.hasnans else dates.tz_localize(None).to_numpy("M8[us]")

    def _typed(self, name: str, cells: list[str]) -> Any:
        """The cells, of which none is missing, as an array. None if they are words."""
        if name in self.labels:
            if not all(map(_WHOLE.fullmatch, cells)):
                if total := next(filter(_SUMMARY.fullmatch, cells), None):
                    raise DataError(f"The column '{name}' holds '{total}'. Remove that row.")
                return None
            return np.array([int(cell.partition(".")[0]) for cell in cells], dtype=np.int64)
        if all(cell.lower() in _BOOLEANS for cell in cells):
            return np.array([_BOOLEANS[cell.lower()] for cell in cells])
        numbers = self._numbers(name, cells)
        return self._dates(cells) if numbers is None else numbers

    def _missing_among_words(self, name: str, cells: Sequence[str]) -> set[str]:
        spelt = sorted({cell for cell in cells if cell not in self.missing and self.is_spelt(cell)})
        missing = [cell for cell in spelt if self.is_spelt(cell, _MISSING)]
        kept = [cell for cell in spelt if cell not in missing]
        for found, reading, other, argument in (
            (missing, "missing", "a level", "not_missing"),
            (kept, "a level", "missing", "missing"),
        ):
            if found:
                warnings.warn(
                    f"The text column '{name}' holds {listing(map(repr, found))}, which is read as "
                    f'{reading}. If it is {other}, pass {argument}="{found[0]}".',
                    stacklevel=1,
                )
        return set(missing)

    def column(self, name: str, text: Any) -> Any:
        """A column's values, from its cells. Each distinct cell is read once."""
        codes, distinct = pd.factorize(np.asarray(text, dtype=object))
        cells = [cell.strip() for cell in distinct]
        blank = {"", *(() if name in self.labels else self.missing)}
        given = np.array([cell not in blank for cell in cells], dtype=bool)
        present = given & np.array([not self.is_spelt(cell) for cell in cells], dtype=bool)
        spellings = np.array(cells, dtype=object)
        values = self._typed(name, spellings[present].tolist())
        if values is None:
            missing = self._missing_among_words(name, cells)
            present = given & np.array([cell not in missing for cell in cells], dtype=bool)
            values = spellings[present]
        places = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[codes]
        return pd.api.extensions.take(values, places, allow_fill=True)
