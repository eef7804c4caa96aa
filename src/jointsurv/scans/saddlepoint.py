"""Tail probabilities of a sum of fixed values times draws from the subjects' scores.

The draws' cumulant generating function is the scores' empirical one, and the tail is
Barndorff-Nielsen's r* form of the saddlepoint approximation.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.special import log_ndtr

from jointsurv.arrays import Floats, group_sums

_SCORE_BINS, _VALUE_BINS = 1024, 48
# The largest tilt, for scores of variance 1. Beyond it, only the most extreme score has weight.
_MOST_TILT = 2000.0
_BISECTIONS = 32


def _binned(values: Floats, counts: Floats, size: int) -> tuple[Floats, Floats]:
    """The mean and the count in each bin of equal width. They keep the total exactly."""
    low = values.min()
    bins = ((values - low) * ((size - 1) / (values.max() - low or 1))).astype(np.int64)
    totals = group_sums(bins, counts, size)
    return group_sums(bins, counts * values, size) / np.where(totals > 0, totals, 1), totals


class Saddlepoint:
    """`counts` says how many subjects each score stands for."""

    def __init__(self, scores: Floats, counts: Floats) -> None:
        centred = scores - np.average(scores, weights=counts)
        self._scores = centred / (np.sqrt(np.average(centred**2, weights=counts)) or 1)
        self._counts = counts
        self.kurtosis = float(np.average(self._scores**4, weights=counts))

    @cached_property
    def _generating(self) -> tuple[CubicHermiteSpline, CubicHermiteSpline]:
        """The generating function, and its derivative."""
        scores, counts = _binned(self._scores, self._counts, _SCORE_BINS)
        scores, shares = scores[counts > 0], counts[counts > 0] / counts.sum()
        tilts = 0.1 * np.sinh(np.linspace(-1, 1, 801) * np.arcsinh(_MOST_TILT / 0.1))
        exponents = np.outer(tilts, scores)
        largest = exponents.max(axis=1)
        tilted = shares * np.exp(exponents - largest[:, None])
        total = tilted.sum(axis=1)
        mean = tilted @ scores / total
        variance = (tilted * (scores - mean[:, None]) ** 2).sum(axis=1) / total
        return (
            CubicHermiteSpline(tilts, largest + np.log(total), mean),
            CubicHermiteSpline(tilts, mean, variance),
        )

    def _log_upper_tail(self, values: Floats, counts: Floats, copies: Floats, z: Floats) -> Floats:
        """Each row's sum has variance 1."""
        function, slope = self._generating
        lost = np.maximum(1 - (counts * values**2).sum(axis=1), 0)  # In binning. Taken as normal.
        target, weighted = z / np.sqrt(copies), counts * values
        high = np.log(_MOST_TILT / np.abs(values).max(axis=1))
        low = high - 25
        for _ in range(_BISECTIONS):
            tilt = np.exp(middle := (low + high) / 2)
            above = (weighted * slope(tilt[:, None] * values)).sum(axis=1) + lost * tilt > target
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        at = tilt[:, None] * values
        generated = (counts * function(at)).sum(axis=1) + lost * tilt**2 / 2
        curvature = (weighted * values * slope(at, 1)).sum(axis=1) + lost
        w = np.sqrt(2 * copies * (tilt * target - generated))
        v = tilt * np.sqrt(copies * np.maximum(curvature, 1e-300))
        # At the edge of the sum's range r* fails, and Chernoff's bound is exact.
        return np.asarray(np.minimum(log_ndtr(-w - np.log(v / w) / w), -(w**2) / 2))

    def p_values(self, columns: Iterable[Floats], z: Floats, copies: Floats) -> Floats:
        """For each column of values, whose squares sum to 1: the chance of a sum beyond -z or z.

        `copies` multiplies the number of subjects. That gives the sum a known variance in the way
        that more time at risk does, with less skew.
        """
        bins = [_binned(column, self._counts, _VALUE_BINS) for column in columns]
        values, counts = np.moveaxis(np.array(bins), 1, 0)
        tails = [self._log_upper_tail(side * values, counts, copies, np.abs(z)) for side in (-1, 1)]
        return np.asarray(np.minimum(np.exp(np.logaddexp(*tails)), 1))
