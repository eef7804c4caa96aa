"""Predicted risks set against what then happened: accuracy, calibration and ROC curves."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from jointsurv.arrays import Floats, quantile_groups
from jointsurv.errors import DataError
from jointsurv.estimation.inference import critical_value
from jointsurv.validation import measures
from jointsurv.validation.measures import Measure
from jointsurv.validation.windows import FollowUp, Window

_UNKNOWN = dict.fromkeys(["estimate", "std_error", "lower", "upper"], np.nan)
_RATES = ("sensitivity", "specificity", "ppv", "npv")


def summary(follow_up: FollowUp, measure: Measure, level: float) -> dict[str, float]:
    error = follow_up.std_error(measure.direct)
    if np.isnan(error):
        return _UNKNOWN | {"estimate": measure.value}
    found = (
        measure.value,
        error,
        *measures.interval(measure, error, critical_value(level, follow_up.df)),
    )
    return dict(zip(_UNKNOWN, found, strict=True))


def _obstacle(follow_up: FollowUp, cause: int, name: str) -> str:
    case = follow_up.had(cause)
    too_few = name == "auc" and min(case.sum(), np.sum(~case & ~follow_up.lost)) < 2
    return follow_up.obstacle or (
        "An AUC needs at least two cases and two controls." if too_few else ""
    )


def _measured(window: Window, cause: int, name: str) -> Measure:
    follow_up = window.follow_up
    measure = measures.MEASURES[name]
    return measure(window.risks[:, cause], follow_up.had(cause), follow_up.censoring.weights)


def _counts(follow_up: FollowUp, cause: int, name: str, error: float) -> dict[str, Any]:
    alone = "A standard error needs at least two subjects, or two clusters."
    return {
        "n": len(follow_up),
        "cases": int(follow_up.had(cause).sum()),
        "censored": int(follow_up.lost.sum()),
        "note": _obstacle(follow_up, cause, name) or (alone if np.isnan(error) else ""),
    }


def accuracy(windows: Sequence[Window], causes: list[str], level: float) -> pd.DataFrame:
    def row(window: Window, cause: int, name: str) -> dict[str, Any]:
        found = _UNKNOWN
        if not _obstacle(window.follow_up, cause, name):
            found = summary(window.follow_up, _measured(window, cause, name), level)
        counts = _counts(window.follow_up, cause, name, found["std_error"])
        return window.keys | {"cause": causes[cause], "measure": name} | found | counts

    return pd.DataFrame(
        row(window, cause, name)
        for window in windows
        for cause in range(len(causes))
        for name in measures.MEASURES
    )


def _paired(first: Window, second: Window, places: list[int]) -> Window:
    """The first window with the second's risks, whose causes are at these places."""
    rows = second.ids.get_indexer(first.ids)
    if len(first.ids) != len(second.ids) or np.any(rows < 0):
        raise DataError(
            f"The fits have different subjects at risk: {len(first.ids):,} and "
            f"{len(second.ids):,}, with {np.sum(rows >= 0):,} in both. Pass visits and subjects "
            "that both can use."
        )
    one = first.follow_up
    other = second.follow_up.of(rows)
    same = [np.array_equal(one.had(k), other.had(place)) for k, place in enumerate(places)]
    if not all(same) or not np.array_equal(one.lost, other.lost):
        raise DataError("The fits' subjects have different outcomes. Are they on the same clock?")
    return Window(first.keys, first.ids, one, second.risks[rows][:, places])


