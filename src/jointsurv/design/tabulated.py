"""A costly function of time alone, computed at a few times and interpolated at many."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from jointsurv.arrays import Floats
from jointsurv.design.cuts import cuts_of
from jointsurv.design.points import Points

# With fewer points than this, a table costs more than it saves.
FEWEST_POINTS = 5000
_CELLS = 64
_ORDER = 10
_NODES = chebyshev.chebpts1(_ORDER)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, _ORDER - 1))
_TO_POWERS = np.column_stack(
    [np.pad(chebyshev.cheb2poly(row), (0, _ORDER - 1 - k)) for k, row in enumerate(np.eye(_ORDER))]
)
# Chebyshev coefficients this far below the function's size are rounding.
_NEGLIGIBLE = 1e-13
_BLOCK = 16384  # Points whose arrays stay in the cache.


class Cells:
    """Time in cells that no cut crosses, and each point's place in its cell, from -1 to 1."""

    def __init__(self, points: Points, texts: tuple[str, ...]) -> None:
        cohort = points.cohort.of(np.zeros(1, dtype=np.int64))  # Any one subject will do.
        last = points.elapsed.max()
        cuts = cuts_of(cohort, texts, np.array([last])).common
        cuts = cuts[(cuts > 0) & (cuts <= last * (1 + 1e-9))]
        edges = np.union1d(np.linspace(0, last * (1 + 1e-6), _CELLS + 1), cuts)
        middles = (edges[1:] + edges[:-1]) / 2
        radii = np.diff(edges) / 2
        self._cell = np.searchsorted(edges[1:-1], points.elapsed)
        self._place = (points.elapsed - middles[self._cell]) / radii[self._cell]
        # At a cut the function may jump, and only it knows to which side the cut belongs.
        self._on_edge = np.flatnonzero(np.abs(self._place) > 1 - 1e-7)
        nodes = (middles + radii * _NODES[:, None]).ravel()
        times = np.append(nodes, points.elapsed[self._on_edge])
        self._sample = Points(cohort, np.zeros(len(times), dtype=np.int64), times)
        self._n_nodes = len(nodes)

    def interpolate(self, function: Callable[[Points], Floats]) -> Floats | None:
        """The function at the points, unless polynomials do not match it to rounding."""
        sampled = function(self._sample)
        series = _TO_CHEBYSHEV @ sampled[: self._n_nodes].reshape(_ORDER, -1)
        needed = np.abs(series).max(axis=1) > _NEGLIGIBLE * np.abs(sampled).max()
        if needed[-2:].any():
            return None
        count = np.flatnonzero(needed).max(initial=0) + 1
        coefficients = (_TO_POWERS[:count, :count] @ series[:count])[::-1]
        values = np.empty(len(self._cell))
        for start in range(0, len(values), _BLOCK):
            block = slice(start, start + _BLOCK)
            total = coefficients[0].take(self._cell[block], out=values[block], mode="clip")
            for row in coefficients[1:]:
                total *= self._place[block]
                total += row.take(self._cell[block], mode="clip")
        values[self._on_edge] = sampled[self._n_nodes :]
        return values
