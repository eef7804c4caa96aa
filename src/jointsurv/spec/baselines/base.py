"""What a baseline hazard states. It is log-linear in functions of s, the time on its clock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from jointsurv.arrays import Floats, Numbers


@dataclass(frozen=True)
class Events:
    """What a baseline may place its knots by. Times are since the origin."""

    count: float  # The cause's events in its sparsest stratum.
    quantiles: Callable[[Floats], Floats]  # Of the cause's event times.
    pooled_quantiles: Callable[[Floats], Floats]  # Of all causes' event times.
    span: tuple[float, float]  # The earliest entry and the last exit.

    def shared_quantiles(self, places: Floats) -> Floats:
        """Causes share knots, which is faster, where each has events all along them."""
        own = self.quantiles(places)
        pooled = self.pooled_quantiles(places)
        apart = len(places) // 5
        alike = np.all(own[:-apart] < pooled[apart:]) and np.all(own[apart:] > pooled[:-apart])
        return pooled if alike else own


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

    @classmethod
    def needs_events(cls, knots: tuple[float, ...] | None) -> bool:
        """Whether it takes any knots from the data, given the user's."""
        return cls.takes_knots

    def is_within(self, other: "Baseline") -> bool:
        """Whether it is a special case of another."""
        alike = self.kind == other.kind and {*self.knots} <= {*other.knots}
        return alike or len(self.names) == 1

    @property
    def names(self) -> list[str]:
        """Its parameters."""
        return ["log_rate"]

    @property
    def cuts(self) -> tuple[float, ...]:
        """Where its functions are not smooth."""
        return self.knots

    @property
    def roughness(self) -> Floats:
        """Rows by parameters, whose squared product with those is penalised."""
        return np.empty((0, len(self.names)))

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
