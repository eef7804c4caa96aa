"""The fit that users hold. Its longer methods are functions, a topic to a file in this folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from jointsurv import storage
from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort
from jointsurv.data.options import DataOptions
from jointsurv.data.shards import split
from jointsurv.diagnostics import flags as flagging
from jointsurv.estimation import inference
from jointsurv.estimation.estimate import Estimate, Flag, Optimisation
from jointsurv.fit import (
    classes,
    diagnostics,
    effects,
    estimates,
    futures,
    predictions,
    scans,
    validation,
)
from jointsurv.io.files import PathLike
from jointsurv.report import summary
from jointsurv.threads import using_threads


@dataclass(eq=False, repr=False)
class Fit:
    """A fitted joint model, from `JointModel.fit` or `load`.

    Methods with optional `visits` and `subjects` use the fitted data by default. A loaded fit holds
    no data, so there they must be passed. Set `threads` to limit those that its methods use.
    """

    # The first three are for the package's own use, and may change in any release.
    estimate: Estimate
    cohort: Cohort | None
    reading: DataOptions
    threads: int | None = None

    table = estimates.table
    wald_test = estimates.wald_test
    profile = estimates.profile
    simulate = estimates.simulate

    predict_risk = predictions.predict_risk
    predict_survival = predictions.predict_survival
    predict_states = futures.predict_states
    predict_recurrences = futures.predict_recurrences
    predict_markers = predictions.predict_markers
    random_effects = predictions.random_effects
    mass_point_weights = predictions.mass_point_weights

    class_probabilities = classes.class_probabilities
    class_shares = classes.class_shares
    entropy = property(classes.entropy)
    search = property(classes.search)

    cumulative_incidence = effects.cumulative_incidence
    state_occupancy = futures.state_occupancy
    mean_recurrences = futures.mean_recurrences
    mean_trajectory = effects.mean_trajectory
    contrast = effects.contrast
    transformation = effects.transformation
    hazard_ratios = effects.hazard_ratios
    baseline_hazards = effects.baseline_hazards

    accuracy = validation.accuracy
    calibration = validation.calibration
    roc = validation.roc
    cross_validate = validation.cross_validate

    flags = diagnostics.flags
    entry_check = diagnostics.entry_check
    at_risk = diagnostics.at_risk
    entry_survival = diagnostics.entry_survival
    selection = diagnostics.selection
    extrapolation = diagnostics.extrapolation
    origin_sensitivity = diagnostics.origin_sensitivity
    marker_residuals = diagnostics.marker_residuals
    martingale_residuals = diagnostics.martingale_residuals
    cox_snell_residuals = diagnostics.cox_snell_residuals
    incidence_check = diagnostics.incidence_check
    event_check = diagnostics.event_check
    report = diagnostics.report

    score_test = scans.score_test

    @property
    def model(self) -> Any:
        """The `JointModel` that was fitted."""
        return self.estimate.layout.spec

    @property
    def estimator(self) -> str:
        """What `params` holds: `"likelihood"` for the maximum, or `"guarded"`."""
        return self.estimate.estimator

    @property
    def params(self) -> "pd.Series[float]":
        """Estimates by (part, term), on the natural scale and in the data's units."""
        return self.estimate.layout.parameters.series(self.estimate.natural, "estimate")

    @property
    def std_errors(self) -> "pd.Series[float]":
        """Standard errors. A parameter that was held has 0."""
        return self.estimate.layout.parameters.series(self.estimate.std_errors, "std_error")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        index = self.estimate.layout.parameters.index
        return pd.DataFrame(self.estimate.natural_covariance, index, index, copy=True)

    @property
    def loglik(self) -> float:
        """The log-likelihood at its maximum, even if the estimates are guarded."""
        return self.estimate.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion, of the maximum."""
        return inference.information_criteria(self.estimate)[0]

    @property
    def bic(self) -> float:
        """The Bayesian information criterion of the maximum, with subjects as the sample size."""
        return inference.information_criteria(self.estimate)[1]

    @property
    def converged(self) -> bool:
        """Whether this is a solution that finer quadrature barely moves: see `optimisation`."""
        return self.estimate.failure is None

    @property
    def failure(self) -> str | None:
        """Why it did not converge, or None."""
        return self.estimate.failure

    @property
    def boundary(self) -> tuple[str, ...]:
        """Any variance at zero or correlation at 1, in words."""
        return self.estimate.boundary

    @property
    def n_subjects(self) -> int:
        """The subjects that were fitted."""
        return self.estimate.census.subjects

    @property
    def causes(self) -> list[str]:
        """The causes' labels."""
        return [cause.label for cause in self.estimate.layout.causes]

    @property
    def counts(self) -> Census:
        """The counts that the summary shows, such as `events`, `visits` and `dropped`."""
        return self.estimate.census

    @property
    def optimisation(self) -> Optimisation:
        """The `steps` taken, the last `tolerance` and `time_order`, and the `quadrature_shift`."""
        return self.estimate.optimisation

    def summary(self, level: float = 0.95) -> str:
        """Counts, flags, estimates, intervals and hazard ratios, as text."""
        return summary.summary_text(self.estimate, self.own_flags, level)

    def __repr__(self) -> str:
        state = f"log-likelihood {self.loglik:.3f}"
        if self.estimator == "guarded":
            state = f"guarded estimates; maximum {state}"
        if self.failure:
            state = "NOT CONVERGED"
        return f"<Fit of {self.n_subjects:,} subjects: {state}>"

    def _repr_html_(self) -> str:
        return summary.summary_html(self.estimate, self.own_flags)

    def save(self, path: PathLike) -> None:
        """Write a JSON file for `load`, atomically. It holds no subject's data."""
        storage.save(replace(self.estimate, flags=self.own_flags), path, self.reading)

    def dropping(self, *reasons: str) -> "Fit":
        """The same fit, whose methods also leave these out of the outcome data passed to them.

        The reasons are those of `drop` in `JointModel.fit`. The fit's own apply already.
        """
        return replace(self, reading=replace(self.reading, drop=[*self.reading.drop, *reasons]))

    @cached_property
    def own_flags(self) -> tuple[Flag, ...] | None:
        if self.cohort is None:
            return self.estimate.flags
        with using_threads(self.threads):
            return flagging.flags(self.estimate, split(self.cohort))
