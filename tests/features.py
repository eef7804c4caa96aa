"""A model for each feature, with its mathematics written out by hand.

`trajectory`, `log_density` and `log_hazards` restate each model without any of the
package's code. b is (b0, b1), each an array over a grid.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import BSpline
from scipy.special import expit

import jointsurv as js

RANDOM = {"sd(y:Intercept)": 0.8, "sd(y:t)": 0.15, "cor(y:Intercept, y:t)": 0.3}
MARKER = {"Intercept": 0.4, "t": 0.1}
WEIBULL = {"log_rate": -3.2, "log_shape": 0.2}
SPLINE = "bs(t, knots=[3], lower_bound=0, upper_bound=9)"
CURVE = BSpline([0] * 4 + [3] + [9] * 4, [0, 0.8, -0.5, 1.0, 0.3], 3)


def line(t, b):
    return 0.4 + b[0] + (0.1 + b[1]) * t


def weibull(t, log_rate=-3.2, log_shape=0.2):
    return log_rate + log_shape + (np.exp(log_shape) - 1) * np.log(t)


def covariates(rng, n):
    return {
        "x": rng.integers(2, size=n),
        "g": rng.choice(["a", "b", "c"], n),
        "height": rng.normal(170, 9, n),
    }


def switching(rng, n):
    """x turns from 0 to 1 at a random time."""
    times = np.column_stack([np.zeros(n), rng.uniform(0.5, 9, n)]).ravel()
    return {"id": np.repeat(np.arange(n), 2), "t": times, "x": np.tile([0, 1], n)}


@dataclass
class Feature:
    terms: str
    cause: dict
    log_hazards: Callable
    marker: str = "y ~ t + (1 + t | id)"
    trajectory: Callable = lambda t, b, s: line(t, b)
    log_density: Callable = lambda y, m: stats.norm.logpdf(y, m, 0.5)
    y: dict = field(default_factory=lambda: MARKER | {"sigma": 0.5})
    options: dict = field(default_factory=dict)
    more: dict = field(default_factory=dict)
    breaks: Callable = lambda s: []
    covariates: Callable = covariates

    @property
    def model(self):
        options = {
            "event": f"Surv(entry, exit, status) ~ {self.terms}",
            "baseline": "weibull",
        } | self.options
        return js.JointModel(self.marker, time="t", **options)

    @property
    def params(self):
        return {"y": self.y, "random": RANDOM, "1": self.cause} | self.more

    def simulate(self, n, seed=0):
        design = {"entry": (0, 4), "follow_up": (3, 6), "gap": 1.0, "from_origin": 0.2}
        return self.model.simulate(self.params, n, covariates=self.covariates, seed=seed, **design)


def measured_as(family, own, log_density, **changes):
    settings = {
        "y": MARKER | own,
        "options": {"family": family},
        "log_density": log_density,
    } | changes
    return Feature(
        "value(y)",
        WEIBULL | {"value(y)": 0.6},
        lambda t, b, s: [weibull(t) + 0.6 * line(t, b)],
        **settings,
    )


def censored_density(y, m):
    if y <= 0:
        return stats.norm.logcdf(0, m, 0.5)
    return stats.norm.logsf(2, m, 0.5) if y >= 2 else stats.norm.logpdf(y, m, 0.5)


def ordinal_density(y, m):
    cuts = np.array([-np.inf, -0.5, 0.7, 2.0, np.inf]) + 0.4
    return np.log(expit(cuts[int(y) + 1] - m) - expit(cuts[int(y)] - m))


def discounted(t, b):
    rate, (level, slope) = np.log(2) / 1.5, (0.4 + b[0], 0.1 + b[1])
    return (level + slope * t - slope / rate) / rate - (level - slope / rate) / rate * np.exp(
        -rate * t
    )


def curve_discounted(t):
    nodes, weights = np.polynomial.legendre.leggauss(30)
    total = 0
    for low, high in ((0 * t, np.minimum(t, 3)), (np.minimum(t, 3), t)):
        s = low + (high - low) * (nodes + 1) / 2
        total = total + (high - low) / 2 * (CURVE(s) * 2 ** (-(t - s) / 1.5) * weights).sum(
            axis=-1, keepdims=True
        )
    return total


CURVED = {
    "marker": f"y ~ t:x + {SPLINE} + (1 + t | id)",
    "y": {"Intercept": 0.4, "t:x": 0.1, "sigma": 0.5}
    | {f"{SPLINE}[{j}]": CURVE.c[j] for j in range(1, 5)},
    "trajectory": lambda t, b, s: 0.4 + CURVE(t) + b[0] + (0.1 * s.x + b[1]) * t,
    "breaks": lambda s: [3],
}

FEATURES = {
    "slope": Feature(
        "value(y) + slope(y):x",
        WEIBULL | {"value(y)": 0.5, "slope(y):x": 2.0},
        lambda t, b, s: [weibull(t) + 0.5 * line(t, b) + 2 * s.x * (0.1 + b[1])],
    ),
    "area": Feature(
        "area(y)",
        WEIBULL | {"area(y)": 0.12},
        lambda t, b, s: [weibull(t) + 0.12 * ((0.4 + b[0]) * t + (0.1 + b[1]) * t**2 / 2)],
    ),
    "discounted area": Feature(
        "area(y, half_life=1.5)",
        WEIBULL | {"area(y, half_life=1.5)": 0.3},
        lambda t, b, s: [weibull(t) + 0.3 * discounted(t, b)],
    ),
    "lag": Feature(
        "value(y, lag=2)",
        WEIBULL | {"value(y, lag=2)": 0.7},
        lambda t, b, s: [weibull(t) + 0.7 * line(np.maximum(t - 2, 0), b)],
        breaks=lambda s: [2],
    ),
    "random": Feature(
        "random(y)",
        WEIBULL | {"random(y)[Intercept]": 0.6, "random(y)[t]": -2.0},
        lambda t, b, s: [weibull(t) + 0.6 * b[0] - 2 * b[1]],
    ),
    "spline slope and area": Feature(
        "slope(y) + area(y)",
        WEIBULL | {"slope(y)": 1.2, "area(y)": 0.08},
        lambda t, b, s: [
            weibull(t)
            + 1.2 * (CURVE(t, 1) + 0.1 * s.x + b[1])
            + 0.08 * (CURVE.antiderivative()(t) + (0.4 + b[0]) * t + (0.1 * s.x + b[1]) * t**2 / 2)
        ],
        **CURVED,
    ),
    "discounted spline": Feature(
        "area(y, half_life=1.5)",
        WEIBULL | {"area(y, half_life=1.5)": 0.3},
        lambda t, b, s: [
            weibull(t) + 0.3 * (curve_discounted(t) + discounted(t, (b[0], b[1] + 0.1 * s.x - 0.1)))
        ],
        **CURVED,
    ),
    "root of time": Feature(
        "value(y)",
        WEIBULL | {"value(y)": 0.6},
        lambda t, b, s: [weibull(t) + 0.6 * (line(t, b) - 0.5 * np.sqrt(t))],
        marker="y ~ t + np.sqrt(t) + (1 + t | id)",
        y=MARKER | {"np.sqrt(t)": -0.5, "sigma": 0.5},
        trajectory=lambda t, b, s: line(t, b) - 0.5 * np.sqrt(t),
    ),
    "each subject's own kink": Feature(
        "slope(y)",
        WEIBULL | {"slope(y)": 2.0},
        lambda t, b, s: [weibull(t) + 2 * (0.1 + b[1] + 0.3 * (t > s.height / 50))],
        marker="y ~ t + maximum(t - height / 50, 0) + (1 + t | id)",
        y=MARKER | {"maximum(t - height / 50, 0)": 0.3, "sigma": 0.5},
        trajectory=lambda t, b, s: line(t, b) + 0.3 * np.maximum(t - s.height / 50, 0),
        breaks=lambda s: [s.height / 50],
    ),
    "effects that vary in time": Feature(
        "value(y) + value(y):t + x:log(t) + x:I(t > 4)",
        WEIBULL | {"value(y)": 0.9, "value(y):t": -0.08, "x:log(t)": 0.3, "x:I(t > 4)": -0.5},
        lambda t, b, s: [
            weibull(t) + (0.9 - 0.08 * t) * line(t, b) + s.x * (0.3 * np.log(t) - 0.5 * (t > 4))
        ],
        breaks=lambda s: [4],
    ),
    "strata, a factor and an uncentred covariate": Feature(
        "strata(x) + g + height + value(y)",
        {
            "log_rate:x[0]": -6.6,
            "log_shape:x[0]": 0.2,
            "log_rate:x[1]": -5.6,
            "log_shape:x[1]": -0.3,
        }
        | {"g[T.b]": 0.3, "g[T.c]": -0.2, "height": 0.02, "value(y)": 0.6},
        lambda t, b, s: [
            weibull(t, *[(-6.6, 0.2), (-5.6, -0.3)][s.x])
            + {"a": 0, "b": 0.3, "c": -0.2}[s.g]
            + 0.02 * s.height
            + 0.6 * (line(t, b) + 0.01 * s.height - 1.7)
        ],
        marker="y ~ t + height + (1 + t | id)",
        y={"Intercept": -1.3, "t": 0.1, "height": 0.01, "sigma": 0.5},
        trajectory=lambda t, b, s: line(t, b) + 0.01 * s.height - 1.7,
    ),
    "a changing covariate": Feature(
        "x + value(y)",
        WEIBULL | {"x": 0.7, "value(y)": 0.6},
        lambda t, b, s: [
            weibull(t) + 0.7 * (t > s.switch) + 0.6 * (line(t, b) - 0.4 * (t > s.switch))
        ],
        marker="y ~ t + x + (1 + t | id)",
        y=MARKER | {"x": -0.4, "sigma": 0.5},
        trajectory=lambda t, b, s: line(t, b) - 0.4 * (t > s.switch),
        breaks=lambda s: [s.switch],
        # The first row's values hold back to the origin, so no one may switch before entry.
        covariates=lambda rng, n: (
            (rows := switching(rng, n)) | {"t": rows["t"] / 2 + 4 * rows["x"]}
        ),
    ),
    "a formula and baseline for each named cause": Feature(
        "",
        {},
        lambda t, b, s: [
            -3.5 + 0.1 * t + 0.4 * s.x + 0 * b[0],
            np.where(t <= 4, -3, -2.5) + 0.6 * line(t, b),
        ],
        options={
            "event": {"death": "Surv(entry, exit, status) ~ x", "stroke": "~ value(y)"},
            "baseline": {"death": "gompertz", "stroke": "piecewise"},
            "knots": {"stroke": [4]},
            "censored": "alive",
        },
        more={
            "death": {"log_rate": -3.5, "growth": 0.1, "x": 0.4},
            "stroke": {"log_rate[0]": -3, "log_rate[1]": -2.5, "value(y)": 0.6},
        },
        breaks=lambda s: [4],
    ),
    "binomial": measured_as("binomial", {}, lambda y, m: stats.bernoulli.logpmf(y, expit(m))),
    "poisson with an offset": measured_as(
        "poisson",
        {},
        lambda y, m: stats.poisson.logpmf(y, np.exp(m)),
        marker="y ~ t + offset(log(height / 100)) + (1 + t | id)",
        trajectory=lambda t, b, s: line(t, b) + np.log(s.height / 100),
    ),
    "negative binomial": measured_as(
        "negative_binomial",
        {"size": 3.0},
        lambda y, m: stats.nbinom.logpmf(y, 3, 3 / (3 + np.exp(m))),
    ),
    "ordinal": Feature(
        "value(y)",
        WEIBULL | {"value(y)": 0.6},
        lambda t, b, s: [weibull(t) + 0.6 * (line(t, b) - 0.4)],
        y={"t": 0.1, "threshold[0]": -0.5, "threshold[1]": 0.7, "threshold[2]": 2.0},
        options={"family": "ordinal"},
        log_density=ordinal_density,
    ),
    "detection limits": measured_as("gaussian(lower=0, upper=2)", {"sigma": 0.5}, censored_density),
}


def by_subject(subjects):
    """One row for each subject, with the time at which x switches where it has several."""
    groups = subjects.groupby("id")
    switch = subjects[subjects.x == 1].groupby("id").entry.min()
    rows = groups.last().assign(entry=groups.entry.first(), switch=switch)
    return rows.fillna({"switch": np.inf}).reset_index()


def brute_force(feature, visits, subjects):
    """Each subject's two log integrals: the trapezoid rule over b, and panels over time."""
    sd0, sd1, cor = RANDOM.values()
    z = np.reshape(np.meshgrid(*[np.linspace(-7, 7, 113)] * 2), (2, -1))
    b = sd0 * z[0], sd1 * (cor * z[0] + np.sqrt(1 - cor**2) * z[1])
    prior = np.exp(-(z**2).sum(axis=0) / 2)
    prior /= prior.sum()
    nodes, weights = np.polynomial.legendre.leggauss(20)
    causes = sorted(
        part for part, terms in feature.params.items() if terms and part not in ("y", "random")
    )

    def log_survival(end, subject):
        edges = np.unique(np.clip([0, *feature.breaks(subject), end / 8, end], 0, end)) ** (1 / 6)
        widths = np.diff(edges)[:, None] / 2
        u = (edges[:-1, None] + widths * (nodes + 1)).reshape(-1, 1)
        hazards = sum(np.exp(log) for log in feature.log_hazards(u**6, b, subject))
        return -((widths * weights).reshape(-1, 1) * 6 * u**5 * hazards).sum(axis=0)

    rows = []
    for subject in by_subject(subjects).itertuples():
        log = log_survival(subject.exit, subject)
        if str(subject.status) in causes:
            at_exit = feature.log_hazards(np.array([[subject.exit]]), b, subject)
            log += at_exit[causes.index(str(subject.status))][0]
        for visit in visits[visits.id == subject.id].itertuples():
            log += feature.log_density(visit.y, feature.trajectory(visit.t, b, subject))
        rows.append(
            np.log([prior @ np.exp(log), prior @ np.exp(log_survival(subject.entry, subject))])
        )
    return pd.DataFrame(rows, columns=["log_numerator", "log_entry_survival"])
