"""Landmarks and horizons, as users give them, checked and put on the formulas' clock."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.tables import places_among
from jointsurv.errors import ModelError, refusal
from jointsurv.spec import expressions, translation

# A number, a column of the subjects table or an expression in them, or one number for each id.
Landmark = float | str | Mapping[Any, float] | Any
FORMS = (
    'landmark must be a number, one number for each id, an expression such as "entry + 2", or the '
    "name of a column, which may hold dates."
)


def as_expression(landmark: str, columns: Any = ()) -> str:
    """Text is a column's name, unless there is no such column and it does arithmetic."""
    is_name = landmark in columns or set(landmark).isdisjoint("+-*/(")
    return expressions.column(landmark) if is_name else translation.expression(landmark)


def columns_in(landmark: str) -> list[str]:
    """The columns that text may name, as a whole or in an expression."""
    with suppress(ModelError):
        return [landmark, *expressions.variables(as_expression(landmark))]
    return [landmark]


def by_id(landmark: "Mapping[Any, float] | pd.Series[Any]", ids: "pd.Index[Any]") -> Floats:
    """Each id's landmark, or NaN."""
    given = pd.Series(landmark).infer_objects()
    if given.dtype.kind not in "iuf" or not given.index.is_unique:
        raise ModelError(FORMS)
    by_row = given.index.name is None and given.index.equals(pd.RangeIndex(len(given)))
    if isinstance(landmark, pd.Series) and by_row and not given.index.equals(ids):
        raise ModelError(
            "The landmark's index counts rows, where ids are needed. Name the column instead, or "
            f"take the Series from subjects.set_index({ids.name or 'id'!r})."
        )
    values = np.append(given.to_numpy(float, na_value=np.nan), np.nan)
    return values[places_among(given.index, ids)]


def require_known(landmarks: Floats, ids: "pd.Index[Any]") -> Floats:
    if not np.isfinite(landmarks).all():
        raise refusal("The landmark is missing", ids[~np.isfinite(landmarks)])
    return landmarks


def sorted_times(times: ArrayLike, name: str = "times") -> Floats:
    found = np.ravel(times)
    if not len(found) or found.dtype.kind not in "iuf" or not np.isfinite(found).all():
        raise ModelError(f"{name} must be one or more finite numbers.")
    return np.unique(found.astype(float))


def time_grid(known: Cohort, times: ArrayLike | None, after: ArrayLike | None) -> Floats:
    """A sorted row of times for each subject, on the user's clock."""
    if (times is None) == (after is None):
        raise ModelError("Give either times=, on the clock of exit, or after=, since the landmark.")
    if after is not None:
        return (known.exit + known.shift)[:, None] + sorted_times(after, "after")
    assert times is not None
    return np.tile(sorted_times(times), (len(known), 1))


def horizons(known: Cohort, grid: Floats) -> Floats:
    """The grid on the formulas' clock. None of it may be before a landmark."""
    found = grid - known.shift[:, None]
    if (early := known.near(found[:, 0], known.exit) < known.exit).any():
        remedy = "For times counted from each landmark, pass after= in place of times=."
        raise refusal(
            "A time to predict for is before the landmark", known.ids[early], remedy=remedy
        )
    return np.maximum(found, known.exit[:, None])
