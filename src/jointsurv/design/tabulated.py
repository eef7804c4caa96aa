"""A costly function of time alone, computed at a few times and interpolated at many."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.cuts import cuts_of
from jointsurv.design.points import Points
from jointsurv.errors import DataError

# With fewer points than this, a table costs more than it saves.
FEWEST_POINTS = 1000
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


@dataclass(frozen=True)
class _Domain:
    """Expressions of time alone, from the origin to a round time after it, which shards share."""

    texts: tuple[str, ...]
    origin: float
    reach: float
    anyone: Cohort = field(compare=False)  # Of one subject.

    def points(self, elapsed: Floats) -> Points:
        return Points(self.anyone, np.zeros(len(elapsed), dtype=np.int64), elapsed)


@lru_cache(maxsize=64)
def _edges(domain: _Domain) -> Floats:
    """Of cells that no cut crosses."""
    cuts = cuts_of(domain.anyone, domain.texts, np.array([domain.reach])).common
    inside = cuts[(cuts > 0) & (cuts < domain.reach)]
    return np.union1d(np.linspace(0, domain.reach, _CELLS + 1), inside)


@lru_cache(maxsize=256)
def _polynomials(domain: _Domain, function: Callable[[Points], Floats]) -> Floats | None:
    """Coefficients from the highest power, by cells, if they match the function to rounding."""
    try:
        edges = _edges(domain)
        nodes = edges[:-1] + np.diff(edges) * (1 + _NODES[:, None]) / 2
        sampled = function(domain.points(nodes.ravel()))
    except DataError:  # The domain may reach past the last time at which the function is defined.
        return None
    series = _TO_CHEBYSHEV @ sampled.reshape(nodes.shape)
    needed = np.abs(series).max(axis=1) > _NEGLIGIBLE * np.abs(sampled).max()
    if needed[-2:].any():
        return None
    count = np.flatnonzero(needed).max(initial=0) + 1
    return np.asarray(_TO_POWERS[:count, :count] @ series[:count], dtype=float)[::-1]


def _domain(points: Points, texts: tuple[str, ...]) -> _Domain:
    reach = 2 ** (np.floor(4 * np.log2(points.elapsed.max() or 1) + 1) / 4)
    anyone = points.cohort.of(np.zeros(1, dtype=np.int64))
    return _Domain(texts, points.cohort.origin, float(reach), anyone)


def _located(elapsed: Floats, edges: Floats) -> tuple[Ints, Floats, Ints]:
    """Each time's cell, its place there from -1 to 1, and the times that are on an edge."""
    cell = np.searchsorted(edges[1:-1], elapsed)
    place = (elapsed - edges[cell]) * (2 / np.diff(edges))[cell] - 1
    return cell, place, np.flatnonzero(np.abs(place) > 1 - 1e-9)


def tabulated(
    function: Callable[[Points], Floats], texts: tuple[str, ...], points: Points
) -> Floats:
    """A function at many points. It reads only the texts, and equal functions give equal values."""
    domain = points.remember((_Domain, texts), lambda: _domain(points, texts))
    coefficients = _polynomials(domain, function)
    if coefficients is None:
        return function(points)
    cell, place, on_edge = points.remember(domain, lambda: _located(points.elapsed, _edges(domain)))
    values = np.empty(len(points))
    for start in range(0, len(values), _BLOCK):
        block = slice(start, start + _BLOCK)
        total = coefficients[0].take(cell[block], out=values[block], mode="clip")
        for row in coefficients[1:]:
            total *= place[block]
            total += row.take(cell[block], mode="clip")
    if len(on_edge):  # The function may jump there, and only it knows which side counts.
        values[on_edge] = function(domain.points(points.elapsed[on_edge]))
    return values
