"""What surviving to entry did to a cohort, according to a fit."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, group_sums, quantile_groups
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.diagnostics.residuals import by_subject, variances_of_sums
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integrand
from jointsurv.prediction.posterior import (
    by_shard,
    factors,
    quadrature_of,
    random_effects,
    require_finite,
)

DISTRIBUTIONS = ("source", "entrants", "posterior")


def survival(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """Each subject's chance of reaching entry event-free, given their covariates."""
    logs = by_shard(cohort, lambda shard: factors(estimate, shard, "entry").log_integral)
    chances = np.where(cohort.entry > cohort.origin, np.exp(np.minimum(logs, 0)), 1.0)
    columns = {"entry": cohort.entry + cohort.shift, "survival": chances}
    return by_subject(estimate, cohort, np.arange(len(cohort)), columns)


def source_moments(estimate: Estimate) -> tuple[Floats, Floats]:
    """The random effects' means and variances in the source population."""
    values = estimate.parameters[estimate.layout.random]
    matrices = estimate.layout.distribution.matrices(values)
    chances = estimate.layout.distribution.chances(values)
    mean = chances @ matrices[..., 0]
    return mean, np.maximum(chances @ (matrices**2).sum(axis=-1) - mean**2, 0)


def selection(estimate: Estimate, cohort: Cohort, *groups: int) -> list[pd.DataFrame]:
    """Moments of the mixture of subjects' distributions, in each number of groups by entry time."""
    own = [random_effects(estimate, cohort, "entry"), random_effects(estimate, cohort, "data")]
    return [_mixtures(estimate, cohort, own, count) for count in groups]


def _mixtures(estimate: Estimate, cohort: Cohort, own: list[Floats], groups: int) -> pd.DataFrame:
    names = estimate.layout.random_names
    weights = cohort.case_weights
    entry = cohort.entry + cohort.shift
    group = quantile_groups(entry, weights, groups)
    sizes = np.bincount(group)

    def averaged(columns: Floats) -> Floats:
        sums = [group_sums(group, weights * column, len(sizes)) for column in columns.T]
        return np.asarray(np.array(sums) / np.bincount(group, weights))

    source_mean, source_variance = (
        np.outer(v, np.ones(len(sizes))) for v in source_moments(estimate)
    )
    means = [source_mean]
    variances = [source_variance]
    for found in own:
        own_mean, own_sd = np.hsplit(found[:, : 2 * len(names)], 2)
        means.append(averaged(own_mean))
        variances.append(averaged((own_mean - means[-1].T[group]) ** 2 + own_sd**2))
    mean = np.stack(means, axis=-1)
    sd = np.sqrt(np.stack(variances, axis=-1))
    # Under the model each subject's posterior mean is a draw about their entrant mean.
    gaps = (own[1] - own[0])[:, : len(names)]
    units = by_subject(estimate, cohort, np.arange(len(cohort)), {})
    sums = np.array([variances_of_sums(units, gap, group) for gap in gaps.T])
    error = np.zeros_like(mean)
    error[..., -1] = np.sqrt(sums) / np.bincount(group, weights)
    # An effect with no variance cannot be selected.
    unit = np.where(sd[..., :1] > 0, sd[..., :1], np.inf)
    effect, place, kind = np.indices(mean.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "effect": pd.Index(names)[effect],
            "entry": averaged(entry[:, None])[0, place],
            "n": sizes[place],
            "distribution": pd.Index(DISTRIBUTIONS)[kind],
            "mean": mean.ravel(),
            "sd": sd.ravel(),
            "shift": ((mean - mean[..., :1]) / unit).ravel(),
            "shift_error": (error / unit).ravel(),
        }
    )


def _hazards_to_entry(shard: Cohort, estimate: Estimate, elapsed: float) -> tuple[float, Floats]:
    """The shard's weight, and its weighted sums after a time and before it, by cause."""
    layout, quadrature = estimate.layout, quadrature_of(estimate)
    times = np.clip(shard.origin + elapsed, shard.origin, shard.entry)
    entrants = Integrand(layout, shard).survival_split(quadrature.rule, times)
    posterior = entrants.posterior(estimate.parameters, quadrature, ["row_means"])
    found = np.array(
        [
            [posterior.cumulative_hazard(c.label, early) for early in (False, True)]
            for c in layout.causes
        ]
    ).T
    weights = shard.case_weights
    return weights.sum(), np.tensordot(weights, require_finite(shard, found), 1)


def extrapolation(estimate: Estimate, shards: Shards[Cohort], before: float | None) -> pd.DataFrame:
    """Entrants' mean cumulative hazard up to entry, and the part of it that precedes `before`."""
    origin = estimate.layout.spec.clock_origin
    elapsed = estimate.layout.encoding.first_entry if before is None else before - origin
    weights, sums = zip(*shards.map(_hazards_to_entry, estimate, elapsed), strict=True)
    seen, unseen = np.sum(sums, axis=0) / sum(weights)
    total = seen + unseen
    return pd.DataFrame(
        {
            "cause": [cause.label for cause in estimate.layout.causes],
            "before": origin + elapsed,
            "hazard_to_entry": total,
            "extrapolated": unseen,
            "share": np.divide(unseen, total, out=np.zeros_like(total), where=total > 0),
        }
    )
