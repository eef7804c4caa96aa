"""A hazard that grows exponentially."""

from jointsurv.arrays import Floats
from jointsurv.spec.baselines.base import Baseline


class Gompertz(Baseline):
    kind = "gompertz"

    def is_within(self, other: Baseline) -> bool:
        return other.kind in (self.kind, "spline")

    @property
    def names(self) -> list[str]:
        return ["log_rate", "growth"]

    def functions(self, elapsed: Floats) -> list[Floats]:
        return [elapsed]
