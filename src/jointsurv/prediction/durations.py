"""Baselines whose clocks reset, integrated over cells of time for everyone who may be at risk.

Such a hazard is a baseline, which reads a duration, times a function of time and the random
effects. The kernel has the whole hazard at one duration for each cell. These are the factors that
turn it into the cell's cumulative hazard for each time of entry. See `kernel.Flow`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jointsurv.arrays import Floats, Ints, owners
from jointsurv.design.process import Process
from jointsurv.design.time_rule import Nodes, legendre

# Times of arrival within a cell, as shares of it back from its end. They crowd there, where a
# baseline may be singular, and where alone anyone remains after short stays.
_ROOTS, _ROOT_WEIGHTS = legendre(5)
_ARRIVALS = _ROOTS**3
ARRIVAL_WEIGHTS = 3 * _ROOTS**2 * _ROOT_WEIGHTS
# A cumulative baseline is tabulated at so many durations to a doubling, from this far below a span.
_TO_A_DOUBLING = 256
_DOUBLINGS = 24
_LARGEST_LOG = 200
_LARGEST_FACTOR = 1e35


def row_counts(cells: Ints) -> Ints:
    """In the kernel's table, for subjects with so many cells."""
    return cells * (cells + 1) // 2 + cells * len(_ARRIVALS)


@dataclass(frozen=True)
class Cells:
    """Subject i owns offsets[i] up to offsets[i + 1]. Times are since the origin."""

    offsets: Ints
    starts: Floats
    stops: Floats

    @cached_property
    def subject(self) -> Ints:
        return owners(self.offsets)

    @cached_property
    def rank(self) -> Ints:
        """Each one's place among its subject's."""
        return np.arange(len(self.starts)) - self.offsets[self.subject]

    @cached_property
    def rows(self) -> Ints:
        """The offsets of each one's rows in the kernel's table."""
        return np.append(0, np.cumsum(1 + self.rank + len(_ARRIVALS)))

    @cached_property
    def row_cell(self) -> Ints:
        return owners(self.rows)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints, Ints]:
        """Each cell with each earlier one of its subject, and the pair's row."""
        offsets = np.append(0, np.cumsum(self.rank))
        cell = owners(offsets)
        place = np.arange(len(cell)) - offsets[cell]
        return (
            cell,
            (np.arange(len(self.rank)) - self.rank)[cell] + place,
            self.rows[cell] + 1 + place,
        )

    @cached_property
    def arrival_rows(self) -> Ints:
        """Arrivals by cells."""
        return self.rows[1:] - len(_ARRIVALS) + np.arange(len(_ARRIVALS))[:, None]

    @cached_property
    def since_arrival(self) -> Floats:
        """At each cell's end: arrivals by cells."""
        return _ARRIVALS[:, None] * (self.stops - self.starts)

    @cached_property
    def since_entry(self) -> Floats:
        """At each pair's end, for the two Gauss-Legendre nodes of its earlier cell."""
        cell, earlier, _ = self.pairs
        entries = self.starts + legendre(2)[0][:, None] * (self.stops - self.starts)
        return np.asarray(self.stops[cell] - entries[:, earlier])


class _Places:
    """Durations among a grid of them, from which values are interpolated."""

    def __init__(self, durations: Floats, grid: Floats) -> None:
        places = np.interp(durations, grid, np.arange(len(grid), dtype=float))
        self._below = places.astype(np.int64)
        self._share = places - self._below

    def read(self, table: Floats, first: Ints | int) -> Floats:
        """`first` is where each one's own values start in the table."""
        below = self._below + first
        return np.asarray(table[below] + self._share * np.diff(table)[below])


