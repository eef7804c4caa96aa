"""In plain words: what in the data leaves a fit weakly supported. No message names a subject."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.census import is_counted
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.marker import MarkerModel
from jointsurv.diagnostics import entry, residuals, risk_sets
from jointsurv.errors import counted, listing
from jointsurv.estimation.estimate import Estimate, Flag
from jointsurv.prediction.posterior import factors

# These thresholds are rules of thumb, and docs/diagnostics.md lists them.
_EVENTS_A_PARAMETER = 10
_FEW_AT_RISK = 10
_FEW_MEMBERS = 20
_CERTAINTY = 0.7
_LOW_SURVIVAL = 0.25
_MANY_SUBJECTS = 0.01
_MOSTLY = 0.5
_NOTABLE_HAZARD = 0.05
_NOTABLE_SHIFT = 0.1
_NOTABLE_EXCESS = 0.05
_STANDARD_ERRORS = 3


def _sparse_causes(estimate: Estimate) -> Iterator[Flag]:
    for cause in estimate.layout.processes:
        places = range(cause.coefficients.start, cause.coefficients.stop)
        free = round(len(set(places) - estimate.held.keys()) - estimate.df_taken(cause.label))
        events = estimate.census.events.get(cause.label, 0)
        if events < _EVENTS_A_PARAMETER * free:
            yield Flag(
                "sparse cause",
                f"The {cause.exposure.noun} '{cause.label}' has {counted(events, 'event')} for "
                f"{counted(free, 'parameter')}, so its estimates may be unstable and its intervals "
                "inexact. Give it fewer terms or a simpler baseline, or merge it with another.",
            )


def _weak_classes(estimate: Estimate) -> Iterator[Flag]:
    if estimate.classes is None or estimate.failure:
        return
    advice = "Compare a fit with fewer classes."
    for g, share in enumerate(estimate.classes.posterior):
        members = share * estimate.census.subjects
        if members < _FEW_MEMBERS:
            yield Flag(
                "small class",
                f"Class {g} holds about {counted(round(members), 'subject')}, so it may describe "
                f"a few outliers, and its intervals may be inexact. {advice}",
            )
    if vague := [g for g, chance in enumerate(estimate.classes.certainty) if chance < _CERTAINTY]:
        yield Flag(
            "overlapping classes",
            f"The data rarely tell who is in class {listing(vague)}: those for whom it is "
            f"likeliest, if any, have on average less than a {_CERTAINTY:.0%} chance of being in "
            f"it. {advice}",
        )
    if estimate.search and estimate.search.reached == 1:
        yield Flag(
            "maximum reached once",
            f"Only 1 of {counted(estimate.search.starts, 'start')} reached this maximum, so a "
            "higher one may have been missed. Fit again with a larger n_starts.",
        )


def without_data(estimate: Estimate) -> tuple[Flag, ...]:
    """The flags that need only the estimate."""
    failure = [Flag("not converged", estimate.failure)] if estimate.failure else []
    edges = [
        Flag("boundary fit", f"The data support fewer random effects than the model has: {edge}.")
        for edge in estimate.boundary
    ]
    return (*failure, *edges, *_sparse_causes(estimate), *_weak_classes(estimate))


def _n_effects(estimate: Estimate, marker: MarkerModel) -> int:
    """Its random effects, with any of its log sigma."""
    scale = estimate.layout.scales.get(marker.name)
    return len(marker.columns.random) + (len(scale.columns.random) if scale else 0)


@dataclass(frozen=True)
class _Overview:
    """What a shard shows with no model. Each array has a column for a subject or a marker."""

    subjects: int
    delayed: int
    thin: Floats  # The subjects with no more values than the marker has random effects.
    earliest: Floats  # The first entrants' entries, their exits, and whether those are events.

    @classmethod
    def of(cls, shard: Cohort, estimate: Estimate) -> "_Overview":
        thin = []
        for marker in estimate.layout.markers:
            seen = ~np.isnan(shard.visits.measured[marker.name])
            counts = np.bincount(shard.visits.subject[seen], minlength=len(shard))
            thin.append(np.sum(counts <= _n_effects(estimate, marker)))
        # Several times this shard's part of those who first fill the risk set.
        first = np.argsort(shard.entry)[: 256 + int(8 * len(shard) / estimate.census.subjects**0.5)]
        earliest = np.array([shard.entry, shard.exit, shard.cause != CENSORED])[:, first]
        return cls(len(shard), int(np.sum(shard.entry > shard.origin)), np.array(thin), earliest)


def _thin_markers(estimate: Estimate, shares: Floats) -> Iterator[Flag]:
    for marker, thin in zip(estimate.layout.markers, shares, strict=True):
        if (effects := _n_effects(estimate, marker)) and thin > _MOSTLY:
            yield Flag(
                "thin marker data",
                f"{thin:.0%} of subjects have at most {counted(effects, 'value')} of "
                f"'{marker.name}', which has {counted(effects, 'random effect')}. Their "
                "trajectories, and any association with them, lean on the assumed distribution of "
                "those effects. Compare a fit with fewer of them, or with mass points.",
            )


def _small_risk_sets(earliest: Floats, subjects: int) -> Iterator[Flag]:
    entries, exits, events = earliest
    start, _ = risk_sets.well_filled(entries, exits, subjects)
    early = exits[(events > 0) & (exits <= start)]
    if count := int(np.sum(risk_sets.at_risk(early, entries, exits) < _FEW_AT_RISK)):
        yield Flag(
            "small early risk set",
            f"Fewer than {_FEW_AT_RISK} subjects were at risk at the time of "
            f"{counted(count, 'early event')}. The hazard before {start:.4g} is poorly known, and "
            "model-free curves from the origin are unreliable.",
        )


def _selected(shard: Cohort, estimate: Estimate) -> Floats:
    """The least survival to entry, how many had little, the weight, and the entrants' effects."""
    entrants = factors(estimate, shard, "entry")
    survival = np.exp(entrants.log_integral)
    effects = entrants.mean(estimate.layout.random_matrices(estimate.parameters))
    counts = [survival.min(), np.sum(survival < _LOW_SURVIVAL), shard.case_weights.sum()]
    return np.append(counts, shard.case_weights @ effects)


