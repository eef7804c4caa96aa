"""The Dask cluster that --scheduler names, and tables that its workers read."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jointsurv.cli import events, inputs

if TYPE_CHECKING:
    from jointsurv.spec.model import Specification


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


def read_parquet(path: str, wanted: Collection[str] | None = None) -> Any:
    """A Dask dataframe of a file, or a folder of them, that workers see under the same name.

    Text files are refused, as each block of one could be read with different types.
    """
    import pandas as pd

    from jointsurv.data.tables import from_dictionary
    from jointsurv.errors import DataError, optional
    from jointsurv.io import parquet
    from jointsurv.io.readers import naming

    dataframe = optional("dask.dataframe", "dask")
    found = Path(path).resolve(strict=True)
    if not (found.is_dir() or Path(path).suffix.lower() in parquet.ENDINGS):
        raise DataError(f"A cluster reads only Parquet files and folders of them, not '{path}'.")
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


@contextmanager
def data_on_cluster(
    arguments: Namespace, model: Specification, columns: Iterable[str | None], stated_events: Any
) -> Iterator[inputs.Data]:
    """Connect to --scheduler, and give what `inputs.read_data` would, as Dask dataframes."""
    from jointsurv.data.sources import Sources
    from jointsurv.errors import ModelError

    reading = [*inputs.READING_FLAGS, "visits_sheet", "subjects_sheet", "events_sheet"]
    if given := [name for name in reading if getattr(arguments, name)]:
        raise ModelError(f"A cluster reads Parquet as it is, so it takes no {given[0]}=.")
    inputs.require_data(arguments)
    wanted = [*model.columns, *filter(None, columns)]
    with connected(arguments.scheduler):
        data = {"events": stated_events}
        if events.are_given(arguments):
            data["events"] = events.given_events(arguments, lambda at, _: read_parquet(at, wanted))
        wanted += Sources.of(model, data["events"]).date_columns
        for role in ("visits", "subjects"):
            path = getattr(arguments, role)
            data[role] = read_parquet(path, wanted) if path else None
        yield data
