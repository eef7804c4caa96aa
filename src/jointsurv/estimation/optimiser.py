"""Newton's method in a trust region, with steps by BFGS where Hessians are dear.

scipy's optimisers do not fit here. The value and the gradient differ by the quadrature error, the
time rule changes on the way, and an estimate that runs off to infinity must be told from one that
has settled.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.estimation.quadratic import Point, bounded_step, updated_hessian

_APPROACH_RADIUS = 0.3
_QUADRATIC_DISTANCE = 4  # In standard errors.
_IDLE = 1e-3  # In standard errors: a step that gains nothing.
_NO_GAIN = 0.01
_SHORT_REACH = 0.03  # After a Newton step so short, one more Hessian should end the ascent.
# Noisy steps need not get shorter than this. Toward a maximum at infinity they stay near 1.
_NOISY_REACH = 0.6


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
    LEVEL = "level"  # Whole runs of steps gain nothing, and end at no peak.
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


class Approach(NamedTuple):
    point: Point  # The best that was evaluated, with the Hessian that BFGS has made.
    end: Floats  # There, or one short step on.
    radius: float
    steps: int
    has_run_off: bool = False  # If so, a Hessian there would need vast grids, and be of no use.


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


def _has_run_off(function: Function, at: Floats, steps: int) -> bool:
    """An extreme start is given a few steps in which to come back."""
    return steps > 2 and function.extreme(at) is not None


def _next_radius(radius: float, step: Floats, agreement: float) -> float:
    length = float(np.linalg.norm(step))
    if agreement < 0.25:
        return length / 3
    return min(max(radius, 2 * length), 100) if agreement > 0.7 else radius


def approach(
    function: Function,
    point: Point,
    stop: Stop,
    most_steps: int,
    *,
    radius: float = _APPROACH_RADIUS,
    shrinkage: float | None = 0.5,
    interrupts: Callable[[Floats], bool] = lambda at: False,
) -> Approach:
    """Get near the maximum on gradients alone, from a rough Hessian that BFGS then improves.

    `shrinkage` is what the first step is expected to leave of itself. A step that should leave
    little enough is not evaluated. With 1, none is expected to shrink. None says that gradients
    are also too noisy to judge a step's reach.
    """
    if point.value == -np.inf:
        return Approach(point, point.at, radius, 0)
    point = point.made_concave()
    predicts = shrinkage is not None and shrinkage < 1
    steps = 0
    while not _has_run_off(function, point.at, steps):
        distance, reach = point.distance, function.reach(point.at, point.newton)
        is_over = steps >= most_steps or distance < _IDLE or (steps > 0 and interrupts(point.at))
        if is_over or (shrinkage is None and distance < stop.distance):
            return Approach(point, point.at, radius, steps)
        is_near = (
            shrinkage and shrinkage * distance < stop.distance and shrinkage * reach < stop.reach
        )
        if is_near and function.allows(point.at + point.newton):
            return Approach(point, point.at + point.newton, radius, steps)
        step = bounded_step(point, radius)
        taken = step if predicts and step is point.newton else function.bent(point.at, step)
        trial = function.evaluate(point.at + taken, point.hessian)
        steps += 1
        agreement = _gain(function, point, trial) / point.expected_gain(step)
        hessian = updated_hessian(point, trial, damps=shrinkage is not None)
        point = replace(function.arrive(trial) if agreement > 0 else point, hessian=hessian)
        radius = _next_radius(radius, step, agreement)
        if agreement < 0.25:  # The update has mended much of what the step got wrong.
            radius *= 1.5
        if predicts:
            shrinkage = float(np.clip(1.5 * point.distance / max(distance, 1e-300), 0.1, 1))
    return Approach(point, point.at, radius, steps, has_run_off=point.distance > stop.distance)


def maximise(
    function: Function,
    point: Point,
    stop: Stop,
    most_steps: int,
    taken: int = 0,
    radius: float = 1.0,
    interrupts: Callable[[Floats], bool] = lambda at: False,
    cheap_steps: int = 0,
) -> Ascent:
    """`taken` counts the steps that led to the point, which the ascent leaves out.

    Once steps are being cut short, `interrupts` is asked whether to go on in other coordinates.
    And where Hessians are dear, up to `cheap_steps` on gradients alone then follow each one.
    """
    idle = blurred = level = steps = 0
    while True:
        distance, reach = point.distance, function.reach(point.at, point.newton)
        is_near = distance <= stop.distance and point.curves_over(-point.floor)
        idle = idle + 1 if distance < _IDLE and (reach > 0.05 or not point.is_concave) else 0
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
            (Ending.LEVEL, level >= 2),
            (Ending.EXTREME, _has_run_off(function, point.at, taken + steps)),
            (Ending.INTERRUPTED, is_slow and interrupts(point.at)),
            (Ending.STUCK, radius < 1e-9),
            (Ending.OUT_OF_STEPS, steps >= most_steps),
        ):
            if ends:
                return Ascent(point, ending, steps)
        steps += 1
        if cheap_steps and steps > 1 and not (point.is_concave and reach < _SHORT_REACH):
            # Any slope that is left across a curved ridge shows as a false curvature along it.
            nearer = replace(stop, distance=stop.distance / 20)
            near = approach(
                function,
                point,
                nearer,
                cheap_steps,
                radius=radius,
                shrinkage=1,
                interrupts=interrupts,
            )
            if near.has_run_off:
                return Ascent(near.point, Ending.EXTREME, steps)
            has_moved = near.point.at is not point.at
            if has_moved and (end := function.evaluate(near.point.at)).value > -np.inf:
                level = level + (not end.is_concave) if end.value - point.value < _NO_GAIN else 0
                point = end
                radius = near.radius
                continue
        step = bounded_step(point, radius)
        trial = function.evaluate(point.at + (function.bent(point.at, step) if is_slow else step))
        agreement = _gain(function, point, trial) / point.expected_gain(step)
        radius = _next_radius(radius, step, agreement)
        if agreement > 1e-3:
            point = function.arrive(trial)
