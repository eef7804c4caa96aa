"""Scans of event histories, latent classes and random variances."""

import numpy as np
import pytest
from support import case, coin_and_normal, pbc

import jointsurv as js


def with_g(model, part):
    """The model with g in one part's formula."""
    if part == "membership":
        return model.replace(membership=model.membership + " + g")
    if part == "log_sigma(y)":
        return model.replace(log_sigma={"y": model.log_sigma["y"] + " + g"})
    if part == "admission":
        return model.replace(recurrent={part: model.recurrent[part] + " + g"})
    return model.replace(event=model.event | {part: model.event[part] + " + g"})


def with_variant(rng, n):
    return coin_and_normal(rng, n) | {"g": rng.binomial(2, 0.5, n) - 1}


def assert_holds_size(fit, ids, **target):
    g = np.random.default_rng(0).random((20_000, len(ids)), np.float32)
    carries = g < np.resize([0.3, 12 / len(ids)], (len(g), 1))
    p_values = fit.score_test(carries.T, ids=ids, **target).p_value
    assert p_values.notna().all()
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.007)
    assert np.mean(p_values < 0.001) < 0.0018


@pytest.mark.parametrize(
    ("name", "part", "size", "hit", "miss"),
    [
        ("histories/recurrent", "admission", 0.8, {"cause": "admission"}, "1"),
        ("histories/illness-death", "ill -> dead", 0.8, {"cause": "ill -> dead"}, "healthy -> ill"),
        (
            "histories/unseen-illness",
            "healthy -> ill",
            0.8,
            {"cause": "healthy -> ill"},
            "healthy -> dead",
        ),
        ("latent-classes", "membership", 1.0, None, "1"),
        ("variability", "log_sigma(y)", 0.4, {"marker": "log_sigma(y)"}, "1"),
    ],
)
def test_an_effect_shows_where_it_acts_and_sizes_hold(name, part, size, hit, miss):
    model, params, design, *_ = case(name)
    truth = params | {part: params[part] | {"g[1]" if part == "membership" else "g": size}}
    tables = with_g(model, part).simulate(truth, 800, covariates=with_variant, seed=0, **design)
    fit = model.fit(*tables, start=params)
    g = tables[1].drop_duplicates("id").set_index("id").g
    if hit:
        assert fit.score_test(g, **hit).p_value["g"] < 1e-4
    found = fit.score_test(g, cause=miss, refit=1).loc["g"]
    assert found.p_value > 0.02
    assert abs(found.effect - found.refit_effect) < 0.6 * found.std_error
    for target in (hit or {"marker": "y"}, {"cause": miss}):
        assert_holds_size(fit, g.index, **target)


def test_size_where_a_mixture_makes_some_subjects_information_negative():
    visits, subjects = pbc()
    model = js.JointModel(
        "log(bili) ~ year * latent + (1 + year | id)",
        "Surv(exit, death) ~ age + latent",
        time="year",
        baseline="weibull",
        classes=2,
    )
    assert_holds_size(model.fit(visits, subjects), subjects.id)


def test_a_marker_measured_at_one_time_has_no_slope_to_allow_for():
    visits, subjects = pbc()
    model = js.JointModel("log(bili) ~ (1 | id)", "Surv(exit, death) ~ value(bili)", time="year")
    fit = model.fit(visits[visits.year == 0], subjects, fixed={"bili": {"sigma": 0.3}})
    found = fit.score_test(subjects[["id", "trt"]], refit=1).loc["trt"]
    assert found.refit_p_value == pytest.approx(found.p_value, abs=0.05)
