"""What a backend does with one shard. `parameters` are always on the kernel's scale."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.design.time_rule import TimeRule
from jointsurv.errors import ModelError
from jointsurv.kernel import MAX_NODES

Derivative = Literal["gradient", "hessian", "scores"]


def check_tolerance(tolerance: float) -> None:
    if not 1e-13 <= tolerance <= 0.1:
        raise ModelError(f"tolerance must be between 1e-13 and 0.1, not {tolerance!r}.")


@dataclass(frozen=True)
class Accuracy:
    rule: TimeRule
    tolerance: float  # For each integral over the random effects.
    max_nodes: float = MAX_NODES
    grid_order: int | None = None  # The same on every axis, in place of the tolerance.
    split: bool = False  # Whether time before entry is integrated apart, which gives U-.


@dataclass
class Derivatives:
    """The gradient and Hessian are weighted sums, and scores are by subject. Unasked is empty."""

    gradient: Floats
    hessian: Floats
    scores: Floats

    @classmethod
    def zeros(cls, size: int, count: int, wanted: Collection[Derivative]) -> "Derivatives":
        return cls(
            np.zeros(size),
            np.zeros((size, size) if "hessian" in wanted else (0, 0)),
            np.zeros((count if "scores" in wanted else 0, size)),
        )


@dataclass(frozen=True)
class Evaluation:
    """The log integrals are by subject."""

    log_numerator: Floats
    log_entry_survival: Floats
    derivatives: Derivatives
    # With a split: U-, by `EntrySplit.places`. Its Hessian has a column for every parameter.
    before_entry: Derivatives | None = None
    capped: int = 0  # Integrals whose grids were kept from the tolerance.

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
        self, parameters: Floats, accuracy: Accuracy, wanted: Collection[Derivative] = ()
    ) -> Evaluation: ...
