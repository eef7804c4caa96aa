"""Models whose quadrature takes long: a refusal past the limit, and a notice within it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.estimation.surface import WeightedCohort
from jointsurv.kernel import MAX_RANK
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import HIGH_RANK, START_TOLERANCE, first_node_limit
from jointsurv.threads import using_threads

LONG = 20  # Seconds of processor time.
# What a whole fit costs, in Hessians at the coarse quadrature. From `bench/wide.py`.
_HESSIANS = 6
_HESSIANS_AT_HIGH_RANK = 12
_MANY_PARAMETERS = 100
_ADVICE = (
    "Use fewer random effects in markers that are not Gaussian or not straight lines, or give "
    "fewer causes an association."
)


def refuse_high_rank(objective: Objective, max_rank: int) -> None:
    rank = objective.probe.rank
    if rank > max_rank:
        raise ModelError(
            f"This model needs quadrature over {rank} directions of the random effects, and "
            f"max_rank is {max_rank}. {_ADVICE} Or raise max_rank; the most is {MAX_RANK}."
        )


def _in_words(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{round(seconds, -1):.0f} seconds"


@dataclass
class Notice:
    """Says how long a fit will take, from a pass over a few subjects, if that is long."""

    whole: WeightedCohort
    subsample: WeightedCohort
    say: Callable[[str], None]
    _said: float = 0

    def give(self, parameters: Floats) -> None:
        """It speaks again only if the time has doubled, as it can once associations are fitted."""
        rank = self.whole.objective.probe.rank
        hessians = _HESSIANS_AT_HIGH_RANK if rank >= HIGH_RANK else _HESSIANS
        seconds = hessians * self.whole.subjects * self._seconds_each(parameters, LONG / hessians)
        if seconds < max(LONG, 2 * self._said):
            return
        self._said = seconds
        reason = f"it has {self.whole.subjects:,} subjects"
        if len(parameters) >= _MANY_PARAMETERS:
            reason += f" and {len(parameters):,} parameters"
        if rank > 2:
            reason += f", and each subject needs an integral over {rank} directions"
        self.say(f"This fit will take about {_in_words(seconds)} of processor time: {reason}.")

    def _seconds_each(self, parameters: Floats, negligible: float) -> float:
        """For one subject's Hessian. Only a cohort that could take over `negligible` needs care."""
        probe = self.whole.objective.probe
        max_nodes = first_node_limit(probe.rank, START_TOLERANCE)
        quadrature = probe.choose(parameters, START_TOLERANCE, max_nodes)
        with using_threads(1):
            started = time.thread_time()
            probe.subjects.evaluate(parameters, quadrature, ["hessian"])
            each = (time.thread_time() - started) / len(probe.subjects.cohort)
            if probe.rank >= HIGH_RANK or each * self.whole.subjects < negligible:
                return each
            # On so few subjects, Python's own time is most of that.
            self.subsample.objective.ready(quadrature.rule)
            started = time.thread_time()
            self.subsample.objective.sums(parameters, quadrature, ["hessian"])
            return (time.thread_time() - started) / self.subsample.subjects
