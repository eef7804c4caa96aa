"""`area(y, half_life=)`: the integral of m(s) 2^(-(t - s) / half_life) from the origin."""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.spec.associations.base import Association, Curve


@dataclass(frozen=True)
class Area(Association):
    half_life: float = np.inf

    def __post_init__(self) -> None:
        if not self.half_life > 0:
            raise ModelError("A half_life must be positive.")

    def apply(self, curve: Curve) -> Floats:
        return curve.integral(np.log(2) / self.half_life)
