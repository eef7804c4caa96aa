"""A formula's design matrix, on a small table with a column of each kind."""

import numpy as np
import pandas as pd

import jointsurv as js
from jointsurv.data.assembly import assemble
from jointsurv.data.shards import split
from jointsurv.design.learning import learn
from jointsurv.design.points import Points


def table(seed, n=120):
    rng = np.random.default_rng(seed)
    t = rng.uniform(1, 9, n).round(1)
    t[:2] = 1, 9
    columns = {"id": np.arange(n), "t": t, "y": rng.normal(size=n), "exit": 10, "status": 1}
    columns |= {
        "w": rng.gamma(2, size=n),
        "year": rng.normal(2000, 5, n),
        "k": rng.choice([1, 2, 10], n),
    }
    columns |= {"g": rng.choice(["b", "a", "c"], n), "h": rng.choice(["no", "yes"], n)}
    columns["stage"] = pd.Categorical(rng.choice(["low", "mid", "high"], n), ["low", "mid", "high"])
    return pd.DataFrame(columns | {"my col": rng.normal(size=n)})


def design(right, learnt_from, applied_to):
    model = js.JointModel(
        f"y ~ {right}", "Surv(exit, status) ~ 1", time="t", id="id", baseline="exponential"
    )
    columns = (
        learn(model, split(assemble(model, learnt_from, None)), ["1"]).markers[0].columns.fixed
    )
    points = Points.of_visits(assemble(model, applied_to, None), "y")
    centres = [sum(regressor.centre for regressor in column.regressors) for column in columns]
    matrix = points.matrix([column.regressors for column in columns]).T + centres
    return pd.DataFrame(matrix, columns=[column.name for column in columns])
