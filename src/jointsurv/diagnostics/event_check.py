"""Each process's events against their expected number, in intervals of its own clock.

Given the random effects, events less the hazard while at risk have mean zero in any interval. So
has their posterior mean, which counts a transition whose time was not seen by its chance of lying
in each interval.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, Ints, group_sums
from jointsurv.data.cohort import Cohort
from jointsurv.design.cuts import Cuts
from jointsurv.design.points import Points
from jointsurv.design.process import Process
from jointsurv.design.time_rule import Nodes
from jointsurv.design.unseen import exact_paths
from jointsurv.diagnostics.residuals import by_subject, variances_of_sums
from jointsurv.estimation.estimate import Estimate
from jointsurv.kernel import Result
from jointsurv.likelihood.integrand import Integrand
from jointsurv.prediction.posterior import by_shard, quadrature_of, require_finite

_FEWEST_EVENTS = 15  # In an interval, unless there is only one.
_LEAST_ORDER = 16  # Of the rule over unseen times, which the intervals' ends make less smooth.


def _edges(process: Process, cohort: Cohort, groups: int) -> Floats:
    """On its clock, from the first time at risk to the last, with about as many events in each."""
    spells = process.exposure.spells(cohort)
    if not len(spells.subject):
        return np.zeros(1)
    zero = cohort.origin if spells.zero is None else spells.zero
    times = Points.at_stops(cohort, process.events(cohort)).clock
    count = int(np.clip(len(times) // _FEWEST_EVENTS, 1, groups))
    first, last = np.min(spells.start - zero), np.max(spells.stop - zero)
    inner = np.unique(np.quantile(times, np.arange(1, count) / count)) if count > 1 else times[:0]
    return np.concatenate([[first], inner[(first < inner) & (inner < last)], [last]])


def _binned(points: Points, edges: Floats, values: Floats) -> Floats:
    """Subjects by intervals, which are closed on the right."""
    count, size = len(points.cohort), len(edges) - 1
    cell: Ints = points.subject * size + np.searchsorted(edges[1:-1], points.clock)
    return group_sums(cell, values, count * size).reshape(count, size)


def _counts(process: Process, nodes: Nodes, channel: int, edges: Floats, result: Result) -> Floats:
    """Paths by intervals by 2: the events, and the hazard."""
    assert result.row_means is not None
    exact = nodes.points.cohort
    events = Points.at_stops(exact, process.events(exact))
    observed = _binned(events, edges, np.ones(len(events)))
    return np.dstack([observed, _binned(nodes.points, edges, result.row_means[channel])])


def _of_shard(estimate: Estimate, edges: list[Floats], shard: Cohort) -> Floats:
    layout, quadrature = estimate.layout, quadrature_of(estimate)
    rule = quadrature.rule
    cuts = Cuts.at(np.unique(np.concatenate([each[1:-1] for each in edges])))
    paths = exact_paths(layout, shard, replace(rule, order=max(rule.order, _LEAST_ORDER)), cuts)
    integrand = Integrand(layout, paths.cohort if paths else shard, cuts)
    mixture, _ = integrand.split_at_entry(rule)
    if paths:
        mixture = Integrand(layout, shard).summed(mixture, paths)
    posterior = mixture.posterior(estimate.parameters, quadrature, ["row_means"])
    nodes = integrand.nodes_after_entry(rule)
    found = [
        posterior.mean(
            partial(_counts, each, nodes[each.exposure], mixture.channels[each.label, False], own)
        )
        for each, own in zip(layout.processes, edges, strict=True)
    ]
    return require_finite(shard, np.concatenate(found, axis=1))


def observed_and_expected(
    estimate: Estimate, cohort: Cohort, groups: int, z: float
) -> pd.DataFrame:
    """Errors come from the spread of subjects' differences, or of clusters'."""
    processes = estimate.layout.processes
    edges = [_edges(process, cohort, groups) for process in processes]
    found = by_shard(cohort, partial(_of_shard, estimate, edges))
    observed, expected = np.tensordot(cohort.case_weights, found, 1).T
    everyone = np.arange(len(cohort))
    units = by_subject(estimate, cohort, everyone, {})
    differences = (found[..., 0] - found[..., 1]).T
    error = np.sqrt([variances_of_sums(units, each, 0 * everyone)[0] for each in differences])
    tables = []
    for process, own in zip(processes, edges, strict=True):
        times = own + estimate.layout.spec.baseline_origin(process.label)
        keys = {"process": process.label, "clock": "reset" if process.exposure.resets else "common"}
        tables.append(pd.DataFrame(keys | {"start": times[:-1], "stop": times[1:]}))
    with np.errstate(divide="ignore", invalid="ignore"):
        return pd.concat(tables, ignore_index=True).assign(
            observed=observed,
            expected=expected,
            ratio=observed / expected,
            lower=np.maximum(observed - z * error, 0) / expected,
            upper=(observed + z * error) / expected,
        )
