"""The spread of the scores, for sandwich and cluster-robust covariances."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.errors import DataError
from jointsurv.likelihood.backend import Accuracy, Backend
from jointsurv.likelihood.objective import Objective


def _part(shard: Backend, parameters: Floats, accuracy: Accuracy) -> Floats | pd.DataFrame:
    scores = shard.evaluate(parameters, accuracy, ["scores"]).scores
    scores *= shard.cohort.case_weights[:, None]
    if shard.cohort.clusters is None:
        return scores.T @ scores
    return pd.DataFrame(scores, shard.cohort.clusters).groupby(level=0, sort=False).sum()


def score_products(
    objective: Objective, parameters: Floats, accuracy: Accuracy
) -> tuple[Floats, int]:
    """The sum of outer products of subjects' weighted scores, or of clusters' with their number."""
    parts = objective.ready(accuracy.rule).map(_part, parameters, accuracy)
    frames = [part for part in parts if isinstance(part, pd.DataFrame)]
    if not frames:
        return np.sum(parts, axis=0), 0
    totals = pd.concat(frames).groupby(level=0, sort=False).sum().to_numpy()
    if len(totals) < 2:
        raise DataError("Cluster-robust standard errors need more than one cluster.")
    return totals.T @ totals, len(totals)
