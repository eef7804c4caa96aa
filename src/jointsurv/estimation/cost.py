"""Quick refusals of models whose quadrature would take far too long."""

from dataclasses import replace

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.kernel import MAX_RANK
from jointsurv.likelihood.objective import Objective

DEFAULT_MAX_RANK = 8
# From this rank on, a grid can be large enough for its cost to need care.
HIGH_RANK = 5
_ADVICE = (
    "Use fewer random effects in markers that are not Gaussian or not straight lines, or give "
    "fewer causes an association."
)


def refuse_high_rank(objective: Objective, max_rank: int) -> None:
    if objective.rank > max_rank:
        raise ModelError(
            f"This model needs quadrature over {objective.rank} directions of the random effects, "
            f"and each one more than doubles the time. {_ADVICE} To wait for it, pass "
            f"max_rank={objective.rank}; the most is {MAX_RANK}."
        )


def refuse_vast_grids(objective: Objective, parameters: Floats, max_nodes: float) -> None:
    """If most subjects' grids cannot meet even a coarse tolerance, no refinement will do."""
    if objective.rank < HIGH_RANK:
        return
    accuracy = replace(objective.accuracy(parameters, 1e-3), max_nodes=max_nodes)
    if objective.probe.evaluate(parameters, accuracy).capped > len(objective.probe.cohort) / 2:
        raise ModelError(
            f"This model needs quadrature over {objective.rank} directions of the random effects, "
            f"with more than {max_nodes:,.0f} nodes for most subjects. {_ADVICE}"
        )
