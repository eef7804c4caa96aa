"""The model of a marker's log error standard deviation, compiled."""

from dataclasses import dataclass

from jointsurv.design.effects import Effects
from jointsurv.design.encoding import Columns
from jointsurv.design.parameters import Coefficients, Parameters
from jointsurv.design.predictor import Predictor, Term


@dataclass(frozen=True)
class ScaleModel:
    name: str
    columns: Columns
    coefficients: slice  # In the parameter vector.
    trajectory: Predictor
    predictor: Predictor  # The trajectory and any offsets.

    @classmethod
    def compiled(
        cls, name: str, columns: Columns, parameters: Parameters, effects: Effects, shared: set[str]
    ) -> "ScaleModel":
        """Adds its parameters and effects. A random effect that a hazard shares stands alone."""
        where = parameters.add(name, Coefficients.of(columns))
        means = {column: where.start + k for k, column in enumerate(columns.fixed)}
        trajectory = effects.add(name, columns.random, means, merge=name not in shared)
        offsets = tuple(Term((regressor,)) for regressor in columns.offsets)
        return cls(name, columns, where, trajectory, trajectory + offsets)
