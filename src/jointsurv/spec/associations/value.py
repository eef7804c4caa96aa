"""`value(y, lag=)`: m(t - lag), held at its value at the origin until then."""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.spec.associations.base import Association, Curve


@dataclass(frozen=True)
class Value(Association):
    lag: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.lag < np.inf:
            raise ModelError("A lag must be finite and not negative.")

    def apply(self, curve: Curve) -> Floats:
        return curve.at(np.maximum(curve.elapsed - self.lag, 0))

    @property
    def delay(self) -> float:
        return self.lag

    @property
    def is_current_value(self) -> bool:
        return not self.lag

    def of_constant(self) -> float:
        return 1
