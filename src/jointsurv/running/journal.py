"""Finished tasks, in an SQLite file, which an interruption cannot leave half written."""

import hashlib
import json
import sqlite3
import warnings
from typing import Any

import pandas as pd

from jointsurv.errors import ModelError
from jointsurv.io.files import PathLike

Rows = list[list[Any]]


def digest(table: pd.DataFrame) -> str:
    """Changes with any value, name, type or order of levels."""
    kinds = [
        (name, str(kind), list(getattr(kind, "categories", ())))
        for name, kind in table.dtypes.items()
    ]
    found = hashlib.sha256(repr(kinds).encode())
    if len(table.columns):
        found.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
    return found.hexdigest()


class Journal:
    """`identity` tells this batch from any other. With no path, nothing is kept."""

    def __init__(self, path: PathLike | None, identity: Any) -> None:
        batch = hashlib.sha256(json.dumps(identity, default=repr).encode()).hexdigest()
        try:
            self._file = sqlite3.connect(":memory:" if path is None else path)
        except sqlite3.Error as error:
            raise OSError(f"Cannot open the checkpoint '{path}': {error}") from None
        # The batch names its table, so a file with any other table is not this batch's.
        self._table = f"fits_{batch}"
        try:
            tables = self._file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            is_ours = {name for (name,) in tables} <= {self._table}
        except sqlite3.DatabaseError:
            is_ours = False
        if not is_ours:
            self.close()
            raise ModelError(
                f"'{path}' is not a checkpoint of this work, with these options and data. Remove "
                "it, or name another file."
            )
        self._file.execute(f"CREATE TABLE IF NOT EXISTS {self._table} (task PRIMARY KEY, result)")

    def finished(self) -> dict[str, Rows]:
        stored = self._file.execute(f"SELECT task, result FROM {self._table}")
        return {task: json.loads(rows) for task, rows in stored}

    def record(self, task: str, rows: Rows) -> None:
        """A full disk costs the checkpoint, and not the results."""
        try:
            with self._file:
                self._file.execute(
                    f"REPLACE INTO {self._table} VALUES (?, ?)", (task, json.dumps(rows))
                )
        except sqlite3.OperationalError as error:
            warnings.warn(f"Cannot write to the checkpoint: {error}.", stacklevel=1)

    def close(self) -> None:
        self._file.close()
