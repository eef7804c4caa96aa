"""Fit many varied simulated cohorts, and check how each fit ends.

    python bench/robustness.py [--cohorts 500]

A converged fit must be at least as likely as the truth, where the model holds the truth. One
with no likelihood must have its associations within four standard errors of the truth. A
diagnosis is false if a second fit, started from the true associations, finds a higher maximum.
Separation by covariates is confirmed by a linear programme.
"""

import argparse
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

import jointsurv as js


class Trial(NamedTuple):
    model: js.JointModel
    visits: pd.DataFrame
    subjects: pd.DataFrame
    associations: dict[tuple[str, str], float]
    truth_loglik: float | None  # None if the fitted model does not hold the truth.


def draw(seed: int) -> Trial:
    rng = np.random.default_rng(seed)
    n = int(np.exp(rng.uniform(np.log(30), np.log(5000))))
    family = rng.choice(["gaussian", "binomial", "poisson"], p=[0.8, 0.1, 0.1])
    has_slope, latest = rng.random() < 0.7, rng.choice([0, 2, 6, 15])
    model = js.JointModel(
        f"y ~ t + x + ({'1 + t' if has_slope else '1'} | id)",
        "Surv(entry, exit, status) ~ x + w + value(y)",
        time="t",
        baseline="weibull",
        family=str(family),
    )
    params = {
        "y": {"Intercept": 0.3, "t": rng.uniform(-0.08, 0.08), "x": 0.3},
        "random": {"sd(y:Intercept)": rng.uniform(0.3, 1.2)},
    }
    if family == "gaussian":
        params["y"]["sigma"] = 10 ** rng.uniform(-1.5, 0.2)
    if has_slope:
        params["random"]["sd(y:t)"] = rng.uniform(0.01, 0.12)
        params["random"]["cor(y:Intercept, y:t)"] = rng.uniform(-0.7, 0.7)
    for cause in range(1, rng.integers(2, 5)):
        log_shape, is_rare = rng.uniform(-0.5, 0.8), cause > 1 and rng.random() < 0.5
        params[str(cause)] = {
            "log_rate": np.log(0.02 if is_rare else 0.5) - np.exp(log_shape) * np.log(latest + 6),
            "log_shape": log_shape,
            "x": rng.normal(0, 0.4),
            "w": rng.normal(0, 0.3),
            "value(y)": rng.uniform(-1, 1.2),
        }
    visits, subjects = model.simulate(
        params,
        n,
        entry=(latest * rng.choice([0, 0.6]), latest),
        follow_up=(2, 10),
        gap=rng.choice([0.5, 1.5, 4]),
        covariates=lambda rng, n: {"x": rng.integers(2, size=n), "w": rng.standard_normal(n)},
        seed=rng,
    )
    model = model.replace(censored=0)
    params = {
        part: terms
        for part, terms in params.items()
        if not part.isdigit() or int(part) in set(subjects.status)
    }
    truth = model.likelihood(visits, subjects).contributions(params).loglik.sum()

    # Extreme units, which change the log-likelihood by known amounts.
    clock, unit = 10 ** rng.uniform(-4, 7), 10 ** rng.uniform(-6, 6) if family == "gaussian" else 1
    visits = visits.assign(t=visits.t * clock, y=(visits.y + 100 * (family == "gaussian")) * unit)
    subjects = subjects.assign(
        entry=subjects.entry * clock,
        exit=subjects.exit * clock,
        w=(subjects.w + 10 ** rng.uniform(0, 6)) * 10 ** rng.uniform(-8, 8),
    )
    truth -= (subjects.status > 0).sum() * np.log(clock) + len(visits) * np.log(unit)
    baseline = str(rng.choice(["weibull", "spline", "spline", "gompertz", "piecewise"]))
    associations = {
        (cause, "value(y)"): params[cause]["value(y)"] / unit for cause in params if cause.isdigit()
    }
    truth = truth if baseline == "weibull" else None
    return Trial(model.replace(baseline=baseline), visits, subjects, associations, truth)


def covariates_separate(subjects: pd.DataFrame) -> bool:
    """Whether some cause's events all lie on one face of the hull of the covariates."""
    design = np.column_stack(
        [np.ones(len(subjects)), subjects.x, (subjects.w - subjects.w.mean()) / subjects.w.std()]
    )
    for cause in set(subjects.status) - {0}:
        events = design[subjects.status == cause]
        found = optimize.linprog(
            design.sum(axis=0),
            design,
            np.zeros(len(design)),
            events,
            np.zeros(len(events)),
            (-1, 1),
        )
        if found.fun < -1e-6:
            return True
    return False


def missed_a_better_peak(trial: Trial, fit: js.Fit) -> bool:
    """Whether a fit that starts from the true associations converges, and to a higher point."""
    data = trial.visits, trial.subjects
    held = trial.model.fit(*data, threads=1, fixed=trial.associations)
    again = trial.model.fit(*data, threads=1, start=held)
    return again.converged and again.loglik > fit.loglik


def ending(seed: int) -> tuple[str, str]:
    warnings.simplefilter("ignore")
    trial = draw(seed)
    events = trial.subjects.status.value_counts().drop(0, errors="ignore")
    detail = f"seed {seed}: {len(trial.subjects)} subjects, events {events.tolist()}"
    try:
        fit = trial.model.fit(trial.visits, trial.subjects, threads=1)
    except js.DataError as error:
        return ("refused: no events" if events.empty else "UNCONFIRMED"), f"{detail}: {error}"
    if fit.converged and np.isnan(fit.loglik):
        gaps = [(fit.params[k] - v) / fit.std_errors[k] for k, v in trial.associations.items()]
        is_near = np.all(np.abs(gaps) < 4)
        return ("guarded, after the likelihood ran away" if is_near else "WRONG"), detail
    if fit.converged:
        is_sound = (
            np.isfinite(fit.std_errors).all()
            and fit.loglik > (trial.truth_loglik or -np.inf) - 1e-3
        )
        # With delayed entry a hazard also acts through selection, which can bound it.
        if not is_sound or (not trial.subjects.entry.any() and covariates_separate(trial.subjects)):
            return "WRONG", detail
        return ("converged, on a boundary" if fit.boundary else "converged"), detail
    detail = f"{detail}: {fit.failure}"
    if missed_a_better_peak(trial, fit):
        return "MISSED A MAXIMUM", detail
    if covariates_separate(trial.subjects):
        return "diagnosed: covariates separate a cause's events", detail
    if "Weibull" in fit.failure:
        return "diagnosed: a Weibull shape runs to zero", detail
    if "max_steps" in fit.failure:
        return "diagnosed: still drifting after 100 steps", detail
    return "diagnosed: an association or variance has no finite maximum", detail


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=500)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--verbose", action="store_true", help="show every fit that did not converge"
    )
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    with ProcessPoolExecutor(arguments.workers) as pool:
        for kind, detail in pool.map(
            ending, range(arguments.first_seed, arguments.first_seed + arguments.cohorts)
        ):
            counts[kind] += 1
            if kind.isupper() or (arguments.verbose and not kind.startswith("converged")):
                print(f"{kind}: {detail}", flush=True)
    print("| Ending | Cohorts |\n| --- | --- |")
    for kind, count in counts.most_common():
        print(f"| {kind} | {count} |")


if __name__ == "__main__":
    main()
