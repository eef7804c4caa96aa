"""Plots of a fit. They need the `plots` extra.

Each draws on the matplotlib axes `ax`, or on a new figure, and returns the axes. `visits` and
`subjects` are as for `JointModel.fit`, and by default are the fitted data.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.data.cohort import Cohort
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.inference import critical_value
from jointsurv.fit import Fit
from jointsurv.prediction.histories import history
from jointsurv.prediction.incidence import population
from jointsurv.report import checks, curves, views
from jointsurv.report import forest as forests
from jointsurv.report.canvas import axes, clock_name
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AVERAGED = 10_000


def _whole_histories(fit: Fit, visits: Any, subjects: Any) -> Cohort:
    """The given data, which need no outcomes, or else the fitted data."""
    if visits is None and subjects is None:
        return fit._cohort(None, None)
    return history(fit.model, visits, subjects, sys.float_info.max)


def _on_a_sample(fit: Fit, visits: Any, subjects: Any, at: Mapping[str, Any]) -> Fit:
    """The same fit, holding few enough subjects to average over quickly."""
    cohort = fit._fitted_cohort
    if visits is not None or subjects is not None:
        cohort = population(fit._estimate, visits, subjects, at)
    if cohort is not None and len(cohort) > _MOST_AVERAGED:
        cohort = cohort.of(checks.sample(len(cohort), _MOST_AVERAGED))
    return Fit(fit._estimate, cohort, threads=fit.threads)


def _marker_place(fit: Fit, marker: str | None) -> int:
    names = [model.name for model in fit.model.parsed_markers]
    if not names:
        raise ModelError("This model has no markers.")
    if marker is not None and marker not in names:
        raise ModelError(f"'{marker}' is not a marker. The markers are: {listing(names)}.")
    return 0 if marker is None else names.index(marker)


def subject(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    id: Any,
    landmark: float,
    horizon: float,
    marker: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One subject's marker history and forecast, with each cause's risk on a second scale.

    Args:
        fit: A fit that converged.
        visits: As for `Fit.predict_risk`.
        subjects: As for `Fit.predict_risk`, so no exit or status is needed.
        id: The subject.
        landmark: The subject is taken to be event-free here. Later visits are drawn hollow.
        horizon: The last time to draw.
        marker: By default, the first. With no markers, only the risks are drawn.
        level: Of the band for the subject's true trajectory.
        ax: The axes to draw on.
    """
    estimate = fit._usable("predictions")
    spec = fit.model
    critical_value(level)
    clock = clock_name(spec, of_visits=True)
    with using_threads(fit.threads):
        one = views.one_subject(_whole_histories(fit, visits, subjects), id)
        risks = views.risks(estimate, one, landmark, horizon)
        if marker is None and not spec.parsed_markers:
            return curves.risks(axes(ax), risks, clock, "Risk after the landmark")
        place = _marker_place(fit, marker)
        seen, forecast = views.trajectory(estimate, one, place, landmark, horizon, level)
    name = spec.parsed_markers[place].response.replace("`", "")
    ax = curves.trajectory(axes(ax), seen, forecast, landmark, clock, name)
    curves.risks_beside(ax, risks)
    return ax


