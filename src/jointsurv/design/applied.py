"""An association applied to one column of a marker's trajectory."""

from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import IMAGINARY_STEP, Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.atoms import Atom
from jointsurv.design.cuts import cuts_of
from jointsurv.design.points import Pieces, Points
from jointsurv.design.time_rule import TimeRule
from jointsurv.spec import expressions
from jointsurv.spec.associations import Association


def _is_time(atoms: tuple[Atom, ...], cohort: Cohort) -> bool:
    return atoms == (Atom(expressions.column(cohort.time_name)),)


class _Past:
    """Nodes for integrals from the origin to each point, which a spline's columns share.

    Each point adds the stretch since its subject's previous point to that point's integral.
    """

    def __init__(self, points: Points, texts: tuple[str, ...], decay: float) -> None:
        cohort, self._order = points.cohort, np.lexsort((points.elapsed, points.subject))
        subject, upper = points.subject[self._order], points.elapsed[self._order]
        follows = np.append(False, subject[1:] == subject[:-1])[: len(upper)]
        lower = np.where(follows, np.roll(upper, 1), 0)
        self._carried = follows * np.exp(-decay * (upper - lower))
        if decay:  # Earlier than this, the past weighs less than rounding does.
            lower = np.maximum(lower, upper - 36 / decay)
        last = np.zeros(len(cohort))
        last[subject] = upper
        longest = last.max(initial=0) or 1
        singular = any(expressions.is_singular(text, cohort.time_name) for text in texts)
        rule = TimeRule(20, 8 if singular else 1, longest / max(1, decay * longest / 12))
        nodes = rule.nodes(cohort, cuts_of(cohort, texts, last), lower, upper, subject)
        ages = np.repeat(upper, np.diff(nodes.offsets)) - nodes.points.elapsed
        self._nodes = replace(nodes, weights=nodes.weights * np.exp(-decay * ages))

    def integrate(self, atoms: tuple[Atom, ...]) -> Floats:
        total = self._nodes.integrate(self._nodes.points.product(atoms))
        carried, reach = self._carried.copy(), 1
        while carried.any():  # A prefix scan, in doubling steps.
            total[reach:] += carried[reach:] * total[:-reach]
            carried[reach:] *= carried[:-reach].copy()
            reach *= 2
        total[self._order] = total.copy()
        return total


@dataclass(frozen=True)
class _Curve:
    atoms: tuple[Atom, ...]
    points: Points

    @property
    def elapsed(self) -> Floats:
        return self.points.elapsed

    def at(self, elapsed: Floats) -> Floats:
        return Points(self.points.cohort, self.points.subject, elapsed).product(self.atoms)

    def derivative(self) -> Floats:
        points, step = self.points, 1j * IMAGINARY_STEP
        stepped = points.remember(
            "stepped",
            lambda: Points(
                points.cohort, points.subject, points.elapsed + step, points.time + step
            ),
        )
        return np.asarray(stepped.product(self.atoms).imag / IMAGINARY_STEP)

    def integral(self, decay: float) -> Floats:
        cohort, s = self.points.cohort, self.elapsed
        if not self.atoms or _is_time(self.atoms, cohort):
            of_one = -np.expm1(-decay * s) / decay if decay else s
            of_elapsed = (s - of_one) / decay if decay else s * s / 2
            return of_elapsed + cohort.origin * of_one if self.atoms else of_one
        texts = tuple(atom.expression for atom in self.atoms)
        past = self.points.remember((texts, decay), lambda: _Past(self.points, texts, decay))
        return past.integrate(self.atoms)


@dataclass(frozen=True)
class Applied:
    association: Association
    atoms: tuple[Atom, ...]

    def evaluate(self, points: Points) -> Floats:
        if self.association == Association():
            return points.product(self.atoms)
        return points.remember(self, lambda: self.association.apply(_Curve(self.atoms, points)))

    def split(self, cohort: Cohort) -> tuple[Pieces, Pieces] | None:
        timed = tuple(atom for atom in self.atoms if atom.split(cohort)[1])
        constant = tuple(atom for atom in self.atoms if atom not in timed)
        if self.association == Association():
            return constant, timed
        known = None
        if not timed:
            known = self.association.of_constant()
        elif _is_time(timed, cohort):
            known = self.association.of_time()
        if known is None:
            return constant, (Applied(self.association, timed),)
        return (constant, ()) if known else None
