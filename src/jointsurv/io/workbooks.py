"""Excel workbooks."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import optional
from jointsurv.io import headers
from jointsurv.io.cells import Conventions
from jointsurv.io.found import Found, Wanted, choose_columns, choose_sheet

ENGINES: dict[str, Any] = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd"}


def _as_text(cell: Any) -> str:
    return "" if pd.isna(cell) else str(cell)


def _cells(path: Path, sheet: str | None, expected: Collection[str]) -> pd.DataFrame:
    engine = ENGINES[path.suffix.lower()]
    optional(engine, "files")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles, which are not read.
        with pd.ExcelFile(path, engine) as book:
            names = [str(name) for name in book.sheet_names]
            tops = {
                name: pd.read_excel(book, name, header=None, nrows=headers.FIRST_ROWS).map(_as_text)
                for name in (names if sheet is None else ())
            }
            named = [n for n, top in tops.items() if headers.matches(top.to_numpy().flat, expected)]
            likely = named or [name for name, top in tops.items() if len(top)]
            sheet = choose_sheet(names, likely, sheet, "sheet")
            return pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)


def read_workbook(path: Path, wanted: Wanted, conventions: Conventions, sheet: str | None) -> Found:
    cells = _cells(path, sheet, conventions.expected(wanted))
    text = cells.map(_as_text)
    rows = text.to_numpy().tolist()
    header = headers.find_header(rows, conventions.expected(wanted))
    names = headers.names_in(rows[header])
    places = choose_columns(names, wanted)
    body = [k for k in range(header + 1, len(rows)) if headers.extent(rows[k])]
    typed_as_text = {
        name: [cell for cell in cells[place].iloc[body[:1000]] if isinstance(cell, str)]
        for place, name in enumerate(names)
    }
    conventions = conventions.in_view_of(typed_as_text, None if wanted is None else places)

    def values(name: str, place: int) -> Any:
        stored = cells[place].to_numpy()[body]
        written = text[place].to_numpy()[body]
        is_number = np.array([type(cell) in (int, float) for cell in stored], dtype=bool)
        if name in conventions.labels or not is_number.any():
            return conventions.column(name, written)
        # The decimal mark applies only to the cells that hold text.
        rest = conventions.column(name, np.where(is_number, "", written))
        if rest.dtype.kind != "f":
            return np.where(written == "", np.nan, written)
        return conventions.without_codes(np.where(is_number, stored, rest).astype(float))

    return Found(names, {name: values(name, place) for name, place in places.items()})
