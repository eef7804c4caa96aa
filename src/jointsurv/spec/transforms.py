"""Formula functions that learn something from the data, such as a spline's knots.

Each is a pair. `learn` turns the user's arguments into literal ones, and `apply` is a pure
function of those. So a fitted formula is plain text, and gives the same columns on any data.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.interpolate import BSpline, CubicSpline, PPoly

from jointsurv.arrays import Floats, Numbers
from jointsurv.errors import ModelError
from jointsurv.spec import limits


class Sample(Protocol):
    """The values that a transform learns from, wherever they are held."""

    def total(self, function: Callable[[Floats], Any]) -> Any:
        """The sum over the values of a function of them."""

    def quantiles(self, probabilities: Floats) -> Floats:
        """Quantiles, interpolated linearly."""

    def distinct(self) -> Floats:
        """The distinct values, sorted."""


class Transform(NamedTuple):
    learn: Callable[..., dict[str, Any]]
    apply: Callable[..., Numbers]


def _mean(sample: Sample, function: Callable[[Floats], Any]) -> Any:
    return sample.total(function) / sample.total(np.ones_like)


def _size(value: float, name: str, least: int) -> int:
    if value != int(value) or value < least:
        raise ModelError(f"{name} must be a whole number, at least {least}.")
    limits.require(value, limits.BASIS_COLUMNS, "columns in one spline or polynomial")
    return int(value)


def _through(spline: Any, x: Numbers) -> Numbers:
    """A scipy spline's columns, carrying a complex step through."""
    values = spline(x.real)
    if np.iscomplexobj(x):
        values = values + 1j * x.imag[:, None] * spline(x.real, 1)
    return np.asarray(values).T


def _all_knots(
    quantiles: Callable[[Floats], Floats],
    n_inner: int,
    inner: Sequence[float] | None,
    lower: float | None,
    upper: float | None,
) -> list[float]:
    knots = quantiles(np.linspace(0, 1, n_inner + 2)).tolist()
    knots = [
        knots[0] if lower is None else lower,
        *(knots[1:-1] if inner is None else sorted(np.atleast_1d(inner))),
        knots[-1] if upper is None else upper,
    ]
    _size(len(knots), "The number of knots", 2)
    if not np.all(np.diff(knots) > 0):
        raise ModelError(
            f"A spline's bounds and knots must rise strictly, but are {np.round(knots, 6)}. "
            "Lower df, or give the spline its knots."
        )
    return [float(knot) for knot in knots]


