"""Groups of parameters, and the three scales that each is seen on.

natural   What users read and write.
kernel    What the likelihood is computed from, and what the fit steps in.
free      Unconstrained, for other people's optimisers and samplers.

Maps act on the last axis and are analytic, so that a complex step gives their Jacobians. Out of
range they give NaN.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from jointsurv.arrays import Floats, Numbers


class Block:
    """The base class, and a block whose scales are all the same."""

    # Places whose natural values follow from the others', through `complete`.
    dependent: Sequence[int] = ()

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)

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


class Covariance(Block):
    """Standard deviations, then correlations within groups of effects.

    The kernel has the Cholesky factor. Its diagonal may take either sign, so a variance of zero
    or a correlation of 1 is an ordinary point that a fit can reach.
    """

    def __init__(self, effects: Sequence[str], groups: Sequence[object]) -> None:
        self.size = len(effects)
        pairs = [(i, j) for i, j in combinations(range(self.size), 2) if groups[i] == groups[j]]
        super().__init__(
            [f"sd({effect})" for effect in effects]
            + [f"cor({effects[i]}, {effects[j]})" for i, j in pairs]
        )
        self.rows = np.array([*range(self.size), *(j for _, j in pairs)], dtype=np.int64)
        self.columns = np.array([*range(self.size), *(i for i, _ in pairs)], dtype=np.int64)

    def triangle(self, values: Numbers) -> Numbers:
        """The values laid out as a lower triangle."""
        matrix = np.zeros((*values.shape[:-1], self.size, self.size), dtype=values.dtype)
        matrix[..., self.rows, self.columns] = values
        return matrix

    def from_natural(self, natural: Numbers) -> Numbers:
        # LAPACK's factorisation is not analytic, and refuses a singular matrix.
        root = self.triangle(natural)
        for j in range(self.size):
            known = root[..., j, :j]
            left = 1 - (known * known).sum(axis=-1)
            pivot = np.sqrt(np.where(np.abs(left.real) < 1e-14, 1e-14, left))
            root[..., j + 1 :, j] -= (root[..., j + 1 :, :j] * known[..., None, :]).sum(axis=-1)
            root[..., j + 1 :, j] /= pivot[..., None]
            root[..., j, j] = pivot
        return np.asarray(root[..., self.rows, self.columns] * natural[..., self.rows])

    def to_natural(self, kernel: Numbers) -> Numbers:
        root = self.triangle(kernel)
        natural = (root @ np.swapaxes(root, -1, -2))[..., self.rows, self.columns]
        sd = natural[..., : self.size] = np.sqrt(natural[..., : self.size])
        products = sd[..., self.rows[self.size :]] * sd[..., self.columns[self.size :]]
        natural[..., self.size :] /= np.where(products == 0, 1, products)
        return np.asarray(natural)

    def from_free(self, free: Numbers) -> Numbers:
        return np.concatenate([np.exp(free[..., : self.size]), free[..., self.size :]], axis=-1)

    def to_free(self, kernel: Floats) -> Floats:
        signed = kernel * np.where(kernel[self.columns] < 0, -1, 1)
        return np.concatenate([np.log(signed[: self.size]), signed[self.size :]])

    def allows(self, natural: Floats) -> bool:
        correlation = self.triangle(natural)
        np.fill_diagonal(correlation, 1)
        return bool(
            np.all(natural[: self.size] >= 0) and np.all(np.linalg.eigvalsh(correlation) > -1e-9)
        )

    def interval_scales(self) -> list[str]:
        return ["log"] * self.size + ["atanh"] * (len(self.names) - self.size)


class MassPoints(Block):
    """Each point's coordinates, then the points' probabilities.

    Effects marked as centred have mean zero, as a fixed effect already holds their mean.
    """

    def __init__(self, effects: Sequence[str], count: int, centred: Sequence[bool]) -> None:
        super().__init__(
            [f"point[{g}]({effect})" for g in range(count) for effect in effects]
            + [f"probability[{g}]" for g in range(count)]
        )
        self.size, self.count = len(effects), count
        self.first_probability = self.size * count
        self._centred = np.flatnonzero(centred)
        self._last_point = self._centred + self.first_probability - self.size
        self.dependent = [*self._last_point.tolist(), len(self.names) - 1]

    def split(self, values: Numbers) -> tuple[Numbers, Numbers]:
        """The points, point by effect, and the probabilities or their logarithms."""
        points = values[..., : self.first_probability]
        shape = (*points.shape[:-1], self.count, self.size)
        return points.reshape(shape), values[..., self.first_probability :]

    def from_natural(self, natural: Numbers) -> Numbers:
        points, probabilities = np.split(natural, [self.first_probability], axis=-1)
        return np.concatenate([points, np.log(probabilities)], axis=-1)

    def to_natural(self, kernel: Numbers) -> Numbers:
        points, logs = np.split(kernel, [self.first_probability], axis=-1)
        odds = np.exp(logs - logs.real.max(axis=-1, keepdims=True))
        return np.concatenate([points, odds / odds.sum(axis=-1, keepdims=True)], axis=-1)

    def from_free(self, free: Numbers) -> Numbers:
        return free

    def to_free(self, kernel: Floats) -> Floats:
        return kernel

    def complete(self, natural: Numbers) -> Numbers:
        natural = natural.copy()
        points, probabilities = self.split(natural)
        natural[..., -1] = 1 - probabilities[..., :-1].sum(axis=-1)
        moment = (points * probabilities[..., None])[..., :-1, self._centred].sum(axis=-2)
        natural[..., self._last_point] = -moment / natural[..., -1:]
        return natural

    def allows(self, natural: Floats) -> bool:
        probabilities = self.split(natural)[1]
        return bool(np.all(probabilities > 0) and abs(probabilities.sum() - 1) < 1e-6)

    def interval_scales(self) -> list[str]:
        return ["identity"] * self.first_probability + ["logit"] * self.count
