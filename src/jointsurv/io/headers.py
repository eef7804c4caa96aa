"""Which of a file's first rows names its columns."""

from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

from jointsurv.data.tables import spelling
from jointsurv.errors import DataError
from jointsurv.io.cells import is_word

# The header is among this many of the first rows that are not blank.
FIRST_ROWS = 50


def names_in(row: Iterable[str]) -> list[str]:
    return [cell.lstrip("\N{BYTE ORDER MARK}").strip() for cell in row]


def extent(row: Sequence[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def matches(row: Iterable[str], expected: Collection[str]) -> int:
    """How many of the expected names the row has."""
    return len(set(map(spelling, names_in(row))).intersection(map(spelling, expected)))


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """The row that has the expected names and spans the table in words.

    A note above the header can do all that too, so of equals it is the last before any values.
    """
    filled = [place for place, row in enumerate(rows) if extent(row)][: 4 * FIRST_ROWS]
    if not filled:
        raise DataError("It holds no table.")
    usual = median_low(extent(rows[place]) for place in filled[len(filled) // 2 :][-FIRST_ROWS:])

    def is_words(place: int) -> bool:
        return all(is_word(cell) for cell in names_in(rows[place]) if cell)

    def merit(place: int) -> tuple[bool, bool, int, bool, int]:
        found = matches(rows[place], expected)
        width = min(sum(map(bool, names_in(rows[place]))), usual)
        # R gives its column of row names no name.
        spans = extent(rows[place]) >= max(usual - 1, min(usual, 2))
        return found > 0, spans, found, is_words(place) and width >= usual / 2, width

    first = max(filled[:FIRST_ROWS], key=merit)
    below = [place for place in filled if place > first]
    values = next((p for p in below if not is_words(p) and extent(rows[p]) >= usual), None)
    best = merit(first)
    # With no name to go by, only a number further down shows that a row of words is not values.
    if not best[0] and values is None:
        return first
    before = [place for place in below[:FIRST_ROWS] if values is None or place < values]
    depth = 4 if best[0] else 5
    return max([first, *(place for place in before if merit(place)[:depth] == best[:depth])])
