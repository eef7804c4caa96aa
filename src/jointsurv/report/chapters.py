"""Which figures and tables the report shows, and what it says of each."""

from functools import partial

import numpy as np
import pandas as pd

from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.design.unseen import unseen_causes
from jointsurv.diagnostics import entry, residuals, risk_sets
from jointsurv.diagnostics.event_check import observed_and_expected
from jointsurv.diagnostics.incidence_check import fitted_and_observed
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import critical_value
from jointsurv.prediction import baselines, terms, transformations
from jointsurv.prediction.curves import Curves
from jointsurv.prediction.populations import Population
from jointsurv.prediction.quantities import KINDS
from jointsurv.report import checks, classes, curves, forest, futures, views
from jointsurv.report.canvas import cause_title, clock_name, of_processes
from jointsurv.report.page import Chapter, Figure
from jointsurv.report.summary import Section

_MOST_AVERAGED = 1_000  # Patterns of covariates, for a curve.


def _hazards(estimate: Estimate, cohort: Cohort, level: float) -> Chapter:
    figures = []
    if len(ratios := terms.hazard_ratios(estimate, cohort, "sd", level)):
        caption = (
            "Each is with the other terms held: for an indicator, or else for one standard "
            "deviation among the subjects at entry."
        )
        draw = partial(forest.forest, table=of_processes(ratios, estimate.layout.spec), level=level)
        figures.append(Figure("Hazard ratios", caption, draw, max(forest.height(ratios), 4)))
    caption = (
        "The hazard with every covariate and marker held at its mean among the subjects, with a "
        f"pointwise {100 * level:g}% band."
    )
    table = baselines.hazards(
        estimate, None, critical_value(level, estimate.cluster_df), True, cohort
    )
    clock = clock_name(estimate.layout.spec)
    draw = partial(
        curves.baselines,
        table=of_processes(table, estimate.layout.spec),
        clock=clock,
        name="Hazard at typical values",
    )
    return Chapter("Hazards", [*figures, Figure("Baseline hazards", caption, draw)])


def _classes(estimate: Estimate, cohort: Cohort, level: float) -> Chapter:
    """A population's curve cannot follow a covariate that changes, so it is then left out."""
    clock = clock_name(estimate.layout.spec)
    caption = (
        f"With everyone put in each class in turn, and pointwise {100 * level:g}% bands. The "
        "legend has the classes' shares of the source population."
    )

    def by_class(what: str) -> pd.DataFrame | None:
        names = KINDS[what].covariates(estimate)
        if estimate.census.changing.keys() & set(names):
            return None
        population = Population.of(cohort, names).sample(_MOST_AVERAGED)
        times = classes.followed_times(estimate)
        return classes.by_class(Curves(estimate, population, KINDS[what], times, None), level)

    chapter = Chapter("Latent classes")
    if estimate.layout.markers and (table := by_class("marker")) is not None:
        for name, rows in table.groupby("marker", sort=False):
            draw = partial(classes.trajectories, table=rows, clock=clock, name=str(name))
            chapter.figures.append(Figure(f"Mean {name} by class", caption, draw))
    if estimate.layout.causes and (table := by_class("incidence")) is not None:
        draw = partial(classes.incidence, table=table, clock=clock)
        chapter.figures.append(Figure("Incidence by class", caption, draw))
    return chapter


def _at_risk(estimate: Estimate, cohort: Cohort) -> Figure:
    table = risk_sets.flow(cohort, None)
    draw = partial(curves.at_risk, table=table, clock=clock_name(estimate.layout.spec))
    return Figure("At risk", "The hazards are known only where enough are at risk.", draw)


def _selection_table(table: pd.DataFrame) -> Section:
    cells = [f"{mean:#.3g} ({sd:#.3g})" for mean, sd in zip(table["mean"], table.sd, strict=True)]
    shown = pd.DataFrame(np.reshape(cells, (-1, 3)), table.effect.unique(), entry.DISTRIBUTIONS)
    return Section("Random effects: mean (standard deviation)", shown)


def _extrapolation_table(table: pd.DataFrame) -> Section:
    columns = {
        "origin to entry": table.hazard_to_entry.map("{:#.3g}".format),
        f"before the earliest entry ({table.before.iloc[0]:.4g})": table.extrapolated.map(
            "{:#.3g}".format
        ),
        "share extrapolated": table.share.map("{:.0%}".format),
    }
    shown = pd.DataFrame(columns).set_axis(table.cause.map(cause_title))
    return Section("Entrants' mean cumulative hazard", shown)


