"""Cross-validation: each subject's risks from a fit that never saw them."""

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.assembly import DataOptions
from jointsurv.data.census import take_census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.errors import DataError, ModelError, counted
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.fitting import FitOptions, estimate
from jointsurv.validation.windows import predicted_risks


def deal(cohort: Cohort, count: int, seed: int | None) -> Ints:
    """Each subject's fold. A cluster stays together, and the order of the rows has no say."""
    noun, labels = (
        ("subject", cohort.ids) if cohort.clusters is None else ("cluster", cohort.clusters)
    )
    unit, distinct = labels.factorize(sort=True)
    if count > len(distinct):
        raise ModelError(f"{count} folds cannot be made from {counted(len(distinct), noun)}.")
    return np.asarray(np.random.default_rng(seed).permutation(len(distinct))[unit] % count)


def _refit(fitted: Estimate, cohort: Cohort) -> Estimate:
    """The same knots, levels and held parameters, from a start at the fitted estimates."""
    names, shards = fitted.layout.parameters, split(cohort)
    options = FitOptions(
        se=fitted.se,
        weights=fitted.weights,
        fixed={names.names[place]: value for place, value in fitted.held.items()},
        start=names.series(fitted.natural),
        progress=False,
    )
    census = take_census(fitted.layout.spec, shards, DataOptions(allow_early_visits=True))
    refit = estimate(fitted.layout, shards, census, options)
    if refit.failure:
        raise ModelError(refit.failure)
    return refit


class Folds:
    def __init__(self, fitted: Estimate, cohort: Cohort, count: int, seed: int | None) -> None:
        self._fold, self._refits = deal(cohort, count, seed), []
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
        found = np.empty((len(known), len(horizons), len(self._refits[0].layout.causes)))
        for fold, refit in enumerate(self._refits):
            if len(rows := np.flatnonzero(self._fold[known.position] == fold)):
                found[rows] = predicted_risks(refit, known.of(rows), horizons)
        return found
