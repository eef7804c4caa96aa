"""A fit from start to finish, on shards that may be anywhere."""

from collections.abc import Callable, Mapping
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
from jointsurv.estimation import diagnosis
from jointsurv.estimation.chart import Chart
from jointsurv.estimation.estimate import Estimate, Optimisation
from jointsurv.estimation.identification import refuse_empty
from jointsurv.estimation.optimiser import Ending, Outcome, Stop, maximise
from jointsurv.estimation.pilot import explore, pilot_sample
from jointsurv.estimation.progress import Checkpoint, progress_line
from jointsurv.estimation.start import Start, find_start, scattered
from jointsurv.estimation.surface import Sample, Surface
from jointsurv.estimation.uncertainty import score_products
from jointsurv.files import PathLike
from jointsurv.kernel import MAX_NODES
from jointsurv.likelihood.backend import Accuracy, check_tolerance
from jointsurv.likelihood.objective import Objective
from jointsurv.spec.blocks import Covariance, MassPoints

# Finer quadrature may move no estimate by more than this many standard errors.
LARGEST_SHIFT = 0.02
_MOST_REFINEMENTS = 4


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
    checkpoint: PathLike | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_tolerance(self.tolerance)
        if self.se not in ("model", "robust"):
            raise ModelError(f'se must be "model" or "robust", not {self.se!r}.')
        if self.n_starts < 1 or self.max_steps < 0:
            raise ModelError("n_starts must be at least 1, and max_steps at least 0.")


def _held(layout: Layout, fixed: Params) -> dict[int, float]:
    held = layout.parameters.given | ({} if fixed is None else layout.parameters.read(fixed))
    block, first = layout.distribution, layout.random.start
    if isinstance(block, Covariance):  # An effect with no variance has no correlations.
        for k, effects in enumerate(zip(block.rows, block.columns, strict=True)):
            if any(held.get(first + effect) == 0 for effect in effects):
                held.setdefault(first + k, 0.0)
    return held


def _overlaid(
    layout: Layout,
    chart: Chart,
    parameters: Floats,
    values: Mapping[int, float],
    held: Mapping[int, float],
) -> Floats:
    """The parameters with some natural values replaced, and every constraint met."""
    if not values and len(chart.places) == len(parameters):
        return parameters
    names, block = layout.parameters, layout.distribution
    natural = names.to_natural(parameters)
    natural[list(values)] = list(values.values())
    natural[list(held)] = list(held.values())
    random, free = (
        natural[layout.random],
        ~np.isin(np.arange(len(natural)), list(held))[layout.random],
    )
    if isinstance(block, Covariance) and not block.allows(random):
        random[block.size :][free[block.size :]] = 0
    if isinstance(block, MassPoints) and block.split(free)[1].any():
        shares, open_ = block.split(random)[1], block.split(free)[1]
        shares[open_] *= (1 - shares[~open_].sum()) / shares[open_].sum()
    parameters = chart.parameters(chart.coordinates(names.checked(natural)))
    moved = ~np.isclose(names.to_natural(parameters)[list(held)], list(held.values()), atol=1e-6)
    if moved.any():
        raise ModelError(
            f"{names.shown(np.array(list(held))[moved])} cannot be held: it follows from the "
            "other mass points. State points or probabilities through mass_points=."
        )
    return parameters


def _in_order(layout: Layout, parameters: Floats, held: Mapping[int, float]) -> Floats:
    """Mass points that are free to swap, sorted by their first coordinate."""
    block, where = layout.distribution, layout.random
    if not isinstance(block, MassPoints) or any(where.start <= k < where.stop for k in held):
        return parameters
    points, logits = block.split(parameters[where])
    order, parameters = np.argsort(points[:, 0]), parameters.copy()
    parameters[where] = np.append(points[order], logits[order])
    return parameters


