"""What a fit predicts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.known import require_unmoved
from jointsurv.data.moving import refuse_held_flat
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.access import cohort_of, needs_events, require_count, usable
from jointsurv.prediction import forecasts, histories, landmarks, posterior, risk
from jointsurv.prediction.draws import parameter_draws
from jointsurv.prediction.landmarks import Landmark
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def tidy(
    known: Cohort,
    grid: Floats,
    name: str,
    labels: Sequence[str],
    values: Floats,
    columns: Sequence[str],
) -> pd.DataFrame:
    """`values` is subjects by times by labels by columns."""
    count, n_times, n_labels = values.shape[:3]
    keys = {
        "id": known.ids.repeat(n_times * n_labels),
        "time": grid.repeat(n_labels),
        name: pd.Index(labels)[np.tile(np.arange(n_labels), count * n_times)],
    }
    found = {column: values[..., k].ravel() for k, column in enumerate(columns[: values.shape[3]])}
    return pd.DataFrame(keys | found, copy=False)


def for_intervals(
    estimate: Estimate, level: float | None, draws: int, seed: int | None
) -> tuple[Floats | None, Floats | None]:
    """Parameter vectors, and the quantiles to keep of what they give."""
    if level is None:
        return None, None
    critical_value(level)
    require_count(draws, 2, "draws")
    require_count(seed or 0, 0, "seed")
    return parameter_draws(estimate, draws, seed, level), np.array([1 - level, 1 + level]) / 2


def _risks(
    fit: Fit,
    data: tuple[Any, Any, Any],
    landmark: Landmark,
    times: ArrayLike | None,
    after: ArrayLike | None,
    level: float | None,
    draws: int,
    seed: int | None,
) -> tuple[Cohort, Floats, Floats]:
    estimate = usable(fit, "predictions")
    sampled, quantiles = for_intervals(estimate, level, draws, seed)
    with using_threads(fit.threads):
        supposed = histories.supposed_history(fit.model, fit.reading, *data, landmark)
        known = require_unmoved(fit.model, supposed)
        grid = landmarks.time_grid(known, times, after)
        horizons = landmarks.horizons(known, grid)
        return known, grid, risk.risks(estimate, known, horizons, sampled, quantiles)


@needs_events
def predict_risk(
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
    """The chance of each cause by each time, for someone event-free at the landmark.

    Only rows up to the landmark are read, and subjects need no exit or status. A covariate that
    changes keeps its value at the landmark. Past recurrences inform the risk. In a multistate
    model the causes are the ways out of the first state, and anyone who has left it is refused:
    see `predict_states`. Returns `id`, `time`, `cause` and `risk`, and with `level`, `lower` and
    `upper`.

    Args:
        visits: As for `JointModel.fit`. None if there are none.
        subjects: Whom to predict for. Other people's visits are passed over, unless all are.
        events: As for `JointModel.fit`. Other people's are passed over.
        landmark: A number, a Series or dict by id, a column of `subjects`, or an expression in
            those, such as `"entry + 2"`.
        times: When to predict for, on the clock of entry and exit.
        after: In place of `times`: how long after each subject's landmark.
        level: For intervals that reflect the uncertainty in the parameters, such as 0.95.
        draws: How many parameter vectors those intervals are made from.
        seed: The seed of those draws.
    """
    data = (visits, subjects, events)
    known, grid, found = _risks(fit, data, landmark, times, after, level, draws, seed)
    return tidy(known, grid, "cause", fit.causes, found[:, :, :-1], ["risk", "lower", "upper"])


@needs_events
def predict_survival(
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
    """The chance of staying event-free, which with every cause's risk sums to 1.

    Arguments are those of `predict_risk`. Returns `id`, `time` and `survival`, and with
    `level`, `lower` and `upper`.
    """
    data = (visits, subjects, events)
    known, grid, found = _risks(fit, data, landmark, times, after, level, draws, seed)
    return tidy(known, grid, "cause", [""], found[:, :, -1:], ["survival", "lower", "upper"]).drop(
        columns="cause"
    )


def predict_markers(
    fit: Fit,
    visits: Any,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    times: ArrayLike | None = None,
    after: ArrayLike | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Each marker's expected value at each time, given what is known at the landmark.

    Values are on the scale of the formula's response, at an offset of zero. An ordinal marker's
    levels count from 0 if they are not numbers. `lower` and `upper` bound the subject's true
    `mean`, and `observed_lower` and `observed_upper` bound a new measurement. `link_mean` and
    `link_sd` describe the trajectory on the link scale. Times may precede the landmark.
    """
    estimate = usable(fit, "predictions")
    critical_value(level)
    if not estimate.layout.markers:
        raise ModelError("This model has no markers.")
    refuse_held_flat(estimate.census.moving, fit.model.marker_covariates, fit.model.time)
    with using_threads(fit.threads):
        supposed = histories.supposed_history(
            fit.model, fit.reading, visits, subjects, events, landmark
        )
        grid = landmarks.time_grid(supposed.event_free, times, after)
        known = supposed.cohort
        found = forecasts.forecasts(estimate, known, grid - known.shift[:, None], level)
    names = [marker.name for marker in estimate.layout.markers]
    return tidy(known, grid, "marker", names, np.swapaxes(found, 1, 2), forecasts.COLUMNS)


def subjects_posterior(
    fit: Fit, visits: Any, subjects: Any, events: Any, landmark: Landmark, given: posterior.Given
) -> tuple[Cohort, Floats]:
    estimate = usable(fit, "random effects")
    if given not in ("data", "entry") or (given == "entry" and landmark is not None):
        raise ModelError('given must be "data", or "entry" with no landmark.')
    with using_threads(fit.threads):
        if landmark is None:
            cohort = cohort_of(fit, visits, subjects, events)
        else:
            data = (visits, subjects, events)
            cohort = histories.supposed_history(fit.model, fit.reading, *data, landmark).cohort
        return cohort, posterior.random_effects(estimate, cohort, given)


def random_effects(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark = None,
    given: posterior.Given = "data",
) -> pd.DataFrame:
    """Each subject's random effects: `id`, `effect`, and their posterior `mean` and `sd`.

    They are conditional on all of a subject's data, or on what is known at a `landmark`. With
    `given="entry"` they are conditional only on survival to entry: the entrant distribution.
    """
    cohort, found = subjects_posterior(fit, visits, subjects, events, landmark, given)
    names = fit.estimate.layout.random_names
    mean, sd = np.hsplit(found[:, : 2 * len(names)], 2)
    keys = {"id": cohort.ids.repeat(len(names)), "effect": names * len(cohort)}
    return pd.DataFrame(keys | {"mean": mean.ravel(), "sd": sd.ravel()})


def mass_point_weights(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark = None,
    given: posterior.Given = "data",
) -> pd.DataFrame:
    """Each subject's chance of being at each mass point: `id`, `point`, `weight`.

    Arguments are those of `random_effects`, so `given="entry"` gives the entrant weights.
    """
    if not (count := fit.model.n_mass_points):
        raise ModelError("This model has no mass points.")
    cohort, found = subjects_posterior(fit, visits, subjects, events, landmark, given)
    keys = {"id": cohort.ids.repeat(count), "point": np.tile(np.arange(count), len(cohort))}
    return pd.DataFrame(keys | {"weight": found[:, -count:].ravel()})
