"""How many threads the running code may use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from jointsurv.errors import ModelError

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Budget:
    threads: int = 1
    cancelled: threading.Event = field(default_factory=threading.Event)

    def poll(self) -> None:
        """Only the main thread hears Ctrl-C, so long work on another calls this."""
        if self.cancelled.is_set():
            raise CancelledError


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


_libraries = cache(ThreadpoolController)


def serial_blas() -> AbstractContextManager[object]:
    """Holds BLAS to one thread. Its idle threads spin, and slow the kernel's."""
    return cast(AbstractContextManager[object], _libraries().limit(limits=1, user_api="blas"))


def threaded_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over the budget's threads, or give them to each call in turn if that idles fewer."""
    threads = budget().threads
    workers = min(threads, len(items))
    if workers < 2 or (len(items) < 2 * threads and threads % len(items)):
        return [function(item) for item in items]
    each = Budget(threads // workers)
    with ThreadPoolExecutor(workers, initializer=_budget.set, initargs=(each,)) as pool:
        try:
            return list(pool.map(function, items))
        finally:
            each.cancelled.set()
