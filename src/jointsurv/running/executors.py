"""Running tasks on any executor, with the data that they share sent as seldom as it allows."""

import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from jointsurv.errors import ModelError, optional
from jointsurv.threads import Budget, budget, serial_blas, using_threads, within

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")


def _run_alone(
    function: Callable[[S, T], R], shared: S, task: T, is_cancelled: Callable[[], bool] = bool
) -> R:
    with serial_blas(), within(Budget(1, is_cancelled)):
        budget().poll()
        return function(shared, task)


@lru_cache(maxsize=1)
def _read(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def _run_from_file(function: Callable[[Any, T], R], path: Path, task: T) -> R:
    """The file goes when the tasks are no longer wanted, which tells this process to stop."""
    return _run_alone(function, _read(path), task, lambda: not path.exists())


def _itself(shared: S) -> S:
    return shared


def _on_dask(
    executor: Any, function: Callable[[S, T], R], shared: S, tasks: Sequence[T], stack: ExitStack
) -> Iterator[tuple[T, Any]]:
    # Dask's executor gives no public way to the client that it wraps, or to its own options.
    client = getattr(executor, "_client", executor)
    options = getattr(executor, "_kwargs", {}) | {"pure": False}
    pending: dict[Any, T] = {}
    stack.callback(lambda: client.cancel(list(pending)))
    with warnings.catch_warnings():
        # Scattered data would be lost with their workers, and every unfinished task with them.
        warnings.filterwarnings("ignore", "Sending large graph")
        held = client.submit(partial(_itself, shared), **options)
        for task in tasks:
            pending[client.submit(partial(_run_alone, function, task=task), held, **options)] = task
    for future in optional("distributed", "dask").as_completed(pending, loop=client.loop):
        yield pending.pop(future), future


def _on_executor(
    executor: Any, function: Callable[[S, T], R], shared: S, tasks: Sequence[T], stack: ExitStack
) -> Iterator[tuple[T, futures.Future[R]]]:
    run: Callable[[T], R] = partial(_run_alone, function, shared)
    if isinstance(executor, futures.ThreadPoolExecutor):
        stopped = threading.Event()
        stack.callback(stopped.set)
        run = partial(run, is_cancelled=stopped.is_set)  # type: ignore[call-arg]
    elif isinstance(executor, futures.ProcessPoolExecutor):
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "shared.pickle"
        path.write_bytes(pickle.dumps(shared))
        run = partial(_run_from_file, function, path)
    pending: dict[futures.Future[R], T] = {}
    stack.callback(lambda: [future.cancel() for future in pending])
    for task in tasks:
        try:
            future = executor.submit(run, task)
        except futures.BrokenExecutor as error:
            future = futures.Future()
            future.set_exception(error)
        pending[future] = task
    for future in futures.as_completed(pending):
        yield pending.pop(future), future


def completed(
    executor: Any, threads: int | None, function: Callable[[S, T], R], shared: S, tasks: Sequence[T]
) -> Generator[tuple[T, futures.Future[R]], None, None]:
    """Each task, with the future of `function(shared, task)`, as it finishes.

    Closing this cancels the tasks that are left, and stops those that this machine is running.
    """
    # Some BLAS limits belong to a thread, and some to the process and the thread that set them.
    # So they are set here as well as in each task.
    with serial_blas(), ExitStack() as stack:
        if executor is None:
            with using_threads(threads):
                executor = stack.enter_context(futures.ThreadPoolExecutor(budget().threads))
        elif threads is not None:
            raise ModelError("An executor has its own number of workers. Leave out threads=.")
        elif not hasattr(executor, "submit"):
            raise ModelError("executor must be a concurrent.futures executor or a Dask client.")
        is_dask = hasattr(getattr(executor, "_client", executor), "get_executor")
        yield from (_on_dask if is_dask else _on_executor)(executor, function, shared, tasks, stack)
