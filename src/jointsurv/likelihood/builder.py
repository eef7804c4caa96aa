"""Predictors into the kernel's slots, entries and channels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.points import Pieces, Points
from jointsurv.design.predictor import Term
from jointsurv.errors import ModelError
from jointsurv.kernel import ONE

Slot = Sequence[Term]  # Its terms' pieces are constant for a subject.


@dataclass(frozen=True)
class RowSum:
    """A function summed over rows."""

    function: kernel.RowFunction
    slots: Sequence[Slot]  # One for each column, and then any for the log of a weight.
    columns: tuple[int, ...]
    table: object  # The handle by which its rows are given, and its results are found.
    linear: Floats | None = None  # Slots by subjects.
    future: bool = False


@dataclass(frozen=True)
class Squares:
    """A Gaussian factor exp(-|R c|^2 / 2) in its slots c."""

    slots: Sequence[Slot]
    roots: Floats  # By subject: R's upper triangle, row after row.


class Plan:
    """A kernel problem but for its rows, which change with the time rule."""

    def __init__(
        self,
        layout: Layout,
        cohort: Cohort,
        channels: Sequence[RowSum],
        squares: Sequence[Squares] = (),
        known_rank: int | None = None,
    ) -> None:
        self._channels = channels
        self._tables = list(dict.fromkeys(channel.table for channel in channels))
        constants: dict[Pieces, int] = {(): ONE}
        multipliers = {ONE: ONE}
        slots = [slot for parts in (channels, squares) for part in parts for slot in part.slots]
        entries = tuple(
            kernel.Entry(
                slot,
                constants.setdefault(term.pieces, len(constants) - 1),
                multipliers.setdefault(term.multiplier, len(multipliers) - 1),
                term.effect,
            )
            for slot, terms in enumerate(slots)
            for term in terms
        )
        effects, factors, places = layout.loadings
        self.structure = kernel.Structure(
            len(multipliers) - 1,
            tuple(map(kernel.Loading, effects.tolist(), factors.tolist())),
            entries,
            tuple(map(self._compiled, channels)),
            tuple(len(part.slots) for part in squares),
            known_rank,
        )
        _refuse_high_rank(self.structure.rank)
        shared = np.tile(np.array([*multipliers][1:], dtype=np.int64), (len(places), 1))
        # By class: where the kernel's parameters are among the model's.
        self.places: Ints = np.hstack([shared, places])
        self._constants = Points.at(cohort, cohort.entry).matrix([*constants][1:]).T.copy()
        self._linear = _linear(channels, len(cohort))
        roots = [part.roots for part in squares]
        self._roots = np.hstack(roots) if len(roots) > 1 else next(iter(roots), None)

    def _compiled(self, channel: RowSum) -> kernel.Channel:
        table = self._tables.index(channel.table)
        scaled = len(channel.slots) > len(channel.columns)
        return kernel.Channel(channel.function, table, channel.columns, scaled, channel.future)

    def reading(self, table: object) -> list[int]:
        """The places, among the kernel's channels, of those that read a table."""
        return [place for place, channel in enumerate(self._channels) if channel.table == table]

    def problem(
        self, tables: Mapping[object, kernel.Table], panel_integrals: Floats | None = None
    ) -> kernel.Problem:
        rows = [tables[key] for key in self._tables]
        return kernel.Problem(
            self.structure, self._constants, rows, self._linear, self._roots, panel_integrals
        )


def _linear(channels: Sequence[RowSum], count: int) -> Floats | None:
    if all(channel.linear is None for channel in channels):
        return None
    ends = np.cumsum([len(channel.slots) for channel in channels])
    linear = np.zeros((count, ends[-1]))
    for channel, end in zip(channels, ends, strict=True):
        if channel.linear is not None:
            linear[:, end - len(channel.slots) : end] = channel.linear.T
    return linear


def _refuse_high_rank(rank: int) -> None:
    if rank > kernel.MAX_RANK:
        raise ModelError(
            f"The hazards and the markers that are not Gaussian depend on {rank} directions of the "
            f"random effects, and quadrature reaches {kernel.MAX_RANK}. Use fewer random effects "
            "in such markers, or fewer causes with associations."
        )
