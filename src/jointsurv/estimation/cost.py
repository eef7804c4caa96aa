"""Quick refusals of models whose quadrature would take far too long."""

from dataclasses import replace

from jointsurv.arrays import Floats
from jointsurv.errors import ModelError
from jointsurv.kernel import MAX_RANK
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import HIGH_RANK, START_TOLERANCE

DEFAULT_MAX_RANK = 8
_ADVICE = (
    "Use fewer random effects in markers that are not Gaussian or not straight lines, or give "
    "fewer causes an association."
)


def refuse_high_rank(objective: Objective, max_rank: int) -> None:
    rank = objective.probe.rank
    if rank > max_rank:
        raise ModelError(
            f"This model needs quadrature over {rank} directions of the random effects, "
            f"and each one more than doubles the time. {_ADVICE} To wait for it, pass "
            f"max_rank={rank}; the most is {MAX_RANK}."
        )


def refuse_vast_grids(objective: Objective, parameters: Floats, max_nodes: float) -> None:
    """If most subjects' grids cannot meet even a coarse tolerance, no refinement will do."""
    rank = objective.probe.rank
    if rank < HIGH_RANK:
        return
    subjects = objective.probe.subjects
    quadrature = replace(objective.probe.choose(parameters, START_TOLERANCE), max_nodes=max_nodes)
    if subjects.evaluate(parameters, quadrature).capped > len(subjects.cohort) / 2:
        raise ModelError(
            f"This model needs quadrature over {rank} directions of the random effects, "
            f"with more than {max_nodes:,.0f} nodes for most subjects. {_ADVICE}"
        )
