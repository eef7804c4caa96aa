"""The sums over subjects that a scan needs of a group of candidates."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, Numbers, group_sums
from jointsurv.data import _marshal
from jointsurv.scans.saddlepoint import Histograms, bin_of

# Tiles of subjects by candidates are small enough to stay in a core's own cache.
_TILE_VALUES = 2**16
_VALUE_BINS = 48
_TALLY_WIDTH = 64

# The first of the summands. Each of the rest is multiplied by a candidate's values.
COUNT, WEIGHT, EXPOSURE, INFORMATION, LINEAR = range(5)


def parts(count: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


@dataclass(frozen=True)
class Summands:
    """What each subject adds to the sums."""

    rows: Floats  # A row for each row of the candidates.
    absent: Floats  # The total for subjects who have no row. They count as missing.
    centred: bool  # Whether to take each candidate's mean off.

    @cached_property
    def totals(self) -> Floats:
        return np.asarray(self.rows.sum(axis=0))


class Group(ABC):
    """Sums of the values, with missing ones at the mean, and less any centre. By candidate."""

    missing: Floats  # How many subjects have no value.
    plain_means: Floats
    means: Floats  # With the subjects' weights.
    is_constant: Mask
    linear: Floats  # Summands from LINEAR on, by candidates.
    information: Floats  # Of the squares, as is the next.
    exposure: Floats
    fourths: Floats  # Fourth powers times exposure.

    def __init__(self, block: Numbers, summands: Summands) -> None:
        self._block = block
        self._summands = summands

    @property
    def _centres(self) -> Floats:
        return self.means * self._summands.centred

    @abstractmethod
    def _floats(self, part: Numbers) -> Floats:
        """A copy of part of the block, with NaN where missing."""

    def values(self, columns: slice = slice(None)) -> Floats:
        """Rows by candidates. The last row is for subjects who have none."""
        values = self._floats(self._block[:, columns])
        values = np.pad(values, [(0, 1), (0, 0)], constant_values=np.nan)
        return np.where(np.isnan(values), self.means[columns], values) - self._centres[columns]

    @abstractmethod
    def histograms(self, chosen: Ints) -> Histograms: ...


class Calls(Group):
    """Allele counts, which take only four values. One tally of each gives every sum."""

    def __init__(self, block: Numbers, summands: Summands) -> None:
        super().__init__(block, summands)
        # Candidates by (0, 1, 2, missing) by summands.
        tallies = np.concatenate(
            [
                _marshal.tally_calls(np.ascontiguousarray(block[:, part].T), summands.rows)
                for part in parts(block.shape[1], _TALLY_WIDTH)
            ]
        )
        tallies[:, 3] += summands.absent
        self.missing = tallies[:, 3, COUNT]
        called = tallies[:, :3, :EXPOSURE].T
        self.plain_means, self.means = np.nan_to_num(np.arange(3) @ called / called.sum(axis=1))
        self.is_constant = np.count_nonzero(tallies[:, :3, COUNT], axis=1) == 1
        levels = np.column_stack([np.tile(np.arange(3), (len(tallies), 1)), self.means])
        self._levels = levels - self._centres[:, None]
        self._exposures = tallies[..., EXPOSURE]
        self.linear = np.einsum("kv,kvs->sk", self._levels, tallies[..., LINEAR:])
        self.information = (self._levels**2 * tallies[..., INFORMATION]).sum(axis=1)
        self.exposure = (self._levels**2 * self._exposures).sum(axis=1)
        self.fourths = (self._levels**4 * self._exposures).sum(axis=1)

    def _floats(self, part: Numbers) -> Floats:
        return np.where(part < 0, np.nan, part)

    def histograms(self, chosen: Ints) -> Histograms:
        exposures = self._exposures[chosen]
        is_held = exposures > 0
        return Histograms(np.nonzero(is_held)[0], self._levels[chosen][is_held], exposures[is_held])


class Measures(Group):
    """Any numbers, in two passes."""

    def __init__(self, block: Numbers, summands: Summands) -> None:
        super().__init__(block, summands)
        self._find_means()
        self._find_sums()
        if summands.centred:  # All that is left of a constant is the rounding of its mean.
            most = summands.totals[EXPOSURE] * (1e-11 * self.means) ** 2
            self.is_constant = self.exposure <= most
        else:
            self.is_constant = np.fmin.reduce(block) == np.fmax.reduce(block)

    def _floats(self, part: Numbers) -> Floats:
        return part.astype(float)

    def _tiles(self) -> Iterator[tuple[Floats, Floats]]:
        """Some rows of the summands, and of the candidates."""
        for rows in parts(len(self._block), max(64, _TILE_VALUES // self._block.shape[1])):
            yield self._summands.rows[rows], self._floats(self._block[rows])

    def _find_means(self) -> None:
        totals, gaps = np.zeros((2, EXPOSURE, self._block.shape[1]))
        for summands, tile in self._tiles():
            if np.isnan(part := summands[:, :EXPOSURE].T @ tile).any():
                is_missing = np.isnan(tile)
                gaps += summands[:, :EXPOSURE].T @ is_missing
                np.copyto(tile, 0, where=is_missing)
                part = summands[:, :EXPOSURE].T @ tile
            totals += part
        self._has_gaps = gaps.any()
        self.missing = gaps[COUNT] + self._summands.absent[COUNT]
        known = self._summands.totals[:EXPOSURE, None] - gaps
        self.plain_means, self.means = totals / np.where(known[COUNT], known, 1)

    def _find_sums(self) -> None:
        absent = self._summands.absent
        filled = self.means - self._centres
        self.linear = np.outer(absent[LINEAR:], filled)
        squares = np.outer(absent[EXPOSURE:LINEAR], filled**2)
        self.fourths = absent[EXPOSURE] * filled**4
        for summands, tile in self._tiles():
            if self._has_gaps:
                np.copyto(tile, self.means, where=np.isnan(tile))
            tile -= self._centres
            self.linear += summands[:, LINEAR:].T @ tile
            squares += summands[:, EXPOSURE:LINEAR].T @ np.square(tile, out=tile)
            self.fourths += summands[:, EXPOSURE] @ np.square(tile, out=tile)
        self.exposure, self.information = squares

    def histograms(self, chosen: Ints) -> Histograms:
        exposures = np.append(self._summands.rows[:, EXPOSURE], self._summands.absent[EXPOSURE])
        totals = np.zeros((2, len(chosen), _VALUE_BINS))
        for row, k in enumerate(chosen.tolist()):
            values = self.values(slice(k, k + 1))[:, 0]
            bins = bin_of(values, _VALUE_BINS)
            totals[0, row] = group_sums(bins, exposures, _VALUE_BINS)
            totals[1, row] = group_sums(bins, exposures * values, _VALUE_BINS)
        is_held = totals[0] > 0
        exposures, sums = totals[:, is_held]
        return Histograms(np.nonzero(is_held)[0], sums / exposures, exposures)
