"""Event times, by inverting the cumulative hazard."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.predictor import baseline_cuts, bind, formula_cuts
from jointsurv.design.process import Process

_TIME_ORDER = 17


class Hazards:
    """Processes that share an exposure, for subjects with given effects and classes.

    Methods take at most one spell for each subject.
    """

    def __init__(
        self,
        layout: Layout,
        processes: Sequence[Process],
        cohort: Cohort,
        parameters: Floats,
        effects: Floats,
        classes: Ints,
    ) -> None:
        self.labels = [process.label for process in processes]
        self.exposure = processes[0].exposure
        self._cohort = cohort
        self._rule = layout.time_rule(_TIME_ORDER, parameters)
        hazards = [process.predictor for process in processes]
        in_classes = (layout.class_scales * parameters).T
        own = in_classes[:, classes] if in_classes.shape[1] > 1 else in_classes[:, 0]
        self._logs = [bind(terms, cohort, own, effects) for terms in hazards]
        upper = cohort.exit - cohort.origin
        self._cuts = formula_cuts(hazards, cohort, upper), baseline_cuts(hazards)

    def spells(self, subject: Ints, start: Floats, stop: Floats, zero: Floats) -> Spells:
        ending = np.full(len(subject), CENSORED)
        return Spells(subject, start, stop, ending, zero if self.exposure.resets else None)

    def _rates(self, points: Points) -> Floats:
        return np.exp(np.minimum([log(points) for log in self._logs], 600))

    def cumulative(self, spells: Spells) -> Floats:
        nodes = self._rule.over(self._cohort, spells, *self._cuts)
        return nodes.integrate(self._rates(nodes.points).sum(axis=0))[spells.subject]

    def _solve(self, spells: Spells, targets: Floats) -> Floats:
        """When the cumulative hazard reaches each target, by bracketed Newton."""
        times, low, high = spells.stop.copy(), spells.start.copy(), spells.stop.copy()
        open_ = np.arange(len(times))
        for _ in range(100):
            trial = replace(spells, stop=times).where(open_)
            total, time = self.cumulative(trial), trial.stop
            over = total > targets[open_]
            high[open_[over]] = time[over]
            low[open_[~over]] = time[~over]
            rate = self._rates(Points.at_stops(self._cohort, trial)).sum(axis=0)
            with np.errstate(all="ignore"):
                gap, length = np.log(targets[open_] / total), time - trial.start
                proposal = trial.start + length * np.exp(gap * total / (rate * length))
            inside = (proposal > low[open_]) & (proposal < high[open_])
            middle = (low[open_] + high[open_]) / 2
            going = (np.abs(gap) > 1e-8) & (middle > low[open_]) & (middle < high[open_])
            times[open_[going]] = np.where(inside, proposal, middle)[going]
            if not len(open_ := open_[going]):
                break
        return times

    def first_events(self, spells: Spells, rng: np.random.Generator) -> Spells:
        """The spells that have an event, stopped at it. Endings are places among `labels`."""
        targets = rng.exponential(size=len(spells.subject))
        has_event = self.cumulative(spells) > targets
        ended = spells.where(has_event)
        ended = replace(ended, stop=self._solve(ended, targets[has_event]))
        rates = np.cumsum(self._rates(Points.at_stops(self._cohort, ended)), axis=0)
        ending = (rates < rng.random(len(ended.stop)) * rates[-1]).sum(axis=0)
        # Times that differ in their last digits alone would be read as one.
        earliest = ended.start + 1e-11 * np.maximum(np.abs(ended.start), 1e-2)
        return replace(ended, stop=np.maximum(ended.stop, earliest), ending=ending)
