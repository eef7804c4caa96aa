"""Values beyond a detection limit, under a random effect far wider than the error."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_ndtr, logsumexp

import jointsurv as js

COUNTS = np.repeat([1, 5, 40], 9)
LIMITS = np.tile(np.linspace(-3, 3, 9), 3)  # In the random effect's standard deviations.


@pytest.mark.parametrize("tolerance", [1e-5, 1e-8])
@pytest.mark.parametrize("sd", [3, 8, 20, 50])
def test_contributions_meet_the_tolerance(sd, tolerance):
    ids = np.repeat(np.arange(len(COUNTS)), COUNTS)
    rows = pd.DataFrame({"id": ids, "lod": sd * LIMITS[ids], "y": sd * LIMITS[ids]})
    rows["t"] = rows.groupby("id").cumcount()
    model = js.JointModel("y ~ 1 + (1 | id)", None, time="t", family="gaussian(lower=lod)")
    likelihood = model.likelihood(rows, tolerance=tolerance)
    params = {"y": {"Intercept": 0, "sigma": 1}, "random": {"sd(y:Intercept)": sd}}
    z, step = np.linspace(-10, 10, 10_001, retstep=True)
    logs = COUNTS[:, None] * log_ndtr(sd * (LIMITS[:, None] - z)) - z**2 / 2
    exact = logsumexp(logs, axis=1) + np.log(step / np.sqrt(2 * np.pi))
    found = likelihood.contributions(params).loglik
    np.testing.assert_allclose(found, exact, rtol=0, atol=tolerance)