def incidence(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    times: ArrayLike | None = None,
    start: float | None = None,
    at: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Population curves from `Fit.cumulative_incidence`, which describes the arguments.

    `at` may also be a list, such as `[{"trt": 0}, {"trt": 1}]`, for a set of curves each. `times`
    run from `start` to the last exit by default. Over 10,000 subjects, a fixed random sample of
    that size stands for the cohort's covariates.
    """
    if times is None:
        origin = fit.model.clock_origin
        last = origin + fit._estimate.layout.encoding.last_exit
        times = np.linspace(origin if start is None else start, last, 25)
    tables = []
    for values in [at] if isinstance(at, Mapping) else at or [{}]:
        table = _on_a_sample(fit, visits, subjects, values).cumulative_incidence(
            times, start=start, at=values
        )
        group = ", ".join(f"{name} = {value}" for name, value in values.items())
        tables.append(table.assign(group=group or "all") if at else table)
    table = pd.concat(tables, ignore_index=True)
    return curves.risks(axes(ax), table, clock_name(fit.model), "Cumulative incidence")


def incidence_check(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    times: ArrayLike | None = None,
    start: float | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Fitted incidence over the Aalen-Johansen estimate, from `Fit.incidence_check`."""
    table = fit.incidence_check(visits, subjects, times=times, start=start, level=level)
    return curves.incidence_check(axes(ax), table, clock_name(fit.model))


def baselines(
    fit: Fit, *, times: ArrayLike | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """`Fit.baseline_hazards` on a log scale, dotted where they are extrapolated."""
    table = fit.baseline_hazards(times=times, level=level)
    return curves.baselines(axes(ax), table, clock_name(fit.model))


def forest(fit: Fit, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The hazard ratio of each estimated covariate and association, for each cause."""
    table = forests.hazard_terms(fit._usable("intervals"), level)
    if table.empty:
        raise ModelError("This model estimates no hazard ratio.")
    return forests.forest(axes(ax, forests.height(table)), table, level)


def calibration(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    landmark: float,
    horizon: float,
    groups: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Observed against predicted risk at one landmark and horizon, from `Fit.calibration`."""
    if np.ndim(landmark) or np.ndim(horizon):
        raise ModelError("A calibration plot is for one landmark and one horizon.")
    table = fit.calibration(visits, subjects, landmark=landmark, horizon=horizon, groups=groups)
    return checks.calibration(axes(ax), table)


def marker_residuals(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    marker: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A marker's Pearson residuals over time, with their means in tenths. By default, the first."""
    place = _marker_place(fit, marker)
    table, name = fit.marker_residuals(visits, subjects), fit.model.parsed_markers[place].name
    if (table := table[table.marker == name]).empty:
        raise ModelError(f"These data have no value of '{name}'.")
    return checks.marker_residuals(axes(ax), table, clock_name(fit.model, of_visits=True))


def martingale_residuals(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    against: str | pd.Series[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each cause's mean martingale residual, with its 95% interval, in groups of subjects.

    Args:
        fit: A fit that converged.
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        against: What to group by: `"entry"`, a covariate or marker as it stood at entry, or a
            Series indexed by id. Subjects without a value are left out. By default, the first of
            entry, the markers and the covariates that varies.
        ax: The axes to draw on.
    """
    table = fit.martingale_residuals(visits, subjects)
    if not isinstance(against, pd.Series):
        against = views.at_entry(fit.model, fit._cohort(visits, subjects), against)
    return checks.martingale_residuals(axes(ax), table, against)


def cox_snell_residuals(
    fit: Fit, visits: Any = None, subjects: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The Cox-Snell residuals' cumulative hazard, which should follow the diagonal."""
    table = fit.cox_snell_residuals(visits, subjects)
    return checks.cox_snell(axes(ax), table)


def selection(
    fit: Fit, visits: Any = None, subjects: Any = None, *, groups: int = 10, ax: Axes | None = None
) -> Axes:
    """How far entrants' random effects lie from the source's, by entry time, from `Fit.selection`.

    Lines are what the fit expects of those who reach entry, and dots are what their data show,
    with 95% intervals.
    """
    table = fit.selection(visits, subjects, groups=groups)
    return checks.selection(axes(ax), table)


def entry_survival(
    fit: Fit, visits: Any = None, subjects: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Subjects' fitted chances of reaching entry, from `Fit.entry_survival`."""
    table = fit.entry_survival(visits, subjects)
    return checks.entry_survival(axes(ax), table)


def at_risk(fit: Fit, visits: Any = None, subjects: Any = None, *, ax: Axes | None = None) -> Axes:
    """The number at risk over time, with entries and events, from `Fit.at_risk`."""
    table = fit.at_risk(visits, subjects)
    return curves.at_risk(axes(ax), table, clock_name(fit.model))
