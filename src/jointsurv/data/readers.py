"""Tables from files."""

from collections.abc import Collection

import pandas as pd

from jointsurv.files import PathLike


def read_table(
    path: PathLike,
    *,
    columns: Collection[str] | None = None,
    labels: Collection[str] = ("id",),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    missing: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV or Parquet file."""
    if str(path).endswith(".parquet"):
        return pd.read_parquet(path)
    return pd.read_csv(
        path,
        usecols=lambda name: columns is None or name in columns,
        encoding=encoding,
        decimal=decimal or ".",
        na_values=list(missing),
    )
