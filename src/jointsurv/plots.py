"""Plots of a fit. They need the `plots` extra.

Each draws on the matplotlib axes `ax`, or on a new figure, and returns the axes. `visits`,
`subjects` and `events` are as for `JointModel.fit`, and by default are the fitted data.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.data.cohort import Cohort
from jointsurv.data.known import Known, known_at
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.inference import critical_value
from jointsurv.fit import Fit
from jointsurv.fit.access import any_given, cohort_of, require_fitted_causes, usable
from jointsurv.fit.classes import classes_of
from jointsurv.fit.effects import checked_setting, curves_of, settings_between
from jointsurv.fit.predictions import for_intervals
from jointsurv.prediction import curves as population
from jointsurv.prediction.curves import Curves
from jointsurv.prediction.histories import history, one_known
from jointsurv.prediction.landmarks import Landmark
from jointsurv.prediction.populations import Setting
from jointsurv.prediction.states import Measure
from jointsurv.prediction.terms import Units
from jointsurv.report import checks, classes, curves, futures, genome, views
from jointsurv.report import forest as forests
from jointsurv.report.canvas import axes, axes_for, clock_name, of_processes, text, with_nouns
from jointsurv.spec.latent import LATENT
from jointsurv.spec.model import label
from jointsurv.spec.no_event import require_events
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Settings = Setting | Sequence[Setting] | None
# Spread evenly over the covariates, this many leave a curve within the width of its line.
_MOST_AVERAGED = 5_000
_DRAWS = 200  # Of the parameters, for one subject's bands.


def _axes(fit: Fit, ax: Axes | None) -> Axes:
    return axes_for(fit.estimate, ax)


def _one_subject(
    fit: Fit, data: tuple[Any, Any, Any], id: Any, landmark: float, horizon: float, supposing: bool
) -> tuple[Cohort, Known]:
    """All of a subject's visits, and what is known at the landmark. Given data need no outcomes.

    With `supposing`, no plain cause has come by then.
    """
    spec, is_given = fit.model, any_given(*data)
    whole = history(spec, *data[:2], sys.float_info.max) if is_given else cohort_of(fit, *data)
    one = views.one_subject(whole, id)
    mark = views.own_landmark(one, landmark, horizon)
    reads_events = is_given and (spec.histories.recurrent or data[2] is not None)
    if supposing and not (spec.histories.transitions or reads_events):
        return one, Known(one.until(mark), mark)
    if not is_given:
        return one, known_at(spec, one, mark)
    known = one_known(spec, fit.reading, one.until(mark), data)
    if supposing:
        return one, known.supposed(spec)
    require_fitted_causes(fit, known.cohort)
    return one, known


def _sampled_curves(
    fit: Fit,
    what: str,
    times: ArrayLike | None,
    start: float | None,
    given: Setting,
    visits: Any,
    subjects: Any,
) -> Curves:
    """Over few enough subjects to draw quickly, and by default up to the last exit."""
    if times is None:
        origin = fit.model.clock_origin
        last = origin + fit.estimate.layout.encoding.last_exit
        times = np.linspace(origin if start is None else start, last, 25)
    found = curves_of(fit, what, times, start, given, visits, subjects)
    return replace(found, population=found.population.sample(_MOST_AVERAGED))


def _by_group(at: Settings, table_at: Callable[[Setting], pd.DataFrame]) -> pd.DataFrame:
    tables = []
    for setting in [at] if isinstance(at, Mapping) else at or [{}]:
        table = table_at(setting)
        tables.append(table.assign(group=_described(setting) or "all") if at else table)
    return pd.concat(tables, ignore_index=True)


def _described(setting: Setting) -> str:
    return ", ".join(f"{name} = {label(value)}" for name, value in setting.items())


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
    events: Any = None,
    id: Any,
    landmark: float,
    horizon: float,
    marker: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One subject's marker history and forecast, with each cause's risk on a second scale.

    In a multistate model that scale has the chance of being in each later state.

    Args:
        fit: A fit that converged.
        visits: As for `Fit.predict_risk`.
        subjects: As for `Fit.predict_risk`, so no exit or status is needed.
        events: As for `Fit.predict_risk`.
        id: The subject.
        landmark: No plain cause is taken to have come by then. Later visits are drawn hollow.
        horizon: The last time to draw.
        marker: By default, the first. With no markers, only the risks are drawn.
        level: Of the band for the subject's true trajectory.
        ax: The axes to draw on.
    """
    estimate = usable(fit, "predictions")
    spec = fit.model
    critical_value(level)
    clock = clock_name(spec, of_visits=True)
    scale = "Chance of being in the state" if spec.histories.states else "Risk after the landmark"
    with using_threads(fit.threads):
        one, known = _one_subject(fit, (visits, subjects, events), id, landmark, horizon, True)
        risks = views.risks(estimate, known, horizon) if spec.has_events else None
        if risks is not None and marker is None and not spec.parsed_markers:
            return curves.risks(_axes(fit, ax), risks, clock, scale)
        place = _marker_place(fit, marker)
        seen, forecast = views.trajectory(estimate, one, known, place, horizon, level)
    name = spec.parsed_markers[place].axis_name
    ax = curves.trajectory(_axes(fit, ax), seen, forecast, landmark, clock, name)
    if risks is not None:
        curves.risks_beside(ax, risks, scale)
    return ax


