"""In plain words: what in the data leaves a fit weakly supported. No message names a subject."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.diagnostics import entry, risk_sets
from jointsurv.errors import counted
from jointsurv.estimation.estimate import Estimate

Flags = Iterator[tuple[str, str]]

# These thresholds are rules of thumb, and docs/diagnostics.md lists them.
_EVENTS_A_PARAMETER = 10
_FEW_AT_RISK = 10
_LOW_SURVIVAL, _MANY_SUBJECTS = 0.25, 0.01
_MOSTLY, _NOTABLE_HAZARD = 0.5, 0.05
_NOTABLE_SHIFT = 0.1


def _sparse_causes(estimate: Estimate, cohort: Cohort) -> Flags:
    for cause in estimate.layout.causes:
        places = range(cause.coefficients.start, cause.coefficients.stop)
        free, events = len(set(places) - estimate.held.keys()), cohort.had(cause.label).sum()
        if events < _EVENTS_A_PARAMETER * free:
            message = (
                f"The cause '{cause.label}' has {counted(events, 'event')} for "
                f"{counted(free, 'parameter')}, so its estimates may be unstable and its intervals "
                "inexact. Give it fewer terms or a simpler baseline, or merge it with another."
            )
            yield "sparse cause", message


def _thin_markers(estimate: Estimate, cohort: Cohort) -> Flags:
    for marker in estimate.layout.markers:
        seen = ~np.isnan(cohort.visits.measured[marker.name])
        counts = np.bincount(cohort.visits.subject[seen], minlength=len(cohort))
        effects = len(marker.columns.random)
        if effects and (thin := np.mean(counts <= effects)) > _MOSTLY:
            message = (
                f"{thin:.0%} of subjects have at most {counted(effects, 'value')} of "
                f"'{marker.name}', which has {counted(effects, 'random effect')}. Their "
                "trajectories, and any association with them, lean on the assumed distribution of "
                "those effects. Compare a fit with fewer of them, or with mass points."
            )
            yield "thin marker data", message


def _small_risk_sets(cohort: Cohort) -> Flags:
    start, _ = risk_sets.well_filled(cohort)
    early = cohort.exit[(cohort.cause != CENSORED) & (cohort.exit <= start)]
    if count := int(np.sum(risk_sets.at_risk(early, cohort.entry, cohort.exit) < _FEW_AT_RISK)):
        message = (
            f"Fewer than {_FEW_AT_RISK} subjects were at risk at the time of "
            f"{counted(count, 'early event')}. The hazard before {start:.4g} is poorly known, and "
            "model-free curves from the origin are unreliable."
        )
        yield "small early risk set", message


def _late_entry(estimate: Estimate, cohort: Cohort) -> Flags:
    survival = entry.survival(estimate, cohort).survival
    if (late := np.mean(survival < _LOW_SURVIVAL)) >= _MANY_SUBJECTS:
        message = (
            f"{late:.0%} of subjects had less than a {_LOW_SURVIVAL:.0%} chance of reaching entry "
            f"event-free, and the lowest chance is {survival.min():.2g}. They are a strongly "
            "selected group, so what they say of the source population leans on the model."
        )
        yield "very late entry", message


def _extrapolated(estimate: Estimate, cohort: Cohort) -> Flags:
    if not estimate.layout.encoding.first_entry:
        return
    table = entry.extrapolation(estimate, cohort, None)
    unseen, total, earliest = table.extrapolated.sum(), table.hazard_to_entry.sum(), table.before[0]
    if unseen > max(_NOTABLE_HAZARD, _MOSTLY * total):
        message = (
            f"{unseen / total:.0%} of the hazard between the origin and entry "
            f"lies before {earliest:.4g}, when no one was yet observed. It follows from the shape "
            "of the baselines alone. Check how much the estimates move with the origin."
        )
        yield "extrapolated hazard", message


def _uncorrected(estimate: Estimate, cohort: Cohort) -> Flags:
    handling = estimate.layout.spec.entry_handling
    if handling == "ignore":
        delayed = int(np.sum(cohort.entry > cohort.origin))
        message = (
            f"Entry is after the origin for {counted(delayed, 'subject')}, "
            'yet entry_handling="ignore" counts the time before it as observed and event-free. '
            "That biases the hazards downwards."
        )
        yield "entry not allowed for", message
    elif estimate.layout.random_effects:
        (table,) = entry.selection(estimate, cohort, 1)
        if (shift := table["shift"][table.distribution == "entrants"].abs().max()) > _NOTABLE_SHIFT:
            message = (
                f"By the fitted hazards, surviving to entry moves a random effect's mean by "
                f'{shift:.2f} standard deviations, and entry_handling="source" assumes that it '
                'does not. Compare a fit with "entrants".'
            )
            yield "entry not allowed for", message


def _all(estimate: Estimate, cohort: Cohort) -> Flags:
    if estimate.failure:
        yield "not converged", estimate.failure
    for edge in estimate.boundary:
        yield "boundary fit", f"The data support fewer random effects than the model has: {edge}."
    if not estimate.failure and np.any(cohort.entry > cohort.origin):
        corrected = estimate.layout.spec.entry_handling == "entrants"
        yield from _late_entry(estimate, cohort)
        yield from (_extrapolated if corrected else _uncorrected)(estimate, cohort)
    yield from _small_risk_sets(cohort)
    yield from _sparse_causes(estimate, cohort)
    yield from _thin_markers(estimate, cohort)


def flags(estimate: Estimate, cohort: Cohort) -> pd.DataFrame:
    """For a fit that did not converge, only those that need no estimates."""
    return pd.DataFrame(list(_all(estimate, cohort)), columns=["flag", "message"], dtype=str)
