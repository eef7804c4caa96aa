"""Predictors into the kernel's slots, entries and channels."""

from collections.abc import Sequence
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
class Plan:
    """A kernel structure, and which of the model's parameters it takes in each class."""

    structure: kernel.Structure
    places: Ints


class Builder:
    def __init__(self, layout: Layout, cohort: Cohort) -> None:
        self.layout, self.cohort = layout, cohort
        self.tables: list[kernel.Table] = []
        self._channels: list[kernel.Channel] = []
        self._row_slots: list[Slot] = []
        self._linear: list[Floats] = []
        self._blocks: list[Sequence[Slot]] = []
        self._roots: list[Floats] = []
        self._constants: dict[Pieces, int] = {(): ONE}

    def add_table(self, table: kernel.Table) -> int:
        self.tables.append(table)
        return len(self.tables) - 1

    def add_channel(
        self, channel: kernel.Channel, slots: Sequence[Slot], linear: Floats | None = None
    ) -> None:
        """`linear` is slots by subjects."""
        self._channels.append(channel)
        self._row_slots += slots
        self._linear.append(np.zeros((len(slots), len(self.cohort))) if linear is None else linear)

    def add_block(self, slots: Sequence[Slot], roots: Floats) -> None:
        self._blocks.append(slots)
        self._roots.append(roots)

    def plan(self) -> Plan:
        """The structure of what has been added so far."""
        multipliers, entries = {ONE: ONE}, []
        for slot, terms in enumerate([*self._row_slots, *(s for b in self._blocks for s in b)]):
            for term in terms:
                constant = self._constants.setdefault(term.pieces, len(self._constants) - 1)
                multiplier = multipliers.setdefault(term.multiplier, len(multipliers) - 1)
                entries.append(kernel.Entry(slot, constant, multiplier, term.effect))
        effects, factors, places = self.layout.loadings
        structure = kernel.Structure(
            len(multipliers) - 1,
            tuple(map(kernel.Loading, effects.tolist(), factors.tolist())),
            tuple(entries),
            tuple(self._channels),
            tuple(map(len, self._blocks)),
        )
        if structure.rank > kernel.MAX_RANK:
            raise ModelError(
                f"The hazards and the markers that are not Gaussian depend on {structure.rank} "
                f"directions of the random effects, and quadrature reaches {kernel.MAX_RANK}. Use "
                "fewer random effects in such markers, or fewer causes with associations."
            )
        shared = np.tile(np.array([*multipliers][1:], dtype=np.int64), (len(places), 1))
        return Plan(structure, np.hstack([shared, places]))

    def arrays(self) -> tuple[Floats, Floats, Floats | None]:
        """The constants of every plan made, and the linear terms and roots of the last."""
        constants = Points.at(self.cohort, self.cohort.entry).matrix([*self._constants][1:])
        roots = np.hstack(self._roots) if self._roots else None
        return constants.T.copy(), np.concatenate(self._linear).T.copy(), roots
