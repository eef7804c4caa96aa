"""The kernel's integrals at given values of the scales' factors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, owners
from jointsurv.data import _marshal
from jointsurv.likelihood.quadrature import Quadrature
from jointsurv.likelihood.scales import structure
from jointsurv.likelihood.scales.rows import ScaleRows
from jointsurv.likelihood.scales.structure import Direction, Product, ScaleShape


class Nodes(NamedTuple):
    """Values of the factors, each for one subject."""

    subject: Ints
    factors: Floats  # Nodes by factors.


def rows_of(offsets: Ints, subjects: Ints) -> tuple[Ints, Ints]:
    """Some subjects' offsets, and their rows among everyone's."""
    counts = np.diff(offsets)[subjects]
    taken = np.append(0, np.cumsum(counts))
    return taken, np.arange(taken[-1]) + np.repeat(offsets[subjects] - taken[:-1], counts)


def _taken(table: kernel.Table, subjects: Ints) -> kernel.Table:
    offsets, rows = rows_of(table.offsets, subjects)
    return kernel.Table(offsets, table.weights.take(rows), table.columns.take(rows, axis=1))


def blocks_of(problem: kernel.Problem) -> list[Floats]:
    """The roots of each Gaussian block."""
    ends = np.cumsum([size * (size + 1) // 2 for size in problem.structure.gaussian_sizes])
    return [] if problem.roots is None else np.hsplit(problem.roots, ends[:-1])


@dataclass(frozen=True)
class Scaled:
    """A problem whose scaled markers have a standard deviation of 1, at some parameters."""

    problem: kernel.Problem
    scales: Sequence[ScaleRows]
    shapes: tuple[ScaleShape, ...]
    values: Floats  # The kernel's parameters.

    @property
    def factors(self) -> tuple[int, ...]:
        return structure.given_factors(self.problem.structure, self.shapes)

    @property
    def directions(self) -> list[Direction]:
        return structure.directions(self.problem.structure, self.shapes)

    def value_of(self, direction: Direction) -> float:
        return 1.0 if direction.parameter is None else float(self.values[direction.parameter])

    def _coefficients(self, scale: int) -> Floats:
        """Of log sigma's functions of time, where the factors are zero: functions by subjects."""
        rows = self.scales[scale]
        coefficients = np.zeros_like(rows.totals)
        for each in self.directions:
            if each.scale == scale and all(symbol[0] == "term" for symbol in each.product):
                constant = rows.constants[each.product[0][-1]] if each.product else 1
                coefficients[each.function] += self.value_of(each) * constant
        return coefficients

    def loadings(self) -> Floats:
        """Each log sigma's coefficients on the factors."""
        loadings = np.zeros((len(self.scales), len(self.factors)))
        for each in self.directions:
            if each.product and each.product[-1][0] == "factor":
                loadings[each.scale, each.product[-1][1]] += self.value_of(each)
        return loadings

    def _weighted(self, coefficients: list[Floats], linearised: bool, by: int) -> kernel.Problem:
        """With the part of 1 / sigma that changes in time in the rows."""
        problem = self.problem
        tables = list(problem.tables)
        blocks = blocks_of(problem)
        for rows, shape, own in zip(self.scales, self.shapes, coefficients, strict=True):
            for part, group in zip(rows.parts, shape.groups, strict=True) if len(own) > 1 else ():
                timed = (own[1:, owners(part.offsets)] * part.functions).sum(axis=0)
                columns = part.columns * np.exp(-timed)
                if linearised:
                    extra = part.functions[by - 1] if 0 < by < len(own) else 1
                    columns = np.vstack([columns, *(columns * (f * extra) for f in part.functions)])
                if part.is_square:
                    blocks[part.place] = _marshal.cross_product_roots(part.offsets, columns)
                else:
                    table = problem.structure.channels[group].table
                    tables[table] = tables[table]._replace(columns=columns)
        rewritten = structure.rewritten(problem.structure, self.shapes, linearised).structure
        return replace(
            problem,
            structure=rewritten,
            tables=tables,
            linear=self._linear(rewritten),
            roots=np.hstack(blocks) if blocks else None,
        )

    def _linear(self, rewritten: kernel.Structure) -> Floats | None:
        """With zeros for the slots that were added to channels."""
        linear = self.problem.linear
        count = len(rewritten.channels)
        before, after = (structure.sizes_of(s)[:count] for s in (self.problem.structure, rewritten))
        if linear is None or before == after:
            return linear
        return np.insert(
            linear, np.repeat(np.cumsum(before), np.subtract(after, before)), 0, axis=1
        )

    def given(self, linearised: bool, by: int = 0) -> "Given":
        """The added multipliers of functions of time act on those times the function `by`."""
        coefficients = [self._coefficients(scale) for scale in range(len(self.scales))]
        pairs = list(zip(self.scales, coefficients, strict=True))
        return Given(
            self,
            structure.rewritten(self.problem.structure, self.shapes, linearised),
            self._weighted(coefficients, linearised, by),
            np.array([own[0] for own in coefficients]),
            self.loadings(),
            np.sum([(rows.totals[1:] * own[1:]).sum(axis=0) for rows, own in pairs], axis=0),
        )


