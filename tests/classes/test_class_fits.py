"""All that uses a fit with latent classes."""

import io
import json

import matplotlib
import numpy as np
import oracle
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import entr, expit
from support import assert_same_fit, case, coin_and_normal, simulated, z_scores

import jointsurv as js
from jointsurv import plots
from jointsurv.cli import main

matplotlib.use("agg")
MODEL, PARAMS, DESIGN, *_ = case("latent-classes")
SURV = "Surv(entry, exit, status) ~ "
DATA = simulated("latent-classes", 500)


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(*DATA, n_starts=2, threads=1)


def test_probabilities_match_brute_force(fit):
    visits, subjects = DATA
    people = subjects[:3]
    found = fit.class_probabilities(visits, people, landmark="entry")
    expected = [oracle.of_fit(fit).chances(visits, s, s.entry) for s in people.itertuples()]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    found = fit.class_probabilities(given="entry")[:3]
    expected = [oracle.of_fit(fit).chances(visits[:0], s, s.entry) for s in people.itertuples()]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_shares_and_entropy_summarise_the_probabilities(fit):
    chances, shares = fit.class_probabilities(), fit.class_shares()
    assert chances.index.tolist() == DATA[1].id.tolist()
    odds = fit.params["membership"]
    source = expit(odds["Intercept[1]"] + odds["x[1]"] * DATA[1].x).mean()
    likeliest = chances.idxmax(axis=1)
    expected = {
        "source": [1 - source, source],
        "entrants": fit.class_probabilities(given="entry").mean(),
        "posterior": chances.mean(),
        "assigned": likeliest.value_counts(normalize=True).sort_index(),
        "certainty": chances.max(axis=1).groupby(likeliest).mean(),
    }
    np.testing.assert_allclose(shares, pd.DataFrame(expected), atol=1e-4)
    np.testing.assert_allclose(fit.class_shares(*DATA), shares, atol=1e-4)
    assert fit.entropy == pytest.approx(1 - entr(chances).sum().sum() / 500 / np.log(2), abs=1e-4)


def test_curves_of_each_class_mix_to_the_populations(fit):
    p, times = fit.params, np.array([2.0, 6.0])
    share = expit(p["membership"].sum())
    for curve, column in ((fit.cumulative_incidence, "risk"), (fit.mean_trajectory, "mean")):
        first, second = (curve(times, at={"x": 1, "latent": g})[column] for g in (0, 1))
        mixed = (1 - share) * first + share * second
        np.testing.assert_allclose(curve(times, at={"x": 1})[column], mixed, atol=1e-4)
    gap = fit.contrast("marker", times, between={"latent": [0, 1]})
    np.testing.assert_allclose(
        gap.estimate, p["y", "latent[T.1]"] + p["y", "t:latent[T.1]"] * times
    )
    assert fit.contrast("marker", [0], between={"latent": [0, 1]}).std_error[0] == pytest.approx(
        fit.std_errors["y", "latent[T.1]"]
    )
    through_class = fit.contrast("marker", times, between={"x": [0, 1]}).estimate
    np.testing.assert_allclose(
        through_class, (share - expit(p["membership", "Intercept[1]"])) * gap.estimate
    )
    with pytest.raises(js.ModelError, match="one of 0, 1"):
        fit.mean_trajectory(times, at={"latent": 2})


def test_a_class_is_an_indicator_among_hazard_ratios(fit):
    table = fit.hazard_ratios(per="sd").set_index(["cause", "term"])
    assert table.per_sd["1"].to_dict() == {"x": False, "latent[T.1]": False, "value(y)": True}
    p, chances = fit.params["1"], fit.class_probabilities()[1]
    plain, typical = (fit.baseline_hazards(times=[3], typical=t).hazard[0] for t in (False, True))
    middles = (DATA[1].entry + DATA[1].exit) / 2
    y, effects = fit.params["y"], fit.random_effects().pivot(index="id", columns="effect")["mean"]
    level = y["Intercept"] + y["latent[T.1]"] * chances + effects["y:Intercept"]
    slope = y["t"] + y["t:latent[T.1]"] * chances + effects["y:t"]
    value = np.mean(level.to_numpy() + slope.to_numpy() * middles)
    expected = p["x"] * DATA[1].x.mean() + p["latent[T.1]"] * chances.mean() + p["value(y)"] * value
    assert np.log(typical / plain) == pytest.approx(expected, abs=1e-5)


def test_residuals_are_centred(fit):
    guarded = MODEL.fit(*DATA, start=fit, estimator="guarded")
    assert guarded.martingale_residuals().groupby("cause").residual.sum().abs().max() < 0.05
    assert abs(fit.marker_residuals().residual.mean()) < 0.01
    check = fit.incidence_check()
    assert check.fitted.between(check.lower, check.upper).mean() > 0.9


def test_the_guard_applies_where_only_the_class_selects():
    model = MODEL.replace(event=SURV + "x + latent")
    fit = model.fit(*DATA, estimator="guarded", n_starts=2)
    check = fit.entry_check()
    assert check.df.iloc[0] > 0
    assert 0 < check["shift"].abs().max() < 3
    unselected = MODEL.replace(event=SURV + "x").fit(*DATA, n_starts=2)
    assert unselected.entry_check().df.iloc[0] == 0


