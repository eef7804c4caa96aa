"""The posterior distribution of a marker's predictor at each of some points.

The kernel gives its mean and variance. Its density at a value is the subject's integral with one
more, all but exact, measurement of the predictor at that value. The log density is smooth and
concave, so a few such values fix it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.interpolate import BarycentricInterpolator, CubicSpline
from scipy.optimize.elementwise import find_root
from scipy.special import roots_hermitenorm, sici

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integrand
from jointsurv.prediction.posterior import Factors, class_moments, quadrature_of
from jointsurv.spec.families import Family

# Lengths here are in posterior standard deviations from the posterior mean.
SPACING = 0.25
_REACH = 10
_GRID = np.arange(-_REACH, _REACH + SPACING, SPACING)
NODES_A_POINT = len(_GRID)
_BLUR = 1e-3  # The error of the added measurement.
# Values at which to find a density: more, until it has the right mass, mean and variance.
_COUNTS = (5, 9, 15, 25)
_AGREEMENT = 2e-5
_TOLERANCE = 1e-5
_MOST_ROWS = 2**16  # Of visits, in the copies of subjects that are held at once.
# Integrals up to each place on the grid, of the sinc interpolant through masses on it.
_CUMULATIVE = 0.5 + sici(np.pi * (_GRID - _GRID[:, None]) / SPACING)[0] / np.pi


@cache
def _interpolation(count: int) -> tuple[Floats, Floats]:
    """Values at which to find a log density, and the matrix from those to the grid."""
    nodes = roots_hermitenorm(count)[0]
    return nodes, BarycentricInterpolator(nodes, np.eye(count), rng=0)(_GRID).T


def _concave(logs: Floats) -> Floats:
    """Far out, a polynomial may turn upwards, which the log density never does."""
    middle = len(_GRID) // 2
    for half in (logs[:, middle:], logs[:, middle::-1]):
        steps = np.minimum.accumulate(np.diff(half), axis=1)
        half[:, 1:] = half[:, :1] + np.cumsum(steps, axis=1)
    return logs


def _log_densities(
    estimate: Estimate,
    points: Points,
    predictor: Predictor,
    rows: Floats,
    member: int,
    whole: Floats,
    blur: Floats,
) -> Floats:
    """On the grid, for predictors that are `rows` times their effects, in one class.

    `whole` is each point's log integral in that class, and `blur` its measurement's error.
    """
    quadrature = quadrature_of(estimate, _TOLERANCE)
    effects = [*(term.effect for term in predictor), kernel.ONE]
    logs = np.empty((len(points), len(_GRID)))
    doubtful = np.arange(len(points))
    for count in _COUNTS:
        integrand = Integrand(estimate.layout, points.cohort.of(points.subject[doubtful]))
        mixture = integrand.given_all(quadrature.rule).in_class(member)
        nodes, onto_grid = _interpolation(count)
        found = np.empty((len(doubtful), count))
        for k, node in enumerate(nodes):
            row = (rows[doubtful] - node * np.eye(len(effects))[-1]) / blur[doubtful, None]
            measured = mixture.measuring(effects, row)
            found[:, k] = measured.posterior(estimate.parameters, quadrature).log_integral
        found -= whole[doubtful, None] + np.log(blur[doubtful, None] * np.sqrt(2 * np.pi))
        logs[doubtful] = _concave(found @ onto_grid)
        moments = SPACING * np.exp(logs[doubtful]) @ np.vander(_GRID, 3)
        doubtful = doubtful[~(np.abs(moments - [1, 0, 1]).max(axis=1) < _AGREEMENT)]
        if not len(doubtful):
            break
    return logs


def crossing(
    excess: Callable[..., Floats], low: Floats, high: Floats, points: Ints, within: float = 0
) -> Floats:
    """Where a rising function of values and their points passes zero. NaN if outside the bounds."""
    tolerances: Any = {"xatol": within, "xrtol": 1e-9}
    return np.asarray(find_root(excess, (low, high), args=(points,), tolerances=tolerances).x)


@dataclass(frozen=True)
class Marginals:
    """Mixtures over classes. Arrays are classes by points."""

    shares: Floats
    centres: Floats
    sds: Floats
    logs: Floats  # The log density of the standardised predictor, with a last axis for the grid.

    @classmethod
    def normal(cls, shares: Floats, centres: Floats, sds: Floats) -> "Marginals":
        return cls(shares, centres, sds, -(_GRID[None, None] ** 2) / 2)

    def of(self, points: Ints) -> "Marginals":
        return Marginals(*(v[:, points] for v in (self.shares, self.centres, self.sds, self.logs)))

    def _masses(self, halvings: int = 0) -> tuple[Floats, Floats]:
        grid = np.linspace(-_REACH, _REACH, int((len(_GRID) - 1) * 2.0**halvings) + 1)
        if halvings > 0:
            logs = CubicSpline(_GRID, self.logs, axis=2)(grid)
        else:
            logs = self.logs[..., :: 2**-halvings]
        masses = np.exp(logs)
        return grid, masses / masses.sum(axis=2, keepdims=True)

    def rule(self, halvings: int = 0) -> tuple[Floats, Floats]:
        """Points by nodes: the predictor's values, SPACING / 2^halvings apart, and their masses."""
        grid, masses = self._masses(halvings) if self.sds.any() else (np.zeros(1), np.ones(1))
        values = self.centres[..., None] + self.sds[..., None] * grid
        return np.hstack([*values]), np.hstack([*(self.shares[..., None] * masses)])

    def mean(self, family: Family, own: Floats) -> Floats:
        """Of a measurement."""
        eta, masses = (self.centres.T, self.shares.T) if family.is_linear else self.rule()
        return np.asarray((masses * family.moments(eta, own)[0]).sum(axis=1))

    @cached_property
    def _cdf(self) -> tuple[Floats, Floats]:
        """On the grid, with its slope for each step of that."""
        masses = self._masses()[1]
        return masses @ _CUMULATIVE, masses

    def cdf(self, values: Floats, points: Ints) -> Floats:
        """By cubic Hermite interpolation. A class with no spread is a step."""
        standard = (values - self.centres[:, points]) / np.maximum(self.sds[:, points], 1e-100)
        place = np.clip((standard + _REACH) / SPACING, 0, len(_GRID) - 1.000001)
        step = place.astype(np.int64)
        u = place - step
        member = np.arange(len(self.shares))[:, None]
        left, right, rise, fall = (v[member, points, step + k] for v in self._cdf for k in (0, 1))
        within = left + (right - left) * u * u * (3 - 2 * u)
        within += u * (1 - u) * (rise * (1 - u) - fall * u)
        return np.asarray((self.shares[:, points] * within).sum(axis=0))

    def quantile(self, chance: float) -> Floats:
        reach = _REACH * self.sds + 1e-9 * (1 + np.abs(self.centres))
        low = (self.centres - reach).min(axis=0)
        high = (self.centres + reach).max(axis=0)
        everyone = np.arange(len(low))
        return crossing(lambda values, rows: self.cdf(values, rows) - chance, low, high, everyone)


