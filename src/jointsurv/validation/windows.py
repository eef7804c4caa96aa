"""Predicted risks set against what then happened: tables of accuracy and calibration."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Mask, group_sums
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.errors import DataError
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction import landmarks
from jointsurv.prediction.risk import risks
from jointsurv.validation import measures
from jointsurv.validation.censoring import Censoring, entry_groups, quantile_groups

# Takes subjects cut at a landmark, and horizons. Returns risks: subjects by horizons by causes.
Predict = Callable[[Cohort, Floats], Floats]
_UNKNOWN = dict.fromkeys(["estimate", "std_error", "lower", "upper"], np.nan)


def predicted_risks(estimate: Estimate, known: Cohort, horizons: Floats) -> Floats:
    return risks(estimate, known, np.tile(horizons, (len(known), 1)))[:, :, :-1, 0]


def _snapped(times: Floats, to: float) -> Floats:
    """Times that differ from `to` only by how they were computed are equal to it."""
    return np.where(np.isclose(times, to, rtol=landmarks.ROUNDING, atol=0), to, times)


@dataclass(frozen=True)
class Outcomes:
    """What became, by a horizon, of those who were at risk at a landmark."""

    horizon: float
    entry: Floats
    exit: Floats
    cause: Ints  # At exit: a place among the fit's causes, or CENSORED.
    weights: Floats
    units: Ints  # Independent units: clusters, or else subjects.
    # Whether a weight counts repeats of a subject, and is not a sampling weight.
    frequencies: bool = False
    n_entry_groups: int | None = None

    def __len__(self) -> int:
        return len(self.exit)

    def of(self, rows: Mask) -> "Outcomes":
        arrays = ("entry", "exit", "cause", "weights", "units")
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
        if self.lost.any() and self.exit.max() < self.horizon:
            return f"The horizon is past the last exit, at {self.exit.max():.6g}."
        return ""

    @cached_property
    def censoring(self) -> Censoring:
        groups = entry_groups(self.entry, self.exit >= self.horizon, self.n_entry_groups)
        time = np.minimum(self.exit, self.horizon)
        return Censoring.estimate(time, self.lost, self.weights, groups)

    def summarise(self, measure: measures.Measure, z: float) -> dict[str, float]:
        """A measure with its infinitesimal-jackknife standard error, and its interval."""
        influence = self.censoring.influence(measure.direct)
        if self.frequencies:
            count, squares = self.weights.sum(), influence**2 / self.weights
        else:
            count = np.count_nonzero(np.bincount(self.units))
            squares = group_sums(self.units, influence, 0) ** 2
        if count <= 1:
            return _UNKNOWN | {"estimate": measure.value}
        error = float(np.sqrt(squares.sum() * count / (count - 1)))
        found = (measure.value, error, *measures.interval(measure, error, z))
        return dict(zip(_UNKNOWN, found, strict=True))


@dataclass(frozen=True)
class Window:
    """One landmark and horizon. `risks` is subjects by causes, or empty if there is an obstacle."""

    landmark: float
    outcomes: Outcomes
    risks: Floats


def _causes(estimate: Estimate, cohort: Cohort) -> Ints:
    places = np.full(len(cohort), CENSORED)
    for place, cause in enumerate(estimate.layout.causes):
        places[cohort.had(cause.label)] = place
    return places


def windows(
    estimate: Estimate,
    cohort: Cohort,
    horizons: Mapping[float, Floats],
    predict: Predict,
    n_entry_groups: int | None = None,
) -> Iterator[Window]:
    """Each landmark's risk set, with its predictions and outcomes at each of its horizons."""
    cause = _causes(estimate, cohort)
    units = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters.factorize()[0]
    for landmark, times in horizons.items():
        entered = _snapped(cohort.entry, landmark) <= landmark
        rows = np.flatnonzero(entered & (_snapped(cohort.exit, landmark) > landmark))
        followed = [
            Outcomes(
                float(horizon),
                cohort.entry[rows],
                _snapped(cohort.exit[rows], horizon),
                cause[rows],
                cohort.case_weights[rows],
                units[rows],
                frequencies=estimate.se == "model",
                n_entry_groups=n_entry_groups,
            )
            for horizon in times
        ]
        reached = times[[not outcomes.obstacle for outcomes in followed]]
        found = np.empty((0, 0, 0))
        if len(reached):
            known = landmarks.known_at(cohort.of(rows), np.full(len(rows), landmark))
            # Rounded, so that risks that are equal on paper are ties.
            found = np.round(predict(known, reached), 12)
        for k, outcomes in enumerate(followed):
            yield Window(landmark, outcomes, found[:, k] if k < len(reached) else np.empty((0, 0)))


def _refuse(window: Window) -> DataError:
    return DataError(
        f"Predictions from {window.landmark:g} to {window.outcomes.horizon:g} cannot be checked. "
        f"{window.outcomes.obstacle}"
    )


def _accuracy_rows(window: Window, cause: int, z: float) -> Iterator[dict[str, Any]]:
    outcomes, case = window.outcomes, window.outcomes.had(cause)
    counts = {"n": len(outcomes), "cases": int(case.sum()), "censored": int(outcomes.lost.sum())}
    for name, measure in measures.MEASURES.items():
        note, found = outcomes.obstacle, _UNKNOWN
        if not note and name == "auc" and min(case.sum(), np.sum(~case & ~outcomes.lost)) < 2:
            note = "An AUC needs at least two cases and two controls."
        if not note:
            weights = outcomes.censoring.weights
            found = outcomes.summarise(measure(window.risks[:, cause], case, weights), z)
            if np.isnan(found["std_error"]):
                note = "A standard error needs at least two subjects, or two clusters."
        yield {"measure": name} | found | counts | {"note": note}


def accuracy_table(found: list[Window], causes: list[str], z: float) -> pd.DataFrame:
    if all(window.outcomes.obstacle for window in found):
        raise _refuse(found[0])
    return pd.DataFrame(
        {"landmark": window.landmark, "horizon": window.outcomes.horizon, "cause": label} | row
        for window in found
        for cause, label in enumerate(causes)
        for row in _accuracy_rows(window, cause, z)
    )


def _calibration_row(outcomes: Outcomes, risk: Floats, cause: int, z: float) -> dict[str, Any]:
    """Weights are estimated afresh in each group, as its own Aalen-Johansen estimate would."""
    found, last = _UNKNOWN, outcomes.exit == outcomes.exit.max()
    if not outcomes.lost[last].any():
        observed = measures.mean(outcomes.had(cause), outcomes.censoring.weights)
        found = outcomes.summarise(observed, z)
    return {
        "n": len(outcomes),
        "predicted": np.average(risk, weights=outcomes.weights),
        "observed": found["estimate"],
        "lower": found["lower"],
        "upper": found["upper"],
    }


def calibration_table(window: Window, causes: list[str], count: int, z: float) -> pd.DataFrame:
    if window.outcomes.obstacle:
        raise _refuse(window)
    rows = []
    for cause, risk in enumerate(window.risks.T):
        groups = quantile_groups(risk, window.outcomes.weights, count)
        for group in range(groups.max() + 1):
            members = groups == group
            row = _calibration_row(window.outcomes.of(members), risk[members], cause, z)
            rows.append({"cause": causes[cause], "group": group + 1} | row)
    return pd.DataFrame(rows)
