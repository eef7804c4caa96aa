"""An ordinal marker's values among the levels that a fit saw."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.design.regressors import level_codes


def _numbers(labels: Any) -> Floats:
    return np.asarray(pd.to_numeric(np.array(labels, dtype=object), errors="coerce"), dtype=float)


def level_scores(levels: tuple[str, ...]) -> tuple[float, ...]:
    """The number that each level stands for: its own, or else its place, counting from 0."""
    numbers = _numbers(levels)
    rising = np.isfinite(numbers).all() and np.all(np.diff(numbers) > 0)
    return tuple((numbers if rising else np.arange(len(levels), dtype=float)).tolist())


def placed(
    values: Floats, declared: list[Any] | None, levels: tuple[str, ...]
) -> tuple[Floats, Floats]:
    """Each value's place among the levels, and its score. NaN where it has none.

    A value between two levels has the place halfway, and so lies on the threshold between them.
    One a little beyond them all belongs with the nearest. `values` are codes for any `declared`.
    """
    scores = np.array(level_scores(levels))
    are_numbers = np.array_equal(scores, _numbers(levels))
    if declared:
        known = level_codes(np.array(declared, dtype=object), levels)
        seen = np.flatnonzero(known >= 0)
        by_code = _numbers(declared) if are_numbers else np.full(len(declared), np.nan)
        by_code[seen] = scores[known[seen]]
        if not are_numbers and len(seen):
            by_code = np.interp(np.arange(len(declared)), seen, by_code[seen])
        values = by_code[values.astype(int)]
    elif not are_numbers:
        values = np.full(len(values), np.nan)
    sides = np.searchsorted(scores, values) + np.searchsorted(scores, values, "right")
    places = np.clip((sides - 1) / 2, 0, len(scores) - 1)
    # Further out than this, a value is likelier a code for a missing one than a score.
    reach = max(np.diff(scores).max(initial=0), np.ptp(scores) / 4)
    near = (values >= scores[0] - reach) & (values <= scores[-1] + reach)
    return np.where(near, places, np.nan), values
