"""Testing many candidates against one fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jointsurv.errors import ModelError
from jointsurv.fit.access import cohort_of, usable
from jointsurv.scans import score_tests
from jointsurv.scans.added_terms import Target
from jointsurv.scans.candidates import Candidates
from jointsurv.threads import using_threads

if TYPE_CHECKING:
    from jointsurv.fit import Fit


def score_test(
    fit: Fit,
    candidates: Any,
    *,
    cause: Any = None,
    marker: str | None = None,
    slope: bool = False,
    refit: int = 0,
    ids: Any = None,
    names: Sequence[Any] | None = None,
    visits: Any = None,
    subjects: Any = None,
) -> pd.DataFrame:
    """Test each candidate as one more covariate, without refitting.

    Args:
        candidates: A row for each fitted subject, in any order, and a numeric column for each
            candidate. A pandas table indexed by id; a pandas, polars or Arrow table, or the
            path of a Parquet file, with the id column; or an array, which may be
            memory-mapped. A missing value counts as its candidate's mean.
        cause: The cause whose log hazard they are added to. Optional if there is only one.
        marker: In place of `cause`: the marker whose level they are added to.
        slope: With `marker`, add each candidate times the time column.
        refit: How many of the candidates with the smallest p-values to fit in full.
        ids: For an array: each row's id.
        names: For an array: each column's name. By default, its number.
        visits: For a fit that holds no data: the table that was fitted.
        subjects: Likewise.

    Returns:
        A row for each candidate, with `statistic` (chi-squared on 1 df), `p_value`, the
        one-step `effect` and its `std_error`, `n_missing`, and `method`. That is
        `"chi-squared"` or `"saddlepoint"`, or says why the row is empty: the candidate is
        constant, collinear with the model's terms, or all missing. `refit` adds
        `refit_effect`, `refit_std_error`, `refit_p_value` and `refit_failure`.
    """
    estimate = usable(fit, "score tests")
    target = Target.chosen(estimate.layout, cause, marker, slope)
    if not isinstance(refit, int | np.integer) or refit < 0:
        raise ModelError(f"refit must be a number of candidates, not {refit!r}.")
    with using_threads(fit.threads):
        cohort = cohort_of(fit, visits, subjects)
        matched = Candidates(candidates, cohort.ids, ids, names)
        table = score_tests.score_tests(estimate, cohort, target, matched)
        if not refit:
            return table
        numbered = table.reset_index(drop=True)
        ranked = numbered.dropna().sort_values(["p_value", "statistic"], ascending=[True, False])
        full = score_tests.refits(estimate, cohort, target, matched, [*ranked.index[:refit]])
    return numbered.join(full).set_axis(table.index)
