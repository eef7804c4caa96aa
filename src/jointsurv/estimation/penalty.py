"""The penalty on baselines' roughness, and the choice of its strengths.

A fit maximises  log-likelihood - sum over hazards of strength |R theta|^2 / 2,  where R theta is
the roughness of all of a hazard's strata. The penalty is a normal prior, so

- the strengths maximise the marginal likelihood, in Laplace's approximation;
- the inverse of the penalised information is a covariance that allows for the smoothing's bias, and
  a sandwich does the same with the penalty added to its meat;
- it is no part of U-, so the guarded equations have all of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.estimation.estimate import Estimate, Smoothing
from jointsurv.estimation.uncertainty import Spread
from jointsurv.likelihood.objective import Sums

# For each subject, to begin with. It leaves a typical baseline about four degrees of freedom.
_FIRST_STRENGTH = 1e-4
# The strongest penalty leaves this many degrees of freedom beyond a line's.
_LEAST_DF = 1e-3
_WEAKEST = 1e-9
# The most that a settled choice may still move the estimates, in standard errors, or their
# degrees of freedom.
_SETTLED = 0.02


def _roughness(layout: Layout) -> dict[str, Floats]:
    """R, for each hazard that has a penalty."""
    found = {}
    for process in layout.processes:
        if len(rows := process.baseline.roughness):
            strata = block_diag(*[rows] * len(process.strata))
            before = process.coefficients.start
            after = len(layout.parameters) - before - strata.shape[1]
            found[process.label] = np.pad(strata, [(0, 0), (before, after)])
    return found


def _best_strength(strength: float, roughness: Floats, covariance: Floats) -> float:
    """For one hazard, given the estimate of its R theta at some strength, and its covariance.

    The log-likelihood is taken as quadratic, which makes this the estimate of a variance.
    """
    variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    is_free = variances * strength > 1e-12
    if not is_free.any():
        return strength
    # What the data alone say along each axis: the information, and the score at zero.
    information = np.abs(1 / variances[is_free] - strength)
    scores = (roughness @ axes)[is_free] / variances[is_free]
    # Held parameters fix R theta along the other axes.
    held = (roughness @ axes)[~is_free]

    def deviance(log_strength: float) -> float:
        tried = np.exp(log_strength)
        free = np.log1p(information / tried) - scores**2 / (information + tried)
        return float(free.sum() + np.sum(tried * held**2 - log_strength))

    grid = np.linspace(np.log(_WEAKEST), np.log(_WEAKEST + information.sum() / _LEAST_DF), 100)
    best = int(np.argmin([deviance(each) for each in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(np.exp(minimize_scalar(deviance, bounds=around, method="bounded").x))


@dataclass(frozen=True)
class Penalty:
    """A strength is for a log-likelihood whose weights are divided by `unit`."""

    layout: Layout
    strengths: tuple[float, ...]
    unit: float = 1.0

    @classmethod
    def first(cls, layout: Layout, size: float, unit: float = 1.0) -> "Penalty":
        """What to start from, in a cohort of this many units of weight."""
        return cls(layout, (_FIRST_STRENGTH * size,) * len(_roughness(layout)), unit)

    @classmethod
    def of(cls, estimate: Estimate) -> "Penalty":
        census = estimate.census
        unit = census.weight / census.subjects if estimate.se == "robust" else 1.0
        return cls(estimate.layout, tuple(each.strength for each in estimate.smoothing), unit)

    @cached_property
    def _parts(self) -> list[tuple[str, Floats, float]]:
        hazards = zip(_roughness(self.layout).items(), self.strengths, strict=True)
        return [(label, rows, strength) for (label, rows), strength in hazards]

    @cached_property
    def matrix(self) -> Floats:
        """Its Hessian, by the parameters on the kernel's scale."""
        matrix = np.zeros((len(self.layout.parameters),) * 2)
        for _, rows, strength in self._parts:
            matrix += self.unit * strength * rows.T @ rows
        return matrix

    def value(self, parameters: Floats) -> float:
        squares = (strength * np.sum((rows @ parameters) ** 2) for _, rows, strength in self._parts)
        return self.unit * float(sum(squares)) / 2

    def taken_from(self, sums: Sums, parameters: Floats) -> Sums:
        if not self.strengths:
            return sums
        return replace(
            sums,
            value=sums.value - self.value(parameters),
            gradient=sums.gradient - self.matrix @ parameters,
            hessian=sums.hessian - self.matrix if sums.hessian.size else sums.hessian,
        )

    def added_to(self, spread: Spread) -> Spread:
        if not self.strengths:
            return spread
        prior = np.pad(self.unit * self.matrix, (0, len(spread.by_subject) - len(self.matrix)))
        return replace(
            spread, by_subject=spread.by_subject + prior, by_cluster=spread.by_cluster + prior
        )

    def smoothing(self, covariance: Floats) -> tuple[Smoothing, ...]:
        """Given the inverse of the penalised information, for one unit of weight."""
        return tuple(
            Smoothing(label, strength, strength * float(np.trace(rows @ covariance @ rows.T)))
            for label, rows, strength in self._parts
        )

    def improved(self, parameters: Floats, covariance: Floats) -> "tuple[Penalty, Floats] | None":
        """From a solution under this penalty: a better one, and the step to its solution.

        None if the strengths have settled.
        """
        strengths = []
        moved = parameters
        change = 0.0
        for _, rows, strength in self._parts:
            roughness = rows @ moved
            spread = rows @ covariance @ rows.T
            strengths.append(_best_strength(strength, roughness, spread))
            # Woodbury's identity gives the solution and its covariance at the new strength.
            more = strengths[-1] - strength
            gain = np.linalg.inv(np.eye(len(rows)) + more * spread)
            pull = more * gain @ roughness
            moved = moved - covariance @ rows.T @ pull
            covariance = covariance - more * covariance @ rows.T @ gain @ rows @ covariance
            lost = np.trace(strengths[-1] * gain @ spread - strength * spread)
            change = max(change, np.sqrt(abs(pull @ spread @ pull)), abs(lost))
        if change < _SETTLED:
            return None
        return replace(self, strengths=tuple(strengths)), moved - parameters


def penalised_loglik(estimate: Estimate) -> float:
    """What a maximum maximises."""
    return estimate.loglik - Penalty.of(estimate).value(estimate.parameters)


def require_strengths(layout: Layout, smoothing: Sequence[Smoothing]) -> None:
    """Raise ValueError unless each penalty of the model has one."""
    if [each.label for each in smoothing if each.strength > 0] != list(_roughness(layout)):
        raise ValueError("its smoothing does not match its model")
