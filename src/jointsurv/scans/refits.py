"""Full fits with a scan's best candidates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import split
from jointsurv.design.regressors import Regressor
from jointsurv.errors import DataError
from jointsurv.estimation import inference
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.penalty import penalised_loglik
from jointsurv.estimation.refit import refit
from jointsurv.scans.added_terms import CANDIDATE, Target, with_terms
from jointsurv.scans.candidates import Candidates
from jointsurv.scans.subject_scores import is_guarded, lacking
from jointsurv.spec import expressions

_COLUMNS = ["refit_effect", "refit_std_error", "refit_p_value", "refit_failure"]


def _row(estimate: Estimate, cohort: Cohort, target: Target, values: Floats) -> list[Any]:
    is_known = ~np.isnan(values)
    mean = np.average(values[is_known], weights=cohort.case_weights[is_known])
    values = np.where(is_known, values, mean)
    shards = split(replace(cohort, covariates=cohort.covariates | {CANDIDATE: values}))
    estimator = "guarded" if is_guarded(estimate, target) else estimate.estimator

    def fitted(start: Estimate, targets: list[Target]) -> Estimate:
        layout = with_terms(estimate.layout, targets, Regressor(expressions.column(CANDIDATE)))
        found = refit(start, shards, layout=layout, estimator=estimator)
        if found.failure:
            raise DataError(found.failure)
        return found

    allowances = lacking(estimate, cohort, target.allowances(estimate.layout, cohort), values)
    full = fitted(estimate, [target, *allowances])
    if estimate.se == "robust" or estimator == "guarded":
        p_value = inference.wald_test(full, [target.name], np.zeros(())).p_value
    else:
        without = fitted(estimate, allowances) if allowances else estimate
        p_value = float(chdtrc(1, max(2 * (penalised_loglik(full) - penalised_loglik(without)), 0)))
    place = full.layout.parameters.place(target.name)
    return [full.natural[place], full.std_errors[place], p_value, None]


def refits(
    estimate: Estimate, cohort: Cohort, target: Target, candidates: Candidates, places: list[int]
) -> pd.DataFrame:
    """A row for each of some candidates, by place."""

    def row(place: int) -> list[Any]:
        try:
            return _row(estimate, cohort, target, candidates.column(place))
        except DataError as error:
            return [np.nan, np.nan, np.nan, str(error)]

    return pd.DataFrame([row(place) for place in places], places, _COLUMNS)
