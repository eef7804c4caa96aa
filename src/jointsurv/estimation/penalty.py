"""The penalty on baselines' roughness, and the choice of its strengths.

A fit maximises  log-likelihood - sum over hazards of strength |R theta|^2 / 2,  where R theta is
the roughness of all of a hazard's strata. The penalty is a normal prior, so

- the strengths maximise the marginal likelihood, in Laplace's approximation;
- the inverse of the penalised information is a covariance that allows for the smoothing's bias, and
  a sandwich does the same with the penalty added to its meat;
- that covariance is widened for the doubt about the strengths;
- it is no part of U-, so the guarded equations have all of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar
from scipy.special import softmax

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


class _Evidence:
    """What the data say of a strength, from R theta at one strength and its covariance.

    The log-likelihood is taken as quadratic, which makes the strength the reciprocal of a variance
    component.
    """

    def __init__(self, strength: float, roughness: Floats, covariance: Floats) -> None:
        variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
        is_free = variances * strength > 1e-12
        self._strength = strength
        self._axes = axes[:, is_free]
        self._variances = variances[is_free]
        # The data's own, along each axis: the information, and the score at zero.
        self._information = np.abs(1 / self._variances - strength)
        self._scores = roughness @ self._axes / self._variances
        # Held parameters fix R theta along the other axes.
        self._held = roughness @ axes[:, ~is_free]
        strongest = _WEAKEST + self._information.sum() / _LEAST_DF
        self._grid = np.linspace(np.log(_WEAKEST), np.log(strongest), 200)

    def _deviance(self, log_strength: float) -> float:
        tried = np.exp(log_strength)
        free = np.log1p(self._information / tried) - self._scores**2 / (self._information + tried)
        return float(free.sum() + np.sum(tried * self._held**2 - log_strength))

    def best(self) -> float:
        if not len(self._variances):
            return self._strength
        grid = self._grid
        best = int(np.argmin([self._deviance(each) for each in grid]))
        around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        return float(np.exp(minimize_scalar(self._deviance, bounds=around, method="bounded").x))

    def doubt(self) -> Floats:
        """What not knowing the strength adds to the variance of the score for R theta.

        It is from the posterior's spread about the estimate, where the prior on the roughness's
        standard deviation is flat.
        """
        masses = softmax([-(self._deviance(each) + each) / 2 for each in self._grid])
        variances = 1 / (self._information + np.exp(self._grid)[:, None])
        moves = (variances - self._variances) * self._scores
        excess = moves.T * masses @ moves + np.diag(masses @ variances - self._variances)
        sizes, directions = np.linalg.eigh(excess)
        root = self._axes / self._variances @ directions * np.sqrt(np.maximum(sizes, 0))
        return np.asarray(root @ root.T)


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

    def doubt(self, parameters: Floats, covariance: Floats) -> Floats:
        """What to add to the estimates' covariance, as the strengths are estimates too."""
        added = np.zeros_like(covariance)
        for _, rows, strength in self._parts:
            evidence = _Evidence(strength, rows @ parameters, rows @ covariance @ rows.T)
            added += covariance @ rows.T @ evidence.doubt() @ rows @ covariance.T
        return added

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
            strengths.append(_Evidence(strength, roughness, spread).best())
            # Woodbury's identity gives the solution and its covariance at the new strength.
            more = strengths[-1] - strength
            gain = np.linalg.inv(np.eye(len(rows)) + more * spread)
            pull = more * gain @ roughness
            moved = moved - covariance @ rows.T @ pull
            covariance = covariance - more * covariance @ rows.T @ gain @ rows @ covariance
            lost = np.trace(strengths[-1] * gain @ spread - strength * spread)
            change = max(change, abs(float(pull @ spread @ pull)) ** 0.5, abs(float(lost)))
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
