"""Integrals of a column from the origin to many points, with the past discounted."""

from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, owners
from jointsurv.design.cuts import Cuts, cuts_of
from jointsurv.design.points import Points
from jointsurv.design.regressors import Regressor
from jointsurv.design.time_rule import TimeRule
from jointsurv.spec import expressions


class Past:
    """Nodes for the integrals, which a spline's columns share.

    Each subject's time is divided at its points and its cuts. Each stretch is integrated once, and
    added to the integral up to its start.
    """

    def __init__(self, points: Points, texts: tuple[str, ...], decay: float) -> None:
        cohort = points.cohort
        last = np.zeros(len(cohort))
        np.maximum.at(last, points.subject, points.elapsed)
        cuts = cuts_of(cohort, texts, last)
        offsets, _, stops = cuts.panels(len(cohort), np.arange(len(cohort)), 0 * last, last)
        subject = np.append(points.subject, owners(offsets))
        upper = np.append(points.elapsed, stops)
        order = np.lexsort((upper, subject))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        self._of_points = places[: len(points)]
        subject = subject[order]
        upper = upper[order]
        follows = np.diff(subject, prepend=-1) == 0
        lower = np.where(follows, np.roll(upper, 1), 0)
        self._carried = follows * np.exp(-decay * (upper - lower))
        if decay:  # Earlier than this, the past weighs less than rounding does.
            lower = np.maximum(lower, upper - 36 / decay)
        longest = last.max(initial=0) or 1
        singular = any(expressions.is_singular(text, cohort.time_name) for text in texts)
        rule = TimeRule(20, 8 if singular else 1, longest / max(1, decay * longest / 12))
        nodes = rule.nodes(cohort, Cuts.at([]), lower, upper, subject)
        ages = np.repeat(upper, np.diff(nodes.offsets)) - nodes.points.elapsed
        self._nodes = replace(nodes, weights=nodes.weights * np.exp(-decay * ages))

    def integrate(self, regressors: tuple[Regressor, ...]) -> Floats:
        total = self._nodes.integrate(self._nodes.points.product(regressors))
        carried = self._carried.copy()
        reach = 1
        while carried.any():  # A prefix scan, in doubling steps.
            total[reach:] += carried[reach:] * total[:-reach]
            carried[reach:] *= carried[:-reach].copy()
            reach *= 2
        return total[self._of_points]
