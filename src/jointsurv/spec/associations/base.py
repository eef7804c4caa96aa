"""What an association term must supply, and what it may ask of a marker's trajectory m(t)."""

from abc import ABC, abstractmethod
from typing import Protocol

from jointsurv.arrays import Floats


class Curve(Protocol):
    """One column of a trajectory, seen from a set of times."""

    @property
    def elapsed(self) -> Floats:
        """Those times, since the origin."""

    def at(self, elapsed: Floats) -> Floats:
        """Its values at other times."""

    def derivative(self) -> Floats:
        """Its slopes."""

    def integral(self, decay: float) -> Floats:
        """Its integrals from the origin, with the past discounted at the given rate."""


class Association(ABC):
    """A linear function of the trajectory, which so acts on the marker's columns one at a time.

    A subclass is a frozen dataclass, whose fields are the term's arguments.
    """

    @abstractmethod
    def apply(self, curve: Curve) -> Floats:
        """Its value at each of the curve's times."""

    @property
    def delay(self) -> float:
        """How long after a kink or jump in the trajectory it has one of its own."""
        return 0.0

    # The rest only save work.

    @property
    def is_current_value(self) -> bool:
        return False

    def of_constant(self) -> float | None:
        """What it makes of m(t) = 1, if that is 0 or 1 at all times."""
        return None

    def of_time(self) -> float | None:
        """What it makes of m(t) = t, if that is 0 or 1 at all times."""
        return None