def _leaders(points: Points, directions: Floats, most: int | None) -> tuple[Ints, Ints]:
    """The points whose densities to find, and which of those each point shares."""
    first = np.diff(points.subject, prepend=-1) != 0
    fresh = np.any(np.diff(directions, axis=0, prepend=np.nan) != 0, axis=1)
    if most is not None:
        counts = np.bincount(points.subject)[points.subject]
        fresh &= np.arange(len(points)) % -(-counts // most) == 0
    return np.flatnonzero(first | fresh), np.cumsum(first | fresh) - 1


def marginals(
    estimate: Estimate,
    found: Factors,
    predictor: Predictor,
    points: Points,
    most: int | None = None,
    noise: Floats | float = 0.0,
) -> Marginals:
    """Points are sorted by subject and time.

    Beyond `most` points of one subject, neighbours share a shape, each with its own mean and sd.
    `noise` is the sd of a normal error to add to the predictor: classes by points.
    """
    layout = estimate.layout
    columns = points.matrix([term.pieces for term in predictor]).T
    centres, variances = class_moments(estimate, found, predictor, points)
    sds = np.sqrt(variances + noise**2)
    blurs = np.maximum(noise / np.maximum(sds, 1e-100), _BLUR)
    random = [
        t.effect != kernel.ONE and layout.effects[t.effect].random is not None for t in predictor
    ]
    leaders, leader = _leaders(points, np.hstack([columns[:, random], blurs.T]), most)
    logs = np.tile(-(_GRID**2) / 2, (len(sds), len(leaders), 1))
    sizes = 1 + np.diff(points.cohort.visits.offsets)[points.subject[leaders]]
    for member, (centre, sd) in enumerate(zip(centres[:, leaders], sds[:, leaders], strict=True)):
        # A spread at the level of rounding has no shape to find.
        spread = np.flatnonzero(sd > 1e-7 * (1 + np.abs(centre)))
        batch = np.cumsum(sizes[spread]) // _MOST_ROWS
        for some in filter(len, np.split(spread, np.flatnonzero(np.diff(batch)) + 1)):
            at = points.of(leaders[some])
            rows = np.column_stack([columns[leaders[some]], -centre[some]]) / sd[some, None]
            whole = found.class_log_integrals[member, at.subject]
            blur = blurs[member, leaders[some]]
            logs[member, some] = _log_densities(estimate, at, predictor, rows, member, whole, blur)
    return Marginals(found.shares[:, points.subject], centres, sds, logs[:, leader])
