"""The log-likelihood summed over shards."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import LocalShards, Shards
from jointsurv.design.layout import Layout
from jointsurv.design.time_rule import TimeRule
from jointsurv.errors import ModelError
from jointsurv.likelihood.backend import Backend, Derivative, Derivatives, Evaluation
from jointsurv.likelihood.native import MarkersAlone, Native
from jointsurv.likelihood.quadrature import Probe, Quadrature, probing_subjects
from jointsurv.likelihood.reference import Reference

BACKENDS: dict[str, Callable[[Cohort, Layout], Backend]] = {
    "native": Native,
    "reference": Reference,
}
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
    capped: int  # Integrals whose grids a limit kept from the tolerance.
    variance: float  # Of the value's random error, from any spheres.

    @classmethod
    def of(cls, found: Evaluation, weights: Floats | None) -> "Sums":
        with np.errstate(all="ignore"):
            value = np.sum(found.loglik if weights is None else weights * found.loglik)
            variance = np.sum(found.variance * (1 if weights is None else weights**2))
        whole, before = found.derivatives, found.before_entry or Derivatives.of(0)
        arrays = whole.gradient, whole.hessian, before.gradient, before.hessian
        return cls(float(value), *arrays, found.capped, float(variance))

    @classmethod
    def total(cls, parts: Sequence["Sums"]) -> "Sums":
        with np.errstate(all="ignore"):
            value, *arrays = (
                reduce(add, [getattr(part, field.name) for part in parts]) for field in fields(cls)
            )
            is_finite = np.isfinite(value + sum(map(np.sum, arrays)))
        return cls(float(value) if is_finite else -np.inf, *arrays)

    def scaled(self, factor: float) -> "Sums":
        """As if each subject weighed so much more. Nothing is counted as capped."""
        with np.errstate(all="ignore"):
            scaled = {field.name: factor * getattr(self, field.name) for field in fields(self)}
        return replace(Sums(**scaled), capped=0, variance=factor**2 * self.variance)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums.total([self, other.scaled(-1)])

    def moved(self, step: Floats) -> "Sums":
        """After a step in the parameters, by as much of Taylor's series as it holds."""
        turn = self.hessian @ step if self.hessian.size else 0
        before_turn = self.before_hessian @ step if self.before_hessian.size else 0
        return replace(
            self,
            value=self.value + float((self.gradient + turn / 2) @ step),
            gradient=self.gradient + turn,
            before_gradient=self.before_gradient + before_turn,
        )

    def without_hessian(self) -> "Sums":
        return replace(self, hessian=np.zeros((0, 0)), before_hessian=np.zeros((0, 0)))


def _on(backend: Backend, rule: TimeRule, split: bool) -> Backend:
    return backend.on(rule, split)


def _node_bytes(backend: Backend, rule: TimeRule) -> int:
    ready = backend.on(rule)
    return ready.node_bytes if isinstance(ready, Native) else 0


def _sums(
    backend: Backend, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative]
) -> Sums:
    with np.errstate(all="ignore"):
        return Sums.of(backend.evaluate(parameters, quadrature, wanted), backend.cohort.weights)


def _ready_with_sums(
    backend: Backend, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative]
) -> tuple[Backend, Sums]:
    ready = backend.on(quadrature.rule, quadrature.split)
    return ready, _sums(ready, parameters, quadrature, wanted)


class Objective:
    def __init__(self, layout: Layout, cohorts: Shards[Cohort], backend: str = "native") -> None:
        if backend not in BACKENDS:
            raise ModelError(f"Unknown backend {backend!r}. Choose from {', '.join(BACKENDS)}.")
        self.layout = layout
        self.cohorts = cohorts
        self.backend = backend
        self.shards = cohorts.derive(BACKENDS[backend], layout)
        self._ready: tuple[tuple[TimeRule, bool], Shards[Backend]] | None = None

    def of_markers(self) -> "Objective":
        """The markers' own log-likelihood, which serves to find starts."""
        alone = copy.copy(self)
        alone.shards = self.cohorts.derive(MarkersAlone, self.layout)
        alone._ready = None
        return alone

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
        quadrature: Quadrature,
        wanted: Collection[Derivative] = (),
        once: bool = False,
    ) -> Sums:
        """With `once`, each shard's time nodes are dropped as soon as they are used."""
        key = quadrature.rule, quadrature.split
        is_new = not once and (self._ready is None or self._ready[0] != key)
        if is_new and isinstance(self.shards, LocalShards) and self._has_room(quadrature.rule):
            # One thread then lays out nodes, which holds the GIL, while the others integrate.
            self._ready = None
            both = self.shards.map(_ready_with_sums, parameters, quadrature, wanted)
            self._ready = key, LocalShards([ready for ready, _ in both])
            return Sums.total([sums for _, sums in both])
        shards = self.shards if once else self.ready(*key)
        return Sums.total(shards.map(_sums, parameters, quadrature, wanted))

    @cached_property
    def probe(self) -> Probe:
        subjects = Native(self.cohorts.first(probing_subjects), self.layout)
        return Probe(self.layout, subjects, subjects.integrand.rank, self.backend == "native")
