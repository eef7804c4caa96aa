"""Cross-validation: each subject's risks from a fit that never saw them."""

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.assembly import DataOptions
from jointsurv.data.census import take_census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.errors import DataError, ModelError, counted
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.refit import refit
from jointsurv.validation.windows import predicted_risks


def deal(cohort: Cohort, count: int, seed: int | None) -> Ints:
    """Each subject's fold. A cluster stays together, and the order of the rows has no say."""
    labels = cohort.ids if cohort.clusters is None else cohort.clusters
    unit, distinct = labels.factorize(sort=True)
    if count > len(distinct):
        noun = "subject" if cohort.clusters is None else "cluster"
        raise ModelError(f"{count} folds cannot be made from {counted(len(distinct), noun)}.")
    return np.asarray(np.random.default_rng(seed).permutation(len(distinct))[unit] % count)


def _refit(fitted: Estimate, cohort: Cohort) -> Estimate:
    shards = split(cohort)
    census = take_census(fitted.layout.spec, shards, DataOptions(allow_early_visits=True))
    found = refit(fitted, shards, census=census)
    if found.failure:
        raise ModelError(found.failure)
    return found


class Folds:
    def __init__(self, fitted: Estimate, cohort: Cohort, count: int, seed: int | None) -> None:
        self._fold = deal(cohort, count, seed)
        self._refits = []
        for fold in range(count):
            try:
                self._refits.append(_refit(fitted, cohort.of(np.flatnonzero(self._fold != fold))))
            except (DataError, ModelError) as error:
                raise ModelError(
                    f"The model cannot be fitted without fold {fold + 1} of {count}. More folds "
                    f"leave more data for each fit. {error}"
                ) from error

    def predict(self, known: Cohort, horizons: Floats) -> Floats:
        """For subjects of the cohort that was dealt: subjects by horizons by causes."""
        found = np.empty((*horizons.shape, len(self._refits[0].layout.causes)))
        for fold, estimate in enumerate(self._refits):
            if len(rows := np.flatnonzero(self._fold[known.position] == fold)):
                found[rows] = predicted_risks(estimate, known.of(rows), horizons[rows])
        return found
