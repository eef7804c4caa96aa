"""What a marker family states.

`eta` is the linear predictor, and `own` the family's own parameters. They are on the kernel's scale
in `parts`, `log_density` and `runaway`, and on the natural scale elsewhere.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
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
    trials: Floats | None = None

    @property
    def limited(self) -> Floats:
        """With a value beyond a limit put at it."""
        if self.lower is None and self.upper is None:
            return self.y
        return np.clip(self.y, self.lower, self.upper)

    @property
    def sides(self) -> Floats:
        """1 at or above the upper limit, -1 at or below the lower, and 0 between."""
        sides = np.zeros(self.y.shape)
        for side, limit in ((-1, self.lower), (1, self.upper)):
            if limit is not None:
                sides[side * self.y >= side * limit] = side
        return sides


class ConvexRows(NamedTuple):
    """Rows that each add  linear x - weight f(x)  to the log density, where f is convex and

        x = sign (eta + offset + own_columns' own),  times own[factor] if there is a factor.

    f is x^2 / 2 for "square", which is integrated exactly, or one of the kernel's. Arrays are by
    row. "beta" alone is not convex, and reads its weights as `kernel.Channel` says.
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
    # Of counts @ of_kind, given (own, counts). Worth stating where kinds and parameters are many.
    hessian: Callable[[Floats, Floats], Floats] | None = None


Part = ConvexRows | Remainder


def _repeated(values: Floats, own: Numbers) -> Numbers:
    return np.broadcast_to(values, (*own.shape[:-1], len(values)))


def constants(values: Floats) -> Remainder:
    """A term of each measurement's log density that no parameter moves."""
    distinct, kinds = np.unique(values, return_inverse=True)
    return Remainder(partial(_repeated, distinct), len(distinct), kinds)


def logistic(x: Numbers) -> Numbers:
    """scipy's takes no complex step."""
    return np.asarray(1 / (1 + np.exp(-x)))


@dataclass(frozen=True)
class Family:
    """The base class. `lower`, `upper` and `trials` are expressions of the visits' columns."""

    name: ClassVar[str]
    support: ClassVar[str] = "a number"
    remedy: ClassVar[str] = ""  # For values outside its support. {name} is the marker's.
    has_intercept: ClassVar[bool] = True
    has_levels: ClassVar[bool] = False  # Whether values are coded as 0, 1, ... by their levels.
    is_continuous: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False  # Whether every measurement is a whole number.
    options: ClassVar[tuple[str, ...]] = ()  # Fields that users may set, as in name(lower=1).
    is_linear: ClassVar[bool] = False  # Whether the mean is eta, and the variance free of it.
    is_normal: ClassVar[bool] = False  # Whether, beyond that, a measurement's error is normal.
    is_part: ClassVar[bool] = False  # Whether a value is the product of several markers' values.
    skips_zeros: ClassVar[bool] = False  # Whether another part models those.
    lower: str | None = None
    upper: str | None = None
    trials: str | None = None
    scores: tuple[float, ...] = ()  # The values that its levels or its knots stand at.

    @property
    def details(self) -> list[str]:
        """What a summary says of it, after its name."""
        return []

    @property
    def ends(self) -> tuple[float, float] | None:
        """A continuous measurement's least and greatest values, if they have mass."""
        return None

    @property
    def squared(self) -> range:
        """The own parameters whose squares multiply `own_columns`."""
        return range(0)

    def split(self) -> Mapping[str, "Family"]:
        """The markers that it stands for, by what each adds to the name."""
        return {"": self}

    def out_of(self, trials: Floats | float) -> "Family":
        """The family of a count out of so many trials. Without this, it is that of one trial."""
        return self

    def supports(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def modelled(self, y: Floats) -> Floats:
        """What it takes from its response. NaN is no measurement."""
        return y

    def block(self, n_levels: int) -> Block:
        """Its own parameters."""
        return Block([])

    def working(self, y: Floats) -> Floats:
        """A rough value of eta for each measurement, to start from."""
        return y

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        """Its own parameters to start from, given the working values' residual spread and mean."""
        return np.empty(0)

    def steps(self, spread: float) -> tuple[float, float]:
        """A large change in eta, and the reciprocal of one in an own parameter."""
        return (spread, spread / 4) if self.is_continuous else (1.0, 1.0)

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
