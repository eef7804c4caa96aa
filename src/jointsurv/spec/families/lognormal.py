"""Positive amounts whose logarithm is Gaussian, with any detection limits."""

import numpy as np
from scipy.special import log_ndtr

from jointsurv.arrays import Floats, Mask, Numbers
from jointsurv.spec.blocks import Block
from jointsurv.spec.families.base import Family, Observations, Part, constants
from jointsurv.spec.families.gaussian import Gaussian

_OF_LOG = Gaussian()


def _log(y: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(y, 0)))


def _logged(seen: Observations) -> Observations:
    return Observations._make(None if values is None else _log(values) for values in seen)


def _log_slopes(seen: Observations) -> Floats:
    """Of the logarithm, where it turns a density."""
    return np.where(seen.sides == 0, -np.log(seen.y), 0)


class LogNormal(Family):
    """Unlike a Gaussian `log(y)`, its likelihood and its forecasts are those of y itself."""

    name = "lognormal"
    support = "positive"
    remedy = 'For a marker with true zeros, use the family "two_part".'
    is_continuous = True
    options = ("lower", "upper")

    def supports(self, y: Floats) -> Mask:
        return np.asarray(y > 0)

    def block(self, n_levels: int) -> Block:
        return _OF_LOG.block(n_levels)

    def working(self, y: Floats) -> Floats:
        return np.log(y)

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        return _OF_LOG.start(spread, level, shares)

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        return [*_OF_LOG.parts(_logged(seen), n_own), constants(_log_slopes(seen))]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        return _OF_LOG.log_density(_logged(seen), eta, own) + _log_slopes(seen)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta + own[0] ** 2 / 2)
        return mean, mean**2 * np.expm1(own[0] ** 2)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return _OF_LOG.cdf(_log(y), eta, own)

    def mean_beyond(self, limit: Floats, side: Floats, eta: Floats, own: Floats) -> Floats:
        inside = side * (eta - np.log(limit)) / own[0]
        tilt = log_ndtr(inside + side * own[0]) - log_ndtr(inside)
        return np.asarray(np.exp(eta + own[0] ** 2 / 2 + tilt))

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return rng.lognormal(eta, own[0])
