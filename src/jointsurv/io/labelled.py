"""Numbers with value labels, as Stata, SPSS and R's haven store them."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from jointsurv.io.cells import Conventions, warn_of_gaps
from jointsurv.io.found import Found

_NO_ANSWER = re.compile(
    r"\b(missing|refus|declined|unknown|no (answer|response|data)|n/?a$|do(n.t| not) know"
    r"|not (known|applicable|available|answered|asked|done|measured|recorded|stated)|prefer not)",
    re.IGNORECASE,
)


def _as_numbers(name: str, column: Any, named: dict[Any, str], kept: Collection[str]) -> Any:
    """A measurement with a few labelled codes, such as 999 for "refused", which is no age."""
    measured = column[~column.isin(named)]
    gaps = [
        code
        for code, level in named.items()
        if _NO_ANSWER.search(level)
        and not measured.min() < code < measured.max()
        and f"{code:g}" not in kept
    ]
    rest = [code for code in named if code not in gaps and f"{code:g}" not in kept]

    def shown(codes: list[Any]) -> dict[str, str]:
        return {f"{code:g}": f"{code:g} ({named[code]})" for code in codes}

    warn_of_gaps(f"The partly labelled column '{name}'", shown(gaps), shown(rest), "a number")
    return column.mask(column.isin(gaps))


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
            values[name] = _as_numbers(name, column, named, conventions.not_missing)
    return Found(names, values, codes)
