"""Testing many candidates against one fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from jointsurv.fit.access import cohort_of, usable
from jointsurv.io.files import PathLike
from jointsurv.scans.added_terms import Target
from jointsurv.scans.candidates import Candidates, source_of
from jointsurv.scans.scan import ScanOptions, scan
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
    events: Any = None,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Test each candidate as one more covariate, without refitting.

    Args:
        candidates: A row for each fitted subject, in any order, and a numeric column for each
            candidate. A pandas table indexed by id; a pandas, polars or Arrow table, or the
            path of a Parquet file, with the id column; an array, which may be memory-mapped;
            or the path of a .bed, .pgen, .bgen or .raw file of genotypes, which is matched on
            IID and may lack some subjects. A missing value counts as its candidate's mean.
        cause: The cause, transition or recurrent event on whose hazard they have a direct effect,
            beyond any through the markers. Optional if there is only one.
        marker: In place of `cause`: the marker whose level they are added to, or such as
            `"log_sigma(y)"` for its variability.
        slope: With `marker`, add each candidate times the time column.
        refit: How many of the candidates with the smallest p-values to fit in full.
        ids: For an array: each row's id.
        names: For an array: each column's name. By default, its number.
        visits: For a fit that holds no data: the table that was fitted.
        subjects: Likewise.
        events: Likewise.
        executor: A Dask client or a `concurrent.futures` executor, to test the candidates on.
            Its workers read a file for themselves, under the same path.
        checkpoint: A file that keeps the results so far. The same call then resumes.
        progress: Whether to show progress. By default, on a terminal after a second.

    Returns:
        A row for each candidate, with `statistic` (chi-squared on 1 df), `p_value`, the
        one-step `effect` and its `std_error`, `n_missing`, and `method`. That is
        `"chi-squared"` or `"saddlepoint"`, or says why the row is empty. `refit` adds
        `refit_effect`, `refit_std_error`, `refit_p_value` and `refit_failure`. Genotypes add
        `chromosome`, `base_pair_location`, `effect_allele`, `other_allele`,
        `effect_allele_frequency`, `effect_allele_count` and `n`. The table's `attrs` count
        the `unmatched_subjects` and the candidates' `unmatched_rows`.
    """
    estimate = usable(fit, "score tests")
    target = Target.chosen(estimate.layout, cause, marker, slope)
    options = ScanOptions(refit, executor, checkpoint, progress)
    with using_threads(fit.threads):
        cohort = cohort_of(fit, visits, subjects, events)
        source = source_of(candidates, str(cohort.ids.name), ids, names)
        return scan(estimate, cohort, target, Candidates(source, cohort.ids), options)
