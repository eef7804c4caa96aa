"""An association applied to one column of a marker's trajectory."""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import IMAGINARY_STEP, Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.past import Past
from jointsurv.design.points import Pieces, Points
from jointsurv.design.regressors import Regressor
from jointsurv.design.tabulated import FEWEST_POINTS, tabulated
from jointsurv.spec import expressions
from jointsurv.spec.associations import Association


def _is_time(regressors: tuple[Regressor, ...], cohort: Cohort) -> bool:
    return regressors == (Regressor(expressions.column(cohort.time_name)),)


@dataclass(frozen=True)
class _Curve:
    regressors: tuple[Regressor, ...]
    points: Points

    @property
    def elapsed(self) -> Floats:
        return self.points.elapsed

    def at(self, elapsed: Floats) -> Floats:
        return Points(self.points.cohort, self.points.subject, elapsed).product(self.regressors)

    def derivative(self) -> Floats:
        points = self.points
        step = 1j * IMAGINARY_STEP
        stepped = points.remember(
            "stepped",
            lambda: Points(
                points.cohort, points.subject, points.elapsed + step, points.time + step
            ),
        )
        return np.asarray(stepped.product(self.regressors).imag / IMAGINARY_STEP)

    def integral(self, decay: float) -> Floats:
        cohort = self.points.cohort
        s = self.elapsed
        if not self.regressors or _is_time(self.regressors, cohort):
            of_one = -np.expm1(-decay * s) / decay if decay else s
            if not self.regressors:
                return of_one
            of_elapsed = (s - of_one) / decay if decay else s * s / 2
            return of_elapsed + cohort.origin * of_one
        texts = tuple(regressor.expression for regressor in self.regressors)
        past = self.points.remember((texts, decay), lambda: Past(self.points, texts, decay))
        return past.integrate(self.regressors)


@dataclass(frozen=True)
class Applied:
    association: Association
    regressors: tuple[Regressor, ...]

    def evaluate(self, points: Points) -> Floats:
        if self.association.is_current_value:
            return points.product(self.regressors)
        return points.remember(self, lambda: self._values(points))

    def __call__(self, points: Points) -> Floats:
        """Its values, computed at each point."""
        return self.association.apply(_Curve(self.regressors, points))

    def _values(self, points: Points) -> Floats:
        """A slope or an area that is the same for every subject is read from a table."""
        texts = tuple(regressor.expression for regressor in self.regressors)
        names = {name for text in texts for name in expressions.variables(text)}
        is_common = names == {points.cohort.time_name} and not self.association.delay
        if not is_common or _is_time(self.regressors, points.cohort) or len(points) < FEWEST_POINTS:
            return self(points)
        return tabulated(self, texts, points)

    def split(self, cohort: Cohort) -> tuple[Pieces, Pieces] | None:
        timed = tuple(regressor for regressor in self.regressors if regressor.split(cohort)[1])
        constant = tuple(regressor for regressor in self.regressors if regressor not in timed)
        if self.association.is_current_value:
            return constant, timed
        known = None
        if not timed:
            known = self.association.of_constant()
        elif _is_time(timed, cohort):
            known = self.association.of_time()
        if known is None:
            return constant, (Applied(self.association, timed),)
        return (constant, ()) if known else None