def _learn_bs(
    sample: Sample,
    df: float | None = None,
    knots: Sequence[float] | None = None,
    degree: float = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> dict[str, Any]:
    if extrapolation != "extend":
        raise ModelError('bs() is always extended past its bounds: extrapolation="extend".')
    degree = _size(degree, "degree", 0)
    fewest = degree + bool(include_intercept)
    n_inner = 0 if df is None else _size(df, "df", fewest) - fewest
    knots = _all_knots(sample.quantiles, n_inner, knots, lower_bound, upper_bound)
    return {"knots": knots, "degree": degree, "first": int(not include_intercept)}


def _apply_bs(x: Numbers, knots: Sequence[float], degree: float, first: float) -> Numbers:
    order = _size(degree, "degree", 0)
    count = _size(len(knots), "The number of knots", 2) + order - 1
    padded = np.pad(knots, order, mode="edge")
    return _through(BSpline(padded, np.eye(count)[:, int(first) :], order), x)


@lru_cache(maxsize=64)
def natural_spline(knots: tuple[float, ...]) -> Any:
    """The natural cubic splines that are 1 at one knot and 0 at the rest, with linear tails."""
    count = _size(len(knots), "The number of knots", 2)
    inner = CubicSpline(knots, np.eye(count), bc_type="natural")
    ends = np.array([2 * knots[0] - knots[1], 2 * knots[-1] - knots[-2]])
    tails = np.zeros((4, 2, count))
    tails[2] = inner([knots[0], knots[-1]], 1)
    tails[3] = inner([knots[0], knots[-1]])
    tails[3, 0] += tails[2, 0] * (ends[0] - knots[0])
    pieces = np.concatenate([tails[:, :1], inner.c, tails[:, 1:]], axis=1)
    return PPoly(pieces, np.array([ends[0], *knots, ends[1]]))


def _apply_natural(x: Numbers, knots: Sequence[float], mix: Sequence[Sequence[float]]) -> Numbers:
    return np.asarray(np.array(mix) @ _through(natural_spline(tuple(knots)), x))


def _learn_ns(
    sample: Sample,
    df: float = 1,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> dict[str, Any]:
    knots = _all_knots(sample.quantiles, _size(df, "df", 1) - 1, knots, lower_bound, upper_bound)
    return {"knots": knots, "mix": np.eye(len(knots))[1:].tolist()}


def _learn_cr(
    sample: Sample,
    df: float = 2,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
) -> dict[str, Any]:
    if constraints not in (None, "center"):
        raise ModelError('cr() takes constraints="center" or none.')
    centred = constraints is not None
    values = sample.distinct()
    n_inner = _size(df, "df", 2 - centred) - 2 + centred
    knots = _all_knots(lambda p: np.quantile(values, p), n_inner, knots, lower_bound, upper_bound)
    mix = np.eye(len(knots))
    if centred:
        spline = natural_spline(tuple(knots))
        means = _mean(sample, lambda x: spline(x).T)
        mix = np.linalg.qr(means[:, None], mode="complete").Q.T[1:]
    return {"knots": knots, "mix": mix.tolist()}


def _recur(x: Numbers, centres: Sequence[float], norms: Sequence[float]) -> list[Numbers]:
    """Monic orthogonal polynomials, from degree 0, by their three-term recurrence."""
    columns = [np.zeros_like(x), np.ones_like(x)]
    for k, centre in enumerate(centres):
        columns.append((x - centre) * columns[-1] - norms[k] / norms[k - 1] * columns[-2])
    return columns[1:]


def _learn_poly(sample: Sample, degree: float = 1, raw: bool = False) -> dict[str, Any]:
    degree = _size(degree, "degree", 1)
    if raw:
        return {"centres": [0.0] * degree, "first": 0}
    centres: list[float] = []
    norms: list[float] = []
    for _ in range(degree + 1):
        norm, moment = sample.total(lambda x: _recur(x, centres, norms)[-1] ** 2 * [x**0, x])
        if not norm > 0:
            raise ModelError("poly() needs more distinct values than its degree.")
        norms.append(float(norm))
        centres.append(float(moment / norm))
    return {"centres": centres[:-1], "norms": norms}


def _apply_poly(
    x: Numbers, centres: Sequence[float], norms: Sequence[float] = (), first: float = 1
) -> Numbers:
    if not norms:
        return np.array([x ** (k + 1) for k in range(len(centres))])
    return np.asarray(_recur(x, centres, norms)[1:] / np.sqrt(norms[1:])[:, None])


def _learn_scale(
    sample: Sample, center: float = True, scale: float = True, ddof: float = 1
) -> dict[str, Any]:
    centre = float(_mean(sample, lambda x: x) if center is True else center)
    if scale is True:
        squares = sample.total(lambda x: (x - centre) ** 2)
        scale = np.sqrt(squares / max(sample.total(np.ones_like) - ddof, 1))
    return {"center": centre, "scale": float(scale) or 1.0}


def _apply_scale(x: Numbers, center: float, scale: float) -> Numbers:
    return (x - center) / scale


# A basis comes out as columns by points. Its columns are numbered from "first", or else from 1,
# and any "knots" are where it is not smooth.
TRANSFORMS = {
    "bs": Transform(_learn_bs, _apply_bs),
    "ns": Transform(_learn_ns, _apply_natural),
    "cr": Transform(_learn_cr, _apply_natural),
    "poly": Transform(_learn_poly, _apply_poly),
    "scale": Transform(_learn_scale, _apply_scale),
    "center": Transform(lambda sample: _learn_scale(sample, scale=False), _apply_scale),
    "standardize": Transform(lambda sample: _learn_scale(sample, ddof=0), _apply_scale),
}
