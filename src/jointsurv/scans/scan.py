"""A scan from start to finish: blocks of candidates tested anywhere, and joined into one table."""

from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.errors import DataError, ModelError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.io.files import PathLike
from jointsurv.running.journal import Journal, digest
from jointsurv.running.tracking import finishing
from jointsurv.scans.added_terms import Target
from jointsurv.scans.candidates import Candidates
from jointsurv.scans.refits import refits
from jointsurv.scans.score_tests import METHODS, NUMBERS, Tester
from jointsurv.scans.subject_scores import subject_scores
from jointsurv.threads import budget, serial_blas


@dataclass(frozen=True)
class ScanOptions:
    """`Fit.score_test` documents each."""

    refit: int = 0
    executor: Any = None
    checkpoint: PathLike | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.refit, int | np.integer) or self.refit < 0:
            raise ModelError(f"refit must be a number of candidates, not {self.refit!r}.")


def _test_block(shared: tuple[Tester, Candidates], places: range) -> Floats:
    tester, candidates = shared
    numbers = tester.test(candidates.read(places))
    if (infinite := numbers[-1] == METHODS.index("untested: infinite")).any():
        names = candidates.source.about.index[places][infinite]
        raise DataError(
            f"These candidates have infinite or vast values: {listing(map(repr, names))}."
        )
    return numbers


def _identity(estimate: Estimate, cohort: Cohort, target: Target, candidates: Candidates) -> Any:
    """What tells this scan from any other."""
    source = candidates.source
    if (file := source.identity()) is None:
        raise ModelError("checkpoint= needs candidates in a Parquet file, or a file of genotypes.")
    fit = [estimate.layout.spec.arguments(), estimate.se, estimate.n_clusters]
    estimates = [f"{value:.6g}" for value in estimate.natural]
    matched = pd.DataFrame({"id": cohort.ids[candidates.subjects]})
    labels = [digest(matched), digest(source.about.reset_index())]
    return [fit, estimates, asdict(target), file, labels, len(candidates.blocks()[0])]


def _numbers(
    estimate: Estimate, cohort: Cohort, target: Target, candidates: Candidates, options: ScanOptions
) -> Floats:
    """The NUMBERS, by candidate."""
    keeps = options.checkpoint is not None
    identity = _identity(estimate, cohort, target, candidates) if keeps else None
    numbers = np.empty((len(NUMBERS), len(candidates.source.about)))
    with closing(Journal(options.checkpoint, identity)) as journal:
        blocks = candidates.blocks()
        waiting = {str(places.start): places for places in blocks}
        for key, rows in journal.finished().items():
            numbers[:, waiting.pop(key)] = rows
        shared = Tester(subject_scores(estimate, cohort, target), candidates.subjects), candidates
        with finishing(
            _test_block,
            shared,
            list(waiting.values()),
            executor=options.executor,
            threads=budget().threads if options.executor is None else None,
            progress=options.progress,
            title=f"Scanning {numbers.shape[1]:,} candidates",
            already_done=len(blocks) - len(waiting),
        ) as finished:
            for places, future in finished:
                numbers[:, places] = found = future.result()
                if keeps:
                    journal.record(str(places.start), found.tolist())
    return numbers


def _table(numbers: Floats, candidates: Candidates, n_subjects: int) -> pd.DataFrame:
    source = candidates.source
    table = pd.DataFrame(numbers.T, source.about.index, NUMBERS, copy=False)
    table["n_missing"] = table["n_missing"].astype(np.int64)
    table["method"] = np.array(METHODS, dtype=object)[table["method"].astype(np.int64)]
    means = table.pop("mean")
    if source.is_genetic:
        n = n_subjects - table["n_missing"]
        means = means.where((n > 0) & source.about["effect_allele"].notna())
        alleles = source.about.assign(
            effect_allele_frequency=(means / 2).to_numpy(),
            effect_allele_count=(means * n).round(3).to_numpy(),
            n=n.to_numpy(),
        )
        table = pd.concat([alleles, table], axis=1)
        is_multiallelic = table["effect_allele"].isna() & table["other_allele"].notna()
        table["method"] = np.where(is_multiallelic, "untested: multiallelic", table["method"])
    return table


def scan(
    estimate: Estimate, cohort: Cohort, target: Target, candidates: Candidates, options: ScanOptions
) -> pd.DataFrame:
    """A row for each candidate."""
    with serial_blas():
        numbers = _numbers(estimate, cohort, target, candidates, options)
    table = _table(numbers, candidates, len(cohort))
    if options.refit:
        numbered = table.reset_index(drop=True)
        tested = numbered.dropna(subset="p_value")
        ranked = tested.sort_values(["p_value", "statistic"], ascending=[True, False])
        full = refits(estimate, cohort, target, candidates, [*ranked.index[: options.refit]])
        table = numbered.join(full).set_axis(table.index)
    table.attrs["unmatched_subjects"] = candidates.unmatched_subjects
    table.attrs["unmatched_rows"] = candidates.unmatched_rows
    return table
