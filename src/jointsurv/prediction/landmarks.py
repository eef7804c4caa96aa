"""Landmarks and horizons, as users give them, checked and put on the formulas' clock."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.errors import ModelError, refusal

# A number, a column of the subjects table, or one number for each id.
Landmark = float | str | Mapping[Any, float] | Any
# Times this close, relative to their size, differ only by how they were computed or printed.
ROUNDING = 1e-12


def known_at(cohort: Cohort, landmark: Floats) -> Cohort:
    """`Cohort.until`, but a first visit still gives its covariates, which hold from the origin."""
    known, visits = cohort.until(landmark), cohort.visits
    if not visits.covariates:
        return known
    subject = visits.subject
    early, first = visits.time <= landmark[subject], np.diff(subject, prepend=-1) > 0
    measured = {name: np.where(early, y, np.nan) for name, y in visits.measured.items()}
    return replace(known, visits=replace(visits, measured=measured).where(early | first))


def sorted_times(times: ArrayLike, name: str = "times") -> Floats:
    found = np.ravel(times)
    if not len(found) or found.dtype.kind not in "iuf" or not np.isfinite(found).all():
        raise ModelError(f"{name} must be one or more finite numbers.")
    return np.unique(found.astype(float))


def pairs(
    landmark: ArrayLike, horizon: ArrayLike | None, after: ArrayLike | None
) -> dict[float, Floats]:
    """Each of several common landmarks, with the horizons that follow it."""
    starts = sorted_times(landmark, "landmark").tolist()
    if horizon is None and after is not None:
        if (lengths := sorted_times(after, "after"))[0] <= 0:
            raise ModelError("after must be positive.")
        return {start: start + lengths for start in starts}
    if horizon is None or after is not None:
        raise ModelError("Give either horizon=, on the model's clock, or after=, since a landmark.")
    ends = sorted_times(horizon, "horizon")
    if ends[0] <= starts[0] or ends[-1] <= starts[-1]:
        raise ModelError(
            "Each horizon must follow a landmark, and each landmark precede a horizon. For times "
            "counted from each landmark, pass after= in place of horizon=."
        )
    return {start: ends[ends > start] for start in starts}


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
    if (early := found[:, 0] < known.exit - ROUNDING * np.abs(grid[:, 0])).any():
        remedy = "For times counted from each landmark, pass after= in place of times=."
        raise refusal(
            "A time to predict for is before the landmark", known.ids[early], remedy=remedy
        )
    return np.maximum(found, known.exit[:, None])
