"""Tables from files, as their users saved them. docs/data.md states the rules."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.data.tables import COLUMNS_IN_FILE, from_dictionary
from jointsurv.errors import DataError, ModelError, listing, optional
from jointsurv.io import headers
from jointsurv.io.cells import Conventions, evident_mark
from jointsurv.io.delimited import read_delimited
from jointsurv.io.files import PathLike

Wanted = Collection[str] | None
# The names of all a file's columns, and the values of the wanted ones.
Found = tuple[list[str], dict[str, Any]]

_EXCEL_ENGINES = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd"}
_READSTAT = {
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".sav": "read_sav",
}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Whatever a reader raises on a bad file, as a DataError that names the file."""
    try:
        yield
    except (ImportError, MemoryError, ModelError, PermissionError, Warning):
        raise
    except UnicodeError as error:
        raise DataError(
            f"Cannot read '{path}': it is not {getattr(error, 'encoding', 'such')} text. Save it "
            'as CSV in UTF-8, or name its encoding, such as encoding="cp1252" or encoding="utf-16".'
        ) from None
    except DataError as error:
        raise DataError(f"Cannot read '{path}'. {error}") from None
    except Exception as error:  # Each library has many kinds of its own for a damaged file.
        raise DataError(f"Cannot read '{path}' as a {path.suffix} file: {error}") from error


def _parquet(path: Path, wanted: Wanted, conventions: Conventions) -> Found:
    dataset = optional("pyarrow.parquet", "files").ParquetDataset(path.resolve())
    names = dataset.schema.names
    # Arrow's threads and pool would hold on to more than the table's own size.
    chosen = list(headers.choose(names, wanted))
    table = dataset.read_pandas(columns=chosen, use_threads=False).to_pandas(use_threads=False)
    optional("pyarrow", "files").default_memory_pool().release_unused()
    table = table.reset_index(drop=not any(table.index.names))
    found = {name: table[name] for name in headers.choose(list(map(str, table.columns)), wanted)}
    for name, column in found.items():
        if column.dtype.kind in "iuf" and name not in conventions.labels and conventions.codes:
            found[name] = column.mask(column.isin(conventions.codes))
        elif column.dtype == "category":
            found[name] = from_dictionary(column, dataset.schema.pandas_metadata is not None)
    return names, found


def _cell_text(cell: Any) -> str:
    return "" if pd.isna(cell) else str(cell)


def _sheet(path: Path, engine: str, sheet: str | None, expected: Collection[str]) -> pd.DataFrame:
    optional(engine, "files")
    engine_name: Any = engine
    with warnings.catch_warnings(), pd.ExcelFile(path, engine_name) as book:
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles, which are not read.
        names = [str(name) for name in book.sheet_names]
        if sheet is None:
            tops = {n: pd.read_excel(book, n, header=None, nrows=50).map(_cell_text) for n in names}
            used = [n for n, top in tops.items() if headers.matches(top.to_numpy().flat, expected)]
            used = used or [name for name, top in tops.items() if len(top)]
            if len(used) > 1:
                raise DataError(f"It has the sheets {listing(used)}. Choose one with sheet=.")
            sheet = (used or names)[0]
        if sheet not in names:
            raise DataError(f"It has no sheet '{sheet}', only {listing(names)}.")
        return pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)


def _excel(cells: pd.DataFrame, wanted: Wanted, conventions: Conventions) -> Found:
    text = cells.map(_cell_text)
    rows = text.to_numpy().tolist()
    place = headers.find_header(rows, conventions.expected(wanted))
    if place is None:
        raise DataError("It holds no table.")
    names = headers.names_in(rows[place])
    body = [k for k in range(place + 1, len(rows)) if headers.extent(rows[k])]
    typed = [cell for cell in cells.iloc[body[:1000]].to_numpy().flat if isinstance(cell, str)]
    conventions = replace(conventions, usual_mark=evident_mark(typed))

    def values(name: str, column: int) -> Any:
        stored, written = cells[column].to_numpy()[body], text[column].to_numpy()[body]
        is_number = np.array([type(cell) in (int, float) for cell in stored], dtype=bool)
        if name in conventions.labels or not is_number.any():
            return conventions.column(name, written)
        # The decimal mark applies only to the cells that hold text.
        rest = conventions.column(name, np.where(is_number, "", written))
        if rest.dtype.kind != "f":
            return np.where(written == "", np.nan, written)
        return conventions.without_codes(np.where(is_number, stored, rest).astype(float))

    return names, {name: values(name, k) for name, k in headers.choose(names, wanted).items()}


