"""Coverage and speed of the marker families and of the penalised baseline, under late entry.

    python bench/families.py coverage [--cohorts 300] [--size 500] [--case NAME ...]
    python bench/families.py speed [--size 1000 20000]

Prints the tables of docs/families.md.
"""

import argparse
import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from workloads import markdown

import jointsurv as js

MARKER = {"Intercept": 0.2, "t": 0.1, "x": 0.4}
RANDOM = {"sd(y:Intercept)": 0.9}
HAZARD = {"log_rate": -3.4, "log_shape": 0.4, "x": 0.4}
DESIGN = {"entry": (0, 4), "follow_up": (3, 6), "gap": 1.0}
LINK = {f"link[{k}]": value for k, value in enumerate([-9, 2.2, 1.5, 1.3, 1.1])}
PARTS = {
    "y_any": MARKER,
    "y_amount": {"Intercept": 0.5, "t": 0.05, "x": -0.2, "sigma": 0.5},
    "random": {
        "sd(y_any:Intercept)": 1.2,
        "sd(y_amount:Intercept)": 0.7,
        "cor(y_any:Intercept, y_amount:Intercept)": 0.5,
    },
    "1": HAZARD | {"value(y_any)": 0.3, "value(y_amount)": 0.4},
}
TIMES = np.array([1.0, 2.5, 4.0, 5.5, 7.0, 8.5])  # At which a baseline's band is judged.


def truth(marker: dict[str, float]) -> dict:
    return {"y": marker, "random": RANDOM, "1": HAZARD | {"value(y)": 0.7}}


@dataclass(frozen=True)
class Case:
    family: str
    params: dict
    fitted_with: dict = field(default_factory=dict)

    @property
    def model(self) -> js.JointModel:
        event = "Surv(entry, exit, status) ~ x + value(y)"
        return js.JointModel(
            "y ~ t + x + (1 | id)", event, time="t", baseline="weibull", family=self.family
        )

    def cohort(self, size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        covariates = pd.DataFrame({"x": [0, 1]})
        return self.model.simulate(self.params, size, covariates=covariates, seed=seed, **DESIGN)

    def fit(self, data: tuple[pd.DataFrame, pd.DataFrame]) -> js.Fit:
        return self.model.replace(**self.fitted_with).fit(*data, threads=1)


GAUSSIAN = truth(MARKER | {"sigma": 0.5})
CASES = {
    "gaussian": Case("gaussian", GAUSSIAN),
    "trials": Case("binomial(trials=10)", truth(MARKER)),
    "beta": Case("beta", truth(MARKER | {"precision": 12})),
    "two_part": Case("two_part", PARTS),
    "transformed": Case(
        "transformed(knots=c(0, 24, 30), upper=30)", truth({"t": 0.1, "x": 0.4} | LINK)
    ),
    "pspline": Case("gaussian", GAUSSIAN, {"baseline": "pspline"}),
    "no event": Case("gaussian", GAUSSIAN, {"event": None}),
}


def band_covers(fit: js.Fit) -> float:
    shape = np.exp(HAZARD["log_shape"])
    hazard = np.exp(HAZARD["log_rate"]) * shape * TIMES ** (shape - 1)
    band = fit.baseline_hazards(times=TIMES)
    return float(np.mean((band.lower <= hazard) & (hazard <= band.upper)))


def coverage(name: str, cohorts: int, size: int) -> dict:
    case = CASES[name]
    true = pd.Series({(p, t): v for p, terms in case.params.items() for t, v in terms.items()})
    judged = true[[not term.startswith(("log_", "link")) for _, term in true.index]]
    errors, covers, bands = [], [], []
    for seed in range(cohorts):
        if not (fit := case.fit(case.cohort(size, seed))).converged:
            continue
        table = fit.table().loc[judged.index]
        errors.append(table.estimate - judged)
        covers.append(judged.between(table.lower, table.upper))
        bands.append(band_covers(fit))
    bias = pd.DataFrame(errors).mean() / pd.DataFrame(errors).std()
    rates = 100 * pd.DataFrame(covers).mean()
    return {
        "Case": name,
        "Converged": f"{len(errors)} of {cohorts}",
        "Largest bias": f"{bias.loc[bias.abs().idxmax()]:+.2f}",
        "Mean coverage, %": f"{rates.mean():.1f}",
        "Range": f"{rates.min():.1f} to {rates.max():.1f}",
        "Baseline's band, %": f"{100 * np.mean(bands):.1f}",
    }


def speed(name: str, sizes: list[int]) -> dict:
    case = CASES[name]
    row = {"Case": name}
    for size in sizes:
        data = case.cohort(size, 0)
        start = time.process_time()
        assert case.fit(data).converged
        row[f"{size:,} subjects"] = f"{time.process_time() - start:.2g}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["coverage", "speed"])
    parser.add_argument("--cohorts", type=int, default=300)
    parser.add_argument("--size", type=int, nargs="+")
    parser.add_argument("--case", nargs="+", choices=CASES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    if arguments.study == "speed":
        rows = [speed(name, arguments.size or [1000, 20_000]) for name in arguments.case or CASES]
    else:
        names = arguments.case or ["trials", "beta", "two_part", "transformed", "pspline"]
        rows = [coverage(name, arguments.cohorts, (arguments.size or [500])[0]) for name in names]
    print(markdown(rows))


if __name__ == "__main__":
    main()
