"""A model with its Encoding, compiled: parameters, effects and predictors. It holds no data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.applied import Applied
from jointsurv.design.atoms import BaselineFunction
from jointsurv.design.encoding import CauseEncoding, Column, Columns, Encoding, MarkerEncoding
from jointsurv.design.ordinal_levels import level_scores, placed
from jointsurv.design.parameters import Coefficients, Parameters
from jointsurv.design.points import Pieces, Points
from jointsurv.design.predictor import Predictor, Term, expressions_in
from jointsurv.design.time_rule import TimeRule
from jointsurv.errors import ModelError, listing
from jointsurv.spec import expressions, limits
from jointsurv.spec.baselines import BASELINES, Baseline
from jointsurv.spec.blocks import Block, Covariance, MassPoints
from jointsurv.spec.families import Family
from jointsurv.spec.model import Marker, Specification


@dataclass(frozen=True)
class Effect:
    """One column's coefficient for a subject: a parameter, a random effect, or their sum."""

    column: Column
    mean: int | None = None  # A place in the parameter vector.
    random: int | None = None  # A place among the random effects.


@dataclass(frozen=True)
class Measurements:
    """A marker's values in a cohort, with limits of infinity where there are none."""

    points: Points
    values: Floats  # For an ordinal marker, places among its levels.
    observed: Floats  # On the marker's own scale.
    lower: Floats | None
    upper: Floats | None


@dataclass(frozen=True)
class MarkerModel:
    name: str
    family: Family
    levels: tuple[str, ...]
    columns: Columns
    coefficients: slice  # In the parameter vector, as is the next.
    own: slice
    own_block: Block
    trajectory: Predictor
    predictor: Predictor  # The trajectory and any offsets.

    def own_values(self, parameters: Floats) -> Floats:
        """Its family's own parameters, on the natural scale."""
        return self.own_block.to_natural(parameters[self.own])

    def measurements(self, cohort: Cohort) -> Measurements:
        points, visits = Points.of_visits(cohort, self.name), cohort.visits
        values = observed = visits.measured[self.name][points.visits]
        if self.levels:
            values, observed = placed(values, cohort.levels.get(self.name), self.levels)
            ends = f"{self.levels[0]} to {self.levels[-1]}"
            problem = f"The marker '{self.name}' is far from its fitted levels, {ends},"
            points.refuse(np.isnan(values), problem)
        lower, upper = (
            np.nan_to_num(side[self.name][points.visits], nan=none) if self.name in side else None
            for side, none in ((visits.lower, -np.inf), (visits.upper, np.inf))
        )
        return Measurements(points, values, observed, lower, upper)


@dataclass(frozen=True)
class CauseModel:
    label: str
    baseline: Baseline
    strata: tuple[Column, ...]
    coefficients: slice  # In the parameter vector: the strata's baselines, then the formula's.
    intercepts: tuple[int, ...]  # The places that, moved together, scale the hazard.
    associations: tuple[int, ...]
    predictor: Predictor

    @property
    def baselines(self) -> list[slice]:
        """Each stratum's baseline parameters."""
        first, size = self.coefficients.start, len(self.baseline.names)
        return [slice(first + k * size, first + (k + 1) * size) for k in range(len(self.strata))]


