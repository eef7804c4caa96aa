"""CSV and its relatives. CleverCSV finds the dialect, and pandas parses the values."""

import csv
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

import clevercsv
import pandas as pd
from numpy.lib import NumpyVersion

from jointsurv.errors import DataError, counted
from jointsurv.io import headers
from jointsurv.io.cells import Conventions
from jointsurv.io.found import Found, Wanted, choose_columns
from jointsurv.io.text import TextFile

# From 3.1, pandas rounds decimals correctly by default, and warns of this option.
_EXACT_FLOATS: dict[str, Any] = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}
)
_DELIMITERS = ",\t;| "
_MAYBE_BLANK = re.compile(rb'\n"?[\s,;|"]')
_SAMPLE_CHARACTERS = 50_000
_DIALECT_CHARACTERS = 5_000


def _dialect(lines: list[str], expected: Collection[str]) -> dict[str, Any]:
    """Arguments for the csv module and for pandas. The delimiter must part the expected names."""
    filled = [line for line in lines if line.strip()]
    naming = {
        (place, delimiter)
        for place, line in enumerate(filled[: headers.FIRST_ROWS])
        for delimiter in _DELIMITERS
        if delimiter in line and headers.matches(line.replace('"', "").split(delimiter), expected)
    }
    allowed = [d for d in _DELIMITERS if any(d == found for _, found in naming)] or [*_DELIMITERS]
    # With no name to go by, only the later lines are sure to be below any title.
    table = filled[min(naming)[0] if naming else min(max(len(filled) - 4, 0), headers.FIRST_ROWS) :]
    sample = "".join(table[: max(3, _DIALECT_CHARACTERS // len(table[-1]))] if table else [])
    found = clevercsv.Detector().detect(sample, allowed)
    delimiter = found.delimiter if found and found.delimiter in allowed else allowed[0]
    # write.table in R puts a backslash before a quote within text.
    escapes = any('\\"' in line for line in lines) and found and found.escapechar == "\\"
    return {
        "delimiter": delimiter,
        "escapechar": "\\" if escapes else None,
        "skipinitialspace": True,
    }


class _DelimitedFile:
    def __init__(self, text: TextFile, expected: Collection[str]) -> None:
        self._text = text
        with text.open() as stream:
            lines = [*stream.readlines(_SAMPLE_CHARACTERS), *islice(stream, 10)]
        self._dialect = _dialect(lines, expected)
        self.delimiter: str = self._dialect["delimiter"]
        rows = list(self._records(lines))
        self._title_rows = headers.find_header(rows, expected)
        self.header = headers.names_in(rows[self._title_rows])
        self.sample = [row for row in rows[self._title_rows + 1 :] if headers.extent(row)]
        usual = mode(map(len, self.sample)) if self.sample else 0
        if usual == len(self.header) + 1 and self._has_row_names():
            self.header.insert(0, "")
        # Some programs end every row, or only the header, in a delimiter.
        self._width = usual if usual >= headers.extent(self.header) else len(self.header)
        plain = self._count_if_plain()
        self._blank_rows, self.count = ([], plain) if plain else self._check_rows()

    def _records(self, lines: Iterable[str], **options: Any) -> Any:
        return csv.reader(lines, **self._dialect | options)

    @contextmanager
    def _body(self) -> Iterator[tuple[IO[str], int]]:
        """The text after the header, and the number of lines before it."""
        with self._text.open() as stream:
            above = self._records(stream)
            for _ in range(self._title_rows + 1):
                next(above)
            yield stream, above.line_num

    def _has_row_names(self) -> bool:
        """Whether the one field that the header lacks is the first, as write.table in R has it."""
        firsts = [row[0] for row in self.sample]
        if len(set(firsts)) < len(firsts):
            return False
        with self._body() as (stream, _):
            line = next(filter(str.strip, stream))
        is_quoted = line.startswith('"')
        if any(headers.extent(row) > len(self.header) for row in self.sample):
            return is_quoted or self.delimiter != ","  # Or the last could be a decimal comma.
        # The last field is always blank: it is a column of gaps, or follows a last delimiter.
        if not all(map(str.isdecimal, firsts)):
            return False
        if is_quoted:
            return line.count('"') < 2 * len(self.header)
        if self.delimiter == "\t" and firsts == [str(k + 1) for k in range(len(firsts))]:
            raise DataError(
                "Each row has one field more than the header, which could be a row number at the "
                "start or an empty field at the end. Remove it, as with row.names=FALSE in R."
            )
        return False

    def _count_if_plain(self) -> int | None:
        """The number of rows, if punctuation alone shows each to be whole. This is far quicker."""
        if self.delimiter == " " or self._dialect["escapechar"] or self._width > len(self.header):
            return None
        row = (self.delimiter * (self._width - 1) + "\n").encode()
        not_punctuation = bytes(set(range(256)) - set(f'{self.delimiter}"\n\0'.encode()))
        count = 0
        with self._body() as (stream, _):
            while text := stream.read(2**18) + stream.readline():
                block = (text.removesuffix("\n") + "\n").encode()
                punctuation = block.translate(None, not_punctuation).replace(b'""', b"")
                rows = len(punctuation) // len(row)
                if punctuation != row * rows or _MAYBE_BLANK.search(b"\n" + block):
                    return None
                count += rows
        return count

    def _check_rows(self) -> tuple[list[int], int]:
        """The blank rows, and a count of the rest. pandas would pad or cut a ragged row."""
        width = self._width
        named = len(self.header)
        blank = []
        place = -1
        with self._body() as (stream, above):
            records = self._records(stream, strict=True)
            try:
                for place, row in enumerate(records):
                    if len(row) == width <= named and row[0].strip():
                        continue
                    if not (filled := headers.extent(row)):
                        blank.append(place)
                    elif len(row) != width or filled > named:
                        raise DataError(
                            f"Line {above + records.line_num:,} has {counted(len(row), 'field')}, "
                            f"and the header has {named}: {self.delimiter.join(row)!r:.80}. "
                            "Look for a note, a missing field, or a delimiter outside quotes."
                        )
            except csv.Error as error:
                raise DataError(
                    f"Row {place + 2:,} below the header has a quote that is not closed, or text "
                    f"after one that is ({error})."
                ) from None
        return blank, place + 1 - len(blank)

    def parse(self, places: list[int], as_text: Collection[int], **options: Any) -> dict[Any, Any]:
        """The columns at these places, as numbers if pandas can make them so."""
        with self._body() as (stream, _), warnings.catch_warnings():
            # A column of mixed types is read again as text.
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            table: pd.DataFrame = pd.read_csv(
                stream,
                header=None,
                names=range(self._width),
                usecols=places,
                dtype=dict.fromkeys(as_text, object),
                skiprows=self._blank_rows,
                keep_default_na=False,
                **self._dialect | _EXACT_FLOATS | options,
            )
        if len(table) != self.count:
            raise DataError("Its quotes leave it unclear where rows end.")
        return dict(table.items())


def read_delimited(
    path: Path, wanted: Wanted, conventions: Conventions, encoding: str | None
) -> Found:
    file = _DelimitedFile(TextFile(path, encoding), conventions.expected(wanted))
    places = choose_columns(file.header, wanted)
    if not (places and file.count):
        return Found(file.header, {name: [] for name in places})
    samples = {
        name: [row[place] for row in file.sample if place < len(row)]
        for place, name in enumerate(file.header)
    }
    conventions = conventions.in_view_of(
        samples, None if wanted is None else places, file.delimiter
    )
    mark = "," if conventions.decimal.is_surely(",") and file.delimiter != "," else "."
    numeric = {
        place for name, place in places.items() if conventions.looks_numeric(name, samples[name])
    }
    parsed = file.parse(
        list(places.values()),
        set(places.values()) - numeric,
        na_values=dict.fromkeys(numeric, conventions.gaps),
        decimal=mark,
    )
    trusted = "iuf" if conventions.decimal.is_surely(mark) else "iu"
    if again := [place for place in numeric if parsed[place].dtype.kind not in trusted]:
        parsed |= file.parse(again, again)

    def values(name: str, column: "pd.Series[Any]") -> Any:
        if column.dtype.kind in "iuf":
            return conventions.without_codes(column.to_numpy())
        return conventions.column(name, column)

    return Found(file.header, {name: values(name, parsed.pop(k)) for name, k in places.items()})
