"""The chance of being in each state after a landmark, and the expected number of recurrences."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np

from jointsurv.arrays import Floats, Ints, group_sums, owners
from jointsurv.data.cohort import Cohort
from jointsurv.design.cuts import Cuts
from jointsurv.design.predictor import baseline_cuts, formula_cuts
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.kernel import MAX_NODES
from jointsurv.prediction.durations import row_counts
from jointsurv.prediction.flows import Flows, Graph, recurrent_names, state_names
from jointsurv.prediction.panels import Panels
from jointsurv.prediction.posterior import quadrature_of
from jointsurv.prediction.refinement import Forecast, in_batches, refined

# The chances; their means since the landmark; or the recurrences.
Measure = Literal["chances", "mean_chances", "recurrences"]
# What a table calls a measure's parts, and its values.
COLUMNS = {"chances": ("state", "probability"), "recurrences": ("process", "expected")}

_FEWEST_CELLS = 4
# The shares of the time since a singular clock began at which cells are also cut.
_GRADING = 4.0 ** -np.arange(1, 4)
# Where a clock resets, the work is the square of the cells, so horizons are taken a few at a time.
_MOST_HORIZONS = 12
# Of the kernel's rows: for one subject, and for those who are held at once.
_MOST_ROWS = 1_000_000
_ROWS_AT_ONCE = 2**20
_TYPICAL_PATHS = 8


def parts(estimate: Estimate, measure: Measure) -> list[str]:
    if measure != "recurrences":
        estimate.layout.require_causes("states to move between")
        return state_names(estimate.layout)
    if not (names := recurrent_names(estimate.layout)):
        raise ModelError("This model has no recurrent events. Name them with recurrent=.")
    return names


def _graph(estimate: Estimate, measure: Measure) -> Graph:
    counted = recurrent_names(estimate.layout) if measure == "recurrences" else ()
    return Graph(estimate.layout, tuple(counted))


@dataclass(frozen=True)
class _States(Forecast):
    """Level 0 has the panels as its cells. Later ones extrapolate from two successive halvings."""

    agreement = 1e-4
    measure: Measure = "chances"

    @property
    def _rows(self) -> Ints:
        """About how many the kernel has for each subject, on the finer cells."""
        cells = np.diff(self.panels.offsets) << self.level
        return row_counts(cells) if _graph(self.estimate, self.measure).resetting else 4 * cells

    @cached_property
    def _flows(self) -> list[Flows]:
        graph, quadrature = _graph(self.estimate, self.measure), self.quadrature
        halvings = range(max(self.level - 1, 0), self.level + 1)
        return [Flows(graph, self.known, self.panels.split(2**k), quadrature) for k in halvings]

    def _runs(self) -> list[Ints]:
        """Subjects in runs that are small enough to hold."""
        rows = self._rows * (_TYPICAL_PATHS if self.estimate.layout.spec.histories.last_seen else 1)
        starts = np.flatnonzero(np.diff(np.cumsum(rows) // _ROWS_AT_ONCE)) + 1
        return np.split(np.arange(len(rows)), starts)

    def under(self, vectors: Floats) -> Floats:
        if len(runs := self._runs()) > 1:
            return np.concatenate([self.of(run).under(vectors) for run in runs])
        return np.stack([self._held(parameters) for parameters in vectors], axis=-1)

    def values(self, parameters: Floats) -> Floats:
        return self.under(parameters[None])[..., 0]

    def _held(self, parameters: Floats) -> Floats:
        graph = _graph(self.estimate, self.measure)
        if (too_many := self._rows > _MOST_ROWS).any():
            size = len(graph.counted) or graph.n_states
            found = np.full((len(too_many), self.panels.n_horizons, size), np.nan)
            if not too_many.all():
                found[~too_many] = self.of(np.flatnonzero(~too_many)).values(parameters)
            return found
        averaged = self.measure == "mean_chances"
        *coarse, found = (flows.values(parameters, averaged) for flows in self._flows)
        found = np.maximum(found + (found - coarse[0]) / 3 if coarse else found, 0)
        if graph.counted:
            return found[..., graph.n_states :]
        return np.asarray(found / found.sum(axis=-1, keepdims=True))


def _cuts(estimate: Estimate, graph: Graph, known: Cohort, last: Floats) -> Cuts:
    """Where hazards are not smooth for those who stay as they are at the landmark."""
    steady = [p.predictor for p in graph.processes if not p.exposure.resets]
    hazards = [process.predictor for process in graph.processes]
    cuts = baseline_cuts(steady) + formula_cuts(hazards, known, last)
    state = graph.state_of(known)
    for process in graph.resetting:
        zero = graph.clock_start(process, known)
        source = graph.ends(process)[0]
        is_there = (state == source) | (source >= graph.n_states)
        own = [zero + knot for knot in process.baseline.cuts]
        if process.baseline.exponent(estimate.parameters[process.baselines[0]]) is not None:
            own += [zero + share * (last - zero) for share in _GRADING]
        subject = np.flatnonzero(is_there)
        for times in own:
            cuts += Cuts(np.empty(0), subject, times[subject])
    return cuts


def _panels(estimate: Estimate, measure: Measure, known: Cohort, horizons: Floats) -> Panels:
    cuts = _cuts(estimate, _graph(estimate, measure), known, horizons[:, -1] - known.origin)
    panels = Panels.between(cuts, horizons, known, quadrature_of(estimate).rule)
    subject = owners(panels.offsets)
    shares = panels.widths / group_sums(subject, panels.widths, len(known))[subject]
    return panels.split(np.maximum(np.ceil(_FEWEST_CELLS * shares - 0.01), 1).astype(np.int64))


def _of_batch(
    estimate: Estimate, measure: Measure, known: Cohort, horizons: Floats, others: Floats
) -> Floats:
    count = horizons.shape[1]
    turns = -(-count // _MOST_HORIZONS) if _graph(estimate, measure).resetting else 1
    places = [np.arange(turn, count, turns) for turn in range(turns)]
    by_turn = []
    for own in places:
        panels = _panels(estimate, measure, known, horizons[:, own])
        coarsest = _States(estimate, known, panels, MAX_NODES, measure=measure)
        by_turn.append(refined(coarsest, others))
    found = np.concatenate(by_turn, axis=1)[:, np.argsort(np.concatenate(places))]
    return found if measure == "recurrences" else np.minimum(found, 1)


def futures(
    estimate: Estimate,
    measure: Measure,
    known: Cohort,
    horizons: Floats,
    others: Floats | None = None,
    quantiles: Floats | None = None,
) -> Floats:
    """Subjects by horizons by states or recurrent processes, by the estimate and then the others.

    `known` has histories that end at the landmarks, or at an event that nothing can follow. The
    other arguments are those of `risk.risks`.
    """
    noun = "expected recurrences" if measure == "recurrences" else "chances"
    function = partial(_of_batch, estimate, measure)
    return in_batches(function, noun, known, horizons, others, quantiles)
