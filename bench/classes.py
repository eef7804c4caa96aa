"""Latent classes: their intervals' coverage under late entry, and their speed.

python bench/classes.py coverage --cohorts 2000
python bench/classes.py speed
"""

import argparse
import warnings
from functools import partial

import pandas as pd
from threadpoolctl import threadpool_limits
from workloads import case, cpu_seconds, markdown

import jointsurv as js

WORKLOAD = case("latent-classes")
SEARCH_EVERY = 20


def coverage(cohorts: int, subjects: int) -> None:
    """Fits start from the truth, which numbers the classes. Some also search, as by default."""
    truth = pd.Series(
        {(part, term): v for part, terms in WORKLOAD.params.items() for term, v in terms.items()}
    )
    tables, gaps = [], []
    guarded = 0
    for seed in range(cohorts):
        data = WORKLOAD.simulate(subjects, seed)
        fit = WORKLOAD.model.fit(*data, threads=1, start=WORKLOAD.params)
        if seed % SEARCH_EVERY == 0:
            gaps.append(WORKLOAD.model.fit(*data, threads=1).loglik - fit.loglik)
        if fit.converged:
            guarded += fit.estimator == "guarded"
            tables.append(fit.table().assign(truth=truth))
    rows = pd.concat(tables)
    rows["error"] = rows.estimate - rows.truth
    rows["covers"] = rows.truth.between(rows.lower, rows.upper)
    groups = rows.groupby(["part", "term"], sort=False)
    found = {"bias": groups.error.mean() / groups.error.std(), "coverage": groups.covers.mean()}
    print(f"{len(tables)} of {cohorts} converged, and the guard acted in {guarded}.")
    print(f"In {len(gaps)} searches, the maximum differed by {min(gaps):.1g} to {max(gaps):.1g}.")
    print(pd.DataFrame(found).round(3).to_string())


def speed(sizes: list[int]) -> None:
    rows = []
    for size in sizes:
        standard, classes = (
            cpu_seconds(partial(each.model.fit, *each.simulate(size), threads=1))
            for each in (case("cohort"), WORKLOAD)
        )
        times = {"Two classes, s": f"{classes:.2f}", "Ratio": f"{classes / standard:.1f}"}
        rows.append({"Subjects": f"{size:,}", "Standard, s": f"{standard:.3f}"} | times)
    print(markdown(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "speed"])
    parser.add_argument("--cohorts", type=int, default=2000)
    parser.add_argument("--subjects", type=int, nargs="+")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    with threadpool_limits(1):
        if arguments.study == "coverage":
            coverage(arguments.cohorts, *(arguments.subjects or [1000]))
        else:
            speed(arguments.subjects or [1_000, 20_000, 200_000])
