"""What a fit predicts of event histories: states and recurrences, for people and populations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.fit.access import needs_events, require_fitted_causes, usable
from jointsurv.fit.effects import checked_setting, curves_of
from jointsurv.fit.predictions import for_intervals, tidy
from jointsurv.prediction import curves, histories, landmarks, states
from jointsurv.prediction.landmarks import Landmark
from jointsurv.prediction.populations import Setting
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def _predicted(
    fit: Fit,
    measure: states.Measure,
    data: tuple[Any, Any, Any],
    when: tuple[Landmark, ArrayLike | None, ArrayLike | None],
    intervals: tuple[float | None, int, int | None],
) -> pd.DataFrame:
    estimate = usable(fit, "predictions")
    parts = states.parts(estimate, measure)
    sampled, quantiles = for_intervals(estimate, *intervals)
    landmark, times, after = when
    with using_threads(fit.threads):
        known = histories.known_history(fit.model, fit.reading, *data, landmark)
        require_fitted_causes(fit, known.cohort)
        at_landmarks = known.event_free
        grid = landmarks.time_grid(at_landmarks, times, after)
        horizons = landmarks.horizons(at_landmarks, grid)
        found = states.futures(estimate, measure, known.cohort, horizons, sampled, quantiles)
    part, value = states.COLUMNS[measure]
    return tidy(known.cohort, grid, part, parts, found, [value, "lower", "upper"])


@needs_events
def predict_states(
    fit: Fit,
    visits: Any,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    times: ArrayLike | None = None,
    after: ArrayLike | None = None,
    level: float | None = None,
    draws: int = 200,
    seed: int | None = 0,
) -> pd.DataFrame:
    """The chance of being in each state at each time, given each history up to the landmark.

    A history is the markers, recurrences and transitions, with the time in the present state and
    any interval-censored transition that may have come unseen. The tables are taken to hold all
    that happened by the landmark, and nothing later is read. With plain causes the states are
    `"event-free"` and the causes.

    Arguments are those of `predict_risk`. Returns `id`, `time`, `state` and `probability`, and
    with `level`, `lower` and `upper`.
    """
    data = (visits, subjects, events)
    return _predicted(fit, "chances", data, (landmark, times, after), (level, draws, seed))


@needs_events
def predict_recurrences(
    fit: Fit,
    visits: Any,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    times: ArrayLike | None = None,
    after: ArrayLike | None = None,
    level: float | None = None,
    draws: int = 200,
    seed: int | None = 0,
) -> pd.DataFrame:
    """The expected number of each recurrent event between the landmark and each time.

    None is counted after an event that nothing can follow, such as death. Histories are read as
    by `predict_states`, and arguments are those of `predict_risk`. Returns `id`, `time`, `process`
    and `expected`, and with `level`, that mean's `lower` and `upper`.
    """
    data = (visits, subjects, events)
    return _predicted(fit, "recurrences", data, (landmark, times, after), (level, draws, seed))


@needs_events
def state_occupancy(
    fit: Fit,
    times: ArrayLike,
    *,
    start: float | None = None,
    at: Setting | None = None,
    level: float | None = None,
    visits: Any = None,
    subjects: Any = None,
) -> pd.DataFrame:
    """A population's share in each state: `time`, `state` and `probability`.

    Everyone is in the first state at `start`, and has never left it. Arguments, and the columns
    that `level` adds, are those of `cumulative_incidence`.
    """
    at = checked_setting(fit, at, of_hazards=True)
    with using_threads(fit.threads):
        found = curves_of(fit, "state", times, start, at, visits, subjects)
        return curves.futures(found, "chances", at, level)


@needs_events
def mean_recurrences(
    fit: Fit,
    times: ArrayLike,
    *,
    start: float | None = None,
    at: Setting | None = None,
    level: float | None = None,
    visits: Any = None,
    subjects: Any = None,
) -> pd.DataFrame:
    """A population's mean number of each recurrent event: `time`, `process` and `expected`.

    They are counted from `start`, as if everyone entered then, and stop at death. Arguments, and
    the columns that `level` adds, are those of `cumulative_incidence`.
    """
    at = checked_setting(fit, at, of_hazards=True)
    with using_threads(fit.threads):
        found = curves_of(fit, "recurrences", times, start, at, visits, subjects)
        return curves.futures(found, "recurrences", at, level)
