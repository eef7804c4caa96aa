"""The check that finer quadrature would leave an estimate where it is."""

from dataclasses import dataclass, replace

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.estimation.control import LEFT_OVER, Control
from jointsurv.estimation.surface import Surface
from jointsurv.estimation.uncertainty import Spread, sums_with_spread
from jointsurv.likelihood.objective import Sums
from jointsurv.likelihood.quadrature import Quadrature

_NEWTON_LEAVES = 0.3  # Of a step that is taken with an inexact Hessian.


@dataclass(frozen=True)
class Solution:
    """Where a solver ended, in a surface's coordinates."""

    surface: Surface
    quadrature: Quadrature  # The surface's; or after a coarse search, the one that checked it.
    at: Floats
    inverse: Floats  # Of minus the equations' Jacobian, for one unit of weight.
    loglik: float
    failure: str | None
    is_stuck: bool = False  # Whether quadrature error may be the cause of the failure.
    is_interrupted: bool = False  # Whether to go on with the covariance in another order.
    # From the last pass, under finer quadrature.
    shift: float | None = None  # The most that it moved any estimate, in standard errors.
    sums: Sums | None = None
    spread: Spread | None = None

    @classmethod
    def unresolved(cls, surface: Surface, at: Floats, inverse: Floats) -> "Solution":
        """As near as the surface's quadrature can tell."""
        failure = "The quadrature is too coarse."
        return cls(surface, surface.quadrature, at, inverse, np.nan, failure, is_stuck=True)

    @property
    def parameters(self) -> Floats:
        return self.surface.parameters(self.at)

    @property
    def covariance(self) -> Floats:
        """`inverse`, by the parameters."""
        chain = self.surface.jacobian(self.at)
        return np.asarray(chain @ self.inverse @ chain.T)


def checked(
    solution: Solution,
    finer: Quadrature,
    held: list[int],
    *,
    scored: bool,
    split: bool,
    control: Control | None = None,
) -> Solution:
    """After one more Newton step, under finer quadrature.

    That pass also gives the scores' spread if `scored`, and U- if `split`. A control corrects it,
    and what that may leave counts as a shift too.
    """
    surface = solution.surface
    sample = surface.sample
    parameters = solution.parameters
    finer = replace(finer, split=split)
    if scored:
        sums, spread = sums_with_spread(sample.objective, parameters, finer, sample.repeats)
    else:
        sums, spread = sample.objective.sums(parameters, finer, ["gradient"], once=True), None
    sums = surface.penalty.taken_from(sums, parameters)
    spread = spread and surface.penalty.added_to(spread)
    parts = [sums]
    if control:
        correction = control.correction(parameters, finer, ["gradient"])
        sums = Sums.total([sums, correction])
        parts = [sums, correction.scaled(LEFT_OVER)]
    elif sums.variance > 0:
        # Under spheres the Hessian is inexact, so much of this step would be taken anyway.
        coarser = replace(solution.quadrature, split=split)
        before = sample.objective.sums(parameters, coarser, ["gradient"])
        before = surface.penalty.taken_from(before, parameters)
        parts = [sums - before, sums.scaled(_NEWTON_LEAVES)]
    if sums.value == -np.inf:
        return replace(solution, shift=np.inf)
    chain = surface.jacobian(solution.at)
    gradients = np.array([surface.equations(part)[0] for part in (sums, *parts)])
    steps = gradients @ chain @ solution.inverse.T / sample.unit
    step = steps[0]
    natural = surface.layout.parameters.derivative(lambda b: b.to_natural, parameters) @ chain
    natural[held] = 0
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.abs(((natural @ solution.inverse) * natural).sum(axis=1)))
        shift = np.nan_to_num(np.abs(steps[1:] @ natural.T) / errors).max()
    return replace(
        solution,
        at=solution.at + surface.bent(solution.at, step),
        loglik=sums.value + float(sums.gradient @ chain @ step) / 2,
        shift=float(shift),
        sums=sums,
        spread=spread,
    )
