"""What each reader is asked for, and what it gives back."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from jointsurv.data.tables import spelling
from jointsurv.errors import DataError, listing

# The names of the columns to read, or None for all.
Wanted = Collection[str] | None


class Found(NamedTuple):
    names: Sequence[str]  # Of all the file's columns.
    values: dict[str, Any]  # Of the wanted ones.
    # For each factor that the file stores as labelled numbers, each level's number.
    codes: Mapping[str, dict[str, float]] = MappingProxyType({})


def choose_columns(names: Sequence[str], wanted: Wanted) -> dict[str, int]:
    """The place of each wanted column that the file has. A column with no name is passed over."""
    spellings = None if wanted is None else set(map(spelling, wanted))
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if not name or (spellings is not None and spelling(name) not in spellings):
            continue
        if name in places:
            raise DataError(
                f"Columns {places[name] + 1} and {place + 1} are both named '{name}'. Rename one."
            )
        places[name] = place
    return places


def choose_sheet(names: Sequence[str], likely: Sequence[str], sheet: str | None, noun: str) -> str:
    """The one of a file's tables that the user names, or else the only likely one."""
    if sheet is None:
        if len(likely) > 1:
            raise DataError(f"It has the {noun}s {listing(likely)}. Choose one with sheet=.")
        return (likely or names)[0]
    if sheet not in names:
        raise DataError(f"It has no {noun} '{sheet}', only {listing(names)}.")
    return sheet