def _entry(estimate: Estimate, cohort: Cohort, at_risk: Figure) -> Chapter:
    chapter = Chapter("Delayed entry", [at_risk])
    caption = (
        "The chance that someone in the source population with a subject's covariates reaches "
        "that subject's entry event-free."
    )
    draw = partial(checks.entry_survival, table=entry.survival(estimate, cohort))
    chapter.figures.append(Figure("Survival to entry", caption, draw))
    if estimate.layout.effects.random:
        overall, by_entry = entry.selection(estimate, cohort, 1, 10)
        caption = (
            "Lines are the shift that the fit expects in those who reach entry. Dots are what "
            "their data show, with 95% intervals that should usually cross the lines."
        )
        draw = partial(checks.selection, table=by_entry)
        chapter.figures.append(Figure("Selection at entry", caption, draw))
        chapter.tables.append(_selection_table(overall))
    if estimate.layout.encoding.first_entry > 0:
        chapter.tables.append(
            _extrapolation_table(entry.extrapolation(estimate, split(cohort), None))
        )
    return chapter


def _first_events(estimate: Estimate, cohort: Cohort, level: float) -> list[Figure]:
    spec = estimate.layout.spec
    z = critical_value(level, estimate.cluster_df)
    incidence = fitted_and_observed(estimate, cohort, None, None, z)
    return [
        Figure(
            "Cumulative incidence",
            f"Each fitted curve should stay mostly inside the pointwise {100 * level:g}% band of "
            "the estimate that uses no model.",
            partial(curves.incidence_check, table=incidence, clock=clock_name(spec)),
        ),
        Figure(
            "Cox-Snell residuals",
            "For any event, given what is known at entry. The steps should follow the diagonal.",
            partial(checks.cox_snell, table=residuals.cox_snell(estimate, cohort)),
        ),
    ]


def _event_checks(estimate: Estimate, cohort: Cohort, level: float) -> list[Figure]:
    """One for each kind of clock, where there is more to a history than an exact first event."""
    spec = estimate.layout.spec
    if not spec.histories:
        return []
    table = observed_and_expected(estimate, cohort, 8, critical_value(level, estimate.cluster_df))
    caption = (
        f"Each {100 * level:g}% interval should usually cover 1. A trend suggests another baseline."
    )
    titles = {"common": "Expected events", "reset": "Expected events, on clocks that reset"}
    return [
        Figure(
            titles[str(clock)],
            caption,
            partial(futures.event_check, table=of_processes(rows, spec), clock=clock_name(spec)),
        )
        for clock, rows in table.groupby("clock")
    ]


def _marker_checks(estimate: Estimate, cohort: Cohort, level: float) -> list[Figure]:
    if not estimate.layout.markers:
        return []
    figures = []
    caption = "A trend in the means suggests that the trajectory needs another shape."
    clock = clock_name(estimate.layout.spec, of_visits=True)
    for name, rows in residuals.markers(estimate, cohort).groupby("marker", sort=False):
        draw = partial(checks.marker_residuals, table=rows, clock=clock)
        figures.append(Figure(f"Residuals of {name}", caption, draw))
    caption = "Where it is steep, one point of the score is a large change in what it measures."
    for marker in transformations.transformed(estimate):
        table = transformations.curve(estimate, marker, None, level)
        draw = partial(curves.transformation, table=table, name=marker.name)
        figures.append(Figure(f"Transformation of {marker.name}", caption, draw))
    return figures


def _checks(estimate: Estimate, cohort: Cohort, level: float) -> Chapter:
    spec = estimate.layout.spec
    is_timed = estimate.layout.causes and not unseen_causes(estimate.layout)
    figures = [
        *(_first_events(estimate, cohort, level) if is_timed else ()),
        *_event_checks(estimate, cohort, level),
        Figure(
            "Martingale residuals",
            "Events less their expected number, for each subject. Each group's 95% interval "
            "should usually cover zero.",
            partial(
                checks.martingale_residuals,
                table=of_processes(residuals.martingale(estimate, cohort), spec),
                against=views.at_entry(spec, cohort, None),
            ),
        ),
    ]
    return Chapter("Checks of the fit", figures + _marker_checks(estimate, cohort, level))


def _of_markers(estimate: Estimate, cohort: Cohort, level: float) -> list[Chapter]:
    found = [_classes(estimate, cohort, level)] if estimate.classes else []
    found.append(Chapter("Checks of the fit", _marker_checks(estimate, cohort, level)))
    return [chapter for chapter in found if chapter.figures]


def chapters(estimate: Estimate, cohort: Cohort, level: float) -> list[Chapter]:
    """For a fit that did not converge, only what the data alone show."""
    if not estimate.layout.spec.has_events:
        return [] if estimate.failure else _of_markers(estimate, cohort, level)
    follow_up = Chapter("Follow-up", [_at_risk(estimate, cohort)])
    if estimate.failure:
        return [follow_up]
    delayed = estimate.layout.causes and np.any(cohort.entry > cohort.origin)
    middle = _entry(estimate, cohort, follow_up.figures[0]) if delayed else follow_up
    found = [_hazards(estimate, cohort, level), middle, _checks(estimate, cohort, level)]
    if estimate.classes and (by_class := _classes(estimate, cohort, level)).figures:
        found.insert(0, by_class)
    return found
