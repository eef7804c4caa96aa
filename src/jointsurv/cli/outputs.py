"""Writing a table of results, or a figure, to stdout or a file."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointsurv.cli.paths import Output
from jointsurv.io.endings import ENDINGS, kind_of

if TYPE_CHECKING:
    import pandas as pd

_FIGURES = (".png", ".pdf", ".svg", ".tif", ".tiff", ".jpg")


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


def _figure_path(path: str) -> Output:
    if Path(path).suffix.lower() not in _FIGURES:
        raise ArgumentTypeError(f"a figure's name must end in one of {', '.join(_FIGURES)}")
    if not find_spec("matplotlib"):
        raise ArgumentTypeError("This needs matplotlib. Run: pip install 'jointsurv[plots]'")
    return Output(path)


def add_figure_flag(parser: ArgumentParser, *flags: str, help: str, required: bool = False) -> None:
    """A file for `write_figure`."""
    shown = f"{help} ({', '.join(_FIGURES)})"
    parser.add_argument(*flags, type=_figure_path, required=required, metavar="FILE", help=shown)


def write_figure(draw: Callable[[], Any], path: str) -> None:
    """Write the figure of the axes that `draw` returns, with no need of a screen."""
    from jointsurv.errors import optional
    from jointsurv.io.files import replacing

    optional("matplotlib", "plots").use("agg")
    figure = draw().figure
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=300)
    optional("matplotlib.pyplot", "plots").close(figure)
