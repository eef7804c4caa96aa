"""Parameter vectors from the estimates' normal approximation."""

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import critical_value


def covariance_root(estimate: Estimate) -> Floats:
    """R, such that R R' is the covariance. It does not depend on the parameters' units."""
    scale = np.sqrt(np.abs(np.diag(estimate.covariance)))
    scale[scale == 0] = 1
    variances, axes = np.linalg.eigh(estimate.covariance / scale / scale[:, None])
    return np.asarray(scale[:, None] * axes * np.sqrt(np.maximum(variances, 0)) @ axes.T)


def parameter_draws(estimate: Estimate, count: int, seed: int | None, level: float) -> Floats:
    """Draws from the estimates' normal approximation, kept where the parameters are in range.

    Over few clusters they are spread out, so that an interval of the level is Student's.
    """
    root = covariance_root(estimate)
    root *= critical_value(level, estimate.cluster_df) / critical_value(level)
    z = np.random.default_rng(seed).standard_normal((2 * count, len(root)))
    draws = estimate.parameters + np.stack([z, -z], axis=1).reshape(-1, len(root)) @ root.T
    names = estimate.layout.parameters
    natural = names.to_natural(draws)
    valid = [
        np.isfinite(row).all() and all(block.allows(row[where]) for block, where in names.blocks)
        for row in natural
    ]
    if sum(valid) < count:
        raise ModelError(
            "The estimates are too uncertain for intervals: most draws from their normal "
            "approximation are out of range. Leave out level=, or fit a simpler model."
        )
    return np.asarray(draws[valid][:count])
