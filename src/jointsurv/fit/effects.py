"""What a fit says of a population: its curves, contrasts between settings, and hazard ratios."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.errors import ModelError, listing
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.access import any_cohort, any_given, cohort_of, needs_events, usable
from jointsurv.prediction import baselines, curves, populations, terms, transformations
from jointsurv.prediction.curves import Curves
from jointsurv.prediction.landmarks import sorted_times
from jointsurv.prediction.populations import Population, Setting
from jointsurv.prediction.quantities import KINDS
from jointsurv.spec.latent import LATENT
from jointsurv.spec.no_event import require_events
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def checked_setting(fit: Fit, at: Setting | None, of_hazards: bool = False) -> Setting:
    spec = fit.model
    known = (spec.hazard_covariates if of_hazards else spec.covariates) + [LATENT] * bool(
        spec.classes
    )
    whose = "The hazards do" if of_hazards else "The model does"
    if not isinstance(at, Mapping | None):
        raise ModelError("at must be a dict of covariates' values.")
    if unknown := [name for name in at or () if name not in known]:
        others = f", only on: {listing(known)}" if known else ""
        raise ModelError(f"{whose} not depend on {listing(unknown)}{others}.")
    return at or {}


def curves_of(
    fit: Fit,
    what: str,
    times: ArrayLike,
    start: float | None,
    given: Collection[str],
    visits: Any,
    subjects: Any,
) -> Curves:
    """Over the subjects' values of every covariate but the `given` ones."""
    estimate = usable(fit, "a population's curves")
    if not isinstance(what, str) or what not in KINDS:
        raise ModelError(f"what must be one of {', '.join(KINDS)}, not {what!r}.")
    if what != "marker":
        require_events(fit.model, what.replace("_", " "))
    kind = KINDS[what]
    kind.parts(estimate)
    free = [name for name in kind.covariates(estimate) if name not in given]
    populations.require_constant(estimate, None, free)
    needed = list(dict.fromkeys([*kind.covariates(estimate), *fit.model.hazard_covariates]))
    if not free:
        cohort = populations.anyone(fit.model, needed)
    elif visits is not None or subjects is not None:
        unread = [name for name in needed if name not in free]
        cohort = populations.from_tables(estimate, visits, subjects, needed, [*given, *unread])
    elif fit.cohort is not None:
        cohort = fit.cohort
    else:
        raise ModelError(
            f"This fit holds no data. Pass subjects= to average over {listing(free)}, or give "
            "values with at=."
        )
    populations.require_constant(estimate, cohort, free)
    return Curves(estimate, Population.of(cohort, free), kind, sorted_times(times), start)


def cumulative_incidence(
    fit: Fit,
    times: ArrayLike,
    *,
    start: float | None = None,
    at: Setting | None = None,
    level: float | None = None,
    visits: Any = None,
    subjects: Any = None,
) -> pd.DataFrame:
    """A population's cumulative incidence: `time`, `cause`, `risk`, and event-free `survival`.

    It is the mean, over the subjects' covariates, of the risk for someone with those covariates
    who is event-free at `start` and whose markers are unknown.

    Args:
        times: On the model's clock, which under `"reset"` is the time since entry.
        start: By default, the origin.
        at: Covariate values to give everyone, which standardises the curve over the rest. It must
            set any covariate that changes during follow-up. `latent` sets the latent class.
        level: Adds the risk's `std_error`, and a pointwise band from `lower` to `upper`.
        visits: Needed only for covariates that `subjects` lacks. Markers are not read.
        subjects: Whose covariates to average over. By default, the fitted subjects. None are
            needed if `at` sets every covariate, or there is no covariate.
    """
    at = checked_setting(fit, at, of_hazards=True)
    with using_threads(fit.threads):
        found = curves_of(fit, "incidence", times, start, at, visits, subjects)
        return curves.incidence(found, at, level)


def mean_trajectory(
    fit: Fit,
    times: ArrayLike,
    *,
    at: Setting | None = None,
    level: float = 0.95,
    visits: Any = None,
    subjects: Any = None,
) -> pd.DataFrame:
    """Each marker's mean in the source population, as if no event cut a trajectory short.

    It averages over the random effects and the subjects' covariates, on the scale of the formula's
    response. Returns `time`, `marker`, `mean`, `std_error`, and a pointwise band from `lower` to
    `upper`. Arguments are those of `cumulative_incidence`.
    """
    at = checked_setting(fit, at)
    with using_threads(fit.threads):
        found = curves_of(fit, "marker", times, None, at, visits, subjects)
        return curves.trajectories(found, at, level)


def settings_between(fit: Fit, between: Any, at: Setting | None) -> tuple[Setting, Setting]:
    pairs = between if isinstance(between, Mapping) else {}
    if not pairs or any(np.shape(pair) != (2,) for pair in pairs.values()):
        raise ModelError('between must give two values for a covariate, as in {"trt": [0, 1]}.')
    checked_setting(fit, pairs)
    at = checked_setting(fit, at)
    if twice := [name for name in pairs if name in at]:
        raise ModelError(f"between and at both set {listing(twice)}.")
    first, second = (
        {**at, **dict(zip(pairs, row, strict=True))} for row in zip(*pairs.values(), strict=True)
    )
    return first, second


