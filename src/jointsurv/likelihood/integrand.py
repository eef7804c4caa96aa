"""A shard's integrands: given all that was seen of each subject, and given only survival."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.spells import Spells
from jointsurv.design.cuts import Cuts
from jointsurv.design.layout import Layout
from jointsurv.design.processes import Exposure
from jointsurv.design.time_rule import Nodes, TimeRule
from jointsurv.design.unseen import ExactPaths, exact_paths
from jointsurv.kernel import Table
from jointsurv.likelihood.builder import Plan
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.hazard_rows import HazardRows, Stretch
from jointsurv.likelihood.marker_rows import MarkerRows
from jointsurv.likelihood.mixture import Chain, Member, Mixture, Paths
from jointsurv.likelihood.scales.member import ScaledMember
from jointsurv.threads import lazy


class Future(NamedTuple):
    """Panels over which to forecast the first event. See `kernel.Problem`."""

    nodes: Nodes
    panel_integrals: Floats
    # For a flow among states: the exposures that it follows, each with the nodes on its own clock.
    by_exposure: Mapping[Exposure, Nodes] | None = None


class Integrand:
    """Everything that no time rule changes is laid out once, when it is first needed."""

    def __init__(self, layout: Layout, cohort: Cohort, more_cuts: Cuts | None = None) -> None:
        self.layout = layout
        self.cohort = cohort
        self._split = EntrySplit(layout)
        self._hazards = [HazardRows(group, cohort, more_cuts) for group in layout.by_exposure]
        self._selecting = [hazards for hazards in self._hazards if hazards.exposure.selects]
        self._plans: dict[tuple[tuple[Stretch, ...], bool], Plan] = {}

    @lazy
    def markers(self) -> MarkerRows:
        return MarkerRows(self.layout, self.cohort)

    @lazy
    def rank(self) -> int:
        """The directions of the random effects that need quadrature."""
        return self._rank([Stretch(hazards) for hazards in self._hazards], with_markers=True)

    def _rank(self, stretches: Iterable[Stretch], with_markers: bool) -> int:
        once = dict.fromkeys(Stretch(each.hazards, events=with_markers) for each in stretches)
        return self._plan(tuple(once), with_markers).structure.rank

    def _plan(self, stretches: tuple[Stretch, ...], with_markers: bool) -> Plan:
        key = stretches, with_markers
        if key not in self._plans:
            channels = [c for each in stretches for c in each.hazards.channels(each, self._split)]
            # Two stretches of one hazard depend on the same directions.
            repeats = len(stretches) > len({each.hazards for each in stretches})
            self._plans[key] = Plan(
                self.layout,
                self.cohort,
                channels + self.markers.channels if with_markers else channels,
                self.markers.squares if with_markers else (),
                self._rank(stretches, with_markers) if repeats else None,
            )
        return self._plans[key]

    def _mixture(
        self, tables: Mapping[Stretch, Table], with_markers: bool, future: Future | None = None
    ) -> Mixture:
        if future:
            nodes = future.by_exposure or {h.exposure: future.nodes for h in self._selecting}
            followed = [h for h in self._hazards if h.exposure in nodes]
            ahead = {Stretch(h, future=True): h.table(nodes[h.exposure]) for h in followed}
            tables = {**tables, **ahead}
        plan = self._plan(tuple(tables), with_markers)
        rows: dict[object, Table] = dict(self.markers.tables) if with_markers else {}
        rows.update(tables.items())
        problem = plan.problem(rows, future.panel_integrals if future else None)
        channels = {
            (process.label, stretch.before_entry): place
            for stretch in tables
            if not stretch.future
            for process, place in zip(stretch.hazards.processes, plan.reading(stretch), strict=True)
        }
        members = [
            [Member(problem, Chain(self._split, places, scale))]
            for scale, places in zip(self._split.scales, plan.places, strict=True)
        ]
        if with_markers and self.markers.scales:
            members = [[ScaledMember.of(each, self.markers) for each in own] for own in members]
        return Mixture(members, self.layout.class_odds(self.cohort), channels)

    def _survived(
        self, rule: TimeRule, since: Floats | None, until: Floats, before_entry: bool
    ) -> dict[Stretch, Table]:
        since = np.full(len(until), self.cohort.origin) if since is None else since
        spells = Spells.event_free(since, until)
        return {
            Stretch(h, before_entry=before_entry): h.over(rule, spells) for h in self._selecting
        }

    def _followed(self, rule: TimeRule, from_origin: bool) -> dict[Stretch, Table]:
        tables = {}
        for hazards in self._hazards:
            spells = hazards.exposure.spells(self.cohort)
            if from_origin and hazards.exposure.selects:
                spells = spells.from_origin(self.cohort.origin)
            tables[Stretch(hazards, events=True)] = hazards.over(rule, spells)
        return tables

    def given_all(self, rule: TimeRule, future: Future | None = None) -> Mixture:
        """The numerator: markers, events, and survival over all that entry's treatment counts."""
        if paths := exact_paths(self.layout, self.cohort, rule):
            assert future is None  # A forecast supposes that no event has come, seen or unseen.
            return self.summed(Integrand(self.layout, paths.cohort).given_all(rule), paths)
        return self._mixture(self._followed(rule, self.layout.spec.entry.survives), True, future)

    def given_markers(self) -> Mixture:
        """As if nothing were known of events or survival."""
        return self._mixture({}, True)

    def summed(self, of_paths: Mixture, paths: ExactPaths) -> Mixture:
        odds = self.layout.class_odds(self.cohort)
        return replace(of_paths, odds=odds, paths=Paths(paths.offsets, paths.log_weights))

    def given_survival(
        self,
        rule: TimeRule,
        since: Floats | None = None,
        until: Floats | None = None,
        future: Future | None = None,
    ) -> Mixture:
        """No first event, and nothing else. By default it is the denominator."""
        until = self.cohort.entry if until is None else until
        return self._mixture(self._survived(rule, since, until, False), False, future)

    def survival_split(self, rule: TimeRule, times: Floats) -> Mixture:
        """Survival to entry, with what precedes the times as the stretch before the split."""
        early = self._survived(rule, None, times, True)
        return self._mixture(early | self._survived(rule, times, self.cohort.entry, False), False)

    def nodes_after_entry(self, rule: TimeRule) -> dict[Exposure, Nodes]:
        """Those of the hazards' rows in `split_at_entry`, for exact histories."""
        return {h.exposure: h.nodes(rule, h.exposure.spells(self.cohort)) for h in self._hazards}

    def split_at_entry(self, rule: TimeRule) -> tuple[Mixture, Mixture]:
        """The numerator and the denominator, with the time before entry as a stretch of its own."""
        cohort, survives = self.cohort, self.layout.spec.entry.survives
        before = self._survived(rule, None if survives else cohort.entry, cohort.entry, True)
        if paths := exact_paths(self.layout, cohort, rule):
            of_paths, _ = Integrand(self.layout, paths.cohort).split_at_entry(rule)
            numerator = self.summed(of_paths, paths)
        else:
            numerator = self._mixture(self._followed(rule, from_origin=False) | before, True)
        return numerator, self._mixture(before, False)
