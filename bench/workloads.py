"""Simulated cohorts for the benchmarks and the simulation study."""

import json
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import jointsurv as js

TESTS = Path(__file__).parent.parent / "tests"
CASES = TESTS / "cases"


@dataclass(frozen=True)
class Workload:
    model: js.JointModel
    params: dict[str, dict[str, float]]
    design: dict
    size: int = 1000
    baseline: str | None = None  # To fit, in place of the true one.
    extra_covariates: int = 0

    @property
    def fitted_model(self) -> js.JointModel:
        return self.model.replace(baseline=self.baseline) if self.baseline else self.model

    def covariates(self, rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        extra = {f"v{k}": rng.standard_normal(n) for k in range(self.extra_covariates)}
        return {"x": rng.integers(2, size=n), "w": rng.standard_normal(n)} | extra

    def simulate(self, n: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self.model.simulate(
            self.params, n, covariates=self.covariates, seed=seed, **self.design
        )

    def with_params(self, part: str, **terms: float) -> "Workload":
        return replace(self, params=self.params | {part: self.params[part] | terms})


def case(name: str) -> Workload:
    stated = json.loads((CASES / name / "case.json").read_text())
    return Workload(js.JointModel(**stated["model"]), stated["params"], stated["design"])


def binary(workload: Workload) -> Workload:
    """The same, with a binary marker whose log odds follow the Gaussian one's trajectory."""
    marker = {term: value for term, value in workload.params["y"].items() if term != "sigma"}
    return replace(
        workload,
        model=workload.model.replace(family="binomial"),
        params=workload.params | {"y": marker},
    )


def many(n_markers: int = 1, n_causes: int = 2, n_covariates: int = 2) -> Workload:
    """The `cohort` design with more markers, causes or hazard covariates."""
    base = case("cohort")
    markers = ["y", *(f"y{k}" for k in range(1, n_markers))]
    extra = [f"v{k}" for k in range(n_covariates - 2)]
    terms = ["x", "w", *extra, *(f"value({y})" for y in markers)]
    model = base.model.replace(
        markers=[f"{y} ~ t + x + (1 + t | id)" for y in markers],
        event="Surv(entry, exit, status) ~ " + " + ".join(terms),
    )
    effects = [f"{y}:{column}" for y in markers for column in ("Intercept", "t")]
    random = {f"sd({effect})": 0.04 if k % 2 else 1.0 for k, effect in enumerate(effects)}
    for i, first in enumerate(effects):
        for j, second in enumerate(effects[i + 1 :], i + 1):
            correlation = (1 if i // 2 == j // 2 else 0.25) * (1 if i % 2 == j % 2 else -0.1)
            random[f"cor({first}, {second})"] = correlation
    params = dict.fromkeys(markers, base.params["y"]) | {"random": random}
    for k in range(n_causes):
        own = base.params[str(1 + k % 2)]
        signs = [(-1) ** (j * (k + 1) // 2) for j in range(n_markers)]
        links = {
            f"value({y})": sign * own["value(y)"] / np.sqrt(n_markers)
            for y, sign in zip(markers, signs, strict=True)
        }
        rate = {"log_rate": own["log_rate"] + np.log(2 / n_causes)}
        params[str(k + 1)] = own | rate | links | {v: 0.05 * (-1) ** j for j, v in enumerate(extra)}
    return replace(base, model=model, params=params, extra_covariates=len(extra))


SCENARIOS = {
    "Mild selection": case("cohort"),
    "Strong selection": case("strong-selection"),
    "Very late entry": case("late-entry"),
    "A sparse cause": case("cohort").with_params("2", log_rate=-7.4),
    "Age scale, default spline": replace(case("age-scale"), baseline="spline"),
    "Two markers": case("two-markers"),
    "A binary marker": binary(case("strong-selection")),
}


def markdown(rows: list[dict]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def least_seconds(work: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeats))


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats))
