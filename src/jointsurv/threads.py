"""How many threads the running code may use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from jointsurv.errors import ModelError

T = TypeVar("T")
R = TypeVar("R")


class lazy(Generic[T, R]):
    """A cached property for a shard. Before Python 3.12, functools' holds one lock for all."""

    def __init__(self, compute: Callable[[T], R]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: T, owner: type | None = None) -> R:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


@dataclass(frozen=True)
class Budget:
    threads: int = 1
    is_cancelled: Callable[[], bool] = bool  # By default, never.

    def poll(self) -> None:
        """Only the main thread hears Ctrl-C, so long work on another calls this."""
        if self.is_cancelled():
            raise CancelledError


_budget: ContextVar[Budget] = ContextVar("budget", default=Budget())  # noqa: B039


def budget() -> Budget:
    return _budget.get()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def within(allowed: Budget) -> Iterator[None]:
    token = _budget.set(allowed)
    try:
        yield
    finally:
        _budget.reset(token)


@cache
def _keep_freed_memory() -> None:
    """Free one large block that was never touched.

    glibc then reuses smaller ones. Until then it gives each shard's arrays back to the system and
    faults them in again, which stalls every thread.
    """
    np.empty(30 * 2**20, dtype=np.uint8)


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """Let the enclosed code use this many threads. None means one for each available core."""
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise ModelError(f"threads must be a whole number, at least 1, or None, not {threads!r}.")
    _keep_freed_memory()
    with within(replace(budget(), threads=min(int(threads or available_cores()), 1024))):
        yield


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread. Its idle threads spin, and slow the kernel's.

    A limit may be the whole process's. A fit that starts during another then finds one thread, and
    would put that back. So the last to leave restores what the first found.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._first_found: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._first_found = _blas().limit(limits=None)
            self._users += 1
        try:
            with _blas().limit(limits=1):
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    with self._first_found:
                        pass  # Leaving restores the limits, and lets other threads set them.


serial_blas = _SerialBlas()


def threaded_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over the budget's threads, or give them to each call in turn if that idles fewer."""
    whole = budget()

    def unless_cancelled(item: T) -> R:
        budget().poll()
        return function(item)

    workers = min(whole.threads, len(items))
    if workers < 2 or (len(items) < 2 * whole.threads and whole.threads % len(items)):
        return [unless_cancelled(item) for item in items]
    stopped = threading.Event()
    each = Budget(whole.threads // workers, lambda: stopped.is_set() or whole.is_cancelled())
    with ThreadPoolExecutor(workers, initializer=_budget.set, initargs=(each,)) as pool:
        try:
            return list(pool.map(unless_cancelled, items))
        finally:
            stopped.set()
