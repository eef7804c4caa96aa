"""The times at which design columns jump or bend, so that no quadrature panel spans one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints, offsets_of, owners
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort
from jointsurv.data.tables import comparable
from jointsurv.design.points import Points
from jointsurv.spec import expressions


@dataclass(frozen=True)
class Cuts:
    """Times since the origin: some for everyone, and some for one subject each."""

    common: Floats
    subject: Ints
    own: Floats

    @classmethod
    def at(cls, times: Iterable[float]) -> "Cuts":
        return cls(np.array(list(times), dtype=float), np.empty(0, dtype=np.int64), np.empty(0))

    def __add__(self, other: "Cuts") -> "Cuts":
        subject, own = np.append(self.subject, other.subject), np.append(self.own, other.own)
        return Cuts(np.union1d(self.common, other.common), subject, own)

    def delayed(self, delay: float) -> "Cuts":
        return Cuts(np.append(0, self.common) + delay, self.subject, self.own + delay)

    def panels(
        self, count: int, subject: Ints, lower: Floats, upper: Floats
    ) -> tuple[Ints, Floats, Floats]:
        """Each range (lower, upper] of a subject among `count`, cut up: offsets, starts, stops."""
        order = np.lexsort((self.own, self.subject))
        offsets, rows = _marshal.take_groups(offsets_of(self.subject, count), subject)
        return _marshal.cut_ranges(
            lower, upper, np.sort(self.common), offsets, self.own[order][rows]
        )


def _steps(cohort: Cohort, name: str) -> Cuts:
    rows = cohort.periods if name in cohort.periods.covariates else cohort.visits
    values, subject = comparable(rows.covariates[name]), rows.subject
    changed = np.flatnonzero((values[1:] != values[:-1]) & (subject[1:] == subject[:-1])) + 1
    return Cuts(np.empty(0), subject[changed], rows.time[changed] - cohort.origin)


def _crossings(cohort: Cohort, expression: str, levels: Floats, upper: Floats) -> Cuts:
    """Where an expression crosses any of the sorted levels before each subject's `upper`."""
    shared = expressions.variables(expression) == (cohort.time_name,)
    ends = upper.max(keepdims=True, initial=0) if shared else upper
    grid = ends[:, None] * np.linspace(1e-12, 1, 257 if shared else 5)

    def value(subject: Ints, elapsed: Floats) -> Floats:
        return np.asarray(Points(cohort, subject, elapsed).value(expression))

    everyone = np.repeat(np.arange(len(ends)), grid.shape[1])
    heights = value(everyone, grid.ravel()).reshape(grid.shape)
    ranks = np.searchsorted(levels, heights)
    counts = np.abs(np.diff(ranks)).ravel()
    offsets = np.append(0, np.cumsum(counts))
    cell = owners(offsets)
    subject, k = np.divmod(cell, grid.shape[1] - 1)
    lowest = np.minimum(ranks[subject, k], ranks[subject, k + 1])
    level = levels[lowest + np.arange(len(cell)) - offsets[cell]]
    low, high = grid[subject, k], grid[subject, k + 1]
    first, last = heights[subject, k], heights[subject, k + 1]
    with np.errstate(invalid="ignore"):
        root = low + (high - low) * np.nan_to_num((level - first) / (last - first), nan=0.5)
    # Most expressions are linear in time, and are solved already.
    if not np.all(np.abs(value(subject, root) - level) <= 1e-12 * np.abs(last - first)):
        for _ in range(45):
            root = (low + high) / 2
            early = (value(subject, root) > level) == (first > level)
            low, high = np.where(early, root, low), np.where(early, high, root)
    return Cuts.at(root) if shared else Cuts(np.empty(0), subject, root)


def cuts_of(cohort: Cohort, texts: Iterable[str], upper: Floats) -> Cuts:
    """The cuts of some expressions, up to each subject's time since the origin."""
    cuts, levels, names = Cuts.at([]), defaultdict(set), set[str]()
    for text in texts:
        names.update(expressions.variables(text))
        for expression, level in expressions.switches(text, cohort.time_name):
            levels[expression].add(level)
    for name in sorted(names & cohort.changing - {cohort.time_name}):
        cuts += _steps(cohort, name)
    for expression, found in levels.items():
        cuts += _crossings(cohort, expression, np.array(sorted(found)), upper)
    return cuts
