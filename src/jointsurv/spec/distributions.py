"""The random effects' distribution in the source population: normal, or on a few points.

Places here are within the distribution's own block of parameters.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.special import softmax

from jointsurv.arrays import Floats, Ints, Mask, Numbers
from jointsurv.errors import counted, listing
from jointsurv.spec.blocks import Block


class Distribution(Block):
    """Within each class, the random effects are linear in standard normal factors."""

    title: str
    parts: str  # What a simpler one has fewer of.
    size: int  # The number of random effects.
    n_factors = 0
    n_classes = 1

    def loadings(self, effect: int) -> list[tuple[int, Ints]]:
        """Each factor that it has a coefficient on, where 0 is the number 1, and that by class."""
        raise NotImplementedError

    @property
    def log_odds(self) -> Ints:
        """A column of the classes' log odds, with -1 for zero."""
        return np.full((1, 1), -1)

    def chances(self, values: Floats) -> Floats:
        """Of its classes."""
        return np.asarray(softmax(np.append(values, 0)[self.log_odds[:, 0]]))

    def matrices(self, values: Floats) -> Floats:
        """The random effects' coefficients on (1, z): classes by effects by factors."""
        matrices = np.zeros((self.n_classes, self.size, self.n_factors + 1))
        for effect in range(self.size):
            for factor, places in self.loadings(effect):
                matrices[:, effect, factor] = values[places]
        return matrices

    @property
    def coefficients(self) -> tuple[Ints, Ints]:
        """For each of its first parameters: the effect that it moves, and its factor or class."""
        raise NotImplementedError

    def starts(self, root: Floats, count: int) -> list[Floats]:
        """At most `count`, the same on every run, for effects with about this Cholesky factor."""
        raise NotImplementedError

    def implied(self, held: Mapping[int, float]) -> dict[int, float]:
        """Natural values that must be held because these are."""
        return {}

    def make_room(self, natural: Floats, free: Mask) -> None:
        """Move the free values to where the others are in range."""
        raise NotImplementedError

    def in_order(self, values: Floats) -> Floats:
        """The same distribution, with its classes in their usual order."""
        return values

    def boundary(self, values: Floats, errors: Floats, names: Sequence[str]) -> list[str]:
        """What lies on the edge of its range, in words, given standard errors."""
        return []


class Normal(Distribution):
    """Standard deviations, then correlations within groups of effects.

    The kernel has the Cholesky factor. Its diagonal may take either sign, so a variance of zero
    or a correlation of 1 is an ordinary point that a fit can reach. The effects that are `leading`
    come first in that factorisation, whatever their places, so they load on no other's factor.
    """

    title = "normal"
    parts = "random effects"

    def __init__(
        self, effects: Sequence[str], groups: Sequence[object], leading: Sequence[int] = ()
    ) -> None:
        self.size = self.n_factors = len(effects)
        pairs = [(i, j) for i, j in combinations(range(self.size), 2) if groups[i] == groups[j]]
        super().__init__(
            [f"sd({effect})" for effect in effects]
            + [f"cor({effects[i]}, {effects[j]})" for i, j in pairs]
        )
        self.aliases = {
            f"cor({effects[j]}, {effects[i]})": self.size + k for k, (i, j) in enumerate(pairs)
        }
        self._order = np.argsort(~np.isin(range(self.size), leading), kind="stable")
        pairs = [(j, i) if j in leading and i not in leading else (i, j) for i, j in pairs]
        self.rows = np.array([*range(self.size), *(j for _, j in pairs)], dtype=np.int64)
        self.columns = np.array([*range(self.size), *(i for i, _ in pairs)], dtype=np.int64)

    @property
    def order(self) -> Ints:
        """An effect loads on its own factor and on those of the effects before it."""
        return np.argsort(np.bincount(self.rows), kind="stable")

    def restated(self, values: Numbers, old: "Normal") -> Numbers:
        """Values from another order. Gram-Schmidt is analytic, and bears singularity."""
        left = old.triangle(values)
        root = np.zeros_like(left)
        for effect in self.order:
            row = left[..., effect, :, None]
            axis = row / np.sqrt((row * row).sum(axis=-2, keepdims=True) + 1e-300)
            column = left @ axis
            root[..., effect] = column[..., 0]
            left = left - column * np.swapaxes(axis, -1, -2)
        return np.asarray(root[..., self.rows, self.columns])

    def triangle(self, values: Numbers) -> Numbers:
        """The values laid out as a matrix, which is lower triangular if no effect is leading."""
        matrix = np.zeros((*values.shape[:-1], self.size, self.size), dtype=values.dtype)
        matrix[..., self.rows, self.columns] = values
        return matrix

    def from_natural(self, natural: Numbers) -> Numbers:
        # LAPACK's factorisation is not analytic, and refuses a singular matrix.
        root = self.triangle(natural)[..., self._order[:, None], self._order]
        for j in range(self.size):
            known = root[..., j, :j]
            left = 1 - (known * known).sum(axis=-1)
            pivot = np.sqrt(np.where(np.abs(left.real) < 1e-14, 1e-14, left))
            root[..., j + 1 :, j] -= (root[..., j + 1 :, :j] * known[..., None, :]).sum(axis=-1)
            root[..., j + 1 :, j] /= pivot[..., None]
            root[..., j, j] = pivot
        place = np.argsort(self._order)
        return np.asarray(
            root[..., place[self.rows], place[self.columns]] * natural[..., self.rows]
        )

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
        correlation = self.triangle(natural) + self.triangle(natural).T
        np.fill_diagonal(correlation, 1)
        return bool(
            np.all(natural[: self.size] >= 0) and np.all(np.linalg.eigvalsh(correlation) > -1e-9)
        )

    def interval_scales(self) -> list[str]:
        return ["log"] * self.size + ["atanh"] * (len(self.names) - self.size)

    def loadings(self, effect: int) -> list[tuple[int, Ints]]:
        return [(self.columns[k] + 1, np.array([k])) for k in np.flatnonzero(self.rows == effect)]

    @property
    def coefficients(self) -> tuple[Ints, Ints]:
        return self.rows, self.columns

    def starts(self, root: Floats, count: int) -> list[Floats]:
        return [root[self.rows, self.columns]]

    def implied(self, held: Mapping[int, float]) -> dict[int, float]:
        """An effect with no variance has no correlations."""
        pairs = enumerate(zip(self.rows, self.columns, strict=True))
        return {k: 0.0 for k, pair in pairs if any(held.get(effect) == 0 for effect in pair)}

    def make_room(self, natural: Floats, free: Mask) -> None:
        if not self.allows(natural):
            natural[self.size :][free[self.size :]] = 0

    def boundary(self, values: Floats, errors: Floats, names: Sequence[str]) -> list[str]:
        """A random effect is on the boundary when earlier ones leave it no variance of its own."""
        errors, found = self.triangle(errors), []
        is_zero = np.abs(self.triangle(values)) <= 0.01 * errors
        for j in np.flatnonzero(np.diag(is_zero) & (np.diag(errors) > 0)).tolist():
            others = [names[k] for k in np.flatnonzero(~is_zero[j]).tolist()]
            if not others:
                found.append(f"the variance of {names[j]} is zero")
            else:
                rest = "a combination of " * (len(others) > 1) + listing(others)
                found.append(f"{names[j]} has a correlation of 1 or -1 with {rest}")
        return found


