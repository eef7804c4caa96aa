"""Tasks as they finish, with a progress bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from jointsurv.running.executors import completed
from jointsurv.signals import tidy_if_ended

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def finishing(
    function: Callable[[S, T], R],
    shared: S,
    tasks: Sequence[T],
    *,
    executor: Any,
    threads: int | None,
    progress: bool | None,
    title: str,
    already_done: int = 0,
) -> Iterator[Iterable[tuple[T, Future[R]]]]:
    """Gives each task with the finished future of `function(shared, task)`.

    Leaving, for whatever reason, stops the rest and removes any copy of `shared` from the disk.
    """
    with (
        tidy_if_ended(),
        closing(completed(executor, threads, function, shared, tasks)) as finished,
        tqdm(
            finished,
            title,
            already_done + len(tasks),
            leave=False,
            initial=already_done,
            disable=None if progress is None else not progress,
            delay=0 if progress else 1,
        ) as shown,
    ):
        yield shown
