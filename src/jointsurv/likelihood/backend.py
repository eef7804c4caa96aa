"""What a backend does with one shard. `parameters` are always on the kernel's scale."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.time_rule import TimeRule
from jointsurv.likelihood.quadrature import Quadrature

Derivative = Literal["gradient", "hessian", "scores"]


@dataclass
class Derivatives:
    """The gradient and Hessian are weighted sums, and scores are by subject. Unasked is empty."""

    gradient: Floats
    hessian: Floats
    scores: Floats

    @classmethod
    def of(
        cls,
        size: int,
        gradient: Floats | None = None,
        hessian: Floats | None = None,
        scores: Floats | None = None,
    ) -> "Derivatives":
        return cls(
            np.zeros(size) if gradient is None else gradient,
            np.zeros((0, 0)) if hessian is None else hessian,
            np.zeros((0, size)) if scores is None else scores,
        )

    def __isub__(self, other: "Derivatives") -> Self:
        self.gradient -= other.gradient
        self.hessian -= other.hessian
        self.scores -= other.scores
        return self


@dataclass(frozen=True)
class Evaluation:
    """The log integrals are by subject."""

    log_numerator: Floats
    log_entry_survival: Floats
    derivatives: Derivatives
    # With a split: U-, by `EntrySplit.places`. Its Hessian has a column for every parameter.
    before_entry: Derivatives | None = None
    capped: int = 0  # Integrals whose grids were kept from the tolerance.
    variance: Floats | float = 0.0  # By subject: of the random error of any spheres.

    @property
    def loglik(self) -> Floats:
        return self.log_numerator - self.log_entry_survival

    @property
    def scores(self) -> Floats:
        return self.derivatives.scores


class Backend(Protocol):
    cohort: Cohort

    def on(self, rule: TimeRule, split: bool = False) -> "Backend":
        """The same, made ready for many evaluations under one rule."""

    def evaluate(
        self, parameters: Floats, quadrature: Quadrature, wanted: Collection[Derivative] = ()
    ) -> Evaluation: ...
