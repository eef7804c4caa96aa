"""Counts over the whole cohort, and the refusals that only they can justify."""

from collections import Counter
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np

from jointsurv.data import clocks, comparisons
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.columns import shown
from jointsurv.data.moving import functions_of_time, refuse_held_flat
from jointsurv.data.options import DataOptions
from jointsurv.data.shards import Shards
from jointsurv.errors import DataError, counted, listing
from jointsurv.spec import limits, misuse
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class Census:
    """What a cohort holds. Counts ignore weights."""

    subjects: int
    weight: float
    delayed: int  # Subjects who entered after the origin.
    censored: int
    without_visits: int
    visits: int  # Rows with any marker's value.
    visits_before_entry: int
    events: dict[str, int]  # By cause.
    values: dict[str, int]  # By marker, as are the next two.
    missing_values: dict[str, int]
    beyond_limits: dict[str, int]
    dropped: dict[str, int]
    changing: dict[str, int]  # By covariate: the subjects in whom it changes, if any.
    # Covariates that are functions of time and that only visits need, with the terms for them.
    moving: dict[str, str]
    # Sums that tell one cohort's outcomes and markers from another's.
    checksums: dict[str, float]

    def __add__(self, other: "Census") -> "Census":
        def add(a: Any, b: Any) -> Any:
            return {k: a.get(k, 0) + b.get(k, 0) for k in a | b} if isinstance(a, dict) else a + b

        return Census(*(add(getattr(self, f.name), getattr(other, f.name)) for f in fields(self)))


def _events(cohort: Cohort) -> tuple[dict[str, int], int]:
    """By process, and the number of subjects who had no event but recurrent ones."""
    history = cohort.history
    endings = cohort.cause if history is None else history.stays.ending
    counts = np.bincount(endings[endings != CENSORED], minlength=len(cohort.causes))
    events = dict(zip(cohort.causes, counts.tolist(), strict=True))
    if history is not None:
        events |= {name: len(times.time) for name, times in history.recurrences.items()}
    return events, int(np.sum(cohort.cause == CENSORED))


def _count(cohort: Cohort) -> Census:
    visits = cohort.visits
    subject = visits.subject
    weights = cohort.case_weights
    seen = {name: ~np.isnan(y) for name, y in visits.measured.items()}
    used = np.any([np.zeros(len(subject), dtype=bool), *seen.values()], axis=0)
    beyond: Counter[str] = Counter()
    for name, limit in visits.lower.items():
        beyond[name] += int(np.sum(visits.measured[name] <= limit))
    for name, limit in visits.upper.items():
        beyond[name] += int(np.sum(visits.measured[name] >= limit))
    changing = {
        name: count
        for rows in (cohort.periods, visits)
        for name in rows.covariates
        if (count := int(rows.changes_in(name).sum()))
    }
    events, censored = _events(cohort)
    sums = {f"marker {name}": np.abs(y[seen[name]]).sum() for name, y in visits.measured.items()}
    sums |= {"entry": np.sum(weights * cohort.entry), "exit": np.sum(weights * cohort.exit)}
    if cohort.history is not None:
        sums["exit"] += cohort.history.checksum(weights)
    return Census(
        subjects=len(cohort),
        weight=float(weights.sum()),
        delayed=int(np.sum(cohort.entry + cohort.shift > cohort.origin)),
        censored=censored,
        without_visits=int(np.sum(np.bincount(subject[used], minlength=len(cohort)) == 0)),
        visits=int(used.sum()),
        visits_before_entry=int(np.sum(used & (visits.time < cohort.entry[subject]))),
        events=events,
        values={name: int(mask.sum()) for name, mask in seen.items()},
        missing_values={name: int(np.sum(~mask)) for name, mask in seen.items()},
        beyond_limits=dict(beyond),
        dropped=dict(cohort.dropped),
        changing=changing,
        moving={},
        checksums={name: float(value) for name, value in sums.items()},
    )


def is_counted(census: Census, shards: Shards[Cohort]) -> bool:
    """Whether these are the data that a census was taken of."""
    sums = reduce(Census.__add__, shards.map(_count)).checksums
    return all(np.isclose(sums[name], value, rtol=1e-9) for name, value in census.checksums.items())


def _first_ids(cohort: Cohort) -> str:
    return listing(cohort.ids[np.argsort(cohort.position)[:6]])


def _check_status(spec: Specification, census: Census, ids: str) -> None:
    status = shown(spec.outcome.status)
    causes = sorted(census.events.keys() - spec.histories.recurrent.keys())
    limits.require(len(causes), limits.CAUSES, f"causes in '{status}'", DataError)
    if census.censored or spec.histories.transitions:
        return
    held = f"'{status}' holds only {listing(causes)} for all {counted(census.subjects, 'subject')}"
    if spec.censored is None and {"1", "2"} <= set(causes):
        raise DataError(
            f"{held} (id {ids}). If 1 means censored, as in R's 1/2 coding, pass censored=1. If "
            "each is a cause, pass censored=0."
        )
    # Numbered causes with no 0, or one named cause beside a named label, leave no doubt.
    numbered = spec.censored_label == "0" and all(map(str.isdecimal, causes))
    alone = spec.censored is not None and len(causes) == 1
    if not (numbered or alone or spec.censored == ""):
        raise DataError(
            f"{held} (id {ids}), and never the censoring label '{spec.censored_label}'. Name that "
            'with censored=, or pass censored="" if no one is censored.'
        )


def _check_recurrences(spec: Specification, census: Census, options: DataOptions) -> None:
    given = [*(options.given_events or ()), *spec.histories.row_events(spec.outcome)]
    for name in spec.histories.recorded:
        if not census.events[name] and name not in given:
            raise DataError(
                f"Nothing gives the events of '{name}'. Pass events=, or mark the (start, stop] "
                f"rows that end in one with the status '{name}' or a left side in its formula."
            )


def _check_visit_clock(
    spec: Specification, shards: Shards[Cohort], census: Census, ids: str
) -> None:
    shards.first(clocks.refuse_early_clock, spec)
    if 0 < census.visits == census.visits_before_entry:
        raise DataError(
            f"'{spec.time}' is before '{shown(spec.outcome.entry or 'origin')}' in all "
            f"{counted(census.visits, 'visit')} (id {ids}), as when their units or origins "
            f"differ. {clocks.ONE_CLOCK} {clocks.IF_THEY_ARE}"
        )


def _check_follow_up(
    spec: Specification, shards: Shards[Cohort], census: Census, options: DataOptions
) -> None:
    ids = shards.first(_first_ids)
    misuse.check_status(spec)
    _check_recurrences(spec, census, options)
    _check_status(spec, census, ids)
    if not options.allow_early_visits:
        _check_visit_clock(spec, shards, census, ids)
    firsts, lasts = zip(*shards.map(clocks.observed_span), strict=True)
    clocks.refuse_calendar_years(spec, min(firsts), max(lasts))


def take_census(spec: Specification, shards: Shards[Cohort], options: DataOptions) -> Census:
    """Count the cohort, and refuse it if it looks miscoded as a whole."""
    census = reduce(Census.__add__, shards.map(_count))
    comparisons.refuse_unmatched(shards)
    if spec.has_events:
        _check_follow_up(spec, shards, census, options)
    moving = functions_of_time(shards, census.changing, spec.time, census.subjects)
    refuse_held_flat(moving, spec.hazard_covariates, spec.time)
    return replace(census, moving=moving)
