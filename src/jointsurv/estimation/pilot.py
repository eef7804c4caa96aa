"""Getting near the estimate cheaply: with coarse quadrature, and on a subsample if that helps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import LocalShards
from jointsurv.estimation.chart import Chart
from jointsurv.estimation.optimiser import Stop, maximise
from jointsurv.estimation.start import Start
from jointsurv.estimation.surface import Sample, Surface
from jointsurv.likelihood.objective import Objective

_TOLERANCE = 1e-3
_MOST_STEPS = 40
# Keeps a coefficient that the subsample cannot determine near its start.
_RIDGE = 0.25


def _subsample(cohort: Cohort, size: int) -> Cohort:
    """Evenly spaced subjects with each outcome, with rare ones favoured and weighted back."""
    outcomes, counts = np.unique(cohort.cause, return_counts=True)
    wanted = np.minimum(counts, np.ceil(size * np.sqrt(counts) / np.sqrt(counts).sum())).astype(int)
    places = [
        np.flatnonzero(cohort.cause == outcome)[((np.arange(k) + 0.5) * n / k).astype(int)]
        for outcome, n, k in zip(outcomes, counts, wanted, strict=True)
    ]
    chosen = cohort.of(np.sort(np.concatenate(places)))
    weights = chosen.case_weights * (counts / wanted)[np.searchsorted(outcomes, chosen.cause)]
    return replace(chosen, weights=weights / weights.mean())


def pilot_sample(whole: Sample) -> Sample:
    """A subsample, or the whole cohort if that is not much larger."""
    layout = whole.objective.layout
    size = int(max(600, 6 * len(layout.parameters), 8 * np.sqrt(whole.subjects)))
    if whole.subjects < 2 * size:
        return whole
    cohort = whole.objective.cohorts.first(_subsample, size)
    return Sample(
        Objective(layout, LocalShards([cohort]), whole.objective.backend),
        len(cohort),
        1.0,
        len(cohort),
    )


def explore(
    sample: Sample,
    chart: Chart,
    start: Start,
    candidates: Sequence[Floats],
    max_nodes: float,
    advance: Callable[[str], None],
) -> tuple[Floats, int]:
    """The best parameters reached from any candidate, and the steps taken.

    Associations stay put until the markers have been fitted, as they mean nothing before that.
    """
    layout, steps, reached = sample.objective.layout, 0, []
    choose = partial(sample.objective.accuracy, tolerance=_TOLERANCE, max_nodes=max_nodes)
    separately = ~np.isin(chart.places, layout.associations)
    stages = [(separately, Stop(3, np.inf))] * bool(layout.associations)
    for parameters in candidates:
        value = -np.inf
        for moving, stop in [*stages, (None, Stop(1, np.inf))]:
            surface = Surface(
                sample,
                chart,
                start,
                parameters,
                choose,
                moving=moving,
                ridge=_RIDGE,
                report=lambda *_: advance("finding a start"),
            )
            if (first := surface.evaluate(surface.zero)).value == -np.inf:
                break
            outcome = maximise(surface, first, stop, _MOST_STEPS)
            at, steps = outcome.point.at, steps + outcome.steps + 1
            value = outcome.point.value + _RIDGE * (at @ at) / 2
            last = surface.parameters(at + outcome.newton)
            # A short last step is taken on trust, which saves evaluating it.
            trusted = np.linalg.norm(outcome.newton) < 0.2 and outcome.point.least_curvature > 0
            parameters = (
                last
                if trusted and np.isfinite(layout.parameters.to_natural(last)).all()
                else surface.parameters(at)
            )
        reached.append((value, parameters))
    return max(reached, key=lambda pair: pair[0])[1], steps
