"""The root of the guarded equations, whose hazards learn from time at risk alone.

They are the likelihood's with U- left out (see likelihood/entry.py). They are the gradient of no
function, so steps follow their flow, implicitly: Newton's near the root, and shorter ones that
lean toward the equations themselves where Newton's would go too far or against the flow. While
Newton's steps go as predicted, the Jacobian is updated by Broyden's method, and not computed anew.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from jointsurv.arrays import Floats
from jointsurv.estimation.optimiser import FLAT, Point, Stop
from jointsurv.estimation.refinement import Solution
from jointsurv.estimation.surface import Surface
from jointsurv.spec.distributions import Normal

_FIRST_RADIUS = 0.5
_LEAST_RADIUS = 1e-6
_NEGLIGIBLE = 0.01  # In standard errors, as is the next.
_IDLE_DISTANCE = 0.3
_MOST_IDLE = 6  # More steps than this so near a root call for finer quadrature.
_WELL_PREDICTED = 0.3  # The most that a step may need correcting, as a share of it.


def _pull(point: Point) -> float:
    """How strongly the flow leads back to a root here, in its weakest direction."""
    return float(np.linalg.eigvals(-point.hessian).real.min(initial=np.inf))


def _damped(point: Point, radius: float) -> Floats:
    """Minus the Jacobian, with the least damping that keeps its step within the radius."""
    # Merely cancelling a negative pull would put the whole step in its direction.
    least = max(0.0, FLAT - 2 * _pull(point))

    def matrix(log_more: float) -> Floats:
        return np.asarray((least + np.exp(log_more)) * np.eye(len(point.at)) - point.hessian)

    def excess(log_more: float) -> float:
        return float(np.linalg.norm(np.linalg.solve(matrix(log_more), point.gradient))) - radius

    lowest, highest = -30.0, 60.0
    return matrix(lowest if excess(lowest) <= 0 else brentq(excess, lowest, highest, xtol=0.01))


def _distance(point: Point) -> float:
    """The length of the Newton step in standard errors, whichever way the flow leads."""
    return float(np.sqrt(abs(point.gradient @ np.linalg.pinv(point.hessian) @ point.gradient)))


def _arrival(surface: Surface, point: Point, stop: Stop) -> Solution | None:
    """The root, if one Newton step will do."""
    if _pull(point) < 100 * FLAT:
        return None
    inverse = np.linalg.inv(-point.hessian).astype(float)
    step = inverse @ point.gradient
    distance = np.abs(step) / np.sqrt(np.abs(np.diag(inverse)))
    if distance.max(initial=0) > stop.distance:
        return None
    root = Solution(surface, surface.quadrature, point.at + step, inverse, np.nan, None)
    is_settled = surface.reach(point.at, step) <= stop.reach
    layout = surface.layout
    if not is_settled and isinstance(layout.distribution, Normal):
        # Along a flat ridge in the covariance, steps stay long after they have ceased to matter.
        elsewhere = np.delete(surface.changes(point.at, step), layout.random)
        if distance.max() < _NEGLIGIBLE and elsewhere.max(initial=0) <= stop.reach:
            root, is_settled = replace(root, at=point.at), True
    if point.is_doubtful or (not is_settled and distance.max(initial=0) < stop.resolution / 10):
        return replace(root, failure="The quadrature is too coarse.", is_stuck=True)
    return root if is_settled else None


def find_root(surface: Surface, stop: Stop, most_steps: int) -> tuple[Solution, int]:
    """From the zero of a guarded surface. Also returns the steps taken."""
    point = surface.evaluate(surface.zero)
    radius = _FIRST_RADIUS
    steps = idle = 0
    reason = "They overflow at the start."
    while point.value > -np.inf:
        if root := _arrival(surface, point, stop):
            if not point.is_rough:
                return root, steps
            point = surface.evaluate(root.at if surface.allows(root.at) else point.at)
            continue
        idle = idle + 1 if _distance(point) < _IDLE_DISTANCE else 0
        if idle > _MOST_IDLE:  # Integration error in the Jacobian can swamp a weak pull.
            radius = 0
        if steps >= most_steps or radius < _LEAST_RADIUS or surface.extreme(point.at):
            reason = surface.extreme(point.at) or "Time at risk does not bound the hazards."
            break
        matrix = _damped(point, radius)
        step = np.linalg.solve(matrix, point.gradient).astype(float)
        trial = surface.evaluate(point.at + surface.bent(point.at, step), point.hessian)
        steps += 1
        length = max(float(np.linalg.norm(step)), 1e-150)
        # The correction that the step turns out to need, as a share of it.
        missed = trial.gradient - point.gradient - point.hessian @ step
        error = np.linalg.norm(np.linalg.solve(matrix, missed)) / length
        if trial.value == -np.inf or error > 1:
            if point.is_rough:
                point = surface.evaluate(point.at)
            else:
                radius = length / 3
            continue
        is_newton = length < 0.9 * radius
        radius = max(radius, 2 * length) if error < 0.5 else length
        updated = replace(trial, hessian=point.hessian + np.outer(missed, step) / length**2)
        is_trusted = is_newton and error < _WELL_PREDICTED and _pull(updated) >= 100 * FLAT
        point = surface.arrive(updated if is_trusted else surface.evaluate(trial.at))
    failure = f"No root of the guarded equations was found. {reason}"
    unknown = np.zeros((len(point.at), len(point.at)))
    ended = Solution(surface, surface.quadrature, point.at, unknown, np.nan, failure)
    return replace(ended, is_stuck=radius < _LEAST_RADIUS), steps
