"""Latent classes, compiled: their odds, and what each parameter counts for in each.

`latent` is no regressor. A column that has it keeps its other regressors, and its contrast becomes
a scale on its coefficient. So a class is the one model at its own parameter vector, scale times
parameters, and all classes share one kernel problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.classes import ClassOdds
from jointsurv.design.encoding import Column, Columns, Encoding
from jointsurv.design.factors import Learnt, categorical_columns
from jointsurv.design.marker import MarkerModel
from jointsurv.design.parameters import Coefficients, Parameters
from jointsurv.design.points import Points
from jointsurv.design.process import Process
from jointsurv.design.regressors import level_codes
from jointsurv.design.scale import ScaleModel
from jointsurv.errors import ModelError, listing, refusal
from jointsurv.kernel import ONE
from jointsurv.spec.formula import Factor
from jointsurv.spec.latent import LATENT, MEMBERSHIP


def _labels(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def latent_factor(factor: Factor, count: int) -> Learnt:
    """Its columns under its coding. A single class has none beside an intercept."""
    labels = _labels(count)

    def by_class(column: Column) -> Column:
        (regressor,) = column.regressors
        if sorted(regressor.levels) != sorted(labels):
            raise ModelError(f"The levels of '{factor.label}' must be {listing(labels)}.")
        contrast = dict(zip(regressor.levels, regressor.contrast, strict=True))
        return Column(column.name, (), by_class=tuple(contrast[label] for label in labels))

    coded = categorical_columns(factor, LATENT, labels)
    reduced = coded.reduced if count > 1 and coded.reduced else ()
    return Learnt(tuple(map(by_class, coded.full)), tuple(map(by_class, reduced)))


def refuse_changing(cohort: Cohort, names: Sequence[str]) -> None:
    """A class is for life, so its covariates cannot change."""
    for rows in (cohort.periods, cohort.visits):
        for name in filter(rows.covariates.__contains__, names):
            if (changed := rows.changes_in(name)).any():
                raise refusal(
                    f"'{name}' is in membership, which is settled at the origin, but changes",
                    cohort.ids[changed],
                    remedy="Put its first value in a column of its own.",
                )


@dataclass(frozen=True)
class Membership:
    """The multinomial logit of the class, against class 0."""

    columns: tuple[Column, ...]  # The intercept is first.
    places: Ints  # Classes by columns, in the parameter vector. Class 0 has ONE, for zero.

    @classmethod
    def compiled(cls, columns: Columns, count: int, parameters: Parameters) -> "Membership":
        """Adds its parameters."""
        places = np.full((count, len(columns.fixed)), ONE)
        for g in range(1, count):
            names = [f"{column.name}[{g}]" for column in columns.fixed]
            where = parameters.add(MEMBERSHIP, Coefficients(names, columns.centres, [0]))
            places[g] = range(where.start, where.stop)
        return cls(columns.fixed, places)

    def matrix(self, cohort: Cohort) -> Floats:
        """Columns by subjects."""
        origins = Points.at(cohort, np.full(len(cohort), cohort.origin))
        return origins.matrix([column.regressors for column in self.columns])

    def odds(self, cohort: Cohort) -> ClassOdds:
        """No table gives a cohort `latent`, but a population's setting may."""
        if LATENT not in cohort.covariates:
            return ClassOdds(self.matrix(cohort), self.places)
        labels = _labels(len(self.places))
        known = level_codes(cohort.covariates[LATENT], labels)
        if np.any(known < 0):
            raise ModelError(f"'{LATENT}' must be set to one of {listing(labels)}.")
        barred = np.where(known == np.arange(len(labels))[:, None], 0, -np.inf)
        return ClassOdds(self.matrix(cohort), self.places, barred)


def class_scales(
    shape: tuple[int, int],
    markers: Sequence[MarkerModel | ScaleModel],
    processes: Sequence[Process],
    encoding: Encoding,
) -> Floats:
    """Classes by parameters."""
    owned = [(marker.coefficients, marker.columns.fixed) for marker in markers]
    for process, own in zip(processes, encoding.processes, strict=True):
        baselines = [stratum for stratum in own.strata for _ in process.baseline.names]
        owned.append((process.coefficients, (*baselines, *own.columns.fixed)))
    scales = np.ones(shape)
    for where, columns in owned:
        for place, column in enumerate(columns, where.start):
            scales[:, place] = column.by_class or 1
    return scales
