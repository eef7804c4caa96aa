"""Places at which formulas are evaluated: a subject and a time each."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, Numbers
from jointsurv.data import _marshal
from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.errors import refusal
from jointsurv.spec import expressions

T = TypeVar("T")


class Piece(Protocol):
    """One factor of a design column."""

    def evaluate(self, points: "Points") -> Numbers: ...

    def split(self, cohort: Cohort) -> "tuple[Pieces, Pieces] | None":
        """Its factors that are constant for a subject, and those that are not. None for zero."""


Pieces = tuple[Piece, ...]


class Points:
    """`elapsed` is kept beside `time`, as adding the origin would round a tiny one away.

    `clock` is what baselines read: `elapsed`, unless their clock resets.
    """

    def __init__(
        self,
        cohort: Cohort,
        subject: Ints,
        elapsed: Numbers,
        time: Numbers | None = None,
        visits: Ints | None = None,
        clock: Floats | None = None,
    ) -> None:
        self.cohort, self.subject, self.elapsed, self.visits = cohort, subject, elapsed, visits
        self.time = (
            time if time is not None else elapsed + cohort.origin if cohort.origin else elapsed
        )
        self.clock = elapsed if clock is None else clock
        self._known: dict[Hashable, Any] = {}

    @classmethod
    def at(cls, cohort: Cohort, time: Floats, subject: Ints | None = None) -> Self:
        """By default, one for each subject."""
        subject = np.arange(len(cohort)) if subject is None else subject
        return cls(cohort, subject, time - cohort.origin, time)

    @classmethod
    def at_stops(cls, cohort: Cohort, spells: Spells) -> Self:
        clock = None if spells.zero is None else np.maximum(spells.stop - spells.zero, 1e-300)
        return cls(cohort, spells.subject, spells.stop - cohort.origin, spells.stop, clock=clock)

    @classmethod
    def within(cls, cohort: Cohort, spells: Spells, counts: Ints | int, clock: Floats) -> Self:
        """So many in each spell, at times on the baselines' clock."""
        elapsed = clock
        if spells.zero is not None:
            elapsed = clock + np.repeat(spells.zero - cohort.origin, counts)
        return cls(cohort, np.repeat(spells.subject, counts), elapsed, clock=clock)

    @classmethod
    def of_visits(cls, cohort: Cohort, marker: str) -> Self:
        """The visits at which a marker was measured."""
        missing = np.isnan(cohort.visits.measured[marker])
        rows = np.flatnonzero(~missing)
        taken = rows if missing.any() else slice(None)
        time = cohort.visits.time[taken]
        return cls(cohort, cohort.visits.subject[taken], time - cohort.origin, time, rows)

    def __len__(self) -> int:
        return len(self.subject)

    def of(self, rows: Ints) -> "Points":
        visits = None if self.visits is None else self.visits[rows]
        times = self.elapsed[rows], self.time[rows]
        return Points(self.cohort, self.subject[rows], *times, visits, self.clock[rows])

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        return cast(T, self._known[key])

    def refuse(self, bad: Mask, problem: str, remedy: str = "") -> None:
        if bad.any():
            raise refusal(problem, self.cohort.ids[np.unique(self.subject[bad])], remedy=remedy)

    def variable(self, name: str) -> Any:
        cohort = self.cohort
        if name == cohort.time_name:
            return self.time
        if name in cohort.covariates:
            return cohort.covariates[name][self.subject]
        rows = cohort.periods if name in cohort.periods.covariates else cohort.visits
        if rows is cohort.visits and self.visits is not None:
            return rows.covariates[name][self.visits]
        time = np.ascontiguousarray(self.time.real)
        places = _marshal.locate(rows.offsets, rows.time, self.subject, time)
        self.refuse(places < 0, f"No visit gives a value of '{name}'")
        return rows.covariates[name][places]

    def value(self, expression: str) -> Any:
        return self.remember(expression, lambda: expressions.evaluate(expression, self.variable))

    def product(self, pieces: Sequence[Piece]) -> Numbers:
        """The product of the pieces at each point. The caller must not write to it."""
        if not pieces:
            return np.ones(len(self))
        product = pieces[0].evaluate(self)
        for piece in pieces[1:]:
            product = product * piece.evaluate(self)
        return product

    def matrix(self, columns: Sequence[Sequence[Piece]]) -> Floats:
        """Products, columns by points."""
        matrix = np.empty((len(columns), len(self)))
        for row, pieces in zip(matrix, columns, strict=True):
            row[:] = self.product(pieces) if pieces else 1
        return matrix
