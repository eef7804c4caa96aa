"""Linear predictors: a marker's on its link scale, or a cause's log hazard.

A predictor is a sum of terms, each a design column times a multiplier times an effect. A multiplier
is a parameter. An effect is a marker's coefficient for one subject: its fixed plus its random part.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.applied import Applied
from jointsurv.design.cuts import Cuts, cuts_of
from jointsurv.design.points import Piece, Pieces, Points
from jointsurv.design.regressors import BaselineFunction, Regressor
from jointsurv.kernel import ONE


@dataclass(frozen=True)
class Term:
    pieces: Pieces
    multiplier: int = ONE  # A place in the parameter vector.
    effect: int = ONE


Predictor = tuple[Term, ...]
# Terms by their function of time. What is left of each is constant for a subject, so a row at each
# time node needs a number for each function of time, and not for each covariate.
Separated = dict[Pieces, list[Term]]


def separate(predictor: Predictor, cohort: Cohort) -> Separated:
    separated: Separated = {}
    for term in predictor:
        splits = [piece.split(cohort) for piece in term.pieces]
        if None in splits:
            continue
        constant, timed = (
            tuple(sorted((p for split in splits if split for p in split[side]), key=repr))
            for side in (0, 1)
        )
        separated.setdefault(timed, []).append(replace(term, pieces=constant))
    return separated


def bind(
    predictor: Predictor, cohort: Cohort, parameters: Floats, effects: Floats
) -> Callable[[Points], Floats]:
    """The predictor as a function of points, given effects, and parameters too, by subjects."""
    subjects = Points.at(cohort, cohort.entry)
    multipliers = [*parameters, 1]
    factors = [*effects, 1]
    coefficients = {
        timed: sum(
            subjects.product(t.pieces) * (multipliers[t.multiplier] * factors[t.effect])
            for t in terms
        )
        for timed, terms in separate(predictor, cohort).items()
    }

    def evaluate(points: Points) -> Floats:
        total = np.zeros(len(points))
        for timed, coefficient in coefficients.items():
            values = np.asarray(coefficient)[points.subject]
            total += values * points.product(timed) if timed else values
        return total

    return evaluate


def _pieces(predictors: Iterable[Predictor]) -> Sequence[Piece]:
    return list(dict.fromkeys(p for terms in predictors for term in terms for p in term.pieces))


def expressions_in(predictors: Iterable[Predictor]) -> list[str]:
    regressors = (
        a for p in _pieces(predictors) for a in (p.regressors if isinstance(p, Applied) else [p])
    )
    return [regressor.expression for regressor in regressors if isinstance(regressor, Regressor)]


def baseline_cuts(predictors: Iterable[Predictor]) -> Cuts:
    """Where their baselines are not smooth, on the baselines' own clock."""
    baselines = {p.baseline for p in _pieces(predictors) if isinstance(p, BaselineFunction)}
    return Cuts.at({knot for baseline in baselines for knot in baseline.cuts})


def formula_cuts(predictors: Iterable[Predictor], cohort: Cohort, upper: Floats) -> Cuts:
    """Where the rest of them is not, up to each subject's time since the origin."""
    by_delay: dict[float, list[str]] = {}
    for piece in _pieces(predictors):
        delay = piece.association.delay if isinstance(piece, Applied) else 0.0
        by_delay.setdefault(delay, []).extend(expressions_in([(Term((piece,)),)]))
    cuts = Cuts.at([])
    for delay, texts in by_delay.items():
        cuts += cuts_of(cohort, texts, upper).delayed(delay)
    return cuts


def find_cuts(predictors: Sequence[Predictor], cohort: Cohort, upper: Floats) -> Cuts:
    """Both, for hazards on the common clock."""
    return baseline_cuts(predictors) + formula_cuts(predictors, cohort, upper)
