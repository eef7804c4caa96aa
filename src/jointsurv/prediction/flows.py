"""Subjects' futures as the kernel's flow among states, on one set of cells of time."""

from dataclasses import dataclass, replace

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data import _marshal
from jointsurv.data.cohort import CENSORED, Cohort
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.process import Process
from jointsurv.design.processes import Exposure
from jointsurv.design.time_rule import Nodes
from jointsurv.design.unseen import exact_paths
from jointsurv.likelihood.integrand import Future, Integrand
from jointsurv.likelihood.mixture import Member
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.prediction.durations import ARRIVAL_WEIGHTS, Cells, ResetBaseline, steady_factors
from jointsurv.prediction.panels import Panels, partial_integrals

EVENT_FREE = "event-free"  # The first state of a model with plain causes.


def state_names(layout: Layout) -> list[str]:
    return layout.spec.histories.states or [EVENT_FREE, *(c.label for c in layout.causes)]


def recurrent_names(layout: Layout) -> list[str]:
    return [p.label for p in layout.processes if p.label in layout.spec.histories.recurrent]


@dataclass(frozen=True)
class Graph:
    """The states, and then one more for each recurrent process that is counted."""

    layout: Layout
    counted: tuple[str, ...]

    @property
    def n_states(self) -> int:
        return len(state_names(self.layout))

    @property
    def processes(self) -> list[Process]:
        """In the order of the kernel's channels."""
        left_out = set(recurrent_names(self.layout)) - set(self.counted)
        return [p for group in self.layout.by_exposure for p in group if p.label not in left_out]

    @property
    def resetting(self) -> list[Process]:
        return [process for process in self.processes if process.exposure.resets]

    def ends(self, process: Process) -> tuple[int, int]:
        if process.label in self.counted:
            place = self.n_states + self.counted.index(process.label)
            return place, place
        if self.layout.spec.histories.transitions:
            return self.layout.spec.histories.ends(process.label)
        return 0, state_names(self.layout).index(process.label, 1)

    def state_of(self, known: Cohort) -> Ints:
        """Each subject's last known state."""
        assert known.history is not None
        if self.layout.spec.histories.transitions:
            return known.history.stays.state[known.history.stays.offsets[1:] - 1]
        places = {cause.label: k for k, cause in enumerate(self.layout.causes, 1)}
        by_cause = np.array([*(places.get(label, 0) for label in known.causes), 0])
        return np.where(known.cause == CENSORED, 0, by_cause[known.cause])

    def clock_start(self, process: Process, known: Cohort) -> Floats:
        """When a clock that resets last did so, as a time since the origin."""
        assert known.history is not None
        if process.label in self.counted:
            times = known.history.recurrences[process.label]
            latest = np.append(0, times.time)[times.offsets[1:]]
            return np.where(np.diff(times.offsets) > 0, latest, known.entry) - known.origin
        stays = known.history.stays
        entered = stays.start[stays.offsets[1:] - 1] - known.origin
        return np.where(np.diff(stays.offsets) > 1, entered, 0.0)