def differences(
    first: Window, second: Window, causes: list[str], others: list[str], level: float
) -> Iterator[dict[str, Any]]:
    """Each measure of the second less the first. Pairing subtracts their influence functions."""
    pair = (first, _paired(first, second, [others.index(label) for label in causes]))
    df = first.follow_up.df
    z = critical_value(level, df)
    for cause, label in enumerate(causes):
        for name in ("auc", "brier"):
            values = [np.nan, np.nan]
            error = np.nan
            if not _obstacle(first.follow_up, cause, name):
                before, after = (_measured(window, cause, name) for window in pair)
                values = [before.value, after.value]
                error = first.follow_up.std_error(after.direct - before.direct)
            gain = values[1] - values[0]
            found = {
                "cause": label,
                "measure": name,
                "reference": values[0],
                "value": values[1],
                "estimate": gain,
                "std_error": error,
                "lower": gain - z * error,
                "upper": gain + z * error,
                "p_value": 2 * stdtr(df or np.inf, -abs(gain) / error) if error > 0 else np.nan,
            }
            yield first.keys | found | _counts(first.follow_up, cause, name, error)


def _calibration_row(follow_up: FollowUp, risk: Floats, cause: int, level: float) -> dict[str, Any]:
    """Weights are estimated afresh in each group, as its own Aalen-Johansen estimate would."""
    found = _UNKNOWN
    if not follow_up.lost[follow_up.exit == follow_up.exit.max()].any():
        observed = measures.mean(follow_up.had(cause), follow_up.censoring.weights)
        found = summary(follow_up, observed, level)
    return {
        "n": len(follow_up),
        "predicted": np.average(risk, weights=follow_up.weights),
        "observed": found["estimate"],
        "lower": found["lower"],
        "upper": found["upper"],
    }


def calibration(window: Window, causes: list[str], count: int, level: float) -> pd.DataFrame:
    rows = []
    for cause, risk in enumerate(window.risks.T):
        groups = quantile_groups(risk, window.follow_up.weights, count)
        for group in range(groups.max() + 1):
            members = groups == group
            row = _calibration_row(window.follow_up.of(members), risk[members], cause, level)
            rows.append({"cause": causes[cause], "group": group + 1} | row)
    return pd.DataFrame(rows)


def _rates(window: Window, cause: int, cutoffs: Floats) -> dict[str, Floats]:
    """At every cut-off at once."""
    order = np.argsort(window.risks[:, cause])
    below = np.searchsorted(window.risks[order, cause], cutoffs)
    case = window.follow_up.had(cause)[order]
    weights = window.follow_up.censoring.weights[order]
    sides = np.array([weights * case, weights * ~case])
    missed, cleared = np.pad(np.cumsum(sides, axis=1), [(0, 0), (1, 0)])[:, below]
    caught, alarmed = np.pad(np.cumsum(sides[:, ::-1], axis=1), [(0, 0), (1, 0)])[:, ::-1][:, below]
    pairs = [(caught, missed), (cleared, alarmed), (caught, alarmed), (cleared, missed)]
    with np.errstate(invalid="ignore"):
        found = [right / (right + wrong) for right, wrong in pairs]
    return dict(zip(_RATES, found, strict=True))


def _rate_intervals(window: Window, cause: int, cutoff: float, level: float) -> dict[str, float]:
    follow_up = window.follow_up
    case = follow_up.had(cause)
    positive = window.risks[:, cause] >= cutoff
    ends: dict[str, float] = {}
    for name, among in zip(_RATES, (case, ~case, positive, ~positive), strict=True):
        weights = among * follow_up.censoring.weights
        found = _UNKNOWN
        if weights.any():
            found = summary(follow_up, measures.mean(case == positive, weights), level)
        ends |= {f"{name}_{end}": found[end] for end in ("lower", "upper")}
    return ends


def roc(window: Window, causes: list[str], cutoffs: Floats | None, level: float) -> pd.DataFrame:
    """At the stated cut-offs with intervals, or else at every one that changes a rate."""
    tables = []
    for cause, label in enumerate(causes):
        chosen = np.unique(np.append(window.risks[:, cause], 1)) if cutoffs is None else cutoffs
        table = pd.DataFrame({"cause": label, "cutoff": chosen} | _rates(window, cause, chosen))
        if cutoffs is not None:
            table = table.join(
                pd.DataFrame(_rate_intervals(window, cause, c, level) for c in cutoffs)
            )
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
