"""Markers' densities as parts of the kernel's integral, and remainders free of random effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from jointsurv.arrays import Floats, Ints, Smooth, group_sums, offsets_of, weighted_hessian
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.marker import MarkerModel
from jointsurv.design.predictor import Predictor, Term, separate
from jointsurv.kernel import Table
from jointsurv.likelihood.builder import RowSum, Slot, Squares
from jointsurv.likelihood.scales.rows import ScaleRows
from jointsurv.spec.families.base import ConvexRows, Remainder


@dataclass(frozen=True)
class Tally:
    """A family's remainder on a cohort."""

    own: slice
    of_kind: Smooth
    hessian: Callable[[Floats, Floats], Floats]
    counts: Any  # Subjects by kinds, and sparse if there are several.
    totals: Floats  # Of the counts, with subjects' weights.


class MarkerRows:
    def __init__(self, layout: Layout, cohort: Cohort) -> None:
        self._count = len(cohort)
        self.channels: list[RowSum] = []
        self.tables: dict[object, Table] = {}
        self.squares: list[Squares] = []
        self.tallies: list[Tally] = []
        self.scales: list[ScaleRows] = []
        for marker in layout.markers:
            self._add_marker(marker, layout, cohort)

    def _add_marker(self, marker: MarkerModel, layout: Layout, cohort: Cohort) -> None:
        """Its predictor has a slot and a column for each of its functions of time."""
        measured = marker.measurements(cohort)
        separated = separate(marker.predictor, cohort)
        if scale := layout.scales.get(marker.name):
            random = {f: s for f, s in separated.items() if any(map(layout.effects.is_random, s))}
            separated = random | separated
            self.scales.append(ScaleRows(scale, measured.points, len(random)))
        columns = measured.points.matrix(list(separated))
        own = range(marker.own.start, marker.own.stop)
        for part in marker.family.parts(measured.observations, len(own)):
            subject = measured.points.subject[part.measurement]
            if isinstance(part, Remainder):
                hessian = part.hessian or partial(weighted_hessian, part.of_kind)
                counts = self._counts(part, subject)
                totals = cohort.case_weights @ counts
                self.tallies.append(Tally(marker.own, part.of_kind, hessian, counts, totals))
            else:
                argument = _argument(part, [*separated.values()], columns, marker.own_terms)
                if scale:
                    is_square = part.function == "square"
                    place = len(self.squares if is_square else self.channels)
                    self.scales[-1].add(is_square, place, part.measurement, argument[1])
                self._add_rows(part, subject, *argument, own)

    def _counts(self, part: Remainder, subject: Ints) -> Any:
        offsets = offsets_of(subject, self._count)
        if part.kinds is None:
            return np.diff(offsets)[:, None].astype(float)
        shape = (self._count, part.n_kinds)
        counts = sparse.csr_array((np.ones(len(subject)), part.kinds, offsets), shape)
        counts.sum_duplicates()
        return counts.copy()

    def _add_rows(
        self, part: ConvexRows, subject: Ints, slots: list[Slot], columns: Floats, own: range
    ) -> None:
        offsets = offsets_of(subject, self._count)
        if part.function == "square":
            self.squares.append(Squares(slots, _marshal.cross_product_roots(offsets, columns)))
            return
        linear = None
        if part.linear is not None:
            linear = np.array([group_sums(subject, part.linear * c, self._count) for c in columns])
        if part.log_weight is not None:
            slots = [*slots, [Term((), own[part.log_weight])]]
            linear = None if linear is None else np.pad(linear, [(0, 1), (0, 0)])
        key = len(self.tables)
        weights = np.ones(len(subject)) if part.weights is None else part.weights
        self.tables[key] = Table(offsets, weights, columns)
        self.channels.append(RowSum(part.function, slots, tuple(range(len(columns))), key, linear))


def _argument(
    part: ConvexRows, slots: list[Slot], columns: Floats, own: Predictor
) -> tuple[list[Slot], Floats]:
    """The slots and columns of the part's x, from those of eta."""
    blocks = [columns[:, part.measurement]]
    if part.offset is not None:
        slots.append([Term(())])
        blocks.append(part.offset[None])
    if part.own_columns is not None:
        slots += [[term] for term in own]
        blocks.append(part.own_columns)
    if part.factor is not None:
        factor = own[part.factor].multiplier
        slots = [[replace(term, multiplier=factor) for term in slot] for slot in slots]
    columns = np.ascontiguousarray(np.vstack(blocks))
    return slots, columns if part.sign is None else columns * part.sign
