"""The speed of score tests against refitting, and their size under the null.

python bench/scan.py speed [subjects] [candidates]
python bench/scan.py size [candidates]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from threadpoolctl import threadpool_limits
from workloads import cpu_seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import case, coin_and_normal, simulated

LEVELS = (0.05, 1e-4)


def genotypes(rng, subjects, frequencies):
    """Allele counts, subjects by variants, with each variant's values side by side."""
    counts = np.empty((subjects, len(frequencies)), np.int8, order="F")
    for first in range(0, len(frequencies), 100):
        limits = np.round(frequencies[first : first + 100, None] * 2**16).astype(np.uint16)
        draws = rng.integers(2**16, size=(2, len(limits), subjects), dtype=np.uint16)
        counts[:, first : first + 100] = (draws < limits).sum(axis=0, dtype=np.int8).T
    return counts


def speed(n=100_000, count=10_000):
    model, (visits, subjects) = case("cohort").model, simulated("cohort", n)
    fit, rng, ids = model.fit(visits, subjects, threads=1), np.random.default_rng(0), subjects.id
    variants = genotypes(rng, n, np.exp(rng.uniform(np.log(0.001), np.log(0.5), count)))
    larger = model.replace(event={1: model.event + " + g", 2: model.event})
    start = fit.params.to_dict() | {("1", "g"): 0}
    refit = np.median(
        [
            cpu_seconds(
                lambda g=g: larger.fit(visits, subjects.assign(g=g), start=start, threads=1)
            )
            for g in variants.T[:5]
        ]
    )
    print(f"{count:,} candidates on {n:,} subjects, in CPU seconds on one thread.")
    print(f"One refit, started from the null fit, takes {refit:.2f} s (the median of five).\n")
    print("| Candidates | Seconds | Times faster than refitting each |\n| --- | --- | --- |")

    def report(name, candidates, **options):
        seconds = cpu_seconds(lambda: fit.score_test(candidates, cause=1, **options))
        print(f"| {name} | {seconds:.2f} | {refit * count / seconds:,.0f} |", flush=True)

    frame = pd.DataFrame(variants, ids, [f"v{k}" for k in range(count)], copy=False)
    report("Variants of frequency 0.001 to 0.5: int8 dataframe", frame)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/variants.npy", variants)
        report("The same, memory-mapped", np.load(f"{folder}/variants.npy", "r"), ids=ids)
        frame.to_parquet(f"{folder}/variants.parquet")
        report("The same, from Parquet", f"{folder}/variants.parquet")
    exposures = rng.standard_normal((n, count), np.float32)
    report("Normal: float32 array, row-major", exposures, ids=ids)
    exposures[rng.integers(n, size=10 * count), np.arange(10 * count) % count] = np.nan
    report("The same, with missing values in each", exposures, ids=ids)


def size(count=1_000_000, n=5000):
    model, params, design, *_ = case("cohort")
    rare = params | {"1": params["1"] | {"log_rate": -9.0}}
    print(f"The share of {count:,} null variants rejected, on {n:,} subjects.\n")
    columns = [f"{kind} at {level:g}" for kind in ("p_value", "Chi-squared") for level in LEVELS]
    print(f"| Test | Events | Frequency | {' | '.join(columns)} |\n|{' --- |' * 7}")
    for name, truth, target in (
        ("Hazard", params, {"cause": 1}),
        ("Hazard", rare, {"cause": 1}),
        ("Marker's slope", params, {"marker": "y", "slope": True}),
    ):
        visits, subjects = model.simulate(truth, n, covariates=coin_and_normal, seed=1, **design)
        fit, rng = model.fit(visits, subjects, threads=1), np.random.default_rng(2)
        for frequency in (0.3, 0.01, 0.002):
            batches = (
                genotypes(rng, n, np.full(min(50_000, count - done), frequency))
                for done in range(0, count, 50_000)
            )
            table = pd.concat(fit.score_test(g, ids=subjects.id, **target) for g in batches)
            normal = chdtrc(1, table.statistic)
            shares = [f"{np.mean(p < a):.2g}" for p in (table.p_value, normal) for a in LEVELS]
            events = fit.counts.events["1"]
            print(f"| {name} | {events} | {frequency} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    chosen, *sizes = sys.argv[1:] or ["speed"]
    with threadpool_limits(1):
        {"speed": speed, "size": size}[chosen](*map(int, sizes))
