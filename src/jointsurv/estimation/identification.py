"""Refusals, before a fit, of data that cannot identify the model."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import shown
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout
from jointsurv.design.marker import MarkerModel
from jointsurv.design.transformation_knots import refuse_unfixed
from jointsurv.errors import DataError, listing
from jointsurv.spec.families.two_part import Presence

# The share of a column's sum of squares below which the earlier columns explain all of it.
_NOTHING_LEFT = 1e-12


def refuse_collinear(gram: Floats, names: Sequence[str], where: str) -> None:
    """Name the first column that earlier ones determine, given their cross-products."""
    if not np.isfinite(gram).all():
        raise DataError(f"Values in {where} are too large to square. Rescale them.")
    scale = np.sqrt(np.diag(gram))
    if not scale.all():
        name = names[int(scale.argmin())]
        raise DataError(f"'{name}' does not vary in {where}, so it cannot be estimated.")
    unit = gram / scale / scale[:, None]
    left = unit.copy()
    for k in range(len(names)):
        if left[k, k] < _NOTHING_LEFT:
            weights = np.linalg.solve(unit[:k, :k], unit[:k, k])
            others = listing(f"'{names[j]}'" for j in range(k) if abs(weights[j]) > 1e-4)
            raise DataError(
                f"'{names[k]}' is collinear with {others} in {where}, so their effects cannot be "
                "told apart. Remove one."
            )
        left[k:, k:] -= np.outer(left[k:, k], left[k, k:] / left[k, k])


def _pair_moments(cohort: Cohort, pairs: Sequence[tuple[str, str]]) -> Floats:
    """For each pair of markers, the cross-products of (1, y, z) where both are measured."""
    moments = np.empty((len(pairs), 3, 3))
    for k, names in enumerate(pairs):
        rows = np.array([np.ones(len(cohort.visits.time)), *map(cohort.visits.measured.get, names)])
        rows = rows[:, ~np.isnan(rows[1] + rows[2])]
        moments[k] = rows @ rows.T
    return moments


def _refuse_duplicates(shards: Shards[Cohort], census: Census) -> None:
    pairs = list(combinations(census.values, 2))
    found = np.sum(shards.map(_pair_moments, pairs), axis=0) if pairs else []
    for (first, second), moments in zip(pairs, found, strict=True):
        shared, counts = moments[0, 0], (census.values[first], census.values[second])
        (a, ab), (_, b) = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]) / (shared or 1)
        in_step = shared >= max(10, min(counts) / 2) and ab**2 > (1 - 1e-10) * a * b > 0
        sums = [census.checksums[f"marker {name}"] for name in (first, second)]
        # Twins in separate rows. Whole numbers could add up alike by chance.
        twins = (
            counts[0] == counts[1] >= 10
            and sums[0] % 1
            and abs(sums[0] - sums[1]) < 1e-13 * sums[0]
        )
        if in_step or twins:
            raise DataError(
                f"The markers '{first}' and '{second}' duplicate each other. Remove one."
            )


def _refuse_no_zeros(marker: MarkerModel, census: Census) -> None:
    name = marker.name
    if (
        isinstance(marker.family, Presence)
        and census.checksums[f"marker {name}"] == census.values[name]
    ):
        raise DataError(
            f"'{name}' cannot be fitted, as no value is zero. Use the family lognormal."
        )


def refuse_empty(
    layout: Layout, shards: Shards[Cohort], census: Census, held: Collection[int]
) -> None:
    """Refuse a cause with no events, a marker with no values, and one that repeats another."""
    status = shown(layout.spec.outcome.status)
    if layout.processes and not any(census.events.values()):
        raise DataError(f"There are no events: '{status}' marks every subject as censored.")
    for cause in layout.processes:
        if not census.events.get(cause.label) and not set(cause.intercepts) <= set(held):
            occur = listing(name for name, count in census.events.items() if count)
            only_recur = census.censored == census.subjects and cause.exposure.selects
            remedy = " If nothing but censoring ends follow-up, write Surv(...) ~ 1." * only_recur
            raise DataError(
                f"The {cause.exposure.noun} '{cause.label}' has no events. Those in '{status}' "
                f"are: {occur}.{remedy}"
            )
    for marker in layout.markers:
        if not census.values[marker.name]:
            raise DataError(f"The marker '{marker.name}' has no values.")
        if len(marker.levels) == 1:
            raise DataError(f"The marker '{marker.name}' has only the level {marker.levels[0]}.")
        refuse_unfixed(marker.name, marker.family, shards)
        _refuse_no_zeros(marker, census)
    _refuse_duplicates(shards, census)
