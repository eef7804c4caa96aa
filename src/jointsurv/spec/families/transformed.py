"""Scores that an estimated monotone function H makes Gaussian: H(y) = eta + a standard normal.

As in lcmm, that error's unit variance and the lack of an intercept identify H, and

    H(y) = link[0] + link[1]^2 I_1(y) + link[2]^2 I_2(y) + ...

where each I-spline rises from 0 at the first knot to 1 at the last. The squares let a rise settle
at zero as smoothly as anywhere else.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy.interpolate import BSpline, CubicSpline
from scipy.special import ndtr, roots_legendre

from jointsurv.arrays import Floats, Numbers
from jointsurv.errors import ModelError
from jointsurv.spec import expressions, limits
from jointsurv.spec.blocks import Block
from jointsurv.spec.families.base import ConvexRows, Family, Observations, Part, Remainder
from jointsurv.spec.families.gaussian import Gaussian

_LATENT = Gaussian()
_SPREAD = 2.0  # To start with: of H(y) about its fixed effects, in standard deviations of error.
_REACH = 8.5  # An error is never larger.
_STEP = 1 / 16  # Of eta, in a table of moments.
_ROWS_AT_ONCE = 256
_ROOT_TWO_PI = np.sqrt(2 * np.pi)


class _Link(Block):
    """An intercept, and then values whose signs mean nothing."""

    def to_natural(self, kernel: Numbers) -> Numbers:
        flipped = (kernel.real < 0) & (np.arange(kernel.shape[-1]) > 0)
        return np.where(flipped, -kernel, kernel)

    def interval_scales(self) -> list[str]:
        return ["identity", *["log"] * (len(self.names) - 1)]


def _coefficients(own: Numbers) -> Numbers:
    return np.concatenate([own[..., :1], own[..., 1:] ** 2], axis=-1)


def _log_slopes(slopes: Floats, own: Numbers) -> Numbers:
    return np.asarray(np.log(own**2 @ slopes))


def _log_slopes_hessian(slopes: Floats, own: Floats, counts: Floats) -> Floats:
    shares = slopes / (own**2 @ slopes)
    gradients = 2 * own[:, None] * shares
    return np.asarray(np.diag(2 * shares @ counts) - gradients * counts @ gradients.T)


def _padded(knots: Floats) -> Floats:
    return np.pad(knots, 3, mode="edge")


def _numbers(name: str, text: str) -> Floats:
    try:
        values = np.array(expressions.literal(expressions.parse(text)), dtype=float)
    except (ModelError, TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise ModelError(f"The family transformed needs numbers as {name}=, not {text}.")
    return values


@dataclass(frozen=True)
class Transformed(Family):
    """`knots` is their number or their values, with the outer two. `scores` holds them once placed.

    Forecasts and draws stay between the outer knots.
    """

    name = "transformed"
    has_intercept = False
    is_continuous = True
    options = ("knots", "spacing", "lower", "upper")
    knots: str = "5"
    spacing: str | None = None

    def __post_init__(self) -> None:
        stated = self.stated_knots
        count = stated if stated.ndim == 0 else len(stated)
        if count < 2 or count % 1 or stated.ndim > 1 or np.any(np.diff(stated.ravel()) <= 0):
            raise ModelError(
                "A transformation's knots= is their number, at least 2, or their rising values "
                "from the lowest score to the highest."
            )
        limits.require(float(count), limits.BASIS_COLUMNS - 2, "knots")
        if self.spacing not in (None, "'quantile'", "'even'") or (self.spacing and stated.ndim):
            raise ModelError("spacing= is 'quantile' or 'even', and goes with a number of knots.")
        lower, upper = self.limits
        if stated.ndim and (
            (self.lower and lower != stated[0]) or (self.upper and upper != stated[-1])
        ):
            raise ModelError("A transformation's lower= and upper= must be its outer knots.")

    @property
    def stated_knots(self) -> Floats:
        return _numbers("knots", self.knots)

    @property
    def is_evenly_spaced(self) -> bool:
        return self.spacing == "'even'"

    @property
    def limits(self) -> tuple[float, float]:
        """The floor and the ceiling."""
        lower = _numbers("lower", self.lower).item() if self.lower else -np.inf
        upper = _numbers("upper", self.upper).item() if self.upper else np.inf
        return lower, upper

    @property
    def ends(self) -> tuple[float, float]:
        return self.scores[0], self.scores[-1]

    @property
    def details(self) -> list[str]:
        return ["knots at " + ", ".join(f"{knot:.4g}" for knot in self.scores)]

    @cached_property
    def _splines(self) -> BSpline:
        """1 and the I-splines, which are sums of cubic B-splines."""
        return BSpline(_padded(np.array(self.scores)), np.tri(len(self.scores) + 2), 3)

    def _columns(self, y: Floats, order: int = 0) -> Floats:
        """Those functions or their slopes, on a last axis.

        Beyond an outer knot each follows its chord over the interval there, as H may be flat at
        the knot itself.
        """
        knots = np.array(self.scores)
        chords = np.diff(self._splines(knots), axis=0) / np.diff(knots)[:, None]
        inside = np.clip(y, *self.ends)
        columns = np.asarray(self._splines(inside, order))
        outside = y != inside
        beyond = (y - inside)[outside, None]
        chord = np.where(beyond < 0, chords[0], chords[-1])
        columns[outside] = chord if order else columns[outside] + beyond * chord
        return columns

    def latent(self, y: Floats, own: Numbers) -> Numbers:
        """H(y). Leading axes of `own` come last."""
        return np.asarray(self._columns(y) @ _coefficients(own).T)

    def block(self, n_levels: int) -> Block:
        return _Link([f"link[{k}]" for k in range(len(self.scores) + 2)])

    @property
    def squared(self) -> range:
        return range(1, len(self.scores) + 2)

    @property
    def _by_rank(self) -> Floats:
        """Parameters with which H rises by about 1 from each knot to the next."""
        ranks = _padded(np.arange(len(self.scores), dtype=float))
        return np.sqrt((ranks[3:-1] - ranks[:-4]) / 3)

    def working(self, y: Floats) -> Floats:
        return self.latent(np.clip(y, *self.limits), self._by_rank)

    def start(self, spread: float, level: float, shares: Floats) -> Floats:
        scale = _SPREAD / spread
        return np.append(-level * scale, self._by_rank[1:] * np.sqrt(scale))

    def steps(self, spread: float) -> tuple[float, float]:
        return _SPREAD, 1 / _SPREAD

    def parts(self, seen: Observations, n_own: int) -> list[Part]:
        values, kinds = np.unique(seen.limited, return_inverse=True)
        columns = -self._columns(values).T[:, kinds]
        sides = seen.sides
        exact = sides == 0
        values, kinds = np.unique(seen.y[exact], return_inverse=True)
        slopes = self._columns(values, 1).T
        hessian = partial(_log_slopes_hessian, slopes)
        parts: list[Part] = [
            ConvexRows("square", exact, own_columns=columns[:, exact]),
            Remainder(
                partial(_log_slopes, slopes / _ROOT_TWO_PI), len(values), kinds, exact, hessian
            ),
        ]
        if seen.lower is not None or seen.upper is not None:
            parts.append(
                ConvexRows("probit", ~exact, -sides[~exact], own_columns=columns[:, ~exact])
            )
        return parts

    def log_density(self, seen: Observations, eta: Numbers, own: Numbers) -> Numbers:
        sides = seen.sides
        error = eta - self.latent(seen.limited, own)
        # With the error in the place of eta, each value and any limit that it reached are zero.
        zero = np.zeros(sides.shape)
        lower, upper = (np.where(sides == side, zero, side * np.inf) for side in (-1, 1))
        slope = np.where(sides == 0, self._columns(seen.y, 1) @ _coefficients(own), 1)
        standard = _LATENT.log_density(Observations(zero, lower, upper), error, np.ones(1))
        return np.asarray(standard + np.log(slope))

    def moments(self, eta: Floats, own: Floats) -> tuple[Floats, Floats]:
        table = _moments(self, tuple(own))
        found = table(np.clip(eta, table.x[0], table.x[-1]))
        least = 1e-14 * np.ptp(self.ends) ** 2
        return np.clip(found[..., 0], *self.ends), np.maximum(found[..., 1], least)

    def cdf(self, y: Floats, eta: Floats, own: Floats) -> Floats:
        lowest, highest = self.ends
        return np.where(y >= highest, 1.0, (y >= lowest) * ndtr(self.latent(y, own) - eta))

    def mean_beyond(self, limit: Floats, side: Floats, eta: Floats, own: Floats) -> Floats:
        return limit + np.zeros_like(eta)

    def draw(self, rng: np.random.Generator, eta: Floats, own: Floats) -> Floats:
        grid = _divided(self.scores, 1024)
        return np.asarray(np.interp(rng.normal(eta), self.latent(grid, own), grid))


def _divided(knots: tuple[float, ...], count: int) -> Floats:
    """The ends of `count` equal panels between each knot and the next."""
    ranks = np.arange((len(knots) - 1) * count + 1) / count
    return np.asarray(np.interp(ranks, np.arange(len(knots)), knots))


@lru_cache(maxsize=64)
def _moments(family: Transformed, parameters: tuple[float, ...]) -> CubicSpline:
    """A score's mean and variance by eta, from the integrals of its chance of exceeding each y."""
    own = np.array(parameters)
    at_knots = family.latent(np.array(family.scores), own)
    edges = _divided(family.scores, int(2 + 1.5 * np.diff(at_knots).max()))
    nodes, weights = roots_legendre(8)
    widths = np.diff(edges)[:, None]
    y = (edges[:-1, None] + widths * (nodes + 1) / 2).ravel()
    weights = (widths * weights / 2).ravel()
    latent = family.latent(y, own)
    etas = _STEP * np.arange((at_knots[0] - _REACH) // _STEP, (at_knots[-1] + _REACH) / _STEP)
    table = []
    for eta in np.array_split(etas, 1 + len(etas) // _ROWS_AT_ONCE):
        # Each score is surely above these nodes' first panel, and below their last.
        first, last = np.searchsorted(latent, [eta[0] - _REACH, eta[-1] + _REACH]) // len(nodes)
        near = slice(first * len(nodes), (last + 1) * len(nodes))
        above = ndtr(eta[:, None] - latent[near]) * weights[near]
        mean = above.sum(axis=1)
        square = above @ (2 * (y[near] - edges[first]))
        table.append(np.column_stack([edges[first] + mean, square - mean**2]))
    return CubicSpline(etas, np.vstack(table))
