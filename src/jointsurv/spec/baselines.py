"""Baseline hazards. Each is log-linear in a few functions of s, the time since the origin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from jointsurv.arrays import Floats, Numbers
from jointsurv.errors import DataError
from jointsurv.spec.transforms import natural_spline


@dataclass(frozen=True)
class Events:
    """What a baseline may place its knots by. Times are since the origin."""

    count: float  # The cause's events in its sparsest stratum.
    quantiles: Callable[[Floats], Floats]  # Of the cause's event times.
    pooled_quantiles: Callable[[Floats], Floats]  # Of all causes' event times.
    span: tuple[float, float]  # The earliest entry and the last exit.


@dataclass(frozen=True)
class Baseline:
    """The base class, and the exponential baseline."""

    kind: ClassVar[str] = "exponential"
    takes_knots: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True  # Whether its first function is the constant 1.
    knots: tuple[float, ...] = ()  # Since the origin, as is the next.
    first_entry: float = 0.0

    @classmethod
    def placed(cls, knots: tuple[float, ...] | None, events: Events) -> Self:
        """The baseline with its knots, given the user's interior ones, if any."""
        return cls()

    @property
    def names(self) -> list[str]:
        """Its parameters."""
        return ["log_rate"]

    @property
    def cuts(self) -> tuple[float, ...]:
        """Where its functions are not smooth."""
        return self.knots

    def functions(self, elapsed: Floats) -> list[Floats]:
        """Its functions of time, without the intercept."""
        return []

    def to_coefficients(self, natural: Numbers) -> Numbers:
        """From its parameters to the coefficients of its functions."""
        return natural

    def to_natural(self, coefficients: Numbers) -> Numbers:
        return coefficients

    def exponent(self, coefficients: Floats) -> float | None:
        """The k for which the hazard behaves as s^(k - 1) at the origin, if it is singular."""
        return None


class Gompertz(Baseline):
    kind = "gompertz"

    @property
    def names(self) -> list[str]:
        return ["log_rate", "growth"]

    def functions(self, elapsed: Floats) -> list[Floats]:
        return [elapsed]


class Weibull(Baseline):
    kind = "weibull"

    @property
    def names(self) -> list[str]:
        return ["log_rate", "log_shape"]

    def functions(self, elapsed: Floats) -> list[Floats]:
        return [np.log(elapsed)]

    def to_coefficients(self, natural: Numbers) -> Numbers:
        log_rate, log_shape = natural[..., 0], natural[..., 1]
        return np.stack([log_rate + log_shape, np.exp(log_shape) - 1], axis=-1)

    def to_natural(self, coefficients: Numbers) -> Numbers:
        log_shape = np.log(coefficients[..., 1] + 1)
        return np.stack([coefficients[..., 0] - log_shape, log_shape], axis=-1)

    def exponent(self, coefficients: Floats) -> float | None:
        return float(coefficients[1] + 1)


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

    @property
    def names(self) -> list[str]:
        return [f"log_rate[{j}]" for j in range(len(self.knots) + 1)]

    def functions(self, elapsed: Floats) -> list[Floats]:
        piece = np.searchsorted(self.knots, elapsed)
        return [(piece == j).astype(float) for j in range(len(self.knots) + 1)]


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
        # Causes share knots, which is faster, where each has events all along them.
        own, pooled = events.quantiles(cls._PLACES), events.pooled_quantiles(cls._PLACES)
        alike = np.all(own[:-1] < pooled[1:]) and np.all(own[1:] > pooled[:-1])
        count = events.count if knots is None else 8
        chosen = next(places for fewest, places in cls._CHOICES.items() if count >= fewest)
        found = np.unique((pooled if alike else own)[chosen])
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


BASELINES = {cls.kind: cls for cls in (Spline, Weibull, Gompertz, Baseline, Piecewise)}
