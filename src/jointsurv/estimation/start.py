"""Starting values, and the scale on which a step in the parameters is measured.

Both come from the design's cross-products, so the fit takes the same path in any units.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.data.spells import Spells
from jointsurv.design.latent import Membership
from jointsurv.design.layout import Layout
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Pieces, Points
from jointsurv.design.process import Process
from jointsurv.design.processes import Exposure
from jointsurv.design.scale import ScaleModel
from jointsurv.errors import DataError
from jointsurv.estimation import extremes, far_origin
from jointsurv.estimation.identification import refuse_collinear
from jointsurv.spec.families.gaussian import ScaledGaussian

_FEW_COLUMNS = 10


@dataclass(frozen=True)
class Start:
    parameters: Floats
    metric: Floats  # A step's squared length is the mean squared change in the linear predictors.
    reach: Floats  # By parameter: the most that a unit step changes any linear predictor.
    random_root: Floats  # The Cholesky factor of a plausible covariance of the random effects.
    limits: list[extremes.Limit]
    class_metric: Floats  # The metric within a class, for that class's own vector.

    @property
    def unrepeated(self) -> list[int]:
        """The places of 1 / sigma for any markers that no subject has twice."""
        return [x.inverse_sigma for x in self.limits if isinstance(x, extremes.SingleValues)]


@dataclass(frozen=True)
class _Gram:
    """Cross-products of some columns, each one's largest size, and other sums."""

    products: Floats
    largest: Floats
    count: int
    sums: Floats

    @classmethod
    def of(cls, columns: Floats, sums: Floats) -> "_Gram":
        largest = np.maximum(columns.max(axis=1, initial=0), -columns.min(axis=1, initial=0))
        with np.errstate(all="ignore"):  # BLAS is slow at one product of so few, long columns.
            is_few = 0 < len(columns) < _FEW_COLUMNS
            products = np.array([columns @ c for c in columns]) if is_few else columns @ columns.T
        return cls(products, largest, columns.shape[1], sums)

    def __add__(self, other: "_Gram") -> "_Gram":
        largest, count = np.maximum(self.largest, other.largest), self.count + other.count
        return _Gram(self.products + other.products, largest, count, self.sums + other.sums)

    @property
    def means(self) -> Floats:
        return self.products / self.count


def _marker_gram(cohort: Cohort, marker: MarkerModel) -> _Gram:
    """Of 1, the working values, the fixed columns, then the random ones. Sums count the levels."""
    found, columns = marker.measurements(cohort), marker.columns
    matrix = found.points.matrix(
        [(), (), *(c.regressors for c in (*columns.fixed, *columns.random))]
    )
    matrix[1] = marker.family.working(found.observed)
    for offset in columns.offsets:
        matrix[1] -= offset.evaluate(found.points)
    if isinstance(marker.family, ScaledGaussian) and len(found.points):
        # Such a model takes a gross error for one erratic subject, so it must not set the units.
        low, high = np.quantile(matrix[1], [0.01, 0.99])
        if high > low:
            matrix[1] = np.clip(matrix[1], 2 * low - high, 2 * high - low)
    levels = found.values[: len(found.values) * bool(marker.levels)].astype(int)
    return _Gram.of(matrix, np.bincount(levels, minlength=len(marker.levels)).astype(float))


def _scale_gram(cohort: Cohort, marker: str, scale: ScaleModel) -> _Gram:
    """Of 1, the sum of any offsets, and the fixed columns."""
    points, columns = Points.of_visits(cohort, marker), scale.columns
    matrix = points.matrix([(), (), *(column.regressors for column in columns.fixed)])
    matrix[1] = sum(offset.evaluate(points) for offset in columns.offsets)
    return _Gram.of(matrix, np.empty(0))


def _frailty_gram(cohort: Cohort, layout: Layout, label: str) -> _Gram:
    columns = [
        effect.column.regressors for effect in layout.effects.random if effect.owner == label
    ]
    return _Gram.of(Points.at(cohort, cohort.end).matrix(columns), np.empty(0))


def _membership_gram(cohort: Cohort, membership: Membership) -> _Gram:
    return _Gram.of(membership.matrix(cohort), np.empty(0))


