"""A scale's predictor at its marker's measurements."""

from dataclasses import dataclass, replace
from itertools import count, takewhile

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, group_sums, offsets_of
from jointsurv.data.cohort import Cohort
from jointsurv.design.points import Points
from jointsurv.design.predictor import separate
from jointsurv.design.scale import ScaleModel

_FACTOR = "`factor {}` of the scales"  # No formula can name such a column.


def with_factors(cohort: Cohort, factors: Floats) -> Cohort:
    """Subjects whose integrals are given these values of the factors that move the scales."""
    known = {_FACTOR.format(k): values for k, values in enumerate(factors.T)}
    return replace(cohort, covariates=cohort.covariates | known)


def _known_factors(cohort: Cohort) -> Floats | None:
    names = list(takewhile(cohort.covariates.__contains__, map(_FACTOR.format, count())))
    return np.column_stack([cohort.covariates[name] for name in names]) if names else None


@dataclass(frozen=True)
class ScaledPart:
    """Some of the marker's measurements: those seen exactly, or those beyond a limit."""

    is_square: bool
    place: int  # Among the markers' squares, or else among their channels.
    offsets: Ints
    columns: Floats  # Slots by rows, at a standard deviation of 1.
    functions: Floats  # The scale's functions of time by rows.


class ScaleRows:
    """s is a sum of terms, each a subject's constant times an effect times a function of time.

    Function 0 is the number 1, and the rest are numbered from 1.
    """

    def __init__(self, scale: ScaleModel, points: Points, n_random_slots: int) -> None:
        cohort = points.cohort
        separated = separate(scale.predictor, cohort)
        timed = list(filter(None, separated))
        terms = [(term, [(), *timed].index(f)) for f, each in separated.items() for term in each]
        self.effects = tuple(term.effect for term, _ in terms)  # By term, as are the next three.
        self.functions = tuple(function for _, function in terms)
        self.has_constant = tuple(bool(term.pieces) for term, _ in terms)
        self.constants = Points.at(cohort, cohort.entry).matrix([term.pieces for term, _ in terms])
        self.n_random_slots = n_random_slots  # They come first among the marker's.
        self.known_factors = _known_factors(cohort)
        self.parts: list[ScaledPart] = []
        # Each function, summed over each subject's exact measurements.
        self.totals = np.zeros((1 + len(timed), len(cohort)))
        self._subject = points.subject
        self._values = points.matrix(timed)

    def add(self, is_square: bool, place: int, rows: Ints | Mask | slice, columns: Floats) -> None:
        """A part of the marker's density, over these of its measurements."""
        subject = self._subject[rows]
        size = self.totals.shape[1]
        functions = self._values[:, rows]
        offsets = offsets_of(subject, size)
        self.parts.append(ScaledPart(is_square, place, offsets, columns, functions))
        if is_square:
            self.totals[:] = [np.diff(offsets), *(group_sums(subject, f, size) for f in functions)]
