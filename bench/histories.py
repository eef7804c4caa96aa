"""Event histories: coverage under late entry, and time beside the standard workload.

python bench/histories.py coverage [--cohorts 300]
python bench/histories.py time
"""

import argparse
import tracemalloc
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from workloads import case, cpu_seconds, markdown

import jointsurv as js


def informative_visits():
    base = case("cohort")
    return replace(
        base,
        model=base.model.replace(informative_visits="~ value(y)"),
        params=base.params | {"visits": {"log_rate": -0.4, "log_shape": 0.0, "value(y)": 0.2}},
        design=base.design | {"gap": np.inf},
    )


def unseen_cause():
    base = case("cohort")
    model = base.model.replace(interval_censored={"1": "last_clear"})
    return replace(base, model=model, design=base.design | {"gap": 2.0})


CASES = {
    name: case(f"histories/{name}") for name in ("recurrent", "illness-death", "unseen-illness")
}
KINDS = CASES | {"unseen cause": unseen_cause(), "informative visits": informative_visits()}


def at_midpoints(model, visits, subjects):
    """The usual shortcut: an event that was seen is put at the middle of its interval."""
    ((label, column),) = model.interval_censored.items()
    seen = subjects.status.astype(str) == label.split()[-1]
    subjects = subjects.assign(
        exit=subjects.exit.mask(seen, (subjects[column] + subjects.exit) / 2)
    )
    follows = seen.shift(fill_value=False) & (subjects.id == subjects.id.shift())
    subjects["entry"] = subjects.entry.mask(follows, subjects.exit.shift())
    exact = model.replace(interval_censored=None)
    return exact.fit(visits, subjects, drop="visits_after_exit", threads=1)


def described(name, fits, truth, cohorts):
    """Over every parameter."""
    fits = [fit for fit in fits if fit.converged]
    tables = pd.concat([fit.table() for fit in fits])
    true = pd.Series([truth[part][term] for part, term in tables.index], tables.index)
    tables["error"] = tables.estimate - true
    tables["covers"] = (tables.lower < true) & (true < tables.upper)
    by_name = tables.groupby(["part", "term"], sort=False)
    bias = by_name.error.mean() / by_name.error.std()
    coverage = 100 * by_name.covers.mean()
    worst = bias.abs().idxmax()
    return {
        "Kind": name,
        "Converged": f"{len(fits)} of {cohorts}",
        "Guarded": sum(fit.estimator == "guarded" for fit in fits),
        "Mean coverage": f"{coverage.mean():.1f}%",
        "Range": f"{coverage.min():.1f} to {coverage.max():.1f}",
        "Largest bias, in sd": f"{bias[worst]:.2f} (`{worst[1]}` of {worst[0]})",
    }


def coverage(cohorts, n):
    rows = []
    for name, kind in KINDS.items():
        fits, shortcuts = [], []
        for seed in range(cohorts):
            data = kind.simulate(n, seed)
            fits.append(replace(kind.model.fit(*data, threads=1), cohort=None))
            if kind.model.interval_censored:
                shortcuts.append(replace(at_midpoints(kind.model, *data), cohort=None))
        rows.append(described(name, fits, kind.params, cohorts))
        if shortcuts:
            rows.append(described(f"{name}, at midpoints", shortcuts, kind.params, cohorts))
    print(markdown(rows))


def times():
    rows, standard = [], {}
    for name, kind in ({"standard": case("cohort")} | CASES).items():
        row = {"Case": name}
        for n in (20_000, 80_000):
            fit = partial(kind.model.fit, *kind.simulate(n), threads=1)
            seconds = cpu_seconds(fit, 3 if n == 20_000 else 1)
            tracemalloc.start()
            fit()
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            ratio = seconds / standard.setdefault(n, seconds)
            row[f"{n:,} subjects"] = f"{seconds:.2f} s ({ratio:.1f} times), {megabytes:.0f} MB"
        rows.append(row)
    print(markdown(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "time"])
    parser.add_argument("--cohorts", type=int, default=300)
    parser.add_argument("--subjects", type=int, default=2000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    if arguments.study == "time":
        times()
    else:
        coverage(arguments.cohorts, arguments.subjects)
