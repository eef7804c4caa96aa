"""Learning a model's Encoding from its data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.sample import ShardedSample
from jointsurv.data.shards import Shards
from jointsurv.design.encoding import Column, Columns, Encoding, MarkerEncoding, ProcessEncoding
from jointsurv.design.factors import Learnt, expand, interact, learn_factor, merge_levels
from jointsurv.design.latent import latent_factor, refuse_changing
from jointsurv.design.points import Points
from jointsurv.design.processes import Exposure, exposure_of
from jointsurv.design.transformation_knots import placed_knots
from jointsurv.errors import DataError, ModelError
from jointsurv.spec import limits, misuse
from jointsurv.spec.baselines import BASELINES, Events
from jointsurv.spec.formula import Factor, RightSide
from jointsurv.spec.latent import MEMBERSHIP, is_latent
from jointsurv.spec.markers import Marker
from jointsurv.spec.model import Specification


def _marker_levels(cohort: Cohort, marker: str) -> tuple[list[Any], list[Any] | None]:
    y, declared = cohort.visits.measured[marker], cohort.levels.get(marker)
    found = np.unique(y[~np.isnan(y)])
    limits.require(len(found), limits.BASIS_COLUMNS, f"levels in the marker '{marker}'", DataError)
    return [declared[int(code)] if declared else code for code in found], declared


def _span(cohort: Cohort) -> tuple[float, float]:
    return cohort.entry.min() - cohort.origin, cohort.end.max() - cohort.origin


def _longest_spell(cohort: Cohort, exposure: Exposure) -> float:
    return float(Points.at_stops(cohort, exposure.spells(cohort)).clock.max(initial=0))


def _event_times(
    exposure: Exposure, labels: Sequence[str], cohort: Cohort
) -> tuple[Floats, Floats]:
    """Of some processes, on their baselines' clock, with weights."""
    events = [Points.at_stops(cohort, exposure.events(cohort, label)) for label in labels]
    subject = np.concatenate([points.subject for points in events])
    return np.concatenate([points.clock for points in events]), cohort.case_weights[subject]


def _events_by_stratum(
    cohort: Cohort, exposure: Exposure, label: str, strata: Sequence[Column]
) -> Floats:
    points = Points.at_stops(cohort, exposure.events(cohort, label))
    inside = points.matrix([column.regressors for column in strata])
    inside *= [[np.mean(column.by_class or 1)] for column in strata]  # As if classes were equal.
    return np.array([inside.sum(axis=1), inside @ cohort.case_weights[points.subject]])


