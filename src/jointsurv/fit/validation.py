"""How well a fit predicts."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.errors import ModelError
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.access import exactly_timed, examining, needs_events, require_count
from jointsurv.prediction.landmarks import Landmark, sorted_times
from jointsurv.validation import tables
from jointsurv.validation.folds import Folds
from jointsurv.validation.schedules import schedules
from jointsurv.validation.windows import Predict, Window, predicted_risks, require_followed, windows

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def checked_windows(
    fit: Fit,
    visits: Any,
    subjects: Any,
    events: Any,
    when: tuple[Landmark, ArrayLike | None, ArrayLike | None],
    entry_groups: int | None,
    folds: int | None = None,
    seed: int | None = None,
    single: bool = False,
) -> list[Window]:
    """For a landmark, a horizon and an `after`. At least one of them can be scored."""
    estimate = exactly_timed(fit, "measures of accuracy")
    if entry_groups is not None:
        require_count(entry_groups, 1, "entry_groups")
    with examining(fit, visits, subjects, events) as cohort:
        planned = schedules(fit.model, cohort, visits if subjects is None else subjects, *when)
        if single and sum(len(schedule.keys) for schedule in planned) > 1:
            raise ModelError("This takes one landmark and one horizon.")
        predict: Predict = partial(predicted_risks, estimate)
        if folds is not None:
            require_count(folds, 2, "folds")
            require_count(seed or 0, 0, "seed")
            predict = Folds(estimate, cohort, folds, seed).predict
        found = [
            w for each in planned for w in windows(estimate, cohort, each, predict, entry_groups)
        ]
    require_followed(found)
    return found


@needs_events
def accuracy(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    horizon: ArrayLike | None = None,
    after: ArrayLike | None = None,
    level: float = 0.95,
    entry_groups: int | None = None,
) -> pd.DataFrame:
    """Each cause's AUC and Brier score, for those at risk at a landmark.

    Subjects are at risk if they have entered by the landmark and are event-free after it. A
    case has the cause by the horizon, or on it. All others are controls, including those with
    another cause. On the fitted data the scores are optimistic: see `cross_validate`. In a
    multistate model the causes are the ways out of the first state.

    Args:
        visits: As for `JointModel.fit`. By default, the fitted data.
        subjects: As for `JointModel.fit`, with exits and statuses.
        events: As for `JointModel.fit`.
        landmark: One or more times on the model's clock, which under `"reset"` is the time
            since entry. Or each subject's own, as for `predict_risk`: a Series or dict by id, a
            column, or an expression such as `"entry + 2"`.
        horizon: One or more times on that clock. Each is paired with every earlier landmark.
        after: In place of `horizon`: how long after each landmark.
        level: The intervals' coverage.
        entry_groups: Censoring is estimated within at most this many groups of entry times. By
            default it grows with the risk set. With 1, censoring must not depend on entry.

    Returns:
        A row for each `landmark`, `horizon`, `cause` and `measure`, which is `"auc"`, `"brier"`
        or `"null_brier"`: the score of giving everyone the same risk. Each has an `estimate`,
        `std_error`, `lower` and `upper`, and counts of those at risk (`n`), of `cases`, and of
        those `censored` before the horizon. Where a value is missing, `note` says why. With own
        landmarks, `after` is a column if it was given, in place of `horizon`.

    Raises:
        DataError: If no landmark has anyone at risk and followed to one of its horizons.
    """
    critical_value(level)
    found = checked_windows(fit, visits, subjects, events, (landmark, horizon, after), entry_groups)
    return tables.accuracy(found, fit.causes, level)


@needs_events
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
) -> pd.DataFrame:
    """Predicted against observed risk, in groups of rising predicted risk.

    Other arguments are those of `accuracy`, for one landmark and one horizon.

    Args:
        groups: How many groups of equal weight to make. Ties can leave fewer.

    Returns:
        A row for each `cause` and `group`, counted from 1, with its size `n`, its mean
        `predicted` risk, and its `observed` risk between `lower` and `upper`. The last three
        are missing for a group whose follow-up ends in censoring before the horizon.

    Raises:
        DataError: If nobody is at risk at the landmark, or followed to the horizon.
    """
    critical_value(level)
    require_count(groups, 1, "groups")
    when = (landmark, horizon, after)
    (window,) = checked_windows(fit, visits, subjects, events, when, entry_groups, single=True)
    return tables.calibration(window, fit.causes, groups, level)


@needs_events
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
    level: float = 0.95,
    entry_groups: int | None = None,
) -> pd.DataFrame:
    """How well each cause is foretold by calling a risk at or above a cut-off positive.

    Cases, controls and other arguments are those of `accuracy`, for one landmark and one horizon.

    Args:
        cutoffs: Risks, between 0 and 1. By default, every predicted risk: the whole ROC curve.

    Returns:
        A row for each `cause` and `cutoff`, with the `sensitivity`, the `specificity`, and the
        positive and negative predictive values, `ppv` and `npv`. At stated cut-offs each has an
        interval, such as `ppv_lower` to `ppv_upper`. A share of nobody is missing.
    """
    critical_value(level)
    chosen = None if cutoffs is None else sorted_times(cutoffs, "cutoffs")
    if chosen is not None and not 0 <= chosen[0] <= chosen[-1] <= 1:
        raise ModelError("cutoffs are risks, so they must lie between 0 and 1.")
    when = (landmark, horizon, after)
    (window,) = checked_windows(fit, visits, subjects, events, when, entry_groups, single=True)
    return tables.roc(window, fit.causes, chosen, level)


@needs_events
def cross_validate(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    landmark: Landmark,
    horizon: ArrayLike | None = None,
    after: ArrayLike | None = None,
    folds: int = 5,
    seed: int | None = 0,
    level: float = 0.95,
    entry_groups: int | None = None,
) -> pd.DataFrame:
    """The table of `accuracy`, with each subject predicted by a fit to the other folds.

    Refits keep this fit's knots, levels and held parameters. Other arguments are `accuracy`'s.

    Args:
        folds: How many parts to deal the subjects into. A cluster stays in one part.
        seed: The seed of the deal.

    Raises:
        ModelError: If a refit fails or does not converge.
    """
    critical_value(level)
    require_count(folds, 2, "folds")
    found = checked_windows(
        fit, visits, subjects, events, (landmark, horizon, after), entry_groups, folds, seed
    )
    return tables.accuracy(found, fit.causes, level)
