"""A hazard that moves in steps."""

from typing import Self

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.spec.baselines.base import Baseline, Events


class Piecewise(Baseline):
    """Constant on intervals that are closed on the right."""

    kind = "piecewise"
    takes_knots = True
    has_intercept = False

    @classmethod
    def placed(cls, knots: tuple[float, ...] | None, events: Events) -> Self:
        if knots is not None:
            return cls(knots)
        pieces = int(np.clip(events.count // 15, 1, 5))
        found = np.unique(events.quantiles(np.arange(1, pieces + 1) / pieces))
        return cls(tuple(found[:-1].tolist()))

    @classmethod
    def needs_events(cls, knots: tuple[float, ...] | None) -> bool:
        return knots is None

    @property
    def names(self) -> list[str]:
        return [f"log_rate[{j}]" for j in range(len(self.knots) + 1)]

    def functions(self, elapsed: Floats) -> list[Floats]:
        # An event that single precision has put just past a knot is at it.
        piece = np.searchsorted(np.multiply(self.knots, 1 + 2.4e-7), elapsed)
        return [(piece == j).astype(float) for j in range(len(self.knots) + 1)]
