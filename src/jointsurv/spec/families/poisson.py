"""Counts, with the log link."""

import numpy as np
from scipy.special import gammaincc, gammaln

from jointsurv.arrays import Floats, Mask, Numbers
from jointsurv.spec.families.base import ConvexRows, Family, Observations, Part, constants


class Poisson(Family):
    name = "poisson"
    support = "a whole number, 0 or more"
    is_discrete = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y >= 0) & (y == np.round(y)))

    def working(self, y: Floats) -> Floats:
        return np.log(y + 0.5)

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        return [ConvexRows("exp", linear=seen.y), constants(-gammaln(seen.y + 1))]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        return np.asarray(seen.y * eta - np.exp(eta) - gammaln(seen.y + 1))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return np.exp(eta), np.exp(eta)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return np.where(y >= 0, gammaincc(np.floor(np.abs(y)) + 1, np.exp(eta)), 0.0)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return rng.poisson(np.exp(eta)).astype(float)