class Flows:
    """Ready for any parameters. Where a transition may have come unseen, each path has a flow."""

    def __init__(self, graph: Graph, known: Cohort, panels: Panels, quadrature: Quadrature) -> None:
        layout = graph.layout
        self._graph = graph
        self._quadrature = quadrature
        paths = exact_paths(layout, known, quadrature.rule)
        self._exact = exact = paths.cohort if paths else known
        self._cells = self._shared = Cells(panels.offsets, *panels.bounds)
        subject = owners(paths.offsets) if paths else np.arange(len(known))
        self._source = _marshal.take_groups(panels.offsets, subject)[1]
        if paths:
            panels = panels.of(subject)
            self._cells = Cells(panels.offsets, *panels.bounds)
        self._panels = panels
        self._middles = panels.nodes(exact, 1)
        self._state = graph.state_of(exact)
        self._start = np.eye(graph.n_states + len(graph.counted))[self._state]
        self._start[:, graph.n_states :] = 1
        nodes = {process.exposure: self._nodes(process) for process in graph.processes}
        future = Future(self._middles, partial_integrals(1), nodes)
        mixture = Integrand(layout, exact).given_all(quadrature.rule, future)
        if paths:
            mixture = Integrand(layout, known).summed(mixture, paths)
        self._mixture = mixture
        timed = {graph.ends(process)[0] for process in graph.resetting}
        self._timed = [p for p in graph.processes if graph.ends(p)[0] in timed]
        self._baselines = {p.label: self._baseline(p, nodes) for p in graph.resetting}
        columns = {process.label: k for k, process in enumerate(self._timed)}
        self._moves = np.array(
            [(*graph.ends(p), columns.get(p.label, kernel.ONE)) for p in graph.processes]
        )

    def _nodes(self, process: Process) -> Nodes:
        """A clock that resets reads a typical duration, from which the kernel sizes its grid."""
        if not process.exposure.resets:
            return self._middles
        exact, points = self._exact, self._middles.points
        is_there = self._state == self._graph.ends(process)[0]
        waited = points.elapsed - self._graph.clock_start(process, exact)[points.subject]
        ahead = points.elapsed - (exact.end - exact.origin)[points.subject]
        clock = np.where(is_there[points.subject], waited, ahead / 2)
        clock = np.maximum(clock, 1e-12 * self._panels.rule.span)
        return replace(
            self._middles, points=Points(exact, points.subject, points.elapsed, clock=clock)
        )

    def _baseline(self, process: Process, nodes: dict[Exposure, Nodes]) -> ResetBaseline:
        zero = self._graph.clock_start(process, self._exact)
        span = self._panels.rule.span
        return ResetBaseline(
            process, self._cells, self._shared, self._source, nodes[process.exposure], zero, span
        )

    def _table(self, parameters: Floats) -> kernel.Table:
        """For one class's parameters."""
        cells = self._cells
        offsets = cells.rows[cells.offsets] if self._timed else np.zeros_like(cells.offsets)
        columns = np.empty((len(self._timed), offsets[-1]))
        for column, process in zip(columns, self._timed, strict=True):
            baseline = self._baselines.get(process.label)
            column[:] = baseline.factors(parameters) if baseline else steady_factors(cells)
        return kernel.Table(offsets, np.zeros(offsets[-1]), columns)

    def _flowing(self, member: Member, table: kernel.Table) -> Member:
        tables = member.problem.tables
        n_states = self._graph.n_states
        flow = kernel.Flow(n_states, self._moves, self._start, len(tables), ARRIVAL_WEIGHTS)
        return replace(member, problem=replace(member.problem, tables=[*tables, table], flow=flow))

    def _levels(self, changes: Floats) -> Floats:
        start = self._start * (np.arange(self._start.shape[1]) < self._graph.n_states)
        return start[:, None] + self._panels.accumulate(changes)

    def _mean_levels(self, changes: Floats) -> Floats:
        """By the trapezoid rule: a cell's change counts from its middle."""
        cells, accumulate = self._cells, self._panels.accumulate
        widths = cells.stops - cells.starts
        waits = cells.starts + widths / 2 - (self._exact.end - self._exact.origin)[cells.subject]
        lengths = np.maximum(accumulate(widths[:, None]), 1e-300)
        return self._levels(changes) - accumulate(changes * waits[:, None]) / lengths

    def values(self, parameters: Floats, averaged: bool) -> Floats:
        """Subjects by horizons by the graph's states, at each horizon or on average up to it."""
        tables = map(self._table, self._graph.layout.class_scales * parameters)
        members = [
            [self._flowing(member, table) for member in each]
            for each, table in zip(self._mixture.members, tables, strict=True)
        ]
        posterior = replace(self._mixture, members=members).posterior(parameters, self._quadrature)
        summed = self._mean_levels if averaged else self._levels
        found = posterior.mean(lambda each: summed(np.asarray(each.panel_risks)))
        return np.where(np.isfinite(posterior.log_integral)[:, None, None], found, np.nan)