class _Fitting:
    def __init__(
        self, layout: Layout, shards: Shards[Cohort], census: Census, options: FitOptions
    ) -> None:
        self.layout, self.census, self.options = layout, census, options
        self.held = _held(layout, options.fixed)
        refuse_empty(layout, shards, census, self.held)
        self.chart = Chart(layout.parameters, self.held)
        self.start: Start = find_start(layout, shards, self.held)
        objective = Objective(layout, shards, options.backend)
        unit = census.weight / census.subjects if options.se == "robust" else 1.0
        self.whole = Sample(objective, census.weight / unit, unit, census.subjects)
        # Far from the estimate, a grid that met the tolerance could be vast and would be wasted.
        self.max_nodes = min(max(4096, 6**objective.rank), MAX_NODES / 16)
        self.steps = 0
        self.checkpoint = None
        if options.checkpoint is not None:
            counts = asdict(census) | {
                "checksums": {k: f"{v:.9g}" for k, v in census.checksums.items()}
            }
            identity = [
                layout.spec.arguments(),
                counts,
                layout.parameters.names,
                sorted(self.held.items()),
            ]
            self.checkpoint = Checkpoint(options.checkpoint, identity)

    def first_parameters(self, advance: Callable[[str], None]) -> Floats:
        layout, options = self.layout, self.options
        if self.checkpoint and (resumed := self.checkpoint.load()) is not None:
            return resumed
        known = {name: place for place, name in enumerate(layout.parameters.names)}
        warm = {} if options.start is None else flattened(options.start)
        given = layout.parameters.read({name: v for name, v in warm.items() if name in known})
        if warm and not given:
            raise ModelError("start has none of this model's parameters.")
        stated = given.keys() | self.held.keys()
        count = 1 if layout.random.start in stated else options.n_starts
        candidates = [
            _overlaid(layout, self.chart, parameters, given, self.held)
            for parameters in scattered(layout, self.start, count)
        ]
        if len(stated) == len(known):
            return candidates[0]
        sample = pilot_sample(self.whole)
        parameters, self.steps = explore(
            sample, self.chart, self.start, candidates, self.max_nodes / 4, advance
        )
        return _in_order(layout, parameters, self.held)

    def climb(
        self,
        parameters: Floats,
        choose: Callable[[Floats], Accuracy],
        advance: Callable[[str], None],
        most_steps: int,
    ) -> tuple[Surface, Outcome]:
        def report(parameters: Floats, value: float) -> None:
            advance(f"log-likelihood {value:.3f}")
            if self.checkpoint:
                self.checkpoint.save(parameters)

        surface = Surface(self.whole, self.chart, self.start, parameters, choose, report=report)
        first = surface.evaluate(surface.zero)
        if first.value == -np.inf:
            raise DataError(
                "The likelihood overflows at the starting values. Look for extreme values in the "
                "data, and in any given as start= or fixed=."
            )
        report(parameters, first.value * self.whole.unit)
        # The Hessian, taken just before the last step, must hold after it.
        stop = Stop(distance=0.3, reach=0.01 if self.census.subjects > 5000 else 0.002)
        return surface, maximise(surface, first, stop, most_steps)

    def check(self, surface: Surface, outcome: Outcome) -> tuple[Floats, float, float, Accuracy]:
        """One more Newton step, under finer quadrature.

        Returns where it lands, the log-likelihood there, its size, and that quadrature.
        """
        objective, point, coarse = self.whole.objective, outcome.point, surface.accuracy
        at = point.at + outcome.newton
        parameters = surface.parameters(at)
        finer = objective.refined(coarse, parameters)
        sums = objective.sums(parameters, finer, ["gradient"], once=True)
        if sums.value == -np.inf:
            return point.at, point.value * self.whole.unit, np.inf, finer
        chain = surface.jacobian(at)
        step = point.covariance @ (sums.gradient @ chain) / self.whole.unit
        natural = (
            self.layout.parameters.derivative(lambda block: block.to_natural, parameters) @ chain
        )
        with np.errstate(all="ignore"):
            shifts = np.abs(natural @ step) / np.sqrt(
                ((natural @ point.covariance) * natural).sum(axis=1)
            )
        shifts[list(self.held)] = 0
        return (
            at + step,
            sums.value + sums.gradient @ chain @ step / 2,
            float(np.nan_to_num(shifts).max()),
            finer,
        )

    def run(self, advance: Callable[[str], None]) -> Estimate:
        layout, options, objective = self.layout, self.options, self.whole.objective
        parameters, most_steps = self.first_parameters(advance), options.max_steps
        choose: Callable[[Floats], Accuracy] = partial(
            objective.accuracy, tolerance=options.tolerance, max_nodes=self.max_nodes
        )
        for _ in range(_MOST_REFINEMENTS + 1):
            surface, outcome = self.climb(parameters, choose, advance, most_steps)
            self.steps += outcome.steps + 1
            most_steps -= outcome.steps
            at, loglik, shift = outcome.point.at, outcome.point.value * self.whole.unit, None
            failure = diagnosis.failure(layout, surface, outcome)
            if failure and outcome.ending is not Ending.STUCK:
                break
            if failure:  # Quadrature error may be what blocks the way.
                finer = objective.refined(surface.accuracy, surface.parameters(at))
            else:
                checked, value, shift, finer = self.check(surface, outcome)
                if shift <= LARGEST_SHIFT:
                    at, loglik = checked, value
                    break
                failure = (
                    f"The finest quadrature tried still moved an estimate by {shift:.2g} standard "
                    "errors. Use fewer random effects or causes, or a later origin."
                )
            parameters, choose = surface.parameters(at), partial(_constant, finer)
        return self.conclude(surface, outcome, at, loglik, failure, shift)

    def conclude(
        self,
        surface: Surface,
        outcome: Outcome,
        at: Floats,
        loglik: float,
        failure: str | None,
        shift: float | None,
    ) -> Estimate:
        parameters, chain, accuracy = surface.parameters(at), surface.jacobian(at), surface.accuracy
        covariance = inverse = chain @ outcome.point.covariance @ chain.T / self.whole.unit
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
            loglik=float(loglik),
            n_free=len(self.chart.places),
            held=self.held,
            se=self.options.se,
            weights=self.options.weights,
            n_clusters=n_clusters,
            failure=failure,
            boundary=()
            if failure
            else diagnosis.boundary(self.layout, parameters, inverse * self.whole.unit),
            optimisation=Optimisation(
                self.steps,
                accuracy.tolerance,
                accuracy.rule.order,
                shift if shift != np.inf else None,
            ),
        )


def _constant(accuracy: Accuracy, parameters: Floats) -> Accuracy:
    return accuracy


def estimate(
    layout: Layout, shards: Shards[Cohort], census: Census, options: FitOptions
) -> Estimate:
    """Maximise the likelihood, and refine the quadrature until it no longer matters."""
    with progress_line(options.progress) as advance:
        return _Fitting(layout, shards, census, options).run(advance)
