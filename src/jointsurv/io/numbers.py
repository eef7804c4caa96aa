"""Numbers written as text, with either decimal mark and any thousands separator."""

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.errors import DataError, ModelError

_OTHER = {".": ",", ",": "."}
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_NUMBER = {
    mark: re.compile(
        rf"[+\-\N{{MINUS SIGN}}]?(?=[{mark}]?\d)"
        rf"(\d*|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "\N{MINUS SIGN}": "-"} | dict.fromkeys(other + _SPACERS))
    for mark, other in _OTHER.items()
}


def possible_marks(cells: Collection[str]) -> list[str]:
    """The decimal marks under which all the cells are numbers."""
    return [mark for mark, number in _NUMBER.items() if all(map(number.fullmatch, cells))]


@dataclass(frozen=True)
class DecimalMark:
    """What is known of a file's mark. It matters only for numbers such as 1,234 and 1.234."""

    given: str | None = None
    # Marks that whole columns of numbers show: those being read, and those passed over.
    shown: Collection[str] = ()
    shown_elsewhere: Collection[str] = ()
    all_read: bool = False  # If so, a column that shows a mark may be one that no one will use.
    semicolons: bool = False  # They go with decimal commas often enough to put 1.234 in doubt.

    def __post_init__(self) -> None:
        if self.given not in (None, *_NUMBER):
            raise ModelError(f"The decimal mark must be '.' or ',', not {self.given!r}.")

    def is_surely(self, mark: str) -> bool:
        """Whether a number that fits both marks, and has this one, has it for decimals."""
        if self.given:
            return mark == self.given
        if mark == "." and not self.semicolons:
            return set(self.shown) != {","}
        return set(self.shown or self.shown_elsewhere) == {mark}

    def _settled(self, name: str, cells: list[str]) -> str:
        """The mark of a column that fits both. One that is passed over never makes it thousands."""
        cell = next((cell for cell in cells if "." in cell or "," in cell), ".")
        written = "." if "." in cell else ","
        other = _OTHER[written]
        is_mixed = any(other in cell for cell in cells)
        if cell == "." or (self.is_surely(written) and not is_mixed):
            return written
        if set(self.shown) == {"."} and not self.semicolons:
            return "."
        problem = (
            f"The column '{name}' holds {cell}, in which the mark could be for decimals or for "
            "thousands."
        )
        if set(self.shown) != {other} or is_mixed or not (self.semicolons or self.all_read):
            raise DataError(f'{problem} Name the decimal mark: decimal="," or decimal=".".')
        mark = other if self.semicolons else written
        warnings.warn(
            f"{problem} It is read as {cell.translate(_PLAIN[mark])}. If that is wrong, pass "
            f'decimal="{_OTHER[mark]}".',
            stacklevel=1,
        )
        return mark

    def numbers(self, name: str, cells: list[str]) -> Floats | None:
        """A column's cells as numbers, or None if any is not one."""
        marks = [mark for mark in possible_marks(cells) if self.given in (None, mark)]
        if not marks:
            return None
        plain = _PLAIN[marks[0] if len(marks) == 1 else self._settled(name, cells)]
        return np.array([float(cell.translate(plain)) for cell in cells])
