"""A fit from start to finish, on shards that may be anywhere."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params, flattened
from jointsurv.errors import DataError, ModelError
from jointsurv.estimation import constraints, cost, diagnosis
from jointsurv.estimation.chart import Chart
from jointsurv.estimation.estimate import Estimate, Optimisation
from jointsurv.estimation.identification import refuse_empty
from jointsurv.estimation.optimiser import Ending, Outcome, Stop, approach, maximise
from jointsurv.estimation.pilot import Pilot, pilot_sample
from jointsurv.estimation.progress import Checkpoint, progress_line
from jointsurv.estimation.refinement import LARGEST_SHIFT, Check, check
from jointsurv.estimation.start import find_start, scattered
from jointsurv.estimation.surface import Sample, Surface
from jointsurv.estimation.uncertainty import score_products
from jointsurv.files import PathLike
from jointsurv.kernel import MAX_NODES, MAX_RANK
from jointsurv.likelihood.backend import Accuracy, check_tolerance
from jointsurv.likelihood.objective import Objective
from jointsurv.threads import serial_blas

_MOST_REFINEMENTS = 4
# Past this tolerance the Hessian is too rough for Newton steps to settle.
_COARSEST = 1e-4


@dataclass(frozen=True)
class FitOptions:
    """`JointModel.fit` documents each."""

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
        if self.se not in ("model", "robust"):
            raise ModelError(f'se must be "model" or "robust", not {self.se!r}.')
        if self.n_starts < 1 or self.max_steps < 0:
            raise ModelError("n_starts must be at least 1, and max_steps at least 0.")


def _constant(accuracy: Accuracy, parameters: Floats) -> Accuracy:
    return accuracy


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
        self.chart = Chart(layout.parameters, self.held)
        self.start = find_start(layout, shards, self.held)
        objective = Objective(layout, shards, options.backend)
        cost.refuse_high_rank(objective, options.max_rank)
        unit = census.weight / census.subjects if options.se == "robust" else 1.0
        self.whole = Sample(objective, census.weight / unit, unit, census.subjects)
        # Far from the estimate, a grid that met the tolerance could be vast and would be wasted.
        self.max_nodes = min(max(4096, 6**objective.rank), MAX_NODES / 16)
        cost.refuse_vast_grids(objective, self.start.parameters, self.max_nodes)
        self.pilot = Pilot(
            pilot_sample(self.whole), self.chart, self.start, self.max_nodes / 4, advance
        )
        self.steps = 0
        self.checkpoint = None
        if options.checkpoint is not None:
            sums = {name: f"{value:.9g}" for name, value in census.checksums.items()}
            model = [layout.spec.arguments(), layout.parameters.names, sorted(self.held.items())]
            self.checkpoint = Checkpoint(
                options.checkpoint, [model, asdict(census) | {"checksums": sums}]
            )

    def first_parameters(self) -> Floats:
        layout, options = self.layout, self.options
        if self.checkpoint and (resumed := self.checkpoint.load()) is not None:
            return resumed
        warm = {} if options.start is None else flattened(options.start)
        known = warm.keys() & set(layout.parameters.names)
        if warm and not known:
            raise ModelError("start has none of this model's parameters.")
        given = layout.parameters.read({name: warm[name] for name in known})
        stated = given.keys() | self.held.keys()
        count = 1 if layout.random.start in stated else options.n_starts
        candidates = [
            constraints.overlaid(layout, self.chart, parameters, given, self.held)
            for parameters in scattered(layout, self.start, count)
        ]
        if len(stated) == len(layout.parameters):
            return candidates[0]
        return constraints.in_order(layout, self.pilot.explore(candidates), self.held)

    def record(self, parameters: Floats, loglik: float) -> None:
        if self.checkpoint:
            self.checkpoint.save(parameters)
        self.advance(f"log-likelihood {loglik:.3f}")

    def climb(
        self, parameters: Floats, choose: Callable[[Floats], Accuracy]
    ) -> tuple[Surface, Outcome]:
        surface = Surface(
            self.whole, self.chart, self.start, parameters, choose, report=self.record
        )
        at, most_steps = surface.zero, self.options.max_steps - self.steps
        has_pilot = self.pilot.sample is not self.whole
        # The Hessian, taken just before the last step, must hold after it.
        stop = Stop(distance=0.3, reach=0.01 if self.census.subjects > 5000 else 3e-4)
        if (
            has_pilot
            and not self.steps
            and (curvature := self.pilot.curvature(parameters)) is not None
        ):
            at, self.steps = approach(surface, at, curvature * self.whole.size, stop, most_steps)
            most_steps -= self.steps
        first = surface.evaluate(at)
        if first.value == -np.inf:
            raise DataError(
                "The likelihood overflows at the starting values. Look for extreme values in the "
                "data, and in any given as start= or fixed=."
            )
        outcome = maximise(surface, surface.arrive(first), stop, most_steps)
        self.steps += outcome.steps
        return surface, outcome

    def run(self) -> Estimate:
        objective, parameters = self.whole.objective, self.first_parameters()
        choose = partial(
            objective.accuracy,
            tolerance=min(self.options.tolerance, _COARSEST),
            max_nodes=self.max_nodes,
        )
        for _ in range(_MOST_REFINEMENTS + 1):
            surface, outcome = self.climb(parameters, choose)
            parameters = surface.parameters(outcome.point.at)
            failure = diagnosis.failure(self.layout, surface, outcome)
            if failure is None:
                checked = check(surface, outcome, list(self.held))
                if checked.shift <= LARGEST_SHIFT:
                    return self.conclude(surface, outcome, checked, None)
                failure = (
                    f"The finest quadrature tried still moved an estimate by {checked.shift:.2g} "
                    "standard errors. Use fewer random effects or causes, or a later origin."
                )
            elif outcome.ending is not Ending.STUCK:  # If it is, quadrature error may be the cause.
                break
            choose = partial(_constant, objective.refined(surface.accuracy, parameters))
        return self.conclude(surface, outcome, None, failure)

    def conclude(
        self, surface: Surface, outcome: Outcome, checked: Check | None, failure: str | None
    ) -> Estimate:
        unit, accuracy = self.whole.unit, surface.accuracy
        at = checked.at if checked else outcome.point.at
        parameters, chain = surface.parameters(at), surface.jacobian(at)
        covariance = inverse = chain @ outcome.point.covariance @ chain.T / unit
        n_clusters = 0
        if self.options.se == "robust":
            products, n_clusters = score_products(self.whole.objective, parameters, accuracy)
            covariance = inverse @ products @ inverse
        return Estimate(
            layout=self.layout,
            census=self.census,
            parameters=parameters,
            covariance=covariance,
            inverse_information=inverse,
            loglik=float(checked.loglik if checked else outcome.point.value * unit),
            n_free=len(self.chart.places),
            held=self.held,
            se=self.options.se,
            weights=self.options.weights,
            n_clusters=n_clusters,
            failure=failure,
            boundary=() if failure else diagnosis.boundary(self.layout, parameters, inverse * unit),
            optimisation=Optimisation(
                self.steps,
                accuracy.tolerance,
                accuracy.rule.order,
                checked.shift if checked else None,
            ),
        )


def estimate(
    layout: Layout, shards: Shards[Cohort], census: Census, options: FitOptions
) -> Estimate:
    """Maximise the likelihood, and refine the quadrature until it no longer matters."""
    with serial_blas(), progress_line(options.progress) as advance:
        return _Fitting(layout, shards, census, options, advance).run()
