"""Measures of weighted predictions, each with its derivative by the log of every weight."""

from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, Mask


class Measure(NamedTuple):
    value: float
    direct: Floats
    # The count that sets its interval when it is exactly 0 or 1, and so shows no variance.
    trials: int


def mean(values: Floats | Mask, weights: Floats) -> Measure:
    value = float(np.average(values, weights=weights))
    return Measure(value, weights * (values - value) / weights.sum(), int(np.sum(weights > 0)))


def brier(risk: Floats, case: Mask, weights: Floats) -> Measure:
    return mean((case - risk) ** 2, weights)


def null_brier(risk: Floats, case: Mask, weights: Floats) -> Measure:
    """The Brier score of giving everyone the observed risk, which minimises it, to first order."""
    return brier(np.full(len(risk), mean(case, weights).value), case, weights)


def auc(risk: Floats, case: Mask, weights: Floats) -> Measure:
    """The chance that a case has a higher risk than a control. A tie counts as a half."""
    _, rank = np.unique(risk, return_inverse=True)
    cases, controls = (weights * side / (weights @ side) for side in (case, ~case))

    def share_below(masses: Floats) -> Floats:
        by_rank = np.bincount(rank, masses)
        return np.asarray((np.cumsum(by_rank) - by_rank / 2)[rank])

    placement = np.where(case, share_below(controls), 1 - share_below(cases))
    value = float(cases @ placement)
    trials = int(min(np.sum(cases > 0), np.sum(controls > 0)))
    return Measure(value, (cases + controls) * (placement - value), trials)


MEASURES = {"auc": auc, "brier": brier, "null_brier": null_brier}


def interval(measure: Measure, std_error: float, z: float) -> tuple[float, float]:
    """Wilson's interval, for as many trials as would give this standard error."""
    value = min(max(measure.value, 0), 1)
    spread = value * (1 - value)
    pull = z**2 * (std_error**2 / spread if spread > 1e-12 else 1 / measure.trials)
    centre = value + pull / 2
    reach = np.sqrt(pull * spread + pull**2 / 4)
    return max((centre - reach) / (1 + pull), 0), min((centre + reach) / (1 + pull), 1)
