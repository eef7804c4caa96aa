"""Data that cannot support the model end in a diagnosis, and never in a fit that looks sound."""

import numpy as np
import pytest
from features import FEATURES
from support import assert_same_fit, case, coin_and_normal, simulated, z_scores

import jointsurv as js

MODEL = case("cohort").model


@pytest.fixture(scope="module")
def data():
    return simulated("cohort", 600)


def with_terms(terms):
    return MODEL.replace(event=f"Surv(entry, exit, status) ~ {terms}")


def assert_fails(model, visits, subjects, message, **options):
    with pytest.warns(js.ConvergenceWarning, match=message):
        fit = model.fit(visits, subjects, **options)
    assert not fit.converged
    assert fit.summary().startswith("NOT CONVERGED")
    assert "std. error" not in fit.summary()
    assert np.isfinite([*fit.params, *fit.std_errors, fit.loglik]).all()
    with pytest.raises(js.ModelError, match="did not converge"):
        fit.table()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + w + I(2 * x - w)", r"'I\(2 \* x - w\)' is collinear with 'x', 'w'"),
        ("I(0 * x + 7)", "does not vary"),
        ("value(y) + value(y, lag=0)", "collinear with 'value"),
        ("x + I(1 - x)", "collinear with 'log_rate', 'x'"),
    ],
)
def test_collinear_hazard_terms_are_named(data, terms, message):
    with pytest.raises(js.DataError, match=message):
        with_terms(terms).fit(*data)


def test_collinear_marker_terms_are_named(data):
    with pytest.raises(
        js.DataError, match=r"'I\(1 - x\)' is collinear with 'Intercept', 'x' in the marker 'y'"
    ):
        MODEL.replace(markers="y ~ t + x + I(1 - x) + (1 | id)").fit(*data)
    with pytest.raises(js.DataError, match="constant"):
        MODEL.fit(data[0].assign(y=3.0), data[1])


def test_duplicate_markers_are_named(data):
    model = MODEL.replace(markers=["y ~ t + (1 | id)", "z ~ t + (1 | id)"])
    with pytest.raises(js.DataError, match="'y' and 'z' duplicate"):
        model.fit(data[0].assign(z=38.67 * data[0].y + 1), data[1])


def test_a_cause_with_no_events_is_named(data):
    visits, subjects = data
    with pytest.raises(js.DataError, match="cause '3' has no events"):
        MODEL.replace(baseline={"1": "weibull", "3": "weibull"}).fit(*data)
    with pytest.raises(js.DataError, match="no events"):
        MODEL.fit(visits, subjects.assign(status=0))


@pytest.mark.parametrize(("n", "every"), [(600, 5), (6000, 5), (6000, 1500)])
def test_a_group_with_no_events_is_separation(n, every):
    visits, subjects = simulated("cohort", n)
    spared = (subjects.status != 2) & (np.cumsum(subjects.status != 2) % every == 0)
    assert_fails(
        with_terms("x + g + value(y)"), visits, subjects.assign(g=spared), "'g' of '2'.*separation"
    )


def test_a_separated_binary_marker_is_reported():
    feature = FEATURES["binomial"]
    visits, subjects = feature.simulate(300)
    x = visits.id.map(subjects.set_index("id").x)
    model = feature.model.replace(markers="y ~ t + x + (1 | id)")
    assert_fails(model, visits.assign(y=visits.y * (1 - x)), subjects, "separation")
    assert_fails(model, visits.assign(y=x), subjects, "separation")
    assert_fails(model, visits.assign(y=1 * (visits.t > 4)), subjects, "separation")
    assert_fails(model, visits.assign(y=visits.id % 2), subjects, "separation")


def test_one_visit_each_cannot_give_two_variances(data):
    model = js.JointModel("y ~ t + (1 | id)", "Surv(entry, exit, status) ~ x", time="t")
    assert_fails(model, data[0].drop_duplicates("id"), data[1], "measurement error of 'y'")


def test_counts_with_no_overdispersion_are_reported():
    feature = FEATURES["negative binomial"]
    visits, subjects = feature.simulate(300)
    assert_fails(
        feature.model, visits.assign(y=np.round(np.sqrt(visits.y + 4))), subjects, "Poisson"
    )


