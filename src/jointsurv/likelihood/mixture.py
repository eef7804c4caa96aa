"""A subject's integral as a weighted sum of the kernel's, with the one combiner.

    I = sum over classes of  chance(class) x sum over its members and paths of  weight x I_kernel

A subject has several paths where the time of a transition was not seen: one for each node of a rule
over that time. Otherwise, normal random effects make a sum of one.

With the term as what is missing, Fisher's identity gives the scores as the posterior mean of the
terms', and Louis' gives the Hessian as the mean of theirs plus the covariance of their scores.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain as flattened

import numpy as np

from jointsurv import kernel
from jointsurv.arrays import Floats, Ints, group_sums, owners
from jointsurv.data import _marshal
from jointsurv.design.classes import ClassOdds
from jointsurv.likelihood.backend import Derivative, Derivatives
from jointsurv.likelihood.entry import EntrySplit
from jointsurv.likelihood.quadrature import Quadrature


class Chain:
    """A sparse matrix. The kernel's parameters are it times the model's, or the split vector."""

    def __init__(self, split: EntrySplit, places: Ints, scales: Floats) -> None:
        """`places` are among the model's parameters and their copies, as are the `scales`."""
        of_kernel, of_model = split.sources(places)
        factors = scales[places][of_kernel]
        order = np.argsort(of_model, kind="stable")
        order = order[factors[order] != 0]
        self._size = len(places)
        self._kernel = of_kernel[order]
        self._model = of_model[order]
        self._factors = factors[order]

    def _within(self, width: int) -> tuple[Ints, Ints, Floats]:
        """Its elements in the first columns. Unless asked for, a split is left at zero."""
        kept = slice(self._model.searchsorted(width))
        return self._kernel[kept], self._model[kept], self._factors[kept]

    def values(self, parameters: Floats) -> Floats:
        of_kernel, of_model, factors = self._within(len(parameters))
        return group_sums(of_kernel, factors * parameters[of_model], self._size)

    def applied(self, found: kernel.Result, width: int) -> kernel.Result:
        """With derivatives by so many of the model's parameters."""
        elements = self._within(width)

        def chained(rows: Floats) -> Floats:
            return _marshal.combine_columns(np.ascontiguousarray(rows), *elements, width)

        if found.gradient is None:
            return found
        return replace(
            found,
            gradient=chained(found.gradient[None])[0],
            hessian=None if found.hessian is None else chained(chained(found.hessian).T),
            scores=None if found.scores is None else chained(found.scores),
        )


@dataclass(frozen=True)
class Member:
    """One kernel integral for each path."""

    problem: kernel.Problem
    chain: Chain

    def integrals(
        self,
        values: Floats,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output],
        weights: Floats | None,
    ) -> kernel.Result:
        """At the kernel's parameters."""
        return quadrature.integrate(self.problem, values, outputs, weights)

    def integrate(
        self,
        parameters: Floats,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output] = (),
        weights: Floats | None = None,
    ) -> kernel.Result:
        """With derivatives by the model's parameters."""
        found = self.integrals(self.chain.values(parameters), quadrature, outputs, weights)
        return self.chain.applied(found, len(parameters))

    def measuring(self, effects: Sequence[int], row: Floats) -> "Member":
        """With one more standard normal residual: each path's `row` times the effects."""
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
    counts = shares > 0
    return shares * values if counts.all() else np.where(counts, shares * values, 0.0)


@dataclass(frozen=True)
class Paths:
    """Whose each of the kernel's integrals is, and its weight. By default, one for each subject."""

    offsets: Ints | None = None  # No subject is without a path.
    log_weights: Floats | float = 0.0

    def of_subjects(self, values: Floats, axis: int = 0) -> Floats:
        """Each subject's value, for each of their paths."""
        return values if self.offsets is None else np.repeat(values, np.diff(self.offsets), axis)

    def summed(self, values: Floats) -> Floats:
        return values if self.offsets is None else np.add.reduceat(values, self.offsets[:-1])

    def normalised(self, logs: Floats) -> tuple[Floats, Floats]:
        """From members by paths: the log of each subject's sum, and each term's share of that."""
        by_path, shares = _normalised(logs + self.log_weights)
        if self.offsets is None:
            return by_path, shares
        with np.errstate(all="ignore"):
            largest = np.maximum.reduceat(by_path, self.offsets[:-1])
            total = largest + np.log(self.summed(np.exp(by_path - self.of_subjects(largest))))
            return total, shares * np.exp(by_path - self.of_subjects(total))


