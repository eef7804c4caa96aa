"""Contrasts, bands and paired differences: their intervals' coverage, and their speed.

python bench/effects.py coverage [replicates]
python bench/effects.py speed [subjects ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from prediction import coin_and_normal, followed, print_table
from threadpoolctl import threadpool_limits
from workloads import cpu_seconds

import jointsurv as js

KINDS = ("incidence", "time_lost", "marker", "log_hazard")
BETWEEN = {"x": [0, 1]}
OWN = {"landmark": "entry + 1", "after": 3}
TRIAL = js.JointModel(
    "y ~ t + t:x + (1 + t | id)",
    "Surv(entry, exit, status) ~ x + w + value(y)",
    time="t",
    baseline="weibull",
)
PLAIN = js.JointModel(None, "Surv(entry, exit, status) ~ x + w", time="t", baseline="weibull")
TRUTH = {
    "y": {"Intercept": 0.5, "t": 0.2, "t:x": -0.15, "sigma": 0.4},
    "random": {"sd(y:Intercept)": 0.9, "sd(y:t)": 0.15, "cor(y:Intercept, y:t)": 0.2},
    "1": {"log_rate": -3.6, "log_shape": 0.1, "x": -0.3, "w": 0.4, "value(y)": 0.7},
    "2": {"log_rate": -3.3, "log_shape": 0.0, "x": 0.1, "w": 0.2, "value(y)": -0.2},
}
PEOPLE = pd.DataFrame({"id": range(6), "x": [0, 1] * 3, "w": [-1, -1, 0, 0, 1, 1]})


def trial(n, seed, follow_up=(3, 9)):
    design = {"entry": (0, 2), "follow_up": follow_up, "gap": 1}
    return TRIAL.simulate(TRUTH, n, covariates=PEOPLE[["x", "w"]], seed=seed, **design)


def effects(fit):
    """Standardised over the source population's covariates."""
    asked = {"times": [3, 8], "subjects": PEOPLE}
    tables = {what: fit.contrast(what, between=BETWEEN, **asked) for what in KINDS}
    incidence = fit.cumulative_incidence(at={"x": 1}, level=0.95, **asked)
    tables["incidence band"] = incidence.rename(columns={"risk": "estimate"})
    mean = fit.mean_trajectory(at={"x": 1}, **asked)
    tables["trajectory band"] = mean.rename(columns={"mean": "estimate"})
    return pd.concat(tables)[["estimate", "lower", "upper"]]


def differences(fits, visits, subjects):
    table = js.compare_accuracy(fits, visits, subjects, **OWN)
    return table.set_index("paired " + table.measure)[["estimate", "lower", "upper"]]


def print_coverage(truth, runs):
    covered = np.mean([truth.between(run.lower, run.upper) for run in runs], axis=0)
    groups = pd.Series(covered).groupby(truth.index.get_level_values(0), sort=False)
    rows = [[name, f"{g.mean():.1%}", f"{g.min():.1%} to {g.max():.1%}"] for name, g in groups]
    print_table(["Interval", "Coverage", "Range over times and causes"], rows)


def coverage(replicates=1000, n=500):
    truth = effects(TRIAL.fit(*trial(n, 0), fixed=TRUTH)).estimate
    fits = (TRIAL.fit(*trial(n, seed), threads=1) for seed in range(1, replicates + 1))
    runs = [effects(fit) for fit in fits if fit.converged]
    print(f"The fits that converged: {len(runs):,} of {replicates:,}, each to {n} subjects.\n")
    print_coverage(truth, runs)

    pair = [model.fit(*trial(n, 0), threads=1) for model in (PLAIN, TRIAL)]
    truth = differences(pair, *trial(400_000, 0, (5, 5))).estimate
    runs = []
    for seed in range(1, replicates + 1):
        visits, subjects = trial(2 * n, seed, (5, 5))
        ends = subjects.entry + np.random.default_rng([seed, 1]).uniform(1.5, 8, 2 * n)
        runs.append(differences(pair, *followed(visits, subjects, ends)))
    print(f"\nTwo fixed fits, on {replicates:,} new cohorts of {2 * n:,}.\n")
    print_coverage(truth, runs)


def timings(n, folder):
    data = TRIAL.simulate(
        TRUTH, n, entry=(0, 2), follow_up=(3, 9), gap=1, covariates=coin_and_normal, seed=0
    )
    fit, plain = (model.fit(*data, threads=1) for model in (TRIAL, PLAIN))
    times = [2, 5, 8]
    work = {"Fit": lambda: TRIAL.fit(*data, threads=1)}
    for what in KINDS:
        work[f'`contrast("{what}")`'] = lambda what=what: fit.contrast(what, times, between=BETWEEN)
    work |= {
        "`cumulative_incidence` with a band": lambda: fit.cumulative_incidence(times, level=0.95),
        "`mean_trajectory`": lambda: fit.mean_trajectory(times),
        "`hazard_ratios` per sd": lambda: fit.hazard_ratios(per="sd"),
        "Typical `baseline_hazards`": lambda: fit.baseline_hazards(typical=True),
        "`results_table` of two fits, to Excel": lambda: js.write_table(
            js.results_table([plain, fit]), folder / "table.xlsx"
        ),
        "`accuracy` at own landmarks": lambda: fit.accuracy(**OWN),
        "`calibration` at own landmarks": lambda: fit.calibration(**OWN),
        "`roc`": lambda: fit.roc(**OWN),
        "`compare_accuracy`": lambda: js.compare_accuracy([plain, fit], **OWN),
    }
    return {name: cpu_seconds(each, 3 if n < 10_000 else 1) for name, each in work.items()}


def speed(*sizes):
    with tempfile.TemporaryDirectory() as folder:
        found = {f"{n:,} subjects": timings(n, Path(folder)) for n in sizes or (300, 100_000)}
    table = pd.DataFrame(found).map("{:.3f}".format)
    print("CPU seconds on one thread. Curves are at three times.\n")
    print_table(["Call", *table], [[name, *row] for name, row in table.iterrows()])


if __name__ == "__main__":
    name, *numbers = sys.argv[1:] or ["speed"]
    with threadpool_limits(1):
        {"coverage": coverage, "speed": speed}[name](*map(int, numbers))
