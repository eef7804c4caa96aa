"""A function's quadratic model at a point, and the steps that it suggests."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from jointsurv.arrays import Floats

# Less curvature than this leaves a step of length 1000 unfelt.
FLAT = 1e-6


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

    def expected_gain(self, step: Floats) -> float:
        return max(float(self.gradient @ step + step @ self.hessian @ step / 2), 1e-300)

    def made_concave(self) -> "Point":
        """With every curvature positive, as a start for BFGS."""
        hessian = self.hessian
        if not self.is_concave:
            curvatures, directions = self.axes
            hessian = -(directions * np.maximum(np.abs(curvatures), self.floor)) @ directions.T
        return replace(self, hessian=hessian, is_rough=True)


def bounded_step(point: Point, radius: float) -> Floats:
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


def updated_hessian(point: Point, trial: Point, damps: bool) -> Floats:
    """By BFGS. A step that met too little curvature is damped as Powell would, or else ignored."""
    step = trial.at - point.at
    expected = point.hessian @ step
    if trial.value == -np.inf or not expected @ step < 0:
        return point.hessian
    change = trial.gradient - point.gradient
    share = (change @ step) / (expected @ step)
    if damps and share < 0.2:
        change = expected + 0.8 / (1 - share) * (change - expected)
    elif not share > 0.05:
        return point.hessian
    return np.asarray(
        point.hessian
        + np.outer(change, change) / (change @ step)
        - np.outer(expected, expected) / (expected @ step)
    )