class _Learner:
    def __init__(self, spec: Specification, shards: Shards[Cohort], labels: Sequence[str]) -> None:
        self.spec = spec
        self.shards = shards
        self.exposures = {label: exposure_of(spec, label) for label in labels}
        self.random_columns: dict[str, tuple[Column, ...]] = {}
        self.learnt: dict[tuple[str | None, Factor], Learnt] = {}
        firsts, lasts = zip(*shards.map(_span), strict=True)
        self.span = float(min(firsts)), float(max(lasts))
        self.pooled: dict[Exposure, ShardedSample] = {}

    def factor(self, marker: str | None, factor: Factor) -> Learnt:
        if self.spec.classes and not factor.link and is_latent(factor.expression):
            return latent_factor(factor, self.spec.classes)
        if factor.link is None:
            if (marker, factor) not in self.learnt:
                self.learnt[marker, factor] = learn_factor(self.shards, marker, factor)
            return self.learnt[marker, factor]
        if factor.link.association is not None:
            return Learnt((Column(factor.label, (), factor.label),))
        effects = self.random_columns[factor.link.marker]
        if not effects:
            raise ModelError(f"'{factor.label}' needs a marker with random effects.")
        named = enumerate(f"{factor.label}[{effect.name}]" for effect in effects)
        return Learnt(tuple(Column(name, (), factor.label, j) for j, name in named))

    def columns(self, marker: str | None, right: RightSide, own_intercept: bool) -> Columns:
        """Without its own intercept, a formula is coded as if it had one that is then left out."""
        learnt = {f: self.factor(marker, f) for term in right.terms + right.random for f in term}
        terms = right.terms if own_intercept else ((), *filter(None, right.terms))
        fixed, random = expand(terms, learnt)[not own_intercept :], expand(right.random, learnt)
        if marker is None or (own_intercept and () in terms):
            centres = {each.full[0]: each.centre for each in learnt.values() if each.centre}
            fixed = [
                replace(c, regressors=(replace(c.regressors[0], centre=centres[c]),))
                if c in centres and c not in random
                else c
                for c in fixed
            ]
        offsets = [self.factor(marker, Factor(text, text)) for text in right.offsets]
        if any(len(offset.full) > 1 or offset.reduced for offset in offsets):
            raise DataError("An offset must be one column of numbers.")
        return Columns(tuple(fixed), tuple(random), tuple(o.full[0].regressors[0] for o in offsets))

    def marker(self, marker: Marker) -> MarkerEncoding:
        columns = self.columns(marker.name, marker.right, marker.family.has_intercept)
        self.random_columns[marker.name] = columns.random
        if marker.scale:
            log_sigma = self.columns(marker.name, marker.scale.right, own_intercept=True)
            self.random_columns[marker.scale.name] = log_sigma.random
            return MarkerEncoding(columns, (), log_sigma=log_sigma)
        if not marker.family.has_levels:
            knots = placed_knots(marker.name, marker.family, self.shards)
            return MarkerEncoding(columns, (), knots=knots)
        found, declared = zip(*self.shards.map(_marker_levels, marker.name), strict=True)
        return MarkerEncoding(columns, merge_levels(found, declared[0]))

    def _events(self, label: str, strata: Sequence[Column], longest: float | None) -> Events:
        exposure = self.exposures[label]
        span = self.span if longest is None else (0.0, longest)
        raw, weighted = np.sum(self.shards.map(_events_by_stratum, exposure, label, strata), axis=0)
        # Weights that stand for repeated subjects count; those of a sample cannot make a few
        # events into many.
        count = float(np.clip(weighted, raw, 4 * raw).min())
        if not raw.any():
            evenly: Any = partial(np.interp, xp=[0, 1], fp=span)
            return Events(count, evenly, evenly, span)
        if exposure not in self.pooled:
            alike = [other for other, each in self.exposures.items() if each == exposure]
            self.pooled[exposure] = ShardedSample(
                self.shards, partial(_event_times, exposure, alike)
            )
        own = ShardedSample(self.shards, partial(_event_times, exposure, [label]))
        return Events(count, own.observed_quantiles, self.pooled[exposure].observed_quantiles, span)

    def membership(self) -> Columns | None:
        if self.spec.classes is None:
            return None
        self.shards.map(refuse_changing, self.spec.membership_covariates)
        return self.columns(None, self.spec.membership_formula, own_intercept=True)

    def frailty(self, label: str) -> None:
        """Learn a hazard's random effects, which other hazards may share."""
        terms = self.spec.hazard_of(label).random
        learnt = {factor: self.factor(None, factor) for term in terms for factor in term}
        self.random_columns[label] = tuple(expand(terms, learnt))

    def process(self, label: str) -> ProcessEncoding:
        right = self.spec.hazard_of(label)
        strata = interact([self.factor(None, f).full for f in right.strata])
        kind, knots = self.spec.baseline_of(label)
        exposure = self.exposures[label]
        longest = None
        if exposure.resets and not exposure.selects:
            longest = max(self.shards.map(_longest_spell, exposure))
        if BASELINES[kind].takes_knots:
            knots = BASELINES[kind].placed(knots, self._events(label, strata, longest)).knots
        columns = self.columns(None, right, own_intercept=False)
        return ProcessEncoding(label, columns, tuple(strata), knots or (), longest)


def _in_order(label: str) -> tuple[bool, int, str]:
    return not label.isdecimal(), int(label) if label.isdecimal() else 0, label


def learn(spec: Specification, shards: Shards[Cohort], causes: Sequence[str]) -> Encoding:
    """`causes` are those in the data; the model may name more."""
    histories = spec.histories
    named = {*causes, *spec.named_causes} - histories.recurrent.keys()
    if spec.has_events and not (named or (histories.recurrent and spec.hazard_of("1").is_empty)):
        named = {"1"}
    labels = [
        *(histories.transitions or sorted(named, key=_in_order)),
        *histories.recurrent,
    ]
    parts = [marker.name for marker in spec.parsed_markers] + [MEMBERSHIP] * bool(spec.classes)
    for label in {*labels} & {"random", *parts}:
        raise ModelError(f"'{label}' names a cause, so it cannot also name other parameters.")
    misuse.check(spec, labels)
    learner = _Learner(spec, shards, labels)
    markers = tuple(map(learner.marker, spec.parsed_markers))
    for label in labels:
        learner.frailty(label)
    return Encoding(
        markers, tuple(map(learner.process, labels)), *learner.span, membership=learner.membership()
    )
