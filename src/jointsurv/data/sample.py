"""Exact sums and quantiles of values that are spread over shards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.hashing import groups_of
from jointsurv.data.shards import Shards

_BINS = 4096

Weighted = tuple[Floats, Floats]


def _extent(piece: Weighted) -> tuple[float, float, float]:
    values, weights = piece
    return values.min(initial=np.inf), values.max(initial=-np.inf), weights.sum()


def _bins(values: Floats, low: float, high: float) -> Ints:
    return ((values - low) * ((_BINS - 1) / (high - low or 1))).astype(np.int64)


def _histogram(piece: Weighted, low: float, high: float) -> Any:
    return np.bincount(_bins(piece[0], low, high), piece[1], _BINS)


def _within(piece: Weighted, low: float, high: float, wanted: Any) -> Weighted:
    inside = wanted[_bins(piece[0], low, high)]
    values, place = np.unique(piece[0][inside], return_inverse=True)
    return values, np.bincount(place, piece[1][inside]).astype(float)


def _total(piece: Weighted, function: Callable[[Floats], Any]) -> Any:
    return (function(piece[0]) * piece[1]).sum(axis=-1)


def _distinct_by_group(piece: Weighted, count: int) -> list[Floats]:
    values = np.unique(piece[0])
    groups = groups_of(values, count)
    return [values[groups == group] for group in range(count)]


def _each_once(parts: list[Floats]) -> Weighted:
    values = np.unique(np.concatenate(parts))
    return values, np.ones(len(values))


@dataclass(frozen=True)
class ShardedSample:
    """The weighted values that `read` finds in each shard. They are read when first needed."""

    shards: Shards[Any]
    read: Callable[[Any], Weighted]

    @cached_property
    def _pieces(self) -> Shards[Weighted]:
        return self.shards.derive(self.read)

    @cached_property
    def extent(self) -> tuple[float, float, float]:
        """The least value, the greatest, and the total weight."""
        lows, highs, weights = zip(*self._pieces.map(_extent), strict=True)
        return min(lows), max(highs), sum(weights)

    def total(self, function: Callable[[Floats], Any]) -> Any:
        return sum(self._pieces.map(_total, function))

    def distinct(self) -> "ShardedSample":
        return ShardedSample(self._pieces.regroup(_distinct_by_group), _each_once)

    def _at_ranks(self, ranks: Floats) -> Floats:
        """For each rank, the least value with that much weight at or below it.

        A histogram finds the few bins that matter, so only their values are gathered.
        """
        low, high, total = self.extent
        ranks = np.clip(ranks, total * 1e-12, total) - total * 1e-13
        histogram = np.sum(self._pieces.map(_histogram, low, high), axis=0)
        wanted = np.zeros(_BINS, dtype=bool)
        wanted[np.minimum(np.searchsorted(np.cumsum(histogram), ranks), _BINS - 1)] = True
        values, weights = np.concatenate(self._pieces.map(_within, low, high, wanted), axis=1)
        order = np.argsort(values)
        skipped = np.cumsum(np.where(wanted, 0, histogram))[_bins(values[order], low, high)]
        places = np.searchsorted(np.cumsum(weights[order]) + skipped, ranks)
        return np.asarray(values[order[np.minimum(places, len(order) - 1)]])

    def observed_quantiles(self, probabilities: Floats) -> Floats:
        """Quantiles that are themselves values. Repeating a value is the same as weighting it."""
        return self._at_ranks(probabilities * self.extent[2])

    def quantiles(self, probabilities: Floats) -> Floats:
        """NumPy's default quantiles, for weights of 1."""
        whole, part = np.divmod(probabilities * (self.extent[2] - 1), 1)
        below, above = self._at_ranks(np.concatenate([whole + 1, whole + 2])).reshape(2, -1)
        return np.asarray(below + part * (above - below))
