"""The log-likelihood as the optimiser sees it: in scaled coordinates, at a chosen accuracy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats, Mask
from jointsurv.estimation.chart import Chart
from jointsurv.estimation.cost import HIGH_RANK
from jointsurv.estimation.extremes import extreme
from jointsurv.estimation.optimiser import Point
from jointsurv.estimation.start import Start
from jointsurv.likelihood.backend import Accuracy
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.objective import Objective, Sums

# The time rule is chosen anew after the parameters have moved this far.
_STALE = 0.5


@dataclass(frozen=True)
class Sample:
    objective: Objective
    size: float  # Its total weight, in units.
    unit: float  # The weight that carries one subject's information.
    subjects: int
    repeats: bool = False  # Whether weights count identical subjects.


class Surface:
    """The coordinates in `moving`, as a displacement from `parameters`.

    `choose` gives the accuracy for some parameters. `ridge` pulls toward the start, as strongly as
    that many subjects would. If `guarded`, a point's gradient and Hessian are the guarded
    equations and their Jacobian.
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
        guarded: bool = False,
        report: Callable[[Floats, float], None] = lambda parameters, value: None,
    ) -> None:
        self.sample, self._chart, self._start = sample, chart, start
        self._choose, self._ridge, self._report = choose, ridge, report
        self.layout = sample.objective.layout
        self.guarded = guarded
        self._origin = chart.coordinates(parameters)
        moving = np.ones(len(self._origin), dtype=bool) if moving is None else moving
        chain = chart.jacobian(self._origin)[:, moving]
        metric = chain.T @ start.metric @ chain
        scale = np.sqrt(np.diag(metric))
        root = np.linalg.cholesky(metric / scale / scale[:, None] + 1e-12 * np.eye(len(scale)))
        self._axes = np.zeros((len(moving), len(scale)))
        self._axes[moving] = np.linalg.solve(root, np.diag(1 / scale)).T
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

    def allows(self, at: Floats) -> bool:
        natural = self.layout.parameters.to_natural(self.parameters(at))
        return bool(np.isfinite(natural).all())

    def _sums(self, parameters: Floats, with_hessian: bool) -> Sums:
        objective, accuracy = self.sample.objective, replace(self.accuracy, split=self.guarded)
        # On a large grid the Hessian is nearly all the work, and it needs fewer digits.
        coarser = replace(accuracy, tolerance=min(20 * accuracy.tolerance, 1e-3))
        if with_hessian and (objective.rank < HIGH_RANK or coarser == accuracy):
            return objective.sums(parameters, accuracy, ["hessian"])
        sums = objective.sums(parameters, accuracy, ["gradient"])
        if not with_hessian:
            return sums
        rough = objective.sums(parameters, coarser, ["hessian"])
        return replace(sums, hessian=rough.hessian, before_hessian=rough.before_hessian)

    def equations(self, sums: Sums) -> tuple[Floats, Floats]:
        """What is to be zero, and any Jacobian of it, by the parameters."""
        if not self.guarded:
            return sums.gradient, sums.hessian
        padded = EntrySplit(self.layout).padded
        jacobian = sums.hessian - padded(sums.before_hessian) if sums.hessian.size else sums.hessian
        return sums.gradient - padded(sums.before_gradient), jacobian

    def evaluate(self, at: Floats, hessian: Floats | None = None) -> Point:
        undefined, unit = Point(at, -np.inf, at, np.empty((0, 0))), self.sample.unit
        if not self.allows(at):
            return undefined
        sums = self._sums(self.parameters(at), with_hessian=hessian is None)
        if sums.value == -np.inf:
            return undefined
        value = sums.value / unit - self._ridge * float(at @ at) / 2
        equations, jacobian = self.equations(sums)
        gradient = equations @ self.jacobian(at) / unit - self._ridge * at
        if hessian is not None:
            return Point(at, value, gradient, hessian, is_rough=True)
        with np.errstate(all="ignore"):
            hessian = self._chart.hessian(self._coordinates(at), equations, jacobian)
            hessian = self._axes.T @ hessian @ self._axes / unit - self._ridge * np.eye(len(at))
        return Point(at, value, gradient, hessian) if np.isfinite(hessian).all() else undefined

    def extreme(self, at: Floats) -> str | None:
        return extreme(self.layout, self._start.limits, self.parameters(at))

    def changes(self, at: Floats, step: Floats) -> Floats:
        """By parameter: the most that the step changes any linear predictor through it."""
        return np.asarray(np.abs(self.jacobian(at) @ step) * self._start.reach)

    def reach(self, at: Floats, step: Floats) -> float:
        return float(self.changes(at, step).max(initial=0))

    def arrive(self, point: Point) -> Point:
        parameters = self.parameters(point.at)
        self._report(parameters, point.value * self.sample.unit)
        if np.linalg.norm(point.at - self._chosen_at) < _STALE:
            return point
        self._chosen_at, before = point.at, self.accuracy
        self.accuracy = self._choose(parameters)
        if self.accuracy == before:
            return point
        anew = self.evaluate(point.at, point.hessian if point.is_rough else None)
        if anew.value > -np.inf:
            return anew
        self.accuracy = before
        return point
