"""Survival to entry, selection, extrapolation, other origins, baselines and flags."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import case, fitted, pbc, simulated

import jointsurv as js


@pytest.fixture(scope="module")
def two_types():
    """Constant hazards of 0.05 and 0.20, equally likely at the origin, with entry at 3 or 5."""
    subjects = pd.DataFrame(
        {"id": [7, 8], "entry": [5.0, 3.0], "exit": [8.0, 4.0], "status": [1, 0]}
    )
    model = js.JointModel(
        None,
        "Surv(entry, exit, status) ~ (1 | id)",
        time="t",
        baseline="exponential",
        mass_points={"points": np.log([0.05, 0.2]), "probabilities": [0.5, 0.5]},
    )
    return model.fit(None, subjects, fixed={"1": {"log_rate": 0}})


RATES = np.array([0.05, 0.2])


def entrant_weights(time):
    return np.exp(-RATES * time) / np.exp(-RATES * time).sum()


def test_two_types_survive_to_entry_as_the_closed_form_says(two_types):
    found = two_types.entry_survival()
    assert found.id.tolist() == [7, 8]
    np.testing.assert_allclose(found.survival, [0.5733401, np.exp(-3 * RATES).mean()], atol=1e-7)


def test_two_types_are_selected_as_the_closed_form_says(two_types):
    found, points = two_types.selection().set_index("distribution"), np.log(RATES)
    had_event = entrant_weights(8) * RATES
    for name, weights in {
        "source": np.array([0.5, 0.5]),
        "entrants": (entrant_weights(5) + entrant_weights(3)) / 2,
        "posterior": (had_event / had_event.sum() + entrant_weights(4)) / 2,
    }.items():
        mean = weights @ points
        expected = mean, np.sqrt(weights @ (points - mean) ** 2), (mean - points.mean()) / np.log(2)
        assert found.loc[name, ["mean", "sd", "shift"]].tolist() == pytest.approx(expected)


def test_two_types_have_the_hazard_before_the_earliest_entry_extrapolated(two_types):
    late, early = entrant_weights(5) @ RATES, entrant_weights(3) @ RATES
    row = two_types.extrapolation().iloc[0]
    assert row.before == 3
    assert row.hazard_to_entry == pytest.approx((5 * late + 3 * early) / 2)
    assert row.share == pytest.approx(3 * (late + early) / (5 * late + 3 * early))
    assert two_types.extrapolation(before=4).extrapolated[0] == pytest.approx(
        2 * late + 1.5 * early
    )


def test_two_types_have_closed_form_residuals(two_types):
    had_event = entrant_weights(8) * RATES
    expected = [3 * had_event @ RATES / had_event.sum(), entrant_weights(4) @ RATES]
    np.testing.assert_allclose(two_types.martingale_residuals().expected, expected)
    survival = [entrant_weights(5) @ np.exp(-3 * RATES), entrant_weights(3) @ np.exp(-RATES)]
    np.testing.assert_allclose(two_types.cox_snell_residuals().residual, -np.log(survival))


@pytest.mark.parametrize("name", ["late-entry", "age-scale", "strong-selection"])
def test_survival_to_entry_matches_brute_force(name):
    model, params, _, visits, subjects, expected = case(name)
    found = model.fit(visits, subjects, fixed=params).entry_survival().set_index("id")
    np.testing.assert_allclose(np.log(found.survival), expected.log_entry_survival, atol=2e-5)


def test_entrants_are_selected_more_the_later_they_enter_and_their_data_agree():
    model, params, *_ = case("late-entry")
    table = model.fit(*simulated("late-entry", 4000), fixed=params).selection(groups=4)
    assert table.n.eq(1000).all()
    for _, rows in table.groupby("effect"):
        shifts = rows.pivot(index="entry", columns="distribution", values="shift")
        assert shifts.source.eq(0).all()
        assert np.all(np.diff([0, *shifts.entrants]) < 0)
        np.testing.assert_allclose(shifts.posterior, shifts.entrants, atol=3 / np.sqrt(1000))


def test_shift_errors_are_the_spread_of_the_posterior_about_the_entrants():
    model, params, *_ = case("late-entry")
    table = model.fit(*simulated("late-entry", 4000), fixed=params).selection(groups=100)
    entrants, posterior = table[1::3], table[2::3]
    z = (posterior["shift"] - entrants["shift"].to_numpy()) / posterior.shift_error
    assert z.std() == pytest.approx(1, abs=0.2)


def test_at_risk_counts_after_entry_and_up_to_exit(two_types):
    found = two_types.at_risk(times=[3, 4, 4.5, 5, 8, 9])
    assert found.at_risk.tolist() == [0, 1, 0, 0, 1, 0]
    assert found.entered.tolist() == [1, 1, 1, 2, 2, 2]
    assert found.censored.tolist() == [0, 1, 1, 1, 1, 1]
    assert found.events.tolist() == [0, 0, 0, 0, 1, 1]


def test_a_refit_from_another_origin_is_the_fit_of_that_model():
    visits, subjects = simulated("age-scale", 600)
    subjects = subjects.assign(weight=1 + subjects.id % 2, site=subjects.id // 3)
    options = {"weights": "weight", "cluster": "site", "fixed": {"2": {"x": 0.3}}}
    model = case("age-scale").model
    fit = model.fit(visits, subjects, **options)
    other = model.replace(origin=20).fit(visits, subjects, estimator=fit.estimator, **options)
    table = fit.origin_sensitivity(origins=[40, 20]).set_index(["origin", "part", "term"])
    moved = table.xs(20)
    assert table.converged.all()
    assert not {"log_rate", "growth"} & set(moved.index.get_level_values("term"))
    np.testing.assert_allclose(moved.estimate, other.params[moved.index], rtol=1e-6)
    np.testing.assert_allclose(moved.std_error, other.std_errors[moved.index], rtol=1e-6)
    np.testing.assert_allclose(table["shift"].xs(40), 0, atol=1e-6)
    assert moved["shift"].abs().max() > 0.01


def test_origins_that_cannot_be_fitted_are_refused():
    with pytest.raises(js.ModelError, match="after the earliest entry"):
        fitted("age-scale").origin_sensitivity(origins=[60])
    with pytest.raises(js.ModelError, match="Give earlier ones"):
        fitted("strong-selection").origin_sensitivity()
    reset = case("cohort").model.replace(entry_handling="reset").fit(*simulated("cohort", 300))
    with pytest.raises(js.ModelError, match="plays no part"):
        reset.origin_sensitivity(origins=[-1])


def test_a_refit_that_fails_warns_and_has_no_numbers():
    fit = fitted("age-scale")
    visits, subjects = simulated("age-scale", 400)
    separated = subjects.assign(
        status=subjects.status.where((subjects.status != 1) | (subjects.x == 1), 0)
    )
    with pytest.warns(js.ConvergenceWarning, match="origin 30"):
        table = fit.origin_sensitivity(visits, separated, origins=[30])
    assert not table.converged.any()
    assert table[["estimate", "std_error", "shift", "loglik"]].isna().all(axis=None)


def test_a_weibull_baseline_and_its_band_follow_from_the_parameters():
    fit, times = fitted("cohort"), np.array([0.5, 2, 7])
    rows = fit.baseline_hazards(times=times, level=0.9).query("cause == '2'")
    names = [("2", "log_rate"), ("2", "log_shape")]
    rate, shape = np.exp(fit.params[names])
    np.testing.assert_allclose(rows.hazard, rate * shape * times ** (shape - 1))
    slopes = np.column_stack([np.ones(3), 1 + shape * np.log(times)])
    errors = np.sqrt(np.diag(slopes @ fit.cov.loc[names, names].to_numpy() @ slopes.T))
    np.testing.assert_allclose(np.log(rows.upper / rows.hazard), stats.norm.ppf(0.95) * errors)
    with pytest.raises(js.ModelError, match="after the origin"):
        fit.baseline_hazards(times=[0])


def test_spline_baselines_by_stratum_integrate_to_the_predicted_survival():
    subjects = pbc()[1]
    fit = js.JointModel(None, "Surv(exit, death) ~ age + strata(sex)", time="t").fit(None, subjects)
    table = fit.baseline_hazards(times=np.linspace(1e-9, 8, 401))
    for sex in "fm":
        rows = table[table.stratum == f"sex[{sex}]"]
        hazard = integrate.simpson(rows.hazard, x=rows.time) * np.exp(50 * fit.params["1", "age"])
        predicted = fit.cumulative_incidence([8], at={"sex": sex, "age": 50}).survival[0]
        assert np.exp(-hazard) == pytest.approx(predicted, abs=1e-4)


def test_baselines_say_where_they_are_extrapolated():
    table = fitted("age-scale").baseline_hazards(times=[41, 60, 120]).query("cause == '1'")
    assert table.extrapolated.tolist() == [True, False, True]


def flags_of(fit):
    return set(fit.flags().flag)


def test_a_sound_cohort_has_no_flags():
    assert fitted("cohort").flags().empty


def test_late_entry_and_thin_markers_are_flagged():
    model, params, *_ = case("late-entry")
    fit = model.fit(*simulated("late-entry", 500), fixed=params)
    assert {"very late entry", "thin marker data"} <= flags_of(fit)


def test_a_mostly_unseen_hazard_is_flagged():
    model, params, *_ = case("cohort")
    design = {
        "entry": (6, 7),
        "follow_up": (3, 6),
        "gap": 1,
        "covariates": case("cohort").subjects[["x", "w"]],
    }
    fit = model.fit(*model.simulate(params, 200, seed=1, **design), fixed=params)
    assert "extrapolated hazard" in flags_of(fit)


def test_a_sparse_cause_is_flagged_by_name():
    fit = js.JointModel(None, "Surv(exit, status) ~ trt + age + sex", time="t").fit(None, pbc()[1])
    (message,) = fit.flags().query("flag == 'sparse cause'").message
    assert "'1' has 29 events" in message


@pytest.mark.parametrize("handling", ["source", "ignore"])
def test_selection_that_the_fit_leaves_out_is_flagged(handling):
    model = case("strong-selection").model.replace(entry_handling=handling)
    assert "entry not allowed for" in flags_of(model.fit(*simulated("strong-selection", 600)))


def test_an_early_event_among_few_is_flagged(two_types):
    subjects = pd.DataFrame({"id": range(41), "entry": [0] + [2] * 40, "exit": [1] + [3] * 40})
    flags = two_types.flags(None, subjects.assign(status=1 * (subjects.id % 2 == 0)))
    assert "small early risk set" in set(flags.flag)


def test_a_fit_that_did_not_converge_gives_flags_and_counts_and_nothing_else():
    with pytest.warns(js.ConvergenceWarning):
        fit = case("cohort").model.fit(
            *simulated("cohort", 200), max_steps=0, start=case("late-entry").params
        )
    assert fit.flags().flag[0] == "not converged"
    assert fit.at_risk().entered.iloc[-1] == 200
    for method in (
        fit.entry_survival,
        fit.selection,
        fit.extrapolation,
        fit.origin_sensitivity,
        fit.baseline_hazards,
        fit.marker_residuals,
        fit.martingale_residuals,
        fit.cox_snell_residuals,
        fit.incidence_check,
    ):
        with pytest.raises(js.ModelError, match="did not converge"):
            method()
