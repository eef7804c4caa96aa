"""Per-subject log-likelihoods that were computed by brute force, and worked by hand."""

import numpy as np
import pandas as pd
import pytest
from support import CASE_NAMES, case, flat

import jointsurv as js
from jointsurv import kernel

BACKENDS = ["native", "reference"]
LIMITS = [({}, 1e-4), ({"tolerance": 1e-8}, 1e-6)]


def assert_matches(name, options, limit, count=None):
    model, params, _, visits, subjects, expected = case(name)
    subjects = subjects[:count]
    likelihood = model.likelihood(visits[visits.id.isin(subjects.id)], subjects, **options)
    found = likelihood.contributions(params)
    pd.testing.assert_frame_equal(found, expected[:count], rtol=0, atol=limit)


@pytest.mark.parametrize("instruction_set", kernel.instruction_sets())
@pytest.mark.parametrize(("options", "limit"), LIMITS)
@pytest.mark.parametrize("name", CASE_NAMES)
def test_kernel_matches(name, options, limit, instruction_set, monkeypatch):
    monkeypatch.setenv("JOINTSURV_INSTRUCTION_SET", instruction_set)
    assert_matches(name, options, limit)


@pytest.mark.parametrize(("options", "limit"), LIMITS)
@pytest.mark.parametrize("name", CASE_NAMES)
def test_reference_matches(name, options, limit):
    assert_matches(name, options | {"backend": "reference"}, limit)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_gradient_matches_finite_differences(name):
    model, params, _, visits, subjects, expected = case(name)
    likelihood = model.likelihood(visits, subjects, tolerance=1e-10)
    theta = likelihood.pack(params)
    value, gradient = likelihood.value_and_grad(theta)
    steps = 1e-6 * np.eye(len(theta))
    slopes = [(likelihood.value(theta + h) - likelihood.value(theta - h)) / 2e-6 for h in steps]
    assert value == pytest.approx(expected.loglik.sum(), abs=1e-6)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(likelihood.scores(theta).sum(), gradient, atol=1e-8)
    np.testing.assert_allclose(
        likelihood.unpack(theta)[flat(params).index], flat(params), atol=1e-12
    )


def one_subject(entry, exit, status):
    return pd.DataFrame({"id": [1], "entry": [entry], "exit": [exit], "status": [status]})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("hazard", "row", "expected"),
    [(0.12, (2, 5, 0), 0.6976763), (0.12, (2, 5, 1), 0.0837212), (0.08, (3, 7, 0), 0.7261490)],
)
def test_constant_hazard(hazard, row, expected, backend):
    model = js.JointModel(None, "Surv(entry, exit, status) ~ 1", time="t", baseline="exponential")
    likelihood = model.likelihood(None, one_subject(*row), backend=backend)
    found = likelihood.contributions({"1": {"log_rate": np.log(hazard)}})
    assert np.exp(found.loglik[1]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_types_without_a_marker(backend):
    model = js.JointModel(
        None,
        "Surv(entry, exit, status) ~ (1 | id)",
        time="t",
        baseline="exponential",
        mass_points={"points": np.log([0.05, 0.20]), "probabilities": [0.5, 0.5]},
    )
    params, subject = {"1": {"log_rate": 0}}, one_subject(5, 8, 1)
    likelihood = model.likelihood(None, subject, backend=backend)
    found = np.exp(likelihood.contributions(params).loc[1])
    np.testing.assert_allclose(found, [0.0369477, 0.5733401, 0.0644428], atol=1e-7)
    weights = likelihood.entrant_weights(params).loc[1]
    np.testing.assert_allclose(weights, [0.6791787, 0.3208213], atol=1e-7)
    source = model.replace(entry_handling="source").likelihood(None, subject, backend=backend)
    assert np.exp(source.contributions(params).loglik[1]) == pytest.approx(0.0763989, abs=1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_types_with_a_marker(backend):
    model = js.JointModel(
        "y ~ 1 + (1 | id)",
        "Surv(entry, exit, status) ~ value(y)",
        time="t",
        baseline="exponential",
        mass_points={"points": [0, 1], "probabilities": [0.5, 0.5]},
    )
    params = {
        "y": {"Intercept": 0, "sigma": 1},
        "1": {"log_rate": np.log(0.1), "value(y)": np.log(3)},
    }
    visits = pd.DataFrame({"id": [1], "t": [2.0], "y": [0.2]})
    likelihood = model.likelihood(visits, one_subject(2, 4, 0), backend=backend)
    found = np.exp(likelihood.contributions(params).loc[1])
    np.testing.assert_allclose(found[1:], [0.6837712, 0.2554781], atol=1e-7)
    weights = likelihood.entrant_weights(params).loc[1]
    np.testing.assert_allclose(weights, [0.5986877, 0.4013123], atol=1e-7)
