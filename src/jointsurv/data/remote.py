"""Shards that stay on the workers of a dask.distributed cluster.

The scheduler remembers how each piece was made, so it remakes those of a worker that is lost.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import getitem
from typing import Any, TypeVar

from jointsurv.data.shards import Shards
from jointsurv.errors import DataError, ModelError

T = TypeVar("T")
R = TypeVar("R")
# Regrouping takes a task for each shard and group, all of which the scheduler has to remember.
_MOST_GROUPS = 8


class Held:
    """A task's value, or the refusal in its place, which a worker would log as a crash.

    Dask neither looks inside it nor guesses its size, so it does not move a piece lightly.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._value = self._refusal = None
        try:
            self._value = make()
        except (DataError, ModelError) as refusal:
            self._refusal = type(refusal)(*refusal.args)

    def value(self) -> Any:
        if self._refusal is not None:
            raise self._refusal
        return self._value

    @cached_property
    def _bytes(self) -> int:
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self._value, protocol=5, buffer_callback=arrays.append)
        return len(rest) + sum(array.raw().nbytes for array in arrays)

    def __sizeof__(self) -> int:
        return self._bytes


class _Call:
    """A function with all its arguments but the piece, in a form that Dask leaves alone."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._function = function
        self._arguments = arguments

    def apply(self, piece: Held) -> Any:
        return self._function(piece.value(), *self._arguments)


def _on_shard(piece: Held, call: _Call) -> Held:
    return Held(partial(call.apply, piece))


def _joined(*parts: Held) -> Held:
    return Held(lambda: [part.value() for part in parts])


def _for_workers(call: _Call) -> _Call:
    return call


@dataclass(frozen=True)
class RemoteShards(Shards[T]):
    client: Any
    futures: Sequence[Any]  # Each of a Held piece.

    def _submit(self, futures: Sequence[Any], call: Any) -> list[Any]:
        return list(self.client.map(_on_shard, futures, call=call, pure=False))

    def _gather(self, futures: Sequence[Any], call: _Call) -> list[Any]:
        return [held.value() for held in self.client.gather(self._submit(futures, call))]

    def map(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        return self._gather(self.futures, _Call(function, arguments))

    def derive(self, function: Callable[..., R], *arguments: Any) -> "RemoteShards[R]":
        # As a task of its own, the call travels once to each worker, and not with each shard.
        call = self.client.submit(_for_workers, _Call(function, arguments), pure=False)
        return RemoteShards(self.client, self._submit(self.futures, call))

    def first(self, function: Callable[..., R], *arguments: Any) -> R:
        found: R = self._gather(self.futures[:1], _Call(function, arguments))[0]
        return found

    def regroup(self, function: Callable[[T, int], Sequence[R]]) -> "RemoteShards[list[R]]":
        count = min(len(self.futures), _MOST_GROUPS)
        divided = self.derive(function, count)
        groups = [divided.derive(getitem, place).futures for place in range(count)]
        joined = [self.client.submit(_joined, *parts, pure=False) for parts in groups]
        return RemoteShards(self.client, joined)
