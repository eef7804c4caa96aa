"""Tail probabilities of a sum of fixed values times the subjects' scores.

Each subject's score s is taken as one martingale, watched for an exposure e that is the subject's
own. Its cumulant function per unit of exposure, k, is the root of Wald's identity over the cohort:
the mean of exp(t s - k(t) e) is 1. For events, that gives exp(t) - 1 - t, whether they are rare or
end most subjects' exposure. For equal exposures, it gives the scores' empirical cumulant function.

The tail is Barndorff-Nielsen's r*, in Skovgaard's form for the family that those tilts make.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.special import log_ndtr

from jointsurv.arrays import Floats, Ints, group_sums

_SCORE_BINS = 256
_EXPOSURE_BINS = 24
# For scores of variance 1. Beyond the largest tilt, only the most extreme subject has weight.
_TILTS = 0.05 * np.sinh(np.linspace(-1, 1, 201) * np.arcsinh(200 / 0.05))
_MOST_STEPS = 60
_ADDED_SUBJECTS = 0.1
_BEYOND_EDGE = 2


def bin_of(values: Floats, size: int) -> Ints:
    """Each value's place among bins of equal width."""
    low = values.min()
    return np.asarray((values - low) * ((size - 1) / (values.max() - low or 1)), dtype=np.int64)


@dataclass(frozen=True)
class Histograms:
    """Some candidates' values, and the exposure at each. Rows are in order of candidate."""

    candidate: Ints
    values: Floats
    exposures: Floats

    def total(self, terms: Floats) -> Floats:
        """By candidate: the sum of the terms, weighted by exposure."""
        return group_sums(self.candidate, self.exposures * terms, 0)


@dataclass(frozen=True)
class _Cumulants:
    function: CubicHermiteSpline
    slope: CubicHermiteSpline
    # By tilt: the covariance of a subject's log tilt with its derivative, over what it would be if
    # exposure did not depend on the score.
    stopping: Floats


class Saddlepoint:
    """`counts` says how many subjects each score stands for. Exposures have a mean of 1."""

    def __init__(self, scores: Floats, exposures: Floats, counts: Floats) -> None:
        bins = bin_of(scores, _SCORE_BINS) * _EXPOSURE_BINS
        bins += bin_of(np.log(exposures), _EXPOSURE_BINS)
        bins = np.unique(bins, return_inverse=True)[1]
        totals = group_sums(bins, counts, 0)
        # Tails fall to nothing at the edge of what was seen, which is just where a rare variant
        # of the most extreme subject lies. So a fraction of a subject is added beyond each edge.
        edges = [np.argmin(scores / exposures), np.argmax(scores / exposures)]
        scores = np.append(group_sums(bins, counts * scores, 0) / totals, scores[edges])
        self._exposures = np.append(
            group_sums(bins, counts * exposures, 0) / totals, exposures[edges] / _BEYOND_EDGE
        )
        totals = np.append(totals, [_ADDED_SUBJECTS] * len(edges))
        self._shares = totals / totals.sum()
        scores -= self._exposures * (self._shares @ scores)
        self._scores = scores / (np.sqrt(self._shares @ scores**2) or 1)
        self.kurtosis = float(self._shares @ self._scores**4)

    @cached_property
    def _cumulants(self) -> _Cumulants:
        scores, exposures = self._scores, self._exposures
        exponents = np.outer(_TILTS, scores) + np.log(self._shares)
        # No one term can exceed 1. From that bound, Newton's steps rise to the root.
        function = (exponents / exposures).max(axis=1)
        for _ in range(_MOST_STEPS):
            logs = exponents - np.outer(function, exposures)
            tilted = np.exp(logs)
            total = tilted.sum(axis=1)
            if np.abs(total - 1).max() < 1e-11:
                break
            function += np.log(total) * total / (tilted @ exposures)
        slope = tilted @ scores / (tilted @ exposures)
        derivatives = scores - np.outer(slope, exposures)
        variance = (tilted * derivatives**2).sum(axis=1)
        covariance = (tilted * derivatives * (logs - np.log(self._shares))).sum(axis=1)
        is_known = np.abs(_TILTS) * variance > 1e-9
        return _Cumulants(
            CubicHermiteSpline(_TILTS, function, slope),
            CubicHermiteSpline(_TILTS, slope, variance / (tilted @ exposures)),
            np.divide(covariance, _TILTS * variance, out=np.ones_like(_TILTS), where=is_known),
        )

    def _tilt(self, bins: Histograms, lost: Floats, z: Floats) -> Floats:
        """Where the sum's mean is z, by Newton's steps that stay within a bracket."""
        slope = self._cumulants.slope
        firsts = np.flatnonzero(np.diff(bins.candidate, prepend=-1))
        low = np.zeros(len(z))
        high = _TILTS[-1] / np.maximum.reduceat(np.abs(bins.values), firsts)
        tilt: Floats = np.minimum(z, high / 2)
        for _ in range(_MOST_STEPS):
            at = tilt[bins.candidate] * bins.values
            excess = bins.total(bins.values * slope(at)) + lost * tilt - z
            if np.all((np.abs(excess) < 1e-6) | (high - low < 1e-4 * high)):
                break
            low = np.where(excess < 0, tilt, low)
            high = np.where(excess < 0, high, tilt)
            step = tilt - excess / (bins.total(bins.values**2 * slope(at, 1)) + lost)
            tilt = np.where((low <= step) & (step <= high), step, (low + high) / 2)
        return tilt

    def _log_upper_tail(self, bins: Histograms, z: Floats) -> Floats:
        cumulants = self._cumulants
        lost = np.maximum(1 - bins.total(bins.values**2), 0)  # In binning. It is taken as normal.
        tilt = self._tilt(bins, lost, z)
        at = tilt[bins.candidate] * bins.values
        generated = bins.total(cumulants.function(at)) + lost * tilt**2 / 2
        curvatures = bins.values**2 * np.maximum(cumulants.slope(at, 1), 1e-300)
        stopped = bins.total(curvatures * np.interp(at, _TILTS, cumulants.stopping)) + lost
        r = np.sqrt(2 * (tilt * z - generated))
        u = tilt * stopped / np.sqrt(bins.total(curvatures) + lost)
        # At the edge of the sum's range r* fails, and Chernoff's bound is exact.
        return np.asarray(np.fmin(log_ndtr(-r - np.log(u / r) / r), -(r**2) / 2))

    def p_values(self, bins: Histograms, z: Floats) -> Floats:
        """The chance of a sum beyond -z or z. The values are scaled to give it a variance of 1."""
        mirrored = Histograms(bins.candidate, -bins.values, bins.exposures)
        tails = [self._log_upper_tail(side, np.abs(z)) for side in (bins, mirrored)]
        return np.asarray(np.minimum(np.exp(np.logaddexp(*tails)), 1))
