"""The root of the guarded equations, whose hazards learn from time at risk alone.

They are the likelihood's with U- left out (see likelihood/entry.py). They are the gradient of no
function, so steps follow their flow, implicitly: Newton's near the root, and shorter ones that
lean toward the equations themselves where Newton's would go too far or against the flow.
"""

import numpy as np
from scipy.optimize import brentq

from jointsurv.arrays import Floats
from jointsurv.estimation.optimiser import FLAT, Point, Stop
from jointsurv.estimation.refinement import Solution
from jointsurv.estimation.surface import Surface

_FIRST_RADIUS = 0.5
_LEAST_RADIUS = 1e-6


def _pull(point: Point) -> float:
    """How strongly the flow leads back to a root here, in its weakest direction."""
    return float(np.linalg.eigvals(-point.hessian).real.min(initial=np.inf))


def _damped(point: Point, radius: float) -> Floats:
    """Minus the Jacobian, with the least damping that keeps its step within the radius."""
    least = max(0.0, FLAT - _pull(point))

    def matrix(log_more: float) -> Floats:
        return np.asarray((least + np.exp(log_more)) * np.eye(len(point.at)) - point.hessian)

    def excess(log_more: float) -> float:
        return float(np.linalg.norm(np.linalg.solve(matrix(log_more), point.gradient))) - radius

    lowest, highest = -30.0, 60.0
    return matrix(lowest if excess(lowest) <= 0 else brentq(excess, lowest, highest, xtol=0.01))


def _arrival(surface: Surface, point: Point, stop: Stop) -> Solution | None:
    """The root, if one Newton step will do."""
    if _pull(point) < 100 * FLAT:
        return None
    inverse = np.linalg.inv(-point.hessian).astype(float)
    step = inverse @ point.gradient
    distance = np.abs(step) / np.sqrt(np.abs(np.diag(inverse)))
    if distance.max(initial=0) > stop.distance or surface.reach(point.at, step) > stop.reach:
        return None
    return Solution(surface, point.at + step, inverse, np.nan, None)


def find_root(surface: Surface, stop: Stop, most_steps: int) -> tuple[Solution, int]:
    """From the zero of a guarded surface. Also returns the steps taken."""
    point, radius, steps = surface.evaluate(surface.zero), _FIRST_RADIUS, 0
    reason = "They overflow at the start."
    while point.value > -np.inf:
        if root := _arrival(surface, point, stop):
            return root, steps
        if steps >= most_steps or radius < _LEAST_RADIUS or surface.extreme(point.at):
            reason = surface.extreme(point.at) or "Time at risk does not bound the hazards."
            break
        matrix = _damped(point, radius)
        step = np.linalg.solve(matrix, point.gradient)
        trial, steps = surface.evaluate(point.at + step), steps + 1
        length = float(np.linalg.norm(step))
        # The correction that the step turns out to need, as a share of it.
        missed = trial.gradient - point.gradient - point.hessian @ step
        error = np.linalg.norm(np.linalg.solve(matrix, missed)) / max(length, 1e-300)
        if trial.value == -np.inf or error > 1:
            radius = length / 3
            continue
        radius = max(radius, 2 * length) if error < 0.5 else length
        point = surface.arrive(trial)
    failure = f"No root of the guarded equations was found. {reason}"
    unknown = np.zeros((len(point.at), len(point.at)))
    return Solution(surface, point.at, unknown, np.nan, failure, radius < _LEAST_RADIUS), steps
