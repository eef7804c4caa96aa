"""The model that users hold."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from jointsurv import simulation, storage
from jointsurv.data.assembly import assemble
from jointsurv.data.census import Census, take_census
from jointsurv.data.cohort import Cohort
from jointsurv.data.options import DataOptions
from jointsurv.data.partitions import is_partitioned, shards_of_partitions
from jointsurv.data.shards import Shards, split
from jointsurv.data.sources import noting_sources
from jointsurv.design.layout import Layout
from jointsurv.design.learning import learn
from jointsurv.design.parameters import Params
from jointsurv.diagnostics.flags import flags
from jointsurv.errors import ConvergenceWarning, ModelError
from jointsurv.estimation.fitting import FitOptions, estimate
from jointsurv.fit import Fit
from jointsurv.fit.comparisons import compare
from jointsurv.io.files import PathLike
from jointsurv.kernel import MAX_RANK
from jointsurv.likelihood.prepared import Likelihood
from jointsurv.spec import no_event
from jointsurv.spec.entry import ENTRY_TREATMENTS
from jointsurv.spec.model import Specification
from jointsurv.threads import using_threads


def read_options(
    *,
    weights: str | None = None,
    cluster: str | None = None,
    se: str | None = None,
    drop: Collection[str] = (),
    allow_early_visits: bool = False,
    start: Params | Fit = None,
    max_rank: int = MAX_RANK,
    **rest: Any,
) -> tuple[DataOptions, FitOptions]:
    """The options of `JointModel.fit`, checked: how to read the tables, and how to fit."""
    if cluster and se == "model":
        raise ModelError('cluster= needs se="robust".')
    return DataOptions(weights, cluster, drop, allow_early_visits), FitOptions(
        se=se or ("robust" if weights or cluster else "model"),
        weights=weights,
        start=start.params if isinstance(start, Fit) else start,
        max_rank=max_rank,
        **rest,
    )


class JointModel(Specification):
    """An immutable description of a joint model. It holds no data.

    Args:
        markers: A formula such as `"log(bili) ~ year + (1 + year | id)"`, a list of them,
            `{name: formula}`, or None. By default a marker is named after its response column.
        event: `"Surv(entry, exit, status) ~ ..."`, `"Surv(exit, status) ~ ..."`, or
            `{cause: formula}`. Keys such as `"healthy -> ill"` make a multistate model.
            Terms may include `value(y)`, `value(y, lag=)`, `slope(y)`,
            `area(y)`, `area(y, half_life=)`, `random(y)`, `strata(g)` and a frailty `(1 | id)`.
            With None, the model is the markers' mixed model alone.
        time: The visit-time column, on the clock of entry and exit.
        baseline: `"spline"`, `"pspline"` (penalised, with its smoothness chosen from the data),
            `"weibull"`, `"gompertz"`, `"exponential"` or `"piecewise"`, or `{cause: baseline}`.
        knots: Interior knots of a spline or piecewise baseline, or `{cause: knots}`.
        origin: When risk begins and the random effects have their source distribution. Formulas
            see time unshifted. If it names a column, such as a date of birth, all times are
            measured from that column.
        time_unit: For dates: `"hours"`, `"days"`, `"weeks"`, `"months"` or `"years"`.
        family: `{marker: family}`, or one for all: `"gaussian"`, `"binomial"`, `"poisson"`,
            `"negative_binomial"`, `"ordinal"`, `"beta"`, `"lognormal"`, `"two_part"` or
            `"transformed"`. Some take options, as in `"gaussian(lower=..., upper=...)"` with
            numbers or columns as detection limits, and `"binomial(trials=...)"`.
        entry_handling: `"entrants"`, `"source"`, `"ignore"` or `"reset"`.
        covariance: Of the random effects: `"unstructured"`, `"block"` (by marker) or
            `"diagonal"`.
        mass_points: For discrete random effects: their number, or
            `{"points": [...], "probabilities": [...]}` with either left out to be estimated.
        classes: The number of latent classes. `latent` is then a factor in any formula, as in
            `t * latent`, `value(y):latent` or `strata(latent)`.
        membership: A formula for the log odds of each class at the origin, such as `"~ x"`.
        censored: The status that means censoring. The default is 0.
        id: The subject id column, where no bar term names it. The default is `"id"`.
        recurrent: `{name: formula}` for events that can happen many times. With a frailty in one,
            `random(name)` shares it with another hazard.
        informative_visits: A formula for the rate of visits after entry, where that may depend on
            the markers. It makes a recurrent process named `"visits"`.
        clock: `{process: "reset"}` for a baseline that reads the time since the last transition
            or recurrence.
        interval_censored: `{transition or cause: column}`. The column holds the last time at which
            it was known not to have happened.
        log_sigma: `{marker: "~ x + (1 | id)"}`, or one formula for all: a model for the log of a
            Gaussian marker's error standard deviation. Hazards may then hold `log_sigma(y)`.
    """

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. `event=None` also drops those that need events."""
        if self.has_events and changes.get("event", "") is None:
            changes = no_event.without_events(self) | changes
        return replace(self, **changes)

    def _compile(self, shards: Shards[Cohort], options: DataOptions) -> tuple[Layout, Census]:
        # On so many short NumPy calls, threads spend longer passing the GIL than they save.
        with using_threads(1):
            census = take_census(self, shards, options)
            return Layout(self, learn(self, shards, list(census.events))), census

    def fit(
        self,
        visits: Any,
        subjects: Any = None,
        *,
        events: Any = None,
        estimator: str = "auto",
        threads: int | None = None,
        backend: str = "native",
        tolerance: float = 1e-5,
        weights: str | None = None,
        cluster: str | None = None,
        se: str | None = None,
        drop: Collection[str] = (),
        allow_early_visits: bool = False,
        fixed: Params = None,
        start: Params | Fit = None,
        n_starts: int = 10,
        max_steps: int = 100,
        max_rank: int = MAX_RANK,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Fit the model. If that fails, warns and returns a fit marked as such.

        Args:
            visits: A pandas, polars, Arrow or Dask table with one row a visit. Without `subjects`,
                it also holds their columns. None for a model with no markers. Dask tables are
                fitted on the current client's workers, and the fit then holds no data.
            subjects: One row a subject, or (start, stop] rows where covariates change.
            events: Recurrences or changes of state that the subjects' statuses do not give. A
                table with the id and `time` columns; or, by recurrent process or state entered,
                such a table or the names of the subjects' columns of dates.
            estimator: `"likelihood"` for the maximum, `"guarded"` for estimates whose hazards are
                learnt from time at risk alone, or `"auto"` for the maximum unless the entry check
                fails.
            threads: By default, one for each available core. Results do not depend on it.
            backend: `"native"`, or `"reference"` for the slow NumPy version.
            tolerance: The error allowed in a subject's log contribution, to begin with.
            weights: A column of sampling weights.
            cluster: A column that groups subjects who may be correlated, into 10 or more groups.
            se: `"model"` for the observed information, or `"robust"` for the sandwich, which is
                the default with weights or clusters. Guarded estimates always have a sandwich.
            drop: What to leave out, and count, in place of refusing it: any of
                `"missing_covariates"`, `"missing_times"`, `"exit_not_after_entry"`,
                `"entry_before_origin"`, `"visits_after_exit"`, `"unknown_ids"` and
                `"events_outside_follow_up"`.
            allow_early_visits: Accept a cohort in which every visit precedes entry.
            fixed: Parameters to hold at given values.
            start: A fit, or parameters, to start from. Those that this model lacks are ignored.
            n_starts: How many starts to try for mass points or latent classes.
            max_steps: The most Newton steps on the whole cohort.
            max_rank: The most directions of the random effects to integrate over. More are slow.
            checkpoint: A file to record each step in, and to resume from if it exists.
            progress: Whether to show progress. By default, on a terminal after a second.
                Unless it is False, a fit of over 20 seconds also says how long it will take.
        """
        reading, options = read_options(
            weights=weights,
            cluster=cluster,
            se=se,
            drop=drop,
            allow_early_visits=allow_early_visits,
            start=start,
            estimator=estimator,
            backend=backend,
            tolerance=tolerance,
            fixed=fixed,
            n_starts=n_starts,
            max_steps=max_steps,
            max_rank=max_rank,
            checkpoint=checkpoint,
            progress=progress,
        )
        reading = noting_sources(self, reading, events)
        with using_threads(threads):
            if is_partitioned(visits, subjects, events):
                cohort = None
                shards = shards_of_partitions(self, visits, subjects, reading, events)
            else:
                cohort = assemble(self, visits, subjects, reading, events)
                shards = split(cohort)
            layout, census = self._compile(shards, reading)
            found = estimate(layout, shards, census, options)
            if cohort is None:
                found = replace(found, flags=flags(found, shards))
        if found.failure:
            warnings.warn(f"The fit did not converge. {found.failure}", ConvergenceWarning, 2)
        return Fit(found, cohort, reading, threads)

    def likelihood(
        self,
        visits: Any,
        subjects: Any = None,
        *,
        events: Any = None,
        threads: int | None = None,
        backend: str = "native",
        tolerance: float = 1e-5,
        weights: str | None = None,
        drop: Collection[str] = (),
        allow_early_visits: bool = False,
    ) -> Likelihood:
        """The log-likelihood on these data, for any optimiser or sampler. Arguments are `fit`'s."""
        reading = noting_sources(self, DataOptions(weights, None, drop, allow_early_visits), events)
        with using_threads(threads):
            cohort = assemble(self, visits, subjects, reading, events)
            shards = split(cohort)
            layout, _ = self._compile(shards, reading)
            return Likelihood(
                layout, cohort, shards, threads=threads, backend=backend, tolerance=tolerance
            )

    def compare_entry(self, visits: Any, subjects: Any = None, **options: Any) -> pd.DataFrame:
        """Fit under all four treatments of entry, with `fit`'s `events` and options.

        Returns a row for each parameter, and an `estimate` and `std_error` column under each
        treatment. One that did not converge is left empty, with a warning.
        """
        no_event.require_events(self, "compare_entry()")
        tables = {}
        numbered: dict[str, Fit] = {}  # A start that keeps latent classes under the same numbers.
        for handling, treatment in ENTRY_TREATMENTS.items():
            # Knots on the common clock mean nothing once clocks are reset.
            knots = None if treatment.restarts and not self.entry.restarts else self.knots
            fit = self.replace(entry_handling=handling, knots=knots).fit(
                visits, subjects, **(options if treatment.restarts else options | numbered)
            )
            if fit.search and fit.converged and not numbered:
                numbered = {"start": fit}
            table = pd.DataFrame({"estimate": fit.params, "std_error": fit.std_errors})
            tables[handling] = table if fit.converged else table * float("nan")
        return pd.concat(tables, axis=1, names=["entry_handling", None], sort=False)

    def compare_classes(self, visits: Any, subjects: Any = None, **options: Any) -> pd.DataFrame:
        """Fit with every number of latent classes up to the model's own, with `fit`'s options.

        Returns `compare`'s table, with a row for each number of `classes`. One that did not
        converge has only its `failure`.
        """
        if self.classes is None:
            raise ModelError("Give the model the most latent classes to try, as classes=.")
        counts = pd.RangeIndex(1, self.classes + 1, name="classes")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fits = [self.replace(classes=k).fit(visits, subjects, **options) for k in counts]
        converged = {f"{fit.model.classes} classes": fit for fit in fits if fit.converged}
        if not converged:
            raise ModelError(f"No fit converged. With one class: {fits[0].failure}")
        table = compare(converged).set_index("classes").reindex(counts)
        return table.assign(failure=[fit.failure or "" for fit in fits])

    def simulate(
        self,
        params: Params,
        n: int,
        *,
        follow_up: Sequence[float],
        gap: float,
        entry: Sequence[float] | None = None,
        from_origin: float = 0.0,
        covariates: simulation.Covariates = None,
        seed: Any = None,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw people from the origin until n have survived to entry. Returns (visits, subjects).

        Args:
            params: The true parameters. Their parts name the causes.
            n: The number of entrants.
            follow_up: The range of the uniform time from entry to censoring.
            gap: The time between visits, each moved by up to a fifth of it. The first is at entry.
            entry: The range of the uniform entry time. By default, all enter at the origin.
            from_origin: The share of the source population who enter at the origin.
            covariates: A table to resample rows from, or a function of (generator, count) that
                returns one. If the function's table has the id and time columns, each row holds
                from its time on, and subjects come out as (start, stop] rows.
            seed: Anything that `numpy.random.default_rng` takes.
        """
        design = simulation.Recruitment(covariates, entry, follow_up, gap, from_origin)
        return simulation.simulate(self, params, n, design, seed)


def load(path: PathLike) -> Fit:
    """A fit that `Fit.save` wrote. Loading runs no code from the file."""
    found, reading = storage.restore(path, JointModel)
    return Fit(found, None, reading)
