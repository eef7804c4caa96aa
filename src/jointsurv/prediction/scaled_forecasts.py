"""Forecasts that mix over a subject's copies, each at its own error standard deviation."""

from functools import partial

import numpy as np
from scipy.special import ndtr

from jointsurv.arrays import Floats, Ints, batches
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Points
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction.marginals import NODES_A_POINT, Marginals, crossing, marginals
from jointsurv.prediction.posterior import class_moments
from jointsurv.prediction.scales import Copies, sigmas
from jointsurv.prediction.skewness import is_slight, skewness


def _errors(estimate: Estimate, copies: Copies, marker: MarkerModel, copied: Points) -> Floats:
    """A Gaussian marker's standard deviation: classes by points, or one for all."""
    if scale := estimate.layout.scales.get(marker.name):
        return sigmas(estimate, copies.given, scale.trajectory, copied)
    return marker.own_values(estimate.parameters)[:1, None]


def mixed(
    estimate: Estimate, copies: Copies, marker: MarkerModel, points: Points, observed: bool = False
) -> Marginals:
    """Of the trajectory, or of a Gaussian marker's new measurement."""
    copied, rows = copies.points(points)
    noise = _errors(estimate, copies, marker, copied) if observed else 0.0
    found = marginals(estimate, copies.given, marker.trajectory, copied, noise=noise)
    arrays = found.shares * copies.shares[copied.subject], found.centres, found.sds, found.logs
    return Marginals(*(copies.as_classes(each, copied, rows) for each in arrays))


def _quantiles(
    chances: Floats, shares: Floats, centres: Floats, sds: Floats, skews: Floats
) -> Floats:
    """Of mixtures of slightly skewed normal distributions, which are given as terms by points."""
    sds = np.maximum(sds, 1e-100)

    def excess(chance: float, values: Floats, points: Ints) -> Floats:
        z = np.clip((values - centres[:, points]) / sds[:, points], -8, 8)
        below = ndtr(z - skews[:, points] * (z**2 - 1) / 6)
        return np.asarray((shares[:, points] * below).sum(axis=0) - chance)

    # Cantelli's bounds.
    mean = (shares * centres).sum(axis=0)
    sd = np.sqrt((shares * (sds**2 + (centres - mean) ** 2)).sum(axis=0))
    ends = [(mean - sd / np.sqrt(chance), mean + sd / np.sqrt(1 - chance)) for chance in chances]
    everyone = np.arange(len(mean))
    return np.array(
        [crossing(partial(excess, c), *end, everyone) for c, end in zip(chances, ends, strict=True)]
    )


def _from_cumulants(
    estimate: Estimate, copies: Copies, marker: MarkerModel, points: Points, chances: Floats
) -> Floats:
    """NaN where the copies are too skewed for that."""
    copied, rows = copies.points(points)
    centres, variances = class_moments(estimate, copies.given, marker.trajectory, copied)
    skews = np.clip(skewness(estimate, copies.given, marker.trajectory, copied), -0.3, 0.3)
    noisy = variances + _errors(estimate, copies, marker, copied) ** 2
    found = []
    for totals in (variances, noisy):
        diluted = skews * (variances / totals) ** 1.5
        arrays = copies.shares[None, copied.subject], centres, np.sqrt(totals), diluted
        found.append(_quantiles(chances, *(copies.as_classes(a, copied, rows) for a in arrays)))
    typical = np.sqrt(copies.mean(skews**2, copied, rows))
    return np.where(is_slight(typical, chances), np.vstack(found), np.nan)


def gaussian(
    estimate: Estimate, copies: Copies, marker: MarkerModel, points: Points, chances: Floats
) -> Floats:
    """Points by the columns of a forecast, before any detection limit."""
    ends = np.full((2 * len(chances), len(points)), np.nan)
    centre, sd = np.empty((2, len(points)))
    is_plain = not (marker.family.lower or marker.family.upper) and len(copies.given.shares) == 1
    for part in batches(len(points), copies.most):
        copied, rows = copies.points(points.of(part))
        centres, variances = class_moments(estimate, copies.given, marker.trajectory, copied)
        shares = copies.given.shares[:, copied.subject]
        centre[part] = copies.mean((shares * centres).sum(axis=0), copied, rows)
        squares = shares * (variances + (centres - centre[part][rows]) ** 2)
        sd[part] = np.sqrt(copies.mean(squares.sum(axis=0), copied, rows))
        if is_plain:
            ends[:, part] = _from_cumulants(estimate, copies, marker, points.of(part), chances)
    left = np.flatnonzero(np.isnan(ends).any(axis=0))
    for part in filter(len, batches(len(left), copies.most * NODES_A_POINT)):
        both = (
            mixed(estimate, copies, marker, points.of(left[part]), each) for each in (False, True)
        )
        ends[:, left[part]] = [found.quantile(chance) for found in both for chance in chances]
    return np.column_stack([centre, *ends, centre, sd])
