"""Ids that a file holds as text, which become numbers only if no two would be merged."""

import re
from decimal import Decimal

import numpy as np

from jointsurv.arrays import Ints
from jointsurv.errors import DataError

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})(\.0+)?", re.ASCII)
# R writes 100000 as 1e+05, and loses no digit of a number below 1e15.
_FROM_R = re.compile(r"-?[1-9]([.,]\d+)?e\+(0\d|1[0-4])", re.ASCII)
# A spreadsheet saves a long number as it shows it, with six digits at most.
_ROUNDED = re.compile(r"[1-9][.,]\d+[eE]\+(1[1-9]|[2-9]\d)", re.ASCII)
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def _from_r(cell: str) -> str | None:
    if not _FROM_R.fullmatch(cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return str(int(number)) if number == int(number) else None


def whole_ids(name: str, cells: list[str]) -> Ints | None:
    """Distinct cells as whole numbers, or None if they must stay text."""
    powers = {cell: _from_r(cell) or cell for cell in cells if "+" in cell}
    if rounded := next(filter(_ROUNDED.fullmatch, powers.values()), None):
        raise DataError(
            f"The column '{name}' holds the id {rounded}, which has been rounded, so that subjects "
            "may be merged. Export the ids again, as text or with all their digits."
        )
    written_out = [powers.get(cell, cell) for cell in cells] if powers else cells
    if all(map(_WHOLE.fullmatch, written_out)):
        return np.array([int(cell.partition(".")[0]) for cell in written_out], dtype=np.int64)
    if total := next(filter(_SUMMARY.fullmatch, cells), None):
        raise DataError(f"The column '{name}' holds '{total}'. Remove that row.")
    return None
