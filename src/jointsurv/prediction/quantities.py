"""What a population's curves and contrasts average: functions of a subject's covariates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from jointsurv.arrays import Floats, owners
from jointsurv.data.cohort import Cohort
from jointsurv.data.history import History, Stays, Times
from jointsurv.design.points import Points
from jointsurv.design.predictor import find_cuts
from jointsurv.errors import ModelError
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction import states
from jointsurv.prediction.marginals import NODES_A_POINT, Marginals
from jointsurv.prediction.posterior import Factors, class_moments, quadrature_of
from jointsurv.prediction.risk import risks

_LEAST_ORDER = 10  # Of the rule that integrates an incidence curve.
# In place of the origin itself, where a baseline may be infinite: this share of the span after it.
_JUST_AFTER = 1e-10


def _event_free(profiles: Cohort, start: float) -> Cohort:
    """Under "source" the random effects are as in the source population when follow-up begins."""
    starts = np.full(len(profiles), start)
    return replace(profiles, entry=starts, history=None).until(starts)


def incidence(
    estimate: Estimate, times: Floats, start: float, profiles: Cohort, others: Floats
) -> Floats:
    """The parts are the causes, and then survival."""
    horizons = np.tile(times, (len(profiles), 1))
    return risks(estimate, _event_free(profiles, start), horizons, others)


def time_lost(
    estimate: Estimate, times: Floats, start: float, profiles: Cohort, others: Floats
) -> Floats:
    """The area under each cause's incidence."""
    one = profiles.of(np.zeros(1, dtype=np.int64))
    ends = np.append(start, times) - one.origin
    rule = quadrature_of(estimate).rule
    rule = replace(rule, order=max(rule.order, _LEAST_ORDER), span=min(rule.span, ends[-1]) or 1)
    # Incidence is smooth enough where only one subject's hazard is not.
    cuts = find_cuts(estimate.layout.hazards, one, ends[-1:])
    nodes = rule.nodes(one, cuts, ends[:-1], ends[1:], np.zeros(len(times), dtype=np.int64))
    found = incidence(estimate, np.append(start, nodes.points.time), start, profiles, others)
    weights = nodes.weights * (owners(nodes.offsets) <= np.arange(len(times))[:, None])
    return np.asarray(np.einsum("tn,inkv->itkv", weights, found[:, 1:, :-1], optimize=True))


def _futures(
    measure: states.Measure,
    estimate: Estimate,
    times: Floats,
    start: float,
    profiles: Cohort,
    others: Floats,
) -> Floats:
    known = _event_free(profiles, start)
    none = Times(np.zeros(len(known) + 1, dtype=np.int64), np.empty(0))
    recurrences = dict.fromkeys(estimate.layout.spec.histories.recurrent, none)
    known = known.with_history(History(Stays.event_free(known.entry, known.exit), recurrences))
    return states.futures(estimate, measure, known, np.tile(times, (len(known), 1)), others)


def time_in_state(
    estimate: Estimate, times: Floats, start: float, profiles: Cohort, others: Floats
) -> Floats:
    """The area under each state's chance."""
    means = _futures("mean_chances", estimate, times, start, profiles, others)
    return np.asarray(means * (times - start)[:, None, None])


def _in_the_source(
    function: Callable[[Estimate, Factors, Points], list[Floats]],
    estimate: Estimate,
    times: Floats,
    profiles: Cohort,
    others: Floats,
) -> Floats:
    """Of each part's values at points, given the random effects as they are at the origin."""
    known = _event_free(profiles, profiles.origin)
    points = Points.at(known, np.tile(times, len(known)), np.arange(len(known)).repeat(len(times)))
    versions = [estimate, *(replace(estimate, parameters=vector) for vector in others)]
    found = np.array([function(v, Factors.at_origin(v, known), points) for v in versions]).T
    return found.reshape(len(known), len(times), *found.shape[1:])


