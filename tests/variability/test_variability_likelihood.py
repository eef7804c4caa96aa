"""The likelihood where a marker's error standard deviation has a model of its own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from checks import assert_derivatives, assert_matches_reference
from scipy.integrate import quad
from scipy.stats import multivariate_normal, norm
from support import case, coin_and_normal, flat
from variabilities import DESIGN, MODEL, MODELS, PARAMS, SCALE, SURV, few, without

import jointsurv as js


# With an unseen time as well, the reference has a rule in a rule in a rule, and takes minutes.
@pytest.mark.parametrize("name", [name for name in MODELS if name != "unseen illness"])
def test_the_kernel_agrees_with_the_reference(name):
    model, params = MODELS[name]
    visits, subjects = few(name)
    if name == "two scales":  # The reference takes seconds for each subject.
        subjects = subjects[subjects.status == 1]
        model = model.replace(baseline=dict.fromkeys("12", "weibull"))
    assert_matches_reference(model, (visits[visits.id.isin(subjects.id)], subjects), params)


@pytest.mark.parametrize("name", ["by group", "in time", "the scale alone", "mass points"])
def test_derivatives_agree_with_the_reference_s(name):
    model, params = MODELS[name]
    assert_derivatives(model, few(name), params)


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_agree_with_differences_in_a_random_direction(name):
    model, params = MODELS[name]
    objective = model.likelihood(*few(name))._objective
    at = objective.layout.parameters.to_kernel(params)
    quadrature = replace(objective.probe.choose(at, 1e-9), split=True)
    step = 1e-5 * np.random.default_rng(0).standard_normal(len(at))
    found = objective.sums(at, quadrature, ["hessian"])
    above, below = (objective.sums(at + h, quadrature, ["gradient"]) for h in (step, -step))
    assert (above.value - below.value) / 2 == pytest.approx(found.gradient @ step, 1e-4, 1e-8)
    for slope, bend in (("gradient", "hessian"), ("before_gradient", "before_hessian")):
        change = (getattr(above, slope) - getattr(below, slope)) / 2
        np.testing.assert_allclose(getattr(found, bend) @ step, change, rtol=1e-4, atol=2e-8)


def test_an_intercept_alone_is_the_plain_model():
    model, params, _, visits, subjects, expected = case("cohort")
    params |= {
        "y": without(params["y"], "sigma"),
        SCALE: {"Intercept": np.log(params["y"]["sigma"])},
    }
    found = model.replace(log_sigma="~ 1").likelihood(visits, subjects).contributions(params)
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-5)


def with_visits(counts, sd):
    """Parameters with that spread of log sigma, and subjects who have so many visits."""
    params = PARAMS | {"random": PARAMS["random"] | {f"sd({SCALE}:Intercept)": sd}}
    design = DESIGN | {"gap": 0.04}
    visits, subjects = MODEL.simulate(params, 200, covariates=coin_and_normal, seed=1, **design)
    visits = visits.sample(frac=1, random_state=0)
    wanted = np.take(counts, visits.id, mode="wrap")
    return params, visits[visits.groupby("id").cumcount() < wanted], subjects


@pytest.mark.parametrize("sd", [0.7, 1.0])
def test_the_tolerance_holds_in_the_funnel(sd):
    params, visits, subjects = with_visits([0, 1, 2, 3, 60], sd)
    exact = MODEL.likelihood(visits, subjects, tolerance=1e-10).contributions(params)
    for tolerance in (1e-3, 1e-5, 1e-7):
        found = MODEL.likelihood(visits, subjects, tolerance=tolerance).contributions(params)
        np.testing.assert_allclose(found.log_numerator, exact.log_numerator, rtol=0, atol=tolerance)
    some = visits[visits.id <= 10], subjects[:10]
    named = MODEL.replace(baseline=dict.fromkeys("12", "weibull"))
    reference = named.likelihood(*some, backend="reference", tolerance=1e-7).contributions(params)
    np.testing.assert_allclose(reference, exact[:10], rtol=0, atol=1e-6)


@pytest.mark.parametrize("values", [[0.4], [9.0], [-2.0, 3.5], [1.0, 1.0, 1.0], [0.1, 0.3, 900.0]])
def test_a_marker_apart_from_the_hazard_is_one_plain_integral(values):
    def density(z):
        covariance = 0.8**2 * (1 - 0.5**2) + np.exp(2 * (-1 + 0.9 * z)) * np.eye(len(values))
        given = multivariate_normal(np.full(len(values), 0.3 + 0.8 * 0.5 * z), covariance)
        return given.pdf(values) * norm.pdf(z)

    model = js.JointModel(
        "y ~ 1 + (1 | id)", SURV + "1", time="t", baseline="exponential", log_sigma="~ (1 | id)"
    )
    random = {"sd(y:Intercept)": 0.8, f"sd({SCALE}:Intercept)": 0.9}
    random[f"cor(y:Intercept, {SCALE}:Intercept)"] = 0.5
    params = {"y": {"Intercept": 0.3}, SCALE: {"Intercept": -1}, "1": {"log_rate": 0}}
    visits = pd.DataFrame({"id": 1, "t": np.arange(len(values)) / 4, "y": values})
    subject = pd.DataFrame({"id": [1], "entry": 0, "exit": 1, "status": 1})
    found = model.likelihood(visits, subject).contributions(params | {"random": random})
    expected = quad(density, -8, 14, points=range(-7, 14), epsabs=0)[0]
    assert found.loglik[1] == pytest.approx(np.log(expected) - 1, abs=1e-5)


def test_a_subject_s_result_does_not_depend_on_the_others():
    params, visits, subjects = with_visits([0, 1, 5, 60], 0.7)
    whole = MODEL.likelihood(visits, subjects).contributions(params)
    part = MODEL.likelihood(visits[visits.id > 150], subjects[150:]).contributions(params)
    np.testing.assert_allclose(part, whole[150:], rtol=0, atol=1e-6)


def test_three_independent_scales_multiply():
    _, visits, subjects = with_visits([1, 5, 60], 0.7)
    visits = visits[visits.id <= 6].assign(a=lambda v: v.y**2, b=lambda v: -v.y / 2)
    subjects = subjects[:6].assign(entry=0, status=0)

    def log_density(names):
        model = js.JointModel(
            [f"{name} ~ 1 + (1 | id)" for name in names],
            SURV + "1",
            time="t",
            baseline="exponential",
            covariance="diagonal",
            log_sigma="~ (1 | id)",
        )
        parts = [*names, *(f"log_sigma({name})" for name in names)]
        params = {part: {"Intercept": -0.3} for part in parts} | {"1": {"log_rate": -50}}
        params["random"] = {f"sd({part}:Intercept)": 0.7 for part in parts}
        return model.likelihood(visits, subjects).contributions(params).loglik

    np.testing.assert_allclose(log_density("yab"), sum(map(log_density, "yab")), rtol=0, atol=4e-5)


def test_an_overflow_is_minus_infinity():
    likelihood = MODEL.likelihood(*few("the case"))
    theta = likelihood.pack(PARAMS | {SCALE: {"Intercept": -800, "x": 0}})
    assert likelihood.value_and_grad(theta)[0] == -np.inf


def test_parameters_keep_their_names_and_values():
    likelihood = MODEL.likelihood(*few("the case"))
    assert set(likelihood.index) == set(flat(PARAMS).index)
    back = likelihood.unpack(likelihood.pack(PARAMS))
    np.testing.assert_allclose(back[flat(PARAMS).index], flat(PARAMS), atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_sigma": None}, "needs a model of that standard deviation"),
        ({"log_sigma": {"q": "~ 1"}}, "'q' is not a marker"),
        ({"log_sigma": {"y": "y ~ 1"}}, "nothing before the ~"),
        ({"log_sigma": {"y": 1}}, "must be text"),
        ({"log_sigma": "~ (1 + t | id)"}, "no other random effect"),
        ({"log_sigma": "~ (1 | clinic)"}, "one subject id"),
        ({"log_sigma": "~ value(y)"}, "cannot hold association terms"),
        ({"log_sigma": "~ 0 + (1 | id)"}, "needs an intercept"),
        ({"log_sigma": "~ y"}, "its own marker"),
        ({"family": "poisson"}, "is for Gaussian markers"),
        ({"markers": None, "event": SURV + "x"}, "the model has none"),
        ({"event": SURV + "log_sigma(q)"}, "is not a marker"),
        ({"event": SURV + "log_sigma(y, lag=1)"}, "log_sigma"),
        ({"markers": [f"{y} ~ (1 | id)" for y in "yabc"], "log_sigma": "~ (1 | id)"}, "limit is 3"),
    ],
)
def test_what_cannot_be_integrated_is_refused(changes, message):
    with pytest.raises(js.ModelError, match=message):
        MODEL.replace(**changes)
