"""Groups of parameters, and the three scales that each is seen on.

natural   What users read and write.
kernel    What the likelihood is computed from, and what the fit steps in.
free      Unconstrained, for other people's optimisers and samplers.

Maps act on the last axis and are analytic, so that a complex step gives their Jacobians. Out of
range they give NaN.
"""

from collections.abc import Sequence

import numpy as np

from jointsurv.arrays import Floats, Numbers


class Block:
    """The base class, and a block whose scales are all the same."""

    # Places whose natural values follow from the others', through `complete`.
    dependent: Sequence[int] = ()

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self.aliases: dict[str, int] = {}  # Other names that users may give, and their places.

    def from_natural(self, natural: Numbers) -> Numbers:
        return natural

    def to_natural(self, kernel: Numbers) -> Numbers:
        return kernel

    def from_free(self, free: Numbers) -> Numbers:
        return self.from_natural(free)

    def to_free(self, kernel: Floats) -> Floats:
        return self.to_natural(kernel)

    def complete(self, natural: Numbers) -> Numbers:
        return natural

    def allows(self, natural: Floats) -> bool:
        """Whether these natural values are in range."""
        return True

    def interval_scales(self) -> list[str]:
        """For each parameter, the scale on which its Wald interval is symmetric."""
        return ["identity"] * len(self.names)


class _Positive(Block):
    def allows(self, natural: Floats) -> bool:
        return bool(np.all(natural > 0))

    def interval_scales(self) -> list[str]:
        return ["log"] * len(self.names)


class Reciprocal(_Positive):
    """Positive, and divided by."""

    def from_natural(self, natural: Numbers) -> Numbers:
        return 1 / natural

    def to_natural(self, kernel: Numbers) -> Numbers:
        return 1 / kernel

    def from_free(self, free: Numbers) -> Numbers:
        return np.exp(-free)

    def to_free(self, kernel: Floats) -> Floats:
        return -np.log(kernel)


class LogScale(_Positive):
    """Positive, and used through its logarithm."""

    def from_natural(self, natural: Numbers) -> Numbers:
        return np.log(natural)

    def to_natural(self, kernel: Numbers) -> Numbers:
        return np.exp(kernel)

    def from_free(self, free: Numbers) -> Numbers:
        return free

    def to_free(self, kernel: Floats) -> Floats:
        return kernel


class Increasing(Block):
    def from_free(self, free: Numbers) -> Numbers:
        return np.cumsum(np.concatenate([free[..., :1], np.exp(free[..., 1:])], axis=-1), axis=-1)

    def to_free(self, kernel: Floats) -> Floats:
        return np.concatenate([kernel[:1], np.log(np.diff(kernel))])

    def allows(self, natural: Floats) -> bool:
        return bool(np.all(np.diff(natural) > 0))
