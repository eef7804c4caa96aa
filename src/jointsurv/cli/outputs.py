"""Writing a table of results to stdout or a file."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError
from importlib.util import find_spec
from typing import TYPE_CHECKING

from jointsurv.cli.paths import Output
from jointsurv.io.endings import ENDINGS, kind_of

if TYPE_CHECKING:
    import pandas as pd


def table_path(path: str) -> Output:
    """An argparse type for a file that `write_table` can write."""
    try:
        kind = kind_of(path)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    library = {"parquet": "pyarrow", "excel": "openpyxl"}.get(kind)
    if library and not find_spec(library):
        raise ArgumentTypeError(f"This needs {library}. Run: pip install 'jointsurv[files]'")
    return Output(path)


def add_output_flag(parser: ArgumentParser, help: str = "write to this file, not stdout") -> None:
    """--output, for `write_table`."""
    parser.add_argument(
        "-o", "--output", type=table_path, metavar="FILE", help=f"{help} ({ENDINGS})"
    )


def write_table(table: pd.DataFrame, path: str | None = None) -> None:
    """Write CSV to stdout, or a file of the kind that its ending says."""
    from jointsurv.io import writers

    if path is None:
        writers.write_delimited(table, sys.stdout)
    else:
        writers.write_table(table, path)
