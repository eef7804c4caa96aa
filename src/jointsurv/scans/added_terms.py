"""A fitted model with one more coefficient: each subject's derivatives by it, and a refit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import pinvh

from jointsurv.analysis.posterior import accuracy_of, require_finite
from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import in_cohort_order, split
from jointsurv.design.atoms import Atom
from jointsurv.design.encoding import Column
from jointsurv.design.layout import Layout
from jointsurv.errors import ModelError, listing
from jointsurv.estimation import fitting
from jointsurv.estimation.chart import Chart
from jointsurv.estimation.estimate import Estimate
from jointsurv.likelihood.backend import Accuracy, Backend
from jointsurv.likelihood.objective import Objective
from jointsurv.spec import expressions
from jointsurv.spec.model import label

_NAME = "the candidate"
# A central difference of the scores over this change in a predictor is good to about 1e-4.
_STEP = 0.01
_TOLERANCE = 1e-6
# Standard errors from the maximum beyond which the data cannot be those that were fitted.
_FARTHEST = 0.5


@dataclass(frozen=True)
class Target:
    """Where a candidate enters: a cause's log hazard, or a marker's level or slope."""

    part: str
    slope: bool = False

    @classmethod
    def chosen(cls, layout: Layout, cause: Any, marker: str | None, slope: bool) -> "Target":
        causes, markers = [c.label for c in layout.causes], [m.name for m in layout.markers]
        if cause is None and marker is None and len(causes) == 1:
            cause = causes[0]
        if marker is None and not slope and label(cause) in causes:
            return cls(label(cause))
        if cause is None and marker in markers:
            return cls(marker, slope)
        others = f", or one marker= ({listing(markers)}) with or without slope=True"
        raise ModelError(f"Name one cause= ({listing(causes)}){others * bool(markers)}.")

    def added_to(self, layout: Layout, *atoms: Atom) -> tuple[Layout, int]:
        """The layout with a column for the product of the atoms, and its coefficient's place."""
        column = Column(_NAME, atoms + (Atom(expressions.column(layout.spec.time)),) * self.slope)

        def extended(name: str, part: Any) -> Any:
            fixed = part.columns.fixed + (column,) * (name == self.part)
            return replace(part, columns=replace(part.columns, fixed=fixed))

        known, names = layout.encoding, [marker.name for marker in layout.markers]
        markers = tuple(map(extended, names, known.markers))
        causes = tuple(extended(cause.label, cause) for cause in known.causes)
        larger = Layout(layout.spec, replace(known, markers=markers, causes=causes))
        return larger, larger.parameters.place((self.part, _NAME))


@dataclass(frozen=True)
class Direction:
    """By subject, unweighted: derivatives by a coefficient of 1, at zero.

    A candidate multiplies each by its value. The fit's free parameters are in coordinates where
    their information is the identity.
    """

    score: Floats
    information: Floats
    cross_information: Floats  # With the free parameters: subjects by coordinates.
    other_scores: Floats  # By the free parameters.


def _scores(shard: Backend, parameters: Floats, accuracy: Accuracy) -> Floats:
    return shard.evaluate(parameters, accuracy, ["scores"]).scores


def _whitening(estimate: Estimate, gradient: Floats, hessian: Floats) -> Floats:
    """W, such that W W' is the inverse information of the parameters that were estimated."""
    chart = Chart(estimate.layout.parameters, estimate.held)
    at = chart.coordinates(estimate.parameters)
    information = -chart.hessian(at, gradient, hessian)
    if not len(information):
        return chart.jacobian(at)
    scale = np.sqrt(np.abs(np.diag(information))) + 1e-300
    values, axes = np.linalg.eigh(pinvh(information / scale / scale[:, None]))
    return np.asarray(chart.jacobian(at) / scale @ axes * np.sqrt(np.maximum(values, 0)))


def direction(estimate: Estimate, cohort: Cohort, target: Target) -> Direction:
    """Four passes over the cohort, whatever the number of candidates."""
    layout, place = target.added_to(estimate.layout)
    parameters, shards = np.insert(estimate.parameters, place, 0), split(cohort)
    objective, accuracy = Objective(layout, shards), accuracy_of(estimate, _TOLERANCE)
    others, weights = np.arange(len(parameters)) != place, cohort.case_weights

    def scores(shift: float) -> Floats:
        found = objective.ready(accuracy.rule).map(_scores, parameters + shift * ~others, accuracy)
        return require_finite(cohort, in_cohort_order(shards, found))

    at_fit, sums = scores(0), objective.sums(parameters, accuracy, ["hessian"])
    whitening = _whitening(estimate, sums.gradient[others], sums.hessian[others][:, others])
    unit = weights.mean() if estimate.se == "robust" else 1
    if np.linalg.norm(sums.gradient[others] @ whitening) > _FARTHEST * np.sqrt(unit):
        raise ModelError("A score test needs the data that were fitted, and these are not.")
    is_hazard = any(cause.label == target.part for cause in layout.causes)
    step = _STEP if is_hazard else _STEP * np.sqrt(weights.sum() / abs(sums.hessian[place, place]))
    information = (scores(-step) - scores(step)) / (2 * step)
    return Direction(
        at_fit[:, place],
        information[:, place],
        information[:, others] @ whitening,
        at_fit[:, others] @ whitening,
    )


def refit(
    estimate: Estimate, cohort: Cohort, target: Target, values: Floats
) -> tuple[Estimate, int]:
    """The fit with a candidate added, started from this one, and its coefficient's place."""
    layout, place = target.added_to(estimate.layout, Atom(expressions.column(_NAME)))
    shards = split(replace(cohort, covariates=cohort.covariates | {_NAME: values}))
    names = estimate.layout.parameters.names
    options = fitting.FitOptions(
        se=estimate.se,
        weights=estimate.weights,
        fixed={names[k]: value for k, value in estimate.held.items()},
        start=layout.parameters.series(np.insert(estimate.natural, place, 0)),
        progress=False,
    )
    return fitting.estimate(layout, shards, estimate.census, options), place
