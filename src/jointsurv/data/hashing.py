"""Sending equal values to the same place, from shards that cannot compare notes."""

from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Ints
from jointsurv.spec.model import label


def hashes(labels: Any) -> Any:
    """Equal for equal labels, whatever type each table stores them in."""
    codes, found = pd.factorize(labels, use_na_sentinel=False)
    return pd.util.hash_array(np.array([*map(label, found.tolist())], dtype=object))[codes]


def groups_of(values: Any, count: int) -> Ints:
    """One of `count` groups for each value."""
    if count == 1:
        return np.zeros(len(values), dtype=np.int64)
    if values.dtype.kind in "iuf":
        # Adding zero gives minus zero the bits of zero.
        hashed = pd.util.hash_array(np.asarray(values, dtype=float) + 0.0)
    else:
        hashed = hashes(values)
    return np.asarray(hashed % count, dtype=np.int64)
