"""Forecasts and residuals of each family, against a dense grid over the random effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax
from support import case, fitted

import jointsurv as js

CUTS = np.array([-np.inf, -1.0, 0.5, 2.0, np.inf])
SCORES = np.array([10, 20, 25, 30])
LINE = {"Intercept": -0.5, "t": 0.1}
# By family: its parameters, and a measurement's distribution given the predictor.
FAMILIES = {
    "gaussian": (LINE | {"sigma": 0.2}, lambda eta: stats.norm(eta, 0.2)),
    "gaussian(lower=-1, upper=0.5)": (LINE | {"sigma": 0.4}, lambda eta: stats.norm(eta, 0.4)),
    "binomial": (LINE, lambda eta: stats.bernoulli(expit(eta))),
    "poisson": (LINE, lambda eta: stats.poisson(np.exp(eta))),
    "negative_binomial": (LINE | {"size": 2}, lambda eta: stats.nbinom(2, expit(np.log(2) - eta))),
    "ordinal": (
        {"t": 0.1} | {f"threshold[{j}]": cut for j, cut in enumerate(CUTS[1:-1])},
        lambda eta: Scored(eta + 0.5),
    ),
}


class Scored:
    def __init__(self, eta):
        self.eta, self.chances = eta, np.diff(expit(CUTS - eta[:, None]))

    def mean(self):
        return self.chances @ SCORES

    def std(self):
        return np.sqrt(self.chances @ SCORES**2 - self.mean() ** 2 + 1e-12)

    def cdf(self, y):
        return self.chances @ (y >= SCORES)

    def logpmf(self, y):
        if y in SCORES:
            return np.log(self.chances @ (y == SCORES) + 1e-300)
        return stats.logistic.logpdf(CUTS[np.searchsorted(SCORES, y)] - self.eta)


def fit_of(family):
    """At the truth, with random effects so large that posteriors are far from normal."""
    model = js.JointModel(
        "y ~ t + (1 + t | id)",
        "Surv(exit, status) ~ random(y)",
        time="t",
        baseline="exponential",
        family=family,
    )
    params = {
        "y": FAMILIES[family][0],
        "random": {"sd(y:Intercept)": 1.6, "sd(y:t)": 0.2, "cor(y:Intercept, y:t)": 0.0},
        "1": {"log_rate": -2.5, "random(y)[Intercept]": 0.8, "random(y)[t]": 0.0},
    }
    visits, subjects = model.simulate(params, 60, follow_up=(2, 4), gap=1.5, seed=0)
    if family == "ordinal":
        visits["y"] = SCORES[visits.y.astype(int)]
    return model.fit(visits, subjects, fixed=params), visits, subjects


def posterior(family, visits, until, event, t):
    """The predictor at t on an even grid, with its masses. The slope is summed out."""
    z = np.linspace(-1, 1, 361)[:, None]
    eta, slope = np.broadcast_arrays(14 * z, np.linspace(-1.2, 1.2, 61))
    level = (eta + 0.5 - (0.1 + slope) * t).ravel()
    slope = slope.ravel()
    logs = -((level / 1.6) ** 2 + (slope / 0.2) ** 2) / 2
    logs += event * 0.8 * level - until * np.exp(-2.5 + 0.8 * level)
    for visit in visits.itertuples():
        measure = FAMILIES[family][1](level - 0.5 + (0.1 + slope) * visit.t)
        if "lower" in family and not -1 < visit.y < 0.5:
            logs += measure.logcdf(-1) if visit.y < 0 else measure.logsf(0.5)
        else:
            logs += (measure.logpdf if "gaussian" in family else measure.logpmf)(visit.y)
    return eta[:, 0], softmax(logs).reshape(eta.shape).sum(axis=1)


def assert_forecast(family, fit, visits):
    row = fit.predict_markers(visits, {"id": [1]}, landmark=3, times=4, level=0.9).iloc[0]
    eta, masses = posterior(family, visits, 3, 0, 4)
    distribution = FAMILIES[family][1]
    assert row["mean"] == pytest.approx(masses @ distribution(eta).mean(), rel=2e-4, abs=1e-4)
    below = np.cumsum(masses)
    for chance, end in [(0.05, "lower"), (0.95, "upper")]:
        inner = (below > 1e-6) & (below < 1 - 1e-6)
        z = stats.norm.ppf(below[inner])
        value = np.interp(stats.norm.ppf(chance), z, eta[inner] + (eta[1] - eta[0]) / 2)
        expected = distribution(np.array([value])).mean()[0]
        assert row[end] == pytest.approx(expected, rel=2e-3, abs=2e-3)
        y = row[f"observed_{end}"]
        at, before = (masses @ distribution(eta).cdf(v) for v in (y, y - 1e-6))
        if "lower" in family:
            assert -1 <= y <= 0.5
            at, before = (1 if y == 0.5 else at), (0 if y == -1 else before)
        assert before - 1e-4 <= chance <= at + 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_forecasts_and_residuals_are_exact(family):
    fit, visits, subjects = fit_of(family)
    for values in ([], [visits.y.min()] * 3, [visits.y.max()] * 2):
        assert_forecast(family, fit, pd.DataFrame({"y": values}).assign(id=1, t=range(len(values))))

    table = fit.marker_residuals()
    for subject in subjects[:4].itertuples():
        own = visits[visits.id == subject.id]
        row = table[table.id == subject.id].iloc[-1]
        eta, masses = posterior(family, own, subject.exit, subject.status, row.time)
        measure = FAMILIES[family][1](eta)
        y = own.y.iloc[-1]
        assert row.observed == y
        if row.at_limit:
            side = np.sign(y)
            y = (
                eta
                + side
                * 0.4
                * np.exp(measure.logpdf(y) - stats.norm.logsf(side * (y - eta) / 0.4))
                * 0.4
            )
        error = y - measure.mean()
        expected = [masses @ v for v in (measure.mean(), error, error / measure.std())]
        np.testing.assert_allclose(
            row[["fitted", "residual", "pearson"]].tolist(), expected, atol=3e-4
        )


def test_an_ordinal_value_that_the_fit_never_saw():
    fit = fit_of("ordinal")[0]

    def forecast(y):
        return fit.predict_markers({"id": 1, "t": [0, 1], "y": y}, landmark=3, times=4)["mean"][0]

    assert_forecast("ordinal", fit, pd.DataFrame({"id": 1, "t": [0, 1], "y": [22, 27]}))
    assert forecast(20) < forecast(22) < forecast(25)
    assert forecast(9) == forecast(10)
    with pytest.raises(js.DataError, match="far from its fitted levels, 10 to 30"):
        forecast(99)


def test_named_levels_count_from_zero_and_keep_their_order():
    fit, visits, subjects = fit_of("ordinal")
    names = {10: "none", 20: "mild", 22: "middling", 25: "bad", 30: "worst"}

    def named(table):
        return table.assign(y=pd.Categorical(table.y.map(names), names.values(), ordered=True))

    by_name = fit.model.fit(named(visits), subjects, fixed=fit.params)
    new = pd.DataFrame({"id": 1, "t": [0, 1], "y": [22, 30]})
    found = by_name.predict_markers(named(new), landmark=3, times=4)
    assert found.link_mean[0] == pytest.approx(
        fit.predict_markers(new, landmark=3, times=4).link_mean[0]
    )
    assert found.observed_upper[0] == 3


def test_a_limit_in_a_column_keeps_its_latest_value():
    fit, visits, subjects = fit_of("gaussian")
    fit = fit.model.replace(family="gaussian(upper=top)").fit(
        visits.assign(top=9), subjects, fixed=fit.params
    )
    new = {"id": [1, 1, 2], "t": [0, 1, 0], "y": 0.0, "top": [5, 0.1, 0.2]}
    assert fit.predict_markers(new, landmark=1, times=3).observed_upper.tolist() == [0.1, 0.2]


@pytest.mark.parametrize("name", ["cohort", "age-scale", "strong-selection", "two-markers"])
def test_bands_from_cumulants_are_those_from_densities(name, monkeypatch):
    *_, visits, subjects, _ = case(name)
    asked = {"landmark": "exit", "after": [-3, 0, 5]}
    quick = fitted(name).predict_markers(visits, subjects, **asked)
    monkeypatch.setattr("jointsurv.prediction.skewness._SLIGHT", 0)
    exact = fitted(name).predict_markers(visits, subjects, **asked)
    ends = ["lower", "upper", "observed_lower", "observed_upper"]
    assert 0 < (quick[ends] - exact[ends]).abs().max(axis=1).div(exact.link_sd).max() < 1e-3
