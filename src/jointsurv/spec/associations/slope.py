"""`slope(y)`: m'(t)."""

from dataclasses import dataclass

from jointsurv.arrays import Floats
from jointsurv.spec.associations.base import Association, Curve


@dataclass(frozen=True)
class Slope(Association):
    def apply(self, curve: Curve) -> Floats:
        return curve.derivative()

    def of_constant(self) -> float:
        return 0

    def of_time(self) -> float:
        return 1
