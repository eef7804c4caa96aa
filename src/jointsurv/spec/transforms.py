"""Formula functions that learn something from the data, such as a spline's knots.

Each is a pair. `learn` turns the user's arguments into literal ones, and `apply` is a pure
function of those. So a fitted formula is plain text, and gives the same columns on any data.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline, CubicSpline, PPoly

from jointsurv.arrays import Floats, Numbers
from jointsurv.errors import ModelError
from jointsurv.spec import limits


class TrainingValues(Protocol):
    """The values that a transform learns from, wherever they are held."""

    def total(self, function: Callable[[Floats], Any]) -> Any:
        """The sum over the values of a function of them."""

    def quantiles(self, probabilities: Floats) -> Floats:
        """Quantiles, interpolated linearly."""

    def distinct(self) -> "TrainingValues":
        """Each of the values once."""


class Transform(NamedTuple):
    learn: Callable[..., dict[str, Any]]
    apply: Callable[..., Any]


def _mean(sample: TrainingValues, function: Callable[[Floats], Any]) -> Any:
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


def _flag(value: Any, name: str) -> bool:
    if isinstance(value, str | list) or value not in (0, 1):
        raise ModelError(f"{name} must be TRUE or FALSE.")
    return bool(value)


def _numbers(given: Any) -> list[float]:
    """One number, or lists of them at any depth."""
    if isinstance(given, list) or np.ndim(given):
        return [number for item in given for number in _numbers(item)]
    return [float(given)]


def _quantiles_within(
    sample: TrainingValues, lower: float, upper: float, probabilities: Floats
) -> Floats:
    below, inside, count = sample.total(
        lambda x: np.array([x < lower, (lower <= x) & (x <= upper), np.ones_like(x)])
    )
    return sample.quantiles((below + probabilities * max(inside - 1, 0)) / max(count - 1, 1))


def _all_knots(
    quantiles: Callable[[Floats], Floats],
    df: float | None,
    fewest: int,
    inner: Any,
    lower: float | None,
    upper: float | None,
) -> list[float]:
    """A spline's bounds and inner knots. Without the latter, it has `fewest` columns."""
    n_inner = 0 if df is None else _size(df, "df", fewest) - fewest
    knots = quantiles(np.linspace(0, 1, n_inner + 2)).tolist()
    knots = [
        knots[0] if lower is None else lower,
        *(knots[1:-1] if inner is None else sorted(_numbers(inner))),
        knots[-1] if upper is None else upper,
    ]
    if df is not None and len(knots) != n_inner + 2:
        raise ModelError(
            f"A spline with these knots has df={fewest + len(knots) - 2}, not {df:g}. Give df or "
            "knots, not both."
        )
    _size(len(knots), "The number of knots", 2)
    if not (np.all(np.diff(knots) > 0) and np.isfinite(knots).all()):
        raise ModelError(
            f"A spline's bounds and knots must rise strictly, but are {np.round(knots, 6)}. "
            "Lower df, or give the spline its knots."
        )
    return [float(knot) for knot in knots]


def _placing(
    sample: TrainingValues, boundary_knots: Any, lower: float | None, upper: float | None
) -> Callable[..., list[float]]:
    """`_all_knots` for these bounds. With R's Boundary.knots, only values within them count."""
    if boundary_knots is None:
        return partial(_all_knots, sample.quantiles, lower=lower, upper=upper)
    bounds = sorted(_numbers(boundary_knots))
    if len(bounds) != 2 or lower is not None or upper is not None:
        raise ModelError("Boundary.knots must be two numbers, with no lower_bound or upper_bound.")
    quantiles = partial(_quantiles_within, sample, bounds[0], bounds[1])
    return partial(_all_knots, quantiles, lower=bounds[0], upper=bounds[1])


def _learn_bs(
    sample: TrainingValues,
    df: float | None = None,
    knots: Any = None,
    degree: float = 3,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    boundary_knots: Any = None,
    include_intercept: bool = False,
) -> dict[str, Any]:
    if extrapolation != "extend":
        raise ModelError('bs() is always extended past its bounds: extrapolation="extend".')
    degree = _size(degree, "degree", 0)
    is_full = _flag(intercept, "intercept") or _flag(include_intercept, "include_intercept")
    knots = _placing(sample, boundary_knots, lower_bound, upper_bound)(df, degree + is_full, knots)
    return {"knots": knots, "degree": degree, "first": int(not is_full)}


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
    sample: TrainingValues,
    df: float | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    boundary_knots: Any = None,
    intercept: bool = False,
) -> dict[str, Any]:
    if isinstance(lower_bound, bool):  # R has intercept in this place.
        raise ModelError("In ns(), give intercept= and Boundary.knots= by name.")
    is_full = _flag(intercept, "intercept")
    knots = _placing(sample, boundary_knots, lower_bound, upper_bound)(df, 1 + is_full, knots)
    return {"knots": knots, "mix": np.eye(len(knots))[not is_full :].tolist()}


