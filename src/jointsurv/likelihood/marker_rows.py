"""Each marker family as part of the kernel's integral, and a part free of the random effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln, loggamma

from jointsurv.arrays import Floats, Ints, Mask, Numbers, Smooth, group_sums, offsets_of
from jointsurv.data import _marshal
from jointsurv.design.layout import MarkerModel
from jointsurv.design.predictor import Term, separate
from jointsurv.kernel import Channel, RowFunction, Table
from jointsurv.likelihood.builder import Builder, Slot


@dataclass(frozen=True)
class Remainder:
    """A log density's part that depends only on the family's own parameters and a value's kind."""

    own: slice
    of_kind: Smooth
    counts: Any  # Sparse: subjects by kinds.


class _Rows:
    """One marker's measurements, with a slot and a column for each of its functions of time."""

    def __init__(self, builder: Builder, marker: MarkerModel) -> None:
        self.builder, self.marker, self.count = builder, marker, len(builder.cohort)
        self.measured = marker.measurements(builder.cohort)
        self.y, self.subject = self.measured.values, self.measured.points.subject
        separated = separate(marker.predictor, builder.cohort)
        self.slots: list[Slot] = list(separated.values())
        self.columns = self.measured.points.matrix(list(separated))

    def add_channel(
        self,
        function: RowFunction,
        columns: Floats,
        slots: list[Slot],
        subject: Ints,
        weights: Floats | None = None,
        linear: Floats | None = None,
    ) -> None:
        """Rows of f(eta), less `linear` times eta. A slot beyond the columns is the scale."""
        weights = np.ones(len(subject)) if weights is None else weights
        table = Table(offsets_of(subject, self.count), weights, np.ascontiguousarray(columns))
        channel = Channel(
            function,
            self.builder.add_table(table),
            tuple(range(len(columns))),
            len(slots) > len(columns),
        )
        sums = None
        if linear is not None:
            sums = np.array(
                [group_sums(subject, linear * column, self.count) for column in columns]
            )
        self.builder.add_channel(channel, slots, sums)

    def remainder(
        self, of_kind: Smooth, kinds: Ints, n_kinds: int, rows: Mask | slice = slice(None)
    ) -> Remainder:
        offsets = offsets_of(self.subject[rows], self.count)
        counts = sparse.csr_array((np.ones(len(kinds)), kinds, offsets), (self.count, n_kinds))
        counts.sum_duplicates()
        return Remainder(self.marker.own, of_kind, counts.copy())


def _normal_constant(own: Numbers) -> Numbers:
    return np.asarray(np.log(own) - np.log(2 * np.pi) / 2)


def _gaussian(rows: _Rows) -> Remainder | None:
    """Exact values are a Gaussian block in (eta - y) / sigma; censored ones are probit rows."""
    precision = rows.marker.own.start
    slots: list[Slot] = [
        [replace(t, multiplier=precision) for t in s] for s in [*rows.slots, [Term(())]]
    ]
    lower, upper = rows.measured.lower, rows.measured.upper
    columns, exact = np.vstack([rows.columns, -rows.y]), slice(None)
    if lower is not None or upper is not None:
        held = np.clip(rows.y, lower, upper)
        sign = 1.0 * (held == lower) - (held == upper)
        columns[-1], exact, beyond = -held, sign == 0, sign != 0
        rows.add_channel("probit", (sign * columns)[:, beyond], slots, rows.subject[beyond])
    offsets = offsets_of(rows.subject[exact], rows.count)
    roots = _marshal.cross_product_roots(offsets, np.ascontiguousarray(columns[:, exact]))
    rows.builder.add_block(slots, roots)
    return Remainder(rows.marker.own, _normal_constant, np.diff(offsets)[:, None].astype(float))


def _binomial(rows: _Rows) -> Remainder | None:
    rows.add_channel("softplus", rows.columns * (1 - 2 * rows.y), rows.slots, rows.subject)
    return None


def _poisson_constant(counts: Floats, own: Numbers) -> Numbers:
    return np.asarray(own.sum(axis=-1, keepdims=True) - gammaln(counts + 1))


def _poisson(rows: _Rows) -> Remainder | None:
    rows.add_channel("exp", rows.columns, rows.slots, rows.subject, linear=rows.y)
    counts, kinds = np.unique(rows.y, return_inverse=True)
    return rows.remainder(partial(_poisson_constant, counts), kinds, len(counts))


def _size_terms(counts: Floats, own: Numbers) -> Numbers:
    size = np.exp(own)
    return np.asarray(loggamma(counts + size) - loggamma(size) - gammaln(counts + 1))


def _negative_binomial(rows: _Rows) -> Remainder | None:
    """With x = eta - log size, the density is expit(x)^y expit(-x)^size times the remainder."""
    log_size, some = [Term((), rows.marker.own.start)], rows.y > 0
    columns, slots = np.vstack([rows.columns, -np.ones(len(rows.y))]), [*rows.slots, log_size]
    rows.add_channel("softplus", -columns[:, some], slots, rows.subject[some], rows.y[some])
    rows.add_channel("softplus", columns, [*slots, log_size], rows.subject)
    counts, kinds = np.unique(rows.y, return_inverse=True)
    return rows.remainder(partial(_size_terms, counts), kinds, len(counts))


def _gap_terms(own: Numbers) -> Numbers:
    return np.asarray(np.log(1 - np.exp(-np.diff(own))))


def _ordinal(rows: _Rows) -> Remainder | None:
    """expit(a) - expit(b) is expit(a) expit(-b) (1 - exp(b - a)): a row for each threshold.

    A value between two levels has one threshold on both sides, which gives the density there.
    """
    own, level = rows.marker.own, rows.y
    count = own.stop - own.start
    visit, side = np.nonzero(np.column_stack([level < count, level > 0]))
    thresholds = -np.eye(count)[:, (level[visit] - side / 2).astype(np.int64)]
    columns = np.vstack([rows.columns[:, visit], thresholds]) * (1 - 2 * side)
    slots = [*rows.slots, *([Term((), place)] for place in range(own.start, own.stop))]
    rows.add_channel("softplus", columns, slots, rows.subject[visit])
    inner = (level > 0) & (level < count) & (level % 1 == 0)
    kinds = level[inner].astype(np.int64) - 1
    return rows.remainder(_gap_terms, kinds, count - 1, inner) if count > 1 else None


_FAMILIES: dict[str, Callable[[_Rows], Remainder | None]] = {
    "gaussian": _gaussian,
    "binomial": _binomial,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "ordinal": _ordinal,
}


def add_markers(builder: Builder) -> list[Remainder]:
    found = (_FAMILIES[m.family.name](_Rows(builder, m)) for m in builder.layout.markers)
    return [remainder for remainder in found if remainder is not None]
