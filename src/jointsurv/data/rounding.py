"""Numbers that differ only by how they were stored or computed, made equal.

Stata keeps numbers in single precision by default, and a time worked out in two ways differs in
its last digits. Neither may decide on which side of an exit, a landmark or a limit a value falls.
"""

from typing import Any

import numpy as np

from jointsurv.arrays import Floats, Mask
from jointsurv.data import _marshal

_SINGLE = 2 * float(np.finfo(np.float32).eps)
_DOUBLE = 1e-12
# What is left of zero when an age is subtracted from itself.
_RESIDUE = 2e-14
# An age or a calendar year may be in single precision. A count of seconds since 1970 cannot be.
_LARGEST_ORIGIN = 1e4


def _in_single(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(np.float32)


def as_typed(values: Floats) -> Floats:
    """Single-precision numbers as the short decimals that they stand for: 0.1, not 0.100000001."""
    single = np.flatnonzero(_marshal.single_fractions(values))
    if not len(single):
        return values
    stored = values[single]
    scale = (10.0 ** np.arange(23))[np.clip(5 - np.floor(np.log10(abs(stored))), 0, 22).astype(int)]
    decimal = np.rint(stored * scale) / scale
    values = values.copy()
    values[single] = np.where(_in_single(decimal) == stored, decimal, stored)
    return values


def as_intended(times: Floats) -> Floats:
    """Computed times as the round ones that knots and thresholds name: 0.3, not 0.1 * 3."""
    return _marshal.near_decimals(times, 1e4, _DOUBLE, 1e6, _RESIDUE)


def slack(time: Any, origin: Any = 0.0) -> Any:
    """How far rounding may have moved a time, given the origin of its clock."""
    return _SINGLE * (np.abs(time - origin) + np.minimum(np.abs(origin), _LARGEST_ORIGIN))


def snapped(values: Floats, to: Any, within: Any) -> Floats:
    """The values, with those that are within a distance of `to` made equal to it."""
    result, to, within = (np.asarray(a, float) for a in np.broadcast_arrays(values, to, within))
    flat = result.flatten()
    _marshal.snap(flat, to.ravel(), within.ravel(), np.arange(len(flat)))
    return flat.reshape(result.shape)


def at_limit(values: Floats, limit: Floats) -> Floats:
    """A marker's values, with those within rounding of a detection limit made equal to it."""
    largest = np.fmax.reduce(np.abs(values), initial=0)
    return snapped(values, limit, _SINGLE * np.abs(limit) + _RESIDUE * largest)


def later(first: Any, second: Any, origin: Any = 0.0) -> Mask:
    """Where the first time is after the second by more than rounding."""
    with np.errstate(invalid="ignore"):
        return np.asarray(first - second > slack(second, origin))


def coincide(first: Floats, second: Floats) -> Mask:
    """Where two times are one number stored in two ways.

    This is stricter than `slack`, within which some of a million exits truly follow their entries.
    """
    same = np.zeros(len(first), dtype=bool)
    close = np.flatnonzero(np.abs(first - second) <= _SINGLE * np.abs(first))
    noise = _DOUBLE * np.abs(first[close])
    for rough, exact in ((first[close], second[close]), (second[close], first[close])):
        single = _in_single(exact)
        is_round = np.abs(rough - np.rint(rough * 400) / 400) <= noise  # Typed, and not rounded to.
        same[close] |= np.abs(rough - exact) <= noise
        for stored in (single, single.astype(str).astype(float)):
            same[close] |= ~is_round & (np.abs(rough - stored) <= noise)
    return same
