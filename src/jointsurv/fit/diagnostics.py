"""How well a fit describes its data, and what delayed entry did to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.diagnostics import entry, residuals, risk_sets
from jointsurv.diagnostics.flags import flags
from jointsurv.diagnostics.incidence_check import incidence_check
from jointsurv.diagnostics.origins import sensitivity
from jointsurv.errors import ModelError
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.predictions import Predictions, require_count
from jointsurv.io.files import PathLike, replacing
from jointsurv.prediction.baseline_hazards import baseline_hazards
from jointsurv.prediction.landmarks import sorted_times
from jointsurv.report import page
from jointsurv.report.chapters import chapters
from jointsurv.threads import using_threads


def _sorted(times: ArrayLike | None, name: str = "times") -> Floats | None:
    return None if times is None else sorted_times(times, name)


class Diagnostics(Predictions):
    @contextmanager
    def _examining(self, visits: Any, subjects: Any) -> Iterator[Cohort]:
        """The cohort to examine, with the fit's threads in use."""
        with using_threads(self.threads):
            yield self._cohort(visits, subjects)

    def flags(self, visits: Any = None, subjects: Any = None) -> pd.DataFrame:
        """Warnings in plain words: a `flag` and a `message` for each, and no rows if all is well.

        They cover very late entry, a mostly extrapolated hazard, a treatment of entry that the data
        contradict, small early risk sets, sparse causes, thin marker data, and a fit that is on a
        boundary or did not converge.
        """
        with self._examining(visits, subjects) as cohort:
            return flags(self._estimate, cohort)

    def at_risk(
        self, visits: Any = None, subjects: Any = None, *, times: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The number `at_risk` at each `time`, and the `entered`, `events` and `censored` by then.

        A subject is at risk after entry, up to and including exit. Counts ignore weights.

        Args:
            visits: As for `JointModel.fit`.
            subjects: As for `JointModel.fit`.
            times: On the model's clock. By default, 100 up to the last exit.
        """
        with self._examining(visits, subjects) as cohort:
            return risk_sets.flow(cohort, _sorted(times))

    def entry_survival(self, visits: Any = None, subjects: Any = None) -> pd.DataFrame:
        """Each subject's fitted chance of reaching entry event-free: `id`, `entry`, `survival`.

        It is the chance for someone in the source population with the same covariates. Under
        `"entrants"` it is the likelihood's denominator.
        """
        estimate = self._usable("survival to entry")
        with self._examining(visits, subjects) as cohort:
            return entry.survival(estimate, cohort)

    def selection(
        self, visits: Any = None, subjects: Any = None, *, groups: int = 1
    ) -> pd.DataFrame:
        """The random effects in the source population, among entrants, and given subjects' data.

        Returns a row for each `effect`, group and `distribution` (`"source"`, `"entrants"` or
        `"posterior"`), with its `mean`, its `sd`, and the `shift` of its mean from the source's, in
        source standard deviations. If the model is right, the last two agree in every group,
        to within the standard error of their difference: the posterior row's `shift_error`.

        Args:
            visits: As for `JointModel.fit`.
            subjects: As for `JointModel.fit`.
            groups: The most groups to split subjects into by entry time. `entry` is a group's mean
                and `n` its size.
        """
        estimate = self._usable("selection at entry")
        require_count(groups, 1, "groups")
        if not estimate.layout.random_effects:
            raise ModelError("This model has no random effects.")
        with self._examining(visits, subjects) as cohort:
            return entry.selection(estimate, cohort, groups)[0]

    def extrapolation(
        self, visits: Any = None, subjects: Any = None, *, before: float | None = None
    ) -> pd.DataFrame:
        """How much of each cause's hazard up to entry lies where no one was observed.

        Returns `cause`, `before`, entrants' mean cumulative `hazard_to_entry`, the part of it that
        is `extrapolated`, and that part's `share`, which is 0 without delayed entry.

        Args:
            visits: As for `JointModel.fit`.
            subjects: As for `JointModel.fit`.
            before: Hazard before this time counts as extrapolated. By default, the earliest entry
                in the fitted data. Give a later time if only a few entered so early.
        """
        estimate = self._usable("the extrapolated hazard")
        if before is not None and not np.isfinite(before):
            raise ModelError("before must be a finite number.")
        with self._examining(visits, subjects) as cohort:
            return entry.extrapolation(estimate, cohort, before)

    def origin_sensitivity(
        self, visits: Any = None, subjects: Any = None, *, origins: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Refit from other origins, with the same held parameters, weights and clusters.

        Returns `origin`, `part`, `term`, `estimate`, `std_error`, the `shift` from this fit in its
        standard errors, `loglik` and `converged`. Baseline parameters are left out, as they are
        measured from the origin. A refit that does not converge warns, and has no numbers.

        Args:
            visits: As for `JointModel.fit`.
            subjects: As for `JointModel.fit`.
            origins: None later than the earliest entry. By default: this fit's origin, the earliest
                entry, and halfway between.
        """
        estimate = self._usable("sensitivity to the origin")
        with self._examining(visits, subjects) as cohort:
            return sensitivity(estimate, cohort, self._reading, _sorted(origins, "origins"))

    def baseline_hazards(
        self, *, times: ArrayLike | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each cause's hazard where every covariate, marker and random effect is zero.

        Returns `cause`, `stratum` (empty without strata), `time`, `hazard`, a pointwise band from
        `lower` to `upper`, and whether the time is `extrapolated`: before the earliest entry or
        after the last exit.

        Args:
            times: On the model's clock, after the origin. By default, 200 up to the last exit.
            level: Of the band.
        """
        estimate = self._usable("baseline hazards")
        return baseline_hazards(estimate, _sorted(times), critical_value(level))

    def marker_residuals(self, visits: Any = None, subjects: Any = None) -> pd.DataFrame:
        """Each measurement against its subject's own fitted trajectory.

        Returns `id`, `marker`, `time`, `observed`, `at_limit`, `fitted`, `residual` and `pearson`,
        which is the residual in standard deviations of a measurement. They are posterior means, on
        the scale of the formula's response, so they are centred despite selection and dropout, and
        vary less than the errors do. At a detection limit they are those of the unseen value.
        """
        estimate = self._usable("residuals")
        if not estimate.layout.markers:
            raise ModelError("This model has no markers.")
        with self._examining(visits, subjects) as cohort:
            return residuals.markers(estimate, cohort)

    def martingale_residuals(self, visits: Any = None, subjects: Any = None) -> pd.DataFrame:
        """Events less their expected number: `id`, `cause`, `event`, `expected`, `residual`.

        `expected` is the posterior mean of the cumulative hazard from entry to exit. If the model
        is right, residuals have mean zero in any group defined by what is known at entry.
        """
        estimate = self._usable("residuals")
        with self._examining(visits, subjects) as cohort:
            return residuals.martingale(estimate, cohort)

    def cox_snell_residuals(self, visits: Any = None, subjects: Any = None) -> pd.DataFrame:
        """Minus the log chance of staying event-free to exit, given the visits up to entry.

        Returns `id`, `residual`, `event` (of any cause) and `cumulative_hazard`. If the model is
        right the residuals are a censored sample from the unit exponential, so their Nelson-Aalen
        `cumulative_hazard` is close to the `residual` itself.
        """
        estimate = self._usable("residuals")
        with self._examining(visits, subjects) as cohort:
            return residuals.cox_snell(estimate, cohort)

    def incidence_check(
        self,
        visits: Any = None,
        subjects: Any = None,
        *,
        times: ArrayLike | None = None,
        start: float | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Fitted cumulative incidence beside the left-truncated Aalen-Johansen estimate.

        Returns `start`, `time`, `cause`, `at_risk`, `fitted`, and `observed` with its `std_error`,
        `lower` and `upper`. `fitted` uses the hazards of those at risk at each time, as `observed`
        does, so the two agree under the model even where covariates vary with entry.

        Args:
            visits: As for `JointModel.fit`.
            subjects: As for `JointModel.fit`.
            times: On the model's clock. By default, 40 over the span with enough at risk.
            start: Both curves are for those event-free at this time. By default, when enough are
                first at risk: 10, or the square root of the cohort's size if that is more.
            level: Of the pointwise interval.
        """
        estimate, z = self._usable("incidence curves"), critical_value(level)
        with self._examining(visits, subjects) as cohort:
            return incidence_check(estimate, cohort, start, _sorted(times), z)

    def report(
        self, path: PathLike, visits: Any = None, subjects: Any = None, *, level: float = 0.95
    ) -> None:
        """Write one HTML page of the estimates, flags and checks. It needs the `plots` extra.

        The page has no script, refers to nothing outside itself, and names no subject. For a fit
        that did not converge, it gives the reason and no estimates.

        Args:
            path: The file to write, atomically.
            visits: As for `JointModel.fit`.
            subjects: As for `JointModel.fit`.
            level: Of the estimates' intervals, and of the bands of baselines and incidence.
        """
        critical_value(level)
        page.require_libraries()
        estimate = self._estimate
        with replacing(path) as temporary, self._examining(visits, subjects) as cohort:
            found = chapters(estimate, cohort, level)
            written = page.page(estimate, cohort, flags(estimate, cohort), found, level)
            temporary.write_text(written, encoding="utf-8")
