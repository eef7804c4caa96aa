"""Tests and intervals of a fit's parameters, and cohorts drawn from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv import simulation
from jointsurv.design.parameters import Params
from jointsurv.estimation import inference
from jointsurv.estimation.profile import profile_intervals
from jointsurv.fit.access import shards_of, usable
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit

Name = tuple[str, str]


def table(fit: Fit, level: float = 0.95) -> pd.DataFrame:
    """Each parameter's `estimate`, `std_error`, Wald `lower` and `upper`, and `p_value`.

    Intervals for standard deviations, correlations and probabilities are made on the log,
    Fisher's z and logit scales. There is no p-value where zero is not inside the range.
    """
    return inference.wald_table(usable(fit, "intervals"), level)


def wald_test(fit: Fit, *hypotheses: Name | Params, values: ArrayLike = 0.0) -> inference.Test:
    """Test that each hypothesis equals its value. Returns (statistic, df, p_value).

    A hypothesis is a (part, term), or `{(part, term): weight}` for a weighted sum.
    """
    return inference.wald_test(fit.estimate, hypotheses, np.asarray(values, dtype=float))


def profile(
    fit: Fit,
    *names: Name,
    level: float = 0.95,
    visits: Any = None,
    subjects: Any = None,
    events: Any = None,
) -> pd.DataFrame:
    """Profile-likelihood intervals for the named parameters, at about eight refits each."""
    places = [fit.estimate.layout.parameters.place(name) for name in names]
    with using_threads(fit.threads):
        shards = shards_of(fit, visits, subjects, events)
        return profile_intervals(fit.estimate, shards, places, level)


def simulate(
    fit: Fit,
    n: int,
    *,
    follow_up: Sequence[float],
    gap: float,
    entry: Sequence[float] | None = None,
    from_origin: float = 0.0,
    covariates: simulation.Covariates = None,
    seed: Any = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """As `JointModel.simulate`, from the estimates and with the fitted knots and levels."""
    design = simulation.Recruitment(covariates, entry, follow_up, gap, from_origin)
    return simulation.simulate(usable(fit, "a simulation").layout, fit.params, n, design, seed)
