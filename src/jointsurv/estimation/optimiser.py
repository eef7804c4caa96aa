"""Newton's method in a trust region.

scipy's optimisers do not fit here. The value and the gradient differ by the quadrature error, the
time rule changes on the way, and an estimate that runs off to infinity must be told from one that
has settled.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.optimize import brentq

from jointsurv.arrays import Floats

# Less curvature than this leaves a step of length 1000 unfelt.
FLAT = 1e-6
_APPROACH_RADIUS = 0.3
_QUADRATIC_DISTANCE = 4  # In standard errors.
# Noisy steps need not get shorter than this. Toward a maximum at infinity they stay near 1.
_NOISY_REACH = 0.6


@dataclass(frozen=True)
class Point:
    """Coordinates are scaled so that a step of length 1 is a large change in the model."""

    at: Floats
    value: float
    gradient: Floats
    hessian: Floats
    is_rough: bool = False  # Whether the Hessian was not computed here.
    is_doubtful: bool = False  # Whether it is too coarse to give standard errors.
    is_noisy: bool = False  # Whether random error leaves its weakest curvatures uncertain.

    @classmethod
    def undefined(cls, at: Floats) -> "Point":
        return cls(at, -np.inf, at, np.empty((0, 0)))

    @cached_property
    def axes(self) -> tuple[Floats, Floats]:
        """The curvatures of minus the value, from the least, and their directions as columns."""
        return np.linalg.eigh(-self.hessian)

    @cached_property
    def floor(self) -> float:
        return max(FLAT, 1e-14 * float(np.linalg.norm(self.hessian)))

    def curves_over(self, least: float) -> bool:
        """Whether every curvature is greater. It is much quicker than finding them."""
        try:
            np.linalg.cholesky(-self.hessian - least * np.eye(len(self.hessian)))
        except np.linalg.LinAlgError:
            return False
        return True

    @cached_property
    def is_concave(self) -> bool:
        return self.curves_over(self.floor)

    @cached_property
    def covariance(self) -> Floats:
        """The inverse curvature, made positive and finite."""
        if self.is_concave:
            inverse = np.linalg.inv(-self.hessian)
            return np.asarray((inverse + inverse.T) / 2)
        curvatures, directions = self.axes
        return np.asarray(directions / np.maximum(np.abs(curvatures), self.floor) @ directions.T)

    @cached_property
    def newton(self) -> Floats:
        if self.is_concave:
            return np.linalg.solve(-self.hessian, self.gradient).astype(float)
        return self.covariance @ self.gradient

    @property
    def distance(self) -> float:
        """The length of the Newton step, in standard errors."""
        return float(np.sqrt(abs(self.gradient @ self.newton)))


class Function(Protocol):
    noise: float  # Differences in value below this may be quadrature error.

    def allows(self, at: Floats) -> bool:
        """Whether the parameters there are in range."""

    def evaluate(self, at: Floats, hessian: Floats | None = None) -> Point:
        """With a value of minus infinity where it is undefined. A given Hessian is passed on."""

    def extreme(self, at: Floats) -> str | None:
        """What, if anything, has run too far there to come back."""

    def reach(self, at: Floats, step: Floats) -> float:
        """The most that a step changes any linear predictor through one parameter."""

    def bent(self, at: Floats, step: Floats) -> Floats:
        """The step, changed at second order so as to follow a ridge that the coordinates curve."""

    def arrive(self, point: Point) -> Point:
        """Hears of each accepted point, and may evaluate it anew under a better rule."""


class Ending(Enum):
    SETTLED = "settled"
    DIVERGING = "diverging"  # Steps stay long while they gain nothing.
    EXTREME = "extreme"
    OUTDONE = "outdone"  # It leads to the rival, or to a lower maximum.
    STUCK = "stuck"
    INTERRUPTED = "interrupted"
    UNRESOLVED = "unresolved"  # It is as near as this quadrature can tell.
    OUT_OF_STEPS = "out of steps"


@dataclass(frozen=True)
class Stop:
    """Limits on the Newton step that remains: in standard errors, and by `Function.reach`."""

    distance: float
    reach: float
    resolution: float = 0  # In standard errors: how far a coarse quadrature may mislead.
    rival: float = -np.inf  # The value of a known maximum, which only a higher one would replace.


@dataclass(frozen=True)
class Ascent:
    point: Point
    ending: Ending
    steps: int


def _bounded_step(point: Point, radius: float) -> Floats:
    """The step within the radius that is best under the quadratic model."""
    if point.is_concave and np.linalg.norm(point.newton) <= radius:
        return point.newton
    curvatures, directions = point.axes
    pull = point.gradient @ directions
    # Subtracting first keeps the floor from being lost in rounding.
    lifted = (curvatures - curvatures[0]) + max(curvatures[0], point.floor)
    if np.linalg.norm(pull / lifted) > radius:
        most = 2 * float(np.linalg.norm(pull)) / radius
        lifted += brentq(
            lambda more: 1 / np.linalg.norm(pull / (lifted + more)) - 1 / radius,
            0,
            most,
            rtol=1e-3,
            disp=False,
        )
    step = pull / lifted
    if curvatures[0] < -point.floor:  # At a saddle the gradient may not point off it.
        step[0] = np.copysign(np.sqrt(max(radius**2 - float(step[1:] @ step[1:]), 0)), step[0])
    return np.asarray(directions @ step)


def _updated(hessian: Floats, point: Point, trial: Point) -> Floats:
    """By BFGS, unless the step between the two met too little curvature."""
    step, change = trial.at - point.at, trial.gradient - point.gradient
    expected = hessian @ step
    if trial.value == -np.inf or not change @ step < 0.05 * (expected @ step):
        return hessian
    return np.asarray(
        hessian
        + np.outer(change, change) / (change @ step)
        - np.outer(expected, expected) / (expected @ step)
    )


def _gain(function: Function, point: Point, trial: Point) -> float:
    """The rise in value, from the gradients where the values are too close to tell."""
    if not np.isfinite(trial.value):
        return -np.inf
    by_value = trial.value - point.value
    by_gradient = float((point.gradient + trial.gradient) @ (trial.at - point.at)) / 2
    return by_gradient if abs(by_value - by_gradient) < function.noise else by_value


def _is_outdone(point: Point, rival: float) -> bool:
    """Whether the quadratic can be trusted, and promises no real gain over the rival."""
    if not (point.is_concave and point.distance < _QUADRATIC_DISTANCE):
        return False
    return point.value + 0.6 * point.distance**2 < rival + 1


def has_run_off(function: Function, at: Floats, steps: int) -> bool:
    """An extreme start is given a few steps in which to come back."""
    return steps > 2 and function.extreme(at) is not None


def maximise(
    function: Function,
    point: Point,
    stop: Stop,
    most_steps: int,
    taken: int = 0,
    radius: float = 1.0,
    interrupts: Callable[[Floats], bool] = lambda at: False,
) -> Ascent:
    """`taken` counts the steps that led to the point, which the ascent leaves out.

    Once steps are being cut short, `interrupts` is asked whether to go on in other coordinates.
    """
    idle = blurred = steps = 0
    while True:
        distance, reach = point.distance, function.reach(point.at, point.newton)
        is_near = distance <= stop.distance and point.curves_over(-point.floor)
        idle = idle + 1 if distance < 1e-3 and reach > 0.05 else 0
        blurred = blurred + 1 if distance < stop.resolution else 0
        is_slow = radius < 1 or not (point.is_concave or point.curves_over(0))
        for ending, ends in (
            (Ending.UNRESOLVED, is_near and point.is_doubtful),
            (
                Ending.SETTLED,
                is_near and reach <= (_NOISY_REACH if point.is_noisy else 0) + stop.reach,
            ),
            (Ending.OUTDONE, _is_outdone(point, stop.rival)),
            (Ending.UNRESOLVED, blurred >= 4),
            (Ending.DIVERGING, idle >= 4),
            (Ending.EXTREME, has_run_off(function, point.at, taken + steps)),
            (Ending.INTERRUPTED, is_slow and interrupts(point.at)),
            (Ending.STUCK, radius < 1e-9),
            (Ending.OUT_OF_STEPS, steps >= most_steps),
        ):
            if ends:
                return Ascent(point, ending, steps)
        step = _bounded_step(point, radius)
        trial = function.evaluate(point.at + (function.bent(point.at, step) if is_slow else step))
        steps += 1
        expected = float(point.gradient @ step + step @ point.hessian @ step / 2)
        agreement = _gain(function, point, trial) / max(expected, 1e-300)
        length = float(np.linalg.norm(step))
        if agreement < 0.25:
            radius = length / 3
        elif agreement > 0.7:
            radius = min(max(radius, 2 * length), 100)
        if agreement > 1e-3:
            point = function.arrive(trial)


def approach(
    function: Function,
    at: Floats,
    hessian: Floats,
    stop: Stop,
    most_steps: int,
    trusts: bool = True,
    shrinkage: float = 0.5,
) -> tuple[Floats, int]:
    """Get near the maximum on gradients alone, from a rough Hessian that BFGS then improves.

    Returns where `maximise` should take over, and the steps taken. If it `trusts` the Hessian, the
    last step is not evaluated. `shrinkage` is what the first is expected to leave of itself.
    """
    rough = Point(at, 0, at, hessian)
    if not rough.is_concave:
        hessian = -np.linalg.inv(rough.covariance).astype(float)
    point = function.evaluate(at, hessian)
    radius = _APPROACH_RADIUS
    for steps in range(most_steps + 1):
        if point.value == -np.inf or steps == most_steps or has_run_off(function, point.at, steps):
            break
        distance, reach = point.distance, function.reach(point.at, point.newton)
        near = shrinkage * distance < stop.distance and shrinkage * reach < stop.reach
        if not trusts and distance < stop.distance:
            break
        if trusts and near and function.allows(point.at + point.newton):
            return point.at + point.newton, steps
        step = _bounded_step(point, radius)
        trial = function.evaluate(point.at + step, point.hessian)
        is_better = _gain(function, point, trial) > 0
        hessian = _updated(point.hessian, point, trial)
        point = replace(function.arrive(trial) if is_better else point, hessian=hessian)
        radius = (
            min(1.5 * radius, _APPROACH_RADIUS) if is_better else float(np.linalg.norm(step)) / 2
        )
        shrinkage = np.clip(1.5 * point.distance / distance, 0.1, 1)
    return point.at, steps