class Layout:
    def __init__(self, spec: Specification, encoding: Encoding) -> None:
        self.spec, self.encoding = spec, encoding
        self.parameters = Parameters()
        self.effects: list[Effect] = []
        self.random_effects: list[tuple[str, Column]] = []  # Each with its marker or cause.
        pairs = zip(spec.parsed_markers, encoding.markers, strict=True)
        self.markers = [self._add_marker(*pair) for pair in pairs]
        frailties = [self._add_effects(c.label, c.columns.random, {}) for c in encoding.causes]
        self.distribution = self._distribution()
        self.random = self.parameters.add("random", self.distribution)
        self._state_mass_points()
        self.causes = [
            self._add_cause(*pair) for pair in zip(encoding.causes, frailties, strict=True)
        ]

    def _add_effects(
        self, owner: str, random: Sequence[Column], means: Mapping[Column, int], merge: bool = True
    ) -> Predictor:
        """A column with a fixed and a random coefficient has one effect, unless told otherwise."""
        first, effects = len(self.effects), [Effect(column, mean) for column, mean in means.items()]
        for column in random:
            place = len(self.random_effects)
            self.random_effects.append((owner, column))
            twins = [k for k, e in enumerate(effects) if set(e.column.atoms) == set(column.atoms)]
            if merge and twins:
                effects[twins[0]] = replace(effects[twins[0]], random=place)
            else:
                effects.append(Effect(column, random=place))
        self.effects += effects
        return tuple(Term(e.column.atoms, effect=first + k) for k, e in enumerate(effects))

    def _add_marker(self, marker: Marker, encoding: MarkerEncoding) -> MarkerModel:
        columns = encoding.columns
        intercepts = [k for k, column in enumerate(columns.fixed) if not column.atoms]
        block = Coefficients([c.name for c in columns.fixed], _centres(columns), intercepts)
        where = self.parameters.add(marker.name, block)
        own_block = marker.family.block(len(encoding.levels))
        own = self.parameters.add(marker.name, own_block)
        links = [link for right in self.spec.hazards.values() for link in right.links]
        merge = not any(link.marker == marker.name and link.association is None for link in links)
        means = {column: where.start + k for k, column in enumerate(columns.fixed)}
        trajectory = self._add_effects(marker.name, columns.random, means, merge)
        predictor = trajectory + tuple(Term((atom,)) for atom in columns.offsets)
        return MarkerModel(
            marker.name,
            replace(marker.family, scores=level_scores(encoding.levels)),
            encoding.levels,
            columns,
            where,
            own,
            own_block,
            trajectory,
            predictor,
        )

    @property
    def random_names(self) -> list[str]:
        return [f"{owner}:{column.name}" for owner, column in self.random_effects]

    def _distribution(self) -> Covariance | MassPoints:
        spec, names = self.spec, self.random_names
        limits.require(len(names), limits.RANDOM_EFFECTS, "random effects")
        if not spec.n_mass_points:
            owners = [owner for owner, _ in self.random_effects]
            groups = {"unstructured": [""] * len(names), "block": owners, "diagonal": names}
            return Covariance(names, groups[spec.covariance])
        if not names:
            raise ModelError("mass_points needs a random effect: add a bar term such as (1 | id).")
        fixed = {(m.name, frozenset(c.atoms)) for m in self.markers for c in m.columns.fixed}
        fixed |= {(m.name, frozenset()) for m in self.markers if not m.family.has_intercept}
        for cause in self.encoding.causes:
            plain = [(), *(c.atoms for c in cause.columns.fixed if not c.link)]
            fixed |= {(cause.label, frozenset(atoms)) for atoms in plain}
        estimated = not isinstance(spec.mass_points, Mapping) or "points" not in spec.mass_points
        centred = [estimated and (o, frozenset(c.atoms)) in fixed for o, c in self.random_effects]
        return MassPoints(names, spec.n_mass_points, centred)

    def _state_mass_points(self) -> None:
        given, block = self.spec.mass_points, self.distribution
        if not isinstance(given, Mapping) or not isinstance(block, MassPoints):
            return
        places = block.split(np.arange(self.random.start, self.random.stop))
        for key, where in zip(("points", "probabilities"), places, strict=True):
            try:
                values = np.array(given.get(key, ()), dtype=float).ravel()
            except (TypeError, ValueError):
                values = np.array([np.nan])
            if key in given and (values.size != where.size or not np.isfinite(values).all()):
                raise ModelError(
                    "Each mass point needs a probability, if any has, and a number for each of: "
                    f"{listing(self.random_names)}."
                )
            self.parameters.given |= dict(
                zip(where.ravel().tolist(), values.tolist(), strict=False)
            )

    def _linked(self, cause: str, column: Column) -> list[Term]:
        """The terms of a hazard's column, without their multiplier."""
        if column.link is None:
            return [Term(column.atoms)]
        factors = (factor for term in self.spec.hazard_of(cause).terms for factor in term)
        link = next(f.link for f in factors if f.label == column.link and f.link)
        terms = next(marker for marker in self.markers if marker.name == link.marker).trajectory
        if link.association is None:
            random = [term for term in terms if self.effects[term.effect].random is not None]
            return [Term(column.atoms, effect=random[column.component].effect)]
        return [
            Term(
                (*column.atoms, Applied(link.association, self.effects[t.effect].column.atoms)),
                effect=t.effect,
            )
            for t in terms
        ]

    def _add_cause(self, cause: CauseEncoding, frailty: Predictor) -> CauseModel:
        kind = BASELINES[self.spec.baseline_of(cause.label)[0]]
        baseline = kind(cause.knots, self.encoding.first_entry)
        count = len(baseline.names) - baseline.has_intercept
        functions: list[Pieces] = [()] * baseline.has_intercept
        functions += [(BaselineFunction(baseline, j),) for j in range(count)]
        names = [f"{n}:{s.name}" if s.atoms else n for s in cause.strata for n in baseline.names]
        groups = [[Term((*s.atoms, *function))] for s in cause.strata for function in functions]
        intercepts = range(0, len(names), len(functions) if baseline.has_intercept else 1)
        names += [column.name for column in cause.columns.fixed]
        groups += [self._linked(cause.label, column) for column in cause.columns.fixed]
        block = Coefficients(
            names, _centres(cause.columns), intercepts, baseline, len(cause.strata)
        )
        where = self.parameters.add(cause.label, block)
        terms = [
            replace(t, multiplier=where.start + k) for k, group in enumerate(groups) for t in group
        ]
        first = where.stop - len(cause.columns.fixed)
        return CauseModel(
            cause.label,
            baseline,
            cause.strata,
            where,
            tuple(where.start + k for k in intercepts),
            tuple(first + k for k, column in enumerate(cause.columns.fixed) if column.link),
            (*terms, *frailty, *(Term((atom,)) for atom in cause.columns.offsets)),
        )

    @property
    def hazards(self) -> list[Predictor]:
        return [cause.predictor for cause in self.causes]

    @property
    def associations(self) -> list[int]:
        return [place for cause in self.causes for place in cause.associations]

    @property
    def n_factors(self) -> int:
        """The standard normal factors z behind the random effects. Mass points have none."""
        return self.distribution.size if isinstance(self.distribution, Covariance) else 0

    @cached_property
    def loadings(self) -> tuple[Ints, Ints, Ints]:
        """Effects are sums of a parameter times a factor, where factor 0 is the number 1.

        Returns each product's effect, its factor, and its parameter in each class. The classes are
        the mass points, or else there is one.
        """
        block, first, found = self.distribution, self.random.start, []
        classes = np.arange(self.spec.n_mass_points or 1)
        for j, effect in enumerate(self.effects):
            if effect.mean is not None:
                found.append((j, 0, *(effect.mean + 0 * classes)))
            if effect.random is None:
                continue
            if isinstance(block, MassPoints):
                found.append((j, 0, *(first + classes * block.size + effect.random)))
            else:
                places = np.flatnonzero(block.rows == effect.random)
                found += [(j, block.columns[k] + 1, first + k) for k in places]
        table = np.array(found, dtype=np.int64).reshape(len(found), 2 + len(classes)).T
        return table[0], table[1], table[2:]

    def effect_matrices(self, parameters: Floats) -> Floats:
        """Each effect's coefficients on (1, z): classes by effects by factors."""
        effect, factor, places = self.loadings
        matrices = np.zeros((len(places), len(self.effects), self.n_factors + 1))
        for matrix, values in zip(matrices, parameters[places], strict=True):
            np.add.at(matrix, (effect, factor), values)
        return matrices

    def random_matrices(self, parameters: Floats) -> Floats:
        """The same for the random effects alone."""
        values = parameters[self.random]
        if isinstance(self.distribution, MassPoints):
            return self.distribution.split(values)[0][:, :, None]
        return np.pad(self.distribution.triangle(values), [(0, 0), (1, 0)])[None]

    def class_probabilities(self, parameters: Floats) -> Floats:
        block = self.distribution
        if isinstance(block, MassPoints):
            return block.split(block.to_natural(parameters[self.random]))[1]
        return np.ones(1)

    @cached_property
    def _has_singular_column(self) -> bool:
        texts = expressions_in(self.hazards)
        return any(expressions.is_singular(text, self.spec.time) for text in texts)

    def time_rule(self, order: int, parameters: Floats) -> TimeRule:
        """The rule of this order that suits the hazards' behaviour at the origin."""
        found = [
            c.baseline.exponent(parameters[where]) for c in self.causes for where in c.baselines
        ]
        exponents = [k for k in found if k is not None] + [0.5] * self._has_singular_column
        return TimeRule.suited(order, min(exponents, default=None), self.encoding.last_exit)


def _centres(columns: Columns) -> list[float]:
    return [sum(atom.centre for atom in column.atoms) for column in columns.fixed]
