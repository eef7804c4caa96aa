"""Subject-specific variability: coverage under late entry, and speed.

python bench/variability.py coverage --cohorts 400
python bench/variability.py speed
"""

import argparse
import time
import tracemalloc
import warnings

import pandas as pd
from workloads import case

from jointsurv.design.parameters import flattened


def coverage(cohorts, subjects=1000):
    """Of the default fit's 95% intervals. The table so far is printed after every 50 cohorts."""
    workload = case("variability")
    truth = pd.Series(flattened(workload.params))
    rows = []
    guarded = failed = 0
    for seed in range(cohorts):
        fit = workload.model.fit(*workload.simulate(subjects, seed), threads=1)
        failed += not fit.converged
        if fit.converged:
            guarded += fit.estimator == "guarded"
            found = fit.table().loc[truth.index]
            covered = (found.lower <= truth) & (truth <= found.upper)
            rows.append(found.assign(error=found.estimate - truth, covered=covered))
        if (seed + 1) % 50 == 0 or seed + 1 == cohorts:
            each = pd.concat(rows).groupby(level=[0, 1], sort=False)
            table = each.agg(
                bias=("error", "mean"),
                spread=("error", "std"),
                std_error=("std_error", "mean"),
                coverage=("covered", "mean"),
            )
            print(f"{seed + 1} cohorts: {failed} did not converge, and {guarded} were guarded.")
            print(table.round(3).to_string())
            print(f"Mean coverage: {table.coverage.mean():.3f}", flush=True)


def seconds(call, runs):
    times = []
    for _ in range(runs):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def speed(sizes):
    for n in sizes:
        found = {}
        for name in ("cohort", "variability"):
            model, data = case(name).model, case(name).simulate(n)
            found[name] = seconds(lambda m=model, d=data: m.fit(*d, threads=1), 1 + 2 * (n < 5000))
        tracemalloc.start()
        model.fit(*data, threads=1)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(
            f"{n:,} subjects: {found['variability']:.2f} s and {peak:.0f} MiB; the standard "
            f"workload {found['cohort']:.3f} s; {found['variability'] / found['cohort']:.1f} times",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "speed"])
    parser.add_argument("--cohorts", type=int, default=400)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 20_000, 60_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    coverage(arguments.cohorts) if arguments.what == "coverage" else speed(arguments.sizes)
