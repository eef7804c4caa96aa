"""What must hold for any data and parameters."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import case, simulated

import jointsurv as js


def contributions(model, visits, subjects, params):
    return model.likelihood(visits, subjects, tolerance=1e-9).contributions(params)


def jittered(params, seed):
    rng = np.random.default_rng(seed)
    return {
        part: {term: v * rng.uniform(0.7, 1.3) for term, v in terms.items()}
        for part, terms in params.items()
    }


@pytest.fixture(params=range(3))
def draw(request):
    model, params, *_ = case("strong-selection")
    return model, *simulated("strong-selection", 40, request.param), jittered(params, request.param)


def test_survival_is_a_probability_that_falls(draw):
    model, visits, subjects, params = draw
    found = contributions(*draw)
    assert (found.log_entry_survival <= 0).all()
    assert (found.log_entry_survival[subjects.entry.to_numpy() == 0] == 0).all()
    unmeasured = model.replace(baseline={"1": "weibull", "2": "weibull"})
    assert (
        contributions(unmeasured, visits[:0], subjects.assign(status=0), params).loglik <= 0
    ).all()


def test_no_association_splits_the_likelihood(draw):
    model, visits, subjects, params = draw
    params["1"]["value(y)"] = params["2"]["value(y)"] = 0
    y, (sd0, sd1, cor) = params["y"], params["random"].values()
    covariance = np.array([[sd0**2, cor * sd0 * sd1], [cor * sd0 * sd1, sd1**2]])
    expected = []
    for subject in subjects.itertuples():
        own, total = visits[visits.id == subject.id], 0
        z = np.column_stack([np.ones(len(own)), own.t])
        mean = y["Intercept"] + y["t"] * own.t + y["x"] * subject.x
        total += stats.multivariate_normal.logpdf(
            own.y, mean, z @ covariance @ z.T + y["sigma"] ** 2 * np.eye(len(own))
        )
        for cause in (1, 2):
            terms = params[str(cause)]
            shape = np.exp(terms["log_shape"])
            times = stats.weibull_min(
                shape, scale=np.exp(-(terms["log_rate"] + terms["x"] * subject.x) / shape)
            )
            ending = times.logpdf if subject.status == cause else times.logsf
            total += ending(subject.exit) - times.logsf(subject.entry)
        expected.append(total)
    np.testing.assert_allclose(
        contributions(model, visits, subjects, params).loglik, expected, atol=1e-7
    )
    source = contributions(model.replace(entry_handling="source"), visits, subjects, params)
    np.testing.assert_allclose(source.loglik, expected, atol=1e-7)


def test_splitting_a_cause_leaves_survival_unchanged(draw):
    model, visits, subjects, params = draw
    whole = contributions(*draw)
    half = params["1"] | {"log_rate": params["1"]["log_rate"] - np.log(2)}
    was_first = (subjects.status == 1).to_numpy()
    status = subjects.status.mask(was_first & (subjects.id % 2 == 0), 3)
    split = contributions(
        model, visits, subjects.assign(status=status), params | {"1": half, "3": half}
    )
    np.testing.assert_allclose(split.log_entry_survival, whole.log_entry_survival, atol=1e-8)
    np.testing.assert_allclose(split.loglik, whole.loglik - np.log(2) * was_first, atol=1e-8)


@pytest.mark.parametrize("baseline", ["weibull", "gompertz", "spline", "piecewise"])
def test_the_unit_of_time_changes_no_conclusion(baseline):
    model, (visits, subjects), c = (
        case("cohort").model.replace(baseline=baseline),
        simulated("cohort", 500),
        365.25,
    )
    years = model.fit(visits, subjects)
    days = model.fit(
        visits.assign(t=visits.t * c),
        subjects.assign(entry=subjects.entry * c, exit=subjects.exit * c),
    )
    assert days.loglik == pytest.approx(
        years.loglik - (subjects.status > 0).sum() * np.log(c), abs=1e-4
    )
    same = [(cause, term) for cause in "12" for term in ("x", "w", "value(y)")]
    np.testing.assert_allclose(days.params[same], years.params[same], atol=1e-5)
    np.testing.assert_allclose(days.std_errors[same], years.std_errors[same], rtol=1e-4)
    assert days.params["y", "t"] * c == pytest.approx(years.params["y", "t"], rel=1e-5)


def test_the_other_treatments_of_entry(draw):
    model, visits, subjects, params = draw
    ignoring = contributions(model.replace(entry_handling="ignore"), visits, subjects, params)
    np.testing.assert_allclose(ignoring.loglik, contributions(*draw).log_numerator, atol=1e-8)
    assert (ignoring.log_entry_survival == 0).all()
    reset = contributions(model.replace(entry_handling="reset"), visits, subjects, params)
    restarted = contributions(
        model,
        visits.assign(t=visits.t - visits.id.map(subjects.set_index("id").entry)),
        subjects.assign(entry=0.0, exit=subjects.exit - subjects.entry),
        params,
    )
    np.testing.assert_allclose(reset, restarted, atol=1e-8)


def test_splitting_a_row_changes_nothing(draw):
    model, visits, subjects, params = draw
    cut = subjects.entry + (subjects.exit - subjects.entry) * np.random.default_rng(0).uniform(
        size=len(subjects)
    )
    rows = pd.concat([subjects.assign(entry=cut), subjects.assign(exit=cut, status=0)])
    np.testing.assert_allclose(
        contributions(model, visits, rows, params), contributions(*draw), atol=1e-12
    )


def test_results_do_not_depend_on_the_threads():
    model, params, *_ = case("cohort")
    data = simulated("cohort", 9000)
    found = []
    for threads in (1, 2, 3, 7):
        likelihood = model.likelihood(*data, threads=threads)
        value, gradient = likelihood.value_and_grad(likelihood.pack(params))
        found.append([value, *gradient, *model.fit(*data, threads=threads).params])
    assert found[0] == found[1] == found[2] == found[3]


def test_wild_parameters_give_a_number_or_minus_infinity():
    model, params, _, visits, subjects, _ = case("counts-and-binary")
    likelihood = model.likelihood(
        visits[visits.id <= 8], subjects[:8].assign(status=[0, 1, 2, 0] * 2, exit=20)
    )
    theta, rng = likelihood.pack(params), np.random.default_rng(0)
    for spread in np.geomspace(0.3, 1e4, 25):
        value, gradient = likelihood.value_and_grad(
            theta + spread * rng.standard_normal(len(theta))
        )
        assert value < np.inf
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("part", "term", "value", "message"),
    [
        ("y", "sigma", -1, "out of range"),
        ("random", "cor(y:Intercept, y:t)", 1.5, "out of range"),
        ("1", "x", np.nan, "not finite"),
        ("1", "typo", 0, "no parameter"),
    ],
)
def test_bad_parameters_are_refused(part, term, value, message):
    model, params, _, visits, subjects, _ = case("cohort")
    params = copy.deepcopy(params)
    params[part][term] = value
    with pytest.raises(js.ModelError, match=message):
        model.likelihood(visits, subjects).contributions(params)


def test_nodes_that_are_not_kept_give_the_same_fit(monkeypatch):
    model, data = case("cohort").model, simulated("cohort", 500)
    kept = model.fit(*data)
    monkeypatch.setattr("jointsurv.likelihood.objective._MANY_SHARDS", 0)
    monkeypatch.setattr("jointsurv.likelihood.objective._MOST_NODE_BYTES", 1)
    assert model.fit(*data).params.equals(kept.params)
