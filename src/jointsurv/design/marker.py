"""A marker's model, compiled."""

from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.effects import Effects
from jointsurv.design.encoding import Column, Columns, MarkerEncoding
from jointsurv.design.ordinal_levels import level_scores, placed
from jointsurv.design.parameters import Coefficients, Parameters
from jointsurv.design.points import Points
from jointsurv.design.predictor import Predictor, Term
from jointsurv.kernel import ONE
from jointsurv.spec.blocks import Block
from jointsurv.spec.families.base import Family, Observations
from jointsurv.spec.markers import Marker


@dataclass(frozen=True)
class Measurements:
    """A marker's values in a cohort, with limits of infinity where there are none."""

    points: Points
    values: Floats  # For an ordinal marker, places among its levels.
    observed: Floats  # On the marker's own scale, which with trials is the share of successes.
    lower: Floats | None
    upper: Floats | None
    trials: Floats | None

    @property
    def observations(self) -> Observations:
        return Observations(self.values, self.lower, self.upper, self.trials)


@dataclass(frozen=True)
class MarkerModel:
    name: str
    family: Family
    levels: tuple[str, ...]
    columns: Columns
    coefficients: slice  # In the parameter vector, as is the next.
    own: slice
    own_block: Block
    own_terms: Predictor  # What multiplies each own column: a parameter, or its square.
    trajectory: Predictor
    predictor: Predictor  # The trajectory and any offsets.

    @classmethod
    def compiled(
        cls,
        marker: Marker,
        encoding: MarkerEncoding,
        parameters: Parameters,
        effects: Effects,
        merge: bool,
    ) -> "MarkerModel":
        """Adds its parameters and effects. Without `merge`, its random effects stand alone."""
        columns = encoding.columns
        family = replace(marker.family, scores=encoding.knots or level_scores(encoding.levels))
        where = parameters.add(marker.name, Coefficients.of(columns))
        own_block = family.block(len(encoding.levels))
        own = parameters.add(marker.name, own_block)
        means = {column: where.start + k for k, column in enumerate(columns.fixed)}
        thresholds = [] if family.has_intercept else [Column("", ())]
        trajectory = effects.add(marker.name, columns.random, means, others=thresholds, merge=merge)
        own_terms = tuple(
            Term((), place, effects.add_parameter(place) if k in family.squared else ONE)
            for k, place in enumerate(range(own.start, own.stop))
        )
        return cls(
            marker.name,
            family,
            encoding.levels,
            columns,
            where,
            own,
            own_block,
            own_terms,
            trajectory,
            trajectory + tuple(Term((regressor,)) for regressor in columns.offsets),
        )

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
        trials = visits.trials[self.name][points.visits] if self.name in visits.trials else None
        observed = observed if trials is None else observed / trials
        return Measurements(points, values, observed, lower, upper, trials)
