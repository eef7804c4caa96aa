"""Writing a table of results to stdout or a file."""

from __future__ import annotations

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointsurv.cli.paths import Output

if TYPE_CHECKING:
    import pandas as pd

_PARQUET = (".parquet", ".pq")
# A spreadsheet runs a cell that starts like this, unless the cell is just a signed number.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def table_path(path: str) -> Output:
    """An argparse type for a file that `write_table` can write."""
    ending = Path(path).suffix.lower()
    if ending not in (*_PARQUET, ".csv", ".tsv", ".txt", ".gz", ""):
        raise ArgumentTypeError(f"cannot write a {ending} file; use .csv, .tsv or .parquet")
    if ending in _PARQUET and not find_spec("pyarrow"):
        raise ArgumentTypeError("Parquet needs pyarrow. Run: pip install 'jointsurv[files]'")
    return Output(path)


def add_output_flag(parser: ArgumentParser, help: str = "write to this file, not stdout") -> None:
    """--output, for `write_table`."""
    parser.add_argument(
        "-o", "--output", type=table_path, metavar="FILE", help=f"{help} (.csv, .tsv or .parquet)"
    )


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    safe = table.rename(columns=_inert)
    for place, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "OU" and any(_inert(v) is not v for v in column.unique()):
            safe.isetitem(place, column.astype(object).map(_inert).to_numpy())
    return safe


def write_table(table: pd.DataFrame, path: str | None = None) -> None:
    """Write CSV to stdout, or a file of the kind that its ending says. A named index is kept."""
    from jointsurv.errors import optional
    from jointsurv.io.files import replacing

    table = table.reset_index(drop=not any(table.index.names))
    if path is None:
        _spreadsheet_safe(table).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    name = Path(path).name.lower()
    with replacing(path) as temporary:
        if name.endswith(_PARQUET):
            optional("pyarrow", "files")
            table.to_parquet(temporary, index=False)
        else:
            _spreadsheet_safe(table).to_csv(
                temporary, index=False, sep="\t" if name.endswith((".tsv", ".tsv.gz")) else ","
            )
