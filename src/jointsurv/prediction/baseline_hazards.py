"""Fitted baseline hazards, with pointwise bands."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, jacobian
from jointsurv.diagnostics.risk_sets import even_times
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate


def baseline_hazards(estimate: Estimate, times: Floats | None, z: float) -> pd.DataFrame:
    """Bands are symmetric in the log hazard, which is linear in the baseline's coefficients."""
    layout, tables = estimate.layout, []
    origin, seen = layout.spec.clock_origin, layout.encoding
    first, last = origin + seen.first_entry, origin + seen.last_exit
    times = even_times(origin, last, 200) if times is None else times
    if times[0] <= origin:
        raise ModelError(f"times must be after the origin, {origin:g}.")
    elapsed, unseen = times - origin, (times < first) | (times > last)
    for cause in layout.causes:
        baseline = cause.baseline
        basis = np.column_stack(
            [np.ones(len(times))] * baseline.has_intercept + baseline.functions(elapsed)
        )
        for stratum, where in zip(cause.strata, cause.baselines, strict=True):
            natural = estimate.natural[where]
            centre = basis @ baseline.to_coefficients(natural)
            slopes = basis @ jacobian(baseline.to_coefficients, natural)
            variance = (slopes @ estimate.natural_covariance[where, where] * slopes).sum(axis=1)
            reach = z * np.sqrt(np.maximum(variance, 0))
            with np.errstate(over="ignore"):
                hazard, lower, upper = np.exp([centre, centre - reach, centre + reach])
            keys = {"cause": cause.label, "stratum": stratum.name if stratum.atoms else ""}
            values = {"time": times, "hazard": hazard, "lower": lower, "upper": upper}
            tables.append(pd.DataFrame(keys | values | {"extrapolated": unseen}))
    return pd.concat(tables, ignore_index=True)
