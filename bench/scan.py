"""The speed of score tests, and their size.

python bench/scan.py speed [subjects] [variants]
python bench/scan.py memory [subjects] [variants]
python bench/scan.py size [variants]
python bench/scan.py kinds [variants]
python bench/scan.py direct [cohorts] [subjects]
"""

import sys
import tempfile
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import chdtrc
from threadpoolctl import threadpool_limits
from workloads import cpu_seconds

import jointsurv as js

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from genotype_files import WRITERS
from support import case, coin_and_normal, pbc, simulated

LEVELS = (0.05, 1e-4)


def genotypes(rng, subjects, frequencies):
    """Allele counts, subjects by variants, with each variant's values side by side."""
    counts = np.empty((subjects, len(frequencies)), np.int8, order="F")
    for first in range(0, len(frequencies), 100):
        limits = np.round(frequencies[first : first + 100, None] * 2**16).astype(np.uint16)
        draws = rng.integers(2**16, size=(2, len(limits), subjects), dtype=np.uint16)
        counts[:, first : first + 100] = (draws < limits).sum(axis=0, dtype=np.int8).T
    return counts


def array_like(rng, subjects, count):
    """Frequencies from 0.001 to 0.5, and 0.5% of calls missing."""
    counts = genotypes(rng, subjects, np.exp(rng.uniform(np.log(0.001), np.log(0.5), count)))
    for column in counts.T:
        column[rng.integers(subjects, size=subjects // 200)] = -1
    return counts


def heading(*columns):
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")


def speed(n=100_000, count=10_000):
    rng = np.random.default_rng(0)
    model = case("cohort").model
    visits, subjects = simulated("cohort", n)
    components = {f"pc{k}": rng.standard_normal(n) for k in range(10)}
    adjusted = model.replace(event=" + ".join([model.event, *components]))
    fit = model.fit(visits, subjects, threads=1)
    ids = rng.permutation(subjects.id)
    variants = array_like(rng, n, count)
    first = np.maximum(variants[:, -1:], 0)
    start = cpu_seconds(lambda: fit.score_test(first, ids=ids, cause=1))
    refit = cpu_seconds(lambda: fit.score_test(first, ids=ids, cause=1, refit=1)) - start
    print(f"{n:,} subjects, in CPU seconds on one thread. One candidate takes {start:.2f} s,")
    print(f"and each refit {refit:.2f} s.\n")
    heading("Candidates", "How many", "Seconds", "Further candidates a second")

    def report(name, candidates, size, fit=fit, start=start, **options):
        seconds = cpu_seconds(lambda: fit.score_test(candidates, cause=1, **options))
        rate = size / (seconds - start)
        print(f"| {name} | {size:,} | {seconds:.2f} | {rate:,.0f} |", flush=True)

    few = min(count, 2 * 10**8 // n)
    dosages = np.clip(variants[:, :few] + rng.random((few, n), np.float32).T / 10, 0, 2)
    with tempfile.TemporaryDirectory() as folder:
        for name, ending, values in [
            ("`.bed`", ".bed", variants),
            ("`.pgen` of calls", ".pgen", variants),
            ("`.pgen` of dosages", ".pgen", dosages),
            ("`.bgen` of dosages", ".bgen", dosages),
            ("`.raw`", ".raw", variants[:, : few // 2]),
        ]:
            path = Path(folder, "g").with_suffix(ending)
            WRITERS[ending](path, values, ids)
            report(name, path, values.shape[1])
            if ending == ".bed":
                larger = adjusted.fit(visits, subjects.assign(**components), threads=1)
                own = cpu_seconds(lambda fit=larger: fit.score_test(first, ids=ids, cause=1))
                report("`.bed`, with ten more covariates", path, count, larger, own)
        path = Path(folder, "g.parquet")
        pd.DataFrame(np.maximum(variants, 0), ids).rename(columns=str).to_parquet(path)
        report("Parquet of int8", path, count)
    report("A float32 array of normals", rng.standard_normal((few, n), np.float32).T, few, ids=ids)


def memory(n=100_000, count=16_000):
    visits, subjects = simulated("cohort", n)
    fit = case("cohort").model.fit(visits, subjects, threads=1)
    variants = array_like(np.random.default_rng(0), n, count)
    heading("Variants", "Peak MB allocated by the scan")
    with tempfile.TemporaryDirectory() as folder:
        for size in (count // 16, count):
            WRITERS[".bed"](path := Path(folder, "g.bed"), variants[:, :size], subjects.id)
            tracemalloc.start()
            fit.score_test(path, cause=1)
            print(f"| {size:,} | {tracemalloc.get_traced_memory()[1] / 1e6:.0f} |")
            tracemalloc.stop()


def size(count=500_000, n=5000):
    model, params, design, *_ = case("cohort")

    def fitted(log_rate):
        truth = params | {"1": params["1"] | {"log_rate": log_rate}}
        tables = model.simulate(truth, n, covariates=coin_and_normal, seed=1, **design)
        return model.fit(*tables, threads=1), tables[1].id

    trial = js.JointModel(
        "log(bili) ~ year + (1 + year | id)",
        "Surv(exit, status) ~ trt + age + value(bili)",
        time="year",
        baseline="weibull",
    )
    real = trial.fit(*pbc(), threads=1), pbc()[1].id
    usual = fitted(params["1"]["log_rate"])
    print(f"The share of {count:,} null variants rejected.\n")
    columns = [f"{kind} at {level:g}" for kind in ("p_value", "Chi-squared") for level in LEVELS]
    heading("Test", "Events", "Frequency", *columns)
    for name, (fit, ids), target, frequencies in (
        ("PBC, death", real, {"cause": 2}, (0.3, 0.03)),
        ("PBC, transplant", real, {"cause": 1}, (0.3, 0.03)),
        ("PBC, bilirubin's slope", real, {"marker": "bili", "slope": True}, (0.3, 0.03)),
        ("Simulated hazard", usual, {"cause": 1}, (0.3, 0.002)),
        ("Simulated rare hazard", fitted(-9.0), {"cause": 1}, (0.3, 0.002)),
    ):
        rng = np.random.default_rng(2)
        for frequency in frequencies:
            batches = (
                genotypes(rng, len(ids), np.full(min(50_000, count - done), frequency))
                for done in range(0, count, 50_000)
            )
            table = pd.concat(fit.score_test(g, ids=ids, **target) for g in batches)
            normal = chdtrc(1, table.statistic)
            shares = [f"{np.mean(p < a):.2g}" for p in (table.p_value, normal) for a in LEVELS]
            events = fit.counts.events[str(target["cause"])] if "cause" in target else ""
            print(f"| {name} | {events} | {frequency} | {' | '.join(shares)} |", flush=True)


def kinds(count=100_000, n=600):
    """Every test of one cohort from each kind of model."""
    rng = np.random.default_rng(0)
    common, rare = (genotypes(rng, n, np.full(count, frequency)) for frequency in (0.3, 0.01))
    heading("Model", "Tests", "Rejected at 0.05", "At 0.001")
    histories = [f"histories/{name}" for name in ("recurrent", "illness-death", "unseen-illness")]
    for name in (*histories, "latent-classes", "variability"):
        model, params, design, *_ = case(name)
        tables = model.simulate(params, n, covariates=coin_and_normal, seed=0, **design)
        fit = model.fit(*tables, start=params, threads=1)
        layout = fit.estimate.layout
        targets = [{"cause": process.label} for process in layout.processes]
        targets += [{"marker": scale.name} for scale in layout.scales.values()]
        targets += [{"marker": "y"}, {"marker": "y", "slope": True}]
        p_values = np.array(
            [
                fit.score_test(variants, ids=tables[1].id.unique(), **target).p_value
                for target, variants in product(targets, (common, rare))
            ]
        )
        shares = [np.mean(p_values < level, axis=1) for level in (0.05, 0.001)]
        ranges = [f"{share.min():.2g} to {share.max():.2g}" for share in shares]
        print(f"| `{name}` | {len(targets)} | {' | '.join(ranges)} |", flush=True)


def _age_scale_cohort(n, seed, effects, cohort_effect):
    """People who enter at 60 to 80, with a variant for each of some effects."""
    model, params, design, *_ = case("age-scale")
    names = [f"g{k}" for k in range(len(effects))]

    def covariates(rng, count):
        variants = {name: rng.binomial(2, 0.3, count) - 0.6 for name in names}
        sums = {
            kind: sum(
                effect.get(kind, 0) * variants[name]
                for name, effect in zip(names, effects, strict=True)
            )
            for kind in ("level", "slope", "direct")
        }
        return coin_and_normal(rng, count) | variants | sums

    true_model = model.replace(
        markers="y ~ t + x + level + slope:I(t - 70) + (1 + t | id)",
        event={1: model.event + " + direct", 2: model.event},
    )
    truth = params | {
        "y": params["y"] | {"level": 1, "slope:I(t - 70)": 1},
        "1": params["1"] | {"direct": 1},
    }
    design = design | {"entry": (60, 80)}
    visits, subjects = true_model.simulate(truth, n, covariates=covariates, seed=seed, **design)
    late = visits.id.map(subjects.set_index("id").entry) - 70
    return visits.assign(y=visits.y + cohort_effect * late), subjects, names


def direct(cohorts=50, n=30_000):
    """The marker's standard deviation at 70 is 17, so 5 an allele is 0.3 of it."""
    indirect = {"Level": [{"level": 5}] * 10, "Slope": [{"slope": 0.135}] * 10}
    # It has cohorts of its own, since left out it would confound the marker with the hazard.
    both = {"Level, and the log hazard by 0.1": [{"level": 5, "direct": 0.1}]}
    scenarios = [
        ("Right", 0, indirect, ("likelihood", "guarded")),
        ("Omits a birth-cohort effect", 0.5, indirect, ("likelihood", "guarded")),
        ("Right", 0, both, ("auto",)),
    ]
    tables = {}
    for seed, (mean, cohort_effect, moved, estimators) in product(range(cohorts), scenarios):
        effects = [effect for kind in moved.values() for effect in kind]
        labels = [name for name, kind in moved.items() for _ in kind]
        visits, subjects, names = _age_scale_cohort(n, seed, effects, cohort_effect)
        for estimator in estimators:
            fit = case("age-scale").model.fit(visits, subjects, estimator=estimator, threads=1)
            table = fit.score_test(subjects[["id", *names]], cause=1)
            tables[mean, estimator, seed] = table.set_axis(labels)
    every = pd.concat(tables)
    heading("The marker's mean", "Null fit", "Variants move", "Tests", "Rejected at 0.05",
            "Mean z", "SD of z", "Mean effect")  # fmt: skip
    for keys, rows in every.groupby(level=[0, 1, 3], sort=False):
        z = rows.effect / rows.std_error
        rejected = np.mean(rows.p_value < 0.05)
        found = f"{rejected:.3f} | {z.mean():.2f} | {z.std():.2f} | {rows.effect.mean():.3f}"
        print(f"| {' | '.join(keys)} | {len(rows)} | {found} |")


if __name__ == "__main__":
    chosen, *sizes = sys.argv[1:] or ["speed"]
    runs = {run.__name__: run for run in (speed, memory, size, kinds, direct)}
    with threadpool_limits(1):
        runs[chosen](*map(int, sizes))
