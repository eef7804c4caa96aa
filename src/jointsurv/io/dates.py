"""Dates and durations that statistical packages store as numbers."""

from typing import Any

import numpy as np

SECONDS_IN_A_DAY = 86400


def durations(counts: Any, seconds_in_unit: float) -> Any:
    microseconds = np.rint(np.asarray(counts, dtype=float) * (seconds_in_unit * 1e6))
    return np.where(np.isfinite(microseconds), microseconds, np.nan).astype("m8[us]")


def dates(counts: Any, seconds_in_unit: float, epoch: str) -> Any:
    return np.datetime64(epoch, "us") + durations(counts, seconds_in_unit)
