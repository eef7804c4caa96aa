"""How a hazard may depend on a marker's trajectory m(t).

Each association is linear in the trajectory, so it acts on the marker's columns one at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError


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


@dataclass(frozen=True)
class Association:
    """The base class, and `value(y)`: m(t) itself."""

    def apply(self, curve: Curve) -> Floats:
        return curve.at(curve.elapsed)

    def of_constant(self) -> float | None:
        """What it makes of m(t) = 1, if that is 0 or 1 at all times."""
        return 1

    def of_time(self) -> float | None:
        """What it makes of m(t) = t, if that is 1 at all times."""
        return None

    @property
    def delay(self) -> float:
        """How much later than the trajectory's kinks its own come."""
        return 0.0


@dataclass(frozen=True)
class Lagged(Association):
    """`value(y, lag=)`: m(t - lag), held at its value at the origin until then."""

    lag: float

    def apply(self, curve: Curve) -> Floats:
        return curve.at(np.maximum(curve.elapsed - self.lag, 0))

    @property
    def delay(self) -> float:
        return self.lag


@dataclass(frozen=True)
class Slope(Association):
    """`slope(y)`: m'(t)."""

    def apply(self, curve: Curve) -> Floats:
        return curve.derivative()

    def of_constant(self) -> float | None:
        return 0

    def of_time(self) -> float | None:
        return 1


@dataclass(frozen=True)
class Area(Association):
    """`area(y, half_life=)`: the integral of m(s) 2^(-(t - s) / half_life) from the origin."""

    half_life: float

    def apply(self, curve: Curve) -> Floats:
        return curve.integral(np.log(2) / self.half_life)

    def of_constant(self) -> float | None:
        return None


def _value(lag: float = 0) -> Association:
    if not 0 <= lag < np.inf:
        raise ModelError("A lag must be finite and not negative.")
    return Lagged(float(lag)) if lag else Association()


def _area(half_life: float = np.inf) -> Association:
    if not half_life > 0:
        raise ModelError("A half_life must be positive.")
    return Area(float(half_life))


# random(y) reads the random effects and not the trajectory, so it has no Association.
ASSOCIATIONS: dict[str, Callable[..., Association | None]] = {
    "value": _value,
    "slope": Slope,
    "area": _area,
    "random": lambda: None,
}
