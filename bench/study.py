"""The simulation study: bias, coverage and convergence under each treatment of entry.

    python bench/study.py [--replicates 1000] [--scenario NAME ...] [--keep FOLDER]

Prints the tables of docs/evidence.md. With --keep, finished replicates are stored there, and a
later run goes on from them.
"""

import argparse
import json
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from workloads import SCENARIOS, markdown

HANDLINGS = ["entrants", "source", "ignore", "reset"]
BASELINE_TERMS = ("log_rate", "log_shape", "growth")


def replicate(name: str, size: int | None, handlings: list[str], seed: int) -> list[list]:
    """Rows of [seed, handling, part, term, estimate, lower, upper, std_error], or of two items."""
    warnings.simplefilter("ignore")
    scenario, rows, start = SCENARIOS[name], [], None
    data = scenario.simulate(size or scenario.size, seed)
    for handling in handlings:
        model = scenario.fitted_model.replace(entry_handling=handling)
        # The default starts by itself. Two alternatives start from it, which only saves time.
        fit = model.fit(*data, threads=1, start=None if handling == "reset" else start)
        if not fit.converged:
            rows.append([seed, handling])
            continue
        start = start or fit
        table = fit.table()[["estimate", "lower", "upper", "std_error"]]
        rows += [
            [seed, handling, *key, *values]
            for key, values in zip(table.index, table.to_numpy().tolist(), strict=True)
        ]
    return rows


def run(name: str, arguments: argparse.Namespace, pool: ProcessPoolExecutor) -> pd.DataFrame:
    path = arguments.keep and arguments.keep / f"{name} {arguments.size or ''}.jsonl"
    done = [json.loads(line) for line in path.open()] if path and path.exists() else []
    seeds = range(len(done), arguments.replicates)
    for rows in pool.map(
        partial(replicate, name, arguments.size, arguments.entry), seeds, chunksize=5
    ):
        done.append(rows)
        if path:
            with path.open("a") as file:
                print(json.dumps(rows), file=file)
    columns = ["seed", "handling", "part", "term", "estimate", "lower", "upper", "std_error"]
    return pd.DataFrame(
        [
            dict(zip(columns, row, strict=False))
            for rows in done[: arguments.replicates]
            for row in rows
        ],
        columns=columns,
    )


def by_parameter(name: str, results: pd.DataFrame) -> pd.DataFrame:
    """Bias in empirical standard errors, and coverage, for all but the baselines' parameters."""
    truth = [
        (part, term, value)
        for part, terms in SCENARIOS[name].params.items()
        for term, value in terms.items()
        if term not in BASELINE_TERMS
    ]
    rows = results.merge(pd.DataFrame(truth, columns=["part", "term", "truth"]))
    rows = rows.assign(
        error=rows.estimate - rows.truth, covers=rows.truth.between(rows.lower, rows.upper)
    )
    groups = rows.groupby(["handling", "part", "term"], sort=False)
    table = groups.agg(
        truth=("truth", "first"),
        mean=("estimate", "mean"),
        coverage=("covers", "mean"),
        count=("covers", "size"),
    )
    table["bias"] = groups.error.mean() / groups.error.std()
    return table.assign(coverage=100 * table.coverage).reset_index()


def overview(name: str, results: pd.DataFrame, table: pd.DataFrame) -> list[dict]:
    coefficients = table[(table.part != "random") & (table.term != "sigma")]
    total, rows = results.seed.nunique(), []
    for handling in table.handling.unique():
        own = coefficients[coefficients.handling == handling]
        worst = own.loc[own.bias.abs().idxmax()]
        rate = worst["count"] / total
        rate_error = np.sqrt(rate * (1 - rate) / total)
        bias_error = np.sqrt((1 + worst.bias**2 / 2) / worst["count"])
        rows.append(
            {
                "Scenario": name if handling == HANDLINGS[0] else "",
                "Entry": f'`"{handling}"`',
                "Converged, %": f"{100 * rate:.1f} ± {100 * rate_error:.1f}",
                "Largest bias": f"{worst.bias:+.2f} ± {bias_error:.2f}",
                "In": f"`{worst.term}` of {worst.part}",
                "Coverage, %": f"{own.coverage.min():.1f} to {own.coverage.max():.1f}",
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--size", type=int, help="subjects, in place of each scenario's own")
    parser.add_argument("--entry", nargs="+", choices=HANDLINGS, default=HANDLINGS)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--details", action="store_true", help="also print every parameter")
    arguments = parser.parse_args()
    summary, spreads = [], []
    with ProcessPoolExecutor(
        arguments.workers, initializer=threadpool_limits, initargs=(1,)
    ) as pool:
        for name in arguments.scenario:
            results = run(name, arguments, pool)
            table = by_parameter(name, results)
            summary += overview(name, results, table)
            own = table[
                (table.handling == "entrants")
                & ((table.part == "random") | (table.term == "sigma"))
            ]
            worst = own.loc[own.bias.abs().idxmax()]
            spreads.append(
                {
                    "Scenario": name,
                    "Largest bias": f"{worst.bias:+.2f}",
                    "In": f"`{worst.term}`",
                    "Coverage, %": f"{own.coverage.min():.1f} to {own.coverage.max():.1f}",
                }
            )
            if arguments.details:
                print(name, markdown(table.round(3).to_dict("records")), sep="\n", end="\n\n")
    print(markdown(summary), markdown(spreads), sep="\n\n")


if __name__ == "__main__":
    main()
