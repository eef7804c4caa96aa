"""The prepared likelihood that users hold."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import LocalShards, in_cohort_order
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params
from jointsurv.errors import ModelError, refusal
from jointsurv.likelihood.backend import Backend, Derivative
from jointsurv.likelihood.integrand import Integrand
from jointsurv.likelihood.native import Native
from jointsurv.likelihood.objective import Objective
from jointsurv.likelihood.quadrature import Quadrature, check_tolerance, falls_short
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
        self._parameters = layout.parameters
        self._ids = cohort.ids
        self._shards = shards
        self._objective = Objective(layout, shards, backend)
        self._objective.shards.map(_refuse_bad_values)
        self.threads = threads
        self.tolerance = tolerance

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

    def _quadrature(self, parameters: Floats) -> Quadrature:
        return self._objective.probe.choose(parameters, self.tolerance)

    def _by_subject(self, function: Callable[..., Floats], parameters: Floats) -> Floats:
        """function(shard, parameters, quadrature) for every subject, refused if not finite."""
        with using_threads(self.threads):
            quadrature = self._quadrature(parameters)
            found = self._objective.ready(quadrature.rule).map(function, parameters, quadrature)
        rows: Floats = in_cohort_order(self._shards, found)
        if (bad := ~np.isfinite(rows).all(axis=1)).any():
            problem = "At these parameters the likelihood overflows or cannot meet its tolerance"
            raise refusal(problem, self._ids[np.flatnonzero(bad)])
        return rows

    def _value(self, theta: Floats, wanted: list[Derivative]) -> tuple[float, Floats]:
        parameters = self._parameters.from_free(theta)
        with using_threads(self.threads):
            quadrature = self._quadrature(parameters)
            sums = self._objective.sums(parameters, quadrature, wanted)
        if sums.capped and sums.value > -np.inf:
            self._by_subject(_within_node_limit, parameters)
        return sums.value, sums.gradient

    def value(self, theta: ArrayLike) -> float:
        """The log-likelihood, or minus infinity where it overflows."""
        return self._value(self._vector(theta), [])[0]

    def value_and_grad(self, theta: ArrayLike) -> tuple[float, Floats]:
        """The log-likelihood and its gradient. Where it overflows: minus infinity, and zeros.

        As `value` does, it raises `DataError` if the limit on nodes keeps it from its tolerance.
        """
        theta = self._vector(theta)
        value, gradient = self._value(theta, ["gradient"])
        if value == -np.inf:
            return value, np.zeros(len(theta))
        return value, gradient @ self._parameters.derivative(lambda block: block.from_free, theta)

    def scores(self, theta: ArrayLike) -> pd.DataFrame:
        """Each subject's own gradient, unweighted, indexed by id."""
        theta = self._vector(theta)
        found = self._by_subject(_scores, self._parameters.from_free(theta))
        chain = self._parameters.derivative(lambda block: block.from_free, theta)
        return pd.DataFrame(found @ chain, self._ids, self.index)

    def entrant_weights(self, params: Params) -> pd.DataFrame:
        """For mass points: each one's probability among those who reach a subject's entry."""
        layout = self._objective.layout
        if not layout.spec.n_mass_points:
            raise ModelError("This model has no mass points.")

        def weights(shard: Backend, parameters: Floats, quadrature: Quadrature) -> Floats:
            entrants = Integrand(layout, shard.cohort).given_survival(quadrature.rule)
            return entrants.posterior(parameters, quadrature).shares.T

        found = self._by_subject(weights, self._parameters.to_kernel(params))
        return pd.DataFrame(found, self._ids).rename_axis(columns="point")

    def contributions(self, params: Params) -> pd.DataFrame:
        """Each subject's `log_numerator`, `log_entry_survival` and `loglik`, indexed by id."""
        parameters = self._parameters.to_kernel(params)
        numerator, survival = self._by_subject(self._objective.probe.verified, parameters).T
        columns = {"log_numerator": numerator, "log_entry_survival": survival}
        return pd.DataFrame(columns | {"loglik": numerator - survival}, self._ids)


def _refuse_bad_values(shard: Backend) -> None:
    """Now, and not at the first evaluation."""
    if isinstance(shard, Native):
        _ = shard.integrand.rank


def _within_node_limit(shard: Backend, parameters: Floats, quadrature: Quadrature) -> Floats:
    """A column that is NaN for subjects whom the node limit keeps from the tolerance."""
    short = falls_short(shard, parameters, quadrature, shard.evaluate(parameters, quadrature))
    return np.where(short, np.nan, 0.0)[:, None]


def _scores(shard: Backend, parameters: Floats, quadrature: Quadrature) -> Floats:
    found = shard.evaluate(parameters, quadrature, ["scores"])
    return np.where(
        falls_short(shard, parameters, quadrature, found)[:, None], np.nan, found.scores
    )
