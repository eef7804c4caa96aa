"""Those at risk at a landmark, with their predicted risks and what became of them by a horizon."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, group_sums
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.errors import DataError
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction.risk import risks
from jointsurv.validation.censoring import Censoring, entry_groups
from jointsurv.validation.schedules import Schedule

# Takes subjects cut at their landmarks, and a row of horizons for each. Returns risks: subjects by
# horizons by causes.
Predict = Callable[[Cohort, Floats], Floats]


def predicted_risks(estimate: Estimate, known: Cohort, horizons: Floats) -> Floats:
    return risks(estimate, known, horizons)[:, :, :-1, 0]


@dataclass(frozen=True)
class FollowUp:
    """What became of a risk set. Times count from each subject's landmark."""

    horizon: Floats
    entry: Floats  # What censoring may depend on.
    exit: Floats
    cause: Ints  # At exit: a place among the fit's causes, or CENSORED.
    weights: Floats
    units: Ints  # Independent units: clusters, or else subjects.
    # Whether a weight counts repeats of a subject, and is not a sampling weight.
    frequencies: bool = False
    n_entry_groups: int | None = None

    def __len__(self) -> int:
        return len(self.exit)

    def of(self, rows: Mask | Ints) -> "FollowUp":
        arrays = ("horizon", "entry", "exit", "cause", "weights", "units")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def had(self, cause: int) -> Mask:
        return np.asarray((self.cause == cause) & (self.exit <= self.horizon))

    @cached_property
    def lost(self) -> Mask:
        return np.asarray((self.cause == CENSORED) & (self.exit < self.horizon))

    @property
    def obstacle(self) -> str:
        """Why the outcomes at the horizon cannot be estimated, if they cannot."""
        if not len(self):
            return "Nobody is at risk at the landmark."
        if np.any(self.horizon[self.lost] > self.exit.max()):
            return (
                f"The horizon is past the last exit, at {self.exit.max():.6g} after the landmark."
            )
        return ""

    @cached_property
    def censoring(self) -> Censoring:
        groups = entry_groups(self.entry, self.exit >= self.horizon, self.n_entry_groups)
        time = np.minimum(self.exit, self.horizon)
        return Censoring.estimate(time, self.lost, self.weights, groups)

    @cached_property
    def _n_units(self) -> int:
        return int(np.count_nonzero(np.bincount(self.units)))

    @property
    def df(self) -> int | None:
        """Of Student's intervals, where subjects come in clusters."""
        return self._n_units - 1 if 1 < self._n_units < len(self) else None

    def std_error(self, direct: Floats) -> float:
        """The infinitesimal jackknife's, for a measure with these derivatives. NaN for one unit."""
        influence = self.censoring.influence(direct)
        if self.frequencies:
            count = self.weights.sum()
            squares = influence**2 / self.weights
        else:
            count = self._n_units
            squares = group_sums(self.units, influence, 0) ** 2
        return float(np.sqrt(squares.sum() * count / (count - 1))) if count > 1 else np.nan


@dataclass(frozen=True)
class Window:
    """One landmark and horizon. `risks` is subjects by causes, or NaN if there is an obstacle."""

    keys: dict[str, Any]  # What a table calls the landmark and the horizon.
    ids: "pd.Index[Any]"
    follow_up: FollowUp
    risks: Floats


def require_followed(found: Sequence[Window]) -> None:
    if all(window.follow_up.obstacle for window in found):
        when = " and ".join(
            f"{name} {value if isinstance(value, str) else format(value, 'g')}"
            for name, value in found[0].keys.items()
        )
        raise DataError(f"Predictions for {when} cannot be checked. {found[0].follow_up.obstacle}")


def _causes(estimate: Estimate, cohort: Cohort) -> Ints:
    places = np.full(len(cohort), CENSORED)
    for place, cause in enumerate(estimate.layout.causes):
        places[cohort.had(cause.label)] = place
    return places


def windows(
    estimate: Estimate,
    cohort: Cohort,
    schedule: Schedule,
    predict: Predict,
    n_entry_groups: int | None = None,
) -> Iterator[Window]:
    """A landmark's risk set, with its predictions and outcomes at each of its horizons."""
    entered = cohort.near(cohort.entry, schedule.landmarks) <= schedule.landmarks
    at_risk = entered & (cohort.near(cohort.exit, schedule.landmarks) > schedule.landmarks)
    rows = np.flatnonzero(at_risk & (schedule.horizons[:, -1] > schedule.landmarks))
    people = cohort.of(rows)
    landmarks = schedule.landmarks[rows]
    horizons = np.maximum(schedule.horizons[rows], landmarks[:, None])

    def since_landmark(times: Floats) -> Floats:
        """Rounded, so that times that are equal on paper are ties."""
        return np.asarray(np.round((times - landmarks) / unit) * unit)

    unit = 2.0 ** (np.floor(np.log2(np.abs(cohort.exit).max())) - 36)
    waited = since_landmark(people.entry)
    # Where all have waited as long since entry, it is the time of entry that tells them apart.
    entry = waited if len(np.unique(waited)) > 1 else people.entry + people.shift
    cause = _causes(estimate, people)
    units = rows if people.clusters is None else people.clusters.factorize()[0]
    followed = [
        FollowUp(
            since_landmark(horizon),
            entry,
            since_landmark(people.near(people.exit, horizon)),
            cause,
            people.case_weights,
            units,
            frequencies=estimate.se == "model",
            n_entry_groups=n_entry_groups,
        )
        for horizon in horizons.T
    ]
    found = np.full((*horizons.shape, len(estimate.layout.causes)), np.nan)
    if any(reached := [not each.obstacle for each in followed]):
        # Rounded, so that risks that are equal on paper are ties.
        found[:, reached] = np.round(predict(people.until(landmarks), horizons[:, reached]), 12)
    for k, (keys, each) in enumerate(zip(schedule.keys, followed, strict=True)):
        open_ = each.horizon > 0
        yield Window(keys, people.ids[open_], each.of(open_), found[open_, k])