@dataclass(frozen=True)
class Given:
    """Everything that is the same at all of a subject's nodes."""

    scaled: Scaled
    rewritten: structure.Rewritten
    problem: kernel.Problem  # With the original's constants.
    levels: Floats  # Scales by subjects: the constant part of log sigma, where the factors are 0.
    loadings: Floats  # Scales by factors.
    timed_totals: Floats  # The rest of every log sigma, summed over exact measurements.

    def _log_sigmas(self, nodes: Nodes) -> Floats:
        """Their constant parts: scales by nodes."""
        return self.levels.take(nodes.subject, axis=1) + self.loadings @ nodes.factors.T

    def _symbol(self, symbol: structure.Symbol, nodes: Nodes) -> Floats:
        match symbol:
            case ("constant", k):
                return self.problem.constants[:, k].take(nodes.subject)
            case ("term", scale, k):
                return np.asarray(self.scaled.scales[scale].constants[k].take(nodes.subject))
            case ("factor", k):
                return nodes.factors[:, k]
        return np.asarray(np.exp(-self._log_sigmas(nodes)[symbol[1]]))

    def products(self, products: Sequence[Product], nodes: Nodes) -> Floats:
        """Nodes by products."""
        symbols = {symbol: self._symbol(symbol, nodes) for symbol in set().union(*products)}
        found = np.empty((len(nodes.subject), len(products)))
        for k, product in enumerate(products):
            found[:, k] = reduce(np.multiply, map(symbols.__getitem__, product)) if product else 1
        return found

    def integrate(
        self,
        nodes: Nodes,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output] = (),
        weights: Floats | None = None,
    ) -> kernel.Result:
        """Derivatives are by the rewritten parameters, and leave out the densities' 1 / sigma."""
        whole = self.problem
        subject = nodes.subject
        problem = replace(
            whole,
            constants=self.products(self.rewritten.constants, nodes),
            tables=[_taken(table, subject) for table in whole.tables],
            linear=None if whole.linear is None else whole.linear.take(subject, axis=0),
            roots=None if whole.roots is None else whole.roots.take(subject, axis=0),
            flow=whole.flow and whole.flow._replace(start=whole.flow.start.take(subject, axis=0)),
        )
        parameters = self.rewritten.values @ self.scaled.values
        found = quadrature.integrate(problem, parameters, outputs, weights)
        log_integral = found.log_integral - self.timed_totals.take(subject)
        for rows, log_sigma in zip(self.scaled.scales, self._log_sigmas(nodes), strict=True):
            log_integral -= rows.totals[0].take(subject) * log_sigma
        return replace(found, log_integral=log_integral)
