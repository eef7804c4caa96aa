"""Public cohorts from R's survival package, and other packages' answers on them."""

import numpy as np
import pandas as pd
import pytest
from support import flat, nafld, pbc

import jointsurv as js

BILIRUBIN = "log(bili) ~ year + (1 + year | id)"

# From JM 1.5-2: the log-likelihood, (estimate, standard error) by parameter, sigma, the random
# effects' variances and covariance, and the Weibull shape.
JM = {
    "value(bili)": (
        -1919.221,
        {
            "bili": {"Intercept": (0.49282, 0.05829), "year": (0.18500, 0.01333)},
            "1": {
                "log_rate": (-4.41034, 0.27426),
                "trt": (0.04415, 0.17913),
                "value(bili)": (1.24029, 0.09319),
            },
        },
        (0.34713, 1.00500, 0.03268, 0.07709, 1.01909),
    ),
    "value(bili) + slope(bili)": (
        -1914.523,
        {
            "bili": {"Intercept": (0.48938, 0.05808), "year": (0.19621, 0.01412)},
            "1": {
                "log_rate": (-5.14889, 0.42578),
                "trt": (0.03717, 0.18752),
                "value(bili)": (1.03311, 0.12260),
                "slope(bili)": (2.95099, 1.00009),
            },
        },
        (0.34702, 0.99726, 0.03594, 0.09241, 1.18006),
    ),
}


def assert_usable(fit):
    assert fit.converged
    assert np.all(np.isfinite(fit.std_errors) & (fit.std_errors > 0))


@pytest.mark.parametrize("terms", JM)
def test_pbc_reproduces_jm(terms):
    loglik, table, (sigma, var0, var1, covariance, shape) = JM[terms]
    model = js.JointModel(
        BILIRUBIN, f"Surv(exit, death) ~ trt + {terms}", time="year", baseline="weibull"
    )
    fit, table = model.fit(*pbc()), flat(table)
    np.testing.assert_allclose(fit.std_errors[table.index], table.str[1], rtol=0.02)
    others = {
        "bili": {"sigma": sigma},
        "random": {
            "sd(bili:Intercept)": var0**0.5,
            "sd(bili:year)": var1**0.5,
            "cor(bili:Intercept, bili:year)": covariance / (var0 * var1) ** 0.5,
        },
        "1": {"log_shape": np.log(shape)},
    }
    expected = pd.concat([table.str[0], flat(others)])
    assert ((fit.params - expected) / fit.std_errors).abs().max(skipna=False) < 0.05
    assert fit.loglik == pytest.approx(loglik, abs=0.02)


def test_pbc_with_competing_causes_is_close_to_jm():
    # JM's spline has more coefficients, so agreement is only to a fraction of a standard error.
    fit = js.JointModel(BILIRUBIN, "Surv(exit, status) ~ trt + value(bili)", time="year").fit(
        *pbc()
    )
    assert_usable(fit)
    for cause, expected in (("1", 1.267), ("2", 1.244)):
        name = cause, "value(bili)"
        assert fit.params[name] == pytest.approx(expected, abs=0.25 * fit.std_errors[name])


def test_pbc_with_five_markers_and_two_causes():
    responses = ["log(bili)", "albumin", "log(protime)", "log(ast)", "log(platelet)"]
    links = " + ".join(
        f"value({name})" for name in ["bili", "albumin", "protime", "ast", "platelet"]
    )
    markers = [f"{response} ~ year + (1 + year | id)" for response in responses]
    fit = js.JointModel(markers, f"Surv(exit, status) ~ age + {links}", time="year").fit(*pbc())
    assert_usable(fit)
    assert fit.table().lower["2", "value(bili)"] > 0 > fit.table().upper["2", "value(albumin)"]


def test_pbc_with_three_families():
    model = js.JointModel(
        [BILIRUBIN, "hepato ~ year + (1 | id)", "stage ~ year + (1 | id)"],
        "Surv(exit, status) ~ value(bili) + value(hepato) + value(stage)",
        time="year",
        family={"hepato": "binomial", "stage": "ordinal"},
    )
    fit = model.fit(*pbc())
    assert_usable(fit)
    assert fit.table().lower["random", "cor(hepato:Intercept, stage:Intercept)"] > 0


# From glmer in lme4 2.0.6 with nAGQ = 25: each fixed effect and its error, and the sd.
GLMER = {
    ("hepato", "binomial"): ([(0.06498437, 0.1802304), (0.1399048, 0.02392002)], 2.569856),
    ("platelet", "poisson"): ([(5.45897, 0.02256995), (-0.04059812, 0.0006126538)], 0.3962529),
}


@pytest.mark.parametrize(("marker", "family"), GLMER)
def test_without_association_a_marker_agrees_with_glmer(marker, family):
    fixed, sd = GLMER[marker, family]
    model = js.JointModel(
        f"{marker} ~ year + (1 | id)", "Surv(exit, death) ~ trt", time="year", family=family
    )
    fit = model.fit(*pbc())
    estimates, errors = np.transpose(fixed)
    np.testing.assert_array_less(np.abs(fit.params[marker] - estimates), 0.01 * errors)
    np.testing.assert_allclose(fit.std_errors[marker], errors, rtol=0.01)
    assert fit.params["random"].iloc[0] == pytest.approx(sd, rel=1e-3)


def test_nafld_on_the_age_scale_from_either_origin():
    model = js.JointModel(
        "hdl ~ t + male + (1 + t | id)", "Surv(age, exit, status) ~ male + value(hdl)", time="t"
    )
    data = nafld()
    from_birth, from_18 = model.fit(*data), model.replace(origin=18).fit(*data)
    assert_usable(from_birth)
    assert_usable(from_18)
    # Hardly anyone has a stroke or dies before 18, so the origin cannot matter much.
    assert ((from_birth.params - from_18.params) / from_18.std_errors).abs().max() < 0.1
