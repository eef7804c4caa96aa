"""Getting near the estimate cheaply: with coarse quadrature, and on a subsample if that helps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, Mask
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import SHARD_SIZE, LocalShards
from jointsurv.estimation.optimiser import Ending, Stop, maximise
from jointsurv.estimation.parametrisation import Parametrisation
from jointsurv.estimation.start import Start
from jointsurv.estimation.surface import Surface, WeightedCohort
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import HIGH_RANK, START_TOLERANCE, Quadrature

_MOST_STEPS = 30
# In standard errors. Any nearer, steps by the scores' products gain little.
SCORING_DISTANCE = 3
# Keeps a coefficient that the subsample cannot determine near its start.
_RIDGE = 0.25
# Keeps a covariance that it cannot determine about a standard error from being singular.
_BARRIER = 1.0
_LOOSE = 0.4  # The length of an estimate's error, in the optimiser's scaled coordinates.


def _subsample(cohort: Cohort, size: int) -> Cohort:
    """Evenly spaced subjects with each outcome, with rare ones favoured and weighted back."""
    outcomes, counts = np.unique(cohort.cause, return_counts=True)
    shares = np.sqrt(counts) / np.sqrt(counts).sum()
    wanted = np.minimum(counts, np.ceil(size * shares)).astype(int)
    places = [
        np.flatnonzero(cohort.cause == outcome)[((np.arange(k) + 0.5) * n / k).astype(int)]
        for outcome, n, k in zip(outcomes, counts, wanted, strict=True)
    ]
    chosen = cohort.of(np.sort(np.concatenate(places)))
    weights = chosen.case_weights * (counts / wanted)[np.searchsorted(outcomes, chosen.cause)]
    return replace(chosen, weights=weights / weights.mean())


def _drawn(whole: WeightedCohort, size: int) -> WeightedCohort:
    """No more than the first shard has."""
    objective = whole.objective
    cohort = objective.cohorts.first(_subsample, size)
    drawn = Objective(objective.layout, LocalShards([cohort]), objective.backend)
    return WeightedCohort(drawn, len(cohort), 1.0, len(cohort))


def subsampled(whole: WeightedCohort) -> WeightedCohort:
    """A subsample, or the whole cohort if that is not much larger."""
    n_parameters = len(whole.objective.layout.parameters)
    size = int(max(600, 5 * n_parameters, 6 * np.sqrt(whole.subjects)))
    return whole if whole.subjects < 2 * size else _drawn(whole, size)


class Lead(NamedTuple):
    """Where steps on the whole cohort are to start, with a sample's Hessian there."""

    parameters: Floats
    curvature: Floats  # For one unit of weight, in the coordinates of any Surface made there.
    subjects: int

    @property
    def is_loose(self) -> bool:
        """Whether the sample's error is likely to be beyond the reach of the cohort's quadratic."""
        curvatures = np.abs(np.linalg.eigvalsh(self.curvature)) * self.subjects
        return bool(np.sum(1 / np.maximum(curvatures, _RIDGE)) > _LOOSE**2)


