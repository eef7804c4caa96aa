"""Model-free estimates under left truncation. A subject is at risk on (entry, exit]."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, even_times, group_sums
from jointsurv.data.cohort import CENSORED, Cohort


def _weight_before(times: Floats, values: Floats, weights: Floats) -> Floats:
    order = np.argsort(values)
    return np.asarray(
        np.append(0, np.cumsum(weights[order]))[np.searchsorted(values[order], times)]
    )


def at_risk(times: Floats, entry: Floats, exit: Floats, weights: Floats | None = None) -> Floats:
    """The number at risk at each time, or their weight."""
    weights = np.ones(len(entry)) if weights is None else weights
    return _weight_before(times, entry, weights) - _weight_before(times, exit, weights)


def flow(cohort: Cohort, times: Floats | None) -> pd.DataFrame:
    """Who is at risk at each time, and how many have entered and left by then."""

    def so_far(values: Floats) -> Ints:
        return np.searchsorted(np.sort(values), grid, side="right")

    grid = even_times(cohort.origin, cohort.exit.max(), 100) if times is None else times
    censored = cohort.cause == CENSORED
    return pd.DataFrame(
        {
            "time": grid,
            "at_risk": at_risk(grid, cohort.entry, cohort.exit).astype(np.int64),
            "entered": so_far(cohort.entry),
            "events": so_far(cohort.exit[~censored]),
            "censored": so_far(cohort.exit[censored]),
        }
    )


def stretches(entry: Floats, exit: Floats) -> tuple[Floats, Floats]:
    """The times at which the risk set changes, and its size between each and the next."""
    changes = np.unique(np.append(entry, exit))
    return changes, at_risk(changes[1:], entry, exit)


def well_filled(entry: Floats, exit: Floats, subjects: int) -> tuple[float, float]:
    """The first and last times with enough at risk that no one event sways an estimate."""
    changes, sizes = stretches(entry, exit)
    enough = np.flatnonzero(sizes >= min(max(10, np.sqrt(subjects)), sizes.max()))
    return float(changes[enough[0]]), float(changes[enough[-1] + 1])


def nelson_aalen(times: Floats, event: Mask, weights: Floats) -> Floats:
    """The cumulative hazard at each of some right-censored times."""
    distinct, place = np.unique(times, return_inverse=True)
    remaining = np.cumsum(group_sums(place, weights, len(distinct))[::-1])[::-1]
    return np.cumsum(group_sums(place, weights * event, len(distinct)) / remaining)[place]


def _running(steps: Floats) -> Floats:
    """Sums over none of the steps, the first, the first two, and so on."""
    return np.append(0, np.cumsum(steps))


def aalen_johansen(
    cohort: Cohort, causes: Sequence[str], start: float, times: Floats, repeats: bool = False
) -> tuple[Floats, Floats]:
    """Incidence among those event-free at `start`, and its standard error: times by causes.

    The error is the infinitesimal jackknife's, which holds with sampling weights and clusters.
    With `repeats`, a weight is instead a number of independent subjects.
    """
    weights = cohort.case_weights
    event = (cohort.cause != CENSORED) & (cohort.exit > start)
    steps = np.unique(cohort.exit[event])
    first, last, upto = (
        np.searchsorted(steps, v, side="right") for v in (cohort.entry, cohort.exit, times)
    )

    def at_steps(who: Mask) -> Floats:
        return group_sums(last[who] - 1, weights[who], len(steps))

    size = at_risk(steps, cohort.entry, cohort.exit, weights)
    hazard = np.minimum(at_steps(event) / size, 1)
    before = np.cumprod(np.append(1, 1 - hazard))[:-1]
    # Where all at risk have an event, no incidence follows for that step to act on.
    per_survivor = np.divide(
        1 / size, 1 - hazard, out=np.zeros(len(steps)), where=hazard < 1 - 1e-9
    )
    cluster = None if cohort.clusters is None else cohort.clusters.factorize()[0]
    scale = np.sqrt(weights) if repeats else weights
    risks, errors = np.empty((2, len(times), len(causes)))
    for k, cause in enumerate(causes):
        had = event & cohort.had(cause)
        own = at_steps(had) / size
        incidence = _running(before * own)
        # A subject's influence on F(t) is a - F(t) b: each is a jump at an event, less a sum over
        # the steps at which they were at risk.
        direct = before / size
        indirect = incidence[1:] * per_survivor
        sum_a = _running(direct * own + indirect * hazard)
        sum_b = _running(per_survivor * hazard)
        jump_a = had * np.append(0, direct)[last] + event * np.append(0, indirect)[last]
        jump_b = event * np.append(0, per_survivor)[last]
        a_in, b_in = sum_a[first], sum_b[first]
        a_out, b_out = jump_a - sum_a[last], jump_b - sum_b[last]
        for row, step in enumerate(upto):
            risks[row, k] = value = incidence[step]
            rest = np.where(last <= step, a_out - value * b_out, value * sum_b[step] - sum_a[step])
            influence = scale * (first < step) * (a_in - value * b_in + rest)
            influence = influence if cluster is None else np.bincount(cluster, influence)
            errors[row, k] = np.sqrt(np.sum(influence**2))
    return np.minimum(risks, 1), errors