def _labelled(name: str, codes: "pd.Series[Any]", labels: dict[Any, str]) -> Any:
    """A factor if every value has a label, and otherwise the numbers."""
    present = sorted(codes.dropna().unique()) if labels else []
    named = [code for code in present if code in labels]
    if named and len(named) == len(present):
        return pd.Categorical(codes.map(labels), list(dict.fromkeys(map(labels.get, named))), True)
    if named:
        warnings.warn(
            f"The column '{name}' is read as numbers, since only some of its values have labels: "
            f"{listing(f'{code:g} ({labels[code]})' for code in named)}. If one stands for "
            f'missing, pass missing="{named[-1]:g}".',
            stacklevel=1,
        )
    return codes


def _statistical(
    path: Path, wanted: Wanted, conventions: Conventions, encoding: str | None
) -> Found:
    read = getattr(optional("pyreadstat", "files"), _READSTAT[path.suffix.lower()])
    names = read(str(path), metadataonly=True, encoding=encoding)[1].column_names
    if not (chosen := list(headers.choose(names, wanted))):
        return names, {}
    table, about = read(str(path), usecols=chosen, encoding=encoding)
    found = {}
    for name, column in table.items():
        if about.readstat_variable_types[name] == "string":
            found[name] = conventions.column(name, column)
        elif name in conventions.labels:
            found[name] = column
        else:
            column = column.mask(column.isin(conventions.codes)).infer_objects()
            found[name] = _labelled(name, column, about.variable_value_labels.get(name, {}))
    return names, found


def read_table(
    path: PathLike,
    *,
    columns: Collection[str] | None = None,
    labels: Collection[str] = ("id",),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] = (),
    not_missing: Collection[str] = (),
    date_format: str | None = None,
) -> pd.DataFrame:
    """Read a table from a file, of the kind that its ending says.

    Delimited text may have any usual delimiter, a title above the header and blank rows, and may
    be compressed (.gz, .bz2, .xz). Parquet (.parquet, .pq), Excel (.xlsx, .xlsm, .xls), Stata
    (.dta), SAS (.sas7bdat, .xpt) and SPSS (.sav) need the `files` extra.

    Args:
        path: The file. Any ending not listed above is read as delimited text.
        columns: Read only those of these that the file has.
        labels: The columns of ids, in which 007 is not 7 and no digit is lost.
        sheet: The sheet's name, in a workbook that has several.
        encoding: Of text that is not UTF-8, such as `"cp1252"` or `"utf-16"`.
        decimal: `"."` or `","`, where the file does not show which one 1,234 has.
        missing: More spellings of a missing value, such as `"999"`, for all but `labels`.
        not_missing: Usual spellings of missing that are levels here, such as `"NA"`.
        date_format: For dates that are not written as 2020-12-31, such as `"%d/%m/%Y"`.

    Returns:
        A pandas DataFrame. A column of numbers with a stray word stays text, which a model refuses.

    Raises:
        DataError: If the file is damaged, ragged or ambiguous.
    """
    path, ending = Path(path), Path(path).suffix.lower()
    wanted = [columns] if isinstance(columns, str) else columns
    conventions = Conventions(labels, decimal, missing, not_missing, date_format)
    path.stat()  # So that every kind of file is missing in the same words.
    with _naming(path):
        if ending in _EXCEL_ENGINES:
            cells = _sheet(path, _EXCEL_ENGINES[ending], sheet, conventions.expected(wanted))
            names, found = _excel(cells, wanted, conventions)
        elif sheet is not None:
            raise DataError("Only an Excel workbook has sheets.")
        elif ending in (".parquet", ".pq") or path.is_dir():
            names, found = _parquet(path, wanted, conventions)
        elif ending in _READSTAT:
            names, found = _statistical(path, wanted, conventions, encoding)
        else:
            names, found = read_delimited(path, wanted, conventions, encoding)
    table = pd.DataFrame(found, copy=False)
    if wanted is not None:
        table.attrs[COLUMNS_IN_FILE] = "\n".join(filter(None, names))
    return table