def _learn_cr(
    sample: TrainingValues,
    df: float | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
) -> dict[str, Any]:
    if constraints not in (None, "center"):
        raise ModelError('cr() takes constraints="center" or none.')
    centred = constraints is not None
    quantiles = sample.distinct().quantiles
    knots = _all_knots(quantiles, df, 2 - centred, knots, lower_bound, upper_bound)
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


def _learn_poly(sample: TrainingValues, degree: float = 1, raw: bool = False) -> dict[str, Any]:
    degree = _size(degree, "degree", 1)
    if _flag(raw, "raw"):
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
    sample: TrainingValues, center: float = True, scale: float = True, ddof: float = 1
) -> dict[str, Any]:
    if scale is not False and not float(scale) > 0:
        raise ModelError("scale must be TRUE, FALSE or a positive number.")
    if ddof != 1 and scale is not True:
        raise ModelError("ddof has no use unless the scale is learnt.")
    centre = float(_mean(sample, lambda x: x) if center is True else center)
    if scale is True:
        squares = sample.total(lambda x: (x - centre) ** 2)
        scale = np.sqrt(squares / max(sample.total(np.ones_like) - ddof, 1))
    return {"center": centre, "scale": float(scale) or 1.0}


def _apply_scale(x: Numbers, center: float, scale: float) -> Numbers:
    return (x - center) / scale


def _interval_labels(breaks: list[float], right: bool, closed: bool) -> list[str]:
    """As R writes them, with three digits or as many as tell the breaks apart."""
    for digits in range(3, 18):
        ends = [f"{end:.{digits}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if closed:
        outer = 0 if right else -1
        labels[outer] = f"[{labels[outer][1:-1]}]"
    return labels


def _learn_cut(
    sample: TrainingValues,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
) -> dict[str, Any]:
    right = _flag(right, "right")
    closed = _flag(include_lowest, "include.lowest")
    knots = sorted(_numbers(breaks))
    if len(knots) == 1:  # That many equal intervals, a little wider than the values, as in R.
        low, high = sample.quantiles(np.array([0.0, 1.0]))
        knots = np.linspace(low, high, _size(knots[0], "breaks", 2) + 1).tolist()
        knots[0] -= (high - low) / 1000
        knots[-1] += (high - low) / 1000
    if len(knots) < 2 or not all(a < b for a, b in pairwise(knots)):
        raise ModelError("cut() needs breaks that differ.")
    if labels is None:
        labels = _interval_labels(knots, right, closed)
    if not isinstance(labels, list) or not len(set(labels)) == len(labels) == len(knots) - 1:
        raise ModelError("cut() needs a different label for each interval, or no labels=.")
    return {"knots": knots, "labels": labels, "right": right, "closed": closed}


def _apply_cut(x: Numbers, knots: list[float], labels: list[Any], right: bool, closed: bool) -> Any:
    """Each value's interval, which is missing outside the breaks."""
    codes = np.searchsorted(knots, x.real, "left" if right else "right") - 1
    if closed:
        codes[x.real == knots[0]] = 0
        codes[x.real == knots[-1]] = len(labels) - 1
    codes[codes == len(labels)] = -1
    return pd.Categorical.from_codes(codes, pd.Index(labels), ordered=True)


def _quantile(sample: TrainingValues, probs: Any = None, na_rm: bool = False) -> Any:
    probabilities = np.linspace(0, 1, 5) if probs is None else np.array(_numbers(probs))
    if not np.all((probabilities >= 0) & (probabilities <= 1)):
        raise ModelError("quantile() takes probabilities between 0 and 1.")
    return sample.quantiles(probabilities).squeeze()


# A basis comes out as columns by points. Its columns are numbered from "first", or else from 1.
# Any "knots" are where a transform is not smooth.
BASES = {
    "bs": Transform(_learn_bs, _apply_bs),
    "ns": Transform(_learn_ns, _apply_natural),
    "cr": Transform(_learn_cr, _apply_natural),
    "poly": Transform(_learn_poly, _apply_poly),
}
TRANSFORMS = BASES | {
    "scale": Transform(_learn_scale, _apply_scale),
    "center": Transform(lambda sample: _learn_scale(sample, scale=False), _apply_scale),
    "standardize": Transform(lambda sample: _learn_scale(sample, ddof=0), _apply_scale),
    "cut": Transform(_learn_cut, _apply_cut),
}
# Each is replaced by its value. No covariate can be missing, so R's na.rm holds either way.
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": lambda sample, na_rm=False: _mean(sample, lambda x: x),
    "sd": lambda sample, na_rm=False: _learn_scale(sample)["scale"],
    "median": lambda sample, na_rm=False: _quantile(sample, 0.5),
    "min": lambda sample, na_rm=False: _quantile(sample, 0),
    "max": lambda sample, na_rm=False: _quantile(sample, 1),
    "range": lambda sample, na_rm=False: _quantile(sample, [0, 1]),
    "quantile": _quantile,
}
