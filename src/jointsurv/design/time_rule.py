"""Quadrature over time."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from jointsurv.arrays import Floats, Ints, offsets_of, owners
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.cuts import Cuts, smooth_panels
from jointsurv.design.points import Points

ORDERS = (3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 24, 30, 38, 48, 64, 96, 128)
_POWERS = (2, 3, 4, 6, 8, 12, 16, 24, 32)


@cache
def legendre(order: int) -> tuple[Floats, Floats]:
    """The Gauss-Legendre rule on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


@cache
def _tables(fewest: int, most: int) -> Floats:
    tables = np.zeros((2, most + 1, most))
    for order in range(fewest, most + 1):
        tables[:, order, :order] = legendre(order)
    return tables


@dataclass(frozen=True)
class Nodes:
    """Range i's integral is a sum over offsets[i] up to offsets[i + 1]."""

    offsets: Ints
    points: Points
    weights: Floats

    def integrate(self, values: Floats) -> Floats:
        return np.bincount(
            owners(self.offsets), self.weights * values, len(self.offsets) - 1
        ).astype(float)


@dataclass(frozen=True)
class TimeRule:
    """Gauss-Legendre panels: `order` nodes on one as long as `span`, fewer on shorter ones.

    Nodes lie evenly in the power-th root of time, which smooths s^(k - 1) at the origin. Unlike
    Gauss-Jacobi nodes they do not move with k, and their weights are always positive.
    """

    order: int
    power: int
    span: float

    @classmethod
    def suited(cls, order: int, exponent: float | None, span: float) -> "TimeRule":
        """The rule for a hazard like s^(exponent - 1), or a smooth one."""
        if exponent is None:
            return cls(order, 1, span)
        # This balances the error at the origin against that of stretching the smooth part.
        wanted = max(2.5, 0.9 * np.sqrt(order) + 0.3) / max(exponent, 1e-3)
        return cls(order, next((p for p in (1, *_POWERS) if p >= wanted), _POWERS[-1]), span)

    def nodes(
        self, cohort: Cohort, cuts: Cuts, lower: Floats, upper: Floats, subject: Ints | None = None
    ) -> Nodes:
        """Nodes on ranges of time since the origin: by default, one range for each subject."""
        subject = np.arange(len(cohort)) if subject is None else subject
        panels, starts, stops = cuts.panels(len(cohort), subject, lower, upper)
        rows, elapsed, weights = self.filled(starts, stops)
        offsets = rows[panels]
        return Nodes(
            offsets, Points(cohort, np.repeat(subject, np.diff(offsets)), elapsed), weights
        )

    def filled(self, starts: Floats, stops: Floats) -> tuple[Ints, Floats, Floats]:
        """Each smooth panel's nodes: their offsets, times and weights."""
        fewest = max(2, self.order // 4)
        nodes, weights = _tables(fewest, self.order)
        return _marshal.fill_panels(starts, stops, nodes, weights, self.power, self.span, fewest)

    def over(self, cohort: Cohort, spells: Spells, of_formulas: Cuts, of_baselines: Cuts) -> Nodes:
        """Nodes on the spells, with all of a subject's as one range."""
        spell, starts, stops = smooth_panels(cohort, spells, of_formulas, of_baselines)
        rows, clock, weights = self.filled(starts, stops)
        panels = spells.where(spell)
        points = Points.within(cohort, panels, np.diff(rows), clock)
        return Nodes(rows[offsets_of(panels.subject, len(cohort))], points, weights)
