"""Subjects' random effects, given their data or given only that they reached entry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import in_cohort_order, split
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor
from jointsurv.errors import refusal
from jointsurv.estimation.estimate import Estimate
from jointsurv.kernel import Result
from jointsurv.likelihood.integrand import Integrand
from jointsurv.likelihood.mixture import Posterior
from jointsurv.likelihood.quadrature import Quadrature

Given = Literal["data", "entry"]


def by_shard(cohort: Cohort, function: Callable[[Cohort], Any]) -> Any:
    """Join a function's arrays, which have a row for each subject, over the shards."""
    shards = split(cohort)
    return in_cohort_order(shards, shards.map(function))


def quadrature_of(estimate: Estimate, tolerance: float = 1e-6) -> Quadrature:
    """Quadrature that depends on the fit alone, and so not on who else is in a batch."""
    rule = estimate.layout.time_rule(estimate.optimisation.time_order, estimate.parameters)
    return Quadrature(rule, tolerance)


def require_finite(cohort: Cohort, values: Floats) -> Floats:
    """The values, which have a row for each subject."""
    bad = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if bad.any():
        raise refusal(
            "The fitted hazard overflows, as a value is far outside the fitted range,",
            cohort.ids[np.flatnonzero(bad)],
        )
    return values


@dataclass(frozen=True)
class Factors:
    """Each subject's chance of being in each class, and there E (1, z)(1, z)'."""

    log_integral: Floats
    class_log_integrals: Floats  # Classes by subjects, as is the next.
    shares: Floats
    moments: Floats  # Classes by subjects by factors by factors.

    @classmethod
    def of(cls, posterior: Posterior) -> "Factors":
        def moments(result: Result) -> Floats:
            means = np.insert(np.asarray(result.factor_mean), 0, 1, axis=1)
            products = means[:, :, None] * means[:, None, :]
            products[:, 1:, 1:] += np.asarray(result.factor_covariance)
            return np.asarray(products)

        logs = posterior.class_log_integrals
        return cls(posterior.log_integral, logs, posterior.shares, posterior.in_classes(moments))

    @classmethod
    def at_origin(cls, estimate: Estimate, cohort: Cohort) -> "Factors":
        """In the source population, where nothing is known and no hazard has acted."""
        shares = estimate.layout.class_chances(estimate.parameters, cohort)
        size = estimate.layout.n_factors + 1
        moments = np.broadcast_to(np.eye(size), (*shares.shape, size, size))
        return cls(np.zeros(len(cohort)), np.zeros(shares.shape), shares, moments)

    def mean(self, matrices: Floats) -> Floats:
        """Of linear functions of (1, z), given for each class: subjects by functions."""
        return np.asarray(
            np.einsum("gi,gif,gef->ie", self.shares, self.moments[:, :, 0], matrices, optimize=True)
        )

    def covariance(self, matrices: Floats) -> Floats:
        """Of the same: subjects by functions by functions."""
        centred = np.repeat(matrices[:, None], self.shares.shape[1], axis=1)
        centred[..., 0] -= self.mean(matrices)
        within = centred @ self.moments @ np.swapaxes(centred, -1, -2)
        return np.asarray((self.shares[..., None, None] * within).sum(axis=0))


def factors(estimate: Estimate, shard: Cohort, given: Given = "data") -> Factors:
    """Given entry, `log_integral` is the log of the survival to entry."""
    integrand, quadrature = Integrand(estimate.layout, shard), quadrature_of(estimate)
    mixture = integrand.given_survival if given == "entry" else integrand.given_all
    posterior = mixture(quadrature.rule).posterior(estimate.parameters, quadrature, ["factors"])
    require_finite(shard, posterior.log_integral)
    return Factors.of(posterior)


def random_effects(estimate: Estimate, cohort: Cohort, given: Given) -> Floats:
    """By subject: each random effect's mean, then each one's sd, then each class's chance."""
    matrices = estimate.layout.random_matrices(estimate.parameters)

    def of_shard(shard: Cohort) -> Floats:
        found = factors(estimate, shard, given)
        variances = np.einsum("iee->ie", found.covariance(matrices))
        return np.hstack([found.mean(matrices), np.sqrt(np.maximum(variances, 0)), found.shares.T])

    return np.asarray(by_shard(cohort, of_shard))


def class_moments(
    estimate: Estimate, found: Factors, predictor: Predictor, points: Points
) -> tuple[Floats, Floats]:
    """A predictor's posterior mean and variance within each class: classes by points."""
    matrices = estimate.layout.effect_matrices(estimate.parameters)
    one = np.broadcast_to(np.eye(1, matrices.shape[2]), (len(matrices), 1, matrices.shape[2]))
    matrices = np.concatenate([matrices, one], axis=1)[:, [term.effect for term in predictor]]
    multipliers = np.pad(
        estimate.layout.class_scales * estimate.parameters, [(0, 0), (0, 1)], constant_values=1
    )
    matrices *= multipliers[:, [term.multiplier for term in predictor], None]
    loadings = points.matrix([term.pieces for term in predictor]).T @ matrices
    moments = found.moments[:, points.subject]
    mean = (loadings * moments[:, :, 0]).sum(axis=-1)
    loadings[..., 0] -= mean
    return mean, np.maximum(np.einsum("gpe,gpef,gpf->gp", loadings, moments, loadings), 0)
