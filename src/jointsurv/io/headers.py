"""Finding the header among a file's first rows, and the wanted columns in it."""

from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

from jointsurv.data.tables import spelling
from jointsurv.errors import DataError
from jointsurv.io.cells import marks_of

_LONGEST_TITLE = 50


def names_in(row: Iterable[str]) -> list[str]:
    return [cell.lstrip("\N{BYTE ORDER MARK}").strip() for cell in row]


def extent(row: Sequence[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def matches(row: Iterable[str], expected: Collection[str]) -> int:
    """How many of the expected names the row has."""
    return len(set(map(spelling, names_in(row))).intersection(map(spelling, expected)))


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int | None:
    """The first row that has the most expected names, or else that spans the table in words."""
    filled = [place for place, row in enumerate(rows[: 4 * _LONGEST_TITLE]) if extent(row)]
    if not filled:
        return None
    usual = median_low(extent(rows[place]) for place in filled)

    def merit(place: int) -> tuple[int, bool, int]:
        row = rows[place]
        is_words = extent(row) >= usual and not any(map(marks_of, names_in(row)))
        return (
            matches(row, expected),
            is_words,
            extent(row) if is_words else min(extent(row), usual),
        )

    return max(filled[:_LONGEST_TITLE], key=merit)


def choose(names: Sequence[str], wanted: Collection[str] | None) -> dict[str, int]:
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
