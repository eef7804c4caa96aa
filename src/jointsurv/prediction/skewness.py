"""The skewness of a marker's predictor at any number of points, for a pass over each effect.

Tilting a posterior by exp(s u) moves a predictor's variance by s times its third cumulant with u.
"""

import numpy as np
from scipy.special import ndtri

from jointsurv import kernel
from jointsurv.arrays import Floats, Mask
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integrand
from jointsurv.prediction.posterior import Factors, class_moments, quadrature_of

# In posterior standard deviations of the effect: the tilt, and the error of the distant
# measurement that makes it.
_TILT = 0.05
_BLUR = 1e4
# A skewness, times the square of a normal quantile, that leaves the later terms of its expansion
# under a thousandth of a standard deviation.
_SLIGHT = 0.06


def is_slight(skew: Floats, chances: Floats) -> Mask:
    """Whether it is enough to correct normal quantiles for."""
    return np.asarray(np.abs(skew) * np.max(ndtri(chances) ** 2) < _SLIGHT)


def skewness(estimate: Estimate, given: Factors, predictor: Predictor, points: Points) -> Floats:
    """For a model with one class. NaN where the predictor has no spread."""
    quadrature = quadrature_of(estimate)
    mixture = Integrand(estimate.layout, points.cohort).given_all(quadrature.rule)
    variance = class_moments(estimate, given, predictor, points)[1][0]
    matrices = estimate.layout.effect_matrices(estimate.parameters)
    sds = np.sqrt(np.abs(np.einsum("iee->ei", given.covariance(matrices))))
    cumulant = np.zeros(len(points))
    for term in predictor:
        if term.effect == kernel.ONE or not matrices[0, term.effect, 1:].any():
            continue
        sd = sds[term.effect]
        row = np.column_stack([1 / (_BLUR * sd), np.full(len(sd), -_TILT * _BLUR)])
        tilted = mixture.measuring([term.effect, kernel.ONE], row)
        moved = Factors.of(tilted.posterior(estimate.parameters, quadrature, ["factors"]))
        slope = (class_moments(estimate, moved, predictor, points)[1][0] - variance) / _TILT
        cumulant += points.product(term.pieces) * sd[points.subject] * slope
    return np.asarray(cumulant / variance**1.5)
