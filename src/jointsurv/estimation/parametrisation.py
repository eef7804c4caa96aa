"""The coordinates that a fit moves in, when some parameters are held or depend on others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints, Numbers, jacobian, weighted_hessian
from jointsurv.design.parameters import Parameters
from jointsurv.spec.blocks import Block
from jointsurv.spec.distributions import Normal, Pivoted


@dataclass(frozen=True)
class _Constrained:
    """A block that moves on its natural scale, where its constraints are stated."""

    block: Block
    where: slice
    template: Floats  # Natural values, of which the held ones matter.
    free: Ints  # Within the block.
    coordinates: Ints

    def natural(self, x: Numbers) -> Numbers:
        natural = np.zeros((*x.shape[:-1], len(self.template)), x.dtype) + self.template
        natural[..., self.free] = x
        return self.block.complete(natural)

    def kernel(self, x: Numbers) -> Numbers:
        return self.block.from_natural(self.natural(x))

    def of(self, kernel: Floats) -> Floats:
        return np.asarray(self.block.to_natural(kernel)[self.free])

    def allows(self, x: Floats) -> bool:
        return self.block.allows(self.natural(x))


@dataclass(frozen=True)
class _Reordered:
    """A covariance with leading effects, which moves as its Cholesky factor in the plain order.

    A leading effect may have almost no variance. The likelihood is then nearly constant as its
    factor turns into the others, and Newton's method would creep round that circle.
    """

    block: Normal
    plain: Normal
    where: slice
    coordinates: Ints

    def kernel(self, x: Numbers) -> Numbers:
        return self.block.restated(x, self.plain)

    def of(self, kernel: Floats) -> Floats:
        return self.plain.restated(kernel, self.block)

    def allows(self, x: Floats) -> bool:
        return True


class Parametrisation:
    """One coordinate for each free parameter: on the kernel's scale, where its block allows."""

    def __init__(self, parameters: Parameters, held: Mapping[int, float]) -> None:
        self._size = len(parameters)
        moves, natural = np.ones(self._size, dtype=bool), np.zeros(self._size)
        moves[list(held)], natural[list(held)] = False, list(held.values())
        for block, where in parameters.blocks:
            moves[where][list(block.dependent)] = False
        self.places = np.flatnonzero(moves)
        coordinate = np.cumsum(moves) - 1
        self._constrained: list[_Constrained | _Reordered] = [
            _Constrained(
                block,
                where,
                natural[where],
                np.flatnonzero(moves[where]),
                coordinate[where][moves[where]],
            )
            for block, where in parameters.blocks
            if not moves[where].all()
        ]
        self._constrained += [
            _Reordered(block, Pivoted(block, np.arange(block.size)), where, coordinate[where])
            for block, where in parameters.blocks
            if moves[where].all() and isinstance(block, Normal) and any(block.rows < block.columns)
        ]

    @property
    def is_constrained(self) -> bool:
        """If not, the coordinates are the parameters."""
        return bool(self._constrained)

    def frees(self, where: slice) -> bool:
        """Whether all of those parameters are coordinates as they stand."""
        return not any(part.where == where for part in self._constrained)

    def coordinates(self, parameters: Floats) -> Floats:
        x = parameters[self.places]
        for part in self._constrained:
            x[part.coordinates] = part.of(parameters[part.where])
        return x

    def parameters(self, x: Floats) -> Floats:
        """On the kernel's scale, with NaN for a block that is out of range."""
        parameters = np.empty(self._size)
        parameters[self.places] = x
        for part in self._constrained:
            own = x[part.coordinates]
            parameters[part.where] = part.kernel(own) if part.allows(own) else np.nan
        return parameters

    def jacobian(self, x: Floats) -> Floats:
        matrix = np.eye(self._size)[:, self.places]
        for part in self._constrained:
            matrix[part.where, part.coordinates] = jacobian(part.kernel, x[part.coordinates])
        return matrix

    def hessian(self, x: Floats, chain: Floats, gradient: Floats, hessian: Floats) -> Floats:
        """By the coordinates, from the `jacobian` there and the derivatives by the parameters."""
        if not self.is_constrained:
            return hessian
        hessian = chain.T @ hessian @ chain
        for part in self._constrained:
            bend = weighted_hessian(part.kernel, x[part.coordinates], gradient[part.where])
            hessian[np.ix_(part.coordinates, part.coordinates)] += bend
        return hessian