@dataclass
class RoughFit:
    sample: WeightedCohort
    parametrisation: Parametrisation
    start: Start
    max_nodes: float
    advance: Callable[[str], None]
    ridge: float = _RIDGE
    _last: Lead | None = field(default=None, init=False)  # From the latest climb, if it gave one.

    @property
    def has_large_covariance(self) -> bool:
        """Whether it is free, and of enough effects for a singular one to slow the search."""
        layout = self.sample.objective.layout
        return layout.n_factors > 2 and self.parametrisation.frees(layout.random)

    @property
    def scores(self) -> bool:
        """Whether a Hessian is too dear, and too noisy, to search with."""
        return self.sample.objective.probe.rank >= HIGH_RANK

    @property
    def _separately(self) -> Mask:
        """Which free parameters are not associations."""
        return ~np.isin(self.parametrisation.places, self.sample.objective.layout.associations)

    @property
    def _of_hazards(self) -> Mask:
        """Which of all the parameters are the hazards'."""
        layout = self.sample.objective.layout
        found = np.zeros(len(layout.parameters), dtype=bool)
        for process in layout.processes:
            found[process.coefficients] = True
        return found

    @property
    def _roughly(self) -> float:
        """In standard errors: near enough for associations to be freed."""
        return float(np.sqrt(self.sample.size) / 5)

    def _quadrature(self, parameters: Floats) -> Quadrature:
        return self.sample.objective.probe.choose(parameters, START_TOLERANCE, self.max_nodes)

    def _surface(
        self, parameters: Floats, moving: Mask | None = None, fixed: Quadrature | None = None
    ) -> Surface:
        return Surface(
            self.sample,
            self.parametrisation,
            self.start,
            parameters,
            self._quadrature if fixed is None else lambda _: fixed,
            moving=moving,
            ridge=self.ridge,
            scoring=self.scores,
            barrier=_BARRIER if self.has_large_covariance else 0,
            report=lambda *_: self.advance("finding a start"),
        )

    def climb(
        self,
        parameters: Floats,
        moving: Mask | None,
        distance: float,
        fixed: Quadrature | None = None,
        rival: float = -np.inf,
    ) -> tuple[float, Floats]:
        """The value and the parameters reached. It gives up once it cannot pass a `rival` value."""
        surface = self._surface(parameters, moving, fixed)
        first = surface.evaluate(surface.zero)
        if first.value == -np.inf:
            return first.value, parameters
        distance = max(distance, SCORING_DISTANCE) if self.scores else distance
        outcome = maximise(surface, first, Stop(distance, np.inf, rival=rival), _MOST_STEPS)
        if outcome.ending is Ending.EXTREME:  # Only the whole cohort may decide that.
            return first.value, parameters
        at, last = outcome.point.at, outcome.point.at + outcome.point.newton
        # A short last step is taken on trust, which saves evaluating it.
        trusted = np.linalg.norm(outcome.point.newton) < 0.2 and surface.allows(last)
        reached = surface.parameters(last if trusted else at)
        if len(at) == len(parameters) and not self.parametrisation.is_constrained:
            hessian = outcome.point.hessian
            self._last = Lead(reached, hessian / self.sample.size, self.sample.subjects)
        return outcome.point.value + self.ridge * float(at @ at) / 2, reached

    def _are_apart(self, parameters: Floats) -> bool:
        """Whether no hazard depends on a random effect there."""
        layout = self.sample.objective.layout
        has_frailty = any(process.columns.random for process in layout.encoding.processes)
        return not (has_frailty or parameters[layout.associations].any())

    def _through_markers(self, candidates: Sequence[Floats]) -> list[tuple[float, Floats]]:
        """Each is fitted to the markers alone, and then starts from the hazards of the best."""
        objective = self.sample.objective
        of_hazards = self._of_hazards
        moving = ~of_hazards[self.parametrisation.places]
        alone = replace(self, sample=replace(self.sample, objective=objective.of_markers()))
        unused = self._quadrature(candidates[0])
        fitted = [alone.climb(each, moving, self._roughly, unused) for each in candidates]
        best, *others = (parameters for _, parameters in sorted(fitted, key=lambda pair: -pair[0]))
        best = self.climb(best, self._separately & ~moving, self._roughly)[1]
        value, best = self.climb(best, None, 1)
        shared = self._quadrature(best)
        starts = (np.where(of_hazards, best, each) for each in others)
        return [(value, best), *(self.climb(each, None, 1, shared, value) for each in starts)]

    def explore(self, candidates: Sequence[Floats]) -> Floats:
        """The best parameters reached from any candidate.

        Associations stay put until the markers have been fitted, as they mean nothing before that.
        """
        separately = self._separately
        is_linked = separately.any() and not separately.all()
        if is_linked and len(candidates) > 1 and self._are_apart(candidates[0]):
            reached = self._through_markers(candidates)
        else:
            if is_linked:
                candidates = [self.climb(c, separately, self._roughly)[1] for c in candidates]
            # Only the hazards can tell such an error from the random effects, too feebly here.
            moving = ~np.isin(self.parametrisation.places, self.start.unrepeated)
            reached = [self.climb(parameters, moving, 1) for parameters in candidates]
        return max(reached, key=lambda pair: pair[0])[1]

    def unlinked(self, parameters: Floats) -> Floats:
        """The fit with no associations, in which entry cannot be misread as selection."""
        places = self.parametrisation.places
        anew = places[self._of_hazards[places]]
        parameters = parameters.copy()
        parameters[anew] = self.start.parameters[anew]
        return (
            self.climb(parameters, self._separately, 1)[1] if self._separately.any() else parameters
        )

    def _lead(self, parameters: Floats) -> Lead | None:
        if self._last is not None and np.array_equal(self._last.parameters, parameters):
            return self._last
        surface = self._surface(parameters)
        point = surface.evaluate(surface.zero)
        if point.value == -np.inf:
            return None
        return Lead(parameters, point.hessian / self.sample.size, self.sample.subjects)

    def lead(self, parameters: Floats, whole: WeightedCohort) -> Lead | None:
        """From the sample's own estimate. If that is loose, a larger sample's is found first."""
        lead = self._lead(parameters)
        size = min(whole.subjects // 8, SHARD_SIZE)
        is_reached = lead is self._last  # Otherwise the parameters were given, and may be better.
        if not (lead and is_reached and size >= 3 * lead.subjects and lead.is_loose):
            return lead
        larger = replace(self, sample=_drawn(whole, size))
        return larger._lead(larger.climb(parameters, None, 1)[1]) or lead