def test_running_out_of_steps_is_not_convergence(data):
    assert_fails(
        MODEL,
        *data,
        "max_steps",
        max_steps=1,
        start={**case("cohort").params, "y": {"Intercept": 3, "t": 0, "x": 0, "sigma": 2}},
    )


def test_a_correlation_of_one_is_a_boundary_fit():
    model, params, design, *_ = case("cohort")
    params["random"]["cor(y:Intercept, y:t)"] = 1.0
    fits = [
        model.fit(*model.simulate(params, 400, covariates=coin_and_normal, seed=seed, **design))
        for seed in range(6)
    ]
    on_edge = [fit for fit in fits if fit.params["random", "cor(y:Intercept, y:t)"] > 1 - 1e-6]
    assert all(fit.converged and bool(fit.boundary) == (fit in on_edge) for fit in fits)
    assert "correlation of 1" in on_edge[0].summary()
    assert z_scores(on_edge[0], {part: params[part] for part in "y12"}).abs().max() < 4


def test_a_variance_of_zero_is_a_boundary_fit(data):
    visits, subjects = data
    noise = np.random.default_rng(0).standard_normal(len(visits))
    visits = visits.assign(y=noise - visits.assign(e=noise).groupby("id").e.transform("mean"))
    fit = js.JointModel("y ~ t + (1 | id)", "Surv(entry, exit, status) ~ x", time="t").fit(
        visits, subjects
    )
    assert fit.converged
    assert fit.boundary == ("the variance of y:Intercept is zero",)
    design = np.column_stack([np.ones(len(visits)), visits.t])
    errors = fit.params["y", "sigma"] * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    np.testing.assert_allclose(fit.std_errors["y"][:2], errors, rtol=1e-3)


def test_a_fit_refines_its_quadrature_until_it_does_not_matter(data, monkeypatch):
    monkeypatch.setattr("jointsurv.estimation.solver.LARGEST_SHIFT", 1e-4)
    exact = MODEL.fit(*data, tolerance=1e-11)
    refined = MODEL.fit(*data, tolerance=1e-4)
    assert refined.optimisation.tolerance < 1e-4
    assert refined.optimisation.quadrature_shift <= 1e-4
    assert_same_fit(exact, refined)
    monkeypatch.setattr("jointsurv.estimation.solver.LARGEST_SHIFT", 0)
    assert_fails(MODEL, *data, "finest quadrature")


def test_precise_markers_keep_their_standard_errors():
    model, params, design, *_ = case("cohort")
    params["y"]["sigma"] = 0.003
    data = model.simulate(params, 500, covariates=coin_and_normal, seed=0, **design)
    assert_same_fit(model.fit(*data), model.fit(*data, tolerance=1e-11))


def test_a_covariate_far_from_zero_changes_only_the_intercepts(data):
    visits, subjects = data
    near, far = (
        MODEL.fit(*data),
        MODEL.fit(visits, subjects.assign(w=subjects.w + 1e9, x=subjects.x - 1e8)),
    )
    rest = [name for name in near.params.index if name[1] not in ("Intercept", "log_rate")]
    np.testing.assert_allclose(far.params[rest], near.params[rest], atol=1e-4)
    np.testing.assert_allclose(far.std_errors[rest], near.std_errors[rest], rtol=1e-3)


def test_knots_in_the_wrong_unit_are_refused(data):
    with pytest.raises(js.DataError, match="past the last exit"):
        MODEL.replace(baseline="spline", knots=[1826, 3652]).fit(*data)


def test_a_rank_over_max_rank_is_refused(data):
    count = 5
    visits, rng, names = data[0].copy(), np.random.default_rng(0), [f"z{k}" for k in range(count)]
    visits[names] = rng.integers(2, size=(len(visits), count))
    markers = [f"{name} ~ t + (1 + t | id)" for name in names]
    model = js.JointModel(markers, "Surv(entry, exit, status) ~ x", time="t", family="binomial")
    with pytest.raises(js.ModelError, match=r"10 directions.*max_rank is 8"):
        model.fit(visits, data[1], max_rank=8)
