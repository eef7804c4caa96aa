"""The Dask cluster that --scheduler names, and tables that its workers read."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Gives a client of a scheduler that has workers."""
    from jointsurv.errors import optional

    distributed = optional("distributed", "dask")
    try:
        client = distributed.Client(address)
    except ValueError as error:
        raise OSError(f"'{address}' is not a scheduler's address: {error}") from None
    with client:
        if not client.nthreads():
            raise OSError(f"The scheduler at '{address}' has no workers.")
        yield client


@contextmanager
def tables_on_cluster(
    address: str,
    visits_path: str | None,
    subjects_path: str | None,
    wanted: Collection[str] | None = None,
) -> Iterator[tuple[Any, Any]]:
    """Connect to a scheduler, and give (visits, subjects) as Dask dataframes.

    Each path is a Parquet file, or a folder of them, that the workers see under the same name.
    Text files are refused, as each block of one could be read with different types.
    """
    import pandas as pd

    from jointsurv.data.tables import from_dictionary
    from jointsurv.errors import DataError, optional
    from jointsurv.io import parquet
    from jointsurv.io.readers import naming

    dataframe = optional("dask.dataframe", "dask")

    def read(path: str | None) -> Any:
        if path is None:
            return None
        found = Path(path).resolve(strict=True)
        if not (found.is_dir() or Path(path).suffix.lower() in parquet.ENDINGS):
            raise DataError(
                f"A cluster reads only Parquet files and folders of them, not '{path}'."
            )
        with naming(Path(path)):
            common = parquet.common_schema(found, wanted)
            first = schema = optional("pyarrow.parquet", "files").ParquetDataset(found).schema
            for place in range(len(first)):  # Dask takes no column that the first file lacks.
                schema = schema.set(place, common.field(place))
            widened = {} if schema.equals(first) else {"schema": schema}
            table = dataframe.read_parquet(found, dataset=widened)
        keeps_order = schema.pandas_metadata is not None
        for name in table.select_dtypes("category").columns:
            known = table[name].cat.as_known()
            heading = pd.Series([], dtype=known.dtype)
            table[name] = known.map_partitions(
                from_dictionary,
                keeps_order,
                meta=from_dictionary(heading, keeps_order),
            )
        return table

    if visits_path is None and subjects_path is None:
        raise DataError("Name the data with --visits, --subjects or both.")
    with connected(address):
        yield read(visits_path), read(subjects_path)
