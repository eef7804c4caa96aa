"""Profile-likelihood intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import critical_value, require_maximum, scales
from jointsurv.estimation.penalty import penalised_loglik
from jointsurv.estimation.refit import refit

# A side is unbounded if the likelihood has not fallen enough this many standard errors out.
_FARTHEST = 64


def _end(fitted: Estimate, shards: Shards[Cohort], place: int, side: int, z: float) -> float:
    names, scale = fitted.layout.parameters, scales(fitted)[place]
    centre, limit = fitted.natural[place], scale.limits[side > 0]
    error = max(fitted.std_errors[place], 0.05 if np.isfinite(scale.limits).all() else 0)
    falls = {centre: -z}

    def excess(value: float) -> float:
        """The root of twice the fall in log-likelihood, less z. It is nearly linear."""
        if value not in falls:
            held = refit(fitted, shards, fixed={names.names[place]: value})
            if held.failure:
                raise ModelError(
                    f"The profile of {names.shown([place])} fails at {value:.4g}. {held.failure}"
                )
            falls[value] = (
                np.sqrt(2 * max(penalised_loglik(fitted) - penalised_loglik(held), 0)) - z
            )
        return falls[value]

    inner, distance = centre, 1.05 * z
    while distance < _FARTHEST:
        outer = centre + side * distance * error
        if side * (outer - limit) > -1e-3 * error:  # Close in on the edge of its range.
            outer = limit + (inner - limit) / 5
            if abs(outer - limit) < 1e-3 * error:
                break
        if excess(outer) > 0:
            return float(brentq(excess, inner, outer, xtol=2e-3 * error))
        inner, distance = outer, 1.6 * distance
    return limit


def profile_intervals(
    fitted: Estimate, shards: Shards[Cohort], places: Sequence[int], level: float
) -> pd.DataFrame:
    require_maximum(fitted, "profile intervals", "fit.table()")
    names, z = fitted.layout.parameters, critical_value(level)
    if held := [place for place in places if place in fitted.held]:
        raise ModelError(f"{names.shown(held)} was held fixed, so it has no interval.")
    rows = [
        [fitted.natural[k], *(_end(fitted, shards, k, side, z) for side in (-1, 1))] for k in places
    ]
    return pd.DataFrame(rows, names.index[list(places)], ["estimate", "lower", "upper"])
