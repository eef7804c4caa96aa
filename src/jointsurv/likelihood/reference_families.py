"""The reference's log densities: of eta (rows by nodes), given a family's own parameters."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, log_ndtr, loggamma

from jointsurv.arrays import Floats, Numbers


def _gaussian(eta: Numbers, own: Numbers, y: Floats, lower: Floats, upper: Floats) -> Numbers:
    precision = own[0]
    exact = np.log(precision) - np.log(2 * np.pi) / 2 - (precision * (y - eta)) ** 2 / 2
    for beyond, sign, limit in ((y <= lower, 1, lower), (y >= upper, -1, upper)):
        rows = beyond[:, 0]
        x = sign * precision * (limit[rows] - eta[rows])
        tail = log_ndtr(x.real)  # scipy's complex version is not accurate enough to step through.
        exact[rows] = tail + (x - x.real) * np.exp(-(x.real**2) / 2 - tail) / np.sqrt(2 * np.pi)
    return np.asarray(exact)


def _logistic(x: Numbers) -> Numbers:
    return np.asarray(1 / (1 + np.exp(-x)))


def _binomial(eta: Numbers, own: Numbers, y: Floats, *_: Floats) -> Numbers:
    return np.log(_logistic((2 * y - 1) * eta))


def _poisson(eta: Numbers, own: Numbers, y: Floats, *_: Floats) -> Numbers:
    return np.asarray(y * eta - np.exp(eta) - gammaln(y + 1))


def _negative_binomial(eta: Numbers, own: Numbers, y: Floats, *_: Floats) -> Numbers:
    size, mean = np.exp(own[0]), np.exp(eta)
    ways = loggamma(y + size) - loggamma(size) - gammaln(y + 1)
    return np.asarray(ways + size * np.log(size / (size + mean)) + y * np.log(mean / (size + mean)))


def _ordinal(eta: Numbers, own: Numbers, y: Floats, *_: Floats) -> Numbers:
    thresholds = np.concatenate([[-500], own, [500]])
    below, above = thresholds[y.astype(int)] - eta, thresholds[y.astype(int) + 1] - eta
    sign = np.where((below + above).real > 0, -1, 1)  # Subtract in the tail that keeps digits.
    return np.asarray(np.log(sign * (_logistic(sign * above) - _logistic(sign * below))))


DENSITIES: dict[str, Callable[..., Numbers]] = {
    "gaussian": _gaussian,
    "binomial": _binomial,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "ordinal": _ordinal,
}
