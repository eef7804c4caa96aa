"""The prepared likelihood that users hold."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import LocalShards, in_cohort_order
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params
from jointsurv.design.time_rule import ORDERS
from jointsurv.errors import ModelError, refusal
from jointsurv.likelihood.backend import Accuracy, Backend, check_tolerance
from jointsurv.likelihood.integrand import Integrand
from jointsurv.likelihood.objective import Objective, disagreement
from jointsurv.threads import using_threads


class Likelihood:
    """A model's log-likelihood on one cohort, ready to be evaluated many times.

    Made by `JointModel.likelihood`. `theta` is an unconstrained vector, in the order of `index`.
    Its meaning depends on the model's parameters alone, and not on the data.
    """

    def __init__(
        self,
        layout: Layout,
        cohort: Cohort,
        shards: LocalShards[Cohort],
        *,
        threads: int | None,
        backend: str,
        tolerance: float,
    ) -> None:
        check_tolerance(tolerance)
        self._parameters, self._ids, self._shards = layout.parameters, cohort.ids, shards
        self._objective = Objective(layout, shards, backend)
        self.threads, self.tolerance = threads, tolerance

    @property
    def index(self) -> pd.MultiIndex:
        """The parameters' names, as (part, term)."""
        return self._parameters.index

    @property
    def n_subjects(self) -> int:
        """The subjects in the cohort."""
        return len(self._ids)

    def pack(self, params: Params) -> Floats:
        """Parameters on the natural scale, as an unconstrained vector."""
        theta = self._parameters.to_free(self._parameters.to_kernel(params))
        if not np.isfinite(theta).all():
            raise ModelError("A standard deviation of zero has no unconstrained value.")
        return theta

    def unpack(self, theta: ArrayLike) -> "pd.Series[float]":
        """The inverse of `pack`."""
        parameters = self._parameters
        return parameters.series(parameters.to_natural(parameters.from_free(self._vector(theta))))

    def _vector(self, theta: ArrayLike) -> Floats:
        theta = np.asarray(theta, dtype=float)
        if theta.shape != (len(self._parameters),) or not np.isfinite(theta).all():
            raise ModelError(f"theta must be a vector of {len(self._parameters)} finite numbers.")
        return theta

    def _value(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        parameters = self._parameters.from_free(theta)
        with using_threads(self.threads):
            accuracy = self._objective.accuracy(parameters, self.tolerance)
            sums = self._objective.sums(parameters, accuracy, ["gradient"] if differentiate else [])
        return sums.value, sums.gradient

    def value(self, theta: ArrayLike) -> float:
        """The log-likelihood, or minus infinity where it overflows."""
        return self._value(self._vector(theta), False)[0]

    def value_and_grad(self, theta: ArrayLike) -> tuple[float, Floats]:
        """The log-likelihood and its gradient. Where it overflows: minus infinity, and zeros."""
        theta = self._vector(theta)
        value, gradient = self._value(theta, True)
        if value == -np.inf:
            return value, np.zeros(len(theta))
        return value, gradient @ self._parameters.derivative(lambda block: block.from_free, theta)

    def scores(self, theta: ArrayLike) -> pd.DataFrame:
        """Each subject's own gradient, unweighted, indexed by id."""
        theta = self._vector(theta)
        parameters = self._parameters.from_free(theta)
        with using_threads(self.threads):
            accuracy = self._objective.accuracy(parameters, self.tolerance)
            found = self._objective.ready(accuracy.rule).map(
                lambda shard: shard.evaluate(parameters, accuracy, ["scores"]).scores
            )
        chain = self._parameters.derivative(lambda block: block.from_free, theta)
        return pd.DataFrame(
            self._finite(in_cohort_order(self._shards, found) @ chain), self._ids, self.index
        )

    def _finite(self, rows: Floats) -> Floats:
        if (bad := ~np.isfinite(rows).all(axis=1)).any():
            problem = "At these parameters the likelihood overflows or cannot meet its tolerance"
            raise refusal(problem, self._ids[np.flatnonzero(bad)])
        return rows

    def _verified(self, shard: Backend, parameters: Floats, accuracy: Accuracy) -> Floats:
        """Each subject's two log integrals, under the first time rule that a finer one confirms."""
        found = shard.evaluate(parameters, accuracy)
        logs = np.column_stack([found.log_numerator, found.log_entry_survival])
        doubtful = np.full(len(logs), self._objective.backend == "native")
        while doubtful.any() and accuracy.rule.order < ORDERS[-1]:
            accuracy = self._objective.finer(accuracy, parameters)
            finer = shard.evaluate(parameters, accuracy)
            doubtful &= disagreement(found, finer) > self.tolerance / 2 + 1e-13 * np.abs(logs[:, 0])
            logs[doubtful] = np.column_stack([finer.log_numerator, finer.log_entry_survival])[
                doubtful
            ]
            found = finer
        if found.capped:
            finer = shard.evaluate(parameters, replace(accuracy, max_nodes=accuracy.max_nodes / 3))
            doubtful |= disagreement(found, finer) > self.tolerance
        logs[doubtful] = np.nan
        return logs

    def entrant_weights(self, params: Params) -> pd.DataFrame:
        """For mass points: each one's probability among those who reach a subject's entry."""
        layout, parameters = self._objective.layout, self._parameters.to_kernel(params)
        if not layout.spec.n_mass_points:
            raise ModelError("This model has no mass points.")

        def weights(shard: Cohort) -> Floats:
            integrand = Integrand(layout, shard)
            integral = integrand.given_survival(integrand.before_entry(accuracy.rule))
            return integral.posterior(parameters, accuracy).shares.T

        with using_threads(self.threads):
            accuracy = self._objective.accuracy(parameters, self.tolerance)
            found = in_cohort_order(self._shards, self._shards.map(weights))
        return pd.DataFrame(self._finite(found), self._ids).rename_axis(columns="point")

    def contributions(self, params: Params) -> pd.DataFrame:
        """Each subject's `log_numerator`, `log_entry_survival` and `loglik`, indexed by id."""
        parameters = self._parameters.to_kernel(params)
        with using_threads(self.threads):
            accuracy = self._objective.accuracy(parameters, self.tolerance)
            found = self._objective.ready(accuracy.rule).map(self._verified, parameters, accuracy)
        numerator, survival = self._finite(in_cohort_order(self._shards, found)).T
        columns = {"log_numerator": numerator, "log_entry_survival": survival}
        return pd.DataFrame(columns | {"loglik": numerator - survival}, self._ids)
