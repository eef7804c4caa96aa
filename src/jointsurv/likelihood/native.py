"""A shard's log-likelihood and its derivatives, from the kernel."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, jacobian, weighted_hessian
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.time_rule import TimeRule
from jointsurv.likelihood.backend import Accuracy, Derivative, Derivatives, Evaluation
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.integrand import Integral, Integrand


class _Sums(Derivatives):
    """Derivatives as parts are added to them."""

    wanted: Collection[Derivative]
    capped = 0


class _Ready(NamedTuple):
    key: tuple[TimeRule, bool]
    numerator: Integral
    denominator: Integral | None


class Native:
    def __init__(self, cohort: Cohort, layout: Layout) -> None:
        self.cohort, self.layout = cohort, layout
        self.integrand = Integrand(layout, cohort)
        self._split = EntrySplit(layout)
        self._totals = [cohort.case_weights @ part.counts for part in self.integrand.remainders]
        self._ready: _Ready | None = None

    def on(self, rule: TimeRule, split: bool = False) -> "Native":
        integrand, ready = self.integrand, copy.copy(self)
        delayed = np.any(self.cohort.entry > self.cohort.origin)
        divides = delayed and self.layout.spec.entry_handling == "entrants"
        if split and divides:
            ready._ready = _Ready((rule, split), *integrand.split_at_entry(rule))
            return ready
        denominator = integrand.given_survival(integrand.before_entry(rule)) if divides else None
        numerator = integrand.given_all(integrand.history(rule))
        ready._ready = _Ready((rule, split), numerator, denominator)
        return ready

    @property
    def node_bytes(self) -> int:
        """The memory that `on` took."""
        tables = [each.problem.tables[0] for each in (self._ready or ())[1:] if each]
        return sum(array.nbytes for table in tables for array in table)

    def evaluate(
        self, parameters: Floats, accuracy: Accuracy, wanted: Collection[Derivative] = ()
    ) -> Evaluation:
        key = accuracy.rule, accuracy.split
        if self._ready is None or self._ready.key != key:
            return self.on(*key).evaluate(parameters, accuracy, wanted)
        if accuracy.split:
            parameters = self._split.extended(parameters)
        sums = _Sums(**vars(Derivatives.zeros(len(parameters), len(self.cohort), wanted)))
        sums.wanted = wanted
        add = self._add_mixture if self.layout.spec.n_mass_points else self._add_normal
        # Gaussian markers make the information a small difference of large terms. They also make
        # the numerator's grid small, so a finer one costs little.
        cancels = "hessian" in wanted and not self.integrand._marker_tables
        sharper = replace(accuracy, tolerance=accuracy.tolerance / 20) if cancels else accuracy
        with np.errstate(all="ignore"):
            numerator = add(sums, 1, self._ready.numerator, parameters, sharper)
            numerator += self._add_remainders(sums, parameters)
            survival = np.zeros(len(self.cohort))
            if self._ready.denominator is not None:
                found = add(sums, -1, self._ready.denominator, parameters, accuracy)
                np.minimum(found, 0, out=survival, where=self.cohort.entry > self.cohort.origin)
            whole, before = self._split.separated(sums) if accuracy.split else (sums, None)
        return Evaluation(numerator, survival, whole, before, sums.capped)

    def _add_normal(
        self, sums: _Sums, sign: int, integral: Integral, parameters: Floats, accuracy: Accuracy
    ) -> Floats:
        result = integral.in_class(0, parameters, accuracy, sums.wanted, self.cohort.weights)
        places = integral.places[0]
        sums.capped += int(np.sum(result.nodes < 0))
        if result.gradient is not None:
            sums.gradient[places] += sign * result.gradient
        if result.hessian is not None:
            sums.hessian[places[:, None], places] += sign * result.hessian
        if result.scores is not None:
            sums.scores[:, places] += sign * result.scores
        return result.log_integral

    def _add_mixture(
        self, sums: _Sums, sign: int, integral: Integral, parameters: Floats, accuracy: Accuracy
    ) -> Floats:
        """Fisher's and Louis' identities, with the class as what is missing."""
        posterior = integral.posterior(parameters, accuracy, ["scores"] if sums.wanted else [])
        if not sums.wanted:
            return posterior.log_integral
        weights, prior = self.cohort.case_weights, self.layout.class_probabilities(parameters)
        logits = slice(self.layout.random.stop - len(prior), self.layout.random.stop)
        mean = np.zeros((len(weights), len(parameters)))
        for g, (places, share) in enumerate(zip(integral.places, posterior.shares, strict=True)):
            scores = np.zeros_like(mean)
            own = np.asarray(posterior.results[g].scores)
            scores[:, places] = np.where(share[:, None] > 0, own, 0)
            scores[:, logits] = np.eye(len(prior))[g] - prior
            mean += share[:, None] * scores
            if "hessian" in sums.wanted:
                within = integral.in_class(g, parameters, accuracy, ["hessian"], weights * share)
                assert within.hessian is not None
                sums.hessian[places[:, None], places] += sign * within.hessian
                sums.hessian += sign * (scores.T * (weights * share)) @ scores
        sums.gradient += sign * weights @ mean
        if "hessian" in sums.wanted:
            sums.hessian -= sign * (mean.T * weights) @ mean
            curvature = np.diag(prior) - np.outer(prior, prior)
            sums.hessian[logits, logits] -= sign * weights.sum() * curvature
        if "scores" in sums.wanted:
            sums.scores += sign * mean
        return posterior.log_integral

    def _add_remainders(self, sums: _Sums, parameters: Floats) -> Floats:
        values = np.zeros(len(self.cohort))
        for part, totals in zip(self.integrand.remainders, self._totals, strict=True):
            own = parameters[part.own]
            values += part.counts.dot(part.of_kind(own))
            if not sums.wanted or not len(own):
                continue
            slopes = jacobian(part.of_kind, own)
            sums.gradient[part.own] += totals @ slopes
            if "hessian" in sums.wanted:
                sums.hessian[part.own, part.own] += weighted_hessian(part.of_kind, own, totals)
            if "scores" in sums.wanted:
                sums.scores[:, part.own] += part.counts @ slopes
        return values
