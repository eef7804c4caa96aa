"""The factors that formulas and baselines contribute to design columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, Numbers
from jointsurv.data.cohort import Cohort
from jointsurv.data.columns import is_text, shown
from jointsurv.design.points import Pieces, Points
from jointsurv.errors import DataError, listing
from jointsurv.spec import expressions
from jointsurv.spec.baselines import Baseline
from jointsurv.spec.model import label


def level_codes(values: Any, levels: tuple[str, ...]) -> Ints:
    """Each value's place among the levels, or -1."""
    codes, found = pd.factorize(values)
    places = {level: place for place, level in enumerate(levels)}
    return np.asarray(np.array([*(places.get(label(value), -1) for value in found), -1])[codes])


@dataclass(frozen=True)
class Regressor:
    """A numeric expression, one column of a basis, or one contrast of a categorical factor."""

    expression: str
    column: int = 0
    centre: float = 0.0
    levels: tuple[str, ...] = ()
    contrast: tuple[float, ...] = ()  # By level.

    def evaluate(self, points: Points) -> Numbers:
        if self.levels:
            codes = points.remember((self.expression, self.levels), lambda: self._codes(points))
            return np.array(self.contrast)[codes]
        values = points.remember((self.expression, "checked"), lambda: self._numbers(points))
        values = values[self.column] if values.ndim == 2 else values
        return values - self.centre if self.centre else values

    def _codes(self, points: Points) -> Ints:
        values = points.value(self.expression)
        codes = level_codes(values, self.levels)
        if np.any(codes < 0):
            unseen = listing(map(label, pd.unique(values[codes < 0])))
            problem = f"'{shown(self.expression)}' has a level that the model lacks ({unseen})"
            remedy = f"Its levels are {listing(self.levels)}."
            if points.cohort.time_name in expressions.variables(self.expression):
                remedy += " It is needed between and after visits, so its levels must cover those."
            points.refuse(codes < 0, problem, remedy)
        return codes

    def _numbers(self, points: Points) -> Numbers:
        values = points.value(self.expression)
        if is_text(values) or np.asarray(values).dtype.kind not in "fc":
            raise DataError(f"'{shown(self.expression)}' must be a number, but holds text.")
        values = np.broadcast_to(values, (*np.shape(values)[:-1], len(points)))
        finite = np.isfinite(values.real)
        if not finite.all():
            problem = f"'{shown(self.expression)}' is not a finite number"
            points.refuse(np.asarray(~np.atleast_2d(finite).all(axis=0)), problem)
        return values

    def split(self, cohort: Cohort) -> tuple[Pieces, Pieces]:
        constant = cohort.changing.isdisjoint(expressions.variables(self.expression))
        return ((self,), ()) if constant else ((), (self,))


@dataclass(frozen=True)
class BaselineFunction:
    baseline: Baseline
    column: int

    def evaluate(self, points: Points) -> Floats:
        functions = points.remember(self.baseline, lambda: self.baseline.functions(points.clock))
        return functions[self.column]

    def split(self, cohort: Cohort) -> tuple[Pieces, Pieces]:
        return (), (self,)
