"""The times at which design columns jump or bend, so that no quadrature panel spans one."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints, offsets_of, owners
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.data.tables import comparable
from jointsurv.design.points import Points
from jointsurv.spec import expressions, limits
from jointsurv.spec.smoothness import Shape, Switch, shape, switches

_HALVINGS = 50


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
        common = np.union1d(self.common, other.common)
        return Cuts(common, np.append(self.subject, other.subject), np.append(self.own, other.own))

    def delayed(self, delay: float) -> "Cuts":
        return Cuts(np.append(0, self.common) + delay, self.subject, self.own + delay)

    def panels(
        self, count: int, subject: Ints, lower: Floats, upper: Floats
    ) -> tuple[Ints, Floats, Floats]:
        """Each range (lower, upper] of a subject among `count`, cut up: offsets, starts, stops."""
        offsets, own = np.zeros(len(subject) + 1, dtype=np.int64), self.own
        if len(own):
            offsets, rows = _marshal.take_groups(offsets_of(self.subject, count), subject)
            own = own[np.lexsort((own, self.subject))][rows]
        return _marshal.cut_ranges(lower, upper, np.sort(self.common), offsets, own)


def _steps(cohort: Cohort, name: str) -> Cuts:
    rows = cohort.periods if name in cohort.periods.covariates else cohort.visits
    values = comparable(rows.covariates[name])
    subject = rows.subject
    changed = np.flatnonzero((values[1:] != values[:-1]) & (subject[1:] == subject[:-1])) + 1
    return Cuts(np.empty(0), subject[changed], rows.time[changed] - cohort.origin)


def _levels_crossed(switch: Switch, first: Floats, last: Floats) -> tuple[Ints, Floats]:
    """Each level that lies between a pair of heights, and which pair that is."""
    heights = np.sort([first, last], axis=0)
    heights[:, np.isnan(heights[1])] = 0
    if switch.period:
        below = np.ceil((heights - switch.levels[0]) / switch.period)
    else:
        below = np.searchsorted(switch.levels, heights)
    counts = below[1] - below[0]
    most = np.nan_to_num(counts, nan=np.inf).max(initial=0)
    limits.require(most, limits.STEPS_IN_TIME, f"steps or turns of {switch.expression} in time")
    offsets = np.append(0, np.cumsum(counts, dtype=np.int64))
    pair = owners(offsets)
    rank = below[0, pair] + np.arange(len(pair)) - offsets[pair]
    if switch.period:
        return pair, switch.levels[0] + rank * switch.period
    return pair, np.array(switch.levels)[rank]


class _Search:
    """For cuts up to each subject's `upper`, a time since the origin."""

    def __init__(self, cohort: Cohort, upper: Floats) -> None:
        self.cohort = cohort
        self.upper = upper
        self._crossings: dict[Switch, Cuts] = {}

    def cuts(self, texts: Collection[str], monotone: bool = False) -> Cuts:
        time = self.cohort.time_name
        names = {name for text in texts for name in expressions.variables(text)}
        cuts = Cuts.at([])
        for name in sorted(names & self.cohort.changing - {time}):
            cuts += _steps(self.cohort, name)
        for switch in dict.fromkeys(s for text in texts for s in switches(text, time, monotone)):
            if switch not in self._crossings:
                self._crossings[switch] = self._solve(switch)
            cuts += self._crossings[switch]
        return cuts

    def _stretches(self, expression: str, upper: Floats, parts: int) -> tuple[Ints, Floats, Floats]:
        """Those between the expression's own cuts, each in equal parts: subjects, starts, stops."""
        everyone = np.arange(len(upper))
        cuts = self.cuts([expression], monotone=True)
        offsets, starts, stops = cuts.panels(len(upper), everyone, np.zeros(len(upper)), upper)
        subject = owners(offsets)
        # At a cut itself, rounding would decide which side's value is seen.
        margin = 1e-11 * upper[subject] + 1e-14 * abs(self.cohort.origin)
        wide = stops - starts > 2 * margin
        grid = np.linspace((starts + margin)[wide], (stops - margin)[wide], parts + 1, axis=1)
        return np.repeat(subject[wide], parts), grid[:, :-1].ravel(), grid[:, 1:].ravel()

    def _solve(self, switch: Switch) -> Cuts:
        def height(subject: Ints, elapsed: Floats) -> Floats:
            return np.asarray(Points(self.cohort, subject, elapsed).value(switch.expression))

        shared = expressions.variables(switch.expression) == (self.cohort.time_name,)
        upper = self.upper.max(keepdims=True, initial=0) if shared else self.upper
        form = shape(switch.expression, self.cohort.time_name)
        # A jump on an unknown shape is refused. A kink that the grid misses only costs nodes.
        parts = 1 if form != Shape.UNKNOWN else 256 if shared else 8
        subject, low, high = self._stretches(switch.expression, upper, parts)
        first, last = height(subject, low), height(subject, high)
        pair, level = _levels_crossed(switch, first, last)
        subject = subject[pair]
        low, high, first, last = (ends[pair] for ends in (low, high, first, last))
        if form == Shape.LINEAR:
            root = low + (high - low) * (level - first) / (last - first)
        else:
            for _ in range(_HALVINGS):
                root = (low + high) / 2
                early = (height(subject, root) > level) == (first > level)
                low = np.where(early, root, low)
                high = np.where(early, high, root)
        return Cuts.at(root) if shared else Cuts(np.empty(0), subject, root)


def cuts_of(cohort: Cohort, texts: Iterable[str], upper: Floats) -> Cuts:
    """The cuts of some expressions, up to each subject's time since the origin."""
    return _Search(cohort, upper).cuts(list(texts))


def smooth_panels(
    cohort: Cohort, spells: Spells, of_formulas: Cuts, of_baselines: Cuts
) -> tuple[Ints, Floats, Floats]:
    """The spells cut up: each panel's spell, and its ends on the baselines' clock."""
    lower, upper = spells.start - cohort.origin, spells.stop - cohort.origin
    cuts = of_formulas + of_baselines if spells.zero is None else of_formulas
    offsets, starts, stops = cuts.panels(len(cohort), spells.subject, lower, upper)
    spell = owners(offsets)
    if spells.zero is None:
        return spell, starts, stops
    zero = spells.zero[spell] - cohort.origin
    offsets, starts, stops = of_baselines.panels(1, 0 * spell, starts - zero, stops - zero)
    return spell[owners(offsets)], starts, stops
