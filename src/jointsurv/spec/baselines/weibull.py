"""A hazard that is a power of time."""

import numpy as np

from jointsurv.arrays import Floats, Numbers
from jointsurv.spec.baselines.base import Baseline


class Weibull(Baseline):
    kind = "weibull"

    @property
    def names(self) -> list[str]:
        return ["log_rate", "log_shape"]

    def functions(self, elapsed: Floats) -> list[Floats]:
        return [np.log(elapsed)]

    def to_coefficients(self, natural: Numbers) -> Numbers:
        log_rate, log_shape = natural[..., 0], natural[..., 1]
        return np.stack([log_rate + log_shape, np.exp(log_shape) - 1], axis=-1)

    def to_natural(self, coefficients: Numbers) -> Numbers:
        log_shape = np.log(coefficients[..., 1] + 1)
        return np.stack([coefficients[..., 0] - log_shape, log_shape], axis=-1)

    def exponent(self, coefficients: Floats) -> float | None:
        return float(coefficients[1] + 1)
