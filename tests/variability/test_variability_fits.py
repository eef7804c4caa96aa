"""Fits of a marker's variability, and all that is done with one."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import assert_same_fit, coin_and_normal, pbc, z_scores
from variabilities import DESIGN, MODEL, MODELS, PARAMS, SCALE, SURV, drawn

import jointsurv as js
from jointsurv.cli import main

SPREAD = ("random", f"sd({SCALE}:Intercept)")


@cache
def fit_of(name, n=400):
    return MODELS[name][0].fit(*drawn(name, n))


@pytest.mark.parametrize(
    "name", ["by group", "in time", "limits", "the scale alone", "uncorrelated", "recurrent"]
)
def test_simulated_parameters_are_recovered(name):
    assert fit_of(name).converged
    assert z_scores(fit_of(name), MODELS[name][1]).abs().max() < 3.5


def test_the_guarded_estimates_recover_them_too():
    fit = MODEL.fit(*drawn("the case", 400), estimator="guarded", start=fit_of("the case"))
    assert fit.converged
    assert z_scores(fit, PARAMS).abs().max() < 3.5
    assert fit.martingale_residuals().groupby("cause").residual.sum().abs().max() < 0.05


def test_a_variance_by_group_is_each_group_s_own():
    visits, subjects = drawn("by group", 400)
    model = js.JointModel("y ~ x", SURV + "1", time="t", id="id", log_sigma="~ 0 + C(x)")
    found = np.exp(model.fit(visits, subjects).params[SCALE])
    np.testing.assert_allclose(found, visits.merge(subjects).groupby("x").y.std(ddof=0), rtol=1e-5)


def test_weights_repeat_subjects_and_units_do_not_matter():
    visits, subjects = drawn("the case", 200)
    twice = [pd.concat([t, t[t.id <= 80].assign(id=lambda t: -t.id)]) for t in (visits, subjects)]
    options = {"estimator": "likelihood", "se": "model"}
    weighted = MODEL.fit(visits, subjects.assign(k=1 + (subjects.id <= 80)), weights="k", **options)
    assert_same_fit(weighted, MODEL.fit(*twice, **options), 5e-3)
    rescaled = MODEL.fit(twice[0].assign(y=1e6 * twice[0].y + 3e7), twice[1], **options)
    for name in (SPREAD, (SCALE, "x"), ("1", SCALE)):
        assert rescaled.params[name] == pytest.approx(weighted.params[name], abs=2e-3)


def test_a_covariate_may_change_from_visit_to_visit():
    visits, subjects = drawn("by group", 400)
    rng = np.random.default_rng(0)
    at_home = rng.random(len(visits)) < 0.4
    visits = visits.assign(
        place=np.where(at_home, "home", "clinic"),
        y=visits.y + at_home * rng.normal(size=len(visits)),
    )
    fit = MODELS["by group"][0].replace(log_sigma="~ x * place").fit(visits, subjects)
    truth = {SCALE: {"place[T.home]": np.log1p(np.exp(1.8)) / 2, "Intercept": -0.9}}
    assert z_scores(fit, truth).abs().max() < 3


@pytest.mark.parametrize("seed", [0, 1])
def test_a_scale_that_does_not_vary_is_found_not_to(seed):
    model, params = MODELS["by group"]
    data = model.simulate(params, 400, covariates=coin_and_normal, seed=seed, **DESIGN)
    free = model.replace(log_sigma=MODEL.log_sigma)
    plain, varying = model.fit(*data), free.fit(*data)
    assert varying.converged
    assert varying.params[SPREAD] < 0.1
    assert 0 < varying.loglik - plain.loglik < 4
    assert free.fit(*data, fixed={SPREAD: 0}).loglik == pytest.approx(plain.loglik, abs=1e-3)


def test_a_gross_error_is_taken_for_one_erratic_subject():
    visits, subjects = drawn("the case", 400)
    model = MODEL.replace(event=SURV + "x + value(y)")
    fit = model.fit(visits.assign(y=visits.y.mask(visits.index == 5, 1e4)), subjects)
    assert fit.converged
    assert z_scores(fit, {"y": PARAMS["y"]}).abs().max() < 3.5


def test_values_that_never_change_are_named_as_the_cause():
    model = js.JointModel(
        "stage ~ year + (1 + year | id)",
        "Surv(exit, death) ~ value(stage)",
        time="year",
        log_sigma="~ (1 | id)",
    )
    with pytest.warns(js.ConvergenceWarning, match="carried forward"):
        assert not model.fit(*pbc()).converged


@pytest.mark.parametrize("log_sigma", ["~ 1", "~ x"])
def test_a_scale_that_the_hazard_s_covariates_fix_is_refused(log_sigma):
    with pytest.raises(js.DataError, match=r"'log_sigma\(y\)' is collinear"):
        MODEL.replace(log_sigma=log_sigma).fit(*drawn("the case", 200))


def test_selection_favours_the_steady():
    fit = fit_of("the case")
    entrants = fit.random_effects(given="entry")
    assert entrants[entrants.effect == f"{SCALE}:Intercept"]["mean"].mean() < -0.01
    assert abs(fit.marker_residuals().pearson.mean()) < 0.05
    means = fit.mean_trajectory([0, 2])["mean"]
    np.testing.assert_allclose(means, fit.params["y"] @ np.array([[1, 1], [0, 2]]), atol=1e-5)


def test_a_scan_finds_what_changes_the_variability():
    visits, subjects = drawn("the case", 400)
    fit = MODEL.replace(log_sigma="~ (1 | id)", event=SURV + "value(y)").fit(visits, subjects)
    found = fit.score_test(subjects.set_index("id")[["x", "w"]], marker=SCALE).p_value
    assert found["x"] < 1e-4
    assert found["w"] > 0.01


@pytest.mark.parametrize("name", ["recurrent", "unseen illness"])
def test_histories_are_forecast_at_each_subject_s_own_variability(name):
    """With no spread of log sigma, the forecast is the plain model's."""
    model, params = MODELS[name]
    process = next(part for part in params if part != SCALE and SCALE in params[part])
    random = {term: v * (SCALE not in term) for term, v in params["random"].items()}
    visits = pd.DataFrame({"id": 1, "t": [1, 1.5, 2, 2.5], "y": [2, -1, 2.5, -0.5]})
    status = model.censored_label
    subjects = pd.DataFrame({"id": [1], "entry": 1, "exit": 3, "status": status, "x": 0})
    subjects = subjects.assign(**dict.fromkeys(model.histories.last_seen.values(), 3))
    found = []
    for spread in (0, 1e-4, 0.4):
        held = params | {"random": random | {SPREAD[1]: spread}}
        fit = model.fit(*drawn(name, 100), fixed=held)
        method = fit.predict_recurrences if model.recurrent else fit.predict_states
        found.append(method(visits, subjects, landmark=3, after=[2]).select_dtypes(float))
    assert params[process][SCALE] > 0
    np.testing.assert_allclose(found[0], found[1], atol=1e-4)
    assert np.abs(found[2] - found[0]).max().max() > 0.01


def test_the_command_fits_predicts_and_reports(tmp_path, capsys):
    files = {name: str(tmp_path / f"{name}.csv") for name in ("visits", "subjects")}
    for table, path in zip(drawn("the case", 400), files.values(), strict=True):
        table.to_csv(path, index=False)
    data = [word for name, path in files.items() for word in (f"--{name}", path)]
    stored, page = str(tmp_path / "fit.json"), tmp_path / "report.html"
    model = ["--marker", MODEL.markers["y"], "--event", MODEL.event, "--time", "t"]
    model += ["--baseline", "weibull", "--log-sigma", "y=~ x + (1 | id)"]
    assert main(["fit", *data, *model, "--save", stored]) == 0
    assert "Variability of y" in capsys.readouterr().out
    assert_same_fit(js.load(stored), fit_of("the case"))
    assert main(["report", stored, *data, "-o", str(page)]) == 0
    assert "Variability of y" in page.read_text()
