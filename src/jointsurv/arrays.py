"""Array types, ragged indexing and exact numerical derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Real, or complex while a derivative is being taken.
Numbers = NDArray[Any]
# Maps the last axis of its argument, and is analytic in it.
Smooth = Callable[[Numbers], Numbers]

# f(x + ih) = f(x) + ih f'(x) to rounding, with nothing subtracted.
IMAGINARY_STEP = 1e-100
# The most numbers of one kind for a thread to hold at once.
_MOST_AT_ONCE = 2**20


def owners(offsets: Ints) -> Ints:
    """For ragged rows, where group i owns offsets[i] up to offsets[i + 1]: each row's group."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def offsets_of(groups: Ints, count: int) -> Ints:
    """The inverse of `owners`."""
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=count))])


def group_sums(groups: Ints, values: Floats, count: int) -> Floats:
    """The sum of the values in each of `count` groups."""
    return np.bincount(groups, values, count).astype(float, copy=False)


def even_times(first: float, last: float, count: int) -> Floats:
    """Evenly spaced times that end at `last`. None is `first`, when no one is yet at risk."""
    return np.linspace(first, last, count + 1)[1:]


def quantile_groups(values: Floats, weights: Floats, count: int) -> Ints:
    """At most `count` groups of about equal weight, numbered upwards. Ties stay together."""
    _, rank = np.unique(values, return_inverse=True)
    masses = np.bincount(rank, weights)
    middles = (np.cumsum(masses) - masses / 2) / masses.sum()
    return np.asarray(np.unique(np.floor(middles * count - 1e-9), return_inverse=True)[1][rank])


def batches(count: int, width: int) -> list[Ints]:
    """Places among `count` items, few enough at a time to hold `width` numbers for each."""
    return np.array_split(np.arange(count), max(1, min(count, 1 + count * width // _MOST_AT_ONCE)))


def jacobian(function: Smooth, at: Floats) -> Floats:
    """Derivatives, outputs by inputs. Leading axes of `at` are kept."""
    steps = at[..., None, :] + 1j * IMAGINARY_STEP * np.eye(at.shape[-1])
    return np.asarray(np.swapaxes(function(steps).imag, -1, -2) / IMAGINARY_STEP)


def weighted_hessian(function: Smooth, at: Floats, weights: Floats) -> Floats:
    """The Hessian of weights @ function."""
    sizes = 1e-6 * np.where(at == 0, 1, np.abs(at))
    hessian = np.empty((len(at), len(at)))
    at_once = max(1, 1000 // max(len(at), 1))  # Rows. More would take much memory for little gain.
    for first in range(0, len(at), at_once):
        rows = slice(first, first + at_once)
        steps = np.diag(sizes)[rows]
        above, below = weights @ jacobian(function, np.array([at + steps, at - steps]))
        hessian[rows] = (above - below) / (2 * sizes[rows, None])
    return (hessian + hessian.T) / 2
