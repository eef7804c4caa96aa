"""A hazard's model, compiled: a predictor, and the time for which it is at risk."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.applied import Applied
from jointsurv.design.effects import Effects
from jointsurv.design.encoding import Column, ProcessEncoding
from jointsurv.design.parameters import Coefficients, Parameters
from jointsurv.design.points import Pieces
from jointsurv.design.predictor import Predictor, Term
from jointsurv.design.processes import Exposure, exposure_of
from jointsurv.design.regressors import BaselineFunction
from jointsurv.spec.baselines import BASELINES, Baseline
from jointsurv.spec.formula import RightSide
from jointsurv.spec.model import Specification


@dataclass(frozen=True)
class Process:
    label: str
    exposure: Exposure
    baseline: Baseline
    strata: tuple[Column, ...]
    coefficients: slice  # In the parameter vector: the strata's baselines, then the formula's.
    intercepts: tuple[int, ...]  # The places that, moved together, scale the hazard.
    associations: tuple[int, ...]
    predictor: Predictor

    @classmethod
    def compiled(
        cls,
        spec: Specification,
        encoding: ProcessEncoding,
        first_entry: float,
        parameters: Parameters,
        effects: Effects,
        sources: Mapping[str, Predictor],
    ) -> "Process":
        """Adds its parameters. `sources` has markers' trajectories and processes' frailties."""
        label, columns, strata = encoding.label, encoding.columns, encoding.strata
        exposure = exposure_of(spec, label)
        unobserved = first_entry if exposure.selects else 0.0
        baseline = BASELINES[spec.baseline_of(label)[0]](encoding.knots, unobserved)
        count = len(baseline.names) - baseline.has_intercept
        functions: list[Pieces] = [()] * baseline.has_intercept
        functions += [(BaselineFunction(baseline, j),) for j in range(count)]
        names = [n if s.is_intercept else f"{n}:{s.name}" for s in strata for n in baseline.names]
        groups = [[Term((*s.regressors, *function))] for s in strata for function in functions]
        intercepts = range(0, len(names), len(functions) if baseline.has_intercept else 1)
        names += [column.name for column in columns.fixed]
        groups += [
            _terms(column, spec.hazard_of(label), effects, sources) for column in columns.fixed
        ]
        block = Coefficients(names, columns.centres, intercepts, baseline, len(strata))
        where = parameters.add(label, block)
        terms = [
            replace(t, multiplier=where.start + k) for k, group in enumerate(groups) for t in group
        ]
        first = where.stop - len(columns.fixed)
        return cls(
            label,
            exposure,
            baseline,
            strata,
            where,
            tuple(where.start + k for k in intercepts),
            tuple(first + k for k, column in enumerate(columns.fixed) if column.link),
            (*terms, *sources[label], *(Term((regressor,)) for regressor in columns.offsets)),
        )

    @property
    def baselines(self) -> list[slice]:
        """Each stratum's baseline parameters."""
        first, size = self.coefficients.start, len(self.baseline.names)
        return [slice(first + k * size, first + (k + 1) * size) for k in range(len(self.strata))]

    def events(self, cohort: Cohort) -> Spells:
        """The spells that end in one of its events."""
        return self.exposure.events(cohort, self.label)


def _terms(
    column: Column, formula: RightSide, effects: Effects, sources: Mapping[str, Predictor]
) -> list[Term]:
    """Those of one of a hazard's columns, without their multiplier."""
    if column.link is None:
        return [Term(column.regressors)]
    factors = (factor for term in formula.terms for factor in term)
    link = next(f.link for f in factors if f.label == column.link and f.link)
    source = sources[link.marker]
    if link.association is None:
        random = list(filter(effects.is_random, source))
        return [Term(column.regressors, effect=random[column.component].effect)]
    return [
        Term(
            (*column.regressors, Applied(link.association, effects[term.effect].column.regressors)),
            effect=term.effect,
        )
        for term in source
    ]