def contrast(
    fit: Fit,
    what: Literal[
        "incidence", "time_lost", "marker", "log_hazard", "state", "time_in_state", "recurrences"
    ],
    times: ArrayLike,
    *,
    between: Mapping[str, Sequence[Any]],
    at: Setting | None = None,
    level: float = 0.95,
    start: float | None = None,
    visits: Any = None,
    subjects: Any = None,
) -> pd.DataFrame:
    """What changes if everyone has a second setting of some covariates in place of a first.

    Each is a total effect: a covariate acts through the markers as well as directly.

    Args:
        what: `"incidence"`; `"time_lost"` to each cause, which is the area under its incidence;
            each `"marker"`'s mean; the `"log_hazard"` of the same subject, for every process; the
            share in each `"state"`; the `"time_in_state"`; or the mean `"recurrences"`. In a
            multistate model the first two are of the first transition.
        times: On the model's clock.
        between: The first and the second value of one or more covariates: `{"trt": [0, 1]}`.
        at: Values of other covariates to give everyone. The rest are averaged over.
        level: The intervals' coverage.
        start: When everyone is event-free, and counting begins. By default, the origin.
        visits: As for `cumulative_incidence`.
        subjects: As for `cumulative_incidence`.

    Returns:
        A row for each `time` and `part`, which is a process, state or marker, with the second less
        the first as the `estimate`, and its `std_error`, `lower`, `upper` and `p_value`.
    """
    first, second = settings_between(fit, between, at)
    with using_threads(fit.threads):
        found = curves_of(fit, what, times, start, first, visits, subjects)
        return curves.contrast(found, first, second, level)


@needs_events
def hazard_ratios(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    per: terms.Units = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The hazard ratio of each estimated term of each cause, with the other terms held.

    Args:
        visits: As for `JointModel.fit`. Only standard deviations need data.
        subjects: As for `JointModel.fit`.
        events: As for `JointModel.fit`.
        per: `"sd"`, for a standard deviation of every term but the indicators; or a number of units
            or `"sd"` for some terms, as in `{"age": 10, "value(bili)": "sd"}`. A standard
            deviation is among the subjects at entry, and a marker's is that of its true value.
        level: The intervals' coverage.

    Returns:
        `cause`, `term`, the units that the ratio is `per`, whether those are an sd (`per_sd`), and
        the `hazard_ratio` with its `lower`, `upper` and `p_value`.
    """
    estimate = usable(fit, "hazard ratios")
    with using_threads(fit.threads):
        cohort = cohort_of(fit, visits, subjects, events) if terms.needs_data(per) else None
        return terms.hazard_ratios(estimate, cohort, per, level)


@needs_events
def baseline_hazards(
    fit: Fit,
    visits: Any = None,
    subjects: Any = None,
    *,
    events: Any = None,
    times: ArrayLike | None = None,
    level: float = 0.95,
    typical: bool = False,
) -> pd.DataFrame:
    """Each cause's hazard with every covariate, marker and random effect at zero, or as is typical.

    Returns `cause`, `stratum` (empty without strata), `time`, `hazard`, a pointwise band from
    `lower` to `upper`, and whether the time is `extrapolated`: before the earliest entry or after
    the last exit.

    Args:
        visits: With `typical`: as for `JointModel.fit`.
        subjects: With `typical`: as for `JointModel.fit`.
        events: With `typical`: as for `JointModel.fit`.
        times: On the model's clock, after the origin. By default, 200 up to the last exit.
        level: Of the band.
        typical: Hold each term at its mean among the subjects, halfway through their follow-up.
            With no data, hold it at about its mean among the cause's events.
    """
    estimate = usable(fit, "baseline hazards")
    z = critical_value(level, estimate.cluster_df)
    if not typical and any_given(visits, subjects, events):
        raise ModelError("Baseline hazards read data only with typical=True.")
    grid = None if times is None else sorted_times(times)
    with using_threads(fit.threads):
        return baselines.hazards(
            estimate, grid, z, typical, any_cohort(fit, visits, subjects, events)
        )


def transformation(
    fit: Fit, marker: str | None = None, *, values: ArrayLike | None = None, level: float = 0.95
) -> pd.DataFrame:
    """The function that takes a `"transformed"` marker's scores to the scale of its trajectory.

    Columns are `marker`, `value`, and `latent` with its `std_error`, `lower` and `upper`. By
    default it is of every such marker, at values from its lowest score to its highest.
    """
    estimate = usable(fit, "a transformation")
    markers = [m for m in transformations.transformed(estimate) if marker in (None, m.name)]
    if not markers:
        named = "" if marker is None else f" '{marker}'"
        raise ModelError(f'This model has no marker{named} of the family "transformed".')
    scores = None if values is None else np.ravel(np.asarray(values, dtype=float))
    if scores is not None and not np.isfinite(scores).all():
        raise ModelError("values must be finite numbers.")
    tables = [transformations.curve(estimate, each, scores, level) for each in markers]
    return pd.concat(tables, ignore_index=True)
