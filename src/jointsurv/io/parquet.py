"""Parquet files, and folders of them."""

from pathlib import Path
from typing import Any

from jointsurv.data.tables import from_dictionary
from jointsurv.errors import DataError, optional
from jointsurv.io.cells import Conventions
from jointsurv.io.found import Found, Wanted, choose_columns

ENDINGS = (".parquet", ".pq")


def common_schema(path: Path, wanted: Wanted) -> Any:
    """Types that hold the wanted columns of every file. Arrow would impose the first file's."""
    arrow = optional("pyarrow", "files")
    dataset = optional("pyarrow.parquet", "files").ParquetDataset(path.resolve())
    if not dataset.files:
        raise DataError("It is a folder with no files.")
    schemas = [dataset.schema, *(part.physical_schema for part in dataset.fragments)]
    names = list(dict.fromkeys(name for schema in schemas for name in schema.names))
    common = dataset.schema
    for name in choose_columns(names, wanted):
        fields = [arrow.schema([schema.field(name)]) for schema in schemas if name in schema.names]
        try:
            field = arrow.unify_schemas(fields, promote_options="permissive").field(name)
        except (arrow.ArrowInvalid, arrow.ArrowTypeError):
            types = " and as ".join(sorted({str(found.types[0]) for found in fields}))
            raise DataError(f"Its files store '{name}' as {types}. Give it one type.") from None
        place = common.get_field_index(name)
        common = common.append(field) if place < 0 else common.set(place, field)
    return common


def read_parquet(path: Path, wanted: Wanted, conventions: Conventions) -> Found:
    schema = common_schema(path, wanted)
    dataset = optional("pyarrow.parquet", "files").ParquetDataset(path.resolve(), schema=schema)
    chosen = list(choose_columns(schema.names, wanted))
    # Arrow's threads and pool would hold on to more than the table's own size.
    table = dataset.read_pandas(columns=chosen, use_threads=False).to_pandas(use_threads=False)
    optional("pyarrow", "files").default_memory_pool().release_unused()
    table = table.reset_index(drop=not any(table.index.names))

    def values(name: str) -> Any:
        column = conventions.stored(name, table[name])
        if column.dtype == "category":
            return from_dictionary(column, keeps_order=schema.pandas_metadata is not None)
        return column

    names = choose_columns(list(map(str, table.columns)), wanted)
    return Found(schema.names, {name: values(name) for name in names})
