"""Baselines whose clocks reset, integrated over cells of time for everyone who may be at risk.

Such a hazard is a baseline, which reads a duration, times a function of time and the random
effects. The kernel has the whole hazard at one duration for each cell. These are the factors that
turn it into the cell's cumulative hazard for each time of entry. See `kernel.Flow`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data import _marshal
from jointsurv.design.process import Process
from jointsurv.design.time_rule import Nodes, legendre

# Times of arrival within a cell, as shares of it back from its end. They crowd there, where a
# baseline may be singular, and where alone anyone remains after short stays.
_ROOTS, _ROOT_WEIGHTS = legendre(5)
_ARRIVALS = _ROOTS**3
ARRIVAL_WEIGHTS = 3 * _ROOTS**2 * _ROOT_WEIGHTS
_COHORTS = legendre(2)[0][::-1]  # The same, for the two cohorts that stand for them later.
_OWN = np.append(_COHORTS, _ARRIVALS)
# A cumulative baseline is tabulated at so many durations to a doubling, from this far below a span.
_TO_A_DOUBLING = 256
_DOUBLINGS = 24
_LARGEST_LOG = 200
_LARGEST_FACTOR = 1e35

# A cumulative baseline at places on its grid, for each one's pattern of strata.
Cumulative = Callable[[tuple[Ints, Floats], Ints | int], Floats]


def row_counts(cells: Ints) -> Ints:
    """In the kernel's table, for subjects with so many cells."""
    return cells * (cells + 2 + len(_ARRIVALS))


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
        return np.append(0, np.cumsum(3 + 2 * self.rank + len(_ARRIVALS)))

    @cached_property
    def own_rows(self) -> Ints:
        """Those of each cell's own entrants: `_OWN` by cells."""
        return self.rows[1:] + np.arange(-len(_OWN), 0)[:, None]

    @cached_property
    def since_entry(self) -> Floats:
        """By row: how long its people have been in the state as its cell ends. The first has 0."""
        widths = self.stops - self.starts
        entries = (self.stops[:, None] - _COHORTS * widths[:, None]).ravel()
        first = 2 * self.offsets[self.subject] - self.rows[:-1] - 1
        place = np.arange(self.rows[-1]) + self.by_row(first)
        found = self.by_row(self.stops) - entries.take(place, mode="clip")
        found[self.rows[:-1]] = 0
        found[self.own_rows] = _OWN[:, None] * widths
        return np.asarray(found)

    @cached_property
    def earlier_rows(self) -> Ints:
        """By row: the same cohort's in the cell before, or else one where `since_entry` is 0."""
        found = np.arange(self.rows[-1]) - self.by_row(1 + 2 * self.rank + len(_ARRIVALS))
        found[self.rows[:-1]] = found[self.own_rows] = 0
        return np.asarray(found)

    def by_row(self, values: Any) -> Any:
        return np.repeat(values, np.diff(self.rows))


class _Grid:
    """Durations at which a cumulative baseline is tabulated. Adding longer ones moves none."""

    def __init__(self, span: float, longest: float, knots: tuple[float, ...]) -> None:
        self._first = span / 2**_DOUBLINGS
        self._knots = np.sort(knots)
        count = _TO_A_DOUBLING * (np.log2(max(longest, span) / self._first) + 1)
        steps = self._first * 2 ** (np.arange(count) / _TO_A_DOUBLING)
        self.durations = np.sort(np.concatenate([[0], steps, knots]))
        self.widths = np.diff(self.durations)

    def places(self, durations: Floats) -> tuple[Ints, Floats]:
        """The point before each, and how far past it that is."""
        doublings = np.log2(np.maximum(durations / self._first, 0.5))
        below = np.maximum(_TO_A_DOUBLING * doublings + 1, 0).astype(np.int64)
        if len(self._knots):
            below += np.searchsorted(self._knots, durations)
        return below, durations - self.durations[below]


