"""The flags that name tables and stored fits, and reading what they name."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jointsurv.cli.paths import Input

if TYPE_CHECKING:
    import pandas as pd

    from jointsurv.fit import Fit
    from jointsurv.spec.model import Specification

READING_FLAGS = ("encoding", "decimal", "missing", "not_missing", "date_format")


def add_data_flags(parser: ArgumentParser) -> None:
    """--visits, --subjects, and how to read them."""
    data = parser.add_argument_group(
        "data", "Text, Parquet, Excel, Stata, SAS, SPSS or R files, told apart by their endings."
    )
    add = data.add_argument
    add("--visits", type=Input, metavar="FILE", help="one row a visit; alone, one long table")
    add("--subjects", type=Input, metavar="FILE", help="one row a subject, or (start, stop] rows")
    add("--visits-sheet", metavar="NAME", help="the visits' sheet or R data frame, of several")
    add("--subjects-sheet", metavar="NAME", help="the subjects' sheet or R data frame, of several")
    add("--encoding", metavar="NAME", help="of text that is not Unicode or cp1252, such as cp1251")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',', where 1,234 is in doubt")
    add(
        "--missing",
        action="append",
        metavar="TEXT",
        help="one more spelling of a missing value, such as 999 (repeatable)",
    )
    add("--not-missing", action="append", metavar="TEXT", help="a level such as NA (repeatable)")
    add("--date-format", metavar="FORMAT", help="of dates not like 2020-12-31: %%d/%%m/%%Y")


def read_file(
    arguments: Namespace,
    path: str,
    columns: Collection[str] | None = None,
    labels: Collection[str] = (),
    sheet: str | None = None,
) -> pd.DataFrame:
    """Those of the columns that a file has, or all, read as the data flags say.

    `labels` are the columns of ids, in which 007 is not 7.
    """
    from jointsurv.io.readers import read_table

    given = {name: value for name in READING_FLAGS if (value := getattr(arguments, name))}
    return read_table(path, columns=columns, labels=labels, sheet=sheet, **given)


def read_tables(
    arguments: Namespace,
    model: Specification,
    columns: Iterable[str | None] = (),
    labels: Iterable[str | None] = (),
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """(visits, subjects), with only the model's columns and any further `columns` and `labels`."""
    from jointsurv.errors import DataError

    if not (arguments.visits or arguments.subjects):
        raise DataError("Name the data with --visits, --subjects or both.")
    ids = [model.id_column, *filter(None, labels)]
    wanted = {*model.columns, *ids, *filter(None, columns)}

    def read(role: str) -> pd.DataFrame | None:
        path, sheet = getattr(arguments, role), getattr(arguments, f"{role}_sheet")
        try:
            return read_file(arguments, path, wanted, ids, sheet) if path else None
        except DataError as error:
            raise DataError(str(error).replace("sheet=", f"--{role}-sheet")) from None

    return read("visits"), read("subjects")


def add_threads_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core")


def add_drop_flag(parser: Any, purpose: str) -> None:
    parser.add_argument(
        "--drop",
        action="extend",
        nargs="+",
        metavar="REASON",
        help=f"{purpose}: missing_covariates, missing_times, exit_not_after_entry, "
        "entry_before_origin, visits_after_exit, unknown_ids",
    )


def add_stored_fit(parser: ArgumentParser, nargs: Any = None) -> None:
    """The positional FIT, --threads, and the data flags, for `load_fit` and `load_with_data`."""
    parser.add_argument(
        "fit", type=Input, nargs=nargs, metavar="FIT", help="a file from jointsurv fit --save"
    )
    add_threads_flag(parser)
    add_drop_flag(parser, "where outcomes are read, also leave out")
    add_data_flags(parser)


def load_fit(arguments: Namespace, path: str | None = None) -> Fit:
    """The stored fit, set to use --threads and --drop."""
    from jointsurv.model import load

    fit = load(path or arguments.fit)
    fit.threads = arguments.threads
    return fit.dropping(*arguments.drop or ())


def data_for(
    arguments: Namespace, fits: Sequence[Fit], columns: Iterable[str | None] = ()
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """(visits, subjects), with the columns that the fits read and any further ones."""
    wanted = [name for fit in fits for name in (*fit.model.columns, fit.reading.weights)]
    labels = [name for fit in fits for name in (fit.model.id_column, fit.reading.cluster)]
    return read_tables(arguments, fits[0].model, [*wanted, *columns], labels)


def load_with_data(
    arguments: Namespace, columns: Iterable[str | None] = ()
) -> tuple[Fit, pd.DataFrame | None, pd.DataFrame | None]:
    """(fit, visits, subjects)."""
    fit = load_fit(arguments)
    return fit, *data_for(arguments, [fit], columns)
