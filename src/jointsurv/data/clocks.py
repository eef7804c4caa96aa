"""Refusing times that are not on one clock, or whose clock starts long before them."""

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import shown
from jointsurv.errors import DataError
from jointsurv.spec.model import DAYS_IN, Specification

_UNIT_PAIRS = [
    ("years", "days"),
    ("years", "weeks"),
    ("months", "days"),
    ("days", "hours"),
    ("years", "months"),
    ("weeks", "days"),
]
# How many of the shorter unit make the longer, from the most to the fewest.
_RATIOS = {pair: DAYS_IN[pair[0]] / DAYS_IN[pair[1]] for pair in _UNIT_PAIRS}
_CALENDAR_YEARS = (1500, 2200)
ONE_CLOCK = "Visit times must be on the clock of entry and exit."
IF_THEY_ARE = "If they are, pass allow_early_visits=True."


def last_visits(subject: Ints, time: Floats, count: int) -> Floats:
    """Minus infinity for a subject with none."""
    last = np.full(count, -np.inf)
    np.fmax.at(last, subject, time)
    return last


def _stop_at(last: Floats, limit: Floats, ceiling: Floats, share: float = 0.0) -> bool:
    """Whether subjects' visits run up to their own limits and stop there, as they do at an exit.

    A short schedule takes no notice of a limit that means nothing. It carries about as many past
    theirs as if last visits were dealt out at random, each under its subject's ceiling. At least
    a `share` of the subjects must be expected to pass.
    """
    limit = 1.02 * limit  # A month may have been 30 days, and a time rounded.
    passing = np.sum(last > limit)
    if passing > 0.05 * len(last) or not np.any((last > 0.8 * limit) & (last <= limit)):
        return False
    ordered = np.sort(last)
    within, possible = (np.searchsorted(ordered, bound, "right") for bound in (limit, ceiling))
    expected = np.sum(np.maximum(possible - within, 0) / np.maximum(possible, 1))
    return bool(expected >= max(6, share * len(last)) and passing <= 0.05 * expected)


def _in_two_units(spec: Specification, of_visits: str, of_exits: str, remedy: str) -> str:
    return (
        f"'{spec.time}' seems to be in {of_visits} and '{shown(spec.outcome.exit)}' in {of_exits}: "
        f"only so do subjects' visits end at their exits. {ONE_CLOCK} {remedy}"
    )


def refuse_late_clock(spec: Specification, subject: Ints, time: Floats, exit: Floats) -> None:
    """Refuse visits after exit, whatever may be dropped, if another clock put them there."""
    if len(time) >= 20 and np.all(time > exit[subject]):
        raise DataError(
            f"Every '{spec.time}' is after '{shown(spec.outcome.exit)}', as when one is an age or "
            f"a date and the other a time in the study, or their units differ. {ONE_CLOCK}"
        )
    last = last_visits(subject, time, len(exit))
    followed = last > 0
    last = last[followed]
    exit = exit[followed]
    # Follow-up that was cut short for everyone leaves late visits only to those whom it cut.
    uncut = exit < exit.max(initial=0)
    if np.sum(uncut & (last > exit)) <= 0.8 * uncut.sum():
        return
    for (longer, shorter), ratio in reversed(_RATIOS.items()):
        if _stop_at(last, exit * ratio, np.full(len(last), np.inf)):
            raise DataError(_in_two_units(spec, shorter, longer, "Convert one of them."))


def refuse_early_clock(cohort: Cohort, spec: Specification) -> None:
    """Refuse visits that fit their subjects' follow-up only in another unit, or from entry."""
    visits, subject = cohort.visits, cohort.visits.subject
    time = visits.time + cohort.shift[subject]
    last = last_visits(subject, time, len(cohort))
    seen = np.isfinite(last)
    last = last[seen]
    entry, exit = ((times + cohort.shift)[seen] for times in (cohort.entry, cohort.end))
    for (longer, shorter), ratio in _RATIOS.items():
        if _stop_at(last, exit / ratio, exit):
            raise DataError(_in_two_units(spec, longer, shorter, IF_THEY_ARE))
    delayed = entry > max(cohort.origin, 0)
    first = time[visits.offsets[:-1][seen]]
    if np.sum(first[delayed] == 0) > 0.9 * delayed.sum() and _stop_at(
        last[delayed], (exit - entry)[delayed], exit[delayed], share=0.1
    ):
        raise DataError(
            f"'{spec.time}' seems to count from each subject's entry: visits start at 0, and end "
            f"with the time from entry to exit. {ONE_CLOCK} {IF_THEY_ARE}"
        )


def observed_span(cohort: Cohort) -> tuple[float, float]:
    """The first time and the last that the data show, leaving out entries at the origin."""
    shown_times = (cohort.entry[cohort.entry > cohort.origin], cohort.visits.time, cohort.exit)
    return min(times.min(initial=np.inf) for times in shown_times), cohort.end.max()


def refuse_calendar_years(spec: Specification, first: float, last: float) -> None:
    """Nobody has been at risk since the year 0."""
    earliest, latest = _CALENDAR_YEARS
    if spec.origin == 0 and earliest < first < last < latest and first > 8 * (last - first):
        raise DataError(
            f"The times run from {first:.6g} to {last:.6g}, like calendar years, but the origin is "
            f"0, so everyone would have been at risk since then. Pass origin={np.floor(first):g}, "
            "or name a column that holds each subject's own origin, such as the year of diagnosis."
        )
