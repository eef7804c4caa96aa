"""The time from each subject's landmark to their last horizon, in panels for quadrature."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from jointsurv.arrays import Floats, Ints, group_sums, owners
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort
from jointsurv.design.cuts import Cuts
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.predictor import find_cuts
from jointsurv.design.time_rule import Nodes, TimeRule, legendre

# The longest panel, as a share of the span.
_LONGEST = 0.2


@cache
def partial_integrals(size: int) -> Floats:
    """Row j integrates up to node j the polynomial through a panel's weighted values."""
    nodes, weights = legendre(size)
    degrees = np.arange(1, size + 1)
    to_coefficients = np.linalg.inv(np.vander(nodes, increasing=True))
    return np.asarray((nodes[:, None] ** degrees / degrees) @ to_coefficients / weights)


@dataclass(frozen=True)
class Panels:
    """Subject i owns offsets[i] up to offsets[i + 1]. The hazards are smooth on each panel.

    `starts` and `widths` measure time as the rule does, by a root of its share of the span.
    """

    rule: TimeRule
    n_horizons: int
    offsets: Ints
    starts: Floats
    widths: Floats
    cells: Ints  # For each panel, the first of its subject's horizons that it ends by.

    @classmethod
    def until(cls, horizons: Floats, layout: Layout, known: Cohort, rule: TimeRule) -> "Panels":
        """`horizons` has a sorted row for each subject, on the formulas' clock."""
        cuts = find_cuts(layout.hazards, known, horizons[:, -1] - known.origin)
        return cls.between(cuts, horizons, known, rule)

    @classmethod
    def between(cls, cuts: Cuts, horizons: Floats, known: Cohort, rule: TimeRule) -> "Panels":
        count, ends = len(known), horizons - known.origin
        last, everyone = ends[:, -1].copy(), np.arange(count)
        # Beyond the span, panels grow in proportion to time.
        doublings = np.arange(1, np.log2(max(last.max() / rule.span, 1)))
        cuts += Cuts.at(rule.span * 2**doublings)
        cuts += Cuts(np.empty(0), everyone.repeat(ends.shape[1]), ends.ravel())
        offsets, lower, upper = cuts.panels(count, everyone, known.end - known.origin, last)
        # Complex numbers sort by their real parts first, so this searches within each subject.
        cells = np.searchsorted(
            (everyone[:, None] + 1j * ends).ravel(), owners(offsets) + 1j * upper
        )
        starts, stops = ((bound / rule.span) ** (1 / rule.power) for bound in (lower, upper))
        widths = stops - starts
        lengths = np.clip((upper - lower) / rule.span, widths, 1)
        whole = cls(rule, ends.shape[1], offsets, starts, widths, cells % ends.shape[1])
        return whole.split(1 + (lengths / _LONGEST).astype(np.int64))

    def of(self, subjects: Ints) -> "Panels":
        offsets, rows = _marshal.take_groups(self.offsets, subjects)
        return Panels(
            self.rule,
            self.n_horizons,
            offsets,
            self.starts[rows],
            self.widths[rows],
            self.cells[rows],
        )

    def split(self, parts: Ints | int) -> "Panels":
        """Each panel in so many equal parts."""
        firsts = np.append(0, np.cumsum(np.broadcast_to(parts, len(self.starts))))
        panel = owners(firsts)
        widths = (self.widths / parts)[panel]
        starts = self.starts[panel] + widths * (np.arange(len(panel)) - firsts[panel])
        return Panels(
            self.rule, self.n_horizons, firsts[self.offsets], starts, widths, self.cells[panel]
        )

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Their starts and stops, as times since the origin."""
        span, power = self.rule.span, self.rule.power
        return span * self.starts**power, span * (self.starts + self.widths) ** power

    def nodes(self, known: Cohort, size: int) -> Nodes:
        """`size` Gauss-Legendre nodes on each panel."""
        unit_nodes, unit_weights = legendre(size)
        roots = (np.column_stack([self.starts, self.widths]) @ [np.ones(size), unit_nodes]).ravel()
        weights = np.einsum("p,n->pn", self.widths, self.rule.power * unit_weights).ravel()
        ratios = self.rule.span * roots ** (self.rule.power - 1)
        offsets = self.offsets * size
        return Nodes(offsets, Points(known, owners(offsets), ratios * roots), ratios * weights)

    def accumulate(self, values: Floats) -> Floats:
        """Sums of panels' values up to each horizon: subjects by horizons by columns."""
        count = len(self.offsets) - 1
        cells = self.cells * count + owners(self.offsets)
        sums = np.array([group_sums(cells, column, count * self.n_horizons) for column in values.T])
        return np.cumsum(sums.reshape(-1, self.n_horizons, count), axis=1).T
