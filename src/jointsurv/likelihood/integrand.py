"""A shard's integrands: given all that was seen of each subject, and given only survival."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints
from jointsurv.data.cohort import Cohort
from jointsurv.design.cuts import Cuts
from jointsurv.design.layout import Layout
from jointsurv.design.points import Points
from jointsurv.design.predictor import find_cuts, separate
from jointsurv.design.time_rule import Nodes, TimeRule
from jointsurv.likelihood.backend import Accuracy
from jointsurv.likelihood.builder import Builder, Plan
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.marker_rows import add_markers


@dataclass(frozen=True)
class Posterior:
    """The kernel's results in each class, and each subject's chance of being in each."""

    log_integral: Floats
    shares: Floats  # Classes by subjects.
    results: list[kernel.Result]


@dataclass(frozen=True)
class Integral:
    layout: Layout
    problem: kernel.Problem
    places: Ints

    def in_class(
        self,
        index: int,
        parameters: Floats,
        accuracy: Accuracy,
        outputs: Collection[kernel.Output] = (),
        weights: Floats | None = None,
    ) -> kernel.Result:
        return kernel.integrate(
            self.problem,
            parameters[self.places[index]],
            outputs,
            weights=weights,
            tolerance=accuracy.tolerance,
            max_nodes=accuracy.max_nodes,
            order=accuracy.grid_order,
        )

    def posterior(
        self, parameters: Floats, accuracy: Accuracy, outputs: Collection[kernel.Output] = ()
    ) -> Posterior:
        results = [self.in_class(g, parameters, accuracy, outputs) for g in range(len(self.places))]
        logs = np.array([result.log_integral for result in results])
        if len(results) == 1:
            return Posterior(logs[0], np.ones_like(logs), results)
        with np.errstate(all="ignore"):
            logs += np.log(self.layout.class_probabilities(parameters))[:, None]
            total = logsumexp(logs, axis=0)
            return Posterior(total, np.exp(logs - total), results)


class Integrand:
    """Everything but the time nodes. The causes' hazards are the first channels, in order.

    With `forecast`, they are also added as future channels.
    """

    def __init__(self, layout: Layout, cohort: Cohort, forecast: bool = False) -> None:
        self.layout, self.cohort = layout, cohort
        builder = Builder(layout, cohort)
        hazards = [separate(predictor, cohort) for predictor in layout.hazards]
        self._functions = list(dict.fromkeys(f for hazard in hazards for f in hazard if f))
        empty = kernel.Table(
            np.zeros(len(cohort) + 1, dtype=np.int64), np.empty(0), np.empty((0, 0))
        )
        for future in range(1 + forecast):
            table = builder.add_table(empty)
            for cause, hazard in zip(layout.causes, hazards, strict=True):
                had = np.flatnonzero(cohort.had(cause.label))
                at_event = np.zeros((len(hazard), len(cohort)))
                at_event[:, had] = Points.at(cohort, cohort.exit[had], had).matrix(list(hazard))
                columns = tuple(self._functions.index(f) if f else kernel.ONE for f in hazard)
                channel = kernel.Channel("exp", table, columns, future=bool(future))
                builder.add_channel(channel, list(hazard.values()), at_event)
        self._survival_plan = builder.plan()
        self.remainders = add_markers(builder)
        self._full_plan = builder.plan()
        self._marker_tables = builder.tables[1 + forecast :]
        self._constants, self._linear, self._roots = builder.arrays()
        self._builder = builder

    @cached_property
    def _split_plan(self) -> Plan:
        """The full plan, and then each hazard again with its parameters before entry."""
        builder, split = self._builder, EntrySplit(self.layout)
        table = builder.add_table(builder.tables[0])
        for predictor in self.layout.hazards:
            hazard = separate(split.before_entry(predictor), self.cohort)
            columns = tuple(self._functions.index(f) if f else kernel.ONE for f in hazard)
            builder.add_channel(kernel.Channel("exp", table, columns), list(hazard.values()))
        return builder.plan()

    def split_at_entry(self, rule: TimeRule) -> tuple[Integral, Integral]:
        """The numerator and the denominator, by `EntrySplit`'s extended parameters."""
        survival = self.given_survival(self.before_entry(rule))
        followed = self.given_all(self.nodes(rule, self.cohort.entry, self.cohort.exit)).problem
        plan = self._split_plan
        slots = sum(len(channel.columns) for channel in survival.problem.structure.channels)
        problem = replace(
            followed,
            structure=plan.structure,
            tables=[*followed.tables, *survival.problem.tables],
            linear=np.pad(self._linear, [(0, 0), (0, slots)]),
        )
        return (
            Integral(self.layout, problem, plan.places),
            replace(survival, places=EntrySplit(self.layout).copies(survival.places)),
        )

    @property
    def rank(self) -> int:
        return self._full_plan.structure.rank

    @cached_property
    def cuts(self) -> Cuts:
        """Where the hazards are not smooth, up to each subject's exit."""
        return find_cuts(self.layout.hazards, self.cohort, self.cohort.exit - self.cohort.origin)

    def nodes(self, rule: TimeRule, lower: Floats, upper: Floats) -> Nodes:
        """Time nodes on each subject's range, which is on the formulas' clock and ends by exit."""
        lower, upper = lower - self.cohort.origin, upper - self.cohort.origin
        return rule.nodes(self.cohort, self.cuts, lower, upper)

    def history(self, rule: TimeRule) -> Nodes:
        """The nodes over which the numerator takes each subject to have survived."""
        cohort = self.cohort
        from_entry = self.layout.spec.entry_handling == "source"
        lower = cohort.entry if from_entry else np.full(len(cohort), cohort.origin)
        return self.nodes(rule, lower, cohort.exit)

    def before_entry(self, rule: TimeRule) -> Nodes:
        return self.nodes(rule, np.full(len(self.cohort), self.cohort.origin), self.cohort.entry)

    def _integral(
        self, plan: Plan, nodes: Collection[Nodes], panel_integrals: Floats | None, full: bool
    ) -> Integral:
        tables = [
            kernel.Table(n.offsets, n.weights, n.points.matrix(self._functions)) for n in nodes
        ]
        problem = kernel.Problem(
            plan.structure,
            self._constants,
            tables + self._marker_tables if full else tables,
            self._linear if full else None,
            self._roots if full else None,
            panel_integrals,
        )
        return Integral(self.layout, problem, plan.places)

    def given_all(self, *nodes: Nodes, panel_integrals: Floats | None = None) -> Integral:
        """The markers, any event, and survival over the nodes. A forecast's nodes come second."""
        return self._integral(self._full_plan, nodes, panel_integrals, full=True)

    def given_survival(self, *nodes: Nodes, panel_integrals: Floats | None = None) -> Integral:
        """Survival over the nodes, and nothing else."""
        return self._integral(self._survival_plan, nodes, panel_integrals, full=False)
