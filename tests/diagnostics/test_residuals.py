"""Residuals are centred under the true model, whatever the selection, and expose a wrong one."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from features import FEATURES, by_subject
from scipy import stats
from support import case, fitted, simulated

import jointsurv as js


def z_scores(values, groups, ids):
    """Of each group's sum, with subjects as the independent units."""
    sums = values.groupby([np.asarray(groups), np.asarray(ids)]).sum()
    return sums.groupby(level=0).sum() / np.sqrt((sums**2).groupby(level=0).sum())


def martingale_scores(fit, groups):
    """`groups` is by id."""
    table = fit.martingale_residuals()
    return z_scores(table.residual, table.cause + table.id.map(groups).astype(str), table.id)


def marker_scores(fit, column="residual"):
    table = fit.marker_residuals()
    return z_scores(table[column], table.marker + pd.qcut(table.time, 4).astype(str), table.id)


def cox_snell_scores(fit):
    """Events against unit-exponential exposure, in three ranges of the residual."""
    table = fit.cox_snell_residuals()
    edges = [0, *table.residual.quantile([0.3, 0.6]), np.inf]
    ranges = list(pairwise(edges))
    events = np.array([table.event[table.residual.between(a, b)].sum() for a, b in ranges])
    exposure = np.array([(table.residual.clip(a, b) - a).sum() for a, b in ranges])
    return (events - exposure) / np.sqrt(exposure)


def thirds_of_entry(subjects):
    return pd.qcut(subjects.groupby("id").entry.min(), 3, labels=False)


def assert_centred(fit, subjects):
    assert martingale_scores(fit, thirds_of_entry(subjects)).abs().max() < 3.7
    assert marker_scores(fit).abs().max() < 3.7
    assert marker_scores(fit, "pearson").abs().max() < 3.7
    assert np.abs(cox_snell_scores(fit)).max() < 3.7
    curves = fit.incidence_check().query("observed > 0.05")
    assert ((curves.fitted - curves.observed) / curves.std_error).abs().max() < 3.7


@pytest.mark.parametrize("name", ["late-entry", "strong-selection", "age-scale"])
def test_centred_at_the_true_parameters_under_strong_selection(name):
    visits, subjects = simulated(name, 6000)
    assert_centred(case(name).model.fit(visits, subjects, fixed=case(name).params), subjects)


@pytest.mark.parametrize(
    "name",
    [
        "lag",
        "a changing covariate",
        "a formula and baseline for each named cause",
        "strata, a factor and an uncentred covariate",
        "binomial",
        "poisson with an offset",
        "negative binomial",
        "ordinal",
        "detection limits",
    ],
)
def test_centred_for_each_kind_of_model(name):
    feature = FEATURES[name]
    visits, subjects = feature.simulate(1500)
    assert_centred(feature.model.fit(visits, subjects, fixed=feature.params), subjects)


def test_centred_with_mass_points():
    points = {"points": [-1.0, 1.5], "probabilities": [0.6, 0.4]}
    model = js.JointModel(
        "y ~ t + (1 | id)",
        "Surv(entry, exit, status) ~ value(y)",
        time="t",
        baseline="exponential",
        family="poisson",
        mass_points=points,
    )
    params = {"y": {"Intercept": 0, "t": 0.05}, "1": {"log_rate": -2.8, "value(y)": 0.8}}
    visits, subjects = model.simulate(params, 4000, entry=(0, 8), follow_up=(2, 6), gap=2, seed=0)
    assert_centred(model.fit(visits, subjects, fixed=params), subjects)


@pytest.mark.parametrize(
    "name",
    ["lag", "a changing covariate", "detection limits", "binomial", "poisson with an offset"],
)
def test_residuals_match_brute_force(name):
    feature = FEATURES[name]
    visits, subjects = feature.simulate(60)
    fit = feature.model.fit(visits, subjects, fixed=feature.params)
    expected = fit.martingale_residuals().set_index("id").expected
    cox_snell = fit.cox_snell_residuals().set_index("id").residual
    markers = fit.marker_residuals()
    z = np.reshape(np.meshgrid(*[np.linspace(-6, 6, 97)] * 2), (2, -1))
    b = 0.8 * z[0], 0.15 * (0.3 * z[0] + np.sqrt(1 - 0.3**2) * z[1])

    def hazard(start, stop, s):
        edges = np.union1d(np.linspace(0, 1, 300) ** 2 * (stop - start), [0]) + start
        edges = np.union1d(edges, np.clip(feature.breaks(s), start, stop))
        middles = (edges[1:] + edges[:-1])[:, None] / 2
        return np.diff(edges) @ np.exp(feature.log_hazards(middles, b, s)[0])

    for s in by_subject(subjects)[:8].itertuples():
        own = visits[visits.id == s.id]
        means = np.array([feature.trajectory(t, b, s) for t in own.t])
        logs = np.array([feature.log_density(y, m) for y, m in zip(own.y, means, strict=True)])
        prior, followed = (
            -(z**2).sum(axis=0) / 2 - hazard(0, s.entry, s),
            hazard(s.entry, s.exit, s),
        )
        at_exit = feature.log_hazards(np.array([[s.exit]]), b, s)[0][0]
        posterior = np.exp(prior + logs.sum(axis=0) - followed + s.status * at_exit)
        at_entry = np.exp(prior + logs[own.t <= s.entry].sum(axis=0))
        assert expected[s.id] == pytest.approx(np.average(followed, weights=posterior), abs=1e-4)
        survival = np.average(np.exp(-followed), weights=at_entry)
        assert cox_snell[s.id] == pytest.approx(-np.log(survival), abs=1e-4)

        y, rows = own.y.to_numpy()[:, None], markers[markers.id == s.id]
        inverses = {"binomial": stats.logistic.cdf, "poisson with an offset": np.exp}
        errors = y - inverses.get(name, np.positive)(means)
        if name == "detection limits":
            below, above = -means / 0.5, (2 - means) / 0.5
            errors = np.where(y <= 0, -0.5 * stats.norm.pdf(below) / stats.norm.cdf(below), errors)
            errors = np.where(y >= 2, 0.5 * stats.norm.pdf(above) / stats.norm.sf(above), errors)
            assert rows.at_limit.tolist() == list((own.y <= 0) | (own.y >= 2))
        np.testing.assert_allclose(rows.residual, errors @ posterior / posterior.sum(), atol=1e-4)


