"""Where the knots of a marker's estimated transformation go, and whether its values fix it."""

from functools import partial

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.sample import ShardedSample
from jointsurv.data.shards import Shards
from jointsurv.errors import DataError, counted
from jointsurv.spec import limits
from jointsurv.spec.families import Family
from jointsurv.spec.families.transformed import Transformed


def _values(marker: str, family: Transformed, cohort: Cohort) -> tuple[Floats, Floats]:
    y = cohort.visits.measured[marker]
    seen = ~np.isnan(y)
    return np.clip(y[seen], *family.limits), cohort.case_weights[cohort.visits.subject[seen]]


def placed_knots(marker: str, family: Family, shards: Shards[Cohort]) -> tuple[float, ...]:
    """None for any other family. Tied quantiles give one knot."""
    if not isinstance(family, Transformed):
        return ()
    stated = family.stated_knots
    if stated.ndim:
        return tuple(stated.tolist())
    sample = ShardedSample(shards, partial(_values, marker, family))
    lowest, highest, _ = sample.extent
    if not lowest < highest:
        raise DataError(f"The marker '{marker}' needs values that differ, to place its knots by.")
    knots = np.linspace(lowest, highest, int(stated))
    if not family.is_evenly_spaced:
        knots[1:-1] = sample.observed_quantiles(np.linspace(0, 1, len(knots)))[1:-1]
    return tuple(np.unique(knots).tolist())


def _some_by_interval(cohort: Cohort, marker: str, family: Transformed) -> Floats:
    """A few distinct values from each knot to the next, and beyond the outer ones."""
    values = np.unique(_values(marker, family, cohort)[0])
    groups = np.split(values, np.searchsorted(values, family.scores))
    return np.concatenate([values[-1:], *(group[: limits.BASIS_COLUMNS] for group in groups)])


def refuse_unfixed(marker: str, family: Family, shards: Shards[Cohort]) -> None:
    """Refuse knots that do not suit the values that a transformation is to be fitted to."""
    if not isinstance(family, Transformed):
        return
    values = np.unique(np.concatenate(shards.map(_some_by_interval, marker, family)))
    knots = np.array(family.scores)
    if values[0] < knots[0] or values[-1] > knots[-1]:
        raise DataError(
            f"The marker '{marker}' runs from {values[0]:g} to {values[-1]:g}, past its outer "
            "knots. The first and last of knots= are the lowest and highest scores."
        )
    if len(values) < len(knots) + 2:
        raise DataError(
            f"The marker '{marker}' has {counted(len(values), 'distinct value')}, too few for a "
            f'transformation with {len(knots)} knots. Use the family "ordinal", or fewer knots.'
        )
    held = np.searchsorted(values, knots[1:], "right") - np.searchsorted(values, knots[:-1])
    if not held.all():
        k = int(held.argmin())
        raise DataError(
            f"The marker '{marker}' has no value from {knots[k]:g} to {knots[k + 1]:g}, so its "
            "transformation cannot be estimated there. Move or remove one of those knots."
        )
