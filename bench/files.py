"""Times `jointsurv fit` from files of each kind, and how much of that is reading them.

python bench/files.py [SUBJECTS ...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import jointsurv as js
from jointsurv.cli import build_parser
from jointsurv.cli.inputs import read_data

MODEL = js.JointModel(
    "y ~ t + (1 + t | id)", "Surv(entry, exit, status) ~ x + value(y)", time="t", baseline="weibull"
)
TRUTH = {
    "y": {"Intercept": 0.5, "t": 0.1, "sigma": 0.4},
    "random": {"sd(y:Intercept)": 1.0, "sd(y:t)": 0.15, "cor(y:Intercept, y:t)": 0.2},
    "1": {"log_rate": -5.0, "log_shape": 0.1, "x": 0.3, "value(y)": 0.7},
    "2": {"log_rate": -4.0, "log_shape": 0.0, "x": 0.0, "value(y)": -0.2},
}


def with_text_ids(table, path):
    table.assign(id=table.id.map("P{:08}".format)).to_csv(path, index=False, sep=";", decimal=",")


# Each kind's ending, its writer, and the most subjects to try.
KINDS = {
    "CSV": ("csv", lambda table, path: table.to_csv(path, index=False), np.inf),
    "CSV, decimal commas, text ids": ("txt", with_text_ids, np.inf),
    "Parquet": ("parquet", lambda table, path: table.to_parquet(path), np.inf),
    "Stata": ("dta", lambda table, path: table.to_stata(path), 300_000),
    "Excel": ("xlsx", lambda table, path: table.to_excel(path, index=False), 10_000),
}


def write(folder, n):
    def covariates(generator, count):
        return {"x": generator.integers(2, size=count)}

    design = {"entry": (0, 8), "follow_up": (3, 12), "gap": 1.2, "covariates": covariates}
    tables = MODEL.simulate(TRUTH, n, seed=n, **design)
    for ending, writer, most in KINDS.values():
        for name, table in zip(("visits", "subjects"), tables, strict=True):
            if n <= most:
                writer(table.assign(unused="some text"), Path(folder, f"{name}.{ending}"))
    return len(tables[0])


def measure(folder, ending):
    flags = [f"--{name}={folder}/{name}.{ending}" for name in ("visits", "subjects")]
    started = time.process_time()
    tables = read_data(build_parser().parse_args(["fit", *flags]), MODEL).values()
    read = time.process_time()
    assert MODEL.fit(*tables, threads=1).converged
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        read - started,
        time.process_time() - read,
        peak / 2 ** (20 if sys.platform == "darwin" else 10),
    )


def main():
    print("| Subjects | Visits | Files | Reading, CPU s | Fitting, CPU s | Peak memory, MiB |")
    print("| ---: | ---: | --- | ---: | ---: | ---: |")
    # A process to each task, so that each peak is its own.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for n in map(int, sys.argv[1:] or [300, 10_000, 300_000]):
            with tempfile.TemporaryDirectory() as folder:
                visits = pool.submit(write, folder, n).result()
                for kind, (ending, _, most) in KINDS.items():
                    if n <= most:
                        reading, fitting, peak = pool.submit(measure, folder, ending).result()
                        row = f"{n:,} | {visits:,} | {kind} | {reading:.2f} | {fitting:.2f}"
                        print(f"| {row} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
