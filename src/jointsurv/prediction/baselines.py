"""Fitted baseline hazards, with pointwise bands."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, even_times
from jointsurv.data.cohort import Cohort
from jointsurv.design.encoding import ProcessEncoding
from jointsurv.design.process import Process
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction import terms


def _designs(estimate: Estimate, cause: Process, elapsed: Floats) -> Floats:
    """The log baseline is linear in the parameters: strata by times by parameters."""
    baseline = cause.baseline
    basis = [np.ones(len(elapsed))] * baseline.has_intercept + baseline.functions(elapsed)
    designs = np.zeros((len(cause.strata), len(elapsed), len(estimate.parameters)))
    for design, where in zip(designs, cause.baselines, strict=True):
        design[:, where] = np.column_stack(basis)
    return designs


def _reference(
    estimate: Estimate, cause: Process, designs: Floats, typical: bool, cohort: Cohort | None
) -> tuple[Floats, float]:
    """The terms' values, and what is added to them."""
    if not typical:
        # The kernel's columns are centred.
        (own,) = (each for each in estimate.layout.encoding.processes if each.label == cause.label)
        return -np.array([sum(a.centre for a in c.regressors) for c in own.columns.fixed]), 0.0
    if cohort is not None:
        return terms.typical_values(estimate, cohort, cause)
    variances = (designs @ estimate.covariance * designs).sum(axis=-1)
    best = designs[np.unravel_index(variances.argmin(), variances.shape)]
    return terms.best_known_values(estimate, cause, best), 0.0


def _observed(estimate: Estimate, own: ProcessEncoding) -> tuple[float, float]:
    """The span of a baseline's clock in which anyone was followed."""
    encoding = estimate.layout.encoding
    return (encoding.first_entry, encoding.last_exit) if own.longest is None else (0, own.longest)


def hazards(
    estimate: Estimate, times: Floats | None, z: float, typical: bool, cohort: Cohort | None
) -> pd.DataFrame:
    """Each on its own clock, at the times after that starts. Bands are symmetric in the log."""
    layout = estimate.layout
    origins = [layout.spec.baseline_origin(process.label) for process in layout.processes]
    if times is not None and times[0] <= min(origins):
        raise ModelError(f"times must be after the origin, {min(origins):g}.")
    has_resets = any(process.exposure.resets for process in layout.processes)
    tables = []
    for cause, own, origin in zip(
        layout.processes, layout.encoding.processes, origins, strict=True
    ):
        first, last = origin + np.array(_observed(estimate, own))
        grid = even_times(origin, last, 200) if times is None else times[times > origin]
        unseen = (grid < first) | (grid > last)
        followed = _designs(estimate, cause, even_times(first, last, 50) - origin)
        values, offset = _reference(estimate, cause, followed, typical, cohort)
        for stratum, design in zip(
            cause.strata, _designs(estimate, cause, grid - origin), strict=True
        ):
            design[:, terms.term_places(cause)] = values
            centre = design @ estimate.parameters + offset
            reach = z * np.sqrt(np.maximum((design @ estimate.covariance * design).sum(axis=1), 0))
            with np.errstate(over="ignore"):
                hazard, lower, upper = np.exp([centre, centre - reach, centre + reach])
            keys = {"cause": cause.label, "stratum": "" if stratum.is_intercept else stratum.name}
            if has_resets:
                keys["clock"] = "reset" if cause.exposure.resets else "common"
            columns = {"time": grid, "hazard": hazard, "lower": lower, "upper": upper}
            tables.append(pd.DataFrame(keys | columns | {"extrapolated": unseen}))
    return pd.concat(tables, ignore_index=True)
