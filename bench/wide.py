"""CPU seconds for each feature at three sizes, on designs that the code is not tuned to.

python bench/wide.py [SUBJECTS ...]
"""

import sys
import time

from workloads import TESTS, case, markdown

import jointsurv as js

sys.path.insert(0, str(TESTS))
from features import FEATURES
from support import nafld


def models() -> dict[str, tuple]:
    """By name: a model, and a function that simulates so many subjects for it."""
    found = {name: (feature.model, feature.simulate) for name, feature in FEATURES.items()}
    for name in (
        "strong-selection",
        "late-entry",
        "piecewise-slope",
        "two-markers",
        "counts-and-binary",
    ):
        found[name] = case(name).model, case(name).simulate
    age = case("age-scale")
    for baseline in ("exponential", "gompertz", "weibull", "piecewise", "spline"):
        found[f"age-scale, {baseline}"] = age.model.replace(baseline=baseline), age.simulate
    found["age-scale, 3 mass points"] = age.model.replace(mass_points=3), age.simulate
    return found


def timed(model: js.JointModel, data: tuple) -> str:
    started = time.process_time()
    fit = model.fit(*data, threads=1, progress=False)
    return f"{time.process_time() - started:#.3g}".rstrip(".") + (
        "" if fit.converged else " (not converged)"
    )


def main() -> None:
    sizes, rows = [int(n) for n in sys.argv[1:]] or [300, 10_000, 300_000], []
    for name, (model, simulate) in models().items():
        row = {"Model": name}
        for n in sizes:
            started = time.process_time()
            data = simulate(n)
            simulation = time.process_time() - started
            row[f"Fit {n:,}"] = timed(model, data)
        rows.append(row | {f"Simulate {n:,}": f"{simulation:.2g}"})
        print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    print(markdown(rows))
    event = "Surv(age, exit, status) ~ male + value(hdl)"
    model = js.JointModel("hdl ~ t + male + (1 + t | id)", event, time="t", origin=18)
    print(f"\nNAFLD, {len(nafld()[1]):,} subjects: {timed(model, nafld())} s")


if __name__ == "__main__":
    main()
