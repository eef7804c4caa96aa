"""Contrasts, bands, hazard ratios and baselines, against closed forms and brute force."""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy import integrate, stats
from support import case, fitted, pbc, simulated

import jointsurv as js

TREATED = {"trt": [0, 1]}


@cache
def trial():
    marker = "log(bili) ~ year + year:trt + (1 + year | id)"
    event = "Surv(exit, status) ~ trt + age + value(bili)"
    return js.JointModel(marker, event, time="year", baseline="weibull").fit(*pbc())


@cache
def constant_hazards():
    event = "Surv(exit, status) ~ trt + sex"
    return js.JointModel(None, event, time="year", baseline="exponential").fit(None, pbc()[1])


def by_delta_method(fit, function):
    """A function of the named parameters, with its standard error."""
    steps = [fit.params * 0 + row for row in np.diag(1e-4 * fit.std_errors)]
    slopes = np.array([function(fit.params + h) - function(fit.params - h) for h in steps]).T
    slopes /= 2e-4 * fit.std_errors.to_numpy()
    return function(fit.params), np.sqrt(np.diag(slopes @ fit.cov.to_numpy() @ slopes.T))


def assert_estimates(table, value, error, column="estimate", within=1e-5):
    np.testing.assert_allclose(table[column], value, atol=within)
    np.testing.assert_allclose(table.std_error, error, rtol=0.02, atol=1e-12)


def test_incidence_and_time_lost_under_constant_hazards():
    fit = constant_hazards()
    male = (pbc()[1].sex == "m").to_numpy()[:, None, None]
    t = np.array([[3.0], [8.0]])

    def curves(p, trt):
        own = [p.xs(term, level="term").to_numpy() for term in ("log_rate", "trt", "sex[T.m]")]
        rates = np.exp(own[0] + own[1] * trt + own[2] * male)
        total = rates.sum(axis=-1, keepdims=True)
        risk = -np.expm1(-total * t)
        return [(rates / total * v).mean(axis=0).ravel() for v in (risk, t - risk / total)]

    for k, what in enumerate(["incidence", "time_lost"]):
        table = fit.contrast(what, [3, 8], between=TREATED, level=0.9)
        assert_estimates(
            table, *by_delta_method(fit, lambda p, k=k: curves(p, 1)[k] - curves(p, 0)[k])
        )
        assert list(table) == ["time", "part", "estimate", "std_error", "lower", "upper", "p_value"]
        z = table.estimate / table.std_error
        np.testing.assert_allclose(table.p_value, 2 * stats.norm.sf(abs(z)))
        np.testing.assert_allclose(
            table.upper, table.estimate + 1.644854 * table.std_error, atol=1e-6
        )
    bands = fit.cumulative_incidence([3, 8], at={"trt": 1}, level=0.95)
    assert_estimates(bands, *by_delta_method(fit, lambda p: curves(p, 1)[0]), column="risk")
    assert (np.diff(bands[["lower", "risk", "upper"]], prepend=0, append=1) > 0).all()


def test_a_treatment_acts_through_the_marker_and_directly():
    fit = trial()
    t = np.array([[0.0], [2.0], [7.0]])

    def total(p):
        direct, link = (p.xs(term, level="term").to_numpy() for term in ("trt", "value(bili)"))
        return (direct + link * p["bili", "year:trt"] * t).ravel()

    assert_estimates(fit.contrast("log_hazard", t, between=TREATED), *by_delta_method(fit, total))
    table = fit.contrast("marker", t, between=TREATED)
    assert_estimates(table, *by_delta_method(fit, lambda p: p["bili", "year:trt"] * t.ravel()))
    assert table.p_value.isna().tolist() == [True, False, False]


def test_incidence_and_time_lost_match_brute_force_after_a_late_start():
    fit = fitted("late-entry")
    visits, subjects = simulated("late-entry", 3)
    times = np.linspace(2, 8, 13)
    truth = oracle.of_fit(fit)
    first, second = (
        np.mean(
            [truth.risks(visits[:0], s, 2, times[1:]) for s in subjects.assign(x=x).itertuples()], 0
        )
        for x in (0, 1)
    )
    asked = {"between": {"x": [0, 1]}, "start": 2, "subjects": subjects}
    gaps = np.vstack([[0, 0], second - first])
    np.testing.assert_allclose(
        fit.contrast("incidence", times, **asked).estimate, gaps.ravel(), atol=3e-5
    )
    lost = fit.contrast("time_lost", [2, 8], **asked).estimate
    np.testing.assert_allclose(lost, [0, 0, *integrate.simpson(gaps, x=times, axis=0)], atol=2e-4)


def test_a_counts_mean_is_over_the_random_effects():
    fit = fitted("counts-and-binary")
    t = np.array([0.0, 4.0])

    def mean(p):
        level, slope, cor = (
            p["random", n] for n in ("sd(y:Intercept)", "sd(y:t)", "cor(y:Intercept, y:t)")
        )
        variance = level**2 + 2 * cor * level * slope * t + (slope * t) ** 2
        return np.exp(p["y", "Intercept"] + p["y"].get("x", 0) + p["y", "t"] * t + variance / 2)

    table = fit.mean_trajectory(t, at={"x": 1})
    assert_estimates(table[table.marker == "y"], *by_delta_method(fit, mean), column="mean")
    assert (table.lower > 0).all()
    assert (table[table.marker == "z"].upper < 1).all()


