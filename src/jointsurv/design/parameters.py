"""The parameter vector: its names, and its maps between the scales of spec/blocks.py."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Numbers, Smooth, jacobian
from jointsurv.design.encoding import Columns
from jointsurv.errors import ModelError, listing
from jointsurv.spec import limits
from jointsurv.spec.baselines import Baseline
from jointsurv.spec.blocks import Block
from jointsurv.spec.model import label

# A Series indexed by (part, term), {part: {term: value}}, or {(part, term): value}.
Params = Any


class Coefficients(Block):
    """A formula's coefficients, after any strata's baselines.

    The kernel's columns have `centres` taken off, which moves the `intercepts`.
    """

    def __init__(
        self,
        names: Sequence[str],
        centres: Sequence[float],
        intercepts: Sequence[int],
        baseline: Baseline | None = None,
        n_strata: int = 0,
    ) -> None:
        super().__init__(names)
        self._centres = np.pad(centres, (len(names) - len(centres), 0))
        self._moved = np.isin(np.arange(len(names)), intercepts)
        self._baseline, self._n_strata = baseline or Baseline(), n_strata

    @classmethod
    def of(cls, columns: Columns) -> "Coefficients":
        """Of a formula that has no baseline."""
        intercepts = [k for k, column in enumerate(columns.fixed) if column.is_intercept]
        return cls([column.name for column in columns.fixed], columns.centres, intercepts)

    def _map_baselines(self, function: Smooth, values: Numbers) -> Numbers:
        size, values = len(self._baseline.names), values.copy()
        for first in range(0, size * self._n_strata, size):
            values[..., first : first + size] = function(values[..., first : first + size])
        return values

    def _shift(self, values: Numbers) -> Numbers:
        return np.asarray((values @ self._centres)[..., None] * self._moved)

    def from_natural(self, natural: Numbers) -> Numbers:
        return self._map_baselines(self._baseline.to_coefficients, natural) + self._shift(natural)

    def to_natural(self, kernel: Numbers) -> Numbers:
        return self._map_baselines(self._baseline.to_natural, kernel - self._shift(kernel))


class Parameters:
    """Blocks end to end. `given` holds natural values that the model itself states."""

    def __init__(self) -> None:
        self.blocks: list[tuple[Block, slice]] = []
        self.names: list[tuple[str, str]] = []
        self.given: dict[int, float] = {}
        self._aliases: dict[tuple[str, str], int] = {}

    def add(self, part: str, block: Block) -> slice:
        where = slice(len(self), len(self) + len(block.names))
        self.names += [(part, term) for term in block.names]
        self._aliases |= {(part, term): where.start + k for term, k in block.aliases.items()}
        limits.require(len(self), limits.PARAMETERS, "parameters")
        if len(set(self.names)) < len(self):
            twice = [term for term in block.names if self.names.count((part, term)) > 1]
            raise ModelError(
                f"Two parameters of '{part}' are named '{twice[0]}'. Rename the column."
            )
        if block.names:
            self.blocks.append((block, where))
        return where

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_tuples(self.names, names=["part", "term"])

    def series(self, values: Floats, name: str | None = None) -> "pd.Series[float]":
        return pd.Series(values, self.index, name=name, copy=True)

    def shown(self, places: Any) -> str:
        """Some parameters' names, for a message."""
        return listing(f"'{self.names[k][1]}' of '{self.names[k][0]}'" for k in places)

    def _map(self, pick: Callable[[Block], Smooth], values: Numbers) -> Numbers:
        with np.errstate(all="ignore"):
            parts = [pick(block)(values[..., where]) for block, where in self.blocks]
        return np.concatenate(parts, axis=-1)

    def from_natural(self, natural: Numbers) -> Numbers:
        return self._map(lambda block: block.from_natural, natural)

    def to_natural(self, kernel: Numbers) -> Numbers:
        return self._map(lambda block: block.to_natural, kernel)

    def from_free(self, free: Numbers) -> Numbers:
        return self._map(lambda block: block.from_free, free)

    def to_free(self, kernel: Floats) -> Floats:
        return self._map(lambda block: block.to_free, kernel)

    def derivative(self, pick: Callable[[Block], Smooth], values: Floats) -> Floats:
        """The Jacobian of one of the blocks' maps."""
        matrix = np.zeros((len(self), len(self)))
        with np.errstate(all="ignore"):
            for block, where in self.blocks:
                matrix[where, where] = jacobian(pick(block), values[where])
        return matrix

    def place(self, name: tuple[Any, str]) -> int:
        part, term = label(name[0]), name[1]
        if (part, term) in self.names:
            return self.names.index((part, term))
        if (part, term) in self._aliases:
            return self._aliases[part, term]
        terms = [known for owner, known in self.names if owner == part]
        known = ", ".join(terms or dict.fromkeys(owner for owner, _ in self.names))
        raise ModelError(
            f"The model has no parameter {(part, term)}. Its {'terms there' if terms else 'parts'} "
            f"are: {known}."
        )

    def read(self, params: Params) -> dict[int, float]:
        """Any of the parameters' natural values, by place."""
        values = {self.place(name): value for name, value in flattened(params).items()}
        if bad := [place for place, value in values.items() if not np.isfinite(value)]:
            raise ModelError(f"These parameters are not finite: {self.shown(bad)}.")
        return values

    def checked(self, natural: Floats) -> Floats:
        """The kernel's scale, refusing natural values that are out of range."""
        for block, where in self.blocks:
            if not block.allows(natural[where]):
                places = range(where.start, where.stop)
                raise ModelError(f"These parameters are out of range: {self.shown(places)}.")
        return self.from_natural(natural)

    def to_kernel(self, params: Params) -> Floats:
        """All the parameters, as users give them, on the kernel's scale."""
        values = self.given | self.read(params)
        if missing := [place for place in range(len(self)) if place not in values]:
            raise ModelError(f"These parameters have no value: {self.shown(missing)}.")
        return self.checked(np.array([values[place] for place in range(len(self))]))


def flattened(params: Params) -> dict[tuple[str, str], float]:
    """Parameters in any accepted form, by (part, term)."""
    try:
        pairs = [
            (name, value)
            for key, item in params.items()
            for name, value in (
                [((key, term), v) for term, v in item.items()]
                if isinstance(item, Mapping)
                else [(key, item)]
            )
        ]
        return {(label(part), term): float(value) for (part, term), value in pairs}
    except (AttributeError, TypeError, ValueError):
        raise ModelError(
            "Parameters must be numbers, in a Series indexed by (part, term) or as "
            "{part: {term: value}}."
        ) from None


def nested(series: "pd.Series[float]") -> dict[str, dict[str, float]]:
    """A Series indexed by (part, term) as {part: {term: value}}."""
    parts: dict[str, dict[str, float]] = {}
    for (part, term), value in flattened(series).items():
        parts.setdefault(part, {})[term] = value
    return parts