class ResetBaseline:
    """One process's factors, ready for any parameters.

    `cells` are by path, and `shared` are the subjects', of which `source` names each one's.
    `nodes` has the kernel's row for each cell, and `zero` is when each path's clock began.
    """

    def __init__(
        self,
        process: Process,
        cells: Cells,
        shared: Cells,
        source: Ints,
        nodes: Nodes,
        zero: Floats,
        span: float,
    ) -> None:
        self._process = process
        self._cells = cells
        self._shared = shared
        self._source = source
        self._weights = nodes.weights
        self._basis_at_nodes = self._basis(nodes.points.clock)
        strata = nodes.points.matrix([stratum.regressors for stratum in process.strata])
        keys = np.pi ** np.linspace(0, 1, len(strata)) @ strata
        _, first, self._pattern = np.unique(keys, return_index=True, return_inverse=True)
        self._patterns = strata[:, first].T  # Distinct values of the strata's indicators.
        waited = np.array([cells.starts, cells.stops]) - zero[cells.subject]
        longest = max(waited.max(initial=0), shared.since_entry.max(initial=0))
        self._grid = grid = _Grid(span, longest, process.baseline.cuts)
        self._basis_on_grid = self._basis(grid.durations[:-1] + grid.widths / 2)
        self._waited = grid.places(waited)
        self._since_entry = grid.places(shared.since_entry)

    def _basis(self, durations: Floats) -> Floats:
        baseline = self._process.baseline
        ones = [np.ones(len(durations))] * baseline.has_intercept
        return np.array(ones + baseline.functions(durations))

    def _cumulative(self, coefficients: Floats) -> Cumulative:
        logs = np.clip(coefficients @ self._basis_on_grid, -_LARGEST_LOG, _LARGEST_LOG)
        hazards = np.exp(logs)
        for own, hazard in zip(coefficients, hazards, strict=True):
            if (exponent := self._process.baseline.exponent(own)) is not None:
                hazard[0] *= 2 ** (exponent - 1) / exponent
        totals = np.zeros_like(hazards)
        np.cumsum((hazards * self._grid.widths)[:, :-1], axis=1, out=totals[:, 1:])

        def cumulative(places: tuple[Ints, Floats], pattern: Ints | int) -> Floats:
            below = places[0] + pattern * hazards.shape[1]
            return np.asarray(totals.take(below) + places[1] * hazards.take(below))

        return cumulative

    def _increments(self, cumulative: Cumulative, pattern: Ints | int) -> Floats:
        """By the subjects' rows, if all of a subject's have one pattern."""
        shared = self._shared
        by_end = cumulative(self._since_entry, pattern)
        # A cell's two cohorts begin with the mean cumulative hazard of its times of arrival.
        own = by_end[shared.own_rows]
        scale = ARRIVAL_WEIGHTS @ own[2:] / np.maximum(own[:2].mean(axis=0), 1e-300)
        by_end[shared.own_rows[:2]] = own[:2] * scale
        return by_end - by_end[shared.earlier_rows]

    def _of_entrants(self, cumulative: Cumulative) -> Floats:
        shared = self._shared
        if len(self._patterns) <= 1:
            return self._increments(cumulative, 0)
        pattern = np.empty(len(shared.starts), dtype=np.int64)
        pattern[self._source] = self._pattern
        by_row = shared.by_row(pattern)
        if not np.diff(pattern)[shared.rank[1:] > 0].any():
            return self._increments(cumulative, by_row)
        found = np.zeros(len(by_row))
        for each in range(len(self._patterns)):
            np.copyto(found, self._increments(cumulative, each), where=by_row == each)
        return found

    def factors(self, parameters: Floats) -> Floats:
        """By row of the kernel's table. The parameters are one class's."""
        cells = self._cells
        by_stratum = np.array([parameters[where] for where in self._process.baselines])
        coefficients = self._patterns @ by_stratum
        cumulative = self._cumulative(coefficients)
        found = self._of_entrants(cumulative)
        if cells is not self._shared:
            found = found[_marshal.take_groups(self._shared.rows, self._source)[1]]
        found[cells.rows[:-1]] = np.diff(cumulative(self._waited, self._pattern), axis=0)[0]
        logs = np.einsum("cf,fc->c", coefficients[self._pattern], self._basis_at_nodes)
        found /= cells.by_row(self._weights * np.exp(np.clip(logs, -_LARGEST_LOG, _LARGEST_LOG)))
        return np.clip(found, 0, _LARGEST_FACTOR, out=found)


def steady_factors(cells: Cells) -> Floats:
    """For a hazard on the common clock, out of a state in which another's clock resets."""
    found = np.ones(cells.rows[-1])
    found[cells.own_rows] = _OWN[:, None]
    return found