def test_each_family_keeps_its_own_fitted_values_among_the_others():
    families = [
        "negative_binomial",
        "gaussian(lower=0)",
        "ordinal",
        "gaussian",
        "binomial",
        "poisson",
    ]
    model = js.JointModel(
        [f"{name} ~ t" for name in "abcdef"],
        "Surv(exit, status) ~ 1",
        time="t",
        id="id",
        baseline="exponential",
        family=dict(zip("abcdef", families, strict=True)),
    )
    line = {"Intercept": -0.2, "t": 0.3}
    params = {"a": line | {"size": 2}, "c": {"t": 0.3, "threshold[0]": 0.2}, "e": line, "f": line}
    params |= {"b": line | {"sigma": 1}, "d": line | {"sigma": 1}, "1": {"log_rate": -2}}
    tables = model.simulate(params, 30, follow_up=(2, 4), gap=1, seed=0)
    inverses = [np.exp, np.positive, stats.logistic.cdf, np.positive, stats.logistic.cdf, np.exp]
    found = model.fit(*tables, fixed=params).marker_residuals().groupby("marker")
    for (_, rows), inverse in zip(found, inverses, strict=True):
        np.testing.assert_allclose(rows.fitted, inverse(0.3 * rows.time - 0.2), atol=1e-9)


def test_an_omitted_covariate_shows_in_the_martingale_residuals():
    model, params, design, *_ = case("strong-selection")
    params = params | {"1": params["1"] | {"x": 0.8}}
    tables = model.simulate(params, 2000, covariates=pd.DataFrame({"x": [0, 1]}), seed=0, **design)
    x = tables[1].set_index("id").x
    assert martingale_scores(model.fit(*tables), x).abs().max() < 2
    wrong = model.replace(event="Surv(entry, exit, status) ~ value(y)").fit(*tables)
    assert martingale_scores(wrong, x).abs().max() > 5


def test_ignoring_entry_shows_in_every_check_of_the_events():
    visits, subjects = simulated("strong-selection", 4000)
    wrong = case("strong-selection").model.replace(entry_handling="ignore").fit(visits, subjects)
    assert martingale_scores(wrong, thirds_of_entry(subjects)).abs().max() > 4
    assert np.abs(cox_snell_scores(wrong)).max() > 4
    curves = wrong.incidence_check()
    assert (curves.fitted < curves.lower).mean() > 0.5


def test_a_missing_curve_shows_in_the_marker_residuals():
    visits, subjects = simulated("cohort", 1000)
    bent = visits.assign(y=visits.y + 0.3 * np.sin(visits.t))
    assert marker_scores(case("cohort").model.fit(bent, subjects)).abs().max() > 6


@pytest.mark.parametrize("handling", ["source", "reset"])
def test_martingale_residuals_sum_to_zero_where_the_likelihood_has_no_denominator(handling):
    visits, subjects = simulated("cohort", 500)
    fit = case("cohort").model.replace(entry_handling=handling).fit(visits, subjects)
    np.testing.assert_allclose(
        fit.martingale_residuals().groupby("cause").residual.sum(), 0, atol=0.01
    )
    np.testing.assert_allclose(fit.marker_residuals().time, visits.t)


def test_a_subjects_residuals_depend_on_no_one_else_and_survive_storage(tmp_path):
    fit, (visits, subjects) = fitted("cohort"), simulated("cohort", 1000)
    fit.save(tmp_path / "fit.json")
    loaded, few = js.load(tmp_path / "fit.json"), subjects[::-97]
    for name in ("marker_residuals", "martingale_residuals", "cox_snell_residuals"):
        whole = getattr(fit, name)()
        part = getattr(loaded, name)(visits[visits.id.isin(few.id)][::-1], few)
        np.testing.assert_allclose(
            part.sort_values("id", kind="stable").residual,
            whole.residual[whole.id.isin(few.id)],
            atol=1e-5,
        )


def test_rows_keep_their_subjects_and_markers_across_shards(monkeypatch):
    model, params, _, visits, subjects, _ = case("two-markers")
    fit = model.fit(visits, subjects, fixed=params)
    whole = fit.marker_residuals()
    for name, rows in whole.groupby("marker"):
        given = visits.dropna(subset=name)[["id", "t", name]]
        np.testing.assert_array_equal(rows[["id", "time", "observed"]], given)
    monkeypatch.setattr("jointsurv.data.shards.SHARD_SIZE", 16)
    pd.testing.assert_frame_equal(fit.marker_residuals(), whole, atol=1e-5)


def test_a_cause_that_the_fit_lacks_is_refused():
    visits, subjects = simulated("cohort", 50)
    with pytest.raises(js.DataError, match="9"):
        fitted("cohort").martingale_residuals(visits, subjects.replace({"status": {1: 9}}))