def test_weights_count_as_repeats():
    visits, subjects = simulated("latent-classes", 300)
    twice = subjects.id[subjects.status == 1]
    weighted = subjects.assign(weight=1 + subjects.id.isin(twice))
    repeated = [
        pd.concat([table, table[table.id.isin(twice)].assign(id=lambda rows: -rows.id)])
        for table in (visits, subjects)
    ]
    first = MODEL.fit(visits, weighted, weights="weight", se="model", n_starts=3)
    second = MODEL.fit(*repeated, n_starts=3)
    assert_same_fit(first, second, within=0.01)
    np.testing.assert_allclose(first.class_shares(), second.class_shares(), atol=1e-3)


@pytest.mark.parametrize("name", ["recurrent", "unseen-illness"])
def test_classes_in_event_histories(name):
    model, params, design, *_ = case(f"histories/{name}")
    (marker,) = model.parsed_markers
    first = next(iter(model.recurrent or model.event))
    formulas = "recurrent" if model.recurrent else "event"
    stated = getattr(model, formulas)
    model = model.replace(
        markers={marker.name: model.markers[marker.name] + " + latent"},
        classes=2,
        **{formulas: stated | {first: stated[first] + " + latent"}},
    )
    params = params | {
        marker.name: params[marker.name] | {"latent[T.1]": 3.0},
        first: params[first] | {"latent[T.1]": -0.6},
        "membership": {"Intercept[1]": -0.8},
    }
    data = model.simulate(params, 500, covariates=coin_and_normal, seed=0, **design)
    fit = model.fit(*data, n_starts=3)
    assert fit.converged
    assert z_scores(fit, params).abs().max() < 3.5
    np.testing.assert_allclose(fit.class_probabilities().mean(), fit.class_shares().posterior, 1e-3)


def test_the_band_of_a_risk_near_1_stays_high():
    model = MODEL.replace(event="Surv(entry, exit, status == 1) ~ latent", baseline="exponential")
    fit = model.fit(*DATA, n_starts=2)
    steep = fit.class_probabilities().T.dot(DATA[1].set_index("id").status == 1).idxmax()
    table = fit.cumulative_incidence([100], at={"latent": steep}, level=0.95)
    assert table.risk.iloc[-1] > 0.9999
    assert table.lower.iloc[-1] > 0.999


def test_a_stored_fit_keeps_its_classes(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    assert loaded.search == fit.search
    pd.testing.assert_frame_equal(loaded.class_probabilities(*DATA), fit.class_probabilities())


def test_figures_and_the_report(fit, tmp_path):
    ax = plots.class_trajectories(fit, times=[1, 5], ax=Figure().add_subplot())
    shares = fit.class_shares().source
    for g, line in enumerate(ax.lines):
        assert line.get_label() == f"Class {g} ({shares[g]:.0%})"
        expected = fit.mean_trajectory([1, 5], at={"latent": g})["mean"]
        np.testing.assert_allclose(line.get_ydata(), expected)
    ax = plots.class_incidence(fit, times=[1, 5], ax=Figure().add_subplot())
    drawn = [line.get_ydata() for line in ax.lines if len(line.get_ydata())]
    expected = [fit.cumulative_incidence([1, 5], at={"latent": g}).risk for g in (0, 1)]
    np.testing.assert_allclose(drawn, np.reshape(expected, (2, 2, 2)).swapaxes(1, 2).reshape(4, 2))
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("Incidence by class", "x[1]", "starts reached"))


def test_the_command(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, table in zip("vs", DATA, strict=True):
        table.to_parquet(f"{name}.parquet")
    files = ["--visits", "v.parquet", "--subjects", "s.parquet"]
    model = ["--marker", MODEL.markers["y"], "--event", MODEL.event, "--time", "t"]
    model += ["--baseline", "weibull", "--classes", "2", "--membership", "~ x", "--n-starts", "2"]
    assert main(["fit", *files, *model, "--save", "fit.json", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["classes"]["entropy"] == pytest.approx(fit.entropy, abs=1e-4)
    assert found["search"]["starts"] == 2
    for arguments, expected in (
        (["predict", "--table", "class-probabilities", *files], fit.class_probabilities()),
        (["predict", "--table", "class-shares"], fit.class_shares()),
    ):
        assert main([*arguments, "fit.json"]) == 0
        table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=0)
        np.testing.assert_allclose(table, expected, atol=1e-3)
    for kind in ("class-trajectories", "class-incidence"):
        assert main(["plot", "fit.json", *files, "--kind", kind, "-o", f"{kind}.svg"]) == 0
        assert (tmp_path / f"{kind}.svg").stat().st_size


def test_a_bootstrap_starts_from_the_whole_cohorts_classes(fit):
    default, started = (
        js.fit_many(fit.model, *DATA, bootstrap=1, seed=0, threads=1, **options).estimate
        for options in ({}, {"start": fit})
    )
    np.testing.assert_allclose(default, started, rtol=1e-9)
