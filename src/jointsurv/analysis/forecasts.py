"""Where subjects' markers are heading."""

import numpy as np
from scipy.special import roots_hermitenorm

from jointsurv.analysis.posterior import by_shard, factors, marker_moments
from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.points import Points
from jointsurv.estimation.estimate import Estimate

COLUMNS = ("mean", "lower", "upper", "observed_lower", "observed_upper", "link_mean", "link_sd")


def forecasts(estimate: Estimate, known: Cohort, times: Floats, z: float) -> Floats:
    """Subjects by markers by times by COLUMNS. `times` has a row for each subject.

    The predictor's mean and variance come from quadrature. Bands take it to be normal.
    """
    layout, parameters = estimate.layout, estimate.parameters
    nodes, weights = roots_hermitenorm(24)

    def of_shard(shard: Cohort) -> Floats:
        found, grid = factors(estimate, shard), times[shard.position]
        points = Points.at(shard, grid.ravel(), np.repeat(np.arange(len(shard)), grid.shape[1]))
        tables = []
        for marker in layout.markers:
            family, own = marker.family, marker.own_block.to_natural(parameters[marker.own])
            centre, variance = marker_moments(layout, parameters, found, marker.trajectory, points)
            sd = np.sqrt(variance)
            band = [family.moments(centre + side * sd, own)[0] for side in (-z, z)]
            if family.is_continuous:
                reach = z * np.sqrt(variance + family.moments(centre, own)[1])
                mean, observed = centre, [centre - reach, centre + reach]
            else:
                mean = (
                    family.moments(centre[:, None] + sd[:, None] * nodes, own)[0]
                    @ weights
                    / weights.sum()
                )
                observed = [np.full(len(mean), np.nan)] * 2
            tables.append(
                np.column_stack([mean, *band, *observed, centre, sd]).reshape(*grid.shape, -1)
            )
        return np.stack(tables, axis=1)

    return np.asarray(by_shard(known, of_shard))
