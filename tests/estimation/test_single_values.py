"""A marker that no subject has twice, whose error only the hazards tell from its random effect."""

import pytest
from support import case, coin_and_normal, z_scores

import jointsurv as js

MODEL = js.JointModel(
    ["y ~ t + x + (1 | id)", "z ~ x + (1 | id)"],
    "Surv(entry, exit, status) ~ x + value(y) + value(z)",
    time="t",
    baseline="weibull",
)
HAZARD = {"log_rate": -4.0, "log_shape": 0.2, "x": 0.4, "value(y)": 0.3, "value(z)": 1.0}
TRUTH = {
    "y": {"Intercept": 0.0, "t": 0.02, "x": 0.3, "sigma": 0.5},
    "z": {"Intercept": 0.0, "x": 0.3, "sigma": 0.8},
    "1": HAZARD,
    "random": {"sd(y:Intercept)": 1, "sd(z:Intercept)": 1, "cor(y:Intercept, z:Intercept)": 0.3},
}


def cohort(n, seed, sigma=0.8, **design):
    truth = TRUTH | {"z": TRUTH["z"] | {"sigma": sigma}}
    design = case("cohort").design | design
    visits, subjects = MODEL.simulate(truth, n, covariates=coin_and_normal, seed=seed, **design)
    return visits.assign(z=visits.z.where(~visits.id.duplicated())), subjects


@pytest.mark.parametrize("seed", range(3))
def test_a_true_model_is_recovered(seed):
    fit = MODEL.fit(*cohort(4000, seed))
    assert fit.converged
    assert z_scores(fit, TRUTH).abs().max() < 3.5


def test_one_that_is_nearly_all_error_is_named_and_can_be_held():
    data = cohort(4000, 0, sigma=12.0, entry=None)
    with pytest.warns(js.ConvergenceWarning, match="No subject has two values of 'z'.*fixed="):
        assert not MODEL.fit(*data).converged
    held = MODEL.fit(*data, fixed={"z": {"sigma": 12.0}})
    assert "two values" not in (held.failure or "")
