"""Counts that vary more than Poisson's. The kernel has the log of the size."""

from functools import partial

import numpy as np
from scipy.special import betainc, expit, gammaln, loggamma

from jointsurv.arrays import Floats, Numbers
from jointsurv.spec.blocks import Block, LogScale
from jointsurv.spec.families.base import ConvexRows, Observations, Part, Remainder
from jointsurv.spec.families.poisson import Poisson

# A size this many times the mean leaves no variance beyond Poisson's.
_SIZE_OVER_MEAN = 3000


def _size_terms(counts: Floats, own: Numbers) -> Numbers:
    size = np.exp(own)
    return np.asarray(loggamma(counts + size) - loggamma(size) - gammaln(counts + 1))


class NegativeBinomial(Poisson):
    """Its variance is mean + mean^2 / size."""

    name = "negative_binomial"

    def block(self, n_levels: int) -> Block:
        return LogScale(["size"])

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        return np.array([2.0])

    def runaway(self, level: float) -> tuple[int, float, str] | None:
        reason = "varies no more than Poisson counts do: use the family poisson."
        return 0, np.log(_SIZE_OVER_MEAN) + max(level, 0), reason

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        """With x = eta - log size, the density is expit(x)^y expit(-x)^size times the rest."""
        some, minus = seen.y > 0, -np.ones((1, len(seen.y)))
        counts, kinds = np.unique(seen.y, return_inverse=True)
        return [
            ConvexRows(
                "softplus", some, minus[0, some], own_columns=minus[:, some], weights=seen.y[some]
            ),
            ConvexRows("softplus", own_columns=minus, log_weight=0),
            Remainder(partial(_size_terms, counts), len(counts), kinds),
        ]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        y, size, mean = seen.y, np.exp(own[0]), np.exp(eta)
        ways = loggamma(y + size) - loggamma(size) - gammaln(y + 1)
        return np.asarray(
            ways + size * np.log(size / (size + mean)) + y * np.log(mean / (size + mean))
        )

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        return np.exp(eta), np.exp(eta) + np.exp(2 * eta) / own[0]

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        share = expit(np.log(own[0]) - eta)
        return np.where(y >= 0, betainc(own[0], np.floor(np.abs(y)) + 1, share), 0.0)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        return np.asarray(rng.poisson(rng.gamma(own[0], np.exp(eta) / own[0])), dtype=float)
