"""The log-likelihood as the optimiser sees it: in scaled coordinates, at a chosen accuracy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from jointsurv.arrays import Floats, Mask
from jointsurv.estimation.chart import Chart
from jointsurv.estimation.optimiser import Point
from jointsurv.estimation.start import Start
from jointsurv.likelihood.backend import Accuracy
from jointsurv.likelihood.objective import Objective

# The time rule is chosen anew after the parameters have moved this far.
_STALE = 0.5


@dataclass(frozen=True)
class Sample:
    objective: Objective
    size: float  # Its total weight, in units.
    unit: float  # The weight that carries one subject's information.
    subjects: int


class Surface:
    """The coordinates in `moving`, as a displacement from `parameters`.

    `choose` gives the accuracy for some parameters. `ridge` pulls toward the start, as strongly as
    that many subjects would.
    """

    def __init__(
        self,
        sample: Sample,
        chart: Chart,
        start: Start,
        parameters: Floats,
        choose: Callable[[Floats], Accuracy],
        *,
        moving: Mask | None = None,
        ridge: float = 0.0,
        report: Callable[[Floats, float], None] = lambda parameters, value: None,
    ) -> None:
        self._sample, self._chart, self._reach = sample, chart, start.reach
        self._choose, self._ridge, self._report = choose, ridge, report
        self._origin = chart.coordinates(parameters)
        moving = np.ones(len(self._origin), dtype=bool) if moving is None else moving
        chain = chart.jacobian(self._origin)[:, moving]
        metric = chain.T @ start.metric @ chain
        scale = np.sqrt(np.diag(metric))
        root = np.linalg.cholesky(metric / scale / scale[:, None] + 1e-12 * np.eye(len(scale)))
        self._axes = np.zeros((len(moving), len(scale)))
        self._axes[moving] = (solve_triangular(root, np.diag(1 / scale), lower=True)).T
        self.zero = self._chosen_at = np.zeros(len(scale))
        self.accuracy = choose(self.parameters(self.zero))
        self.noise = sample.size * self.accuracy.tolerance / 4

    def _coordinates(self, at: Floats) -> Floats:
        return self._origin + self._axes @ at

    def parameters(self, at: Floats) -> Floats:
        return self._chart.parameters(self._coordinates(at))

    def jacobian(self, at: Floats) -> Floats:
        """The parameters' derivatives by these coordinates."""
        return self._chart.jacobian(self._coordinates(at)) @ self._axes

    def evaluate(self, at: Floats) -> Point:
        undefined = Point(at, -np.inf, at, np.empty((0, 0)))
        parameters, objective, unit = self.parameters(at), self._sample.objective, self._sample.unit
        if not np.isfinite(objective.layout.parameters.to_natural(parameters)).all():
            return undefined
        sums = objective.sums(parameters, self.accuracy, ["hessian"])
        if sums.value == -np.inf:
            return undefined
        with np.errstate(all="ignore"):
            gradient, hessian = self._chart.derivatives(
                self._coordinates(at), sums.gradient, sums.hessian
            )
            gradient = gradient @ self._axes / unit - self._ridge * at
            hessian = self._axes.T @ hessian @ self._axes / unit - self._ridge * np.eye(len(at))
        if not np.isfinite(hessian).all():
            return undefined
        return Point(at, sums.value / unit - self._ridge * (at @ at) / 2, gradient, hessian)

    def changes(self, at: Floats, step: Floats) -> Floats:
        """By parameter: the most that the step changes any linear predictor through it."""
        return np.asarray(np.abs(self.jacobian(at) @ step) * self._reach)

    def reach(self, at: Floats, step: Floats) -> float:
        return float(self.changes(at, step).max(initial=0))

    def arrive(self, point: Point) -> Point:
        parameters = self.parameters(point.at)
        self._report(parameters, point.value * self._sample.unit)
        if np.linalg.norm(point.at - self._chosen_at) < _STALE:
            return point
        self._chosen_at, before = point.at, self.accuracy
        self.accuracy = self._choose(parameters)
        if self.accuracy == before:
            return point
        if (anew := self.evaluate(point.at)).value > -np.inf:
            return anew
        self.accuracy = before
        return point
