"""Refusing a comparison with a value that never occurs, as in `sex == 'Male'` for `male`."""

import ast
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import Columns, is_text
from jointsurv.data.shards import Shards
from jointsurv.errors import DataError
from jointsurv.spec import expressions
from jointsurv.spec.model import Specification, label

_LISTED = 20


def _levels(tables: Sequence[Columns], name: str) -> list[str]:
    """Enough of a column's values to list."""
    found = []
    for columns in tables:
        values = columns[name]
        first = pd.Series(values).dropna().unique()[: _LISTED + 1]
        found += [repr(label(level)) if is_text(values) else label(level) for level in first]
    return found


def unmatched(spec: Specification, tables: Sequence[Columns]) -> dict[tuple[str, str], list[str]]:
    """Each column and value that the model compares and no row has, with values that do occur."""
    found = {}
    for text in spec.expressions:
        for name, constant in expressions.compared_values(text):
            value = ast.unparse(constant)
            holders = [columns for columns in tables if name in columns.table]
            if name == spec.time or not holders:
                continue
            test = f"{expressions.column(name)} == {value}"
            if not any(np.any(columns.value(test) == 1) for columns in holders):
                found[name, value] = _levels(holders, name)
    return found


def _unmatched_in(cohort: Cohort) -> dict[tuple[str, str], list[str]]:
    return cohort.unmatched


def refuse_unmatched(shards: Shards[Cohort]) -> None:
    """Only the whole of a cohort that is being fitted must have each value."""
    found = shards.map(_unmatched_in)
    for name, value in found[0]:
        if all((name, value) in each for each in found):
            levels = sorted({level for each in found for level in each[name, value]})
            listed = ", ".join(levels[:_LISTED] + ["..."] * (len(levels) > _LISTED))
            raise DataError(
                f"A formula compares '{name}' with {value}, which never occurs. Its values are "
                f"{listed or 'all missing'}."
            )