def _at_risk(cohort: Cohort, layout: Layout, exposure: Exposure) -> Spells:
    spells = exposure.spells(cohort)
    if layout.spec.entry.ignores and exposure.selects:
        spells = spells.from_origin(cohort.origin)
    return spells.where(spells.stop > spells.start)


def _hazard_gram(
    cohort: Cohort, layout: Layout, exposure: Exposure, columns: Sequence[Pieces]
) -> _Gram:
    """At the ends and the middles of the spells. The sum is the time at risk."""
    spells = _at_risk(cohort, layout, exposure)
    halves = replace(spells, stop=(spells.start + spells.stop) / 2)
    at_risk = np.array([cohort.case_weights[spells.subject] @ (spells.stop - spells.start)])
    ends, middles = (Points.at_stops(cohort, each).matrix(columns) for each in (spells, halves))
    return _Gram.of(ends, at_risk) + _Gram.of(middles, np.zeros(1))


def _events(cohort: Cohort, process: Process) -> float:
    return float(cohort.case_weights[process.events(cohort).subject].sum())


class _Starter:
    def __init__(self, layout: Layout, shards: Shards[Cohort], held: Collection[int]) -> None:
        self.layout, self.shards, self.held = layout, shards, held
        size, n_random = len(layout.parameters), len(layout.effects.random)
        self.parameters, self.metric, self.reach = np.zeros(size), np.eye(size), np.ones(size)
        self.random_metric, self.random_reach = np.eye(n_random), np.ones(n_random)
        self.random_covariance = np.eye(n_random)
        self.limits: list[extremes.Limit] = []
        self._hazard_grams: dict[tuple[Exposure, tuple[Pieces, ...]], _Gram] = {}
        self.singles: list[extremes.SingleValues] = []
        # A product of two columns is this much smaller in the mean over latent classes.
        self.overlap = layout.class_scales.T @ layout.class_scales / layout.n_classes
        self.with_thresholds = np.zeros((size, size))

    def _scale(self, where: slice, means: Floats, largest: Floats) -> None:
        self.metric[where, where], self.reach[where] = means, largest

    def _free(self, where: slice) -> list[int]:
        return [k - where.start for k in range(where.start, where.stop) if k not in self.held]

    def _add_random(self, owner: str, means: Floats, largest: Floats) -> None:
        """Given the cross-products of its columns, in units of a typical deviation."""
        effects = self.layout.effects.random
        places = [k for k, effect in enumerate(effects) if effect.owner == owner]
        names = [effects[k].column.name for k in places]
        refuse_collinear(means, names, f"the random effects of '{owner}'")
        self.random_metric[np.ix_(places, places)], self.random_reach[places] = means, largest
        if self.layout.spec.covariance == "diagonal":
            means = np.diag(np.diag(means))
        self.random_covariance[np.ix_(places, places)] = (
            _inverse(means) * 0.75 / max(len(places), 1)
        )

    def add_marker(self, marker: MarkerModel) -> None:
        gram = reduce(_Gram.__add__, self.shards.map(_marker_gram, marker))
        where = marker.coefficients
        fixed = slice(2, 2 + len(marker.columns.fixed))
        scales = np.ones((self.layout.n_classes, len(gram.means)))
        scales[:, fixed] = self.layout.class_scales[:, where]
        means = gram.means * (scales.T @ scales) / len(scales)
        names = ["the thresholds", "", *(column.name for column in marker.columns.fixed)]
        used = [0] * (not marker.family.has_intercept) + [2 + k for k in self._free(where)]
        refuse_collinear(
            means[np.ix_(used, used)], [names[k] for k in used], f"the marker '{marker.name}'"
        )
        solution = _inverse(means[np.ix_(used, used)]) @ means[used, 1]
        variance = means[1, 1] - solution @ means[used, 1]
        if marker.family.is_continuous and not 1e-14 * means[1, 1] < variance < np.inf:
            raise DataError(
                f"The marker '{marker.name}' is constant, or its fixed effects explain all of it."
            )
        if marker.family.has_intercept:
            self.parameters[[where.start + k - 2 for k in used]] = solution
        spread = np.sqrt(abs(variance))
        unit, own_reach = marker.family.steps(spread)
        self._scale(where, gram.means[fixed, fixed] / unit**2, gram.largest[fixed] / unit)
        own = marker.family.start(spread, means[0, 1], gram.sums / gram.count)
        self.parameters[marker.own] = marker.own_block.from_natural(own)
        step = np.full(len(own), own_reach)
        self._scale(marker.own, np.diag(step**2), step)
        if not marker.family.has_intercept:  # Each threshold is then taken from the predictor.
            count = len(own) - len(marker.family.squared)
            cuts = slice(marker.own.start, marker.own.start + count)
            self.with_thresholds[cuts, where] = -gram.means[0, fixed] / count / unit**2
            self.with_thresholds[cuts, cuts] = np.eye(count) * (1 / count - 1) / 2
        random = slice(fixed.stop, None)
        self._add_random(marker.name, means[random, random] / unit**2, gram.largest[random] / unit)
        if scale := self.layout.scales.get(marker.name):
            self._add_scale(marker, scale, unit / 2)
        covariance = gram.means[fixed, fixed] - np.outer(gram.means[0, fixed], gram.means[0, fixed])
        self.limits += extremes.of_marker(
            self.layout, marker, covariance, means[random, random], means[0, 1]
        )
        if self._lacks_repeats(marker, gram.count):
            self.singles.append(
                extremes.SingleValues.of(self.layout, marker, means[random, random])
            )

    def _lacks_repeats(self, marker: MarkerModel, count: int) -> bool:
        """Whether no subject has two values with which to part a free error from normal effects."""
        layout = self.layout
        is_held = any(
            where.start <= k < where.stop
            for where in (marker.own, layout.random)
            for k in self.held
        )
        if (
            is_held
            or layout.n_classes > 1
            or not (marker.family.is_normal and marker.columns.random)
        ):
            return False
        is_few = count <= sum(self.shards.map(len))
        return (
            is_few
            and layout.n_factors > 0
            and max(self.shards.map(extremes.most_values, marker)) < 2
        )

    def _add_scale(self, marker: MarkerModel, scale: ScaleModel, sigma: float) -> None:
        """As near to one standard deviation for everyone as its formula allows."""
        gram = reduce(_Gram.__add__, self.shards.map(_scale_gram, marker.name, scale))
        where, free = scale.coefficients, self._free(scale.coefficients)
        scales = np.pad(self.layout.class_scales[:, where], [(0, 0), (2, 0)], constant_values=1)
        overlapping = gram.means * (scales.T @ scales) / len(scales)
        means = overlapping[2:, 2:]
        names = [scale.columns.fixed[k].name for k in free]
        refuse_collinear(means[np.ix_(free, free)], names, scale.name)
        target = (np.log(sigma) * overlapping[2:, 0] - overlapping[2:, 1])[free]
        self.parameters[where][free] = _inverse(means[np.ix_(free, free)]) @ target
        self._scale(where, gram.means[2:, 2:], gram.largest[2:])
        if scale.columns.random:  # Its unit is a half, which starts its spread at 0.43.
            self._add_random(scale.name, np.array([[4.0]]), np.array([2.0]))
        repeats = max(self.shards.map(extremes.most_repeats, marker))
        self.limits += extremes.of_scale(scale, gram.means[2:, 2:], gram.means[0, 2:], repeats)

    def add_distribution(self) -> Floats:
        layout, block = self.layout, self.layout.distribution
        for cause in layout.encoding.processes:
            if cause.columns.random:
                gram = reduce(_Gram.__add__, self.shards.map(_frailty_gram, layout, cause.label))
                self._add_random(cause.label, gram.means, gram.largest)
        root = np.linalg.cholesky(self.random_covariance).astype(float)
        self.parameters[layout.random] = block.starts(root, 1)[0]
        effect, group = block.coefficients
        means = self.random_metric[np.ix_(effect, effect)] * (group == group[:, None])
        where = slice(layout.random.start, layout.random.start + len(effect))
        self._scale(where, means, self.random_reach[effect])
        return root

    def add_membership(self, membership: Membership) -> None:
        gram = reduce(_Gram.__add__, self.shards.map(_membership_gram, membership))
        names = [column.name for column in membership.columns]
        for places in membership.places[1:]:
            where = slice(places[0], places[-1] + 1)
            free = self._free(where)
            refuse_collinear(gram.means[np.ix_(free, free)], [names[k] for k in free], "membership")
            self._scale(where, gram.means, gram.largest)
        self.limits += extremes.of_membership(membership.places, gram.means[0])

    def effects(self, root: Floats) -> Floats:
        """Each effect's coefficients on (1, z), were the random effects normal with this root.

        One that differs between latent classes has a factor more, to stand for that difference.
        """
        layout = self.layout
        matrix = np.zeros((len(layout.effects), len(root) + 1))
        between = np.zeros(len(matrix))
        for j, effect in enumerate(layout.effects):
            if effect.mean is not None:
                scales = layout.class_scales[:, effect.mean]
                matrix[j, 0] = scales[0] * self.parameters[effect.mean]
                between[j] = scales.std() and scales.std() / self.reach[effect.mean]
            matrix[j, 1:] = 0 if effect.random is None else root[effect.random]
        for term in (term for scale in layout.scales.values() for term in scale.trajectory):
            if term.pieces:  # A covariate of log sigma starts with no effect, but will have one.
                matrix[term.effect, 0] = 0.25 / self.reach[layout.effects[term.effect].mean]
        return np.hstack([matrix, np.diag(between)[:, between > 0]])

    def add_cause(self, cause: Process, effects: Floats) -> None:
        """The log hazard's derivatives by the cause's parameters are averaged over z."""
        key = cause.exposure, tuple(term.pieces for term in cause.predictor)
        if key not in self._hazard_grams:
            grams = self.shards.map(_hazard_gram, self.layout, *key)
            self._hazard_grams[key] = reduce(_Gram.__add__, grams)
        gram = self._hazard_grams[key]
        if not gram.count:
            raise DataError(
                f"No subject is seen to spend any time at risk of the {cause.exposure.noun} "
                f"'{cause.label}', so its hazard cannot be estimated. Follow-up must go on after "
                "its state is first seen, in some subjects. If it never does, as when an illness "
                "is found only at death, fit the first events as competing causes."
            )
        terms = cause.predictor
        where = cause.coefficients
        of_terms = np.vstack([effects, np.eye(1, effects.shape[1])])[[t.effect for t in terms]]
        owner = np.equal.outer([t.multiplier for t in terms], np.arange(where.start, where.stop))
        means = owner.T @ (gram.means * (of_terms @ of_terms.T)) @ owner
        self._scale(where, means, gram.largest * np.linalg.norm(of_terms, axis=1) @ owner)
        free, names = self._free(where), self.layout.parameters.names[where]
        place = f"the hazard of the {cause.exposure.noun} '{cause.label}', while anyone is at risk"
        means = means * self.overlap[where, where]
        refuse_collinear(means[np.ix_(free, free)], [names[k][1] for k in free], place)
        events = sum(self.shards.map(_events, cause))
        self.parameters[list(cause.intercepts)] = np.log((events or 1) / gram.sums[0])
        self.limits += far_origin.limits(self.layout, self.shards, cause)
        self.limits += extremes.of_cause(cause, gram.means)
        self.singles = [each.with_cause(cause, gram.means) for each in self.singles]


def _inverse(gram: Floats) -> Floats:
    scale = np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    return np.asarray(np.linalg.inv(gram / scale) / scale)


def find_start(layout: Layout, shards: Shards[Cohort], held: Collection[int]) -> Start:
    """Least squares for the markers, crude rates for the causes, and no association."""
    starter = _Starter(layout, shards, held)
    for marker in layout.markers:
        starter.add_marker(marker)
    root = starter.add_distribution()
    if layout.membership:
        starter.add_membership(layout.membership)
    for cause in layout.processes:
        starter.add_cause(cause, starter.effects(root))
    metric = starter.metric * starter.overlap
    in_class = starter.metric + starter.with_thresholds + starter.with_thresholds.T
    limits = [*starter.singles, *starter.limits]
    return Start(starter.parameters, metric, starter.reach, root, limits, in_class)


def scattered(layout: Layout, start: Start, count: int) -> Sequence[Floats]:
    """Starts with the mass points in different places. They are the same on every run."""
    starts = []
    for values in layout.distribution.starts(start.random_root, count):
        starts.append(start.parameters.copy())
        starts[-1][layout.random] = values
    return starts
