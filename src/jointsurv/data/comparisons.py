"""Refusing a comparison with a value that never occurs, as in `sex == 'Male'` for `male`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import CheckedColumns, is_text, shown
from jointsurv.data.shards import Shards
from jointsurv.errors import DataError
from jointsurv.spec import expressions
from jointsurv.spec.expressions import compared_values
from jointsurv.spec.model import Specification, label

_LISTED = 20


def _levels(tables: Sequence[CheckedColumns], text: str) -> list[str]:
    """Enough of an expression's values to list."""
    found = []
    for columns in tables:
        values = columns.value(text)
        first = pd.Series(values).dropna().unique()[: _LISTED + 1]
        found += [repr(label(level)) if is_text(values) else label(level) for level in first]
    return found


def unmatched(
    spec: Specification, tables: Sequence[CheckedColumns]
) -> dict[tuple[str, str], list[str]]:
    """Each expression and value that the model compares and no row has, with those that occur."""
    found = {}
    for text, value in {pair for each in spec.expressions for pair in compared_values(each)}:
        names = expressions.variables(text)
        holders = [columns for columns in tables if all(name in columns.table for name in names)]
        if spec.time in names or expressions.learns(text) or not holders:
            continue
        if not any(np.any(columns.value(f"({text}) == {value}") == 1) for columns in holders):
            found[text, value] = _levels(holders, text)
    return found


def _unmatched_in(cohort: Cohort) -> dict[tuple[str, str], list[str]]:
    return cohort.unmatched


def refuse_unmatched(shards: Shards[Cohort]) -> None:
    """Only the whole of a cohort that is being fitted must have each value."""
    found = shards.map(_unmatched_in)
    for text, value in sorted(found[0]):
        if all((text, value) in each for each in found):
            levels = sorted({level for each in found for level in each[text, value]})
            listed = ", ".join(levels[:_LISTED] + ["..."] * (len(levels) > _LISTED))
            raise DataError(
                f"A formula compares '{shown(text)}' with {value}, which never occurs. Its values "
                f"are {listed or 'all missing'}."
            )
