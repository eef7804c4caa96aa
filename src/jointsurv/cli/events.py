"""The flags that give recurrences and changes of state, and the `events=` that they stand for."""

from __future__ import annotations

import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any

from jointsurv.cli.paths import Input


class EventsFile(Input):
    """The path in [NAME=]FILE. A path that exists is taken whole, even with an equals sign."""

    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> EventsFile:
        name, equals, path = text.partition("=")
        if not equals or os.path.exists(text):
            return cls(text)
        found = cls(path)
        found.name = name.strip()
        return found


def _dates(text: str) -> tuple[str, str]:
    name, _, column = text.partition("=")
    if not (name and column):
        raise ArgumentTypeError(f"'{text}' is not like NAME=COLUMN")
    return name.strip(), column


def add_events_flags(group: Any) -> None:
    add = group.add_argument
    add(
        "--events",
        type=EventsFile.parse,
        action="append",
        metavar="[NAME=]FILE",
        help="one row a recurrence or change of state; or a file for each process or state",
    )
    add(
        "--events-sheet",
        action="append",
        metavar="NAME",
        help="the events' sheet or R data frame, once for each --events and in their order",
    )
    add(
        "--event-dates",
        type=_dates,
        action="append",
        metavar="NAME=COLUMN",
        help="a column of the subjects with when a state was entered, or a recurrence (repeatable)",
    )


def are_given(arguments: Namespace) -> bool:
    return bool(arguments.events or arguments.event_dates or arguments.events_sheet)


def given_events(arguments: Namespace, read: Callable[[str, str | None], Any]) -> Any:
    """`read` takes a path and a sheet, and returns the table."""
    from jointsurv.errors import ModelError

    files = arguments.events or []
    sheets = arguments.events_sheet or [None] * len(files)
    if len(sheets) != len(files):
        raise ModelError("Give --events-sheet once for each --events.")
    dates: dict[str, list[str]] = {}
    for name, column in arguments.event_dates or ():
        dates.setdefault(name, []).append(column)
    names = [*(file.name for file in files), *dates]
    if len(set(names)) < len(names) or (None in names and len(names) > 1):
        raise ModelError(
            "Give one --events FILE with every event, or one source for each process or state: "
            "--events NAME=FILE or --event-dates NAME=COLUMN."
        )
    tables = {file.name: read(file, sheet) for file, sheet in zip(files, sheets, strict=True)}
    return tables[None] if None in tables else tables | dates or None
