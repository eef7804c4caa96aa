"""An association applied to one column of a marker's trajectory."""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import IMAGINARY_STEP, Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.atoms import Atom
from jointsurv.design.cuts import cuts_of
from jointsurv.design.points import Pieces, Points
from jointsurv.design.time_rule import TimeRule
from jointsurv.spec import expressions
from jointsurv.spec.associations import Association

_RANGES_AT_ONCE = 20_000


def _is_time(atoms: tuple[Atom, ...], cohort: Cohort) -> bool:
    return atoms == (Atom(expressions.column(cohort.time_name)),)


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
        # Each point adds the stretch since its subject's previous point to that point's integral.
        order = np.lexsort((s, self.points.subject))
        subject, upper = self.points.subject[order], s[order]
        follows = np.append(False, subject[1:] == subject[:-1])[: len(s)]
        lower = np.where(follows, np.roll(upper, 1), 0)
        total = self._stretches(subject, lower, upper, decay)
        carried = follows * np.exp(-decay * (upper - lower))
        reach = 1
        while carried.any():  # A prefix scan, in doubling steps.
            total[reach:] += carried[reach:] * total[:-reach]
            carried[reach:] *= carried[:-reach].copy()
            reach *= 2
        total[order] = total.copy()
        return total

    def _stretches(self, subject: Ints, lower: Floats, upper: Floats, decay: float) -> Floats:
        cohort, texts = self.points.cohort, [atom.expression for atom in self.atoms]
        last = np.zeros(len(cohort))
        last[subject] = upper
        cuts = cuts_of(cohort, texts, last)
        singular = any(expressions.is_singular(text, cohort.time_name) for text in texts)
        span = last.max(initial=0) / max(1, decay * last.max(initial=0) / 16)
        rule = TimeRule(24, 8 if singular else 1, span or 1)
        # Earlier than this, the past weighs less than rounding does.
        lower = np.maximum(lower, upper - 36 / decay) if decay else lower
        totals = np.empty(len(upper))
        for first in range(0, len(upper), _RANGES_AT_ONCE):
            part = slice(first, first + _RANGES_AT_ONCE)
            nodes = rule.nodes(cohort, cuts, lower[part], upper[part], subject[part])
            values = nodes.points.product(self.atoms)
            if decay:
                ages = np.repeat(upper[part], np.diff(nodes.offsets)) - nodes.points.elapsed
                values = values * np.exp(-decay * ages)
            totals[part] = nodes.integrate(values)
        return totals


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
