"""Each feature against mathematics written out by hand, the reference and finite differences."""

import numpy as np
import pandas as pd
import pytest
from checks import assert_derivatives
from features import FEATURES, brute_force
from support import case, simulated

import jointsurv as js


def small(feature):
    """A few subjects with each outcome, and all of a factor's levels."""
    visits, subjects = feature.simulate(200)
    last = subjects.groupby("id").last()
    ids = last.groupby(["status", "x"], observed=True).head(2).index.union(last.index[:8])
    return visits[visits.id.isin(ids)], subjects[subjects.id.isin(ids)]


@pytest.mark.parametrize("name", FEATURES)
def test_contributions_match_brute_force(name):
    feature = FEATURES[name]
    data = small(feature)
    expected = brute_force(feature, *data)
    for options, limit in [
        ({}, 1e-5),
        ({"tolerance": 1e-8}, 1e-7),
        ({"backend": "reference"}, 1e-5),
    ]:
        found = feature.model.likelihood(*data, **options).contributions(feature.params)
        np.testing.assert_allclose(found[expected.columns], expected, rtol=0, atol=limit)


@pytest.mark.parametrize("name", FEATURES)
def test_derivatives(name):
    assert_derivatives(FEATURES[name].model, small(FEATURES[name]), FEATURES[name].params)


@pytest.mark.parametrize("handling", ["entrants", "source"])
def test_derivatives_with_mass_points(handling):
    model, params, *_ = case("cohort")
    points = {
        f"point[{g}](y:{e})": v * (g - 0.8)
        for g in range(3)
        for e, v in (("Intercept", 1), ("t", -0.03))
    }
    random = points | {f"probability[{g}]": p for g, p in enumerate([0.2, 0.5, 0.3])}
    model = model.replace(mass_points=3, entry_handling=handling)
    assert_derivatives(model, simulated("cohort", 40), params | {"random": random})


def test_derivatives_with_directions_that_no_hazard_touches():
    model, params, _, visits, subjects, _ = case("two-markers")
    model = model.replace(event="Surv(entry, exit, status > 0) ~ x + value(y) + value(z)")
    params = {part: terms for part, terms in params.items() if part != "2"}
    assert_derivatives(model, (visits[visits.id <= 8], subjects[:8]), params)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("binomial", [1]),
        ("binomial", [0] * 12),
        ("poisson with an offset", [0] * 12),
        ("negative binomial", [0] * 12),
        ("detection limits", [0] * 12),
        ("detection limits", [2]),
    ],
)
@pytest.mark.parametrize("sd", [0.8, 4.0])
def test_the_tolerance_holds_for_skewed_posteriors(name, values, sd):
    feature = FEATURES[name]
    visits = pd.DataFrame({"id": 1, "t": np.linspace(2, 6, len(values)), "y": values})
    subjects = pd.DataFrame({"id": [1], "entry": 2, "exit": 6, "status": 0, "height": 170})
    params = feature.params | {"random": feature.params["random"] | {"sd(y:Intercept)": sd}}
    found = feature.model.likelihood(visits, subjects).contributions(params)
    exact = feature.model.likelihood(visits, subjects, backend="reference", tolerance=1e-7)
    np.testing.assert_allclose(found, exact.contributions(params), rtol=0, atol=1e-5)


def test_limits_may_differ_from_row_to_row():
    feature = FEATURES["detection limits"]
    visits, subjects = small(feature)
    expected = feature.model.likelihood(visits, subjects).contributions(feature.params)
    # Only a value at its limit is affected by it, and a missing limit is none.
    rows = visits.assign(
        low=np.where(visits.y <= 0, 0, np.nan), high=np.where(visits.y >= 2, 2, visits.y + 1)
    )
    model = feature.model.replace(family="gaussian(lower=low, upper=high)")
    found = model.likelihood(rows.assign(y=rows.y.replace(0, -7)), subjects).contributions(
        feature.params
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("covariance", ["block", "diagonal"])
def test_a_structured_covariance_is_the_full_one_with_zeros(covariance):
    model, params, _, visits, subjects, _ = case("two-markers")
    structured = model.replace(covariance=covariance).likelihood(visits, subjects)
    kept = {term: v for term, v in params["random"].items() if ("random", term) in structured.index}
    assert len(kept) == {"block": 6, "diagonal": 4}[covariance]
    zeros = dict.fromkeys(params["random"], 0) | kept
    expected = model.likelihood(visits, subjects).contributions(params | {"random": zeros})
    np.testing.assert_allclose(
        structured.contributions(params | {"random": kept}), expected, atol=1e-9
    )


def test_too_high_a_rank_is_refused():
    names = [f"y{k}" for k in range(16)]
    model = js.JointModel(
        [f"{y} ~ t + (1 + t | id)" for y in names],
        "Surv(exit, status) ~ 1",
        time="t",
        family="binomial",
    )
    visits = pd.DataFrame({"id": 1, "t": [0, 1]} | dict.fromkeys(names, (0, 1)))
    with pytest.raises(js.ModelError, match="32 directions"):
        model.likelihood(visits, pd.DataFrame({"id": [1], "exit": 2, "status": 1}))
