"""The root of the guarded equations, whose hazards learn from time at risk alone.

They are the likelihood's with U- left out (see likelihood/entry.py). They are the gradient of no
function, so steps follow their flow, implicitly: Newton's near the root, and shorter ones that
lean toward the equations themselves where Newton's would go too far or against the flow. While
steps go as predicted, the Jacobian is updated by Broyden's method, and not computed anew.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from jointsurv.arrays import Floats
from jointsurv.estimation.optimiser import Stop
from jointsurv.estimation.quadratic import FLAT, Point
from jointsurv.estimation.refinement import Solution
from jointsurv.estimation.surface import Surface

_FIRST_RADIUS = 0.5
_LEAST_RADIUS = 1e-6
_NEGLIGIBLE = 0.01  # In standard errors, as is the next.
_IDLE_DISTANCE = 0.3
_MOST_IDLE = 6  # More steps than this so near a root call for finer quadrature.
_WELL_PREDICTED = 0.3  # The most that a step may need correcting, as a share of it.
_UNBOUNDED = "Time at risk does not bound the hazards."
_FLAT = "They are all but flat near one, so the data cannot settle some parameter."


@dataclass(frozen=True)
class _Flow:
    """The equations at a point, whose gradient and Hessian are they and their Jacobian."""

    point: Point

    @cached_property
    def pull(self) -> float:
        """How strongly it leads back to a root here, in its weakest direction."""
        return float(np.linalg.eigvals(-self.point.hessian).real.min(initial=np.inf))

    @property
    def is_stable(self) -> bool:
        return self.pull >= 100 * FLAT

    @cached_property
    def inverse(self) -> Floats:
        return np.linalg.pinv(-self.point.hessian).astype(float)

    @property
    def distance(self) -> float:
        """The length of the Newton step in standard errors, whichever way the flow leads."""
        return float(np.sqrt(abs(self.point.gradient @ self.inverse @ self.point.gradient)))

    def damped(self, radius: float) -> Floats:
        """Minus the Jacobian, with the least damping that keeps its step within the radius."""
        point = self.point
        # Merely cancelling a negative pull would put the whole step in its direction.
        least = max(0.0, FLAT - 2 * self.pull)

        def matrix(log_more: float) -> Floats:
            return np.asarray((least + np.exp(log_more)) * np.eye(len(point.at)) - point.hessian)

        def excess(log_more: float) -> float:
            return float(np.linalg.norm(np.linalg.solve(matrix(log_more), point.gradient))) - radius

        lowest, highest = -30.0, 60.0
        if excess(lowest) <= 0:
            return matrix(lowest)
        return matrix(brentq(excess, lowest, highest, xtol=0.01))


def _arrival(surface: Surface, flow: _Flow, stop: Stop) -> Solution | None:
    """The root, if one Newton step will do."""
    if not flow.is_stable or flow.distance > stop.distance:
        return None
    point = flow.point
    step = flow.inverse @ point.gradient
    root = Solution(surface, surface.quadrature, point.at + step, flow.inverse, np.nan, None)
    is_settled = surface.reach(point.at, step) <= stop.reach
    # Along a flat ridge in the covariance, steps stay long after they have ceased to matter.
    if not is_settled and flow.distance < _NEGLIGIBLE:
        is_settled = surface.reach_beside_covariance(point.at, step) <= stop.reach
        root = replace(root, at=point.at) if is_settled else root
    if point.is_doubtful or (not is_settled and flow.distance < stop.resolution / 10):
        return Solution.unresolved(surface, root.at, flow.inverse)
    return root if is_settled else None


def find_root(
    surface: Surface, stop: Stop, most_steps: int, jacobian: Floats | None, cheap_steps: int
) -> tuple[Solution, int]:
    """From the zero of a guarded surface, and any rough Jacobian. Also returns the steps taken.

    Where Jacobians are dear, one serves for up to `cheap_steps` more steps, which are not counted.
    """
    flow = _Flow(surface.evaluate(surface.zero, jacobian))
    radius = _FIRST_RADIUS
    steps = idle = age = 0
    reason = "They overflow at the start."
    while (point := flow.point).value > -np.inf:
        if root := _arrival(surface, flow, stop):
            if not point.is_rough:
                return root, steps
            end = root.at if surface.allows(root.at) else point.at
            if surface.is_too_coarse(end, point.hessian):
                return Solution.unresolved(surface, end, flow.inverse), steps
            flow = _Flow(surface.evaluate(end))
            continue
        age = age + 1 if point.is_rough else 0
        is_counted = not 0 < age <= cheap_steps
        idle = idle + is_counted if flow.distance < _IDLE_DISTANCE else 0
        if idle > _MOST_IDLE:  # Integration error in the Jacobian can swamp a weak pull.
            reason = _FLAT
            break
        if steps >= most_steps or radius < _LEAST_RADIUS or surface.extreme(point.at):
            reason = surface.extreme(point.at) or _UNBOUNDED
            break
        matrix = flow.damped(radius)
        step = np.linalg.solve(matrix, point.gradient).astype(float)
        trial = surface.evaluate(point.at + surface.bent(point.at, step), point.hessian)
        steps += is_counted
        length = max(float(np.linalg.norm(step)), 1e-150)
        # The correction that the step turns out to need, as a share of it.
        missed = trial.gradient - point.gradient - point.hessian @ step
        error = np.linalg.norm(np.linalg.solve(matrix, missed)) / length
        if trial.value == -np.inf or error > 1:
            if point.is_rough:
                flow = _Flow(surface.evaluate(point.at))
            else:
                radius = length / 3
            continue
        is_newton = length < 0.9 * radius
        radius = max(radius, 2 * length) if error < 0.5 else length
        updated = replace(trial, hessian=point.hessian + np.outer(missed, step) / length**2)
        is_trusted = (age < cheap_steps and error < 2 * _WELL_PREDICTED) or (
            is_newton and error < _WELL_PREDICTED and _Flow(updated).is_stable
        )
        flow = _Flow(surface.arrive(updated if is_trusted else surface.evaluate(trial.at)))
    failure = f"No root of the guarded equations was found. {reason}"
    unknown = np.zeros((len(point.at), len(point.at)))
    ended = Solution(surface, surface.quadrature, point.at, unknown, np.nan, failure)
    return replace(ended, is_stuck=reason == _FLAT or radius < _LEAST_RADIUS), steps
