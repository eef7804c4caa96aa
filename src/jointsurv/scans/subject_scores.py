"""Each subject's score for a shift in the tested predictor, and its derivatives.

A candidate multiplies each by its value, so these few passes over the cohort serve any number.
"""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Mask
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import in_cohort_order, split
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.predictor import separate
from jointsurv.errors import ModelError
from jointsurv.estimation import entry_check
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import require_converged
from jointsurv.estimation.parametrisation import Parametrisation
from jointsurv.estimation.penalty import Penalty
from jointsurv.estimation.refit import refit
from jointsurv.likelihood.backend import Backend
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.prediction.posterior import quadrature_of, require_finite
from jointsurv.scans.added_terms import Target, with_terms

# A difference of the scores over this shift is good to about the same share of itself.
_STEP = 1e-3
_TOLERANCE = 1e-6
# Standard errors from the estimates beyond which the data cannot be those that were fitted.
_FARTHEST = 0.5
# Of the mean. A subject's observed information can be nothing. Where their class or the time of an
# event is in doubt it can be negative, and then its size is what says how much their score varies.
_LEAST_INFORMATION = 0.01


@dataclass(frozen=True)
class SubjectScores:
    """By subject, and unweighted."""

    score: Floats
    information: Floats
    # With the predictor's coefficients, in coordinates where their covariance is the identity.
    cross_information: Floats
    risk: Floats  # The information that entry and the constant covariates predict, over its mean.
    covariates: Floats  # Those that the predictor already has a free coefficient for.
    has_intercept: bool  # Whether a constant is among them.
    weights: Floats
    counts: Floats  # A weight either repeats a subject, or scales the score of one who was sampled.
    clusters: "pd.Index[Any] | None"


def is_guarded(estimate: Estimate, target: Target) -> bool:
    """Whether the test must leave out what selection before entry says of a hazard."""
    return target.is_hazard and entry_check.applies(estimate.layout, estimate.census)


def _trusted(estimate: Estimate, cohort: Cohort) -> Estimate:
    """The guarded estimates, unless the maximum passes the entry check.

    With an association that selection has bent, an effect on the marker would look direct.
    """
    if estimate.settings.estimator == "likelihood":
        estimate = refit(estimate, split(cohort), estimator="auto")
        require_converged(estimate, "score tests")
    if estimate.entry_check is None or estimate.estimator == "guarded":
        return estimate
    guarded = estimate.layout.parameters.from_natural(np.array(estimate.entry_check.guarded.values))
    return replace(estimate, parameters=guarded, estimator="guarded")


def _root(matrix: Floats, power: float = 0.5) -> Floats:
    """R such that R R' is a covariance, or with a power of -0.5 its inverse, where it has one."""
    scale = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2 / scale / scale[:, None])
    kept = values > 1e-12
    return np.asarray(scale[:, None] ** (2 * power) * axes[:, kept] * values[kept] ** power)


def _scores(shard: Backend, parameters: Floats, quadrature: Quadrature, layout: Layout) -> Floats:
    """Subjects by (U, U with U- left out if time is split at entry) by parameters."""
    found = shard.evaluate(parameters, quadrature, ["scores"])
    both = np.stack([found.scores, found.scores], axis=1)
    if found.before_entry is not None:
        both[:, 1, EntrySplit(layout).places] -= found.before_entry.scores
    return both


class _Larger:
    """The model with a coefficient at each target, where all of those are zero."""

    def __init__(
        self, estimate: Estimate, cohort: Cohort, targets: list[Target], splits: bool
    ) -> None:
        self._cohort = cohort
        self._layout = with_terms(estimate.layout, targets)
        place = self._layout.parameters.place
        self.added = np.array([place(target.name) for target in targets])
        self.fitted = np.array([place(name) for name in estimate.layout.parameters.names])
        self._parameters = np.zeros(len(self._layout.parameters))
        self._parameters[self.fitted] = estimate.parameters
        self._quadrature = replace(quadrature_of(estimate, _TOLERANCE), split=splits)
        self._shards = split(cohort)
        self._ready = Objective(self._layout, self._shards).ready(self._quadrature.rule, splits)

    def scores(self, shift: Floats) -> Floats:
        parameters = self._parameters.copy()
        parameters[self.added] = shift
        found = self._ready.map(_scores, parameters, self._quadrature, self._layout)
        return require_finite(self._cohort, in_cohort_order(self._shards, found))


def _require_fitted(estimate: Estimate, equations: Floats, weights: Floats) -> None:
    left = weights @ equations - Penalty.of(estimate).matrix @ estimate.parameters
    distance = np.linalg.norm(left @ _root(estimate.inverse_information))
    if distance > _FARTHEST * np.sqrt(weights.mean() if estimate.se == "robust" else 1):
        raise ModelError("A score test needs the data that were fitted, and these are not.")


def _constants(estimate: Estimate, cohort: Cohort, target: Target) -> Floats:
    """Subjects by columns: 1, and whatever else in the predictor does not change with time."""
    separated = separate(target.model(estimate.layout).predictor, cohort).values()
    columns = dict.fromkeys([(), *(term.pieces for terms in separated for term in terms)])
    return Points.at(cohort, cohort.entry).matrix(list(columns)).T


def _is_fitted(estimate: Estimate, fitted: Floats, added: Floats) -> Mask:
    """Which added coefficients the fit has already: those whose scores its own scores span."""
    parametrisation = Parametrisation(estimate.layout.parameters, estimate.held)
    free = fitted @ parametrisation.jacobian(parametrisation.coordinates(estimate.parameters))
    free = free @ _root(free.T @ free, -0.5)
    return np.asarray(((free.T @ added) ** 2).sum(axis=0) > (1 - 1e-6) * (added**2).sum(axis=0))


