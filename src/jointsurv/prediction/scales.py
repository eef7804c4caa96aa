"""Posteriors where a marker's error standard deviation differs between subjects.

Its spread then depends on that standard deviation, and a trajectory's posterior has heavy tails.
So each subject is copied, once for each node of a rule over the factors that move the scales. What
holds for an ordinary subject holds for each copy, and the subject's posterior is their mixture.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints, batches, group_sums, offsets_of
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.integrand import Integrand
from jointsurv.likelihood.scales.given import Nodes, rows_of
from jointsurv.likelihood.scales.rows import with_factors
from jointsurv.likelihood.scales.rule import first_radius, log_sums, settled
from jointsurv.prediction.posterior import (
    Factors,
    class_moments,
    factors,
    quadrature_of,
    require_finite,
)

_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Copies:
    cohort: Cohort  # Of the copies.
    given: Factors  # Their posteriors.
    offsets: Ints  # Which are each subject's.
    shares: Floats  # Each one's chance, given its subject.

    @property
    def most(self) -> int:
        """Of one subject's copies, times the classes."""
        return int(np.diff(self.offsets).max() * len(self.given.shares))

    def points(self, points: Points) -> tuple[Points, Ints]:
        """Some of the subjects' points, for each of their copies; and which each one repeats."""
        subjects, own = np.unique(points.subject, return_inverse=True)
        counts, copies = rows_of(self.offsets, subjects)
        owner = np.repeat(np.arange(len(subjects)), np.diff(counts))
        offsets, rows = rows_of(offsets_of(own, len(subjects)), owner)
        copy = np.repeat(copies, np.diff(offsets))
        return Points(self.cohort, copy, points.elapsed[rows], points.time[rows]), rows

    def mean(self, values: Floats, copied: Points, rows: Ints) -> Floats:
        """Over the copies of each point."""
        return group_sums(rows, self.shares[copied.subject] * values, rows.max(initial=-1) + 1)

    def as_classes(self, values: Floats, copied: Points, rows: Ints) -> Floats:
        """From classes by copied points, to classes and copies by points.

        Zeros fill the places of subjects who have fewer copies than others.
        """
        first = self.offsets[np.searchsorted(self.offsets, copied.subject, "right") - 1]
        place = copied.subject - first
        found = np.zeros((len(values), place.max() + 1, rows.max() + 1, *values.shape[2:]))
        found[:, place, rows] = values
        return found.reshape(-1, *found.shape[2:])


def _scale_loadings(layout: Layout, parameters: Floats) -> tuple[Ints, Floats]:
    """The factors that move the scales, and the scales' loadings on them."""
    effect, factor, _ = layout.loadings
    effects = [[term.effect for term in scale.trajectory] for scale in layout.scales.values()]
    moving = np.unique(factor[np.isin(effect, np.concatenate(effects)) & (factor > 0)])
    matrix = layout.effect_matrices(parameters)[0][:, moving]
    return moving, np.array([matrix[each].sum(axis=0) for each in effects])


def _copies(estimate: Estimate, cohort: Cohort, moving: Ints, loadings: Floats) -> Copies:
    whole = factors(estimate, cohort)
    if not len(moving):
        return Copies(cohort, whole, np.arange(len(cohort) + 1), np.ones(len(cohort)))
    layout = estimate.layout
    quadrature = quadrature_of(estimate, 10 * _TOLERANCE)

    def copied(nodes: Nodes) -> Cohort:
        return with_factors(cohort.of(nodes.subject), nodes.factors)

    def log_integrals(nodes: Nodes) -> Floats:
        mixture = Integrand(layout, copied(nodes)).given_all(quadrature.rule)
        return mixture.posterior(estimate.parameters, quadrature).log_integral

    matrices = np.tile(np.eye(1 + layout.n_factors)[moving], (layout.n_classes, 1, 1))
    root = np.linalg.cholesky(whole.covariance(matrices)).astype(float)
    with np.errstate(all="ignore"):
        rule = settled(log_integrals, whole.mean(matrices), root, loadings, _TOLERANCE)
    offsets = offsets_of(rule.nodes.subject, len(cohort))
    require_finite(cohort, np.where(np.diff(offsets), 0, np.nan))
    copies = copied(rule.nodes)
    given = factors(estimate, copies)
    shares = log_sums(rule.nodes.subject, given.log_integral + rule.log_weights)[2]
    return Copies(copies, given, offsets, shares)


def in_parts(estimate: Estimate, shard: Cohort) -> Iterator[tuple[Cohort, Copies]]:
    """A few subjects at a time, in order, with their copies."""
    moving, loadings = _scale_loadings(estimate.layout, estimate.parameters)
    nodes = int(2 * first_radius(_TOLERANCE) + 1) ** len(moving)
    rows = 16 + len(shard.visits.time) // len(shard)
    for part in batches(len(shard), 2 * nodes * rows):
        cohort = shard.of(part)
        yield cohort, _copies(estimate, cohort, moving, loadings)


def sigmas(estimate: Estimate, given: Factors, log_sigma: Predictor, points: Points) -> Floats:
    """At copies' points: classes by points."""
    return np.asarray(np.exp(class_moments(estimate, given, log_sigma, points)[0]))