@dataclass(frozen=True)
class Posterior:
    """A mixture at some parameters. Arrays are by subject, after any axis for the classes."""

    mixture: "Mixture"
    results: list[list[kernel.Result]]  # As the mixture's members.
    log_integral: Floats
    class_log_integrals: Floats
    shares: Floats  # The chance of each class.
    within: list[Floats]  # By class: the chance of each member and path, given the class.

    def in_classes(self, pick: Callable[[kernel.Result], Floats]) -> Floats:
        """The posterior mean, within each class, of something that the kernel gives by path."""
        summed = self.mixture.paths.summed
        return np.array(
            [
                summed(_weighted(within, np.array([pick(r) for r in results])).sum(axis=0))
                for within, results in zip(self.within, self.results, strict=True)
            ]
        )

    def mean(self, pick: Callable[[kernel.Result], Floats]) -> Floats:
        if self.mixture.is_single:
            return pick(self.results[0][0])
        return np.asarray(_weighted(self.shares, self.in_classes(pick)).sum(axis=0))

    @property
    def member_shares(self) -> Floats:
        """The members of every class, by paths."""
        shares = self.mixture.paths.of_subjects(self.shares, axis=1)
        pairs = zip(shares, self.within, strict=True)
        return np.concatenate([_weighted(s[None], w) for s, w in pairs])

    def panel_risks(self, path: Ints) -> Floats:
        """For a forecast's panels, which are these paths': panels by causes."""
        risks = np.array([result.panel_risks for result in flattened(*self.results)])
        return np.asarray(_weighted(self.member_shares[:, path], risks).sum(axis=0))

    def cumulative_hazard(self, label: str, before_entry: bool = False) -> Floats:
        """A process's, over the stretch before a split or the rest. It needs "row_means"."""
        place = self.mixture.channels[label, before_entry]
        problem = self.mixture.members[0][0].problem
        offsets = problem.tables[problem.structure.channels[place].table].offsets

        def summed(result: kernel.Result) -> Floats:
            assert result.row_means is not None
            return group_sums(owners(offsets), result.row_means[place], len(offsets) - 1)

        return self.mean(summed)

    @property
    def variance(self) -> Floats | float:
        """At most that of each log integral's random error, which only spheres have."""
        if not any(np.any(result.error) for result in flattened(*self.results)):
            return 0.0
        return self.mean(lambda result: np.asarray(result.error)) ** 2

    @property
    def capped(self) -> int:
        """The integrals whose grids a limit kept from the tolerance."""
        return sum(int(np.count_nonzero(result.nodes < 0)) for result in flattened(*self.results))


def _combined(
    shares: Floats,
    scores: Sequence[Floats],
    paths: Paths,
    weights: Floats,
    wanted: Collection[Derivative],
) -> Derivatives:
    """The derivatives of the log of a sum, but for the mean of its terms' own Hessians.

    It overwrites the scores.
    """
    mean = np.zeros_like(scores[0])
    products: Floats = np.zeros(())
    for share, score in zip(shares, scores, strict=True):
        _marshal.add_shares(mean, share, score)
        if "hessian" in wanted:
            score *= np.sqrt(share * paths.of_subjects(weights))[:, None]
            products = products + score.T @ score
    mean = paths.summed(mean)
    hessian = products - (mean.T * weights) @ mean if "hessian" in wanted else None
    by_subject = mean if "scores" in wanted else None
    return Derivatives.of(mean.shape[1], weights @ mean, hessian, by_subject)


