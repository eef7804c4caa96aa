"""The kernel's outputs, summed over each subject's nodes.

Derivatives are found as a mixture's are, by Fisher's and Louis' identities.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, offsets_of
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.likelihood.scales.given import Nodes, Scaled, rows_of
from jointsurv.likelihood.scales.rule import Rule, log_sums

_DERIVATIVES = {"gradient", "hessian", "scores"}


class NodeSums:
    """Everyone's outputs, filled in a few subjects at a time. Those with no nodes stay NaN."""

    def __init__(
        self,
        scaled: Scaled,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output],
        weights: Floats | None,
    ) -> None:
        self._scaled = scaled
        self._quadrature = quadrature
        self._outputs = outputs
        self._count = len(scaled.problem.constants)
        self._weights = np.ones(self._count) if weights is None else weights
        self._differentiates = not _DERIVATIVES.isdisjoint(outputs)
        self._asked: set[kernel.Output] = {*outputs} - {"gradient"}
        if self._differentiates:
            self._asked.add("scores")
        self.plain = scaled.given(linearised=False)
        self._given = scaled.given(linearised=True) if self._differentiates else self.plain
        n_functions = max(len(rows.totals) for rows in scaled.scales) * ("hessian" in outputs)
        self._by_function = {by: scaled.given(True, by) for by in range(1, n_functions)}
        self._moving = [each for each in scaled.directions if each.parameter is not None]
        self._hessian = np.zeros((len(self._given.rewritten.chain),) * 2)
        self._found: dict[Any, Floats] = {}

    def _put(self, key: Any, places: Ints, values: Any, size: int | None = None) -> None:
        if key not in self._found:
            shape = (self._count if size is None else size, *values.shape[1:])
            self._found[key] = np.full(shape, np.nan)
        self._found[key][places] = values

    def add(self, rule: Rule) -> None:
        nodes = rule.nodes
        weights = None
        if "hessian" in self._outputs:
            weights = log_sums(nodes.subject, rule.logs)[2] * self._weights[nodes.subject]
        found = self._given.integrate(nodes, self._quadrature, self._asked, weights)
        subjects, totals, shares = log_sums(nodes.subject, found.log_integral + rule.log_weights)
        own = np.searchsorted(subjects, nodes.subject)
        by_subject = shares, np.arange(len(own)), offsets_of(own, len(subjects))
        mean = sparse.csr_array(by_subject, shape=(len(subjects), len(own)))
        is_capped = mean @ (found.nodes < 0) > np.sqrt(self._quadrature.tolerance)
        self._put("log_integral", subjects, totals)
        self._put("nodes", subjects, mean @ np.abs(found.nodes) * np.where(is_capped, -1, 1))
        if weights is not None:
            self._add_curvature(nodes, found, weights)
        if found.scores is not None:
            self._add_densities(nodes, found.scores)
            self._put("scores", subjects, mean @ found.scores)
        if weights is not None:
            spread = np.asarray(found.scores) - self._found["scores"].take(nodes.subject, axis=0)
            spread *= np.sqrt(shares * self._weights[nodes.subject])[:, None]
            self._hessian += spread.T @ spread
        if found.factor_mean is not None:
            self._add_factors(nodes, found, subjects, mean)
        self._add_rows(nodes, found, shares)

    def _add_densities(self, nodes: Nodes, scores: Floats) -> None:
        """Their factors 1 / sigma, to the scores."""
        products = self._given.products([each.product for each in self._moving], nodes)
        for k, each in enumerate(self._moving):
            totals = self._scaled.scales[each.scale].totals[each.function].take(nodes.subject)
            scores[:, self._given.rewritten.added.start + k] += totals * products[:, k]

    def _add_curvature(self, nodes: Nodes, found: kernel.Result, weights: Floats) -> None:
        """The kernel's Hessian, and what it lacks as its 1 / sigma is linear in the multipliers.

        The second derivative of 1 / sigma is itself times x x', so that part is made of scores too.
        """
        added = self._given.rewritten.added
        scale = np.array([each.scale for each in self._moving])
        function = np.array([each.function for each in self._moving])
        products = self._given.products([each.product for each in self._moving], nodes).T * weights
        bend = products @ np.asarray(found.scores)[:, added]
        for by, given in self._by_function.items():
            scores = np.asarray(given.integrate(nodes, self._quadrature, ["scores"]).scores)
            bend[function == by] = products[function == by] @ scores[:, added]
        bend = np.where((function[:, None] > 0) & (function == 0), bend.T, bend)
        self._hessian += np.asarray(found.hessian)
        self._hessian[added, added] += bend * (scale[:, None] == scale)

    def _add_factors(self, nodes: Nodes, found: kernel.Result, subjects: Ints, mean: Any) -> None:
        """The moments of all the factors, from those of the rest at each node."""
        given = np.array(self._scaled.factors, dtype=np.int64) - 1
        size = len(given) + np.asarray(found.factor_mean).shape[1]
        rest = np.setdiff1d(np.arange(size), given)
        means = np.empty((len(nodes.subject), size))
        means[:, given] = nodes.factors
        means[:, rest] = found.factor_mean
        self._put("factor_mean", subjects, mean @ means)
        means -= self._found["factor_mean"][nodes.subject]
        products = means[:, :, None] * means[:, None]
        products[:, rest[:, None], rest] += found.factor_covariance
        covariance = mean @ products.reshape(len(means), size**2)
        self._put("factor_covariance", subjects, covariance.reshape(len(subjects), size, size))

    def _add_rows(self, nodes: Nodes, found: kernel.Result, shares: Floats) -> None:
        """Outputs that are by row, or by panel."""
        problem = self._scaled.problem
        ragged: dict[Any, tuple[Ints, Floats]] = {}
        for place, channel in enumerate(problem.structure.channels):
            offsets = problem.tables[channel.table].offsets
            if found.row_means is not None:
                ragged[place] = offsets, found.row_means[place]
            if channel.future and found.panel_risks is not None:
                panels = offsets // len(np.asarray(problem.panel_integrals))
                ragged["panel_risks"] = panels, found.panel_risks
        for key, (offsets, values) in ragged.items():
            taken, rows = rows_of(offsets, nodes.subject)
            distinct, row = np.unique(rows, return_inverse=True)
            by_row = np.repeat(shares, np.diff(taken)), (row, np.arange(len(row)))
            mean = sparse.csr_array(by_row, shape=(len(distinct), len(row)))
            self._put(key, distinct, mean @ values, offsets[-1])

    def result(self) -> kernel.Result:
        chain = self._given.rewritten.chain
        found: dict[str, Any] = {k: v for k, v in self._found.items() if isinstance(k, str)}
        if "row_means" in self._outputs:
            count = len(self._scaled.problem.structure.channels)
            found["row_means"] = [self._found[place] for place in range(count)]
        if self._differentiates:
            scores = found.pop("scores")
            found["gradient"] = self._weights @ scores @ chain
            found["scores"] = scores @ chain if "scores" in self._outputs else None
        if "hessian" in self._outputs:
            found["hessian"] = chain.T @ (self._hessian + self._hessian.T) @ chain / 2
        return kernel.Result(**found)
