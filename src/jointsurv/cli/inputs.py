"""The flags that name tables and stored fits, and reading what they name."""

from __future__ import annotations

import inspect
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from jointsurv.cli import events
from jointsurv.cli.paths import Input

if TYPE_CHECKING:
    import pandas as pd

    from jointsurv.fit import Fit
    from jointsurv.spec.model import Specification

T = TypeVar("T")
# The arguments `visits` and `subjects`, and `events` if there are any.
Data = dict[str, Any]
READING_FLAGS = ("encoding", "decimal", "missing", "not_missing", "date_format")


def add_data_flags(parser: ArgumentParser) -> None:
    """--visits, --subjects, --events, and how to read them."""
    data = parser.add_argument_group(
        "data", "Text, Parquet, Excel, Stata, SAS, SPSS or R files, told apart by their endings."
    )
    add = data.add_argument
    add("--visits", type=Input, metavar="FILE", help="one row a visit; alone, one long table")
    add("--subjects", type=Input, metavar="FILE", help="one row a subject, or (start, stop] rows")
    add("--visits-sheet", metavar="NAME", help="the visits' sheet or R data frame, of several")
    add("--subjects-sheet", metavar="NAME", help="the subjects' sheet or R data frame, of several")
    events.add_events_flags(data)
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


def require_data(arguments: Namespace) -> None:
    from jointsurv.errors import DataError

    if not (arguments.visits or arguments.subjects):
        raise DataError("Name the data with --visits, --subjects or both.")


def names_data(arguments: Namespace) -> bool:
    return bool(arguments.visits or arguments.subjects or events.are_given(arguments))


def read_data(
    arguments: Namespace,
    model: Specification,
    columns: Iterable[str | None] = (),
    labels: Iterable[str | None] = (),
    stated_events: Any = None,
) -> Data:
    """With only the model's columns, and any further `columns` and `labels`.

    `stated_events` are a model file's, which any flag for events replaces.
    """
    from jointsurv.data.sources import Sources
    from jointsurv.errors import DataError
    from jointsurv.spec.expressions import variables

    require_data(arguments)
    ids = [model.id_column, *filter(None, labels)]

    def read(role: str, wanted: set[str], path: str, sheet: str | None) -> pd.DataFrame:
        try:
            return read_file(arguments, path, wanted, ids, sheet)
        except DataError as error:
            raise DataError(str(error).replace("sheet=", f"--{role}-sheet")) from None

    given = stated_events
    if events.are_given(arguments):
        of_events = {model.id_column, model.time, *variables(model.outcome.status)}
        given = events.given_events(arguments, partial(read, "events", of_events))
    data = {} if given is None else {"events": given}
    wanted = {*model.columns, *ids, *filter(None, columns), *Sources.of(model, given).date_columns}
    for role in ("visits", "subjects"):
        path = getattr(arguments, role)
        data[role] = read(role, wanted, path, getattr(arguments, f"{role}_sheet")) if path else None
    return data


def call(function: Callable[..., T], *first: Any, **given: Any) -> T:
    """Call a function of a fit, unless it would have no use for the events that were given."""
    from jointsurv.errors import ModelError

    if "events" in given and "events" not in inspect.signature(function).parameters:
        raise ModelError("Subjects' events play no part in this result. Leave their flags out.")
    return function(*first, **given)


def add_threads_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, metavar="N", help="default: one for each core")


def add_drop_flag(parser: Any, purpose: str) -> None:
    parser.add_argument(
        "--drop",
        action="extend",
        nargs="+",
        metavar="REASON",
        help=f"{purpose}: missing_covariates, missing_times, exit_not_after_entry, "
        "entry_before_origin, visits_after_exit, unknown_ids, events_outside_follow_up",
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


def data_for(arguments: Namespace, fits: Sequence[Fit], columns: Iterable[str | None] = ()) -> Data:
    """With the columns that the fits read, and any further ones."""
    wanted = [name for fit in fits for name in (*fit.model.columns, fit.reading.weights)]
    dates = [c for fit in fits for each in (fit.reading.given_events or {}).values() for c in each]
    labels = [name for fit in fits for name in (fit.model.id_column, fit.reading.cluster)]
    return read_data(arguments, fits[0].model, [*wanted, *dates, *columns], labels)


def load_with_data(arguments: Namespace, columns: Iterable[str | None] = ()) -> tuple[Fit, Data]:
    fit = load_fit(arguments)
    return fit, data_for(arguments, [fit], columns)
