"""The reference's outer rule: the trapezoid rule, on a lattice that is refined until it agrees."""

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from scipy.special import logsumexp

from jointsurv.arrays import Floats

Point = tuple[float, ...]


def _flooded(
    log_f: Callable[[Point], float], start: Point, step: float, depth: float
) -> set[Point]:
    """The points that can be reached, highest first, without going `depth` below the highest."""
    seen = {start}
    edge = {start}
    while edge and log_f(point := max(edge, key=log_f)) > max(map(log_f, seen)) - depth:
        moves = step * np.array(list(product((-1, 0, 1), repeat=len(start))))
        around = set(map(tuple, (point + moves).tolist()))
        edge = (edge | around - seen) - {point}
        seen |= around
    return seen


def lattice(log_f: Callable[[Floats], float], size: int, tolerance: float) -> tuple[Floats, float]:
    """Points by axes, and their common log weight, for the integral of f over `size` dimensions."""
    at = cache(lambda point: log_f(np.array(point)))
    peak: Point = (0.0,) * size
    step = 2.0
    before = np.inf
    while True:
        points = sorted(_flooded(at, peak, step, 4 - np.log(tolerance)))
        log_weight = size * np.log(step)
        total = logsumexp(list(map(at, points))) + log_weight
        # Halving the step at least squares the error.
        if not 10 * (total - before) ** 2 > tolerance:
            return np.array(points), log_weight
        peak = max(points, key=at)
        before = total
        step /= 2
