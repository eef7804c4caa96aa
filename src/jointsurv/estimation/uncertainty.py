"""The spread of the scores, for sandwich and cluster-robust covariances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.hashing import groups_of
from jointsurv.data.shards import Shards
from jointsurv.errors import DataError, counted
from jointsurv.likelihood.backend import Backend
from jointsurv.likelihood.objective import Objective, Sums
from jointsurv.likelihood.quadrature import Quadrature

FEWEST_CLUSTERS = 10


@dataclass(frozen=True)
class Spread:
    """Sums of outer products of weighted scores: of U, followed by U- if entry was split off."""

    by_subject: Floats
    by_cluster: Floats  # The same, without clusters.
    n_clusters: int = 0
    cluster_df: float | None = None  # Satterthwaite's degrees of freedom, from the clusters' sizes.


def _some_clusters(cohort: Cohort) -> list[Any]:
    return [] if cohort.clusters is None else list(cohort.clusters.unique()[:FEWEST_CLUSTERS])


def refuse_few_clusters(shards: Shards[Cohort]) -> None:
    count = len({label for labels in shards.map(_some_clusters) for label in labels})
    if 0 < count < FEWEST_CLUSTERS:
        raise DataError(
            f"Standard errors over {counted(count, 'cluster')} would be far too unreliable: they "
            f"need at least {FEWEST_CLUSTERS}. Leave out cluster=, and put that column in the "
            "formulas as a factor, or as strata()."
        )


class _OfShard(NamedTuple):
    sums: Sums
    products: Floats
    weight: float
    # For each cluster: its weight, the sum of its squared weights, and its scores.
    clusters: pd.DataFrame | None


def _of_shard(
    shard: Backend, parameters: Floats, quadrature: Quadrature, repeats: bool
) -> _OfShard:
    cohort = shard.cohort
    weights = cohort.case_weights
    with np.errstate(all="ignore"):
        found = shard.evaluate(parameters, quadrature, ["scores"])
        scores = found.scores
        if quadrature.split and found.before_entry:
            scores = np.hstack([scores, found.before_entry.scores])
        if cohort.weights is not None:
            scores = scores * (np.sqrt(weights) if repeats else weights)[:, None]
        products = scores.T @ scores
    totals = None
    if cohort.clusters is not None:
        rows = pd.DataFrame(np.column_stack([weights, weights**2, scores]), cohort.clusters)
        totals = rows.groupby(level=0, sort=False).sum()
    return _OfShard(Sums.of(found, cohort.weights), products, weights.sum(), totals)


def _without_clusters(shard: _OfShard) -> tuple[Sums, Floats, float, bool]:
    return shard.sums, shard.products, shard.weight, shard.clusters is not None


def _clusters_by_group(shard: _OfShard, count: int) -> list[pd.DataFrame]:
    assert shard.clusters is not None
    groups = groups_of(shard.clusters.index, count)
    return [shard.clusters[groups == group] for group in range(count)]


def _over_clusters(parts: Sequence[pd.DataFrame], whole: float) -> tuple[Floats, int, float]:
    """Of whole clusters: their scores' products, their number, and their squared weights' sum.

    A cluster draws the estimates toward itself, which shrinks its score. As in the jackknife, each
    score is scaled back up, by the share of the `whole` weight that its cluster has beyond one
    subject's.
    """
    totals = pd.concat(parts).groupby(level=0, sort=False).sum().to_numpy()
    weight, squares = totals[:, :2].T
    leverage = (weight - squares / weight) / whole
    scores = totals[:, 2:] / (1 - leverage[:, None])
    return scores.T @ scores, len(totals), weight @ weight


def sums_with_spread(
    objective: Objective, parameters: Floats, quadrature: Quadrature, repeats: bool
) -> tuple[Sums, Spread]:
    """One pass. `repeats` says that weights count identical subjects."""
    shards = objective.shards.derive(_of_shard, parameters, quadrature, repeats)
    sums, products, weights, clustered = zip(*shards.map(_without_clusters), strict=True)
    by_subject = np.sum(products, axis=0)
    if not any(clustered):
        return Sums.total(sums), Spread(by_subject, by_subject)
    whole = sum(weights)
    groups = shards.regroup(_clusters_by_group).map(_over_clusters, whole)
    by_cluster, count, squares = (np.sum(part, axis=0) for part in zip(*groups, strict=True))
    df = max(whole**2 / squares - 1, 1)
    return Sums.total(sums), Spread(by_subject, by_cluster, int(count), float(df))
