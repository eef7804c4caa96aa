"""Forecasts and residuals where each subject has an error standard deviation of their own."""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import norm, poisson
from variabilities import MODELS, SCALE, drawn

import jointsurv as js
from jointsurv.prediction import skewness

ENDS = ["lower", "upper", "observed_lower", "observed_upper"]


@cache
def at_truth(name):
    model, params = MODELS[name]
    return model.fit(*drawn(name, 200), fixed=params)


def first(name, count):
    visits, subjects = drawn(name, 200)
    return visits[visits.id <= count], subjects[subjects.id <= count]


def dense_posterior(fit, visits, s, landmark):
    """For the case's model: b and its masses, on an even grid that is fine where the funnel is."""
    truth = oracle.of_fit(fit)
    b, masses = truth.posterior(visits, s, landmark)
    mean = b @ masses
    root = np.linalg.cholesky(np.cov(b[::-1], aweights=masses, ddof=0))[::-1]
    axes = np.meshgrid(np.linspace(-6, 7, 27), *[np.linspace(-7, 7, 41)] * 2, indexing="ij")
    b = mean[:, None] + root @ np.reshape(axes, (3, -1))
    logs = -(np.linalg.solve(truth.covariance_root(), b) ** 2).sum(axis=0) / 2
    logs += sum(truth.log_density(v, b, s) for v in visits[visits.id == s.id].itertuples())
    b, logs = b[:, logs > logs.max() - 25], logs[logs > logs.max() - 25]
    return b, softmax(logs - truth.increments(0, landmark, b, s, 60).sum(axis=(0, 1)))


@pytest.mark.parametrize("slight", [0.06, 0], ids=["cumulants", "densities"])
def test_forecasts_and_residuals_match_brute_force(slight, monkeypatch):
    monkeypatch.setattr(skewness, "_SLIGHT", slight)
    fit = at_truth("the case")
    p = fit.params
    visits = pd.DataFrame({"id": [2, 3, 3, 3, 3], "t": [2, 1, 2, 3, 4], "y": [1, 0, 2.1, -0.4, 2]})
    subjects = pd.DataFrame({"id": [1, 2, 3], "entry": 1, "exit": 4.0, "status": 0, "x": [0, 1, 1]})
    forecasts = fit.predict_markers(visits, subjects, landmark=4, times=[6]).set_index("id")
    residuals = fit.marker_residuals(visits, subjects)
    for s in subjects.itertuples():
        b, masses = dense_posterior(fit, visits, s, 4)
        sigma = np.exp(p[SCALE, "Intercept"] + p[SCALE, "x"] * s.x + b[2])

        def level(t, b=b):
            return p["y", "Intercept"] + b[0] + (p["y", "t"] + b[1]) * t

        found = forecasts.loc[s.id]
        assert found["mean"] == pytest.approx(masses @ level(6), abs=1e-3)
        assert found.link_sd == pytest.approx(
            np.cov(level(6), aweights=masses, ddof=0) ** 0.5, 1e-3
        )
        for end, chance in zip(ENDS, [0.025, 0.975] * 2, strict=True):
            # The grid cannot resolve a step, so the true value's is blurred, and then sharpened.
            z = (found[end] - level(6)) / (sigma if "observed" in end else 0.15 * found.link_sd)
            below = norm.cdf(z) + ("observed" not in end) * z * norm.pdf(z) / 2
            assert masses @ below == pytest.approx(chance, abs=2e-4)
        for row in residuals[residuals.id == s.id].itertuples():
            assert row.fitted == pytest.approx(masses @ level(row.time), abs=1e-3)
            pearson = masses @ ((row.observed - level(row.time)) / sigma)
            assert row.pearson == pytest.approx(pearson, abs=1e-3)


def test_an_erratic_subject_gets_a_wider_band_and_a_higher_risk():
    fit = at_truth("the case")
    t = np.linspace(1, 5, 20)
    swing = np.resize([1, -1, -1, 1], 20)
    visits = pd.DataFrame({"id": np.repeat([1, 2], 20), "t": [*t, *t]})
    visits["y"] = 0.7 + np.append(0.2 * swing, swing)
    subjects = pd.DataFrame({"id": [1, 2], "entry": 1, "x": 0})
    found = fit.predict_markers(visits, subjects, landmark=5, times=[5])
    steady, erratic = found.observed_upper - found.observed_lower
    assert erratic > 3.5 * steady
    risks = fit.predict_risk(visits, subjects, landmark=5, after=[2])
    low, high = risks[risks.cause == "1"].risk
    assert high > 2 * low


