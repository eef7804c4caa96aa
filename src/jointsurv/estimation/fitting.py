"""A fit from start to finish, on shards that may be anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params, flattened
from jointsurv.errors import ModelError
from jointsurv.estimation import (
    class_sizes,
    constraints,
    cost,
    diagnosis,
    entry_check,
    frailties,
    pivoting,
)
from jointsurv.estimation.class_labels import ClassLabels, tells_apart
from jointsurv.estimation.class_search import ClassSearch
from jointsurv.estimation.estimate import (
    EntryCheck,
    Estimate,
    Natural,
    Optimisation,
    Search,
    Settings,
)
from jointsurv.estimation.identification import refuse_empty
from jointsurv.estimation.parametrisation import Parametrisation
from jointsurv.estimation.progress import Checkpoint, progress_line, say
from jointsurv.estimation.refinement import Solution
from jointsurv.estimation.rough_fit import RoughFit, subsampled
from jointsurv.estimation.solver import Solver
from jointsurv.estimation.start import find_start, scattered
from jointsurv.estimation.surface import WeightedCohort
from jointsurv.estimation.uncertainty import refuse_few_clusters
from jointsurv.io.files import PathLike
from jointsurv.kernel import MAX_RANK
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import (
    START_TOLERANCE,
    check_tolerance,
    first_node_limit,
)
from jointsurv.threads import serial_blas, using_threads

_NO_SPREAD = 1e-4  # A sandwich's variance, as a share of the model's.
_UNGUARDED = (
    'The entry check failed, so the maximum is not to be trusted (estimator="likelihood" gives '
    "it). Improve the markers' means, or simplify the hazards. "
)
_SAME_MAXIMUM = 0.01
ESTIMATORS = ("auto", "likelihood", "guarded")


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
    max_rank: int = MAX_RANK
    checkpoint: PathLike | None = None
    progress: bool | None = None
    strengths: tuple[float, ...] | None = None  # For a refit that holds any penalties.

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


def _record(
    checkpoint: Checkpoint | None,
    advance: Callable[[str], None],
    guarded: bool,
    parameters: Floats,
    loglik: float,
) -> None:
    if checkpoint:
        checkpoint.save("guarded" if guarded else "likelihood", parameters)
    advance("entry guard" if guarded else f"log-likelihood {loglik:.3f}")


class _Fitting:
    def __init__(
        self,
        layout: Layout,
        shards: Shards[Cohort],
        census: Census,
        options: FitOptions,
        advance: Callable[[str], None],
    ) -> None:
        self.layout = layout
        self.census = census
        self.options = options
        self.held = constraints.held_values(layout, options.fixed)
        refuse_empty(layout, shards, census, self.held)
        refuse_few_clusters(shards)
        self.parametrisation = Parametrisation(layout.parameters, self.held)
        with using_threads(1):  # Its NumPy calls are too short to share among threads.
            self.start = find_start(layout, shards, self.held)
        objective = Objective(layout, shards, options.backend)
        cost.refuse_high_rank(objective, options.max_rank)
        unit = census.weight / census.subjects if options.se == "robust" else 1.0
        self.whole = WeightedCohort(
            objective,
            census.weight / unit,
            unit,
            census.subjects,
            repeats=options.se == "model",
            strengths=options.strengths,
        )
        subsample = subsampled(self.whole)
        max_nodes = first_node_limit(objective.probe.rank, START_TOLERANCE)
        self.rough_fit = RoughFit(subsample, self.parametrisation, self.start, max_nodes, advance)
        self.checks_entry = options.estimator != "likelihood" and entry_check.applies(
            layout, census
        )
        self.checkpoint = None
        if options.checkpoint is not None:
            self.checkpoint = Checkpoint(options.checkpoint, layout, self.held, census)
        self.solver = Solver(
            self.whole,
            self.rough_fit,
            list(self.held),
            options.tolerance,
            options.max_steps,
            scored=self.checks_entry or options.se == "robust" or options.estimator == "guarded",
            split=self.checks_entry,
            # A method here would make a cycle, and keep the cohort's memory after the fit.
            report=partial(_record, self.checkpoint, advance),
            smooths=options.strengths is None,
        )
        self.labels = ClassLabels(layout, self.start.class_metric)
        self.search: Search | None = None

    @cached_property
    def given(self) -> dict[int, float]:
        """The natural values to start from, by place."""
        layout, options = self.layout, self.options
        warm = {} if options.start is None else flattened(options.start)
        known = warm.keys() & set(layout.parameters.names)
        if warm and not known:
            raise ModelError("start has none of this model's parameters.")
        return layout.parameters.read({name: warm[name] for name in known})

    @property
    def finds_classes(self) -> bool:
        """Whether there are latent classes that start= has not already placed and numbered."""
        return bool(self.layout.spec.classes) and not tells_apart(self.layout, self.given)

    def first_parameters(self) -> Floats:
        layout, options = self.layout, self.options
        if self.checkpoint and (resumed := self.checkpoint.load("likelihood")) is not None:
            return resumed
        given = self.given
        stated = given.keys() | self.held.keys()
        count = 1 if layout.random.start in stated else options.n_starts
        candidates = [
            constraints.overlaid(layout, self.parametrisation, parameters, given, self.held)
            for parameters in scattered(layout, self.start, count)
        ]
        if len(stated) == len(layout.parameters):
            return candidates[0]
        if self.finds_classes:
            constrained = partial(
                constraints.overlaid, layout, self.parametrisation, given={}, held=self.held
            )
            search = ClassSearch(self.rough_fit, self.whole, self.labels, constrained)
            best, self.search = search.best(candidates[0], options.n_starts)
            if not self.labels.is_exact:
                return best
            return self.labels.from_largest(best, self.whole.objective.cohorts, self.held)
        return constraints.in_order(layout, self.rough_fit.explore(candidates), self.held)

    def announced_start(self) -> Floats:
        if self.options.progress is False or self.options.backend != "native":
            return self.first_parameters()
        notice = cost.Notice(self.whole, self.rough_fit.sample, say)
        notice.give(self.start.parameters)
        parameters = self.first_parameters()
        notice.give(parameters)
        return parameters

    def root(self, parameters: Floats, loglik: float) -> Estimate:
        """The guarded estimates, with the log-likelihood of the maximum."""
        resumed = self.checkpoint.load("guarded") if self.checkpoint else None
        found = self.solver.root(parameters if resumed is None else resumed)
        return self.conclude(replace(found, loglik=loglik), "guarded")

    def vanished_frailties(self, found: Solution) -> dict[int, int]:
        if not found.failure or self.solver.ran_away:
            return {}
        return frailties.vanished(found.surface.layout, self.start, found.parameters, self.held)

    def maximum(self, first: Floats) -> Solution:
        """Where a shared frailty vanishes, a higher maximum is sought on either side."""
        found = self.solver.maximum(first)
        if not (gone := self.vanished_frailties(found)):
            return found
        for given in frailties.restarts(self.layout, self.start, gone):
            restart = constraints.overlaid(
                self.layout, self.parametrisation, first, given, self.held
            )
            again = self.solver.maximum(restart)
            if not again.failure and again.loglik > found.loglik:
                return again
        self.solver.ran_away = False
        return replace(found, failure=frailties.failure(self.layout, gone))

    def run(self) -> Estimate:
        first = self.announced_start()
        insists = self.options.estimator == "guarded"
        found = self.maximum(first)
        if not self.checks_entry:  # Any guarded estimates are the maximum, with a sandwich.
            return self.conclude(found, "guarded" if insists else "likelihood")
        maximum = self.conclude(found, "likelihood")
        if maximum.failure:
            if not (insists or self.solver.ran_away):
                return maximum
            # A start found by the likelihood is already on its way to where that ran.
            start = self.rough_fit.unlinked(first) if self.solver.ran_away else first
            guarded = self.root(start, np.nan)
            return guarded if insists or not guarded.failure else maximum
        if not insists and not entry_check.may_reject(found):
            return maximum
        test = entry_check.test(found)
        if not insists and entry_check.p_value(*test) >= entry_check.LEVEL:
            return maximum
        guarded = self.root(maximum.parameters, maximum.loglik)
        if guarded.failure:  # The maximum may be too far from the root to lead to it.
            guarded = self.root(self.rough_fit.unlinked(first), maximum.loglik)
        if guarded.failure:
            return guarded if insists else replace(guarded, failure=_UNGUARDED + guarded.failure)
        guarded = replace(guarded, smoothing=maximum.smoothing)  # As the log-likelihood is.
        both = EntryCheck(*test, Natural.of(maximum), Natural.of(guarded))
        acts = insists or entry_check.is_material(self.layout, both)
        return replace(guarded if acts else maximum, entry_check=both)

    def conclude(self, found: Solution, estimator: str) -> Estimate:
        options = self.options
        unit = self.whole.unit
        quadrature = found.quadrature
        layout = found.surface.layout
        parameters = found.parameters
        covariance = inverse = found.covariance / unit
        spread = found.spread if options.se == "robust" or estimator == "guarded" else None
        if spread:
            size = len(parameters)
            meat = spread.by_cluster[:size, :size]
            if found.surface.guarded:
                lift = np.hstack([np.eye(size), -np.eye(size)[:, EntrySplit(self.layout).places]])
                meat = lift @ spread.by_cluster @ lift.T
            covariance = inverse @ meat @ inverse.T
            # Where a squared parameter is zero so is every score, which would pass for certainty.
            by_model = np.diag(found.covariance)
            edge = np.flatnonzero(np.diag(covariance) < _NO_SPREAD * by_model)
            covariance[edge, edge] = by_model[edge]
        failure = found.failure
        if not failure:
            covariance = covariance + found.surface.penalty.doubt(parameters, found.covariance)
        classes = None
        if self.layout.spec.classes:
            classes, fault = class_sizes.described(
                found.surface.sample.objective, parameters, quadrature
            )
            # Held values may empty a class on purpose, and then leave nothing flat.
            failure = failure and (fault or failure)
        concluded = Estimate(
            layout=layout,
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
            boundary=() if failure else diagnosis.boundary(layout, parameters, inverse * unit),
            optimisation=Optimisation(
                self.solver.steps, quadrature.tolerance, quadrature.rule.order, found.shift
            ),
            settings=Settings(
                options.estimator, options.backend, float(options.tolerance), int(options.max_steps)
            ),
            estimator=estimator,
            classes=classes,
            search=self.search,
            smoothing=found.surface.penalty.smoothing(found.covariance),
        )
        return pivoting.restored(concluded, self.layout)


def estimate(
    layout: Layout, shards: Shards[Cohort], census: Census, options: FitOptions
) -> Estimate:
    """Maximise the likelihood, check its reading of entry, and guard against that if need be."""
    with serial_blas(), progress_line(options.progress) as advance:
        fitting = _Fitting(layout, shards, census, options, advance)
        found = fitting.run()
        if found.failure or not fitting.finds_classes:
            return found
        ordered = fitting.labels.from_largest(found.parameters, shards, found.held)
        if ordered is found.parameters:
            return found
        # Classes of about one size changed places after the search, or it could not order them.
        start = layout.parameters.series(layout.parameters.to_natural(ordered))
        again = estimate(layout, shards, census, replace(options, start=start, checkpoint=None))
        is_worse = again.failure or again.loglik < found.loglik - _SAME_MAXIMUM
        return found if is_worse else replace(again, search=found.search)
