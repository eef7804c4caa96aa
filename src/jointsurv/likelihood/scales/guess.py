"""About where each subject's posterior of the scales' factors lies. A rule starts there."""

import numpy as np
from scipy.special import wrightomega

from jointsurv.arrays import Floats
from jointsurv.kernel import ONE
from jointsurv.likelihood.scales.given import Given, blocks_of
from jointsurv.likelihood.scales.structure import sizes_of


def _squares_left(given: Given, scale: int) -> Floats:
    """Each subject's sum of squares about a trajectory of their own, where the factors are zero."""
    scaled = given.scaled
    structure = scaled.problem.structure
    rows = scaled.scales[scale]
    means = np.zeros(1 + max(effect for effect, _ in structure.loadings) + 1)
    means[ONE] = 1
    for place, (effect, factor) in enumerate(structure.loadings, structure.n_multipliers):
        means[effect] += scaled.values[place] * (factor == 0)
    part = next(part for part in rows.parts if part.is_square)
    first = sum(sizes_of(structure)[: len(structure.channels) + part.place])
    slots = np.zeros((len(part.columns), given.levels.shape[1]))
    for slot, constant, _, effect in structure.entries:
        if 0 <= slot - first < len(slots):
            by_subject = 1 if constant == ONE else given.problem.constants[:, constant]
            slots[slot - first] += means[effect] * by_subject
    roots = blocks_of(given.problem)[part.place]
    residuals = np.zeros_like(slots)
    size = given.problem.structure.gaussian_sizes[part.place]
    for place, (row, column) in enumerate(zip(*np.triu_indices(size), strict=True)):
        if rows.n_random_slots <= row <= column < len(slots):
            residuals[row] += roots[:, place] * slots[column]
    return np.asarray((residuals**2).sum(axis=0) * np.exp(-2 * given.levels[scale]))


def rough_posterior(given: Given) -> tuple[Floats, Floats]:
    """Each subject's mean and Cholesky factor, from the scatter of their measurements alone.

    With d degrees of freedom and a sum of squares S, a scale's random part u has about the
    likelihood exp(-d u - S exp(-2u) / 2). Its mode under a normal prior is Wright's omega function.
    """
    count = given.levels.shape[1]
    size = given.loadings.shape[1]
    precision = np.tile(np.eye(size), (count, 1, 1))
    pull = np.zeros((count, size))
    for scale, (rows, loadings) in enumerate(zip(given.scaled.scales, given.loadings, strict=True)):
        if not (variance := loadings @ loadings) > 1e-12:
            continue
        freedom = np.maximum(rows.totals[0] - rows.n_random_slots, 0)
        squares = np.nan_to_num(_squares_left(given, scale)) * (freedom > 0)
        omega = wrightomega(np.log(2 * variance * squares + 1e-300) + 2 * freedom * variance)
        mode = omega / 2 - freedom * variance
        skew = omega * variance / (1 + omega) ** 2  # The mean lies about this far above the mode.
        precision += (omega / variance)[:, None, None] * np.outer(loadings, loadings)
        pull += ((1 + omega) * (mode + skew) / variance)[:, None] * loadings
    covariance = np.linalg.inv(precision)
    return np.einsum("ife,ie->if", covariance, pull), np.linalg.cholesky(covariance)