def _extrapolated(estimate: Estimate, shards: Shards[Cohort], before: float) -> Iterator[Flag]:
    table = entry.extrapolation(estimate, shards, before)
    unseen = table.extrapolated.sum()
    total = table.hazard_to_entry.sum()
    if unseen > max(_NOTABLE_HAZARD, _MOSTLY * total):
        yield Flag(
            "extrapolated hazard",
            f"{unseen / total:.0%} of the hazard between the origin and entry lies before "
            f"{before:.4g}, when fewer than {_FEW_AT_RISK} had yet entered. It follows from the "
            "shape of the baselines alone. Check how much the estimates move with the origin.",
        )


def _late_entry(
    estimate: Estimate, shards: Shards[Cohort], subjects: int, delayed: int, entries: Floats
) -> Iterator[Flag]:
    parts = np.array(shards.map(_selected, estimate))
    _, late, weight, *effects = parts.sum(axis=0)
    if late >= _MANY_SUBJECTS * subjects:
        yield Flag(
            "very late entry",
            f"{late / subjects:.0%} of subjects had less than a {_LOW_SURVIVAL:.0%} chance of "
            f"reaching entry event-free, and the lowest chance is {parts[:, 0].min():.2g}. They "
            "are a strongly selected group, so what they say of the source population leans on the "
            "model.",
        )
    spec = estimate.layout.spec
    mean, variance = entry.source_moments(estimate)
    shifts = (np.array(effects) / weight - mean)[variance > 0] / np.sqrt(variance[variance > 0])
    watched = np.sort(entries)[:_FEW_AT_RISK][-1]
    if spec.entry.divides:
        if watched > spec.clock_origin:
            yield from _extrapolated(estimate, shards, watched)
    elif spec.entry.ignores:
        yield Flag(
            "entry not allowed for",
            f"Entry is after the origin for {counted(delayed, 'subject')}, "
            'yet entry_handling="ignore" counts the time before it as observed and event-free. '
            "That biases the hazards downwards.",
        )
    elif (shift := np.abs(shifts).max(initial=0)) > _NOTABLE_SHIFT:
        yield Flag(
            "entry not allowed for",
            "By the fitted hazards, surviving to entry moves a random effect's mean by "
            f'{shift:.2f} standard deviations, and entry_handling="source" assumes that it does '
            'not. Compare a fit with "entrants".',
        )


def _event_sums(shard: Cohort, estimate: Estimate) -> Floats:
    """By cause: events, their expected number, and the variance of the difference."""
    weights = shard.case_weights
    observed, expected = np.moveaxis(residuals.events_and_expected(estimate, shard), -1, 0)
    squares = weights if estimate.se == "model" else weights**2
    return np.array([weights @ observed, weights @ expected, squares @ expected])


def _unexpected_events(estimate: Estimate, shards: Shards[Cohort]) -> Iterator[Flag]:
    is_fitted = is_counted(estimate.census, shards)
    sums = np.sum(shards.map(_event_sums, estimate), axis=0)
    for cause, (observed, expected, variance) in zip(
        estimate.layout.processes, sums.T, strict=True
    ):
        if not is_fitted:  # The fitted events then add noise of their own.
            variance += expected**2 / max(estimate.census.events.get(cause.label, 0), 1)
        allowed = max(_NOTABLE_EXCESS * expected, _STANDARD_ERRORS * np.sqrt(variance))
        if abs(observed - expected) > allowed:
            yield Flag(
                "events not as expected",
                f"The {cause.exposure.noun} '{cause.label}' has {counted(observed, 'event')}, "
                f"where the fit expects {expected:,.0f} in the time at risk. Its risks are too "
                f"{'low' if observed > expected else 'high'} for these subjects.",
            )


def flags(estimate: Estimate, shards: Shards[Cohort]) -> tuple[Flag, ...]:
    """For a fit that did not converge, only those that need no estimates."""
    parts = shards.map(_Overview.of, estimate)
    subjects = sum(part.subjects for part in parts)
    delayed = sum(part.delayed for part in parts)
    earliest = np.hstack([part.earliest for part in parts])
    found = list(without_data(estimate))
    if estimate.layout.processes and not estimate.failure:
        if delayed and estimate.layout.causes:
            found += _late_entry(estimate, shards, subjects, delayed, earliest[0])
        found += _unexpected_events(estimate, shards)
    found += _small_risk_sets(earliest, subjects) if estimate.layout.processes else ()
    found += _thin_markers(estimate, np.sum([part.thin for part in parts], axis=0) / subjects)
    return tuple(found)
