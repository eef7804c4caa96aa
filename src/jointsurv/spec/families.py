"""Marker families: their support, their own parameters, and how they are drawn.

`own` is always a family's own parameters, on the natural scale, and `eta` the linear predictor.
"""

import ast
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from jointsurv.arrays import Floats, Mask
from jointsurv.errors import ModelError
from jointsurv.spec import expressions
from jointsurv.spec.blocks import Block, Increasing, LogScale, Reciprocal


@dataclass(frozen=True)
class Family:
    """The base class. `lower` and `upper` are expressions for detection limits."""

    name: ClassVar[str]
    support: ClassVar[str] = "a number"
    has_intercept: ClassVar[bool] = True
    has_levels: ClassVar[bool] = False  # Whether values are coded as 0, 1, ... by their levels.
    is_continuous: ClassVar[bool] = False
    lower: str | None = None
    upper: str | None = None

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
        """A measurement's mean and variance, before any detection limit."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        raise NotImplementedError


class Gaussian(Family):
    name = "gaussian"
    is_continuous = True

    def block(self, n_levels: int) -> Block:
        return Reciprocal(["sigma"])

    def start(self, spread: float, shares: Floats) -> Floats:
        return np.array([spread / 2])

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return eta, np.full_like(eta, own[0] ** 2)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return rng.normal(eta, own[0])


class Binomial(Family):
    name = "binomial"
    support = "0 or 1"

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def working(self, y: Floats) -> Floats:
        return 4 * y - 2

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return expit(eta), expit(eta) * expit(-eta)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return (rng.random(eta.shape) < expit(eta)).astype(float)


class Poisson(Family):
    name = "poisson"
    support = "a whole number, 0 or more"

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & (y == np.round(y)))

    def working(self, y: Floats) -> Floats:
        return np.log(y + 0.5)

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return np.exp(eta), np.exp(eta)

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

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return np.asarray(rng.poisson(rng.gamma(own[0], np.exp(eta) / own[0])), dtype=float)


class Ordinal(Family):
    """logit P(level j or lower) = threshold[j] - eta."""

    name = "ordinal"
    support = "a whole number or an ordered category"
    has_intercept = False
    has_levels = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray(y == np.round(y))

    def block(self, n_levels: int) -> Block:
        return Increasing([f"threshold[{j}]" for j in range(n_levels - 1)])

    def start(self, spread: float, shares: Floats) -> Floats:
        return np.asarray(logit(np.cumsum(shares)[:-1]))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        above = expit(eta[..., None] - own)
        mean = above.sum(axis=-1)
        return mean, above @ (2 * np.arange(len(own)) + 1) - mean**2

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return np.searchsorted(own, rng.logistic(eta)).astype(float)


FAMILIES = {cls.name: cls for cls in (Gaussian, Binomial, Poisson, NegativeBinomial, Ordinal)}


def family(text: str) -> Family:
    """Parse a family's name, or "gaussian(lower=..., upper=...)"."""
    match expressions.parse(str(text)):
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
