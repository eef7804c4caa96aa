"""Weights, robust errors, held parameters, tests and intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_same_fit, case, fitted, simulated

import jointsurv as js

MODEL = case("cohort").model
VALUE = ("1", "value(y)")


@pytest.fixture(scope="module")
def data():
    return simulated("cohort", 1000)


def repeated(visits, subjects, counts):
    copies = subjects.loc[subjects.index.repeat(counts)].reset_index(drop=True)
    copies = copies.assign(person=copies.id, id=copies.index)
    return visits.rename(columns={"id": "person"}).merge(copies[["id", "person"]]), copies


@pytest.mark.parametrize("baseline", ["weibull", "spline"])
def test_integer_weights_equal_repeated_subjects(data, baseline):
    (visits, subjects), model = data, MODEL.replace(baseline=baseline)
    counts = np.random.default_rng(0).integers(0, 4, len(subjects))
    weighted, copies = subjects.assign(n=counts), repeated(visits, subjects, counts)
    by_weight, by_copy = model.fit(visits, weighted, weights="n", se="model"), model.fit(*copies)
    assert_same_fit(by_weight, by_copy)
    assert by_weight.loglik == pytest.approx(by_copy.loglik, abs=1e-3)
    # Copies of one person are a cluster.
    assert_same_fit(model.fit(visits, weighted, weights="n"), model.fit(*copies, cluster="person"))


def test_the_size_of_sampling_weights_does_not_matter(data):
    visits, subjects = data
    weights = np.random.default_rng(0).uniform(0.5, 3, len(subjects))
    small, large = (
        MODEL.fit(visits, subjects.assign(p=weights * k), weights="p") for k in (1e-6, 1e6)
    )
    assert_same_fit(small, large)
    assert "robust" in small.summary()


def test_weights_undo_sampling_by_outcome():
    visits, subjects = simulated("cohort", 8000)
    whole = MODEL.fit(visits, subjects)
    sample = subjects[(subjects.status > 0) | (subjects.id % 4 == 0)]
    sample = sample.assign(p=np.where(sample.status > 0, 1, 4))
    visits = visits[visits.id.isin(sample.id)]
    weighted, plain = MODEL.fit(visits, sample, weights="p"), MODEL.fit(visits, sample)
    assert ((weighted.params - whole.params) / weighted.std_errors).abs().max() < 3
    assert ((plain.params - whole.params) / plain.std_errors).abs().max() > 6


def test_the_sandwich_has_its_closed_form_for_a_constant_hazard(data):
    subjects = data[1].assign(group=data[1].id % 40, p=1 + data[1].id % 3)
    model = js.JointModel(
        None, "Surv(entry, exit, status > 0) ~ 1", time="t", baseline="exponential"
    )
    events, exposure = (
        subjects.p * (subjects.status > 0),
        subjects.p * (subjects.exit - subjects.entry),
    )
    scores = events - exposure * events.sum() / exposure.sum()
    sums = pd.DataFrame({"score": scores, "p": subjects.p, "pp": subjects.p**2})
    sums = sums.groupby(subjects.group).sum()
    jackknifed = sums.score / (1 - (sums.p - sums.pp / sums.p) / sums.p.sum())
    for cluster, totals in ((None, scores), ("group", jackknifed)):
        fit = model.fit(None, subjects, weights="p", cluster=cluster)
        assert fit.params.iloc[0] == pytest.approx(np.log(events.sum() / exposure.sum()))
        assert fit.std_errors.iloc[0] == pytest.approx(
            np.linalg.norm(totals) / events.sum(), rel=3e-3
        )


def test_standard_errors_invert_the_curvature(data):
    fit, likelihood = fitted("cohort"), MODEL.likelihood(*data, tolerance=1e-10)
    theta = likelihood.pack(fit.params)
    steps = 1e-6 * np.eye(len(theta))
    hessian = (
        np.array(
            [
                likelihood.value_and_grad(theta + h)[1] - likelihood.value_and_grad(theta - h)[1]
                for h in steps
            ]
        )
        / 2e-6
    )
    chain = (
        np.array([likelihood.unpack(theta + h) - likelihood.unpack(theta - h) for h in steps]).T
        / 2e-6
    )
    scale = np.outer(fit.std_errors, fit.std_errors)
    np.testing.assert_allclose(
        fit.cov / scale, chain @ np.linalg.inv(-hessian) @ chain.T / scale, atol=5e-3
    )
    assert fit.loglik == pytest.approx(likelihood.value(theta), abs=1e-4)


def test_holding_a_coefficient_at_zero_is_leaving_it_out(data):
    held = MODEL.fit(*data, fixed={"1": {"w": 0}, "2": {"w": 0}})
    without = MODEL.replace(event="Surv(entry, exit, status) ~ x + value(y)").fit(*data)
    index = without.params.index
    np.testing.assert_allclose(
        (held.params[index] - without.params) / without.std_errors, 0, atol=1e-3
    )
    np.testing.assert_allclose(held.std_errors[index], without.std_errors, rtol=2e-3)
    assert held.aic == pytest.approx(without.aic, abs=1e-3)
    assert held.std_errors["1", "w"] == 0


@pytest.mark.parametrize(
    "name",
    [("1", "log_rate"), ("y", "sigma"), ("random", "sd(y:t)"), ("random", "cor(y:Intercept, y:t)")],
)
def test_holding_a_parameter_at_its_estimate_conditions_on_it(data, name):
    fit = fitted("cohort")
    held = MODEL.fit(*data, fixed={name: fit.params[name]})
    variances = np.diag(fit.cov) - fit.cov[name] ** 2 / fit.cov[name][name]
    np.testing.assert_allclose((held.params - fit.params) / fit.std_errors, 0, atol=2e-3)
    np.testing.assert_allclose(held.std_errors.drop(name), np.sqrt(variances.drop(name)), rtol=5e-3)


def test_a_variance_held_at_zero_removes_the_effect(data):
    held = MODEL.fit(*data, fixed={"random": {"sd(y:t)": 0}})
    without = MODEL.replace(markers="y ~ t + x + (1 | id)").fit(*data)
    assert held.loglik == pytest.approx(without.loglik, abs=1e-3)
    assert held.aic == pytest.approx(without.aic, abs=2e-3)


def test_a_warm_start_needs_no_steps(data):
    again = MODEL.fit(*data, start=fitted("cohort"))
    assert again.optimisation.steps == 0
    assert_same_fit(again, fitted("cohort"))
    richer = MODEL.replace(baseline="spline")
    assert_same_fit(richer.fit(*data, start=fitted("cohort")), richer.fit(*data))


@pytest.mark.parametrize(
    "name", [VALUE, ("random", "sd(y:t)"), ("random", "cor(y:Intercept, y:t)")]
)
def test_profile_limits_lose_the_critical_amount(data, name):
    fit = fitted("cohort")
    interval = fit.profile(name).loc[name]
    assert interval.lower < interval.estimate < interval.upper
    for limit in (interval.lower, interval.upper):
        fall = fit.loglik - MODEL.fit(*data, fixed={name: limit}).loglik
        assert 2 * fall == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.02)


def test_wald_and_likelihood_ratio_tests(data):
    fit = fitted("cohort")
    assert fit.wald_test(VALUE).p_value == pytest.approx(fit.table().p_value[VALUE])
    difference = fit.wald_test({("1", "x"): 1, ("2", "x"): -1})
    x = [("1", "x"), ("2", "x")]
    assert difference.statistic == pytest.approx(
        (fit.params[x] @ [1, -1]) ** 2 / ([1, -1] @ fit.cov.loc[x, x] @ [1, -1])
    )
    without = MODEL.replace(event="Surv(entry, exit, status) ~ x + value(y)").fit(*data)
    ratio, wald = js.likelihood_ratio_test(without, fit), fit.wald_test(("1", "w"), ("2", "w"))
    assert ratio.df == wald.df == 2
    assert ratio.statistic == pytest.approx(wald.statistic, rel=0.02)


def test_comparison(data):
    fits = {
        name: MODEL.replace(baseline=name).fit(*data)
        for name in ("exponential", "weibull", "gompertz")
    }
    fits["no slope"] = MODEL.replace(markers="y ~ t + x + (1 | id)").fit(*data)
    table = js.compare(fits)
    assert list(table.n_parameters) == [15, 17, 17, 15]
    np.testing.assert_allclose(table.bic - table.aic, (np.log(1000) - 2) * table.n_parameters)
    assert table.delta_aic["exponential"] > 20
    with pytest.raises(js.ModelError, match="special case"):
        js.likelihood_ratio_test(fits["no slope"], fits["exponential"])


def test_likelihoods_that_cannot_be_compared_are_refused(data):
    visits, subjects = data
    others = {
        "entry": MODEL.replace(entry_handling="source").fit(*data),
        "subjects": MODEL.fit(visits[visits.id > 1], subjects[1:]),
        "scales": MODEL.fit(visits.assign(y=2 * visits.y), subjects),
        "markers": MODEL.fit(visits[1:], subjects),
    }
    for reason, other in others.items():
        with pytest.raises(js.ModelError, match=f"cannot be compared.*{reason}"):
            js.compare([fitted("cohort"), other])
    with pytest.raises(js.ModelError, match="sampling weights"):
        MODEL.fit(visits, subjects.assign(p=2), weights="p").profile(VALUE)


def test_intervals_stay_in_range_and_the_summary_shows_them():
    fit = fitted("cohort", 150)
    table, text = fit.table(), fit.summary()
    assert (table.lower.filter(like="sd(") >= 0).all()
    assert table.loc[("random", "cor(y:Intercept, y:t)"), ["lower", "upper"]].abs().max() <= 1
    ratio, lower, upper = np.exp(table.loc[VALUE, ["estimate", "lower", "upper"]])
    assert f"{ratio:#.4g} ({lower:#.4g}, {upper:#.4g})" in text
    for fact in ('"entrants"', f"AIC {fit.aic:.1f}", f"BIC {fit.bic:.1f}", "150, of whom"):
        assert fact in text
    pd.testing.assert_index_equal(fit.cov.columns, fit.params.index)


def test_a_few_clusters_are_refused_and_a_dozen_give_intervals_that_cover():
    model = js.JointModel(None, "Surv(exit, status) ~ x", time="t", baseline="exponential")
    rng, centre, covered = np.random.default_rng(0), np.arange(240) % 12, 0
    for _ in range(150):
        exit = rng.exponential(np.exp(0.5 * rng.standard_normal(12))[centre])
        subjects = pd.DataFrame(
            {"id": range(240), "exit": exit, "status": 1, "x": centre % 2, "centre": centre}
        )
        row = model.fit(None, subjects, cluster="centre").table().loc["1", "x"]
        covered += row.lower < 0 < row.upper
    assert covered >= 0.9 * 150
    with pytest.raises(js.DataError, match="over 2 clusters"):
        model.fit(None, subjects, cluster="x")
