"""Yes or no, or the successes in some trials, with the logit link."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc, expit, gammaln, logit

from jointsurv.arrays import Floats, Mask, Numbers
from jointsurv.spec.families.base import (
    ConvexRows,
    Family,
    Observations,
    Part,
    constants,
    logistic,
)


def _log_ways(y: Floats, trials: Floats) -> Floats:
    return np.asarray(gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1))


@dataclass(frozen=True)
class Binomial(Family):
    name = "binomial"
    support = "0 or 1"
    remedy = (
        "Code it as 0 and 1, or name a level: I({name} == 'yes'). For a count out of several "
        'trials, use "binomial(trials=...)".'
    )
    is_discrete = True
    options = ("trials",)
    size: Floats | float = 1  # The trials of what `moments`, `cdf` and `draw` describe.

    @property
    def details(self) -> list[str]:
        return [f"out of {self.trials}"] if self.trials else []

    def out_of(self, trials: Floats | float) -> Family:
        return replace(self, size=trials)

    def supports(self, y: Floats) -> Mask:
        """Any trials are checked with the data."""
        return np.isfinite(y) if self.trials else np.asarray((y == 0) | (y == 1))

    def working(self, y: Floats) -> Floats:
        """From the share of successes."""
        return np.asarray(logit(np.clip(y, 0.02, 0.98))) if self.trials else 4 * y - 2

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        if seen.trials is None:
            return [ConvexRows("softplus", sign=1 - 2 * seen.y)]
        # Counting the rarer outcome keeps large terms from cancelling.
        failures = seen.trials - seen.y
        sign = np.where(seen.y > failures, -1.0, 1.0)
        rarer = np.minimum(seen.y, failures)
        return [
            ConvexRows("softplus", sign=sign, weights=seen.trials, linear=rarer),
            constants(_log_ways(seen.y, seen.trials)),
        ]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        if seen.trials is None:
            return np.log(logistic((2 * seen.y - 1) * eta))
        chances = seen.y * np.log(logistic(eta)) + (seen.trials - seen.y) * np.log(logistic(-eta))
        return np.asarray(chances + _log_ways(seen.y, seen.trials))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        mean = self.size * expit(eta)
        return mean, mean * expit(-eta)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        count = np.clip(np.floor(y), 0, self.size - 1)
        chance = betainc(self.size - count, count + 1, expit(-eta)) if self.trials else expit(-eta)
        return np.where(y >= self.size, 1.0, (y >= 0) * chance)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        if self.trials:
            return np.asarray(rng.binomial(np.asarray(self.size, np.int64), expit(eta)), float)
        return (rng.random(eta.shape) < expit(eta)).astype(float)
