"""How well a fit describes its data, and what delayed entry did to them."""

from __future__ import annotations

from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.shards import split
from jointsurv.diagnostics import entry, residuals, risk_sets
from jointsurv.diagnostics import flags as flagging
from jointsurv.diagnostics.event_check import observed_and_expected
from jointsurv.diagnostics.incidence_check import fitted_and_observed
from jointsurv.diagnostics.origins import sensitivity
from jointsurv.errors import ModelError
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.access import (
    any_given,
    exactly_timed,
    examining,
    needs_events,
    require_count,
    shards_of,
    usable,
)
from jointsurv.io.files import PathLike, replacing
from jointsurv.prediction.landmarks import sorted_times
from jointsurv.report import guard, page
from jointsurv.report.chapters import chapters
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def _sorted(times: ArrayLike | None, name: str = "times") -> Floats | None:
    return None if times is None else sorted_times(times, name)


def flags(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """Warnings in plain words: a `flag` and a `message` for each, and no rows if all is well.

    They cover very late entry, a mostly extrapolated hazard, a treatment of entry that the data
    contradict, events that the fit does not expect, small early risk sets, sparse causes, thin
    marker data, and a fit that is on a boundary or did not converge. A stored fit keeps its own.
    """
    found = None if any_given(visits, subjects, events) else fit.own_flags
    if found is None:
        with using_threads(fit.threads):
            found = flagging.flags(fit.estimate, shards_of(fit, visits, subjects, events))
    return pd.DataFrame(map(astuple, found), columns=["flag", "message"], dtype=str)


@needs_events
def entry_check(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """The maximum and the guarded estimates side by side, with the test between them.

    Columns are `likelihood`, `guarded`, each with its `_std_error`, and the `shift` from the
    first to the second in the first's standard errors. Every row repeats the test's
    `statistic`, `df` and `p_value`. A fit that has not found both sets needs its data.
    """
    with using_threads(fit.threads):
        return guard.table(
            usable(fit, "an entry check"), partial(shards_of, fit, visits, subjects, events)
        )


@needs_events
def at_risk(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    times: ArrayLike | None = None,
) -> pd.DataFrame:
    """The number `at_risk` at each `time`, and the `entered`, `events` and `censored` by then.

    A subject is at risk after entry, up to and including exit, which in a multistate model is
    the first transition that was seen. Counts ignore weights.

    Args:
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        times: On the model's clock. By default, 100 up to the last exit.
    """
    with examining(fit, visits, subjects, events) as cohort:
        return risk_sets.flow(cohort, _sorted(times))


@needs_events
def entry_survival(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """Each subject's fitted chance of reaching entry event-free: `id`, `entry`, `survival`.

    It is the chance for someone in the source population with the same covariates. Under
    `"entrants"` it is the likelihood's denominator.
    """
    estimate = usable(fit, "survival to entry")
    with examining(fit, visits, subjects, events) as cohort:
        return entry.survival(estimate, cohort)


@needs_events
def selection(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None, groups: int = 1
) -> pd.DataFrame:
    """The random effects in the source population, among entrants, and given subjects' data.

    Returns a row for each `effect`, group and `distribution` (`"source"`, `"entrants"` or
    `"posterior"`), with its `mean`, its `sd`, and the `shift` of its mean from the source's, in
    source standard deviations. If the model is right, the last two agree in every group,
    to within the standard error of their difference: the posterior row's `shift_error`.

    Args:
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        groups: The most groups to split subjects into by entry time. `entry` is a group's mean
            and `n` its size.
    """
    estimate = usable(fit, "selection at entry")
    require_count(groups, 1, "groups")
    if not estimate.layout.effects.random:
        raise ModelError("This model has no random effects.")
    with examining(fit, visits, subjects, events) as cohort:
        return entry.selection(estimate, cohort, groups)[0]


@needs_events
def extrapolation(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    before: float | None = None,
) -> pd.DataFrame:
    """How much of each cause's hazard up to entry lies where no one was observed.

    Returns `cause`, `before`, entrants' mean cumulative `hazard_to_entry`, the part of it that
    is `extrapolated`, and that part's `share`, which is 0 without delayed entry.

    Args:
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        before: Hazard before this time counts as extrapolated. By default, the earliest entry
            in the fitted data. Give a later time if only a few entered so early.
    """
    estimate = usable(fit, "the extrapolated hazard")
    estimate.layout.require_causes("hazard before entry")
    if before is not None and not np.isfinite(before):
        raise ModelError("before must be a finite number.")
    with examining(fit, visits, subjects, events) as cohort:
        return entry.extrapolation(estimate, split(cohort), before)


@needs_events
def origin_sensitivity(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    origins: ArrayLike | None = None,
) -> pd.DataFrame:
    """Refit from other origins, with the same held parameters, weights and clusters.

    Returns `origin`, `part`, `term`, `estimate`, `std_error`, the `shift` from this fit in its
    standard errors, `loglik` and `converged`. Baseline parameters are left out, as they are
    measured from the origin. A refit that does not converge warns, and has no numbers.

    Args:
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        origins: None later than the earliest entry. By default: this fit's origin, the earliest
            entry, and halfway between.
    """
    estimate = usable(fit, "sensitivity to the origin")
    with examining(fit, visits, subjects, events) as cohort:
        return sensitivity(estimate, cohort, fit.reading, _sorted(origins, "origins"))


def marker_residuals(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """Each measurement against its subject's own fitted trajectory.

    Returns `id`, `marker`, `time`, `observed`, `at_limit`, `fitted`, `residual` and `pearson`,
    which is the residual in standard deviations of a measurement. They are posterior means, on
    the scale of the formula's response, so they are centred despite selection and dropout, and
    vary less than the errors do. At a detection limit they are those of the unseen value.
    """
    estimate = usable(fit, "residuals")
    if not estimate.layout.markers:
        raise ModelError("This model has no markers.")
    with examining(fit, visits, subjects, events) as cohort:
        return residuals.markers(estimate, cohort)


@needs_events
def martingale_residuals(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """Events less their expected number: `id`, `cause`, `event`, `expected`, `residual`.

    `expected` is the posterior mean of the cumulative hazard over the time at risk, and a
    `cause` may be any transition or recurrent process. If the model is right, residuals have mean
    zero in any group defined by what is known at entry.
    """
    estimate = usable(fit, "residuals")
    with examining(fit, visits, subjects, events) as cohort:
        return residuals.martingale(estimate, cohort)


@needs_events
def cox_snell_residuals(
    fit: Fit, visits: Any = None, subjects: Any = None, *, events: Any = None
) -> pd.DataFrame:
    """Minus the log chance of staying event-free to exit, given the visits up to entry.

    Returns `id`, `residual`, `event` (a first event of any cause) and `cumulative_hazard`. If the
    model is right the residuals are a censored sample from the unit exponential, so their
    Nelson-Aalen `cumulative_hazard` is close to the `residual` itself.
    """
    estimate = exactly_timed(fit, "Cox-Snell residuals")
    estimate.layout.require_causes("Cox-Snell residuals")
    with examining(fit, visits, subjects, events) as cohort:
        return residuals.cox_snell(estimate, cohort)


@needs_events
def incidence_check(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    times: ArrayLike | None = None,
    start: float | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Fitted cumulative incidence beside the left-truncated Aalen-Johansen estimate.

    Returns `start`, `time`, `cause`, `at_risk`, `fitted`, and `observed` with its `std_error`,
    `lower` and `upper`. `fitted` uses the hazards of those at risk at each time, as `observed`
    does, so the two agree under the model even where covariates vary with entry. It is of first
    events: `event_check` covers later transitions and recurrences.

    Args:
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        times: On the model's clock. By default, 40 over the span with enough at risk.
        start: Both curves are for those event-free at this time. By default, when enough are
            first at risk: 10, or the square root of the cohort's size if that is more.
        level: Of the pointwise interval.
    """
    estimate = exactly_timed(fit, "incidence curves")
    estimate.layout.require_causes("incidence of a cause")
    z = critical_value(level, estimate.cluster_df)
    with examining(fit, visits, subjects, events) as cohort:
        return fitted_and_observed(estimate, cohort, start, _sorted(times), z)


def event_check(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    groups: int = 8,
    level: float = 0.95,
) -> pd.DataFrame:
    """Observed against expected events, for every cause, transition and recurrent process.

    Returns a row for each `process` and interval of its `clock`, from `start` to `stop`, with the
    weighted `observed` and `expected` events, and their `ratio` between `lower` and `upper`. A
    trend in the ratios suggests another baseline. An interval-censored transition is shared among
    the times at which it may have happened, seen or unseen.

    Args:
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        groups: The most intervals for a process. They hold about as many events, and at least 15.
        level: Of each ratio's interval, which takes the parameters as known.
    """
    estimate = usable(fit, "expected events")
    z = critical_value(level, estimate.cluster_df)
    require_count(groups, 1, "groups")
    with examining(fit, visits, subjects, events) as cohort:
        return observed_and_expected(estimate, cohort, groups, z)


def report(
    fit: Fit,
    path: PathLike,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    level: float = 0.95,
) -> None:
    """Write one HTML page of the estimates, flags and checks. It needs the `plots` extra.

    The page has no script, refers to nothing outside itself, and names no subject. For a fit
    that did not converge, it gives the reason and no estimates.

    Args:
        path: The file to write, atomically.
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        level: Of the estimates' intervals, and of the bands of baselines and incidence.
    """
    critical_value(level)
    page.require_libraries()
    estimate = fit.estimate
    with replacing(path) as temporary, examining(fit, visits, subjects, events) as cohort:
        found = chapters(estimate, cohort, level)
        raised = fit.own_flags if cohort is fit.cohort else flagging.flags(estimate, split(cohort))
        written = page.page(estimate, cohort, raised or (), found, level)
        temporary.write_text(written, encoding="utf-8")