def _marker_means(estimate: Estimate, source: Factors, points: Points) -> list[Floats]:
    means = []
    for marker in estimate.layout.markers:
        centres, variances = class_moments(estimate, source, marker.trajectory, points)
        found = Marginals.normal(source.shares[:, points.subject], centres, np.sqrt(variances))
        means.append(found.mean(marker.family, marker.own_values(estimate.parameters)))
    return means


def marker_means(
    estimate: Estimate, times: Floats, start: float, profiles: Cohort, others: Floats
) -> Floats:
    return _in_the_source(_marker_means, estimate, times, profiles, others)


def _log_hazards(estimate: Estimate, source: Factors, points: Points) -> list[Floats]:
    shares = source.shares[:, points.subject]
    moments = (class_moments(estimate, source, each, points) for each in estimate.layout.hazards)
    return [(shares * centres).sum(axis=0) for centres, _ in moments]


def log_hazards(
    estimate: Estimate, times: Floats, start: float, profiles: Cohort, others: Floats
) -> Floats:
    """Given the random effects, and averaged over them.

    A clock that resets is taken to have started at the origin.
    """
    first = profiles.origin + _JUST_AFTER * estimate.layout.encoding.last_exit
    return _in_the_source(_log_hazards, estimate, np.maximum(times, first), profiles, others)


def _causes(estimate: Estimate) -> list[str]:
    estimate.layout.require_causes("incidence of a cause")
    return [cause.label for cause in estimate.layout.causes]


def _processes(estimate: Estimate) -> list[str]:
    return [process.label for process in estimate.layout.processes]


def _markers(estimate: Estimate) -> list[str]:
    if not estimate.layout.markers:
        raise ModelError("This model has no markers.")
    return [marker.name for marker in estimate.layout.markers]


_states = partial(states.parts, measure="chances")
_recurrences = partial(states.parts, measure="recurrences")


@dataclass(frozen=True)
class Kind:
    """A kind of quantity."""

    noun: str
    function: Callable[[Estimate, Floats, float, Cohort, Floats], Floats]
    names: Callable[[Estimate], list[str]] = _causes  # Of its parts.
    part: str = ""  # What a legend calls one, if it is not a process.
    takes_start: bool = True
    width: int = 1  # About how many numbers it holds for each of its values.

    @property
    def of_markers(self) -> bool:
        return self.names is _markers

    def parts(self, estimate: Estimate) -> list[str]:
        return self.names(estimate)

    def covariates(self, estimate: Estimate) -> list[str]:
        """Those that it may depend on."""
        spec = estimate.layout.spec
        if self.of_markers:
            return list(dict.fromkeys(spec.marker_covariates + spec.membership_covariates))
        return spec.hazard_covariates

    def at(self, estimate: Estimate, times: Floats, start: float | None) -> "partial[Floats]":
        origin = estimate.layout.spec.clock_origin
        if start is not None and not self.takes_start:
            raise ModelError("start= is only for incidence, time lost, states and recurrences.")
        if times[0] < origin:
            raise ModelError(f"times must not be before the origin, {origin:g}.")
        start = origin if start is None else start
        if not isinstance(start, Real) or not origin <= start <= times[0]:
            raise ModelError("start must lie between the origin and the first of the times.")
        return partial(self.function, estimate, times, float(start))


KINDS = {
    "incidence": Kind("cumulative incidence", incidence),
    "time_lost": Kind("time lost", time_lost, width=8),
    "marker": Kind(
        "the mean", marker_means, _markers, "Marker", takes_start=False, width=NODES_A_POINT // 8
    ),
    "log_hazard": Kind("log hazard", log_hazards, _processes, takes_start=False, width=16),
    "state": Kind("the share in each state", partial(_futures, "chances"), _states, "State"),
    "time_in_state": Kind("time in each state", time_in_state, _states, "State"),
    "recurrences": Kind("recurrences", partial(_futures, "recurrences"), _recurrences),
}
