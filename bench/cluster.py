"""What a fit on Dask costs: time, memory and traffic, on two local workers of one thread each.

python bench/cluster.py [--clustered] [subjects ...]

--clustered adds a cluster for each pair of subjects, and a cr() spline of a continuous covariate.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from jointsurv.data.remote import RemoteShards

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import case, simulated

PARTITION = 50_000
MODEL = case("cohort").model
COLUMNS = [
    "Subjects",
    "Shards",
    "Seconds",
    "Workers' CPU seconds",
    "Workers' peak MB",
    "Client's and scheduler's peak MB",
    "Rounds",
    "KB of arguments and results a shard",
    "Largest gap from the local fit, in standard errors",
]


def write(folder, n):
    for name in ("visits", "subjects"):
        (folder / name).mkdir()
    for first in range(0, n, PARTITION):
        tables = simulated("cohort", min(PARTITION, n - first), seed=first)
        for name, table in zip(("visits", "subjects"), tables, strict=True):
            table.assign(id=table.id + first).to_parquet(folder / name / f"{first}.parquet")


def usage():
    """This process's CPU seconds, and its peak megabytes."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def fitted(folder, read, clustered):
    visits = read(folder / "visits")
    subjects = read(folder / "subjects")
    if not clustered:
        return MODEL.fit(visits, subjects)
    model = MODEL.replace(event=MODEL.event.replace(" w ", ' cr(w, df=2, constraints="center") '))
    return model.fit(visits, subjects.assign(pair=subjects.id // 2), cluster="pair")


def on_cluster(folder, clustered):
    rounds = []
    gather = RemoteShards._gather

    def counting(shards, futures, call):
        results = gather(shards, futures, call)
        rounds.append(
            (len(futures), len(cloudpickle.dumps(call)) + len(cloudpickle.dumps(results[0])))
        )
        return results

    RemoteShards._gather = counting
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=quiet,
    ) as client:
        client.run(usage)  # Imports come before the clock.
        before = np.sum([*client.run(usage).values()], axis=0)
        started = time.perf_counter()
        fit = fitted(folder, dd.read_parquet, clustered)
        seconds = time.perf_counter() - started
        cpu, memory = np.sum([*client.run(usage).values()], axis=0)
    shards, sizes = np.transpose(rounds)
    costs = [shards.max(), seconds, cpu - before[0], memory, usage()[1], len(rounds)]
    return [*costs, shards @ sizes / shards.max() / 1024], fit.params


def locally(folder, clustered):
    fit = fitted(folder, pd.read_parquet, clustered)
    return fit.params, fit.std_errors


def apart(function, *arguments):
    """In a fresh process, so that peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    clustered = "--clustered" in sys.argv
    for n in map(int, sys.argv[1 + clustered :] or [100_000, 300_000, 1_000_000]):
        with tempfile.TemporaryDirectory() as name:
            apart(write, Path(name), n)
            costs, remote = apart(on_cluster, Path(name), clustered)
            local, errors = apart(locally, Path(name), clustered)
        cells = " | ".join(f"{value:,.0f}" for value in [n, *costs])
        print(f"| {cells} | {np.abs((remote - local) / errors).max():.4f} |", flush=True)
