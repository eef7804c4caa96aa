"""A fit from start to finish, on shards that may be anywhere."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params, flattened
from jointsurv.errors import DataError, ModelError
from jointsurv.estimation import constraints, cost, diagnosis, entry_check
from jointsurv.estimation.estimate import EntryCheck, Estimate, Natural, Optimisation, Settings
from jointsurv.estimation.guard import find_root
from jointsurv.estimation.identification import refuse_empty
from jointsurv.estimation.optimiser import Ending, Stop, approach, maximise
from jointsurv.estimation.parametrisation import Parametrisation
from jointsurv.estimation.progress import Checkpoint, progress_line
from jointsurv.estimation.refinement import LARGEST_SHIFT, Solution, checked
from jointsurv.estimation.rough_fit import RoughFit, subsampled
from jointsurv.estimation.start import find_start, scattered
from jointsurv.estimation.surface import Surface, WeightedCohort
from jointsurv.estimation.uncertainty import refuse_few_clusters
from jointsurv.io.files import PathLike
from jointsurv.kernel import MAX_RANK
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import (
    COARSEST_FIT,
    Quadrature,
    check_tolerance,
    first_node_limit,
)
from jointsurv.threads import serial_blas

_MOST_REFINEMENTS = 4
_MOST_GUARD_STEPS = 40
_UNGUARDED = (
    'The entry check failed, so the maximum is not to be trusted (estimator="likelihood" gives '
    "it). Improve the markers' means, or simplify the hazards. "
)
ESTIMATORS = ("auto", "likelihood", "guarded")

Choice = Callable[[Floats], Quadrature]


@dataclass(frozen=True)
class FitOptions:
    """`JointModel.fit` documents each."""

    estimator: str = "auto"
    backend: str = "native"
    tolerance: float = 1e-5
    se: str = "model"
    weights: str | None = None
    fixed: Params = None
    start: Params = None
    n_starts: int = 10
    max_steps: int = 100
    max_rank: int = MAX_RANK  # A refit is not refused what its fit was allowed.
    checkpoint: PathLike | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_tolerance(self.tolerance)
        if self.estimator not in ESTIMATORS:
            raise ModelError(
                f"Unknown estimator {self.estimator!r}. Choose from {', '.join(ESTIMATORS)}."
            )
        if self.se not in ("model", "robust"):
            raise ModelError(f'se must be "model" or "robust", not {self.se!r}.')
        if self.n_starts < 1 or self.max_steps < 0:
            raise ModelError("n_starts must be at least 1, and max_steps at least 0.")


def _constant(quadrature: Quadrature, parameters: Floats) -> Quadrature:
    return quadrature


class _Fitting:
    def __init__(
        self,
        layout: Layout,
        shards: Shards[Cohort],
        census: Census,
        options: FitOptions,
        advance: Callable[[str], None],
    ) -> None:
        self.layout, self.census, self.options, self.advance = layout, census, options, advance
        self.held = constraints.held_values(layout, options.fixed)
        refuse_empty(layout, shards, census, self.held)
        refuse_few_clusters(shards)
        self.parametrisation = Parametrisation(layout.parameters, self.held)
        self.start = find_start(layout, shards, self.held)
        objective = Objective(layout, shards, options.backend)
        cost.refuse_high_rank(objective, options.max_rank)
        unit = census.weight / census.subjects if options.se == "robust" else 1.0
        self.whole = WeightedCohort(
            objective, census.weight / unit, unit, census.subjects, repeats=options.se == "model"
        )
        self.max_nodes = first_node_limit(objective.probe.rank)
        cost.refuse_vast_grids(objective, self.start.parameters, self.max_nodes)
        self.rough_fit = RoughFit(
            subsampled(self.whole), self.parametrisation, self.start, self.max_nodes / 4, advance
        )
        # The Hessian, taken just before the last step, must hold after it.
        self.stop = Stop(distance=0.3, reach=0.01 if census.subjects > 5000 else 3e-4)
        self.checks_entry = options.estimator != "likelihood" and entry_check.applies(
            layout, census
        )
        self.steps = 0
        self.ran_away = False
        self.checkpoint = None
        if options.checkpoint is not None:
            sums = {name: f"{value:.9g}" for name, value in census.checksums.items()}
            model = [layout.spec.arguments(), layout.parameters.names, sorted(self.held.items())]
            self.checkpoint = Checkpoint(
                options.checkpoint, [model, asdict(census) | {"checksums": sums}]
            )

    def first_parameters(self) -> Floats:
        layout, options = self.layout, self.options
        if self.checkpoint and (resumed := self.checkpoint.load("likelihood")) is not None:
            return resumed
        warm = {} if options.start is None else flattened(options.start)
        known = warm.keys() & set(layout.parameters.names)
        if warm and not known:
            raise ModelError("start has none of this model's parameters.")
        given = layout.parameters.read({name: warm[name] for name in known})
        stated = given.keys() | self.held.keys()
        count = 1 if layout.random.start in stated else options.n_starts
        candidates = [
            constraints.overlaid(layout, self.parametrisation, parameters, given, self.held)
            for parameters in scattered(layout, self.start, count)
        ]
        if len(stated) == len(layout.parameters):
            return candidates[0]
        return constraints.in_order(layout, self.rough_fit.explore(candidates), self.held)

    def surface(self, estimator: str, parameters: Floats, choose: Choice) -> Surface:
        def record(parameters: Floats, loglik: float) -> None:
            if self.checkpoint:
                self.checkpoint.save(estimator, parameters)
            self.advance("entry guard" if guarded else f"log-likelihood {loglik:.3f}")

        guarded = estimator == "guarded"
        return Surface(
            self.whole,
            self.parametrisation,
            self.start,
            parameters,
            choose,
            guarded=guarded,
            report=record,
        )

    def climb(self, parameters: Floats, choose: Choice) -> Solution:
        surface = self.surface("likelihood", parameters, choose)
        at, most_steps = surface.zero, self.options.max_steps - self.steps
        has_subsample = self.rough_fit.sample is not self.whole
        if (
            has_subsample
            and not self.steps
            and (curvature := self.rough_fit.curvature(parameters)) is not None
        ):
            hessian = curvature * self.whole.size
            at, self.steps = approach(surface, at, hessian, self.stop, most_steps)
            most_steps -= self.steps
        first = surface.evaluate(at)
        if first.value == -np.inf:
            raise DataError(
                "The likelihood overflows at the starting values. Look for extreme values in the "
                "data, and in any given as start= or fixed=."
            )
        ascent = maximise(surface, surface.arrive(first), self.stop, most_steps, self.steps)
        self.steps += ascent.steps
        self.ran_away = ascent.ending is Ending.EXTREME
        point, failure = ascent.point, diagnosis.failure(self.layout, surface, ascent)
        return Solution(
            surface,
            point.at if failure else point.at + point.newton,
            point.covariance,
            point.value * self.whole.unit,
            failure,
            is_stuck=ascent.ending is Ending.STUCK,
        )

    def guard(self, parameters: Floats, choose: Choice) -> Solution:
        surface = self.surface("guarded", parameters, choose)
        root, steps = find_root(surface, self.stop, min(self.options.max_steps, _MOST_GUARD_STEPS))
        self.steps += steps
        return root

    def solved(self, solve: Callable[[Floats, Choice], Solution], parameters: Floats) -> Solution:
        """Solve, and refine the quadrature until it no longer matters."""
        objective, options = self.whole.objective, self.options
        choose: Choice = partial(
            objective.probe.choose,
            tolerance=min(options.tolerance, COARSEST_FIT),
            max_nodes=self.max_nodes,
        )
        scored = self.checks_entry or options.se == "robust" or options.estimator == "guarded"
        for _ in range(_MOST_REFINEMENTS + 1):
            found = solve(parameters, choose)
            parameters = found.parameters
            if found.failure is None:
                finer = checked(found, list(self.held), scored=scored, split=self.checks_entry)
                if (finer.shift or 0) <= LARGEST_SHIFT:
                    return finer
                failure = (
                    f"The finest quadrature tried still moved an estimate by {finer.shift:.2g} "
                    "standard errors. Use fewer random effects or causes, or a later origin."
                )
                found = replace(found, failure=failure)
            elif not found.is_stuck:
                break
            choose = partial(_constant, found.surface.quadrature.refined(self.layout, parameters))
        return found

    def root(self, parameters: Floats, loglik: float) -> Estimate:
        """The guarded estimates, with the log-likelihood of the maximum."""
        resumed = self.checkpoint.load("guarded") if self.checkpoint else None
        found = self.solved(self.guard, parameters if resumed is None else resumed)
        return self.conclude(replace(found, loglik=loglik), "guarded")

    def run(self) -> Estimate:
        first, insists = self.first_parameters(), self.options.estimator == "guarded"
        found = self.solved(self.climb, first)
        if not self.checks_entry:  # Any guarded estimates are the maximum, with a sandwich.
            return self.conclude(found, "guarded" if insists else "likelihood")
        maximum = self.conclude(found, "likelihood")
        if maximum.failure:
            guarded = self.root(first, np.nan) if insists or self.ran_away else maximum
            return guarded if insists or not guarded.failure else maximum
        if not insists and not entry_check.may_reject(found):
            return maximum
        test = entry_check.test(found)
        if not insists and entry_check.p_value(*test) >= entry_check.LEVEL:
            return maximum
        guarded = self.root(maximum.parameters, maximum.loglik)
        if guarded.failure:
            return guarded if insists else replace(guarded, failure=_UNGUARDED + guarded.failure)
        both = EntryCheck(*test, Natural.of(maximum), Natural.of(guarded))
        acts = insists or entry_check.is_material(self.layout, both)
        return replace(guarded if acts else maximum, entry_check=both)

    def conclude(self, found: Solution, estimator: str) -> Estimate:
        options, unit, quadrature = self.options, self.whole.unit, found.surface.quadrature
        parameters, chain = found.parameters, found.surface.jacobian(found.at)
        covariance = inverse = chain @ found.inverse @ chain.T / unit
        spread = found.spread if options.se == "robust" or estimator == "guarded" else None
        if spread:
            size = len(parameters)
            meat = spread.by_cluster[:size, :size]
            if found.surface.guarded:
                lift = np.hstack([np.eye(size), -np.eye(size)[:, EntrySplit(self.layout).places]])
                meat = lift @ spread.by_cluster @ lift.T
            covariance = inverse @ meat @ inverse.T
        failure = found.failure
        return Estimate(
            layout=self.layout,
            census=self.census,
            parameters=parameters,
            covariance=covariance,
            inverse_information=inverse,
            loglik=float(found.loglik),
            n_free=len(self.parametrisation.places),
            held=self.held,
            se=options.se,
            weights=options.weights,
            n_clusters=spread.n_clusters if spread else 0,
            cluster_df=spread.cluster_df if spread else None,
            failure=failure,
            boundary=() if failure else diagnosis.boundary(self.layout, parameters, inverse * unit),
            optimisation=Optimisation(
                self.steps, quadrature.tolerance, quadrature.rule.order, found.shift
            ),
            settings=Settings(
                options.estimator, options.backend, float(options.tolerance), int(options.max_steps)
            ),
            estimator=estimator,
        )


def estimate(
    layout: Layout, shards: Shards[Cohort], census: Census, options: FitOptions
) -> Estimate:
    """Maximise the likelihood, check its reading of entry, and guard against that if need be."""
    with serial_blas(), progress_line(options.progress) as advance:
        return _Fitting(layout, shards, census, options, advance).run()
