"""The part of a fit that every other part builds on."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv import simulation, storage
from jointsurv.data.assembly import assemble
from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort, require_subjects
from jointsurv.data.options import DataOptions
from jointsurv.data.partitions import is_partitioned, shards_of_partitions
from jointsurv.data.shards import Shards, split
from jointsurv.design.parameters import Params
from jointsurv.errors import DataError, ModelError, listing
from jointsurv.estimation import inference, profile
from jointsurv.estimation.estimate import Estimate, Optimisation
from jointsurv.io.files import PathLike
from jointsurv.report import guard, summary
from jointsurv.threads import using_threads

Name = tuple[str, str]


class Estimates:
    """A fit's estimates, tests and intervals, and what its other methods share."""

    def __init__(
        self,
        estimate: Estimate,
        cohort: Cohort | None = None,
        reading: DataOptions | None = None,
        threads: int | None = None,
    ) -> None:
        self._estimate, self._fitted_cohort, self.threads = estimate, cohort, threads
        self._reading = reading or DataOptions(estimate.weights)

    @property
    def model(self) -> Any:
        """The `JointModel` that was fitted."""
        return self._estimate.layout.spec

    @property
    def estimator(self) -> str:
        """What `params` holds: `"likelihood"` for the maximum, or `"guarded"`."""
        return self._estimate.estimator

    @property
    def params(self) -> "pd.Series[float]":
        """Estimates by (part, term), on the natural scale and in the data's units."""
        return self._estimate.layout.parameters.series(self._estimate.natural, "estimate")

    @property
    def std_errors(self) -> "pd.Series[float]":
        """Standard errors. A parameter that was held has 0."""
        return self._estimate.layout.parameters.series(self._estimate.std_errors, "std_error")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        index = self._estimate.layout.parameters.index
        return pd.DataFrame(self._estimate.natural_covariance, index, index, copy=True)

    @property
    def loglik(self) -> float:
        """The log-likelihood at its maximum, even if the estimates are guarded."""
        return self._estimate.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion, of the maximum."""
        return inference.information_criteria(self._estimate)[0]

    @property
    def bic(self) -> float:
        """The Bayesian information criterion of the maximum, with subjects as the sample size."""
        return inference.information_criteria(self._estimate)[1]

    @property
    def converged(self) -> bool:
        """Whether this is a solution that finer quadrature moves by under 0.02 standard errors."""
        return self._estimate.failure is None

    @property
    def failure(self) -> str | None:
        """Why it did not converge, or None."""
        return self._estimate.failure

    @property
    def boundary(self) -> tuple[str, ...]:
        """Any variance at zero or correlation at 1, in words."""
        return self._estimate.boundary

    @property
    def n_subjects(self) -> int:
        """The subjects that were fitted."""
        return self._estimate.census.subjects

    @property
    def causes(self) -> list[str]:
        """The causes' labels."""
        return [cause.label for cause in self._estimate.layout.causes]

    @property
    def counts(self) -> Census:
        """The counts that the summary shows, such as `events`, `visits` and `dropped`."""
        return self._estimate.census

    @property
    def optimisation(self) -> Optimisation:
        """The `steps` taken, the last `tolerance` and `time_order`, and the `quadrature_shift`."""
        return self._estimate.optimisation

    def summary(self, level: float = 0.95) -> str:
        """Counts, estimates, intervals and hazard ratios, as text."""
        return summary.summary_text(self._estimate, level)

    def __repr__(self) -> str:
        state = f"log-likelihood {self.loglik:.3f}"
        if self.estimator == "guarded":
            state = f"guarded estimates; maximum {state}"
        if self.failure:
            state = "NOT CONVERGED"
        return f"<Fit of {self.n_subjects:,} subjects: {state}>"

    def _repr_html_(self) -> str:
        return summary.summary_html(self._estimate)

    def save(self, path: PathLike) -> None:
        """Write a JSON file for `load`, atomically. It holds no subject's data."""
        storage.save(self._estimate, path, self._reading)

    def _usable(self, purpose: str) -> Estimate:
        inference.require_converged(self._estimate, purpose)
        return self._estimate

    def _cohort(self, visits: Any, subjects: Any) -> Cohort:
        """The given data with their outcomes, read as the fitted data were; or else those."""
        if visits is None and subjects is None:
            if self._fitted_cohort is None:
                raise ModelError("This fit holds no data. Pass visits and subjects.")
            return self._fitted_cohort
        cohort = assemble(self.model, visits, subjects, self._reading)
        require_subjects(len(cohort))
        if unknown := [c for c in cohort.causes if c not in self.causes and cohort.had(c).any()]:
            raise DataError(
                f"The data have causes that the fit lacks ({listing(unknown)}). Its causes are "
                f"{listing(self.causes)}."
            )
        return cohort

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's `estimate`, `std_error`, Wald `lower` and `upper`, and `p_value`.

        Intervals for standard deviations, correlations and probabilities are made on the log,
        Fisher's z and logit scales. There is no p-value where zero is not inside the range.
        """
        return inference.wald_table(self._usable("intervals"), level)

    def wald_test(self, *hypotheses: Name | Params, values: ArrayLike = 0.0) -> inference.Test:
        """Test that each hypothesis equals its value. Returns (statistic, df, p_value).

        A hypothesis is a (part, term), or `{(part, term): weight}` for a weighted sum.
        """
        return inference.wald_test(self._estimate, hypotheses, np.asarray(values, dtype=float))

    def profile(
        self, *names: Name, level: float = 0.95, visits: Any = None, subjects: Any = None
    ) -> pd.DataFrame:
        """Profile-likelihood intervals for the named parameters, at about eight refits each."""
        places = [self._estimate.layout.parameters.place(name) for name in names]
        with using_threads(self.threads):
            shards = self._shards(visits, subjects)
            return profile.profile_intervals(self._estimate, shards, places, level)

    def _shards(self, visits: Any, subjects: Any) -> Shards[Cohort]:
        if is_partitioned(visits, subjects):
            return shards_of_partitions(self.model, visits, subjects, self._reading)
        return split(self._cohort(visits, subjects))

    def entry_check(self, visits: Any = None, subjects: Any = None) -> pd.DataFrame:
        """The maximum and the guarded estimates side by side, with the test between them.

        Columns are `likelihood`, `guarded`, each with its `_std_error`, and the `shift` from the
        first to the second in the first's standard errors. Every row repeats the test's
        `statistic`, `df` and `p_value`. A fit that has not found both sets needs its data.
        """
        with using_threads(self.threads):
            return guard.table(
                self._usable("an entry check"), partial(self._shards, visits, subjects)
            )

    def simulate(
        self,
        n: int,
        *,
        follow_up: Sequence[float],
        gap: float,
        entry: Sequence[float] | None = None,
        from_origin: float = 0.0,
        covariates: simulation.Covariates = None,
        seed: Any = None,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """As `JointModel.simulate`, from the estimates and with the fitted knots and levels."""
        design = simulation.Recruitment(covariates, entry, follow_up, gap, from_origin)
        return simulation.simulate(
            self._usable("a simulation").layout, self.params, n, design, seed
        )
