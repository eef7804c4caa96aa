"""What a marker family states.

`eta` is the linear predictor, and `own` the family's own parameters. They are on the kernel's scale
in `parts`, `log_density` and `runaway`, and on the natural scale elsewhere.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, Numbers, Smooth
from jointsurv.kernel import RowFunction
from jointsurv.spec.blocks import Block


class Observations(NamedTuple):
    """A marker's measurements. A limit is None where there is none, or infinite for one row."""

    y: Floats
    lower: Floats | None = None
    upper: Floats | None = None


class ConvexRows(NamedTuple):
    """Rows that each add  linear x - weight f(x)  to the log density, where f is convex and

        x = sign (eta + offset + own_columns' own),  times own[factor] if there is a factor.

    f is x^2 / 2 for "square", which is integrated exactly, or one of the kernel's. Arrays are by
    row.
    """

    function: RowFunction | Literal["square"]
    measurement: Ints | Mask | slice = slice(None)  # Each row's, in rising order.
    sign: Floats | None = None
    offset: Floats | None = None
    own_columns: Floats | None = None  # Own parameters by rows. Not together with a factor.
    factor: int | None = None
    weights: Floats | None = None  # As are the next two, not for "square".
    log_weight: int | None = None  # An own parameter that is the log of a factor on the weights.
    linear: Floats | None = None


class Remainder(NamedTuple):
    """What is free of eta: of_kind(own)[kind], for each of some measurements."""

    of_kind: Smooth
    n_kinds: int
    kinds: Ints | None = None  # Needless with one kind.
    measurement: Mask | slice = slice(None)


Part = ConvexRows | Remainder


def logistic(x: Numbers) -> Numbers:
    """scipy's takes no complex step."""
    return np.asarray(1 / (1 + np.exp(-x)))


@dataclass(frozen=True)
class Family:
    """The base class. `lower` and `upper` are expressions for detection limits."""

    name: ClassVar[str]
    support: ClassVar[str] = "a number"
    has_intercept: ClassVar[bool] = True
    has_levels: ClassVar[bool] = False  # Whether values are coded as 0, 1, ... by their levels.
    is_continuous: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False  # Whether every measurement is a whole number.
    options: ClassVar[tuple[str, ...]] = ()  # Fields that users may set, as in name(lower=1).
    is_linear: ClassVar[bool] = False  # Whether the mean is eta, and the variance free of it.
    is_normal: ClassVar[bool] = False  # Whether, beyond that, a measurement's error is normal.
    lower: str | None = None
    upper: str | None = None
    scores: tuple[float, ...] = ()  # The numbers that its levels stand for.

    def supports(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def block(self, n_levels: int) -> Block:
        """Its own parameters."""
        return Block([])

    def working(self, y: Floats) -> Floats:
        """A rough value of eta for each measurement, to start from."""
        return y

    def start(self, spread: float, shares: Floats) -> Floats:
        """Its own parameters to start from, given the working values' residual spread."""
        return np.empty(0)

    def runaway(self, level: float) -> tuple[int, float, str] | None:
        """An own parameter that may run off, given a typical eta: its place, a limit, and why."""
        return None

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        """The log density, as the kernel takes it."""
        raise NotImplementedError

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        """The same written plainly, for the reference. It must be analytic in eta and `own`.

        eta is measurements by nodes, and `seen` holds columns.
        """
        raise NotImplementedError

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        """A measurement's mean, which rises with eta, and variance, before any detection limit.

        Forecasts and residuals need only this and `cdf`.
        """
        raise NotImplementedError

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        """The chance of a measurement of at most y, which may be any number."""
        raise NotImplementedError

    def mean_beyond(self, limit: Floats, side: Floats, eta: Floats, own: Floats) -> Floats:
        """With detection limits: the mean of a measurement above (1) or below (-1) one."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        raise NotImplementedError
