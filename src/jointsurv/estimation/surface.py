"""The log-likelihood as the optimiser sees it: in scaled coordinates, at a chosen accuracy."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, Mask
from jointsurv.estimation.control import Control, Pass
from jointsurv.estimation.extremes import extreme
from jointsurv.estimation.parametrisation import Parametrisation
from jointsurv.estimation.penalty import Penalty
from jointsurv.estimation.quadratic import Point
from jointsurv.estimation.start import Start
from jointsurv.estimation.uncertainty import sums_with_spread
from jointsurv.likelihood.backend import Derivative
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.objective import Objective, Sums
from jointsurv.likelihood.quadrature import Quadrature, sharpness_for
from jointsurv.spec.distributions import Normal

# The time rule is chosen anew after the parameters have moved this far.
_STALE = 0.5
# A corrected Hessian errs by under a tenth of its correction. This is the most that the correction
# may change any standard error.
_MOST_DISTORTION = 0.05
# A control's departure from a Taylor series is noisier. This is the same limit for it, and the next
# is the most that it may move the estimate, in standard errors.
_MOST_CARRIED_DISTORTION = 0.025
_MOST_CARRIED_DISTANCE = 0.15
_LEAST_SEEN = 0.5  # Of the cohort's information, in any direction, by the scaled subsample.
_LONGEST_CARRY = 0.06  # Longer steps are not worth trying.
# The error of a curvature under spheres, over the root of the value's variance times the number of
# parameters. It was 2 to 5 on seven discrete markers.
_BLUR = 3
_MOST_BLURS = 30  # A curvature so far below zero is real.
_BEND_DAMPING = 0.3  # Keeps a bend shorter than its step.


@dataclass(frozen=True)
class WeightedCohort:
    objective: Objective
    size: float  # Its total weight, in units.
    unit: float  # The weight that carries one subject's information.
    subjects: int
    repeats: bool = False  # Whether weights count identical subjects.
    strengths: tuple[float, ...] | None = None  # Of any penalties, once they have been chosen.

    @property
    def penalty(self) -> Penalty:
        if self.strengths is None:
            return Penalty.first(self.objective.layout, self.size, self.unit)
        return Penalty(self.objective.layout, self.strengths, self.unit)


class _Place:
    """Each step asks the same of one place several times."""

    def __init__(self, parametrisation: Parametrisation, at: Floats, coordinates: Floats) -> None:
        self._parametrisation = parametrisation
        self.key = at.tobytes()
        self.coordinates = coordinates
        self.parameters = parametrisation.parameters(coordinates)
        self.chain: Floats | None = None  # By the surface's coordinates.

    @cached_property
    def jacobian(self) -> Floats:
        return self._parametrisation.jacobian(self.coordinates)


class _Anchor(NamedTuple):
    """The latest pass over the cohort that gave a Hessian."""

    point: Point
    whole: Pass


class Surface:
    """The coordinates in `moving`, as a displacement from `parameters`.

    `choose` gives the accuracy for some parameters. `ridge` pulls toward the start, as strongly as
    that many subjects would, and `barrier` likewise keeps the covariance from being singular. If
    `guarded`, a point's gradient and Hessian are the guarded equations and their Jacobian.
    A `control` corrects every sum. If `scoring`, minus the scores' products stand in for the
    Hessian, at the cost of a gradient.
    """

    def __init__(
        self,
        sample: WeightedCohort,
        parametrisation: Parametrisation,
        start: Start,
        parameters: Floats,
        choose: Callable[[Floats], Quadrature],
        *,
        moving: Mask | None = None,
        ridge: float = 0.0,
        barrier: float = 0.0,
        guarded: bool = False,
        scoring: bool = False,
        control: Control | None = None,
        report: Callable[[Floats, float], None] = lambda parameters, value: None,
    ) -> None:
        self.sample = sample
        self.penalty = sample.penalty
        self.control = control
        self._parametrisation = parametrisation
        self._start = start
        self._choose = choose
        self._scoring = scoring
        self._ridge = ridge
        self._barrier = barrier
        self._report = report
        self.layout = sample.objective.layout
        self.guarded = guarded
        self.sharpness = sharpness_for(sample.objective.probe.rank)
        self._is_random_free = parametrisation.frees(self.layout.random)
        self._origin = parametrisation.coordinates(parameters)
        moving = np.ones(len(self._origin), dtype=bool) if moving is None else moving
        chain = parametrisation.jacobian(self._origin)[:, moving]
        metric = chain.T @ start.metric @ chain
        scale = np.sqrt(np.diag(metric))
        root = np.linalg.cholesky(metric / scale / scale[:, None] + 1e-12 * np.eye(len(scale)))
        self._axes = np.zeros((len(moving), len(scale)))
        self._axes[moving] = np.linalg.solve(root, np.diag(1 / scale)).T
        random = self.layout.random
        self._places = parametrisation.places[moving]
        self._in_covariance = np.isin(self._places, range(random.start, random.stop))
        self._kept: _Place | None = None
        self._anchor: _Anchor | None = None
        self.zero = self._chosen_at = np.zeros(len(scale))
        self.quadrature = self._chosen(self.parameters(self.zero))
        self.noise = self.quadrature.noise(sample.objective.probe.rank, sample.size)

    def _chosen(self, parameters: Floats) -> Quadrature:
        if self.control:
            self.control.aim(parameters)
        return self._choose(parameters)

    def _place(self, at: Floats) -> _Place:
        if self._kept is None or self._kept.key != at.tobytes():
            self._kept = _Place(self._parametrisation, at, self._origin + self._axes @ at)
        return self._kept

    def parameters(self, at: Floats) -> Floats:
        return self._place(at).parameters.copy()

    def jacobian(self, at: Floats) -> Floats:
        """The parameters' derivatives by these coordinates."""
        if not self._parametrisation.is_constrained:
            return self._axes
        place = self._place(at)
        if place.chain is None:
            place.chain = place.jacobian @ self._axes
        return place.chain

    def allows(self, at: Floats) -> bool:
        natural = self.layout.parameters.to_natural(self.parameters(at))
        return bool(np.isfinite(natural).all())

    def sums(
        self, parameters: Floats, wanted: Collection[Derivative], split: bool
    ) -> tuple[Sums, Sums | None]:
        """The cohort's, and the part of them that is a control's correction."""
        objective = self.sample.objective
        quadrature = replace(self._in_use, split=split)
        if self._scoring and "hessian" in wanted:
            sums, spread = sums_with_spread(objective, parameters, quadrature, repeats=True)
            return replace(sums, hessian=-spread.by_subject), None
        sums = objective.sums(parameters, quadrature, wanted)
        if not self.control:
            return sums, None
        if "hessian" in wanted:
            correction = self.control.correction(parameters, quadrature, wanted)
            return Sums.total([sums, correction]), correction
        latest = self.control.latest(parameters, quadrature)
        return Sums.total([sums, latest]) if latest else sums, None

    def _with_barrier(self, sums: Sums, parameters: Floats) -> Sums:
        """Plus a multiple of the logs of each sigma and of the Cholesky factor's diagonal."""
        layout = self.layout
        inverse_sigmas = [marker.own.start for marker in layout.markers if marker.family.is_normal]
        places = np.array([*(layout.random.start + np.arange(layout.n_factors)), *inverse_sigmas])
        weights = self._barrier * np.repeat([1, -1], [layout.n_factors, len(inverse_sigmas)])
        values = parameters[places]
        gradient = sums.gradient.copy()
        hessian = sums.hessian.copy()
        gradient[places] += weights / values
        if hessian.size:
            hessian[places, places] -= weights / values**2
        value = sums.value + float(weights @ np.log(np.abs(values)))
        return replace(sums, value=value, gradient=gradient, hessian=hessian)

    def equations(self, sums: Sums) -> tuple[Floats, Floats]:
        """What is to be zero, and any Jacobian of it, by the parameters."""
        if not self.guarded:
            return sums.gradient, sums.hessian
        padded = EntrySplit(self.layout).padded
        jacobian = sums.hessian - padded(sums.before_hessian) if sums.hessian.size else sums.hessian
        return sums.gradient - padded(sums.before_gradient), jacobian

    def evaluate(self, at: Floats, hessian: Floats | None = None) -> Point:
        if not self.allows(at):
            return Point.undefined(at)
        if hessian is None and (carried := self._carried(at)):
            return carried
        parameters = self.parameters(at)
        wanted: list[Derivative] = ["hessian" if hessian is None else "gradient"]
        sums, correction = self.sums(parameters, wanted, self.guarded)
        point = self._point(at, sums, hessian)
        if correction is None or point.value == -np.inf or sums.variance > 0:
            return point
        distortion = self._distortion(at, point.hessian, correction)
        point = replace(point, is_doubtful=distortion > _MOST_DISTORTION)
        self._anchor = _Anchor(point, Pass(parameters, self._in_use, sums))
        return point

    @property
    def _in_use(self) -> Quadrature:
        return replace(self.quadrature, split=self.guarded, sharpness=self.sharpness)

    def _point(self, at: Floats, sums: Sums, hessian: Floats | None) -> Point:
        unit = self.sample.unit
        place = self._place(at)
        if self._barrier:
            sums = self._with_barrier(sums, place.parameters)
        if sums.value == -np.inf:
            return Point.undefined(at)
        sums = self.penalty.taken_from(sums, place.parameters)
        value = sums.value / unit - self._ridge * float(at @ at) / 2
        equations, jacobian = self.equations(sums)
        gradient = equations @ self.jacobian(at) / unit - self._ridge * at
        if hessian is not None:
            return Point(at, value, gradient, hessian, is_rough=True)
        with np.errstate(all="ignore"):
            hessian = self._parametrisation.hessian(
                place.coordinates, place.jacobian, equations, jacobian
            )
            hessian = self._axes.T @ hessian @ self._axes / unit - self._ridge * np.eye(len(at))
        if not np.isfinite(hessian).all():
            return Point.undefined(at)
        if sums.variance > 0:
            blur = _BLUR * np.sqrt(sums.variance * len(at)) / unit
            return self._unblurred(Point(at, value, gradient, hessian), blur)
        return Point(at, value, gradient, hessian)

    def _shares(self, at: Floats, hessian: Floats, part: Sums) -> Floats:
        """What another Hessian is as a multiple of this one, along their common axes."""
        chain = self.jacobian(at)
        other = chain.T @ self.equations(part)[1] @ chain / self.sample.unit
        return np.asarray(np.linalg.eigvals(np.linalg.pinv(hessian) @ other))

    def _distortion(self, at: Floats, hessian: Floats, part: Sums) -> float:
        """The most that this part of a Hessian changes any standard error, as a share of it."""
        return float(np.abs(self._shares(at, hessian, part)).max(initial=0) / 2)

    def is_too_coarse(self, at: Floats, hessian: Floats) -> bool:
        """Whether a Hessian there would surely be doubtful, by a rough one and the control."""
        if not self.control:
            return False
        correction = self.control.correction(self.parameters(at), self._in_use, ["hessian"])
        return (
            correction.value > -np.inf
            and self._distortion(at, hessian, correction) > 2 * _MOST_DISTORTION
        )

    def _carried(self, at: Floats) -> Point | None:
        """The point without a pass over the cohort, if the control can carry one so far."""
        if not (self.control and self._anchor) or self._anchor.whole.quadrature != self._in_use:
            return None
        anchor, whole = self._anchor
        if np.linalg.norm(at - anchor.at) > _LONGEST_CARRY:
            return None
        parameters = self.parameters(at)
        here, departure = self.control.departure(parameters, whole)
        point = self._point(at, Sums.total([whole.series(parameters), departure]), None)
        if point.value == -np.inf:
            return None
        pull = self.equations(departure)[0] @ self.jacobian(at) / self.sample.unit
        distortion = self._distortion(at, point.hessian, departure)
        # A subsample is blind to a rare group that it lacks, and then has none of its information.
        seen = self._shares(at, point.hessian, self.penalty.taken_from(here, parameters)).real
        is_safe = (
            replace(point, gradient=pull).distance <= _MOST_CARRIED_DISTANCE
            and distortion <= _MOST_CARRIED_DISTORTION
            and seen.min(initial=1) >= _LEAST_SEEN
        )
        return replace(point, is_doubtful=anchor.is_doubtful) if is_safe else None

    def _unblurred(self, point: Point, blur: float) -> Point:
        """With each curvature in the covariance that is lost in the noise raised above it.

        Only there is the noise so large. Elsewhere a lack of curvature must stay in sight.
        """
        own = self._in_covariance
        hessian = point.hessian.copy()
        across = hessian[np.ix_(own, ~own)]
        through = across @ np.linalg.pinv(hessian[np.ix_(~own, ~own)]) @ across.T
        profiled = through - hessian[np.ix_(own, own)]
        curvatures, directions = np.linalg.eigh((profiled + profiled.T) / 2)
        is_lost = curvatures > -_MOST_BLURS * blur
        raised = np.where(is_lost, np.maximum(np.abs(curvatures), blur) - curvatures, 0)
        hessian[np.ix_(own, own)] -= directions * raised @ directions.T
        return replace(point, hessian=hessian, is_noisy=bool(np.any(curvatures < 20 * blur)))

    def bent(self, at: Floats, step: Floats) -> Floats:
        """So that the covariance moves in a straight line, as far as a small change can make it.

        The likelihood is nearly quadratic in the covariance, so its ridges are straight there, and
        curved in the Cholesky factor.
        """
        layout = self.layout
        block = layout.distribution
        if not isinstance(block, Normal) or block.size < 2 or not self._is_random_free:
            return step
        own = self._in_covariance
        straight = step[own]
        whitening = np.linalg.inv(self._start.random_root)
        changes = whitening @ block.triangle(self.jacobian(at)[layout.random, own].T)
        root = whitening @ block.triangle(self.parameters(at)[layout.random])
        move = np.tensordot(straight, changes, 1)
        target = root @ root.T + root @ move.T + move @ root.T
        damping = _BEND_DAMPING * np.sum(move**2) + 1e-12
        bend = np.zeros_like(straight)
        for _ in range(3):
            moved = root + np.tensordot(straight + bend, changes, 1)
            halves = changes @ moved.T
            slopes = (halves + halves.transpose(0, 2, 1)).reshape(len(bend), -1)
            pull = slopes @ (target - moved @ moved.T).ravel() - damping * bend
            bend += np.linalg.solve(slopes @ slopes.T + damping * np.eye(len(bend)), pull)
        bent = step.copy()
        bent[own] += bend
        for place in self._start.unrepeated:  # Its ridge is straight in the square of sigma too.
            share = self.jacobian(at)[place] @ step / self.parameters(at)[place]
            ratio = np.sqrt(1 - 2 * np.clip(share, -1, 0.3))
            bent[self._places == place] *= 2 / (ratio * (1 + ratio))
        return bent

    def extreme(self, at: Floats) -> str | None:
        return extreme(self.layout, self._start.limits, self.parameters(at))

    def changes(self, at: Floats, step: Floats) -> Floats:
        """By parameter: the most that the step changes any linear predictor through it."""
        return np.asarray(np.abs(self.jacobian(at) @ step) * self._start.reach)

    def reach(self, at: Floats, step: Floats) -> float:
        return float(self.changes(at, step).max(initial=0))

    def reach_beside_covariance(self, at: Floats, step: Floats) -> float:
        changes = self.changes(at, step)
        if isinstance(self.layout.distribution, Normal):
            changes[self.layout.random] = 0
        return float(changes.max(initial=0))

    def arrive(self, point: Point) -> Point:
        parameters = self.parameters(point.at)
        self._report(parameters, point.value * self.sample.unit)
        if np.linalg.norm(point.at - self._chosen_at) < _STALE:
            return point
        self._chosen_at = point.at
        before = self.quadrature
        if before.serves_for(chosen := self._chosen(parameters)):
            return point
        self.quadrature = chosen
        anew = self.evaluate(point.at, point.hessian if point.is_rough else None)
        if anew.value > -np.inf:
            return anew
        self.quadrature = before
        return point
