"""The ways in which time can determine a covariate, among subjects in whom it changes.

A covariate with any randomness of its own, such as a dose or a laboratory value, shows none.
"""

import numpy as np

from jointsurv.arrays import Floats, Mask
from jointsurv.data.moving.paths import FEWEST, Paths
from jointsurv.spec.model import DAYS_IN

# Slopes this close are the same but for rounding.
_SAME_SLOPE = 0.02
_UNIT_RATIOS = np.unique([a / b for a in DAYS_IN.values() for b in DAYS_IN.values()])


def _disagreement(first: Floats, second: Floats | float) -> Floats:
    """0 for equal numbers, up to 1 for those of opposite signs."""
    total = np.abs(first) + np.abs(second)
    return np.asarray(
        np.divide(np.abs(first - second), total, np.ones_like(total), where=total > 0)
    )


def _most(evidence: Mask, share: float) -> bool:
    return bool(len(evidence) >= FEWEST and evidence.mean() >= share)


def counts_visits(paths: Paths) -> bool:
    """Whether it goes up by the same amount at each visit, however long it has been."""
    same = _disagreement(paths.steps, float(np.median(paths.steps))) < 1e-6
    return bool(same.mean() > 0.99 and np.std(paths.gaps) > _SAME_SLOPE * np.mean(paths.gaps))


def is_straight(paths: Paths) -> bool:
    """Whether it is a straight line for each subject, perhaps with a flat stretch at either end."""
    starts = np.bincount(paths.owner[paths.runs(False, True)], minlength=paths.count)
    stops = np.bincount(paths.owner[paths.runs(True, False)], minlength=paths.count)
    restarts = starts + paths.moves[np.searchsorted(paths.owner, np.arange(paths.count))] > 1
    if restarts.mean() > 0.05:
        return False
    # The interval in which a line meets its flat stretch has a slope between the two.
    bent = np.append(paths.runs(False, True, True) + 1, paths.runs(True, True, False))
    pairs = np.setdiff1d(paths.runs(True, True), bent)
    straight = _disagreement(paths.slopes[pairs], paths.slopes[pairs + 1]) < _SAME_SLOPE
    uneven = _disagreement(paths.gaps[pairs], paths.gaps[pairs + 1]) > 2 * _SAME_SLOPE
    if _most(straight[uneven], 0.7):
        return True
    # On an even schedule, equal steps may be a dose that is raised until it is enough.
    return _most(straight, 0.7) and bool(np.mean(stops > 0) < 0.05)


def has_one_slope(paths: Paths) -> bool:
    """Whether it keeps pace with a clock, to within the whole number that it was rounded to."""
    pace = paths.steps.sum() / paths.gaps.sum()
    if paths.n_levels < FEWEST or not pace:
        return False
    if _most(_disagreement(paths.slopes, pace) < _SAME_SLOPE, 0.9):
        return True
    pace = np.sign(pace) * _UNIT_RATIOS[np.argmin(np.abs(np.log(_UNIT_RATIOS / abs(pace))))]
    unit = 1 if np.all(paths.values % 1 == 0) else 0.1
    drift = paths.spread(paths.values - pace * paths.time)
    goes_far = bool(np.median(paths.spread(paths.values)) > 1.5 * unit)
    return goes_far and _most(drift <= 1.02 * unit, 0.98)


def is_smooth(paths: Paths) -> bool:
    """Whether it bends alike from one visit to the next. Noise bends one way and then the other."""
    k = paths.runs(True, True, True)
    slopes = paths.slopes
    gaps = paths.gaps
    first, second = ((slopes[j + 1] - slopes[j]) / (gaps[j + 1] + gaps[j]) for j in (k, k + 1))
    bends = _disagreement(slopes[k], slopes[k + 1]) > 1e-9
    alike = _disagreement(first, second)[bends] < 0.3
    return bool(paths.moves.mean() > 0.5) and _most(alike, 0.4 + 1.5 / np.sqrt(len(alike) + 1))


def _on_one_curve(paths: Paths, clock: Floats, values: Floats) -> bool:
    """Whether subjects seen at about the same time have about the same value."""
    order = np.argsort(clock, kind="stable")
    between = np.sum(np.diff(values[order]) ** 2)
    if paths.count < 2 * FEWEST and paths.n_levels < FEWEST:
        return False
    return bool(between <= max(0.02, 1.5 / paths.count) * np.sum(paths.across(values) ** 2))


def _switches_on_schedule(paths: Paths) -> bool:
    """Whether it is a few jumps, each at a time when everyone has a visit, as in a crossover."""
    if len(paths.runs(True, True)) and paths.n_levels > 2 and not paths.is_factor:
        return False
    _, subjects = np.unique(paths.time[paths.ends[paths.moves]], return_counts=True)
    return bool(subjects[subjects > 0.1 * paths.count].sum() >= 0.95 * subjects.sum())


def common_curve(paths: Paths, time: str) -> str | None:
    """The clock of which it is one function for everyone, times or plus a covariate."""
    if _switches_on_schedule(paths):
        return None
    for name, clock in paths.clocks(time):
        if _on_one_curve(paths, clock, paths.values):
            return name
    for constant in () if paths.is_factor else paths.constants.values():
        if constant.all() and _on_one_curve(paths, paths.time, paths.values / constant):
            return time
    changed = paths.values - paths.values[paths.firsts][paths.subject]
    is_rich = len(np.unique(changed)) >= FEWEST
    return time if is_rich and _on_one_curve(paths, paths.time, changed) else None
