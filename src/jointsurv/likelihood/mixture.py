"""A subject's integral as a weighted sum of the kernel's, with the one combiner.

    I = sum over classes of  chance(class) x sum over the class's members of  I_member

Normal random effects make a sum of one. With the member as what is missing, Fisher's identity gives
the scores as the posterior mean of the members', and Louis' gives the Hessian as the mean of theirs
plus the covariance of their scores.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, group_sums, owners
from jointsurv.design.classes import ClassOdds
from jointsurv.likelihood.backend import Derivative, Derivatives
from jointsurv.likelihood.quadrature import Quadrature


@dataclass(frozen=True)
class Member:
    """One kernel integral for each subject."""

    problem: kernel.Problem
    chain: Floats  # The kernel's parameters are this matrix times the model's, or the split vector.

    def integrate(
        self,
        parameters: Floats,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output] = (),
        weights: Floats | None = None,
    ) -> kernel.Result:
        """With derivatives by the model's parameters."""
        chain = self.chain[:, : len(parameters)]  # Unless asked for, a split is left at zero.
        found = quadrature.integrate(self.problem, chain @ parameters, outputs, weights)
        return replace(
            found,
            gradient=None if found.gradient is None else found.gradient @ chain,
            hessian=None if found.hessian is None else chain.T @ found.hessian @ chain,
            scores=None if found.scores is None else found.scores @ chain,
        )

    def measuring(self, effects: Sequence[int], row: Floats) -> "Member":
        """With one more standard normal residual: each subject's `row` times the effects."""
        problem, structure = self.problem, self.problem.structure
        first = sum(len(channel.columns) + channel.scaled for channel in structure.channels)
        first += sum(structure.gaussian_sizes)
        entries = tuple(kernel.Entry(first + k, effect=effect) for k, effect in enumerate(effects))
        structure = structure._replace(
            entries=structure.entries + entries,
            gaussian_sizes=(*structure.gaussian_sizes, len(effects)),
        )
        root = np.pad(row, [(0, 0), (0, len(effects) * (len(effects) - 1) // 2)])
        roots = root if problem.roots is None else np.hstack([problem.roots, root])
        return replace(self, problem=replace(problem, structure=structure, roots=roots))


def _normalised(logs: Floats) -> tuple[Floats, Floats]:
    """The log of the sum along the first axis, and each term's share of it."""
    if len(logs) == 1:
        return logs[0], np.ones_like(logs)
    with np.errstate(all="ignore"):
        largest = logs.max(axis=0)
        terms = np.exp(logs - largest)
        total = terms.sum(axis=0)
        return largest + np.log(total), terms / total


def _weighted(shares: Floats, values: Floats) -> Floats:
    """A member with no share counts for nothing, even if it overflowed."""
    shares = shares.reshape(*shares.shape, *[1] * (values.ndim - shares.ndim))
    return np.where(shares > 0, shares * values, 0.0)


@dataclass(frozen=True)
class Posterior:
    """A mixture at some parameters. Arrays are by subject, after any axis for the classes."""

    mixture: "Mixture"
    results: list[kernel.Result]  # By class.
    log_integral: Floats
    class_log_integrals: Floats
    shares: Floats  # The chance of each class.

    def in_classes(self, pick: Callable[[kernel.Result], Floats]) -> Floats:
        """The posterior mean, within each class, of something that the kernel gives by subject."""
        return np.array([pick(result) for result in self.results])

    def mean(self, pick: Callable[[kernel.Result], Floats]) -> Floats:
        values = self.in_classes(pick)
        return np.asarray(values[0] if len(values) == 1 else _weighted(self.shares, values).sum(0))

    def panel_risks(self, subject: Ints) -> Floats:
        """For a forecast's panels, which are these subjects': panels by causes."""
        risks = np.array([result.panel_risks for result in self.results])
        return np.asarray(_weighted(self.shares[:, subject], risks).sum(axis=0))

    def cumulative_hazard(self, label: str, before_entry: bool = False) -> Floats:
        """A process's, over the stretch before a split or the rest. It needs "row_means"."""
        place = self.mixture.channels[label, before_entry]
        problem = self.mixture.members[0].problem
        offsets = problem.tables[problem.structure.channels[place].table].offsets

        def summed(result: kernel.Result) -> Floats:
            assert result.row_means is not None
            return group_sums(owners(offsets), result.row_means[place], len(offsets) - 1)

        return self.mean(summed)

    @property
    def capped(self) -> int:
        """The integrals whose grids a limit kept from the tolerance."""
        return sum(int(np.sum(result.nodes < 0)) for result in self.results)


def _combined(
    shares: Floats, scores: Iterable[Floats], weights: Floats, wanted: Collection[Derivative]
) -> Derivatives:
    """The derivatives of the log of a sum, but for the mean of its terms' own Hessians."""
    mean: Floats = np.zeros(())
    products: Floats = np.zeros(())
    for share, score in zip(shares, scores, strict=True):
        part = _weighted(share, score)
        mean = mean + part
        if "hessian" in wanted:
            products = products + (part.T * weights) @ np.where(share[:, None] > 0, score, 0)
    hessian = products - (mean.T * weights) @ mean if "hessian" in wanted else None
    return Derivatives.of(
        mean.shape[1], weights @ mean, hessian, mean if "scores" in wanted else None
    )


@dataclass(frozen=True)
class Mixture:
    members: Sequence[Member]  # By class.
    odds: ClassOdds
    # Each hazard's place among the kernel's channels, by its label and whether it is before entry.
    channels: dict[tuple[str, bool], int]

    @property
    def nbytes(self) -> int:
        """The memory of its rows."""
        return sum(array.nbytes for table in self.members[0].problem.tables for array in table)

    def in_class(self, index: int) -> "Mixture":
        return replace(self, members=self.members[index : index + 1], odds=ClassOdds.certain())

    def measuring(self, effects: Sequence[int], row: Floats) -> "Mixture":
        """See `Member.measuring`."""
        return replace(self, members=[member.measuring(effects, row) for member in self.members])

    def _posterior(self, parameters: Floats, results: list[kernel.Result]) -> Posterior:
        logs = np.array([result.log_integral for result in results])
        log_integral, shares = _normalised(logs + self.odds.log_chances(parameters))
        return Posterior(self, results, log_integral, logs, shares)

    def posterior(
        self, parameters: Floats, quadrature: Quadrature, outputs: Collection[kernel.Output] = ()
    ) -> Posterior:
        results = [member.integrate(parameters, quadrature, outputs) for member in self.members]
        return self._posterior(parameters, results)

    def differentiated(
        self,
        parameters: Floats,
        quadrature: Quadrature,
        wanted: Collection[Derivative],
        weights: Floats | None,
    ) -> tuple[Posterior, Derivatives]:
        size = len(parameters)
        if len(self.members) == 1 or not wanted:
            results = [m.integrate(parameters, quadrature, wanted, weights) for m in self.members]
            only = results[0]
            found = Derivatives.of(size, only.gradient, only.hessian, only.scores)
            return self._posterior(parameters, results), found
        posterior = self.posterior(parameters, quadrature, ["scores"])
        count = len(posterior.log_integral)
        weights = np.ones(count) if weights is None else weights
        of_odds = [self.odds.scores(g, count, size) for g in range(len(self.members))]
        own = (np.asarray(result.scores) for result in posterior.results)
        scores = map(np.add, own, of_odds)
        found = _combined(posterior.shares, scores, weights, wanted)
        chances = np.broadcast_to(np.exp(self.odds.log_chances(parameters)), posterior.shares.shape)
        found -= _combined(chances, of_odds, weights, wanted)
        if "hessian" in wanted:
            for member, share in zip(self.members, posterior.shares, strict=True):
                within = member.integrate(parameters, quadrature, ["hessian"], weights * share)
                found.hessian += np.asarray(within.hessian)
        return posterior, found
