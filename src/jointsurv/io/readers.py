"""Tables from files, as their users saved them. docs/data.md states the rules."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from jointsurv.data.tables import COLUMNS_IN_FILE, LEVEL_CODES
from jointsurv.errors import DataError, ModelError
from jointsurv.io import parquet, r_files, statistical, workbooks
from jointsurv.io.cells import Conventions
from jointsurv.io.delimited import read_delimited
from jointsurv.io.files import PathLike
from jointsurv.io.numbers import DecimalMark


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever a reader raises on a bad file, as a DataError that names the file."""
    try:
        yield
    except (ImportError, MemoryError, ModelError, PermissionError, Warning):
        raise
    except UnicodeError as error:
        raise DataError(
            f"Cannot read '{path}': it is not {getattr(error, 'encoding', 'such')} text. Save it "
            'as CSV in UTF-8, or name its encoding, such as encoding="cp1251".'
        ) from None
    except DataError as error:
        raise DataError(f"Cannot read '{path}'. {error}") from None
    except Exception as error:  # Each library has many kinds of its own for a damaged file.
        kind = f" as a {path.suffix} file" if path.suffix else ""
        raise DataError(f"Cannot read '{path}'{kind}: {error}") from error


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
    be compressed (.gz, .bz2, .xz, .zip). Parquet (.parquet, .pq), Excel (.xlsx, .xlsm, .xls), Stata
    (.dta), SAS (.sas7bdat, .xpt), SPSS (.sav, .zsav) and R (.rds, .RData, .rda) need the `files`
    extra.

    Args:
        path: The file. Any ending not listed above is read as delimited text.
        columns: Read only those of these that the file has.
        labels: The columns of ids, in which 007 is not 7 and no digit is lost.
        sheet: The name of the sheet, or of R's data frame, in a file that has several.
        encoding: Of text that is not Unicode or Windows-1252, such as `"cp1251"`.
        decimal: `"."` or `","`, where the file does not show which one 1,234 has.
        missing: More spellings of a missing value, such as `"999"`, for all but `labels`.
        not_missing: Usual spellings of missing that are levels here, such as `"NA"`.
        date_format: For dates that are not written as 2020-12-31, such as `"%d/%m/%Y"`.

    Returns:
        A pandas DataFrame. A column of numbers with a stray word stays text, which a model refuses.

    Raises:
        DataError: If the file is damaged, ragged or ambiguous.
    """
    path = Path(path)
    ending = path.suffix.lower()
    wanted = [columns] if isinstance(columns, str) else columns
    conventions = Conventions(labels, DecimalMark(decimal), missing, not_missing, date_format)
    path.stat()  # So that every kind of file is missing in the same words.
    with naming(path):
        if ending in workbooks.ENGINES:
            found = workbooks.read_workbook(path, wanted, conventions, sheet)
        elif ending in r_files.ENDINGS:
            found = r_files.read_r_file(path, wanted, conventions, sheet, encoding)
        elif sheet is not None:
            raise DataError("Only an Excel workbook or an R file has sheets.")
        elif ending in parquet.ENDINGS or path.is_dir():
            found = parquet.read_parquet(path, wanted, conventions)
        elif ending in statistical.READERS:
            found = statistical.read_statistical(path, wanted, conventions, encoding)
        else:
            found = read_delimited(path, wanted, conventions, encoding)
    table = pd.DataFrame(found.values, copy=False)
    if wanted is not None:
        table.attrs[COLUMNS_IN_FILE] = "\n".join(filter(None, found.names))
    if found.codes:
        table.attrs[LEVEL_CODES] = found.codes
    return table
