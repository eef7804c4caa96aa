"""Hazards as parts of the kernel's integral: a row at each time node, and a term for each event."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats, group_sums
from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.cuts import Cuts
from jointsurv.design.points import Points
from jointsurv.design.predictor import Separated, baseline_cuts, formula_cuts, separate
from jointsurv.design.process import Process
from jointsurv.design.time_rule import Nodes, TimeRule
from jointsurv.kernel import ONE, Table
from jointsurv.likelihood.builder import RowSum
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.threads import lazy


class HazardRows:
    """The processes that share an exposure, and so a table."""

    def __init__(
        self, processes: Sequence[Process], cohort: Cohort, more: Cuts | None = None
    ) -> None:
        """No panel spans one of `more` cuts, which are on the baselines' clock."""
        self._more = more or Cuts.at([])
        self.processes = processes
        self.exposure = processes[0].exposure
        self._cohort = cohort
        self._separated = [separate(process.predictor, cohort) for process in processes]
        self._functions = list(dict.fromkeys(f for each in self._separated for f in each if f))

    @lazy
    def _cuts(self) -> tuple[Cuts, Cuts]:
        cohort = self._cohort
        hazards = [process.predictor for process in self.processes]
        of_formulas = formula_cuts(hazards, cohort, cohort.end - cohort.origin)
        return of_formulas, baseline_cuts(hazards) + self._more

    def nodes(self, rule: TimeRule, spells: Spells) -> Nodes:
        return rule.over(self._cohort, spells, *self._cuts)

    def table(self, nodes: Nodes) -> Table:
        return Table(nodes.offsets, nodes.weights, nodes.points.matrix(self._functions))

    def over(self, rule: TimeRule, spells: Spells) -> Table:
        return self.table(self.nodes(rule, spells))

    def _at_events(self, process: Process, hazard: Separated) -> Floats:
        """Each function of time, summed over each subject's events."""
        points = Points.at_stops(self._cohort, process.events(self._cohort))
        columns = points.matrix(list(hazard))
        return np.array([group_sums(points.subject, c, len(self._cohort)) for c in columns])

    @lazy
    def _event_terms(self) -> list[Floats]:
        return list(map(self._at_events, self.processes, self._separated))

    def channels(self, stretch: "Stretch", split: EntrySplit) -> list[RowSum]:
        """One for each process."""
        channels = []
        for k, hazard in enumerate(self._separated):
            slots = [tuple(slot) for slot in hazard.values()]
            channel = RowSum(
                "exp",
                list(map(split.before_entry, slots)) if stretch.before_entry else slots,
                tuple(self._functions.index(f) if f else ONE for f in hazard),
                stretch,
                future=stretch.future,
            )
            linear = self._event_terms[k] if stretch.events else None
            channels.append(replace(channel, linear=linear))
        return channels


class Stretch(NamedTuple):
    """One table's worth of time at risk."""

    hazards: HazardRows
    events: bool = False  # Whether the events that were seen count with it.
    before_entry: bool = False  # Whether it has the parameters' copies that act before entry.
    future: bool = False  # Whether it is forecast, and no part of the integral.
