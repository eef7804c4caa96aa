"""A cohort in pieces, and the threads that work on them.

Everything that a fit learns from the data is a function mapped over shards, with small results
that are then merged. So one fit runs the same way in this process and on a cluster.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from jointsurv.arrays import Ints
from jointsurv.data.cohort import Cohort
from jointsurv.errors import DataError, ModelError

SHARD_SIZE = 8192

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


@dataclass(frozen=True)
class Budget:
    """The threads that the running code may use, and a signal that it should give up."""

    threads: int = 1
    cancelled: threading.Event = field(default_factory=threading.Event)


_budget: ContextVar[Budget] = ContextVar("budget", default=Budget())  # noqa: B039


def budget() -> Budget:
    return _budget.get()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Let the enclosed code use this many threads. None means one for each available core."""
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise ModelError(f"threads must be a whole number, at least 1, or None, not {threads!r}.")
    token = _budget.set(Budget(min(int(threads or available_cores()), 1024)))
    try:
        yield
    finally:
        _budget.reset(token)


class Shards(Protocol[T_co]):
    """Pieces of data, each about a representative part of the cohort. Functions must pickle."""

    def map(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        """function(piece, *arguments) for each piece, always in the same order."""

    def derive(self, function: Callable[..., R], *arguments: Any) -> "Shards[R]":
        """The same, with the results left where the pieces are."""

    def first(self, function: Callable[..., R], *arguments: Any) -> R:
        """The function of the first piece alone."""


@dataclass(frozen=True)
class LocalShards(Generic[T]):
    pieces: Sequence[T]

    def map(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        threads = budget().threads
        workers = min(threads, len(self.pieces))
        # With few pieces, threads stay busier inside the kernel.
        if threads == 1 or (len(self.pieces) < 2 * threads and threads % len(self.pieces)) or workers == 1:
            return [function(piece, *arguments) for piece in self.pieces]
        each = Budget(threads // workers)
        with ThreadPoolExecutor(workers, initializer=_budget.set, initargs=(each,)) as pool:
            try:
                return list(pool.map(lambda piece: function(piece, *arguments), self.pieces))
            finally:
                each.cancelled.set()

    def derive(self, function: Callable[..., R], *arguments: Any) -> "LocalShards[R]":
        return LocalShards(self.map(function, *arguments))

    def first(self, function: Callable[..., R], *arguments: Any) -> R:
        return function(self.pieces[0], *arguments)


def dealt(cohort: Cohort) -> list[Ints]:
    """Subjects dealt out in order of entry.

    Each hand is then like the whole cohort, and neighbours, which share a vector in the kernel,
    need grids of about the same size.
    """
    order = np.argsort(cohort.entry + 1e-3 * cohort.exit, kind="stable")
    count = -(-len(cohort) // SHARD_SIZE)
    count += count % 2 if count > 1 else 0
    return [np.ascontiguousarray(order[k::count]) for k in range(count)]


def split(cohort: Cohort) -> LocalShards[Cohort]:
    if not len(cohort):
        raise DataError("No subject is left after those that were dropped.")
    first, *rest = LocalShards(dealt(cohort)).map(cohort.of)
    return LocalShards([replace(first, dropped=cohort.dropped), *rest])


def in_cohort_order(shards: LocalShards[Cohort], results: Sequence[Any]) -> Any:
    """Join the shards' arrays, each with a row for each subject."""
    joined = np.concatenate(results)
    ordered = np.empty_like(joined)
    ordered[np.concatenate([piece.position for piece in shards.pieces])] = joined
    return ordered
