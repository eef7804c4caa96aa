"""A cohort in pieces.

Everything that a fit learns from the data is a function mapped over shards, with small results
that are then merged. So one fit runs the same way in this process and on a cluster.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from jointsurv.arrays import Ints
from jointsurv.data.cohort import Cohort, require_subjects
from jointsurv.threads import threaded_map

SHARD_SIZE = 8192

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


class Shards(Protocol[T_co]):
    """Pieces of data, each about a representative part of the cohort. Functions must pickle."""

    def map(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        """function(piece, *arguments) for each piece, always in the same order."""

    def derive(self, function: Callable[..., R], *arguments: Any) -> "Shards[R]":
        """The same, with the results left where the pieces are."""

    def first(self, function: Callable[..., R], *arguments: Any) -> R:
        """The function of the first piece alone."""

    def regroup(self, function: Callable[[T_co, int], Sequence[R]]) -> "Shards[list[R]]":
        """function(piece, count) cuts each in `count`. New piece k lists the k-th parts."""


@dataclass(frozen=True)
class LocalShards(Shards[T]):
    pieces: Sequence[T]

    def map(self, function: Callable[..., R], *arguments: Any) -> list[R]:
        return threaded_map(lambda piece: function(piece, *arguments), self.pieces)

    def derive(self, function: Callable[..., R], *arguments: Any) -> Shards[R]:
        return LocalShards(self.map(function, *arguments))

    def first(self, function: Callable[..., R], *arguments: Any) -> R:
        return function(self.pieces[0], *arguments)

    def regroup(self, function: Callable[[T, int], Sequence[R]]) -> Shards[list[R]]:
        return LocalShards([[whole for [whole] in self.map(function, 1)]])


def dealt(cohort: Cohort) -> list[Ints]:
    """Subjects dealt out in order of entry.

    Each hand is then like the whole cohort, and neighbours, which share a vector in the kernel,
    need grids of about the same size.
    """
    order = np.argsort(cohort.entry + 1e-3 * cohort.exit)
    count = -(-len(cohort) // SHARD_SIZE)
    count += count % 2 if count > 1 else 0
    return [np.ascontiguousarray(order[k::count]) for k in range(count)]


def split(cohort: Cohort) -> LocalShards[Cohort]:
    """Shards whose `position` is each subject's place in this cohort."""
    require_subjects(len(cohort))
    cohort = replace(cohort, position=np.arange(len(cohort)))
    first, *rest = LocalShards(dealt(cohort)).map(cohort.of)
    return LocalShards([replace(first, dropped=cohort.dropped), *rest])


def in_cohort_order(shards: LocalShards[Cohort], results: Sequence[Any]) -> Any:
    """Join the shards' arrays, each with a row for each subject."""
    joined = np.concatenate(results)
    ordered = np.empty_like(joined)
    ordered[np.concatenate([piece.position for piece in shards.pieces])] = joined
    return ordered
