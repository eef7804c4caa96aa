"""The default: a smooth log hazard."""

from typing import ClassVar, Self

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.errors import DataError
from jointsurv.spec.baselines.base import Baseline, Events
from jointsurv.spec.transforms import natural_spline


class Spline(Baseline):
    """A natural cubic spline. `spline[j]` is the log hazard at knot j, less that at knot 0.

    Its outer knots lie among the events and it is linear beyond them, so no coefficient belongs
    to the time before the earliest entry or after a cause's last event. Before a late earliest
    entry its slope is that from its first knot to its last: the slope at one end is too uncertain
    to carry so far.
    """

    kind = "spline"
    takes_knots = True
    _PLACES = np.linspace(0.05, 0.95, 5)
    # The fewest events for each choice among those places.
    _CHOICES: ClassVar = {100: [0, 1, 2, 3, 4], 30: [0, 2, 4], 8: [0, 4], 0: []}

    @classmethod
    def placed(cls, knots: tuple[float, ...] | None, events: Events) -> Self:
        if knots and knots[-1] > 10 * events.span[1]:
            raise DataError("A spline's knots lie far past the last exit. Are they in its units?")
        if knots:
            first, last = events.quantiles(np.array([0.0, 1.0]))
            below = [end for end in (first, events.span[0]) if end < knots[0]]
            above = [end for end in (last, events.span[1]) if end > knots[-1]]
            return cls(tuple(float(knot) for knot in (*below[:1], *knots, *above[:1])))
        count = events.count if knots is None else 8
        chosen = next(places for fewest, places in cls._CHOICES.items() if count >= fewest)
        found = np.unique(events.shared_quantiles(cls._PLACES)[chosen])
        return cls(tuple(found.tolist()) if len(found) > 1 else ())

    @property
    def names(self) -> list[str]:
        return ["log_rate", *(f"spline[{j}]" for j in range(1, len(self.knots)))]

    def functions(self, elapsed: Floats) -> list[Floats]:
        if not self.knots:
            return []
        functions = list(natural_spline(self.knots)(np.maximum(elapsed, self._turn)).T[1:])
        if self._turn:
            functions[-1] += np.minimum(elapsed - self._turn, 0) / (self.knots[-1] - self.knots[0])
        return functions

    @property
    def _turn(self) -> float:
        is_late = len(self.knots) > 2 and self.first_entry > self.knots[0] / 4
        return self.first_entry if is_late else 0.0

    @property
    def cuts(self) -> tuple[float, ...]:
        return (self._turn, *self.knots)