def _subject_future(
    fit: Fit,
    measure: Measure,
    data: tuple[Any, Any, Any],
    when: tuple[Any, float, float],
    level: float | None,
    ax: Axes | None,
) -> Axes:
    require_events(fit.model, "states or recurrences")
    estimate = usable(fit, "predictions")
    _, landmark, horizon = when
    intervals = for_intervals(estimate, level, _DRAWS, 0)
    with using_threads(fit.threads):
        _, known = _one_subject(fit, data, *when, False)
        table = views.futures(estimate, measure, known, horizon, *intervals)
    name = "Chance of being in the state" if measure == "chances" else "Expected further events"
    ax = futures.curves(_axes(fit, ax), table, clock_name(fit.model, of_visits=True), name)
    one = known.cohort
    followed_from = one.entry[0] + one.shift[0]
    futures.past(ax, views.past_events(one), followed_from, landmark)
    return ax


def states(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    id: Any,
    landmark: float,
    horizon: float,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One subject's events up to the landmark, and then `Fit.predict_states` up to the horizon.

    Arguments are those of `subject`. With `level=None` there are no bands.
    """
    when = (id, landmark, horizon)
    return _subject_future(fit, "chances", (visits, subjects, events), when, level, ax)


def recurrences(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    id: Any,
    landmark: float,
    horizon: float,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """As `states`, for `Fit.predict_recurrences`."""
    when = (id, landmark, horizon)
    return _subject_future(fit, "recurrences", (visits, subjects, events), when, level, ax)


def _population_future(
    fit: Fit,
    measure: Measure,
    data: tuple[Any, Any],
    when: tuple[ArrayLike | None, float | None],
    at: Settings,
    level: float | None,
    ax: Axes | None,
) -> Axes:
    what, name = ("state", "Share") if measure == "chances" else ("recurrences", "Mean events")

    def table_at(setting: Setting) -> pd.DataFrame:
        checked_setting(fit, setting, of_hazards=True)
        found = _sampled_curves(fit, what, *when, setting, *data)
        return population.futures(found, measure, setting, level)

    with using_threads(fit.threads):
        table = _by_group(at, table_at)
    return futures.curves(_axes(fit, ax), table, clock_name(fit.model), name)


def state_occupancy(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    times: ArrayLike | None = None,
    start: float | None = None,
    at: Settings = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Population curves from `Fit.state_occupancy`. Arguments are those of `incidence`."""
    return _population_future(fit, "chances", (visits, subjects), (times, start), at, level, ax)


def mean_recurrences(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    times: ArrayLike | None = None,
    start: float | None = None,
    at: Settings = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Population curves from `Fit.mean_recurrences`. Arguments are those of `incidence`."""
    return _population_future(fit, "recurrences", (visits, subjects), (times, start), at, level, ax)


def incidence(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    times: ArrayLike | None = None,
    start: float | None = None,
    at: Settings = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Population curves from `Fit.cumulative_incidence`, which describes the arguments.

    `at` may also be a list, such as `[{"trt": 0}, {"trt": 1}]`, for a set of curves each. `times`
    run from `start` to the last exit by default. With `level=None` there are no bands.
    """

    def table_at(setting: Setting) -> pd.DataFrame:
        checked_setting(fit, setting, of_hazards=True)
        found = _sampled_curves(fit, "incidence", times, start, setting, visits, subjects)
        return population.incidence(found, setting, level)

    with using_threads(fit.threads):
        table = _by_group(at, table_at)
    return curves.risks(_axes(fit, ax), table, clock_name(fit.model), "Cumulative incidence")


def mean_trajectory(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    marker: str | None = None,
    times: ArrayLike | None = None,
    at: Settings = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A marker's mean with its band, from `Fit.mean_trajectory`. By default, the first marker's.

    `at` may also be a list, such as `[{"trt": 0}, {"trt": 1}]`, for a curve each.
    """

    def table_at(setting: Setting) -> pd.DataFrame:
        checked_setting(fit, setting)
        found = _sampled_curves(fit, "marker", times, None, setting, visits, subjects)
        return population.trajectories(found, setting, level)

    chosen = fit.model.parsed_markers[_marker_place(fit, marker)]
    with using_threads(fit.threads):
        table = _by_group(at, table_at)
    rows = table[table.marker == chosen.name]
    return curves.means(_axes(fit, ax), rows, clock_name(fit.model), chosen.axis_name)


def _by_class(
    fit: Fit,
    what: str,
    times: ArrayLike | None,
    start: float | None,
    level: float,
    visits: Any,
    subjects: Any,
) -> pd.DataFrame:
    classes_of(fit)
    if times is None and start is None:
        times = classes.followed_times(fit.estimate)
    with using_threads(fit.threads):
        found = _sampled_curves(fit, what, times, start, {LATENT: 0}, visits, subjects)
        return classes.by_class(found, level)


def class_trajectories(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    marker: str | None = None,
    times: ArrayLike | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A marker's mean in each latent class, from `Fit.mean_trajectory`. By default, the first's.

    The legend has the classes' shares of the source population.
    """
    chosen = fit.model.parsed_markers[_marker_place(fit, marker)]
    table = _by_class(fit, "marker", times, None, level, visits, subjects)
    rows = table[table.marker == chosen.name]
    return classes.trajectories(_axes(fit, ax), rows, clock_name(fit.model), chosen.axis_name)


def class_incidence(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    times: ArrayLike | None = None,
    start: float | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each cause's incidence in each latent class, from `Fit.cumulative_incidence`."""
    table = _by_class(fit, "incidence", times, start, level, visits, subjects)
    return classes.incidence(_axes(fit, ax), table, clock_name(fit.model))


def contrast(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    between: Mapping[str, Sequence[Any]],
    what: str = "incidence",
    times: ArrayLike | None = None,
    start: float | None = None,
    at: Setting | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A difference over time with its band, from `Fit.contrast`, which describes the arguments."""
    first, second = settings_between(fit, between, at)
    with using_threads(fit.threads):
        found = _sampled_curves(fit, what, times, start, first, visits, subjects)
        table = population.contrast(found, first, second, level)
    sides = (_described({name: side[name] for name in between}) for side in (second, first))
    name = f"Difference in {found.kind.noun}\n{text(' less '.join(sides))}"
    table = of_processes(table, fit.model)
    if found.kind.part:
        table = with_nouns(table, dict.fromkeys(table.part, found.kind.part))
    return curves.contrast(_axes(fit, ax), table, clock_name(fit.model), name)


def incidence_check(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    times: ArrayLike | None = None,
    start: float | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Fitted incidence over the Aalen-Johansen estimate, from `Fit.incidence_check`."""
    table = fit.incidence_check(
        visits, subjects, events=events, times=times, start=start, level=level
    )
    return curves.incidence_check(_axes(fit, ax), table, clock_name(fit.model))


def event_check(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    clock: str = "common",
    groups: int = 8,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The ratios of `Fit.event_check`, for the processes whose `clock` is "common", or "reset"."""
    table = fit.event_check(visits, subjects, events=events, groups=groups, level=level)
    if (rows := table[table.clock == clock]).empty:
        raise ModelError(f"clock must be one that the model has: {listing(table.clock.unique())}.")
    return futures.event_check(_axes(fit, ax), of_processes(rows, fit.model), clock_name(fit.model))


def baselines(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    times: ArrayLike | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """`Fit.baseline_hazards` at typical values, on a log scale and dotted where extrapolated."""
    table = fit.baseline_hazards(
        visits, subjects, events=events, times=times, level=level, typical=True
    )
    no_data = fit.cohort is None and not any_given(visits, subjects, events)
    name = "Hazard at values typical of events" if no_data else "Hazard at typical values"
    return curves.baselines(
        _axes(fit, ax), of_processes(table, fit.model), clock_name(fit.model), name
    )


def forest(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    per: Units = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each estimated covariate's and association's hazard ratio, from `Fit.hazard_ratios`."""
    table = fit.hazard_ratios(visits, subjects, events=events, per=per, level=level)
    if table.empty:
        raise ModelError("This model estimates no hazard ratio.")
    return forests.forest(
        axes_for(fit.estimate, ax, forests.height(table)), of_processes(table, fit.model), level
    )


def calibration(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    horizon: float | None = None,
    after: float | None = None,
    groups: int = 10,
    level: float = 0.95,
    entry_groups: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Observed against predicted risk at one landmark and horizon, from `Fit.calibration`."""
    table = fit.calibration(
        visits,
        subjects,
        events=events,
        landmark=landmark,
        horizon=horizon,
        after=after,
        groups=groups,
        level=level,
        entry_groups=entry_groups,
    )
    return checks.calibration(_axes(fit, ax), table)


def roc(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    horizon: float | None = None,
    after: float | None = None,
    cutoffs: ArrayLike | None = None,
    entry_groups: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each cause's ROC curve from `Fit.roc`, with any `cutoffs` marked on it."""
    at = partial(
        fit.roc,
        visits,
        subjects,
        events=events,
        landmark=landmark,
        horizon=horizon,
        after=after,
        entry_groups=entry_groups,
    )
    marked = None if cutoffs is None else at(cutoffs=cutoffs)
    return checks.roc(_axes(fit, ax), at(), marked)


def marker_residuals(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    marker: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A marker's Pearson residuals over time, with their means in tenths. By default, the first."""
    place = _marker_place(fit, marker)
    table = fit.marker_residuals(visits, subjects, events=events)
    name = fit.model.parsed_markers[place].name
    if (table := table[table.marker == name]).empty:
        raise ModelError(f"These data have no value of '{name}'.")
    return checks.marker_residuals(_axes(fit, ax), table, clock_name(fit.model, of_visits=True))


def transformation(
    fit: Fit, *, marker: str | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """A marker's estimated transformation, with its band. By default, the first such marker's."""
    table = fit.transformation(marker, level=level)
    name = table.marker.iloc[0]
    return curves.transformation(_axes(fit, ax), table[table.marker == name], name)


def martingale_residuals(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    against: str | pd.Series[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each cause's mean martingale residual, with its 95% interval, in groups of subjects.

    Args:
        fit: A fit that converged.
        visits: As for `JointModel.fit`.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        against: What to group by: `"entry"`, a covariate or marker as it stood at entry, or a
            Series indexed by id. Subjects without a value are left out. By default, the first of
            entry, the markers and the covariates that varies.
        ax: The axes to draw on.
    """
    table = fit.martingale_residuals(visits, subjects, events=events)
    if not isinstance(against, pd.Series):
        against = views.at_entry(fit.model, cohort_of(fit, visits, subjects, events), against)
    return checks.martingale_residuals(_axes(fit, ax), of_processes(table, fit.model), against)


def cox_snell_residuals(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The Cox-Snell residuals' cumulative hazard, which should follow the diagonal."""
    table = fit.cox_snell_residuals(visits, subjects, events=events)
    return checks.cox_snell(_axes(fit, ax), table)


def selection(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    groups: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """How far entrants' random effects lie from the source's, by entry time, from `Fit.selection`.

    Lines are what the fit expects of those who reach entry, and dots are what their data show,
    with 95% intervals.
    """
    table = fit.selection(visits, subjects, events=events, groups=groups)
    return checks.selection(_axes(fit, ax), table)


def entry_survival(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Subjects' fitted chances of reaching entry, from `Fit.entry_survival`."""
    table = fit.entry_survival(visits, subjects, events=events)
    return checks.entry_survival(_axes(fit, ax), table)


def at_risk(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The number at risk over time, with entries and events, from `Fit.at_risk`."""
    table = fit.at_risk(visits, subjects, events=events)
    return curves.at_risk(axes(ax), table, clock_name(fit.model))


def manhattan(table: pd.DataFrame, *, threshold: float = 5e-8, ax: Axes | None = None) -> Axes:
    """The p-values of a table from `Fit.score_test`, along the genome or else in the table's order.

    A line marks the `threshold`, and the highest peaks beyond it are named.
    """
    drawn = axes(ax)
    if ax is None:
        cast("Figure", drawn.figure).set_figwidth(genome.WIDTH)
    return genome.manhattan(drawn, table, threshold)


def qq(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The p-values from `Fit.score_test` against uniform ones, with the inflation factor.

    The band holds each of as many independent, uniform p-values with a chance of 95%.
    """
    return genome.qq(axes(ax), table)
