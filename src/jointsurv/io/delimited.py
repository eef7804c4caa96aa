"""CSV and its relatives. pandas parses the values, once the layout has been found and checked."""

import bz2
import csv
import gzip
import io
import lzma
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

import pandas as pd
from numpy.lib import NumpyVersion

from jointsurv.errors import DataError, counted
from jointsurv.io import headers
from jointsurv.io.cells import Conventions, evident_mark, marks_of

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Where two fit equally well, the one that is less likely inside a value comes first.
# From 3.1, pandas rounds decimals correctly by default, and warns of this option.
_EXACT_FLOATS: dict[str, Any] = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}
)
_DELIMITERS = "\t;|, "
_SAMPLE_CHARACTERS = 50_000


def _records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    title_rows: int
    header: list[str]
    sample: list[list[str]]  # The first rows of values.

    @property
    def width(self) -> int:
        """The fields in a row. Some programs end every row, or only the header, in a delimiter."""
        usual = mode(map(len, self.sample)) if self.sample else 0
        surplus = any(headers.extent(row) > len(self.header) for row in self.sample)
        return len(self.header) if surplus or usual < headers.extent(self.header) else usual

    def merit(self, expected: Collection[str]) -> tuple[float, ...]:
        width = self.width
        agreeing = sum(len(row) == width for row in self.sample) / max(len(self.sample), 1)
        found = headers.matches(self.header, expected)
        return found, width > 1, agreeing, -self.title_rows


def _find_layout(lines: list[str], expected: Collection[str]) -> _Layout:
    if any("\0" in line for line in lines):
        raise DataError('It is not UTF-8 text. If it is UTF-16, pass encoding="utf-16".')
    layouts = []
    for delimiter in _DELIMITERS:
        try:
            rows = list(_records(lines, delimiter))
        except csv.Error:  # With the wrong delimiter, a wide row is one overlong field.
            continue
        if (place := headers.find_header(rows, expected)) is not None:
            sample = [row for row in rows[place + 1 :] if headers.extent(row)]
            layouts.append(_Layout(delimiter, place, headers.names_in(rows[place]), sample))
    if not layouts:
        raise DataError("It holds no table.")
    return max(layouts, key=lambda layout: layout.merit(expected))


class _File:
    def __init__(self, path: Path, encoding: str | None, expected: Collection[str]) -> None:
        self.path, self.encoding = path, encoding or "utf-8-sig"
        self.piped = None if path.is_file() else path.read_bytes()  # A pipe can be read only once.
        with self.opened() as text:
            lines = [*text.readlines(_SAMPLE_CHARACTERS), *islice(text, 10)]
        self.layout = _find_layout(lines, expected)
        self.blank_rows, self.count = self.check_rows()

    def opened(self) -> IO[str]:
        if self.piped is not None:
            return io.TextIOWrapper(io.BytesIO(self.piped), self.encoding)
        opener = COMPRESSED.get(self.path.suffix.lower(), open)
        text: IO[str] = opener(self.path, "rt", encoding=self.encoding)
        return text

    @contextmanager
    def body(self) -> Iterator[tuple[IO[str], int]]:
        """The text after the header, and the number of lines before it."""
        with self.opened() as text:
            above = _records(text, self.layout.delimiter)
            for _ in range(self.layout.title_rows + 1):
                next(above)
            yield text, above.line_num

    def check_rows(self) -> tuple[set[int], int]:
        """The blank rows, and a count of the rest. pandas would pad or cut a ragged row."""
        width, named, blank, place = self.layout.width, len(self.layout.header), set(), -1
        with self.body() as (text, above):
            records = _records(text, self.layout.delimiter, strict=True)
            try:
                for place, row in enumerate(records):
                    if len(row) == width <= named and row[0].strip():
                        continue
                    if not (filled := headers.extent(row)):
                        blank.add(place)
                    elif len(row) != width or filled > named:
                        raise DataError(
                            f"Line {above + records.line_num:,} has {counted(len(row), 'field')}, "
                            f"and the header has {named}: {self.layout.delimiter.join(row)!r:.80}. "
                            "Look for a note, a missing field, or a delimiter outside quotes."
                        )
            except csv.Error as error:
                raise DataError(
                    f"Row {place + 2:,} below the header has a quote that is not closed, or text "
                    f"after one that is ({error})."
                ) from None
        return blank, place + 1 - len(blank)

    def parse(self, places: list[int], as_text: Collection[int], **options: Any) -> pd.DataFrame:
        with self.body() as (text, _), warnings.catch_warnings():
            # A column of mixed types is read again as text.
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            table: pd.DataFrame = pd.read_csv(
                text,
                sep=self.layout.delimiter,
                header=None,
                names=range(self.layout.width),
                usecols=places,
                dtype=dict.fromkeys(as_text, object),
                skiprows=sorted(self.blank_rows),
                skipinitialspace=True,
                keep_default_na=False,
                **_EXACT_FLOATS | options,
            )
        if len(table) != self.count:
            raise DataError("Its quotes leave it unclear where rows end.")
        return table


def read_delimited(
    path: Path, wanted: Collection[str] | None, conventions: Conventions, encoding: str | None
) -> tuple[list[str], dict[str, Any]]:
    """The names of all the columns, and the values of the wanted ones."""
    file = _File(path, encoding, conventions.expected(wanted))
    layout, gaps = file.layout, conventions.gaps
    places = headers.choose(layout.header, wanted)
    if not (places and file.count):
        return layout.header, {name: [] for name in places}
    mark = conventions.decimal or evident_mark(cell for row in layout.sample for cell in row)
    # Semicolons go with decimal commas often enough that 1.234 is in doubt there, and only there.
    conventions = replace(conventions, usual_mark=mark, doubts_points=layout.delimiter == ";")
    trusted = mark or (None if conventions.doubts_points else ".")
    fast = trusted is not None and trusted != layout.delimiter

    def looks_numeric(place: int) -> bool:
        cells = (row[place].strip() for row in layout.sample[:20] if place < len(row))
        return all(cell in gaps or marks_of(cell) for cell in cells)

    numeric = {
        place
        for name, place in places.items()
        if fast and name not in conventions.labels and looks_numeric(place)
    }
    table = file.parse(
        list(places.values()),
        set(places.values()) - numeric,
        na_values=dict.fromkeys(numeric, gaps),
        decimal=trusted if fast else ".",
    )
    parsed = dict(table.items())
    if again := [place for place in numeric if parsed[place].dtype.kind not in "iuf"]:
        parsed |= dict(file.parse(again, again).items())

    def values(name: str, column: "pd.Series[Any]") -> Any:
        if column.dtype.kind in "iuf":
            return conventions.without_codes(column.to_numpy())
        return conventions.column(name, column)

    return layout.header, {name: values(name, parsed.pop(place)) for name, place in places.items()}
