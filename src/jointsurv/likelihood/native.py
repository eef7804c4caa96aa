"""A shard's log-likelihood and its derivatives, from the kernel."""

import copy
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, jacobian
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.time_rule import TimeRule
from jointsurv.likelihood.backend import Derivative, Derivatives, Evaluation
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.integrand import Integrand
from jointsurv.likelihood.mixture import Mixture
from jointsurv.likelihood.quadrature import Quadrature


class _Ready(NamedTuple):
    key: tuple[TimeRule, bool]
    numerator: Mixture
    denominator: Mixture | None


class Native:
    def __init__(self, cohort: Cohort, layout: Layout) -> None:
        self.cohort = cohort
        self.integrand = Integrand(layout, cohort)
        self._split = EntrySplit(layout)
        self._is_late = cohort.entry > cohort.origin
        self._divides = layout.spec.entry.divides and self._is_late.any()
        self._ready: _Ready | None = None

    def on(self, rule: TimeRule, split: bool = False) -> "Native":
        if split:
            numerator, denominator = self.integrand.split_at_entry(rule)
        else:
            numerator = self.integrand.given_all(rule)
            denominator = self.integrand.given_survival(rule) if self._divides else numerator
        return self._made(_Ready((rule, split), numerator, denominator if self._divides else None))

    def _made(self, ready: _Ready) -> "Native":
        made = copy.copy(self)
        made._ready = ready
        return made

    @property
    def node_bytes(self) -> int:
        """The memory that `on` took."""
        lasting = sum(a.nbytes for table in self.integrand.markers.tables.values() for a in table)
        return sum(each.nbytes for each in (self._ready or ())[1:] if each) - lasting

    def evaluate(
        self, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative] = ()
    ) -> Evaluation:
        key = quadrature.rule, quadrature.split
        if self._ready is None or self._ready.key != key:
            return self.on(*key).evaluate(parameters, quadrature, wanted)
        _, numerator, denominator = self._ready
        if quadrature.split:
            parameters = self._split.extended(parameters)
        weights, survival = self.cohort.weights, np.zeros(len(self.cohort))
        for_hessian = quadrature.sharpness is not None or "hessian" in wanted
        cancels = for_hessian and not self.integrand.markers.channels
        with np.errstate(all="ignore"):
            above, found = numerator.differentiated(
                parameters,
                quadrature.sharper(self.integrand.rank) if cancels else quadrature,
                wanted,
                weights,
            )
            log_numerator = above.log_integral + self._add_remainders(found, parameters, wanted)
            capped = above.capped
            variance = above.variance
            if denominator:
                below, less = denominator.differentiated(parameters, quadrature, wanted, weights)
                np.minimum(below.log_integral, 0, out=survival, where=self._is_late)
                found -= less
                capped += below.capped
                variance = variance + below.variance
        whole, before = self._split.separated(found) if quadrature.split else (found, None)
        return Evaluation(log_numerator, survival, whole, before, capped, variance)

    def _add_remainders(
        self, found: Derivatives, parameters: Floats, wanted: Collection[Derivative]
    ) -> Floats:
        """Adds their derivatives to those found, and returns their values."""
        values = np.zeros(len(self.cohort))
        for part in self.integrand.markers.tallies:
            own = parameters[part.own]
            values += part.counts.dot(part.of_kind(own))
            if not wanted or not len(own):
                continue
            slopes = jacobian(part.of_kind, own)
            found.gradient[part.own] += part.totals @ slopes
            if "hessian" in wanted:
                found.hessian[part.own, part.own] += part.hessian(own, part.totals)
            if "scores" in wanted:
                found.scores[:, part.own] += part.counts @ slopes
        return values


class MarkersAlone(Native):
    """Their own likelihood, in which no hazard plays a part."""

    def on(self, rule: TimeRule, split: bool = False) -> Native:
        return self._made(_Ready((rule, split), self.integrand.given_markers(), None))
