"""What the entry check found, as a table and in plain words."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.marker import MarkerModel
from jointsurv.design.predictor import expressions_in
from jointsurv.design.process import Process
from jointsurv.design.scale import ScaleModel
from jointsurv.errors import ModelError
from jointsurv.estimation import entry_check
from jointsurv.estimation.estimate import EntryCheck, Estimate, Natural
from jointsurv.estimation.refit import refit
from jointsurv.kernel import ONE
from jointsurv.spec import expressions


def side_by_side(estimate: Estimate, check: EntryCheck) -> pd.DataFrame:
    columns = {
        "likelihood": check.maximum.values,
        "likelihood_std_error": check.maximum.std_errors,
        "guarded": check.guarded.values,
        "guarded_std_error": check.guarded.std_errors,
        "shift": entry_check.shifts(check),
        "statistic": check.statistic,
        "df": check.df,
        "p_value": entry_check.p_value(check.statistic, check.df),
    }
    return pd.DataFrame(columns, estimate.layout.parameters.index)


def table(estimate: Estimate, shards: Callable[[], Shards[Cohort]]) -> pd.DataFrame:
    """`side_by_side`, after a refit to the shards if the fit lacks either set."""
    check = estimate.entry_check
    if not entry_check.applies(estimate.layout, estimate.census):
        check = EntryCheck(0.0, 0, Natural.of(estimate), Natural.of(estimate))
    if np.isnan(estimate.loglik):
        raise ModelError("The likelihood has no maximum to set beside the guarded estimates.")
    if check is None:
        guarded = refit(estimate, shards(), estimator="guarded")
        if not np.isclose(guarded.loglik, estimate.loglik, rtol=1e-6, atol=0.01):
            raise ModelError("An entry check needs the data that were fitted, and these are not.")
        if (check := guarded.entry_check) is None:
            raise ModelError(str(guarded.failure))
    return side_by_side(estimate, check)


def _variables(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(name for text in texts for name in expressions.variables(text)))


def _linked(estimate: Estimate, cause: Process) -> Iterator[MarkerModel | ScaleModel]:
    names = {link.marker for link in estimate.layout.spec.hazard_of(cause.label).links}
    layout = estimate.layout
    models: list[MarkerModel | ScaleModel] = [*layout.markers, *layout.scales.values()]
    return (model for model in models if model.name in names)


def _mean_reads(marker: MarkerModel | ScaleModel) -> list[str]:
    return _variables(
        [regressor.expression for c in marker.columns.fixed for regressor in c.regressors]
    )


def _left_out(estimate: Estimate, check: EntryCheck) -> list[str]:
    """Covariates that a linked marker's mean lacks, and whose own coefficients the guard moved."""
    shifts, time, found = np.abs(entry_check.shifts(check)), estimate.layout.spec.time, []
    for cause in estimate.layout.causes:
        for term in cause.predictor:
            shift = shifts[term.multiplier]
            if term.multiplier in (ONE, *cause.associations) or shift < 1:
                continue
            found += [
                (
                    shift,
                    f"`{name}` is in the hazards and not in `{m.name}`'s mean",
                )
                for m in _linked(estimate, cause)
                for name in _variables(expressions_in([(term,)]))
                if name not in (time, *_mean_reads(m))
            ]
    return list(dict.fromkeys(text for _, text in sorted(found, reverse=True)))


def _too_plain(estimate: Estimate) -> list[str]:
    """Linked markers whose means have no curve in time, or no effect of the time of entry."""
    spec, found = estimate.layout.spec, []
    entry = _variables([spec.outcome.entry] if spec.outcome.entry else [])
    linked = {m.name: m for cause in estimate.layout.causes for m in _linked(estimate, cause)}
    for marker in linked.values():
        timed = {
            (regressor.expression, regressor.column)
            for column in marker.columns.fixed
            for regressor in column.regressors
            if spec.time in expressions.variables(regressor.expression)
        }
        if len(timed) < 2:
            found.append(f"`{marker.name}`'s mean has no curve in `{spec.time}`")
        if entry and not set(entry) & set(_mean_reads(marker)):
            found.append(f"`{marker.name}`'s mean has no birth-cohort term, such as `{entry[0]}`")
    return found


def _likely_cause(estimate: Estimate, check: EntryCheck) -> str:
    if left_out := _left_out(estimate, check):
        return f"Likely cause: {'; '.join(left_out)}."
    if too_plain := _too_plain(estimate):
        return f"Possible causes: {'; '.join(too_plain)}."
    return (
        "Possible causes: a marker's mean lacks a covariate, a curve or a cohort effect, or its "
        "random effects are not as the model has them."
    )


def verdict(estimate: Estimate) -> str | None:
    """None if nothing was checked."""
    check, asked = estimate.entry_check, estimate.settings.estimator
    if asked == "likelihood" or not entry_check.applies(estimate.layout, estimate.census):
        return None
    if np.isnan(estimate.loglik):
        return (
            "These are GUARDED estimates, whose hazards are learnt from time at risk alone. The "
            "likelihood has no maximum at plausible values: it reads some flaw in a marker's model "
            "as ever stronger association, or selection before entry."
        )
    if check is None:
        return "passed: entrants' markers agree with the fitted selection before entry"
    p_value = entry_check.p_value(check.statistic, check.df)
    test = f"chi-squared {check.statistic:.1f} on {check.df} df, p = {p_value:.1g}"
    if p_value >= entry_check.LEVEL:
        return f"passed ({test}). These are guarded estimates, as was asked."
    if not entry_check.is_material(estimate.layout, check):
        return (
            f"passed: its test rejects ({test}), but the guard moves no hazard's parameter by "
            f"{entry_check.MATERIAL} standard errors"
        )
    return (
        f"FAILED ({test}), so these are GUARDED estimates, whose hazards are learnt from time at "
        "risk alone. Entrants' markers are not what selection would have made them, and the "
        f"maximum of the likelihood bends the hazards to fit that. {_likely_cause(estimate, check)}"
    )
