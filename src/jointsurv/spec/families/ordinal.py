"""Ordered levels, with proportional odds."""

import numpy as np
from scipy.special import expit, logit

from jointsurv.arrays import Floats, Mask, Numbers
from jointsurv.spec.blocks import Block, Increasing
from jointsurv.spec.families.base import ConvexRows, Family, Observations, Part, Remainder, logistic


def _gap_terms(own: Numbers) -> Numbers:
    return np.asarray(np.log(1 - np.exp(-np.diff(own))))


class Ordinal(Family):
    """logit P(level j or lower) = threshold[j] - eta."""

    name = "ordinal"
    support = "a whole number or an ordered category"
    remedy = "Code it as whole numbers, or as an ordered categorical."
    has_intercept = False
    has_levels = True
    is_discrete = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray(y == np.round(y))

    def block(self, n_levels: int) -> Block:
        return Increasing([f"threshold[{j}]" for j in range(n_levels - 1)])

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        return np.asarray(logit(np.cumsum(shares)[:-1]))

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        """expit(a) - expit(b) is expit(a) expit(-b) (1 - exp(b - a)): a row for each threshold.

        A value between two levels has one threshold on both sides, which gives the density there.
        """
        level = seen.y
        visit, side = np.nonzero(np.column_stack([level < n_own, level > 0]))
        thresholds = -np.eye(n_own)[:, (level[visit] - side / 2).astype(np.int64)]
        rows = ConvexRows("softplus", visit, np.where(side, -1.0, 1.0), own_columns=thresholds)
        if n_own == 1:
            return [rows]
        inner = (level > 0) & (level < n_own) & (level % 1 == 0)
        return [rows, Remainder(_gap_terms, n_own - 1, level[inner].astype(np.int64) - 1, inner)]

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        thresholds, level = np.concatenate([[-500], own, [500]]), seen.y.astype(int)
        below, above = thresholds[level] - eta, thresholds[level + 1] - eta
        sign = np.where((below + above).real > 0, -1, 1)  # Subtract in the tail that keeps digits.
        return np.asarray(np.log(sign * (logistic(sign * above) - logistic(sign * below))))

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