@pytest.mark.parametrize("name", ["by group", "in time", "two scales", "classes"])
def test_bands_hold_new_values(name):
    """The first visit after the landmark, of those who made one."""
    visits, subjects = drawn(name)
    visits, subjects = visits[visits.id <= 150], subjects[subjects.id <= 150]
    later = visits[visits.groupby("id").cumcount() == 2].set_index("id")
    subjects = subjects[subjects.id.isin(later.index)].set_index("id")
    subjects["landmark"] = later.t - 0.01
    subjects = subjects.reset_index()
    found = at_truth(name).predict_markers(
        visits[visits.id.isin(later.index)], subjects, landmark="landmark", after=[0.01], level=0.7
    )
    found = found[found.marker == "y"].set_index("id")
    inside = later.y.between(found.observed_lower, found.observed_upper)
    assert abs(inside.mean() - 0.7) < 0.12


@pytest.mark.parametrize("name", MODELS)
def test_residuals_are_centred_and_forecasts_agree_with_them(name):
    fit, data = at_truth(name), first(name, 20)
    residuals = fit.marker_residuals(*data)
    assert abs(residuals.pearson.mean()) < 0.3
    assert 0.6 < residuals.pearson.std() < 1.2
    np.testing.assert_allclose(
        fit.marker_residuals(*first(name, 3)).pearson,
        residuals.pearson[residuals.id <= 3],
        atol=1e-9,
    )
    assert np.isfinite(fit.martingale_residuals(*data).residual).all()


def test_a_constant_scale_predicts_as_the_plain_model_does():
    model, params = MODELS["by group"]
    plain = model.replace(log_sigma=None, family="gaussian(lower=0)")
    scaled = plain.replace(log_sigma="~ 1")
    data = first("by group", 8)
    rest = {part: terms for part, terms in params.items() if part != SCALE}
    fits = [
        plain.fit(*drawn("by group", 200), fixed=rest | {"y": rest["y"] | {"sigma": 0.5}}),
        scaled.fit(*drawn("by group", 200), fixed=rest | {SCALE: {"Intercept": np.log(0.5)}}),
    ]
    forecasts = [fit.predict_markers(*data, landmark=6.5, after=[0, 2]) for fit in fits]
    pd.testing.assert_frame_equal(*forecasts, atol=2e-4)
    pd.testing.assert_frame_equal(*(fit.marker_residuals(*data) for fit in fits), atol=1e-6)


def test_another_marker_s_forecast_mixes_over_the_scale():
    """With no hazard's help and no visits, a count is Poisson about a lognormal mean."""
    model, params = MODELS["with a count"]
    model = model.replace(event="Surv(entry, exit, status) ~ 1")
    hazards = {cause: {"log_rate": -3, "log_shape": 0} for cause in "12"}
    fit = model.fit(*drawn("with a count", 200), fixed=params | hazards)
    subject = pd.DataFrame({"id": [1], "entry": 1, "x": 0})
    found = fit.predict_markers(None, subject, landmark=1, times=[2]).set_index("marker").loc["z"]
    assert found["mean"] == pytest.approx(np.exp(1 + 0.6**2 / 2), rel=1e-4)
    assert found.upper == pytest.approx(np.exp(1 + 0.6 * norm.ppf(0.975)), rel=1e-3)
    means = np.exp(1 + 0.6 * norm.ppf(np.arange(0.5, 2000) / 2000))
    count = brentq(lambda y: poisson.cdf(y, means).mean() - 0.975, 0, 100)
    assert found.observed_upper == round(count)


def test_a_stored_fit_predicts_the_same(tmp_path):
    fit, data = at_truth("in time"), first("in time", 5)
    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    for method in ("predict_markers", "predict_risk"):
        tables = [getattr(f, method)(*data, landmark=6.5, after=[2]) for f in (fit, loaded)]
        pd.testing.assert_frame_equal(*tables)
    assert "Variability of y" in str(loaded.summary())
