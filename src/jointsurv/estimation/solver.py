"""The maximum, or the guarded root, on the whole cohort: from coarse quadrature to fine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.design.layout import Layout
from jointsurv.errors import DataError
from jointsurv.estimation import diagnosis, pivoting
from jointsurv.estimation.control import Control
from jointsurv.estimation.guard import find_root
from jointsurv.estimation.optimiser import Approach, Ascent, Ending, Stop, approach, maximise
from jointsurv.estimation.refinement import Solution, checked
from jointsurv.estimation.rough_fit import SCORING_DISTANCE, Lead, RoughFit
from jointsurv.estimation.start import find_start
from jointsurv.estimation.surface import Surface, WeightedCohort
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import (
    COARSEST_FIT,
    HIGH_RANK,
    START_TOLERANCE,
    Quadrature,
    coarse_tolerances,
    first_node_limit,
    sharpness_for,
)

# In standard errors: the most that the last, finer pass may move an estimate.
LARGEST_SHIFT = 0.02
# That many times more where the move is mostly noise: of spheres, or of a control.
_NOISY = 2.5
_MOST_REFINEMENTS = 4
_MOST_GUARD_STEPS = 40
_CHEAP_STEPS = 24
_MOST_PIVOTINGS = 8
_MOST_SMOOTHINGS = 12
_LARGE_COHORT = 5000
_POLISHED = Stop(distance=0.1, reach=np.inf)  # Where steps under spheres end.
_CARRIED = Stop(distance=5, reach=0.06)  # From here a control can carry a Hessian to the maximum.
_CONTROL_SHARE = 1 / 8  # A larger subsample would cost more than it saves.
_UNSETTLED = 'The smoothness of a baseline did not settle. Use baseline="spline".'


@dataclass(frozen=True)
class _Stage:
    choose: Callable[[Floats], Quadrature]
    stop: Stop
    control: Control | None = None
    hessian: Floats | None = None  # A rough one, from the stage before.

    def passed_over(self, surface: Surface) -> Solution | None:
        """No move at all, if the stage before shows that this one is also too coarse."""
        if self.hessian is None or not surface.is_too_coarse(surface.zero, self.hessian):
            return None
        inverse = np.linalg.pinv(-self.hessian).astype(float)
        return Solution.unresolved(surface, surface.zero, inverse)


def _constant(quadrature: Quadrature, parameters: Floats) -> Quadrature:
    return quadrature


@dataclass
class Solver:
    """It takes and reports parameters in the given layout. A solution may be in a pivoted one."""

    whole: WeightedCohort
    rough_fit: RoughFit
    held: list[int]
    tolerance: float
    max_steps: int
    scored: bool  # Whether the last pass is to give the scores' spread.
    split: bool  # Whether it is to give U-.
    report: Callable[[bool, Floats, float], None]  # Hears if guarded, the parameters and the value.
    steps: int = 0
    ran_away: bool = False
    smooths: bool = True  # Whether any penalties' strengths are still to be chosen.
    _pivotings: int = 0
    _has_approached: bool = False
    _usual: Layout = field(init=False)

    def __post_init__(self) -> None:
        self._usual = self._layout

    def maximum(self, parameters: Floats) -> Solution:
        parameters = pivoting.restated(parameters, self._usual, self._layout)
        if self._is_high_rank:
            parameters = self._without_hessians(parameters)
        return self._smoothed(self._pivoted_maximum, parameters)

    def _pivoted_maximum(self, parameters: Floats) -> Solution:
        found = self._solved(self._climb, parameters)
        while found.is_interrupted:
            found = self._solved(self._climb, self._pivot(found.parameters))
        return found

    def root(self, parameters: Floats) -> Solution:
        last_step = self.steps + min(self.max_steps, _MOST_GUARD_STEPS)
        parameters = pivoting.restated(parameters, self._usual, self._layout)
        return self._smoothed(partial(self._solved, partial(self._guard, last_step)), parameters)

    def _smoothed(self, solve: Callable[[Floats], Solution], parameters: Floats) -> Solution:
        """Solve until any penalties settle. The log-likelihood returned is free of them."""
        found = solve(parameters)
        for _ in range(_MOST_SMOOTHINGS):
            if found.failure or not self.smooths:
                break
            if better := found.surface.penalty.improved(found.parameters, found.covariance):
                penalty, step = better
                self.whole = replace(self.whole, strengths=penalty.strengths)
                # A long step may leave the quadratic's reach, or the parameters' range.
                is_short = np.all(np.abs(step) * self.rough_fit.start.reach < 1)
                moved = found.parameters + step * is_short
                is_allowed = np.isfinite(self._layout.parameters.to_natural(moved)).all()
                found = solve(moved if is_allowed else found.parameters)
            else:
                self.smooths = False
        if self.smooths and not found.failure:
            found = replace(found, failure=_UNSETTLED)
        return replace(found, loglik=found.loglik + found.surface.penalty.value(found.parameters))

    @property
    def _layout(self) -> Layout:
        return self.whole.objective.layout

    def _better_order(self, parameters: Floats) -> Ints | None:
        if not self.rough_fit.has_large_covariance or self._pivotings == _MOST_PIVOTINGS:
            return None
        return pivoting.better_order(self._layout, self.rough_fit.start, parameters)

    def _pivot(self, parameters: Floats) -> Floats:
        """Changes to the better order, and returns the parameters in it."""
        order = self._better_order(parameters)
        assert order is not None
        layout = pivoting.pivoted(self._usual, order)
        parameters = pivoting.restated(parameters, self._layout, layout)

        def laid_out(sample: WeightedCohort) -> WeightedCohort:
            old = sample.objective
            return replace(sample, objective=Objective(layout, old.cohorts, old.backend))

        whole = laid_out(self.whole)
        subsample = self.rough_fit.sample
        self.rough_fit = replace(
            self.rough_fit,
            sample=whole if subsample is self.whole else laid_out(subsample),
            start=find_start(layout, whole.objective.cohorts, self.held),
        )
        self.whole = whole
        self._pivotings += 1
        return parameters

    @property
    def _is_high_rank(self) -> bool:
        return self.whole.objective.probe.rank >= HIGH_RANK

    @property
    def _is_near(self) -> bool:
        """Whether any step has been taken on the whole cohort."""
        return self._has_approached or self.steps > 0

    @property
    def _cheap_steps(self) -> int:
        """Those to take on gradients between Hessians, which at these ranks cost about ten."""
        return _CHEAP_STEPS if 2 < self.whole.objective.probe.rank < HIGH_RANK else 0

    def _stage(self, tolerance: float) -> _Stage:
        probe = self.whole.objective.probe
        max_nodes = first_node_limit(probe.rank, tolerance)
        # The Hessian, taken just before the last step, must hold after it.
        is_large = self.whole.subjects > _LARGE_COHORT
        stop = Stop(distance=0.3, reach=0.01 if is_large else 3e-4)
        if self._is_high_rank:  # There the Hessian is known less well.
            stop = Stop(distance=1, reach=0.03)
        elif is_large:
            stop = replace(stop, distance=1)
        return _Stage(partial(probe.choose, tolerance=tolerance, max_nodes=max_nodes), stop)

    def _coarse_stages(self, fine: _Stage) -> Iterator[_Stage]:
        whole, subsample = self.whole, self.rough_fit.sample
        is_large = whole.subjects > max(_LARGE_COHORT, subsample.subjects / _CONTROL_SHARE)
        # At a high rank, a control would only magnify the spheres' noise.
        if self._is_high_rank or not is_large or whole.objective.backend != "native":
            return
        scale = whole.size * whole.unit / subsample.size
        control = Control(subsample.objective, scale, fine.choose)
        stop = replace(fine.stop, resolution=0.03)
        for tolerance in coarse_tolerances(self.tolerance):
            yield replace(self._stage(tolerance), stop=stop, control=control)

    def _without_hessians(self, parameters: Floats) -> Floats:
        """Near the maximum, on coarse quadrature: by the scores' products, and then by BFGS."""
        if self._better_order(parameters) is not None:
            parameters = self._pivot(parameters)
        surface = self._surface(parameters, self._stage(START_TOLERANCE), scoring=True)
        point = surface.evaluate(surface.zero)
        if point.value == -np.inf:
            return parameters
        most_steps = self.max_steps * 2 // 3
        ascent = maximise(surface, point, Stop(SCORING_DISTANCE, np.inf), most_steps // 4)
        point = ascent.point
        left = most_steps - ascent.steps
        stop = replace(_POLISHED, distance=_POLISHED.distance / 2)
        near = approach(surface, point, stop, left, shrinkage=None)
        self.steps += ascent.steps + near.steps
        return surface.parameters(near.end)

    def _after(self, found: Solution | None, stage: _Stage) -> _Stage:
        """Where Hessians are dear, a stage starts on gradients, with one from the stage before."""
        if not (self._cheap_steps and found and found.is_stuck and found.inverse.any()):
            return stage
        return replace(stage, hessian=-np.linalg.pinv(found.inverse).astype(float))

    def _solved(self, solve: Callable[[Floats, _Stage], Solution], parameters: Floats) -> Solution:
        """Solve, and refine the quadrature until it no longer matters."""
        layout = self._layout
        probe = self.whole.objective.probe
        check = partial(checked, held=self.held, scored=self.scored, split=self.split)
        stage = self._stage(min(self.tolerance, COARSEST_FIT))
        found = None
        for coarse in self._coarse_stages(stage):
            found = solve(parameters, self._after(found, coarse))
            if found.is_interrupted or (self.ran_away and not found.surface.guarded):
                return found
            if coarse.control and found.failure is None:
                found = replace(found, quadrature=coarse.control.fine)
                found = check(found, probe.with_room(found.quadrature), control=coarse.control)
                if (found.shift or 0) <= _NOISY * LARGEST_SHIFT:
                    return found
            parameters = found.parameters
            if found.failure and not found.is_stuck:
                break
        largest_shift = LARGEST_SHIFT * (_NOISY if self._is_high_rank else 1)
        for _ in range(_MOST_REFINEMENTS + 1):
            found = solve(parameters, self._after(found, stage))
            parameters = found.parameters
            refined = probe.with_room(found.quadrature.refined(layout, parameters))
            if found.failure is None:
                finer = check(found, refined)
                if (finer.shift or 0) <= largest_shift:
                    return finer
                failure = (
                    f"The finest quadrature tried still moved an estimate by {finer.shift:.2g} "
                    "standard errors. Use fewer random effects or causes, or a later origin."
                )
                found = replace(found, failure=failure)
                parameters = finer.parameters if (finer.shift or 0) < 1 else parameters
            elif not found.is_stuck:
                break
            stage = replace(stage, choose=partial(_constant, refined))
        assert found is not None
        return found

    def _surface(
        self, parameters: Floats, stage: _Stage, *, guarded: bool = False, scoring: bool = False
    ) -> Surface:
        def report(parameters: Floats, value: float) -> None:
            self.report(guarded, pivoting.restated(parameters, self._layout, self._usual), value)

        return Surface(
            self.whole,
            self.rough_fit.parametrisation,
            self.rough_fit.start,
            parameters,
            stage.choose,
            guarded=guarded,
            scoring=scoring,
            control=stage.control,
            report=report,
        )

    def _approach(self, surface: Surface, stage: _Stage, lead: Lead | None) -> Approach | None:
        """To where the cohort's Hessian is worth taking, if there is a rough one to go by."""
        size = len(surface.zero)
        hessian = stage.hessian
        stop = replace(stage.stop, distance=min(stage.stop.distance, 0.3))
        shrinkage = 0.5
        if lead:
            hessian = lead.curvature * self.whole.size
            shrinkage = min(np.sqrt(size / lead.subjects), shrinkage)
            if stage.control:
                stop = replace(stop, distance=0.1) if lead.is_loose else _CARRIED
                surface.sharpness = sharpness_for(self.whole.objective.probe.rank, lead.curvature)
            elif not self._cheap_steps:  # Else a gradient is worth the chance of saving a Hessian.
                stop = stage.stop
        if hessian is None:
            return None
        most_steps = min(self.max_steps - self.steps, 10 + size // 15 + self._cheap_steps)
        first = surface.evaluate(surface.zero, hessian)
        near = approach(surface, first, stop, most_steps, shrinkage=shrinkage)
        self._has_approached = True
        self.steps += near.steps
        return near if first.value > -np.inf else None

    def _climb(self, parameters: Floats, stage: _Stage) -> Solution:
        lead = None
        if not (self._is_near or self._is_high_rank or self.rough_fit.sample is self.whole):
            lead = self.rough_fit.lead(parameters, self.whole)
        surface = self._surface(lead.parameters if lead else parameters, stage)
        if hopeless := stage.passed_over(surface):
            return hopeless
        near = self._approach(surface, stage, lead)
        if near and near.has_run_off:
            return self._ended(surface, Ascent(near.point, Ending.EXTREME, 0))
        if near and self._cheap_steps and surface.is_too_coarse(near.end, near.point.hessian):
            return Solution.unresolved(surface, near.end, near.point.covariance)
        first = surface.evaluate(near.end if near else surface.zero)
        if first.value == -np.inf:
            raise DataError(
                "The likelihood overflows at the starting values. Look for extreme values in the "
                "data, and in any given as start= or fixed=."
            )
        ascent = maximise(
            surface,
            surface.arrive(first),
            stage.stop,
            self.max_steps - self.steps,
            self.steps,
            # After earlier steps it is within a few standard errors.
            radius=min(1, 10 / np.sqrt(self.whole.size)) if self._is_near else 1,
            interrupts=lambda at: self._better_order(surface.parameters(at)) is not None,
            cheap_steps=self._cheap_steps,
        )
        return self._ended(surface, ascent)

    def _ended(self, surface: Surface, ascent: Ascent) -> Solution:
        self.steps += ascent.steps
        self.ran_away = ascent.ending is Ending.EXTREME
        point = ascent.point
        is_short = surface.reach(point.at, point.newton) < 0.1
        is_near = ascent.ending in (Ending.SETTLED, Ending.UNRESOLVED) and is_short
        failure = diagnosis.failure(surface.layout, surface, ascent)
        ahead = point.at
        if point.is_noisy and failure is None:  # A step with that Hessian cannot be taken on trust.
            if point.distance > _POLISHED.distance:
                polished = approach(
                    surface, surface.evaluate(ahead, point.hessian), _POLISHED, 15, shrinkage=None
                )
                ahead = polished.end
                self.steps += polished.steps
        elif is_near:
            ahead = point.at + surface.bent(point.at, point.newton)
        return Solution(
            surface,
            surface.quadrature,
            ahead if surface.allows(ahead) else point.at,
            point.covariance,
            point.value * self.whole.unit,
            failure,
            is_stuck=ascent.ending in (Ending.STUCK, Ending.UNRESOLVED),
            is_interrupted=ascent.ending is Ending.INTERRUPTED,
        )

    def _guard(self, last_step: int, parameters: Floats, stage: _Stage) -> Solution:
        surface = self._surface(parameters, stage, guarded=True)
        if hopeless := stage.passed_over(surface):
            return hopeless
        root, steps = find_root(
            surface, stage.stop, last_step - self.steps, stage.hessian, self._cheap_steps // 4
        )
        self.steps += steps
        return root