class ResetBaseline:
    """One process's factors, ready for any parameters."""

    def __init__(
        self, process: Process, cells: Cells, nodes: Nodes, zero: Floats, span: float
    ) -> None:
        """`nodes` has the kernel's row for each cell. `zero` is when each subject's clock began."""
        self._process = process
        self._cells = cells
        self._weights = nodes.weights
        self._basis_at_nodes = self._basis(nodes.points.clock)
        strata = nodes.points.matrix([stratum.regressors for stratum in process.strata])
        _, first, self._pattern = np.unique(
            np.pi ** np.linspace(0, 1, len(strata)) @ strata, return_index=True, return_inverse=True
        )
        self._patterns = strata[:, first].T  # Distinct values of the strata's indicators.
        waited = np.array([cells.starts, cells.stops]) - zero[cells.subject]
        longest = max(waited.max(initial=0), cells.since_entry.max(initial=0), span)
        steps = np.arange(-_DOUBLINGS, np.log2(longest / span) + 1, 1 / _TO_A_DOUBLING)
        self._grid = np.union1d(span * 2**steps, [0, *process.baseline.cuts])
        self._basis_on_grid = self._basis((self._grid[1:] + self._grid[:-1]) / 2)
        self._waited = _Places(waited, self._grid)
        self._since_entry = _Places(cells.since_entry, self._grid)
        self._since_arrival = _Places(cells.since_arrival, self._grid)

    def _basis(self, durations: Floats) -> Floats:
        baseline = self._process.baseline
        ones = [np.ones(len(durations))] * baseline.has_intercept
        return np.array(ones + baseline.functions(durations))

    def _cumulative(self, coefficients: Floats) -> Floats:
        """Patterns by the grid."""
        logs = np.clip(coefficients @ self._basis_on_grid, -_LARGEST_LOG, _LARGEST_LOG)
        steps = np.exp(logs) * np.diff(self._grid)
        for own, step in zip(coefficients, steps, strict=True):
            if (exponent := self._process.baseline.exponent(own)) is not None:
                step[0] *= 2 ** (exponent - 1) / exponent
        return np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0)])

    def _increments(self, cumulative: Floats, pattern: Ints) -> Floats:
        """By row, if each subject's cells have one pattern."""
        cells, table = self._cells, cumulative.ravel()
        cell, earlier, rows = cells.pairs
        first = pattern * cumulative.shape[1]
        found = np.empty(cells.rows[-1])
        found[cells.rows[:-1]] = np.diff(self._waited.read(table, first), axis=0)[0]
        found[cells.arrival_rows] = arrivals = self._since_arrival.read(table, first)
        by_end = self._since_entry.read(table, first[cell]).mean(axis=0)
        before = by_end[np.maximum(np.arange(len(cell)) - cells.rank[cell] + 1, 0)]
        is_next = cell == earlier + 1
        before[is_next] = (ARRIVAL_WEIGHTS @ arrivals)[earlier[is_next]]
        found[rows] = by_end - before
        return found

    def factors(self, parameters: Floats) -> Floats:
        """By row of the kernel's table. The parameters are one class's."""
        cells, pattern = self._cells, self._pattern
        by_stratum = np.array([parameters[where] for where in self._process.baselines])
        coefficients = self._patterns @ by_stratum
        cumulative = self._cumulative(coefficients)
        if np.diff(pattern)[cells.rank[1:] > 0].any():
            found = np.zeros(cells.rows[-1])
            for each in range(len(coefficients)):
                own = pattern[cells.row_cell] == each
                found[own] = self._increments(cumulative, np.full_like(pattern, each))[own]
        else:
            found = self._increments(cumulative, pattern)
        logs = np.einsum("cf,fc->c", coefficients[pattern], self._basis_at_nodes)
        in_kernel = self._weights * np.exp(np.clip(logs, -_LARGEST_LOG, _LARGEST_LOG))
        return np.asarray(np.clip(found / in_kernel[cells.row_cell], 0, _LARGEST_FACTOR))


def steady_factors(cells: Cells) -> Floats:
    """For a hazard on the common clock, out of a state in which another's clock resets."""
    found = np.ones(cells.rows[-1])
    found[cells.arrival_rows] = _ARRIVALS[:, None]
    return found
