"""Score tests against refits, closed forms and their own null distribution."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from support import case, coin_and_normal, fitted, pbc, simulated

import jointsurv as js
from jointsurv.scans import candidates as candidate_tables
from jointsurv.scans.saddlepoint import Histograms, Saddlepoint

MODEL = case("cohort").model
NUMBERS = ["statistic", "p_value", "effect", "std_error"]


def noise(subjects, count=3, seed=1):
    values = np.random.default_rng(seed).standard_normal((len(subjects), count))
    return pd.DataFrame(values, subjects.id, [f"g{k}" for k in range(count)])


@pytest.fixture(scope="module")
def tables():
    return simulated("cohort", 1000)


@pytest.fixture(scope="module")
def fit():
    return fitted("cohort")


@pytest.fixture(scope="module")
def trial():
    visits, subjects = pbc()
    model = js.JointModel(
        "log(bili) ~ year + (1 + year | id)",
        "Surv(exit, status) ~ trt + age + value(bili)",
        time="year",
        baseline="weibull",
    )
    return model.fit(visits, subjects), subjects.id


def assert_near_refits(table, within=0.12):
    assert table.refit_failure.isna().all()
    z, refit_z = np.sqrt(table.statistic), stats.norm.isf(table.refit_p_value / 2)
    np.testing.assert_allclose(z, refit_z, rtol=within, atol=0.02)
    np.testing.assert_allclose(table.std_error, table.refit_std_error, rtol=within)
    assert np.all(np.abs(table.effect - table.refit_effect) < 2 * within * table.std_error)


@pytest.mark.parametrize(
    ("target", "change", "name"),
    [
        ({"marker": "y"}, {"markers": "y ~ t + x + g + (1 + t | id)"}, ("y", "g")),
        (
            {"marker": "y", "slope": True},
            {"markers": "y ~ t + x + t:g + (1 + t | id)"},
            ("y", "t:g"),
        ),
    ],
)
def test_agrees_with_adding_the_term_to_the_formula(fit, tables, target, change, name):
    visits, subjects = tables
    # Most of this candidate is in the model already, so the adjustment matters.
    g = 5 + noise(subjects).g0.to_numpy() + 4 * subjects.x
    table = fit.score_test(pd.DataFrame({"id": subjects.id, "g": g}), refit=1, **target)
    larger = MODEL.replace(**change).fit(visits, subjects.assign(g=g), start=fit)
    found, ratio = table.loc["g"], js.likelihood_ratio_test(fit, larger)
    assert found.statistic == pytest.approx(ratio.statistic, rel=0.05, abs=0.005)
    assert found.refit_p_value == pytest.approx(ratio.p_value, rel=0.01)
    assert found.refit_effect == pytest.approx(larger.params[name], rel=0.01)
    assert_near_refits(table, within=0.03)


@pytest.mark.parametrize("entry_handling", ["entrants", "source"])
def test_a_hazard_s_test_is_of_the_direct_effect(tables, entry_handling):
    visits, subjects = tables
    model = MODEL.replace(entry_handling=entry_handling)
    first = subjects.id.map(visits.groupby("id").y.first()).fillna(0)
    subjects = subjects.assign(g=noise(subjects).g0.to_numpy() + 4 * subjects.x + first / 4)
    table = model.fit(visits, subjects).score_test(subjects[["id", "g"]], cause=1, refit=1)
    indirect = model.replace(markers="y ~ t + x + g + t:g + (1 + t | id)")
    both = indirect.replace(event={1: MODEL.event + " + g", 2: MODEL.event})
    if entry_handling == "entrants":
        larger = both.fit(visits, subjects, estimator="guarded")
        expected = larger.wald_test(("1", "g"))
    else:
        larger = both.fit(visits, subjects)
        expected = js.likelihood_ratio_test(indirect.fit(visits, subjects), larger)
    assert table.refit_p_value["g"] == pytest.approx(expected.p_value, rel=0.01)
    assert table.refit_effect["g"] == pytest.approx(larger.params["1", "g"], rel=0.01)
    assert_near_refits(table)


def test_a_covariate_of_the_marker_can_be_tested_in_a_hazard(tables):
    fit = MODEL.replace(event="Surv(entry, exit, status) ~ value(y)").fit(*tables)
    assert_near_refits(fit.score_test(tables[1][["id", "x"]], cause=2, refit=1))


@pytest.mark.parametrize("estimator", ["likelihood", "guarded"])
def test_a_variant_that_moves_only_the_marker_is_no_hit(estimator):
    """On the age scale, where selection and a mean that leaves out x would both make it one."""
    model, params, design, *_ = case("age-scale")
    moved = model.replace(markers="y ~ t + x + g + (1 + t | id)")
    truth = params | {"y": params["y"] | {"g": 12.0}, "1": params["1"] | {"value(y)": 0.04}}
    truth["1"]["log_rate"] = -11.8
    visits, subjects = moved.simulate(
        truth,
        4000,
        covariates=lambda rng, n: coin_and_normal(rng, n) | {"g": rng.binomial(2, 0.3, n)},
        seed=0,
        **design | {"entry": (60, 80)},
    )
    fit = model.replace(markers="y ~ t + (1 + t | id)").fit(visits, subjects, estimator=estimator)
    assert fit.score_test(subjects[["id", "g"]], marker="y").p_value["g"] < 1e-50
    found = fit.score_test(subjects[["id", "g"]], cause=1, refit=1).loc["g"]
    assert min(found.p_value, found.refit_p_value) > 0.05


@pytest.mark.parametrize(
    "target", [{"cause": 1}, {"cause": 2}, {"marker": "bili"}, {"marker": "bili", "slope": True}]
)
def test_size_on_a_small_real_cohort(trial, target):
    fit, ids = trial
    rng = np.random.default_rng(0)
    for g in (rng.standard_normal((10_000, len(ids))), rng.binomial(2, 0.1, (10_000, len(ids)))):
        p_values = fit.score_test(g.T, ids=ids, **target).p_value
        assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.007)


@pytest.mark.parametrize("target", [{"cause": 1}, {"cause": 2}, {"marker": "bili"}])
def test_one_carrier_is_no_rarer_than_one_subject(trial, target):
    fit, ids = trial
    for count in (1, 2):
        table = fit.score_test(count * np.eye(len(ids), dtype=int), ids=ids, **target)
        assert table.p_value.min() > 0.2 / len(ids)


def test_an_exponential_hazard_has_a_closed_form(tables):
    subjects = tables[1]
    model = js.JointModel(None, "Surv(exit, status) ~ 1", time="t", baseline="exponential")
    g = noise(subjects).g0
    had = subjects.status == 1
    time = subjects.exit
    expected = (time * had.sum() / time.sum()).to_numpy()
    centred = g.to_numpy() - np.average(g, weights=expected)
    score, information = centred @ had, expected @ centred**2
    found = model.fit(None, subjects).score_test(g, cause=1).loc["g0"]
    dispersion = np.sum((had - expected) ** 2) / (had.sum() - expected @ expected / had.sum())
    assert found.statistic == pytest.approx(score**2 / information / dispersion, rel=1e-3)
    assert found.effect == pytest.approx(score / information, rel=1e-3)


def graded(visits):
    return visits.assign(y=np.digitize(visits.y, [0, 1]))


@pytest.mark.parametrize(
    ("change", "options", "target"),
    [
        ({"mass_points": 2, "markers": "y ~ t + (1 | id)"}, {"n_starts": 1}, {"cause": 1}),
        ({"markers": "y ~ 0 + t + (1 | id)"}, {}, {"marker": "y"}),
        (  # It lacks the marker's trend, which only a robust refit allows for as the scan does.
            {"markers": "y ~ (1 | id)", "family": "ordinal"},
            {"se": "robust"},
            {"marker": "y", "slope": True},
        ),
        ({"markers": "y ~ (1 | id)", "family": "ordinal"}, {}, {"marker": "y"}),
        ({"event": "Surv(entry, exit, status) ~ strata(x) + random(y)"}, {}, {"cause": 1}),
        ({"entry_handling": "reset", "baseline": "piecewise"}, {}, {"cause": "1"}),
        ({}, {"fixed": {"1": {"log_rate": -6.4, "log_shape": 0.55}}}, {"cause": 1}),
        ({}, {"fixed": {"random": {"sd(y:t)": 0}}}, {"cause": 1}),
        ({}, {"weights": "k"}, {"cause": 1}),
        ({}, {"cluster": "home"}, {"marker": "y"}),
    ],
)
def test_other_models_agree_with_refits(tables, change, options, target):
    visits, subjects = tables
    subjects = subjects.assign(k=1 + subjects.id % 4, home=subjects.id // 3)
    visits = graded(visits) if "family" in change else visits
    fit = MODEL.replace(**change).fit(visits, subjects, **options)
    shift = 0 if "slope" in target else 0.03
    assert_near_refits(fit.score_test(shift + noise(subjects, 1), refit=1, **target))


def test_counting_weights_are_repeated_subjects(tables):
    subjects = tables[1].assign(k=1 + tables[1].id % 3)
    rows = subjects.index.repeat(subjects.k)
    repeated = subjects.loc[rows].assign(id=np.arange(len(rows)))
    model = MODEL.replace(markers=None, event="Surv(entry, exit, status) ~ x")
    g = noise(subjects, 40) > 2
    weighted = model.fit(None, subjects, weights="k", se="model").score_test(g, cause=1)
    plain = model.fit(None, repeated).score_test(g.iloc[rows].set_axis(repeated.id), cause=1)
    assert "saddlepoint" in set(plain.method)
    pd.testing.assert_frame_equal(weighted, plain, rtol=2e-3, atol=1e-5)


def test_twins_in_clusters_count_once(tables):
    subjects = tables[1].assign(home=tables[1].id)
    twins = pd.concat([subjects, subjects.assign(id=subjects.id + 10**4)])
    model = MODEL.replace(markers=None, event="Surv(entry, exit, status) ~ x")
    g = noise(subjects, 2000)
    table = model.fit(None, twins, cluster="home").score_test(
        pd.concat([g, g]).set_axis(twins.id), cause=1
    )
    assert table.statistic.mean() == pytest.approx(1, abs=0.1)


@pytest.fixture(scope="module")
def rare_events():
    _, params, design, *_ = case("cohort")
    params = params | {"1": params["1"] | {"log_rate": -9.0}}
    visits, subjects = MODEL.simulate(params, 2000, covariates=coin_and_normal, seed=1, **design)
    return MODEL.fit(visits, subjects), subjects


def test_size_for_rare_variants_and_rare_events(rare_events):
    fit, subjects = rare_events
    count, rng = 100_000, np.random.default_rng(0)
    variants = np.zeros((len(subjects), count), np.int8, order="F")
    # Carriers vary in number, since with so few events any one number gives a lumpy statistic.
    variant = np.repeat(np.arange(count), rng.integers(5, 40, count))
    variants[rng.integers(len(subjects), size=len(variant)), variant] = 1
    table = fit.score_test(variants, ids=subjects.id, cause=1)
    assert np.mean(table.p_value < 0.05) == pytest.approx(0.05, abs=0.005)
    for level in (1e-3, 1e-4):
        assert stats.binomtest(int(np.sum(table.p_value < level)), count, level).pvalue > 0.002
    assert np.mean(stats.chi2.sf(table.statistic, 1) < 1e-4) > 1e-3


def test_size_where_only_those_at_high_risk_vary(rare_events):
    fit, subjects = rare_events
    at_risk = ((subjects.entry > 12) & (subjects.x == 0)).to_numpy()
    g = at_risk * np.random.default_rng(0).standard_normal((5000, len(subjects)))
    table = fit.score_test(g.T, ids=subjects.id, cause=2)
    assert np.mean(table.p_value < 0.05) == pytest.approx(0.05, abs=0.015)


def test_size_where_only_those_whom_the_model_misjudges_vary(tables):
    """A held coefficient gives them a fifth of their events, so information alone rejects 35%."""
    rng = np.random.default_rng(0)
    subjects = tables[1].assign(x=1 * (tables[1].id % 5 == 0))
    subjects["status"] = 1 * (rng.random(len(subjects)) < np.where(subjects.x, 0.4, 0.2))
    model = js.JointModel(None, "Surv(entry, exit, status) ~ x", time="t", baseline="exponential")
    fit = model.fit(None, subjects, fixed={"1": {"x": -1}})
    g = subjects.x.to_numpy() * rng.choice([-1.0, 1.0], (4000, len(subjects)))
    p_values = fit.score_test(g.T, ids=subjects.id).p_value
    assert np.mean(p_values < 0.05) < 0.1


@pytest.mark.parametrize(("seed", "estimator"), [(0, "likelihood"), (1, "guarded")])
def test_a_marker_s_size_under_strong_selection(seed, estimator):
    visits, subjects = simulated("late-entry", 600, seed)
    fit = case("late-entry").model.fit(visits, subjects, estimator=estimator)
    g = np.random.default_rng(0).random((20_000, 600)) < np.resize([0.3, 0.01], (20_000, 1))
    p_values = fit.score_test(g.T, ids=subjects.id, marker="y").p_value
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.006)
    assert np.mean(p_values < 0.001) < 0.0017


def test_size_with_sampling_weights_that_go_with_the_candidates(tables):
    subjects = tables[1].assign(k=8 - 7 * tables[1].x)
    fit = MODEL.fit(tables[0], subjects, weights="k")
    g = np.random.default_rng(0).random((5000, len(subjects))) < 0.1 + 0.5 * subjects.x.to_numpy()
    p_values = fit.score_test(g.T, ids=subjects.id, marker="y").p_value
    assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.012)


def test_a_marker_with_mass_points_agrees_with_a_refit(tables):
    model = MODEL.replace(markers="y ~ t + (1 | id)", mass_points=2)
    truth = model.fit(*tables, n_starts=1)
    design = case("cohort").design
    visits, subjects = truth.simulate(1000, covariates=coin_and_normal, seed=0, **design)
    fit = model.fit(visits, subjects, start=truth)
    assert_near_refits(fit.score_test(noise(subjects, 1), marker="y", refit=1))


def saddlepoint_of(scores, exposures, exposure, z):
    """The p-values of a candidate that is constant over this much exposure."""
    tail = Saddlepoint(scores, exposures, np.ones(len(scores)))
    ones = np.ones(len(z))
    return tail.p_values(Histograms(np.arange(len(z)), ones / exposure**0.5, ones * exposure), z)


WAITS = stats.expon.ppf((np.arange(200_000) + 0.5) / 200_000)


def test_the_saddlepoint_matches_a_gamma_tail():
    z = np.array([2.0, 4.0, 6.0])
    exact = stats.gamma.sf(10 + z * 10**0.5, 10) + stats.gamma.cdf(10 - z * 10**0.5, 10)
    np.testing.assert_allclose(saddlepoint_of(WAITS, 1 + 0 * WAITS, 10, z), exact, rtol=0.03)


def test_the_saddlepoint_knows_that_events_end_exposure():
    """Ten carriers all die, so their exposure is gamma. Less than nothing is out of reach."""
    for exposure in (4.0, 2.5):
        z = np.array([(10 - exposure) / exposure**0.5])
        found = saddlepoint_of(1 - WAITS, WAITS, exposure, z)
        assert found == pytest.approx(stats.gamma.cdf(exposure, 10), rel=0.1)


def test_every_source_and_order_gives_the_same_table(fit, tables, tmp_path, monkeypatch):
    g = noise(tables[1], 7)
    g.iloc[::9, 2] = np.nan
    expected, before = fit.score_test(g, cause=1), g.copy()
    pd.testing.assert_frame_equal(g, before)
    monkeypatch.setattr(candidate_tables, "BLOCK_BYTES", 25_000)
    g = pd.concat([g, g[:5].set_axis(g.index[:5] + 10**5)]).sample(frac=1, random_state=0)
    np.save(tmp_path / "g.npy", g.to_numpy())
    g.to_parquet(tmp_path / "named.parquet")
    g.rename_axis(None).to_parquet(tmp_path / "unnamed.parquet")
    flat, labels = g.reset_index(), {"ids": g.index, "names": g.columns}
    for source, options in [
        (g.astype("Float64"), {}),
        (flat, {}),
        (pl.from_pandas(flat), {}),
        (pa.Table.from_pandas(flat), {}),
        (tmp_path / "named.parquet", {}),
        (str(tmp_path / "unnamed.parquet"), {}),
        (np.load(tmp_path / "g.npy", mmap_mode="r"), labels),
        (np.ma.masked_equal(g.fillna(-9).to_numpy(), -9), labels),
    ]:
        pd.testing.assert_frame_equal(fit.score_test(source, cause=1, **options), expected)


@pytest.mark.parametrize("options", [{}, {"weights": "k"}, {"cluster": "home"}])
@pytest.mark.parametrize("markers", ["y ~ t + x + (1 | id)", "y ~ 0 + t + (1 | id)"])
def test_counts_and_floats_give_the_same_table(tables, options, markers):
    subjects = tables[1].assign(k=1 + tables[1].id % 4, home=tables[1].id // 3)
    fit = MODEL.replace(markers=markers).fit(tables[0], subjects, **options)
    g = np.random.default_rng(0).binomial(2, np.geomspace(1e-4, 0.9, 150), (len(subjects), 150))
    counts, floats = (fit.score_test(v, ids=subjects.id, marker="y") for v in (g, 1.0 * g))
    assert {"saddlepoint", "untested: constant"} <= set(counts.method)
    pd.testing.assert_frame_equal(counts, floats, rtol=1e-5)


def test_missing_constant_and_collinear_candidates(fit, tables):
    subjects = tables[1].set_index("id")
    g = noise(tables[1]).g0
    gappy = g.mask(g > 1)
    table = fit.score_test(
        pd.DataFrame(
            {
                "gappy": gappy,
                "filled": gappy.fillna(gappy.mean()),
                "rescaled": 1e6 + 1e3 * gappy,
                "constant": 0.1 + 0 * gappy,
                "zero": 0,
                "empty": None,
                "covariates": 3 + subjects.w - 2 * subjects.x,
            }
        ),
        cause=1,
    )
    np.testing.assert_allclose(table.statistic[:3], table.statistic["filled"], rtol=1e-8)
    assert table.n_missing["gappy"] == gappy.isna().sum()
    reasons = ["constant", "constant", "all missing", "collinear"]
    assert table.method[3:].tolist() == [f"untested: {reason}" for reason in reasons]
    assert table[NUMBERS][3:].isna().all(axis=None)


def test_a_loaded_fit_needs_the_fitted_data(fit, tables, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded, g = js.load(tmp_path / "fit.json"), noise(tables[1])
    found = loaded.score_test(g, cause=1, visits=tables[0], subjects=tables[1])
    pd.testing.assert_frame_equal(found, fit.score_test(g, cause=1))
    with pytest.raises(js.ModelError, match="holds no data"):
        loaded.score_test(g, cause=1)
    visits, subjects = simulated("cohort", 1000, seed=5)
    with pytest.raises(js.ModelError, match="data that were fitted"):
        loaded.score_test(g, cause=1, visits=visits, subjects=subjects)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda g: g[1:], "no row for 1 subject"),
        (lambda g: g.set_axis(g.index.astype(str) + "a"), "no row for 1,000 subjects"),
        (lambda g: pd.concat([g, g[:2]]), "more than one row for 2"),
        (lambda g: g.assign(site="a"), "must be numbers, unlike 'site'"),
        (lambda g: g.assign(g1=g.g1.where(g.g1 < 2, np.inf)), "infinite.*'g1'"),
        (lambda g: g[["g0", "g0"]], "named 'g0'"),
        (lambda g: g[[]], "no candidates"),
        (lambda g: g.to_numpy(), "needs ids="),
        (lambda g: [1, 2], "not list"),
    ],
)
def test_bad_candidates_are_refused(fit, tables, spoil, message):
    with pytest.raises(js.DataError, match=message):
        fit.score_test(spoil(noise(tables[1])), cause=1)


@pytest.mark.parametrize(
    "target", [{}, {"cause": 3}, {"marker": "z"}, {"cause": 1, "marker": "y"}, {"slope": True}]
)
def test_the_target_must_be_clear(fit, tables, target):
    with pytest.raises(js.ModelError, match="Name one cause="):
        fit.score_test(noise(tables[1]), **target)
