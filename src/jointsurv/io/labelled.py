"""Numbers with value labels, as Stata, SPSS and R's haven store them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from jointsurv.errors import listing
from jointsurv.io.cells import Conventions
from jointsurv.io.found import Found


def with_labels(
    names: Sequence[str],
    values: dict[str, Any],
    labels: Mapping[str, dict[Any, str]],
    conventions: Conventions,
) -> Found:
    """Each column of numbers becomes a factor if every one of its values has a label."""
    codes = {}
    for name, column in values.items():
        if name in conventions.labels or not labels.get(name) or column.dtype.kind not in "iuf":
            continue
        present = sorted(column.dropna().unique())
        named = {code: labels[name][code] for code in present if code in labels[name]}
        if named and len(named) == len(present):
            levels = list(dict.fromkeys(named.values()))
            values[name] = pd.Categorical(column.map(named), levels, ordered=True)
            # Stata also labels its missing values, such as .a, whose codes are not numbers.
            numbered = {v: float(k) for k, v in labels[name].items() if not isinstance(k, str)}
            if all(numbered[level] == code for code, level in named.items()):
                codes[name] = numbered
        elif named:
            warnings.warn(
                f"The column '{name}' is read as numbers, since only some of its values have "
                f"labels: {listing(f'{code:g} ({level})' for code, level in named.items())}. If "
                f'one stands for missing, pass missing="{max(named):g}".',
                stacklevel=1,
            )
    return Found(names, values, codes)
