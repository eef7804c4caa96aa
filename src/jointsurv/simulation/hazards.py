"""Event times, by inverting the cumulative hazard."""

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.predictor import bind, find_cuts

_TIME_ORDER = 17


class Hazards:
    """The causes' hazards for some subjects, given their effects. Times are since the origin."""

    def __init__(self, layout: Layout, cohort: Cohort, parameters: Floats, effects: Floats) -> None:
        self._cohort, self._rule = cohort, layout.time_rule(_TIME_ORDER, parameters)
        self._logs = [bind(terms, cohort, parameters, effects) for terms in layout.hazards]
        self._cuts = find_cuts(layout.hazards, cohort, cohort.exit - cohort.origin)

    def at(self, points: Points) -> Floats:
        return np.exp(np.minimum([log(points) for log in self._logs], 600))

    def cumulative(self, subject: Ints, lower: Floats, upper: Floats) -> Floats:
        nodes = self._rule.nodes(self._cohort, self._cuts, lower, upper, subject)
        return nodes.integrate(self.at(nodes.points).sum(axis=0))

    def solve(self, subject: Ints, lower: Floats, upper: Floats, targets: Floats) -> Floats:
        """When the cumulative hazard from `lower` reaches each target, by bracketed Newton."""
        times, low, high = upper.copy(), lower.copy(), upper.copy()
        open_ = np.arange(len(subject))
        for _ in range(100):
            who, start, time = subject[open_], lower[open_], times[open_]
            total = self.cumulative(who, start, time)
            over = total > targets[open_]
            high[open_[over]], low[open_[~over]] = time[over], time[~over]
            rate = self.at(Points(self._cohort, who, time)).sum(axis=0)
            with np.errstate(all="ignore"):
                gap = np.log(targets[open_] / total)
                proposal = start + (time - start) * np.exp(gap * total / (rate * (time - start)))
            inside = (proposal > low[open_]) & (proposal < high[open_])
            middle = (low[open_] + high[open_]) / 2
            going = (np.abs(gap) > 1e-8) & (middle > low[open_]) & (middle < high[open_])
            times[open_[going]] = np.where(inside, proposal, middle)[going]
            if not len(open_ := open_[going]):
                break
        return times
