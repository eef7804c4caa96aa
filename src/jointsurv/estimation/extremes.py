"""Parameter values so extreme that a fit which reaches them is running off to infinity.

Stopping there saves many steps whose grids grow ever larger, and whose gains drown in rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor
from jointsurv.design.process import Process
from jointsurv.design.scale import ScaleModel
from jointsurv.estimation.far_origin import EarlySpread

# Standard deviations of a predictor, on its log or logit scale.
_HAZARD_SPREAD = 12
_MARKER_SPREAD = 25
_SCALE_SPREAD = 4
_SCALE_FALL = 16  # Of one subject's log sigma. Much further, their residuals are rounding.
# Of a marker that is measured once: its random effects' share of its variance, and the log hazard
# ratio for one of its standard deviations.
_LEAST_RELIABILITY = 0.05
_SINGLE_LOG_RATIO = 5
_LEAST_SHAPE = 0.02
_CLASS_LOG_ODDS = 14  # About one in a million.


@dataclass(frozen=True)
class _RandomSpread:
    """How much a predictor varies with the random effects, in root mean square over the data."""

    predictor: Predictor
    means: Floats  # The mean cross-products of its terms' columns.
    limit: float
    message: str

    def variance(self, parameters: Floats, effects: Floats) -> float:
        multipliers = np.append(parameters, 1)[[term.multiplier for term in self.predictor]]
        terms = multipliers[:, None] * effects[[term.effect for term in self.predictor], 1:]
        return float(np.sum(self.means * (terms @ terms.T)))

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        return self.variance(parameters, effects) > self.limit**2


@dataclass(frozen=True)
class SingleValues:
    """A marker that no subject has twice. Only the hazards tell its error from its random effects.

    They may do better with a frailty, which is what those effects become as they vanish and their
    associations grow to match.
    """

    inverse_sigma: int  # Its place among the parameters.
    own: _RandomSpread
    hazards: tuple[_RandomSpread, ...] = ()  # Their terms in those effects.

    @classmethod
    def of(cls, layout: Layout, marker: MarkerModel, random_means: Floats) -> "SingleValues":
        message = (
            f"No subject has two values of '{marker.name}', so its measurement error cannot be "
            "told from its random effects, which shrink while their associations grow. Hold its "
            "sigma with fixed=, or make it a covariate of the hazards."
        )
        own = _RandomSpread(
            _random_terms(layout, marker), random_means, _LEAST_RELIABILITY, message
        )
        return cls(marker.own.start, own)

    @property
    def message(self) -> str:
        return self.own.message

    def with_cause(self, cause: Process, means: Floats) -> "SingleValues":
        effects = {term.effect for term in self.own.predictor}
        places = [k for k, term in enumerate(cause.predictor) if term.effect in effects]
        terms = tuple(cause.predictor[k] for k in places)
        hazard = _RandomSpread(terms, means[np.ix_(places, places)], _SINGLE_LOG_RATIO, "")
        return replace(self, hazards=self.hazards + (hazard,) * bool(terms))

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        variance = self.own.variance(parameters, effects)
        reliability = variance / (variance + parameters[self.inverse_sigma] ** -2)
        return bool(self.hazards) and (
            reliability < self.own.limit
            or any(h.variance(parameters, effects) > reliability * h.limit**2 for h in self.hazards)
        )


@dataclass(frozen=True)
class _FixedSpread:
    where: slice
    covariance: Floats  # Of its columns.
    message: str
    limit: float = _MARKER_SPREAD

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        values = parameters[self.where]
        return bool(values @ self.covariance @ values > self.limit**2)


@dataclass(frozen=True)
class _TooLarge:
    place: int
    limit: float
    message: str

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        return bool(parameters[self.place] > self.limit)


@dataclass(frozen=True)
class _SmallShape:
    cause: Process
    message: str

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        shapes = (self.cause.baseline.exponent(parameters[w]) for w in self.cause.baselines)
        return any(shape is not None and shape < _LEAST_SHAPE for shape in shapes)


@dataclass(frozen=True)
class _UnequalClasses:
    places: Ints  # Membership's, classes by columns.
    means: Floats  # Of its columns.
    message = (
        "One class's share of the source population runs to zero, or another's to one because all "
        "but a few of that class have an event before entry. Fit fewer classes, let less differ "
        "between their hazards, or take a later origin."
    )

    def is_passed(self, parameters: Floats, effects: Floats) -> bool:
        return bool(np.ptp(np.append(parameters, 0)[self.places] @ self.means) > _CLASS_LOG_ODDS)


Limit = (
    _RandomSpread
    | SingleValues
    | _FixedSpread
    | _TooLarge
    | _SmallShape
    | _UnequalClasses
    | EarlySpread
)


def of_membership(places: Ints, means: Floats) -> list[Limit]:
    return [_UnequalClasses(places, means)]


def _random_terms(layout: Layout, marker: MarkerModel) -> Predictor:
    places = {layout.effects[term.effect].random: term for term in marker.trajectory}
    return tuple(places[k] for k in range(len(layout.effects.random)) if k in places)


def most_values(cohort: Cohort, marker: MarkerModel) -> int:
    """That any one subject has."""
    return int(np.bincount(Points.of_visits(cohort, marker.name).subject, minlength=1).max())


def of_marker(
    layout: Layout, marker: MarkerModel, covariance: Floats, random_means: Floats, level: float
) -> list[Limit]:
    """Given its fixed columns' covariance, its random ones' mean products, and a typical value."""
    if marker.family.is_continuous:
        return []
    limits: list[Limit] = [
        _FixedSpread(
            marker.coefficients,
            covariance,
            f"The fixed effects of '{marker.name}' grow without limit. This is separation: they "
            "predict some of its values perfectly. Remove or merge terms.",
        ),
        _RandomSpread(
            _random_terms(layout, marker),
            random_means,
            _MARKER_SPREAD,
            f"The random effects of '{marker.name}' grow without limit. This is separation by "
            "subject: its values vary too little within subjects. Use fewer random effects.",
        ),
    ]
    if runaway := marker.family.runaway(level):
        place, limit, reason = runaway
        limits.append(_TooLarge(marker.own.start + place, limit, f"'{marker.name}' {reason}"))
    return limits


def most_repeats(cohort: Cohort, marker: MarkerModel) -> int:
    """Of subjects whose values never change: the most values beyond their random effects."""
    measured = marker.measurements(cohort)
    is_exact = measured.observations.sides == 0
    subject, values = measured.points.subject[is_exact], measured.values[is_exact]
    counts = np.bincount(subject, minlength=len(cohort))
    counts[subject[1:][(np.diff(subject) == 0) & (np.diff(values) != 0)]] = 0
    return int(counts.max()) - len(marker.columns.random)


def of_scale(scale: ScaleModel, products: Floats, means: Floats, repeats: int) -> list[Limit]:
    """Given its fixed columns' mean products and means.

    With d repeats, a subject's log sigma lies d times its variance below the mean, and the
    likelihood rises without limit as that variance grows.
    """
    message = (
        f"{scale.name} runs off to minus infinity for some subjects, whose values lie exactly on "
        "their trajectories. Look for values that were carried forward, entered twice or rounded "
        "coarsely, and for groups with one value a subject."
    )
    covariance = products - np.outer(means, means)
    limits: list[Limit] = [_FixedSpread(scale.coefficients, covariance, message, _SCALE_SPREAD)]
    if scale.columns.random:
        intercepts = tuple(term for term in scale.trajectory if not term.pieces)
        spread = np.sqrt(_SCALE_FALL / max(repeats, 1))
        limits.append(_RandomSpread(intercepts, np.ones((1, 1)), spread, message))
    return limits


def of_cause(cause: Process, means: Floats) -> list[Limit]:
    """Given the mean products of its terms' columns."""
    return [
        _SmallShape(
            cause,
            f"The Weibull shape of the cause '{cause.label}' runs to zero: its hazard falls faster "
            "than a Weibull one can from this origin. Use another baseline.",
        ),
        _RandomSpread(
            cause.predictor,
            means,
            _HAZARD_SPREAD,
            f"The dependence of the cause '{cause.label}' on the random effects grows past any "
            "plausible size. Either it has too few events to bound it (separation), or selection "
            "before entry hides the source variance. Simplify its hazard, or take a later origin.",
        ),
    ]


def extreme(layout: Layout, limits: Sequence[Limit], parameters: Floats) -> str | None:
    """What has run off in any latent class, in words."""
    matrices = layout.effect_matrices(parameters)
    for g in range(layout.spec.classes or 1):
        own = layout.class_scales[g] * parameters
        effects = np.vstack([matrices[g], np.eye(1, layout.n_factors + 1)])  # The last is 1.
        for limit in limits:
            if limit.is_passed(own, effects):
                return limit.message
    return None
