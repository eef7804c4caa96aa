"""The check that finer quadrature would leave an estimate where it is."""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.estimation.optimiser import Outcome
from jointsurv.estimation.surface import Surface
from jointsurv.likelihood.backend import Accuracy

# In standard errors.
LARGEST_SHIFT = 0.02


@dataclass(frozen=True)
class Check:
    """One more Newton step, taken under finer quadrature."""

    accuracy: Accuracy
    at: Floats  # Where it lands.
    loglik: float
    shift: float  # The most that it moves any estimate, in standard errors.


def check(surface: Surface, outcome: Outcome, held: list[int]) -> Check:
    objective, unit, point = surface.sample.objective, surface.sample.unit, outcome.point
    at = point.at + outcome.point.newton
    parameters = surface.parameters(at)
    finer = objective.refined(surface.accuracy, surface.parameters(point.at))
    sums = objective.sums(parameters, finer, ["gradient"], once=True)
    if sums.value == -np.inf:
        return Check(finer, point.at, point.value * unit, np.inf)
    chain = surface.jacobian(at)
    gradient = sums.gradient @ chain
    step = point.covariance @ gradient / unit
    natural = objective.layout.parameters.derivative(lambda b: b.to_natural, parameters) @ chain
    natural[held] = 0
    with np.errstate(all="ignore"):
        errors = np.sqrt(((natural @ point.covariance) * natural).sum(axis=1))
        shift = np.nan_to_num(np.abs(natural @ step) / errors).max()
    return Check(finer, at + step, sums.value + float(gradient @ step) / 2, float(shift))
