"""What a family needs to be simulated, beyond its predictor."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.data import _marshal
from jointsurv.design.points import Points
from jointsurv.errors import ModelError
from jointsurv.spec import expressions
from jointsurv.spec.families.transformed import Transformed
from jointsurv.spec.markers import Marker


def refuse_unplaced_knots(markers: tuple[Marker, ...]) -> None:
    for marker in markers:
        if isinstance(marker.family, Transformed) and not marker.family.stated_knots.ndim:
            raise ModelError(
                f"The transformation of '{marker.name}' takes its knots from data. Simulate from a "
                'fit, or state them, as in "transformed(knots=c(0, 20, 26, 30))".'
            )


def trials(
    marker: Marker, visits: Points, covariates: pd.DataFrame
) -> tuple[Floats, dict[str, Floats]]:
    """Each visit's trials, and the columns that state them. `covariates` has a row a period."""
    text = marker.family.trials or "1"
    names = expressions.variables(text)
    if not set(names) <= set(covariates) - set(expressions.variables(marker.response)):
        raise ModelError(
            f"To be simulated, '{marker.name}' needs its trials as a number or as a column of "
            'covariates=, in place of any cbind(): family="binomial(trials=n)".'
        )
    periods = visits.cohort.periods
    rows = _marshal.locate(periods.offsets, periods.time, visits.subject, visits.time)
    columns = {name: covariates[name].to_numpy(float)[rows] for name in names}
    counts = np.broadcast_to(expressions.evaluate(text, columns.__getitem__), len(visits))
    if not np.all((counts >= 0) & (counts % 1 == 0)):
        raise ModelError(f"The trials of '{marker.name}' must be whole numbers.")
    return counts, columns
