"""Normal errors, with any detection limits. The kernel has 1 / sigma."""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr

from jointsurv.arrays import Floats, Numbers
from jointsurv.spec.blocks import Block, Reciprocal
from jointsurv.spec.families.base import ConvexRows, Family, Observations, Part, Remainder


def _constant(own: Numbers) -> Numbers:
    return np.asarray(np.log(own) - np.log(2 * np.pi) / 2)


def _unit_constant(own: Numbers) -> Numbers:
    return _constant(np.ones(1))


class Gaussian(Family):
    name = "gaussian"
    is_continuous = True
    options = ("lower", "upper")
    is_linear = True
    is_normal = True

    def block(self, n_levels: int) -> Block:
        return Reciprocal(["sigma"])

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        return np.array([spread / 2])

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        if seen.lower is None and seen.upper is None:
            return [ConvexRows("square", offset=-seen.y, factor=0), Remainder(_constant, 1)]
        y = seen.limited
        sign = -seen.sides
        exact = sign == 0
        return [
            ConvexRows("probit", ~exact, sign[~exact], -y[~exact], factor=0),
            ConvexRows("square", exact, offset=-y[exact], factor=0),
            Remainder(_constant, 1, measurement=exact),
        ]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        precision = own[0]
        log = np.log(precision) - np.log(2 * np.pi) / 2 - (precision * (seen.y - eta)) ** 2 / 2
        for sign, limit in ((1, seen.lower), (-1, seen.upper)):
            if limit is None:
                continue
            rows = (sign * seen.y <= sign * limit)[:, 0]
            x = sign * (precision * (limit - eta))[rows]
            tail = log_ndtr(x.real)  # scipy's complex version is too rough to step through.
            slope = np.exp(-(x.real**2) / 2 - tail) / np.sqrt(2 * np.pi)
            log[rows] = tail + (x - x.real) * slope
        return np.asarray(log)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return eta, np.full_like(eta, own[0] ** 2)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return np.asarray(ndtr((y - eta) / own[0]))

    def mean_beyond(self, limit: Floats, side: Floats, eta: Floats, own: Floats) -> Floats:
        inside = side * (eta - limit) / own[0]
        mills = np.exp(-(inside**2) / 2 - log_ndtr(inside)) / np.sqrt(2 * np.pi)
        return np.asarray(eta + side * own[0] * mills)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return rng.normal(eta, own[0])


class ScaledGaussian(Gaussian):
    """With sigma from `log_sigma=`. It has no parameter, and `own[0]` is an array, as eta is."""

    is_normal = False

    def block(self, n_levels: int) -> Block:
        return Block([])

    def start(self, *given: Any) -> Floats:
        return np.empty(0)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        """Without a sigma, the variance is unknown."""
        return super().moments(eta, own if len(own) else np.array([np.nan]))

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        """Where sigma is 1."""
        return [
            part._replace(factor=None)
            if isinstance(part, ConvexRows)
            else part._replace(of_kind=_unit_constant)
            for part in super().parts(seen, n_own)
        ]
