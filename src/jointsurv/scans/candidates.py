"""Candidates, matched to a cohort by id and read a block of columns at a time."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints
from jointsurv.data.tables import places_among
from jointsurv.errors import DataError, listing, refusal
from jointsurv.scans import sources
from jointsurv.scans.genotypes import is_genetic, open_genotypes
from jointsurv.scans.sources import Block, Source

BLOCK_BYTES = 2**25
_WIDEST_BLOCK = 2048


def source_of(given: Any, id_column: str, ids: Any, names: Sequence[Any] | None) -> Source:
    if isinstance(given, np.ndarray):
        return sources.Array(given, ids, names)
    if ids is not None or names is not None:
        raise DataError("ids= and names= are for an array. A table or a file has its own.")
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        return open_genotypes(path) if is_genetic(path) else sources.ParquetFile(path, id_column)
    if isinstance(given, pd.Series | pd.DataFrame):
        return sources.PandasTable(pd.DataFrame(given), id_column)
    if isinstance(frame := nw.from_native(given, pass_through=True), nw.DataFrame):
        return sources.ColumnarTable(frame, id_column)
    raise DataError(
        "Candidates must be a pandas, polars or Arrow table, an array, or the path of a Parquet "
        f"file or of genotypes, not {type(given).__name__}."
    )


class Candidates:
    """The subjects' rows stay in the candidates' own order, so that no block has to be permuted."""

    def __init__(self, source: Source, subjects: "pd.Index[Any]") -> None:
        if not len(source.about):
            raise DataError("There are no candidates.")
        self.source = source
        as_text = source.is_genetic and subjects.dtype.kind in "iu"  # The same matches, sooner.
        places = places_among(subjects.astype(str) if as_text else subjects, source.ids)
        self._rows = np.flatnonzero(places >= 0)
        self.subjects: Ints = places[self._rows]  # Each row's place in the cohort.
        counts = np.bincount(self.subjects, minlength=len(subjects))
        self.unmatched_subjects = int(np.sum(counts == 0))
        self.unmatched_rows = len(places) - len(self._rows)
        if np.any(counts > 1):
            raise refusal("The candidates have more than one row", subjects[counts > 1])
        # It is usual for some of a cohort to have no genotypes.
        if not (counts.any() if source.is_genetic else counts.all()):
            remedy = f"Their ids are {listing(map(repr, source.ids))}. " + (
                "Genotypes are matched on IID."
                if source.is_genetic
                else "Fit to the subjects who have candidates, or add rows of missing values."
            )
            raise refusal("The candidates have no row", subjects[counts == 0], remedy=remedy)

    def blocks(self) -> list[range]:
        count = len(self.source.about)
        width = BLOCK_BYTES // (self.source.item_size * len(self.source.ids))
        width = min(max(width, 1), _WIDEST_BLOCK)
        return [range(first, min(first + width, count)) for first in range(0, count, width)]

    def read(self, places: range) -> Block:
        return self.source.read(slice(places.start, places.stop), self._rows)

    def column(self, place: int) -> Floats:
        """One candidate in the cohort's order."""
        values = np.full(len(self.subjects) + self.unmatched_subjects, np.nan)
        values[self.subjects] = self.read(range(place, place + 1)).floats()[:, 0]
        return values
