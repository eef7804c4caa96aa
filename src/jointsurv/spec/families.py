"""Marker families: their support, their own parameters, and how they are drawn.

`own` is always a family's own parameters, on the natural scale, and `eta` the linear predictor.
"""

import ast
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betainc, expit, gammaincc, log_ndtr, logit, ndtr

from jointsurv.arrays import Floats, Mask
from jointsurv.errors import ModelError
from jointsurv.spec import expressions, translation
from jointsurv.spec.blocks import Block, Increasing, LogScale, Reciprocal


@dataclass(frozen=True)
class Family:
    """The base class. `lower` and `upper` are expressions for detection limits."""

    name: ClassVar[str]
    support: ClassVar[str] = "a number"
    has_intercept: ClassVar[bool] = True
    has_levels: ClassVar[bool] = False  # Whether values are coded as 0, 1, ... by their levels.
    is_continuous: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False  # Whether every measurement is a whole number.
    is_linear: ClassVar[bool] = False  # Whether the mean is eta, and the variance free of it.
    lower: str | None = None
    upper: str | None = None
    scores: tuple[float, ...] = ()  # The numbers that its levels stand for.

    def supports(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def block(self, n_levels: int) -> Block:
        """Its own parameters."""
        return Block([])

    def working(self, y: Floats) -> Floats:
        """A rough value of eta for each measurement, to start from."""
        return y

    def start(self, spread: float, shares: Floats) -> Floats:
        """Its own parameters to start from, given the working values' residual spread."""
        return np.empty(0)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        """A measurement's mean, which rises with eta, and variance, before any detection limit.

        Forecasts and residuals need only this and `cdf`.
        """
        raise NotImplementedError

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        """The chance of a measurement of at most y, which may be any number."""
        raise NotImplementedError

    def mean_beyond(self, limit: Floats, side: Floats, eta: Floats, own: Floats) -> Floats:
        """With detection limits: the mean of a measurement above (1) or below (-1) one."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        raise NotImplementedError


class Gaussian(Family):
    name = "gaussian"
    is_continuous = True
    is_linear = True

    def block(self, n_levels: int) -> Block:
        return Reciprocal(["sigma"])

    def start(self, spread: float, shares: Floats) -> Floats:
        return np.array([spread / 2])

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


class Binomial(Family):
    name = "binomial"
    support = "0 or 1"
    is_discrete = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def working(self, y: Floats) -> Floats:
        return 4 * y - 2

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return expit(eta), expit(eta) * expit(-eta)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return np.where(y >= 1, 1.0, (y >= 0) * expit(-eta))

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return (rng.random(eta.shape) < expit(eta)).astype(float)


class Poisson(Family):
    name = "poisson"
    support = "a whole number, 0 or more"
    is_discrete = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & (y == np.round(y)))

    def working(self, y: Floats) -> Floats:
        return np.log(y + 0.5)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return np.exp(eta), np.exp(eta)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return np.where(y >= 0, gammaincc(np.floor(np.abs(y)) + 1, np.exp(eta)), 0.0)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return rng.poisson(np.exp(eta)).astype(float)


class NegativeBinomial(Poisson):
    """Its variance is mean + mean^2 / size."""

    name = "negative_binomial"

    def block(self, n_levels: int) -> Block:
        return LogScale(["size"])

    def start(self, spread: float, shares: Floats) -> Floats:
        return np.array([2.0])

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return np.exp(eta), np.exp(eta) + np.exp(2 * eta) / own[0]

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        share = expit(np.log(own[0]) - eta)
        return np.where(y >= 0, betainc(own[0], np.floor(np.abs(y)) + 1, share), 0.0)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return np.asarray(rng.poisson(rng.gamma(own[0], np.exp(eta) / own[0])), dtype=float)


class Ordinal(Family):
    """logit P(level j or lower) = threshold[j] - eta."""

    name = "ordinal"
    support = "a whole number or an ordered category"
    has_intercept = False
    has_levels = True
    is_discrete = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray(y == np.round(y))

    def block(self, n_levels: int) -> Block:
        return Increasing([f"threshold[{j}]" for j in range(n_levels - 1)])

    def start(self, spread: float, shares: Floats) -> Floats:
        return np.asarray(logit(np.cumsum(shares)[:-1]))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        # Counted from the lowest score, so that large scores do not cancel in the variance.
        scores = np.array(self.scores) - self.scores[0]
        odds = np.exp(-np.clip(eta, -500, 500))
        mean, square = np.zeros((2, *eta.shape))
        for threshold, step, square_step in zip(
            own, np.diff(scores), np.diff(scores**2), strict=True
        ):
            above = 1 / (1 + np.exp(threshold) * odds)
            mean += step * above
            square += square_step * above
        return self.scores[0] + mean, np.maximum(square - mean**2, 0)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        thresholds = np.concatenate([[-np.inf], own, [np.inf]])
        return np.asarray(expit(thresholds[np.searchsorted(self.scores, y, "right")] - eta))

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return np.searchsorted(own, rng.logistic(eta)).astype(float)


FAMILIES = {cls.name: cls for cls in (Gaussian, Binomial, Poisson, NegativeBinomial, Ordinal)}


def family(text: str) -> Family:
    """Parse a family's name, or "gaussian(lower=..., upper=...)"."""
    match expressions.parse(translation.expression(str(text))):
        case ast.Name(name) if name in FAMILIES:
            return FAMILIES[name]()
        case ast.Call(ast.Name("gaussian"), [], keywords):
            given = {str(keyword.arg): ast.unparse(keyword.value) for keyword in keywords}
            if given.keys() <= {"lower", "upper"}:
                return Gaussian(**given)
    raise ModelError(
        f"Unknown family '{text}'. Choose from {', '.join(FAMILIES)}, or give detection limits "
        'as in "gaussian(lower=0.1, upper=30)".'
    )
