"""Fits to cohorts simulated from a known truth."""

import numpy as np
import pytest
from features import FEATURES
from scipy import stats
from support import CASE_NAMES, assert_same_fit, case, coin_and_normal, flat, simulated, z_scores

import jointsurv as js


def assert_recovers(fit, truth):
    """No estimate is far off, alone or with the rest, by standards that fail 1 time in 5,000."""
    assert fit.converged
    scores = z_scores(fit, truth)
    assert scores.abs().max() < stats.norm.isf(5e-5 / len(scores)), scores
    names = [
        name for name in flat(truth).index if not name[1].startswith(("probability[0]", "point[0]"))
    ]
    assert fit.wald_test(*names, values=flat(truth)[names]).p_value > 1e-4


@pytest.mark.parametrize("name", CASE_NAMES)
def test_cases(name):
    model, params, *_ = case(name)
    assert_recovers(model.fit(*simulated(name, 4000)), params)


@pytest.mark.parametrize("name", FEATURES)
def test_features(name):
    feature = FEATURES[name]
    assert_recovers(feature.model.fit(*feature.simulate(4000)), feature.params)


def test_only_the_denominator_removes_the_bias():
    model, params, *_ = case("late-entry")
    table = model.compare_entry(*simulated("late-entry", 4000))
    slopes = table.loc[("y", "t")].unstack()
    errors = (slopes.estimate - params["y"]["t"]) / slopes.std_error
    assert list(table.columns.unique(0)) == ["entrants", "source", "ignore", "reset"]
    assert abs(errors["entrants"]) < 3
    assert (errors[["source", "ignore"]] < -8).all()


def test_the_default_spline_recovers_a_gompertz_hazard():
    model, params, *_ = case("age-scale")
    fit = model.replace(baseline="spline").fit(*simulated("age-scale", 4000))
    keep = ("x", "value(y)")
    assert_recovers(fit, params | {cause: {t: params[cause][t] for t in keep} for cause in "12"})


def test_mass_points():
    model, params, design, *_ = case("strong-selection")
    points, probabilities = np.array([[-1.2, -0.05], [0.2, 0.1], [1.3, -0.175]]), [0.3, 0.5, 0.2]
    random = {
        f"point[{g}](y:{e})": points[g, j]
        for g in range(3)
        for j, e in enumerate(["Intercept", "t"])
    }
    params |= {"random": random | {f"probability[{g}]": p for g, p in enumerate(probabilities)}}
    model = model.replace(mass_points=3)
    data = model.simulate(params, 3000, covariates=coin_and_normal, seed=0, **design)
    assert_recovers(model.fit(*data), params)
    given = model.replace(mass_points={"points": points}).fit(*data)
    assert given.std_errors["random", "point[1](y:t)"] == 0
    assert z_scores(given, {"random": {"probability[1]": 0.5}}).abs().max() < 3


@pytest.mark.parametrize("mass_points", [None, 2])
def test_a_frailty_without_a_marker(mass_points):
    model = js.JointModel(
        None,
        "Surv(entry, exit, status) ~ w + (1 | id)",
        time="t",
        baseline="exponential",
        mass_points=mass_points,
    )
    two = {
        "point[0](1:Intercept)": -0.8,
        "point[1](1:Intercept)": 1.2,
        "probability[0]": 0.6,
        "probability[1]": 0.4,
    }
    params = {
        "random": two if mass_points else {"sd(1:Intercept)": 1.0},
        "1": {"log_rate": -2.0, "w": 0.8},
    }
    design = {"entry": (0, 4), "follow_up": (5, 15), "gap": 1, "covariates": coin_and_normal}
    assert_recovers(model.fit(None, model.simulate(params, 4000, seed=0, **design)[1]), params)


def test_ten_markers_with_twenty_random_effects():
    names = [f"y{k}" for k in range(10)]
    model = js.JointModel(
        [f"{y} ~ t + (1 + t | id)" for y in names],
        "Surv(entry, exit, status) ~ " + " + ".join(f"value({y})" for y in names),
        time="t",
        baseline="weibull",
        covariance="block",
    )
    params = {y: {"Intercept": 0.0, "t": 0.05, "sigma": 0.5} for y in names}
    params["random"] = {}
    for y in names:
        params["random"] |= {
            f"sd({y}:Intercept)": 1.0,
            f"sd({y}:t)": 0.15,
            f"cor({y}:Intercept, {y}:t)": 0.2,
        }
    for cause, sign in (("1", 1), ("2", -1)):
        params[cause] = {"log_rate": -3.5, "log_shape": 0.2} | {
            f"value({y})": 0.15 * sign**k for k, y in enumerate(names)
        }
    visits, subjects = model.simulate(params, 1000, entry=(0, 4), follow_up=(4, 8), gap=1, seed=0)
    # Each marker is measured at its own visits.
    visits[names] = visits[names].mask(np.random.default_rng(0).random((len(visits), 10)) < 0.3)
    assert_recovers(model.fit(visits, subjects), params)


def test_the_reference_backend_gives_the_same_fit():
    model = js.JointModel(
        "y ~ t + (1 | id)", "Surv(entry, exit, status > 0) ~ value(y)", time="t", baseline="weibull"
    )
    data = simulated("strong-selection", 30)
    assert_same_fit(model.fit(*data), model.fit(*data, backend="reference"))
