"""Where subjects' markers are heading."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, roots_hermitenorm

from jointsurv.analysis.posterior import Factors, by_shard, factors, marker_moments
from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import MarkerModel
from jointsurv.design.points import Points
from jointsurv.estimation.estimate import Estimate

COLUMNS = ("mean", "lower", "upper", "observed_lower", "observed_upper", "link_mean", "link_sd")
_NODES, _WEIGHTS = roots_hermitenorm(24)


def _quantile(shares: Floats, centres: Floats, sds: Floats, z: float) -> Floats:
    """Of mixtures of normals, given as classes by points, at the level of a standard normal's z."""
    own = centres + z * sds
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(60 if len(shares) > 1 else 0):
        middle = (low + high) / 2
        # A class with no spread is a step.
        below = (shares * ndtr((middle - centres) / np.maximum(sds, 1e-100))).sum(axis=0) < ndtr(z)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.asarray(high)


def _forecast(
    estimate: Estimate, marker: MarkerModel, found: Factors, points: Points, z: float
) -> Floats:
    """Points by COLUMNS."""
    layout, parameters, family = estimate.layout, estimate.parameters, marker.family
    own, shares = (
        marker.own_block.to_natural(parameters[marker.own]),
        found.shares[:, points.subject],
    )
    within = [
        replace(found, shares=np.broadcast_to(only[:, None], found.shares.shape))
        for only in np.eye(len(shares))
    ]
    centres, variances = np.stack(
        [marker_moments(layout, parameters, each, marker.trajectory, points) for each in within], 1
    )
    centre, sds = (shares * centres).sum(axis=0), np.sqrt(variances)
    sd = np.sqrt((shares * (variances + (centres - centre) ** 2)).sum(axis=0))
    band = [family.moments(_quantile(shares, centres, sds, side), own)[0] for side in (-z, z)]
    if family.is_continuous:
        spreads = np.sqrt(variances + family.moments(centres, own)[1])
        mean, observed = centre, [_quantile(shares, centres, spreads, side) for side in (-z, z)]
    else:
        mean = sum(
            weight * (shares * family.moments(centres + node * sds, own)[0]).sum(axis=0)
            for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True)
        )
        observed = [np.full(len(centre), np.nan)] * 2
    points.refuse(~np.isfinite(mean + band[1]), f"The forecast of '{marker.name}' overflows")
    return np.column_stack([mean, *band, *observed, centre, sd])


def forecasts(estimate: Estimate, known: Cohort, times: Floats, z: float) -> Floats:
    """Subjects by markers by times by COLUMNS. `times` has a row for each subject.

    The predictor's mean and variance come from quadrature. Beyond those it is taken to be normal,
    unless the model has mass points, where its distribution is exact.
    """

    def of_shard(shard: Cohort) -> Floats:
        found, grid = factors(estimate, shard), times[shard.position]
        points = Points.at(shard, grid.ravel(), np.repeat(np.arange(len(shard)), grid.shape[1]))
        with np.errstate(over="ignore", invalid="ignore"):
            tables = [_forecast(estimate, m, found, points, z) for m in estimate.layout.markers]
        return np.stack([table.reshape(*grid.shape, -1) for table in tables], axis=1)

    return np.asarray(by_shard(known, of_shard))
