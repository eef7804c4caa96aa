"""Running a batch's tasks on any executor, with the shared data sent as seldom as it allows."""

import pickle
import tempfile
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from jointsurv.batch.tasks import Outcome, Shared, Task, run
from jointsurv.errors import ModelError
from jointsurv.threads import budget, serial_blas, using_threads


@lru_cache(maxsize=1)
def _read(path: Path) -> Shared:
    shared: Shared = pickle.loads(path.read_bytes())
    return shared


def _run_alone(shared: Shared | Path, task: Task) -> Outcome:
    with serial_blas(), using_threads(1):
        return run(_read(shared) if isinstance(shared, Path) else shared, task)


def _submitter(
    executor: Any, threads: int | None, shared: Shared, stack: ExitStack
) -> Callable[[Task], futures.Future[Outcome]]:
    if executor is None:
        with using_threads(threads):
            executor = stack.enter_context(futures.ThreadPoolExecutor(budget().threads))
    elif threads is not None:
        raise ModelError("An executor has its own number of workers. Leave out threads=.")
    # Dask's executor gives no public way to the client that it wraps.
    client = getattr(executor, "_client", executor)
    handle: Any = shared
    if hasattr(client, "get_executor"):
        [handle] = client.scatter([shared], broadcast=True, hash=False)
        executor = client.get_executor(pure=False) if executor is client else executor
    elif isinstance(executor, futures.ProcessPoolExecutor):
        handle = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "shared.pickle"
        handle.write_bytes(pickle.dumps(shared))
    elif not hasattr(executor, "submit"):
        raise ModelError("executor must be a concurrent.futures executor or a Dask client.")
    return partial(executor.submit, _run_alone, handle)


def completed(
    executor: Any, threads: int | None, shared: Shared, tasks: Sequence[Task]
) -> Generator[tuple[Task, Outcome], None, None]:
    """Each task's outcome as it finishes. Closing this cancels those that have not started."""
    # Some BLAS limits belong to a thread, and some to the process and the thread that set them.
    # So they are set here as well as in each task.
    with serial_blas(), ExitStack() as stack:
        submit = _submitter(executor, threads, shared, stack)
        pending: dict[futures.Future[Outcome], Task] = {}
        stack.callback(lambda: [future.cancel() for future in pending])
        for task in tasks:
            try:
                pending[submit(task)] = task
            except futures.BrokenExecutor as error:
                yield task, Outcome.of_error(error)
        for future in futures.as_completed(pending):
            try:
                outcome = future.result()
            except Exception as error:  # Whatever befell one fit, the rest go on.
                outcome = Outcome.of_error(error)
            yield pending.pop(future), outcome
