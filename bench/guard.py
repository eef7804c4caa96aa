"""The entry guard by simulation: its thresholds, and what it repairs.

python bench/guard.py thresholds --cohorts 250
python bench/guard.py flaws --cohorts 200
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from workloads import case

import jointsurv as js

AGE = "I(t - 65)"
TARGETS = [("1", "value(y)"), ("1", "x")]
FITTED = js.JointModel(
    f"y ~ {AGE} + (1 + {AGE} | id)",
    "Surv(entry, exit, status) ~ x + value(y)",
    time="t",
    origin=40,
    baseline="gompertz",
)
TRUTH = {
    "y": {"Intercept": 0.0, AGE: 0.02, "sigma": 0.5},
    "random": {"sd(y:Intercept)": 1.0, f"sd(y:{AGE})": 0.02, f"cor(y:Intercept, y:{AGE})": 0.1},
    "1": {"log_rate": -6.6, "growth": 0.08, "x": 0.4, "value(y)": 0.5},
    "2": {"log_rate": -6.6, "growth": 0.09, "x": 0.2, "value(y)": 0.1},
}
# What the true marker has and the fitted one lacks: a term, its coefficient, and the standard
# deviation that is left to the normal random intercept.
FLAWS = {
    "none": ("x", 0.0, 1.0),
    "birth cohort": ("born", 0.02, 1.0),
    "covariate": ("x", 0.5, 1.0),
    "curve": ("I((t - 65) ** 2)", 0.001, 1.0),
    "skewed effects": ("skewed", 0.9, np.sqrt(1 - 0.9**2)),
}


def flawed_cohort(flaw, n, seed):
    """Six birth cohorts, who enter between 50 and 80."""
    term, size, sd = FLAWS[flaw]
    model = FITTED.replace(markers=f"y ~ {AGE} + {term} + (1 + {AGE} | id)")
    params = TRUTH | {
        "y": TRUTH["y"] | {term: size},
        "random": TRUTH["random"] | {"sd(y:Intercept)": sd},
    }
    parts = []
    for k, youngest in enumerate(range(50, 80, 5)):

        def covariates(rng, count, born=62.5 - youngest):
            skewed = rng.exponential(size=count) - 1
            born = born + rng.uniform(-0.1, 0.1, count)
            return {"x": rng.integers(2, size=count), "born": born, "skewed": skewed}

        design = {"entry": (youngest, youngest + 5), "follow_up": (4, 10), "gap": 2.0}
        tables = model.simulate(params, n // 6, covariates=covariates, seed=[seed, k], **design)
        parts.append([table.assign(id=table.id + k * n) for table in tables])
    return [pd.concat(tables) for tables in zip(*parts, strict=True)]


def four_estimates(data):
    default = FITTED.fit(*data, threads=1)
    source = FITTED.replace(entry_handling="source").fit(*data, threads=1)
    if not (default.converged and source.converged):
        return []
    both = default.entry_check()
    found = {
        "maximum": (both.likelihood, both.likelihood_std_error),
        "guard": (both.guarded, both.guarded_std_error),
        "default": (default.params, default.std_errors),
        '"source"': (source.params, source.std_errors),
    }
    return [
        (term, name, values[part, term] - TRUTH[part][term], errors[part, term], default.estimator)
        for name, (values, errors) in found.items()
        for part, term in TARGETS
    ]


def flaws(cohorts, n):
    for flaw in FLAWS:
        rows = [r for seed in range(cohorts) for r in four_estimates(flawed_cohort(flaw, n, seed))]
        found = pd.DataFrame(rows, columns=["term", "estimator", "error", "se", "chosen"])
        found["covers"] = found.error.abs() < 1.96 * found.se
        table = found.groupby(["term", "estimator"], sort=False).agg(
            bias=("error", "mean"), sd=("error", "std"), coverage=("covers", "mean")
        )
        acted = (found.chosen == "guarded").mean()
        print(f"\n{flaw}: {len(found) // 8} cohorts converged; the guard acted in {acted:.1%}")
        print(table.round(3).to_string(), flush=True)


def thresholds(cohorts):
    """How often each pair of thresholds would leave the maximum of a right model."""
    rows = []
    for name in ("cohort", "strong-selection", "late-entry", "age-scale"):
        workload = case(name)
        for n in (300, 1500):
            for seed in range(cohorts):
                data = workload.simulate(n, seed)
                fit = workload.model.fit(*data, estimator="guarded", threads=1)
                if fit.converged and np.isfinite(fit.loglik):
                    both = fit.entry_check().loc[fit.causes]
                    rows.append((name, n, both.p_value.iloc[0], both["shift"].abs().max()))
    found = pd.DataFrame(rows, columns=["case", "n", "p", "shift"])
    rules = {
        f"p < {level}, shift > {shift}": (found.p < level) & (found["shift"] > shift)
        for level in (0.01, 0.001)
        for shift in (0, 0.5, 1)
    }
    groups = pd.DataFrame(rules).groupby([found.case, found.n])
    print(groups.mean().assign(cohorts=groups.size()).T.round(4).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["thresholds", "flaws"])
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--subjects", type=int, default=6000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    if arguments.study == "flaws":
        flaws(arguments.cohorts, arguments.subjects)
    else:
        thresholds(arguments.cohorts)