def test_a_sample_of_profiles_gives_the_same_standard_errors(monkeypatch):
    fit = fitted("cohort")
    sampled = fit.cumulative_incidence(15, level=0.95)
    monkeypatch.setattr("jointsurv.prediction.populations._MOST_PROFILES", 10**6)
    whole = fit.cumulative_incidence(15, level=0.95)
    assert_estimates(sampled, whole.risk, whole.std_error, "risk", 1e-14)


def test_a_loaded_fit_gives_the_same_contrasts(tmp_path):
    trial().save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    for what in ("incidence", "marker"):
        found = loaded.contrast(what, 5, between=TREATED, subjects=pbc()[1].drop(columns="trt"))
        pd.testing.assert_frame_equal(found, trial().contrast(what, 5, between=TREATED))
    assert len(loaded.contrast("time_lost", 5, between=TREATED, at={"age": 50})) == 2


def test_a_covariate_that_changes_must_be_set(tmp_path):
    visits, subjects = pbc()
    event = "Surv(exit, death) ~ albumin + trt"
    fit = js.JointModel(None, event, time="year", baseline="weibull").fit(visits, subjects)
    fit.save(tmp_path / "fit.json")
    at_entry = subjects.merge(visits[visits.year == 0])
    for refused in (
        lambda: fit.cumulative_incidence(10),
        lambda: fit.contrast("time_lost", 10, between=TREATED),
        lambda: js.load(tmp_path / "fit.json").cumulative_incidence(10, subjects=at_entry),
    ):
        with pytest.raises(js.ModelError, match=r"'albumin' changes.*at="):
            refused()
    held = fit.cumulative_incidence(10, at={"albumin": 3.5, "trt": 0}).risk
    person = {"id": [1], "albumin": 3.5, "trt": 0}
    np.testing.assert_allclose(held, fit.predict_risk(None, person, landmark=0, times=10).risk)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"what": "risk"}, "what must be one of"),
        ({"between": {"trt": [0, 1, 2]}}, "two values"),
        ({"between": "trt"}, "two values"),
        ({"between": {"arm": [0, 1]}}, "does not depend on arm"),
        ({"between": {"trt": [0, np.nan]}}, "one number or label"),
        ({"at": {"trt": 1}}, "both set trt"),
        ({"what": "marker", "start": 1}, "only for incidence"),
        ({"times": -1}, "before the origin"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_contrasts_are_refused(changes, message):
    with pytest.raises(js.ModelError, match=message):
        trial().contrast(**{"what": "incidence", "times": 5, "between": TREATED} | changes)


def test_hazard_ratios_per_unit_and_per_standard_deviation():
    fit = trial()
    wald = fit.table().loc["2"]
    by_decade = fit.hazard_ratios(per={"age": -10}).set_index(["cause", "term"]).loc["2"]
    np.testing.assert_allclose(by_decade.hazard_ratio, np.exp(wald.estimate[2:] * [1, -10, 1]))
    assert by_decade.lower["age"] == pytest.approx(np.exp(-10 * wald.upper["age"]))
    per = fit.hazard_ratios(per="sd").query("cause == '2'")
    assert per.per_sd.tolist() == [False, True, True]
    # At the maximum, the subjects' posteriors have the fitted spread.
    spreads = [1, pbc()[1].age.std(ddof=0), fit.params["random", "sd(bili:Intercept)"]]
    np.testing.assert_allclose(per.per, spreads, rtol=1e-3)
    for bad, message in [({"bili": 2}, r"terms are: trt, age, value\(bili\)"), (10, "per must")]:
        with pytest.raises(js.ModelError, match=message):
            fit.hazard_ratios(per=bad)


def test_typical_baselines_do_not_depend_on_where_zero_is(tmp_path):
    subjects = pbc()[1]
    model = js.JointModel(None, "Surv(exit, death) ~ age", time="year", baseline="weibull")
    fit = model.fit(None, subjects)
    centred = model.fit(None, subjects.assign(age=subjects.age - subjects.age.mean()))
    found = fit.baseline_hazards(typical=True)
    pd.testing.assert_frame_equal(found, centred.baseline_hazards(), rtol=1e-3)

    fit.save(tmp_path / "fit.json")
    ratio = js.load(tmp_path / "fit.json").baseline_hazards(typical=True).hazard / found.hazard
    age = subjects.age.mean() + np.log(ratio) / fit.params["1", "age"]
    np.testing.assert_allclose(age, subjects.age[subjects.death == 1].mean(), atol=0.5)


def test_a_cause_too_sparse_for_a_spline_has_a_baseline_and_a_report(tmp_path):
    subjects = pbc()[1]
    subjects = subjects[(subjects.status != 1) | (subjects.groupby("status").cumcount() < 5)]
    fit = js.JointModel(None, "Surv(exit, status) ~ 1", time="year").fit(None, subjects)
    hazards = fit.baseline_hazards().query("cause == '1'").hazard
    np.testing.assert_allclose(hazards, 5 / subjects.exit.sum(), rtol=1e-4)
    fit.report(tmp_path / "report.html")
    assert "Sparse cause" in (tmp_path / "report.html").read_text()


def test_risk_intervals_are_those_of_exact_risks_under_each_draw(monkeypatch):
    fit = fitted("two-markers")
    *_, visits, subjects, _ = case("two-markers")
    asked = {"landmark": "entry", "after": [1, 5], "level": 0.9, "draws": 40}
    quick = fit.predict_risk(visits, subjects[:8], **asked)
    monkeypatch.setattr("jointsurv.prediction.refinement._SHARE_OF_SPREAD", 0)
    exact = fit.predict_risk(visits, subjects[:8], **asked)
    for end in ("lower", "upper"):
        assert ((quick[end] - exact[end]).abs() < 0.02 * (exact.upper - exact.lower)).all()
