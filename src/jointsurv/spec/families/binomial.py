"""Yes or no, with the logit link."""

import numpy as np
from scipy.special import expit

from jointsurv.arrays import Floats, Mask, Numbers
from jointsurv.spec.families.base import ConvexRows, Family, Observations, Part, logistic


class Binomial(Family):
    name = "binomial"
    support = "0 or 1"
    is_discrete = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray((y == 0) | (y == 1))

    def working(self, y: Floats) -> Floats:
        return 4 * y - 2

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        return [ConvexRows("softplus", sign=1 - 2 * seen.y)]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        return np.log(logistic((2 * seen.y - 1) * eta))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return expit(eta), expit(eta) * expit(-eta)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        return np.where(y >= 1, 1.0, (y >= 0) * expit(-eta))

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return (rng.random(eta.shape) < expit(eta)).astype(float)
