"""The sums over subjects that a scan needs, in two passes over a group of candidates."""

from collections.abc import Iterator

import numpy as np

from jointsurv.arrays import Floats, Numbers

# Tiles of subjects by candidates are small enough to stay in a core's own cache.
GROUP_WIDTH, _TILE_VALUES = 128, 2**16


class Group:
    """Subjects by candidates, read as `values`: missing ones at the mean, and less any centre."""

    def __init__(self, block: Numbers, weights: Floats, centred: bool) -> None:
        self._block, width = block, block.shape[1]
        self.missing = np.zeros(width, dtype=np.int64)
        total, absent = np.zeros(width), np.zeros(width)
        for rows, tile in self._tiles():
            if np.isnan(part := weights[rows] @ tile).any():
                gaps = np.flatnonzero(np.isnan(tile).ravel("K"))
                at = np.unravel_index(gaps, tile.shape, "C" if tile.flags.c_contiguous else "F")
                self.missing += np.bincount(at[1], minlength=width)
                absent += np.bincount(at[1], weights[rows][at[0]], width)
                tile[at] = 0
                part = weights[rows] @ tile
            total += part
        self.empty = self.missing == len(block)
        self.means = total / np.where(self.empty, 1, weights.sum() - absent)
        self._centres = self.means * centred

    def _tiles(self) -> Iterator[tuple[slice, Floats]]:
        height = _TILE_VALUES // self._block.shape[1]
        for first in range(0, len(self._block), height):
            rows = slice(first, first + height)
            yield rows, self._block[rows].astype(float)

    def _settled(self, copy: Floats, columns: slice = slice(None)) -> Floats:
        if self.missing[columns].any():
            np.copyto(copy, self.means[columns], where=np.isnan(copy))
        copy -= self._centres[columns]
        return copy

    def values(self, columns: slice = slice(None)) -> Floats:
        return self._settled(self._block[:, columns].astype(float), columns)

    def sums(self, linear: Floats, square: Floats) -> tuple[Floats, Floats, Floats]:
        """linear @ values, square @ values**2 and square[0] @ values**4."""
        width = len(self.means)
        firsts, seconds = np.zeros((len(linear), width)), np.zeros((len(square), width))
        fourths = np.zeros(width)
        for rows, tile in self._tiles():
            firsts += linear[:, rows] @ self._settled(tile)
            np.square(tile, out=tile)
            for total, row in zip(seconds, square, strict=True):  # Faster than so thin a product.
                total += row[rows] @ tile
            fourths += square[0, rows] @ np.square(tile, out=tile)
        return firsts, seconds, fourths