def _of_normaliser(
    odds: ClassOdds, parameters: Floats, weights: Floats, wanted: Collection[Derivative]
) -> Derivatives:
    """The derivatives of the log of the sum of the classes' odds."""
    size, free = len(parameters), odds.places.ravel() != kernel.ONE
    places = odds.places.ravel()[free]
    columns = np.broadcast_to(odds.columns, (len(odds.columns), len(weights)))
    by_class = np.exp(odds.log_chances(parameters))[:, None] * columns
    means = by_class.reshape(len(free), -1)[free]
    found = Derivatives.of(size)
    found.gradient[places] = means @ weights
    if "scores" in wanted:
        found.scores = np.zeros((len(weights), size))
        found.scores[:, places] = means.T
    if "hessian" in wanted:
        own = np.einsum("gh,gab->gahb", np.eye(len(by_class)), (by_class * weights) @ columns.T)
        products = own.reshape(len(free), -1)[np.ix_(free, free)]
        found.hessian = np.zeros((size, size))
        found.hessian[np.ix_(places, places)] = products - (means * weights) @ means.T
    return found


@dataclass(frozen=True)
class Mixture:
    members: Sequence[Sequence[Member]]  # By class. Each has any weight of its own in its integral.
    odds: ClassOdds
    # Each hazard's place among the kernel's channels, by its label and whether it is before entry.
    channels: dict[tuple[str, bool], int]
    paths: Paths = field(default_factory=Paths)

    @property
    def is_single(self) -> bool:
        return self.paths.offsets is None and sum(map(len, self.members)) == 1

    @property
    def nbytes(self) -> int:
        """The memory of its rows."""
        return sum(array.nbytes for table in self.members[0][0].problem.tables for array in table)

    def in_class(self, index: int) -> "Mixture":
        return replace(self, members=self.members[index : index + 1], odds=ClassOdds.certain())

    def measuring(self, effects: Sequence[int], row: Floats) -> "Mixture":
        """See `Member.measuring`. `row` is by subject."""
        row = self.paths.of_subjects(row)
        members = [[member.measuring(effects, row) for member in each] for each in self.members]
        return replace(self, members=members)

    def posterior(
        self,
        parameters: Floats,
        quadrature: Quadrature,
        outputs: Collection[kernel.Output] = (),
        weights: Floats | None = None,
    ) -> Posterior:
        """`weights` are by path."""
        results = [
            [member.integrate(parameters, quadrature, outputs, weights) for member in members]
            for members in self.members
        ]
        sums = [self.paths.normalised(np.array([r.log_integral for r in each])) for each in results]
        logs = np.array([log for log, _ in sums])
        log_integral, shares = _normalised(logs + self.odds.log_chances(parameters))
        return Posterior(self, results, log_integral, logs, shares, [within for _, within in sums])

    def _scores(self, posterior: Posterior) -> Iterator[Floats]:
        """Each member's by path, with those of its class's log odds, which no kernel reads."""
        columns = self.odds.columns
        if columns.shape[1] > 1:
            columns = self.paths.of_subjects(columns, axis=1)
        for results, places in zip(posterior.results, self.odds.places, strict=True):
            free = places != kernel.ONE
            for result in results:
                assert result.scores is not None
                result.scores[:, places[free]] = columns[free].T
                yield result.scores

    def differentiated(
        self,
        parameters: Floats,
        quadrature: Quadrature,
        wanted: Collection[Derivative],
        weights: Floats | None,
    ) -> tuple[Posterior, Derivatives]:
        size, paths = len(parameters), self.paths
        if not wanted:
            return self.posterior(parameters, quadrature), Derivatives.of(size)
        if self.is_single:
            posterior = self.posterior(parameters, quadrature, wanted, weights)
            only = posterior.results[0][0]
            return posterior, Derivatives.of(size, only.gradient, only.hessian, only.scores)
        posterior = self.posterior(parameters, quadrature, ["scores"])
        count, shares = len(posterior.log_integral), posterior.member_shares
        weights = np.ones(count) if weights is None else weights
        found = _combined(shares, [*self._scores(posterior)], paths, weights, wanted)
        found -= _of_normaliser(self.odds, parameters, weights, wanted)
        if "hessian" in wanted:
            for member, share in zip(flattened(*self.members), shares, strict=True):
                weighted = paths.of_subjects(weights) * share
                within = member.integrate(parameters, quadrature, ["hessian"], weighted)
                found.hessian += np.asarray(within.hessian)
        return posterior, found
