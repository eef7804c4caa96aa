"""A table of results as a file, of the kind that its ending says. Text stays text in each."""

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.errors import ModelError, optional
from jointsurv.io.endings import kind_of
from jointsurv.io.files import PathLike, replacing

# A spreadsheet runs a cell that starts like this, unless the cell is just a signed number, perhaps
# with its interval.
_SIGNED = r"[+-]?\d+(\.\d+)?(e[+-]\d+)?"
_FORMULA = re.compile(
    rf"(?!{_SIGNED}( \({_SIGNED} to {_SIGNED}\)| \(fixed\))?\Z)(\s*[=+\-@]|[\t\r])"
)
# Entities, as not every dialect lets a backslash escape these.
_MARKDOWN = str.maketrans(
    {letter: f"\\{letter}" for letter in "\\`*_[]|"}
    | {letter: f"&#{ord(letter)};" for letter in "&<>$~^@{}"}
)
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_SHEET_ROWS = 2**20 - 1


def number(value: float, digits: int = 4) -> str:
    """To so many significant digits, but with every digit of a whole part up to millions."""
    if np.isnan(value):
        return ""
    text = f"{value:#.{digits}g}".rstrip(".")
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e7 else text.replace(".e", "e")


def p_value(value: float) -> str:
    return "" if np.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def printable(label: Any) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in str(label))


def _shown(name: Any, column: "pd.Series[Any]") -> list[str]:
    values = column.dropna()
    if column.dtype.kind != "f":
        return ["" if pd.isna(value) else printable(value) for value in column]
    if str(name).endswith("p_value"):
        return [p_value(value) for value in column.astype(float)]
    # Times and cut-offs are as the user typed them.
    are_round = np.array_equal(values, values.round(3))
    return [
        f"{value:.15g}" if are_round and value == value else number(value, 3)
        for value in column.astype(float)
    ]


def _as_text(table: pd.DataFrame, n_labels: int) -> list[list[str]]:
    """The heading and the rows. An outer label of the index is shown only where it changes."""
    columns = [[printable(name), *_shown(name, column)] for name, column in table.items()]
    if n_labels > 1:
        outer = columns[0]
        outer[2:] = [label * (label != above) for above, label in pairwise(outer[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def _markdown(rows: list[list[str]], left: list[bool]) -> str:
    # No tag starts with a digit, so a small p-value can stay readable.
    cells = [
        [re.sub(r"&#60;(?=0\.\d+$)", "<", c.translate(_MARKDOWN)) for c in row] for row in rows
    ]
    cells.insert(1, [":---" if is_left else "---:" for is_left in left])
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def _latex(rows: list[list[str]], left: list[bool]) -> str:
    def cell(text: str) -> str:
        return re.sub(r"(^|[( ])-(?=\d)", r"\1$-$", text.translate(_LATEX)).replace("--", "-{}-")

    heading, *body = (" & ".join(map(cell, row)) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{{''.join('l' if is_left else 'r' for is_left in left)}}}"
    return "\n".join([opening, r"\hline", heading, r"\hline", *body, r"\hline", "\\end{tabular}\n"])


def _html(rows: list[list[str]], left: list[bool]) -> str:
    """In ASCII, so that it reads the same inside a page of any encoding."""
    text = pd.DataFrame(rows[1:], columns=rows[0]).to_html(index=False, border=0, justify="left")
    return text.encode("ascii", "xmlcharrefreplace").decode() + "\n"


_DOCUMENTS: dict[str, Callable[[list[list[str]], list[bool]], str]] = {
    "markdown": _markdown,
    "latex": _latex,
    "html": _html,
}


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    safe = table.rename(columns=_inert)
    for place, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "OU" and any(_inert(v) is not v for v in column.unique()):
            safe.isetitem(place, column.astype(object).map(_inert).to_numpy())
    return safe


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    if len(table) > _SHEET_ROWS:
        raise ModelError(
            f"A sheet holds {_SHEET_ROWS:,} rows. Write this table as .csv or .parquet."
        )
    optional("openpyxl", "files")
    table = table.rename(columns=printable).map(lambda v: printable(v) if isinstance(v, str) else v)
    with pd.ExcelWriter(path, engine="openpyxl") as workbook:
        table.to_excel(workbook, sheet_name="Results", index=False, freeze_panes=(1, 0))
        sheet = workbook.sheets["Results"]
        for column in sheet.columns:
            texts = [cell for cell in column if isinstance(cell.value, str)]
            for cell in texts:
                cell.data_type = "s"  # Not a formula or an error, however it starts.
            width = max(len(cell.value) for cell in texts)
            sheet.column_dimensions[column[0].column_letter].width = min(max(width + 2, 10), 60)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=not any(table.index.names))


def write_delimited(table: pd.DataFrame, target: Any, separator: str = ",") -> None:
    _spreadsheet_safe(_flat(table)).to_csv(target, index=False, sep=separator, lineterminator="\n")


def format_table(table: pd.DataFrame, kind: str = "markdown") -> str:
    """A table as `"markdown"`, `"latex"` or `"html"`: the text that `write_table` would write."""
    if kind not in _DOCUMENTS:
        raise ModelError(f"kind must be one of {', '.join(_DOCUMENTS)}, not {kind!r}.")
    flat = _flat(table)
    rows = _as_text(flat, flat.shape[1] - table.shape[1])
    return _DOCUMENTS[kind](rows, [dtype.kind not in "iuf" for dtype in flat.dtypes])


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write any table of results, atomically. A named index is kept.

    `.md`, `.tex` and `.html` hold a table to put in a document, with numbers rounded to three
    digits. `.xlsx`, `.csv`, `.tsv` and `.parquet` keep every digit. No label becomes markup or a
    formula: in `.csv` and `.tsv`, one that a spreadsheet would run gains a leading apostrophe.
    """
    kind = kind_of(path)
    with replacing(path) as temporary:
        if kind in _DOCUMENTS:
            temporary.write_text(format_table(table, kind), encoding="utf-8")
        elif kind == "excel":
            _write_workbook(_flat(table), temporary)
        elif kind == "parquet":
            optional("pyarrow", "files")
            _flat(table).to_parquet(temporary, index=False)
        else:
            write_delimited(table, temporary, "," if kind == "csv" else "\t")