def lacking(
    estimate: Estimate, cohort: Cohort, targets: list[Target], values: Floats
) -> list[Target]:
    """The targets at which the model does not yet have a candidate with these values."""
    if not targets:
        return []
    larger = _Larger(estimate, cohort, targets, splits=False)
    scores = larger.scores(np.zeros(len(targets)))[:, 0]
    added = scores[:, larger.added] * values[:, None]
    return list(compress(targets, ~_is_fitted(estimate, scores[:, larger.fitted], added)))


def _whitening(estimate: Estimate, own: slice) -> Floats:
    """A root of some coefficients' inverse information, were the other parameters known.

    Leaving those others out can only overstate a candidate's variance. Their cross-information is
    mostly noise, which under strong selection can seem to explain more than there is.
    """
    scale = np.sqrt(np.abs(np.diag(estimate.inverse_information))) + 1e-150
    inverse = estimate.inverse_information / scale / scale[:, None]
    others = np.delete(np.arange(len(scale)), own)
    regression = np.linalg.lstsq(inverse[np.ix_(others, others)], inverse[others, own], 1e-12)[0]
    return scale[own, None] * _root(inverse[own, own] - inverse[own, others] @ regression)


def _predicted(values: Floats, columns: Floats, weights: Floats) -> Floats:
    """By least squares, and as a multiple of the mean."""
    columns = columns @ _root((columns.T * weights) @ columns, -0.5)
    return np.asarray(
        columns @ ((weights * values) @ columns) / np.average(values, weights=weights)
    )


def _loadings(information: Floats, risk: Floats, weights: Floats) -> Floats:
    """By subject: a sum of the first score and the others, which the others' shifts do not move.

    A marker's shift matters more to those at higher risk, who may be those in whom a candidate
    varies. So the others' multipliers are linear in the risk.
    """
    count, size = information.shape[:2]
    features = np.column_stack([np.ones(count), risk])
    weighted = features * weights[:, None]
    products = np.einsum(
        "if,ig,ide->fdge", weighted, features, information[:, 1:, 1:], optimize=True
    )
    inverse_root = _root(products.reshape(2 * (size - 1), 2 * (size - 1)), -0.5)
    multipliers = inverse_root @ ((weighted.T @ information[:, 0, 1:]).ravel() @ inverse_root)
    return np.column_stack([np.ones(count), -features @ multipliers.reshape(2, size - 1)])


def _shifts(scores: Floats, target: Target) -> Floats:
    """Rows: a shift at the target, then uncorrelated ones at its allowances.

    Each is about the least that one subject can tell from zero, or 1 in a log hazard.
    """
    spread = scores.T @ scores / len(scores)
    allowed = _root(spread[1:, 1:], -0.5).T
    shifts = np.pad(allowed, [(1, 0), (1, 0)])
    shifts[0, 0] = 1 if target.is_hazard else 1 / np.sqrt(spread[0, 0])
    return shifts


def subject_scores(estimate: Estimate, cohort: Cohort, target: Target) -> SubjectScores:
    if is_guarded(estimate, target):
        estimate = _trusted(estimate, cohort)
    weights = cohort.case_weights
    selects = entry_check.applies(estimate.layout, estimate.census)
    splits = selects and (target.is_hazard or estimate.estimator == "guarded")
    targets = [target, *target.allowances(estimate.layout, cohort)]
    larger = _Larger(estimate, cohort, targets, splits)
    whole, at_risk = np.moveaxis(larger.scores(np.zeros(len(larger.added))), 1, 0)
    solved = at_risk if estimate.estimator == "guarded" else whole
    _require_fitted(estimate, solved[:, larger.fitted], weights)

    constants = _constants(estimate, cohort, target)
    shifted = constants * whole[:, larger.added[:1]]
    is_fitted = _is_fitted(estimate, whole[:, larger.fitted], shifted)

    shifts = _shifts(at_risk[:, larger.added], target)
    coefficients = target.model(estimate.layout).coefficients
    kept = np.concatenate([larger.added, larger.fitted[coefficients]])
    # Subjects by shifts by (added coefficients, fitted ones).
    derivatives = np.stack(
        [(at_risk - larger.scores(_STEP * shift)[:, 1])[:, kept] / _STEP for shift in shifts],
        axis=1,
    )
    by_added, by_fitted = np.split(derivatives, [len(larger.added)], axis=2)
    information = np.swapaxes(by_added @ shifts.T, 1, 2)
    risk = _predicted(information[:, 0, 0], np.column_stack([constants, cohort.entry]), weights)
    loadings = _loadings(information, risk, weights) / shifts[0, 0]
    own = np.einsum("id,ide,ie->i", loadings, information, loadings)
    floored = np.maximum(np.abs(own), _LEAST_INFORMATION * (weights @ own) / weights.sum())
    whitening = _whitening(estimate, coefficients)
    return SubjectScores(
        score=np.einsum("id,id->i", loadings, at_risk[:, larger.added] @ shifts.T),
        information=floored * (weights @ own) / (weights @ floored),
        cross_information=np.einsum("id,idp->ip", loadings, by_fitted) @ whitening,
        risk=risk,
        covariates=constants[:, is_fitted],
        has_intercept=bool(is_fitted[0]),
        weights=weights,
        counts=np.ones(len(cohort)) if estimate.se == "robust" else weights,
        clusters=cohort.clusters,
    )
