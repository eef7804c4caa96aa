"""The log-likelihood summed over shards, and the choice of its time rule."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import LocalShards, Shards
from jointsurv.design.layout import Layout
from jointsurv.design.time_rule import ORDERS, TimeRule
from jointsurv.errors import ModelError
from jointsurv.kernel import MAX_NODES
from jointsurv.likelihood.backend import Accuracy, Backend, Derivative, Derivatives, Evaluation
from jointsurv.likelihood.native import Native
from jointsurv.likelihood.reference import Reference

BACKENDS: dict[str, Callable[[Cohort, Layout], Backend]] = {
    "native": Native,
    "reference": Reference,
}
_PROBES = 48
_MANY_SHARDS = 16
_MOST_NODE_BYTES = 2**29


@dataclass(frozen=True)
class Sums:
    """Over subjects, with their weights."""

    value: float  # Minus infinity where anything could not be computed.
    gradient: Floats
    hessian: Floats
    # With a split at entry: U- and its Jacobian, as in `Evaluation.before_entry`.
    before_gradient: Floats
    before_hessian: Floats

    @classmethod
    def of(cls, found: Evaluation, weights: Floats | None) -> "Sums":
        with np.errstate(all="ignore"):
            value = np.sum(found.loglik if weights is None else weights * found.loglik)
        whole, before = found.derivatives, found.before_entry or Derivatives.zeros(0, 0, ())
        return cls(float(value), whole.gradient, whole.hessian, before.gradient, before.hessian)

    @classmethod
    def total(cls, parts: Sequence["Sums"]) -> "Sums":
        with np.errstate(all="ignore"):
            value, *arrays = (
                np.sum([getattr(part, field.name) for part in parts], axis=0)
                for field in fields(cls)
            )
            is_finite = np.isfinite(value + sum(array.sum() for array in arrays))
        return cls(float(value) if is_finite else -np.inf, *arrays)


def _on(backend: Backend, rule: TimeRule, split: bool) -> Backend:
    return backend.on(rule, split)


def _node_bytes(backend: Backend, rule: TimeRule) -> int:
    ready = backend.on(rule)
    return ready.node_bytes if isinstance(ready, Native) else 0


def _sums(
    backend: Backend, parameters: Floats, accuracy: Accuracy, wanted: Collection[Derivative]
) -> Sums:
    with np.errstate(all="ignore"):
        return Sums.of(backend.evaluate(parameters, accuracy, wanted), backend.cohort.weights)


def _probes(cohort: Cohort) -> Cohort:
    """Subjects that test a time rule: those followed longest, and a spread of the rest."""
    order = np.argsort(cohort.exit, kind="stable")
    spread = np.linspace(0, len(cohort) - 1, _PROBES * 3 // 4).astype(np.int64)
    return cohort.of(np.union1d(order[spread], order[-_PROBES // 4 :]))


def disagreement(first: Evaluation, second: Evaluation) -> Floats:
    """How far each subject's integrals differ between two evaluations."""
    with np.errstate(invalid="ignore"):
        numerators = np.abs(first.log_numerator - second.log_numerator)
        return np.asarray(numerators + np.abs(first.log_entry_survival - second.log_entry_survival))


class Objective:
    def __init__(self, layout: Layout, cohorts: Shards[Cohort], backend: str = "native") -> None:
        if backend not in BACKENDS:
            raise ModelError(f"Unknown backend {backend!r}. Choose from {', '.join(BACKENDS)}.")
        self.layout, self.cohorts, self.backend = layout, cohorts, backend
        self.shards = cohorts.derive(BACKENDS[backend], layout)
        self._ready: tuple[tuple[TimeRule, bool], Shards[Backend]] | None = None
        self._ready_probes: dict[TimeRule, Backend] = {}

    def ready(self, rule: TimeRule, split: bool = False) -> Shards[Backend]:
        """The shards with their time nodes laid out. Only the latest rule's are kept."""
        ready = self._ready
        if ready is None or ready[0] != (rule, split):
            ready = self._ready = None
            shards = self.shards.derive(_on, rule, split) if self._has_room(rule) else self.shards
            ready = self._ready = (rule, split), shards
        return ready[1]

    def _has_room(self, rule: TimeRule) -> bool:
        """Past a budget, this process lays nodes out anew for each pass. Workers keep theirs."""
        count = len(self.shards.pieces) if isinstance(self.shards, LocalShards) else 0
        return (
            count < _MANY_SHARDS or count * self.shards.first(_node_bytes, rule) < _MOST_NODE_BYTES
        )

    def sums(
        self,
        parameters: Floats,
        accuracy: Accuracy,
        wanted: Collection[Derivative] = (),
        once: bool = False,
    ) -> Sums:
        """With `once`, each shard's time nodes are dropped as soon as they are used."""
        shards = self.shards if once else self.ready(accuracy.rule, accuracy.split)
        return Sums.total(shards.map(_sums, parameters, accuracy, wanted))

    @cached_property
    def probe(self) -> Native:
        return Native(self.cohorts.first(_probes), self.layout)

    @property
    def rank(self) -> int:
        """The directions of the random effects that need quadrature."""
        return self.probe.integrand.rank

    def finer(self, accuracy: Accuracy, parameters: Floats, steps: int = 2) -> Accuracy:
        """The accuracy with a time rule some steps up the ladder, as far as that goes."""
        order = ORDERS[min(ORDERS.index(accuracy.rule.order) + steps, len(ORDERS) - 1)]
        return replace(accuracy, rule=self.layout.time_rule(order, parameters))

    def refined(self, accuracy: Accuracy, parameters: Floats) -> Accuracy:
        """Finer quadrature, over time and over the random effects."""
        tolerance, nodes = (
            max(accuracy.tolerance / 20, 1e-13),
            min(4 * accuracy.max_nodes, MAX_NODES),
        )
        return self.finer(replace(accuracy, tolerance=tolerance, max_nodes=nodes), parameters)

    def accuracy(
        self, parameters: Floats, tolerance: float, max_nodes: float = MAX_NODES
    ) -> Accuracy:
        """The lowest time rule that meets the tolerance, with room to spare, on a few subjects."""
        found: dict[TimeRule, Evaluation] = {}
        # A grid that moved with the rule would add its own error to their difference.
        grid_order = 7 if self.rank <= 2 else 3 if self.rank <= 5 else 2

        def probed(accuracy: Accuracy) -> Evaluation:
            rule = accuracy.rule
            if rule not in self._ready_probes:
                self._ready_probes[rule] = self.probe.on(rule)
            if rule not in found:
                found[rule] = self._ready_probes[rule].evaluate(
                    parameters, replace(accuracy, grid_order=grid_order)
                )
            return found[rule]

        lowest = next((order for order in ORDERS if order >= 1 - np.log10(tolerance)), ORDERS[-1])
        accuracy = Accuracy(self.layout.time_rule(lowest, parameters), tolerance, max_nodes)
        while self.backend == "native" and accuracy.rule.order < ORDERS[-3]:
            error = disagreement(probed(accuracy), probed(self.finer(accuracy, parameters))).max()
            if not error > max(tolerance / 4, 1e-12):
                break
            accuracy = self.finer(accuracy, parameters, 1 + int(error > 100 * tolerance))
        return accuracy
