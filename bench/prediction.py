"""The speed of prediction and its checks beside fitting, and the bias of the accuracy measures.

python bench/prediction.py speed [subjects ...]
python bench/prediction.py histories [subjects ...]
python bench/prediction.py bias [replicates]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from workloads import cpu_seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import case, coin_and_normal, fitted, simulated


def timings(n):
    model, (visits, subjects) = case("cohort").model, simulated("cohort", n)
    subjects["review"] = subjects.entry + 4
    data, fit = (visits, subjects), model.fit(visits, subjects, threads=1)
    own = {"landmark": "review", "after": [1, 2, 3, 5, 10]}
    window = {"landmark": 15, "horizon": 20}
    work = {
        "Fit": lambda: model.fit(*data, threads=1),
        "Risks at five horizons, one landmark": lambda: fit.predict_risk(
            *data, landmark=15, times=range(16, 21)
        ),
        "Risks at five horizons, own landmarks": lambda: fit.predict_risk(*data, **own),
        "Markers at five times": lambda: fit.predict_markers(*data, **own),
        "Random effects": fit.random_effects,
        "Incidence at ten times": lambda: fit.cumulative_incidence(range(3, 31, 3)),
        "Accuracy": lambda: fit.accuracy(**window),
        "Calibration": lambda: fit.calibration(**window),
        "Five-fold cross-validation": lambda: fit.cross_validate(**window),
    }
    return {name: cpu_seconds(each, 3 if n <= 100_000 else 1) for name, each in work.items()}


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")


def history_timings(n):
    found = {}
    for name, changes, method in [
        ("illness-death", {}, "predict_states"),
        ("unseen-illness", {}, "predict_states"),
        ("recurrent", {}, "predict_recurrences"),
        ("recurrent", {"clock": {"admission": "reset"}}, "predict_recurrences"),
    ]:
        if changes and n > 1000:  # It is several times slower.
            continue
        model, params, design, *_ = case(f"histories/{name}")
        draw = partial(model.replace(**changes).simulate, params, covariates=coin_and_normal)
        fit = model.replace(**changes).fit(*draw(2000, seed=0, **design), threads=1)
        data = draw(n, seed=1, **design)
        work = partial(getattr(fit, method), *data, landmark="entry + 2", after=[1, 5])
        label = f"`{method}`, `{name}`" + " with gap times" * bool(changes)
        found[label] = cpu_seconds(work)
        if n <= 1000:
            found[f"{label}, with intervals"] = cpu_seconds(partial(work, level=0.95))
    return found


def histories(*sizes):
    table = pd.DataFrame({f"{n:,} subjects": history_timings(n) for n in sizes or [300, 20_000]})
    shown = table.map("{:.2f}".format, na_action="ignore").fillna("")
    print_table(["Call and case", *table], [[name, *row] for name, row in shown.iterrows()])


def speed(*sizes):
    table = pd.DataFrame({f"{n:,} subjects": timings(n) for n in sizes or [100_000]})
    print("The `cohort` case, in CPU seconds on one thread.\n")
    print_table(
        ["Work", *table], [[name, *row.map("{:.3f}".format)] for name, row in table.iterrows()]
    )


def followed(visits, subjects, ends):
    """The same people, censored at the ends."""
    status = subjects.status.where(subjects.exit <= ends, 0)
    subjects = subjects.assign(exit=np.minimum(subjects.exit, ends), status=status)
    return visits[visits.t <= visits.id.map(subjects.set_index("id").exit)], subjects


def bias(replicates=200, n=4000, landmark=15, horizon=20):
    model, params, design, *_ = case("cohort")
    fit, found = fitted("cohort", n), []
    fit.threads = 1
    for seed in range(1, replicates + 1):
        rng, uncensored = np.random.default_rng([seed, 1]), design | {"follow_up": (21, 21)}
        visits, subjects = model.simulate(
            params, n, covariates=coin_and_normal, seed=seed, **uncensored
        )
        schemes = {
            "12 years from entry": subjects.entry + 12,
            "8 to 16 years from entry": subjects.entry + rng.uniform(8, 16, n),
            "To a time unrelated to entry": np.maximum(rng.uniform(15, 30, n), subjects.entry + 1),
        }
        for scheme, ends in schemes.items():
            whole = followed(visits, subjects, np.where(ends > landmark, np.inf, ends))
            full, seen = (
                fit.accuracy(*data, landmark=landmark, horizon=horizon)[:2]
                for data in (whole, followed(visits, subjects, ends))
            )
            found.append(seen.assign(scheme=scheme, full=full.estimate))
    rows = []
    for (scheme, measure), runs in pd.concat(found).groupby(["scheme", "measure"], sort=False):
        truth, errors = runs.full.mean(), runs.estimate - runs.full
        covered = ((runs.lower <= truth) & (truth <= runs.upper)).mean()
        difference = f"{errors.mean():+.4f} ({errors.sem():.4f})"
        rows.append([scheme, measure, f"{truth:.4f}", difference, f"{covered:.1%}"])
    print(f"Cause 1 from {landmark} to {horizon}, in {replicates} cohorts of {n:,}.\n")
    print_table(["Follow-up", "Measure", "Fully observed", "Difference (s.e.)", "Coverage"], rows)


if __name__ == "__main__":
    name, *numbers = sys.argv[1:] or ["speed"]
    with threadpool_limits(1):
        {"speed": speed, "histories": histories, "bias": bias}[name](*map(int, numbers))
