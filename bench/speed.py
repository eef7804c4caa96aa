"""Whole fits, from dataframes to standard errors, beside FastJM and JM.

    python bench/speed.py [--rscript COMMAND] [--plot FILE] [PART ...]

Prints the tables of docs/speed.md. Peers are timed if R has them installed. Linux only.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
from workloads import TESTS, Workload, binary, case, least_seconds, many

import jointsurv as js
from jointsurv import kernel

sys.path.insert(0, str(TESTS))
from support import pbc

COHORT = case("cohort")
PEERS = Path(__file__).parent / "peers"
Row = tuple[str, str, str]

SCALAR_EXP = """
#include <math.h>
#include <stdio.h>
#include <time.h>
int main() {
  double sum = 0;
  clock_t start = clock();
  for (int i = 0; i < 100000000; ++i) sum += exp(i * 4e-8 - 2);
  printf("%g %g", sum, 1e-8 * (clock() - start) / CLOCKS_PER_SEC);
}
"""


def fit_seconds(model: js.JointModel, data: tuple, threads: int = 1, repeats: int = 3) -> float:
    def fit() -> None:
        if not model.fit(*data, threads=threads, progress=False).converged:
            raise RuntimeError("A benchmark's fit did not converge.")

    return least_seconds(fit, repeats)


def seconds_of(workload: Workload, n: int, **options: int) -> float:
    return fit_seconds(workload.fitted_model, workload.simulate(n), **options)


def gradient_seconds(workload: Workload, n: int, backend: str = "native") -> float:
    likelihood = workload.model.likelihood(*workload.simulate(n), threads=1, backend=backend)
    theta = likelihood.pack(workload.params)
    return least_seconds(lambda: likelihood.value_and_grad(theta), 7 if backend == "native" else 1)


def write(data: tuple[pd.DataFrame, ...], folder: str) -> list[str]:
    paths = [f"{folder}/{name}.csv" for name in ("visits", "subjects")]
    for table, path in zip(data, paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def peer_seconds(script: str, data: tuple, *arguments: str) -> float | None:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [*shlex.split(OPTIONS.rscript), PEERS / script, *write(data, folder), *arguments]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, env=environment, check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"{script} was not timed: {getattr(error, 'stderr', error)}", file=sys.stderr)
            return None
    return float(done.stdout.split()[-1])


@cache
def fastjm(n: int) -> float | None:
    return peer_seconds("fastjm.R", COHORT.simulate(n))


def beside(what: str, ours: float, peer: str, theirs: float | None) -> Row:
    if theirs is None:
        return what, f"{ours:.3g} s", f"{peer} is not installed"
    return what, f"{ours:.3g} s; {peer} {theirs:.3g} s", f"{theirs / ours:.3g} times faster"


def peers_at_10000() -> Iterator[Row]:
    yield beside("10,000 subjects", seconds_of(COHORT, 10_000), "FastJM", fastjm(10_000))
    ten = seconds_of(many(n_markers=10), 10_000, repeats=1)
    yield beside("Ten markers, 10,000 subjects", ten, "FastJM, with one marker,", fastjm(10_000))


def peers_at_100000() -> Iterator[Row]:
    yield beside("100,000 subjects", seconds_of(COHORT, 100_000), "FastJM", fastjm(100_000))
    spline = seconds_of(replace(COHORT, baseline="spline"), 100_000)
    yield beside("The same, default spline", spline, "FastJM", fastjm(100_000))


def peers_on_pbc() -> Iterator[Row]:
    for causes, status, baseline in ((1, "death", "weibull"), (2, "status", "spline")):
        event = f"Surv(exit, {status}) ~ trt + value(bili)"
        model = js.JointModel(
            "log(bili) ~ year + (1 + year | id)", event, time="year", baseline=baseline
        )
        what = f"PBC, {'one cause' if causes == 1 else 'two causes'}"
        yield beside(
            what, fit_seconds(model, pbc()), "JM", peer_seconds("jm.R", pbc(), str(causes))
        )


def hardware() -> Iterator[Row]:
    data = COHORT.simulate(100_000)
    one, two = (fit_seconds(COHORT.model, data, threads, repeats=5) for threads in (1, 2))
    yield (
        "Two threads, 100,000 subjects",
        f"{two:.3g} s; one thread {one:.3g} s",
        f"{one / two:.2f} times faster",
    )
    best, *slower = kernel.instruction_sets()
    for name in slower:
        os.environ["JOINTSURV_INSTRUCTION_SET"] = name
        seconds = fit_seconds(COHORT.model, data, repeats=2)
        del os.environ["JOINTSURV_INSTRUCTION_SET"]
        yield f"The {name} build", f"{seconds:.3g} s", f"{seconds / one:.2f} times {best}'s time"


def gradient() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/exp"
        subprocess.run(
            ["cc", "-O2", "-xc", "-", "-lm", "-o", program], input=SCALAR_EXP, text=True, check=True
        )
        exp = float(subprocess.check_output(program).split()[1])
    each = gradient_seconds(COHORT, 100_000) / 100_000
    measured = f"{1e6 * each:.2f} µs a subject; a scalar exp {1e9 * exp:.1f} ns"
    yield "One value and gradient", measured, f"{each / exp / 215:.2f} times the floor of 215 exps"
    native, reference = (gradient_seconds(COHORT, 10_000, name) for name in ("native", "reference"))
    yield beside("The same, 10,000 subjects", native, "the reference", reference)


def shapes() -> Iterator[Row]:
    dense = replace(COHORT, design=COHORT.design | {"gap": COHORT.design["gap"] / 11.5})
    few, lots = (gradient_seconds(workload, 50_000) for workload in (COHORT, dense))
    counts = [len(workload.simulate(2000)[0]) / 2000 for workload in (COHORT, dense)]
    what = f"{counts[1]:.0f} visits a subject in place of {counts[0]:.0f}: one gradient"
    yield what, f"{1e3 * lots:.3g} ms; {1e3 * few:.3g} ms", f"{lots / few:.2f} times the time"
    for what, workload, n in (
        ("50 hazard covariates in place of 2, 100,000 subjects", many(n_covariates=50), 100_000),
        ("A binary marker in place of a Gaussian one, 10,000 subjects", binary(COHORT), 10_000),
    ):
        changed, base = seconds_of(workload, n, repeats=2), seconds_of(COHORT, n)
        yield what, f"{changed:.3g} s; {base:.3g} s", f"{changed / base:.2f} times the time"


def command_line() -> Iterator[Row]:
    model, found = COHORT.model, []
    flags = [
        "--marker",
        model.markers["y"],
        "--event",
        model.event,
        "--time",
        "t",
        "--threads",
        "1",
    ]
    for n, baseline in ((100_000, "weibull"), (1_000_000, "weibull"), (1_000_000, "spline")):
        with tempfile.TemporaryDirectory() as folder:
            visits, subjects = write(tuple(table.round(6) for table in COHORT.simulate(n)), folder)
            files = ["--visits", visits, "--subjects", subjects, "--drop", "exit_not_after_entry"]
            # The child reports its own peak: one that the system reports includes this process's.
            code = "import jointsurv.cli as c; c.main(); print(*open('/proc/self/status'))"
            started = time.perf_counter()
            output = subprocess.check_output(
                [sys.executable, "-c", code, "fit", *files, *flags, "--baseline", baseline],
                text=True,
            )
            found.append(time.perf_counter() - started)
        if "NOT CONVERGED" in output or "Log-likelihood" not in output:
            raise RuntimeError("The command's fit failed.")
        peak = int(output.split("VmHWM:")[1].split()[0]) / 2**20
        ratio = f"{found[-1] / found[0]:.1f} times the time" if len(found) == 2 else ""
        yield (
            f"The command, from CSV, {n:,} subjects, {baseline}",
            f"{found[-1]:.3g} s; {peak:.2f} GiB at peak",
            ratio,
        )


def growth() -> Iterator[Row]:
    curves = {
        "Subjects": {
            n: seconds_of(COHORT, n, repeats=2) for n in (300, 1000, 10_000, 100_000, 1_000_000)
        },
        "Markers, 10,000 subjects": {
            k: seconds_of(many(n_markers=k), 10_000, repeats=1) for k in (1, 2, 3, 5, 10)
        },
        "Causes, 10,000 subjects": {k: seconds_of(many(n_causes=k), 10_000) for k in range(1, 6)},
    }
    for name, curve in curves.items():
        yield (
            f"{name}: {'; '.join(f'{k:,}' for k in curve)}",
            "; ".join(f"{v:.2g}" for v in curve.values()) + " s",
            "",
        )
    if OPTIONS.plot:
        plot(curves)


def plot(curves: dict[str, dict[int, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 2.8), layout="constrained")
    for axes, (name, curve) in zip(figure.subplots(1, 3), curves.items(), strict=True):
        axes.plot(list(curve), list(curve.values()), "o-")
        axes.set(xlabel=name, ylabel="Seconds")
        axes.set(
            **{"xscale": "log", "yscale": "log"}
            if name == "Subjects"
            else {"ylim": 0, "xticks": list(curve)}
        )
        axes.grid(alpha=0.3)
    figure.savefig(OPTIONS.plot, dpi=110)


PARTS = {
    f.__name__: f
    for f in (
        peers_at_100000,
        peers_at_10000,
        peers_on_pbc,
        hardware,
        gradient,
        shapes,
        command_line,
        growth,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--rscript", default="Rscript", help="the command that runs R scripts")
    parser.add_argument("--plot", help="where to draw how the time grows")
    OPTIONS = parser.parse_args()
    print(f"Instruction set: {kernel.instruction_set()}\n")
    print("| Measure | Measured | Ratio |\n| --- | --- | --- |")
    for part in OPTIONS.parts or PARTS:
        for row in PARTS[part]():
            print(f"| {' | '.join(row)} |", flush=True)
