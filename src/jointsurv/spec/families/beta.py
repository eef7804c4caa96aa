"""Proportions, with the logit link. The kernel has the log of the precision."""

import numpy as np
from scipy.special import betainc, expit, loggamma, logit

from jointsurv.arrays import Floats, Mask, Numbers
from jointsurv.spec.blocks import Block, LogScale
from jointsurv.spec.families.base import ConvexRows, Family, Observations, Part, logistic

_SMALLEST = np.finfo(float).tiny


class Beta(Family):
    """Its variance is mean (1 - mean) / (1 + precision)."""

    name = "beta"
    support = "strictly between 0 and 1"
    remedy = (
        'For a count out of a total use "binomial(trials=...)", and for a score that reaches its '
        'ends "transformed".'
    )
    is_continuous = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y > 0) & (y < 1))

    def block(self, n_levels: int) -> Block:
        return LogScale(["precision"])

    def working(self, y: Floats) -> Floats:
        return np.asarray(np.clip(logit(y), -15, 15))

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        """The logit's variance is about 1 / (precision mean (1 - mean))."""
        return np.array([(2 / spread) ** 2 / (expit(level) * expit(-level))])

    def steps(self, spread: float) -> tuple[float, float]:
        return min(spread, 2.0), 1.0

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        return [ConvexRows("beta", weights=seen.y / (1 - seen.y), log_weight=0)]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        precision = np.exp(own[0])
        a = precision * logistic(eta)
        b = precision * logistic(-eta)
        ways = loggamma(precision) - loggamma(a) - loggamma(b)
        return np.asarray(ways + (a - 1) * np.log(seen.y) + (b - 1) * np.log1p(-seen.y))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return expit(eta), expit(eta) * expit(-eta) / (1 + own[0])

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return np.asarray(betainc(own[0] * expit(eta), own[0] * expit(-eta), np.clip(y, 0, 1)))

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        y = rng.beta(own[0] * expit(eta), own[0] * expit(-eta))
        return np.asarray(np.clip(y, _SMALLEST, np.nextafter(1, 0)))