class Pivoted(Normal):
    """The same distribution, factorised in another order."""

    def __init__(self, usual: Normal, order: Ints) -> None:
        vars(self).update(vars(usual))
        self._usual = usual
        place = np.argsort(order)
        is_kept = place[usual.rows] >= place[usual.columns]
        self.rows = np.where(is_kept, usual.rows, usual.columns)
        self.columns = np.where(is_kept, usual.columns, usual.rows)

    def from_natural(self, natural: Numbers) -> Numbers:
        return self.restated(self._usual.from_natural(natural), self._usual)

    def allows(self, natural: Floats) -> bool:
        return self._usual.allows(natural)


class MassPoints(Distribution):
    """Each point's coordinates, then the points' probabilities.

    Effects marked as centred have mean zero, as a fixed effect already holds their mean.
    """

    parts = "mass points"

    def __init__(self, effects: Sequence[str], count: int, centred: Sequence[bool]) -> None:
        super().__init__(
            [f"point[{g}]({effect})" for g in range(count) for effect in effects]
            + [f"probability[{g}]" for g in range(count)]
        )
        self.title = counted(count, "mass point")
        self.size = len(effects)
        self.n_classes = count
        self.first_probability = self.size * count
        self._centred = np.flatnonzero(centred)
        self._last_point = self._centred + self.first_probability - self.size
        self.dependent = [*self._last_point.tolist(), len(self.names) - 1]

    def split(self, values: Numbers) -> tuple[Numbers, Numbers]:
        """The points, point by effect, and the probabilities or their logarithms."""
        points = values[..., : self.first_probability]
        shape = (*points.shape[:-1], self.n_classes, self.size)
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
        return ["identity"] * self.first_probability + ["logit"] * self.n_classes

    def loadings(self, effect: int) -> list[tuple[int, Ints]]:
        return [(0, np.arange(self.n_classes) * self.size + effect)]

    @property
    def log_odds(self) -> Ints:
        return self.first_probability + np.arange(self.n_classes)[:, None]

    @property
    def coefficients(self) -> tuple[Ints, Ints]:
        point, effect = np.divmod(np.arange(self.first_probability), self.size)
        return effect, point

    def starts(self, root: Floats, count: int) -> list[Floats]:
        rng, starts = np.random.default_rng(0), []
        for _ in range(count):
            points = rng.standard_normal((self.n_classes, self.size))
            points = (points - points.mean(axis=0)) / (points.std(axis=0) + (self.n_classes == 1))
            starts.append(np.append(points @ root.T, np.zeros(self.n_classes)))
        return starts

    def make_room(self, natural: Floats, free: Mask) -> None:
        shares, moves = self.split(natural)[1], self.split(free)[1]
        if moves.any():
            shares[moves] *= (1 - shares[~moves].sum()) / shares[moves].sum()

    def in_order(self, values: Floats) -> Floats:
        """By their first coordinate."""
        points, logits = self.split(values)
        order = np.argsort(points[:, 0])
        return np.append(points[order], logits[order])
