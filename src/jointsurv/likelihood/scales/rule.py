"""The trapezoid rule over the scales' factors, on a lattice of each subject's own.

A lattice spreads until its edges carry no mass, and halves its step until its own nodes show that
it meets the tolerance. So a subject's result does not depend on who else is in the cohort.
Gauss-Hermite rules do worse here: the posterior is skewed, and with few visits may have two modes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from jointsurv.arrays import Floats, Ints, Mask, group_sums
from jointsurv.likelihood.scales.given import Nodes

# A node's key holds its subject, and then this many bits for its place on each axis.
_BITS = 14
_MIDDLE = 1 << (_BITS - 1)
_MOST_ROUNDS = 30
_MOST_NODES = 2**15  # For one subject.


@dataclass(frozen=True)
class Rule:
    """Nodes in the order of their subjects. One whose integral could not be found has none."""

    nodes: Nodes
    log_weights: Floats  # For an expectation over the prior.
    logs: Floats  # Each weight times its integral.


def log_sums(subject: Ints, logs: Floats) -> tuple[Ints, Floats, Floats]:
    """For terms sorted by subject: the subjects, the logs of their sums, and terms' shares."""
    firsts = np.flatnonzero(np.diff(subject, prepend=-1))
    counts = np.diff(firsts, append=len(subject))
    largest = np.maximum.reduceat(logs, firsts)
    terms = np.exp(logs - np.repeat(largest, counts))
    totals = np.add.reduceat(terms, firsts)
    return subject[firsts], largest + np.log(totals), terms / np.repeat(totals, counts)


@cache
def _ball(size: int, radius: float) -> Ints:
    """Points by axes."""
    cube = np.array(list(product(range(-int(radius), int(radius) + 1), repeat=size)))
    return np.asarray(cube[(cube**2).sum(axis=1) <= radius**2], dtype=np.int64)


class _Lattices:
    """The nodes of the subjects whose rules are not yet settled, by rising keys."""

    def __init__(
        self, log_integrals: Callable[[Nodes], Floats], centre: Floats, steps: Floats
    ) -> None:
        self._log_integrals = log_integrals
        self._centre = centre
        self._steps = steps  # Subjects by factors by axes, and triangular.
        self.size = centre.shape[1]
        self._shifts = _BITS * np.arange(self.size)
        self.keys: Ints = np.empty(0, dtype=np.int64)
        self._logs: Floats = np.empty(0)  # Of the integrals times the prior.

    @property
    def subject(self) -> Ints:
        return np.asarray(self.keys >> _BITS * self.size)

    def _places(self, keys: Ints) -> Ints:
        return ((keys[:, None] >> self._shifts) & (2 * _MIDDLE - 1)) - _MIDDLE

    def moves(self, radius: float) -> Ints:
        """What takes a key to those within a radius."""
        return np.asarray((_ball(self.size, radius) << self._shifts).sum(axis=1))

    def centres(self) -> Ints:
        everyone = np.arange(len(self._centre)) << _BITS * self.size
        return np.asarray(everyone + (_MIDDLE << self._shifts).sum())

    def _nodes(self, keys: Ints) -> tuple[Nodes, Floats]:
        """With the log of the prior's density."""
        subject = keys >> _BITS * self.size
        factors = np.einsum("nfa,na->nf", self._steps.take(subject, axis=0), self._places(keys))
        factors += self._centre.take(subject, axis=0)
        prior = -(np.einsum("nf,nf->n", factors, factors) + self.size * np.log(2 * np.pi)) / 2
        return Nodes(subject, factors), prior

    def add(self, keys: Ints) -> None:
        nodes, prior = self._nodes(keys)
        logs = self._log_integrals(nodes) + prior
        # The kernel may overflow at a node far out. If that mattered, the rule's error shows it.
        logs[~np.isfinite(logs)] = -np.inf
        keys = np.append(self.keys, keys)
        order = np.argsort(keys, kind="stable")
        self.keys = keys[order]
        self._logs = np.append(self._logs, logs)[order]

    def shares(self) -> Floats:
        return np.nan_to_num(log_sums(self.subject, self._logs)[2])

    def _find(self, keys: Ints) -> tuple[Ints, Mask]:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return places, self.keys[places] == keys

    def missing(self, around: Mask, radius: float) -> Ints:
        """The keys that are not yet held, near some nodes."""
        wanted = (self.keys[around] + self.moves(radius)[:, None]).ravel()
        return np.unique(wanted[~self._find(wanted)[1]])

    def errors(self, shares: Floats) -> Floats:
        """Of the log integrals: axes by subjects. Each is the sum of two estimates.

        A normal density whose log has second differences of -k has the error 2 exp(-2 pi^2 / k).
        And the error is the Fourier transform at one cycle a step, which falls at least
        geometrically from what the nodes show at nearly half of that.
        """
        subject = self.subject
        count = len(self._centre)
        errors = []
        for shift, place in zip(self._shifts, self._places(self.keys).T, strict=True):
            below, has_below = self._find(self.keys - (1 << shift))
            above, has_above = self._find(self.keys + (1 << shift))
            bend = 2 * self._logs - self._logs[below] - self._logs[above]
            local = np.where(has_below & has_above & (bend > 0), 2 * np.exp(-16 / bend), 0)
            angles = 0.9 * np.pi * np.arange(20)  # They repeat after 20 steps.
            waves = (f(angles).take(place % 20) for f in (np.cos, np.sin))
            power = sum(group_sums(subject, shares * wave, count) ** 2 for wave in waves)
            errors.append(group_sums(subject, shares * local, count) + power / 10)
        return np.array(errors)

    def halve(self, coarse: Mask) -> None:
        """The steps of some subjects on some axes: axes by subjects."""
        self._steps /= 1 + coarse.T[:, None]
        moved = self._places(self.keys) * coarse.T[self.subject]
        self.keys = self.keys + (moved << self._shifts).sum(axis=1)

    def too_large(self) -> Mask:
        """By subject: whether it has too many nodes, or any near the end of what a key holds."""
        subject = self.subject
        count = len(self._centre)
        far = np.abs(self._places(self.keys)).max(axis=1) > _MIDDLE // 4
        return (np.bincount(subject, minlength=count) > _MOST_NODES) | (
            group_sums(subject, far * 1.0, count) > 0
        )

    def rule(self, chosen: Mask) -> Rule:
        nodes, prior = self._nodes(self.keys[chosen])
        cells = np.log(np.einsum("iff->if", self._steps)).sum(axis=1).take(nodes.subject)
        return Rule(nodes, prior + cells, self._logs[chosen] + cells)

    def keep(self, chosen: Mask) -> None:
        self.keys = self.keys[chosen]
        self._logs = self._logs[chosen]


def _joined(rules: list[Rule]) -> Rule:
    columns = zip(*((*rule.nodes, rule.log_weights, rule.logs) for rule in rules), strict=True)
    subject, *rest = map(np.concatenate, columns)
    order = np.argsort(subject, kind="stable")
    factors, log_weights, logs = (each[order] for each in rest)
    return Rule(Nodes(subject[order], factors), log_weights, logs)


def first_radius(tolerance: float) -> float:
    """In steps. It is about as far as a normal posterior reaches."""
    return float(0.4 - np.log(tolerance) / 2.1)


def settled(
    log_integrals: Callable[[Nodes], Floats],
    centre: Floats,
    root: Floats,
    loadings: Floats,
    tolerance: float,
) -> Rule:
    """For factors that are about `centre` plus `root` times standard normal ones, by subject.

    `loadings` are the log sigmas' on the factors. exp(-exp(-2 s)) is steep, and limits the step.
    """
    digits = -np.log(tolerance)
    steepness = np.abs(loadings @ root).max(axis=1, keepdims=True)
    steps = root / np.sqrt(digits / 8 + (steepness * digits) ** 2 / 50)
    lattices = _Lattices(log_integrals, centre, steps)
    size = lattices.size
    least = tolerance / size**3  # A share that needs no neighbours. More axes have more edges.
    new = (lattices.centres()[:, None] + lattices.moves(first_radius(tolerance))).ravel()
    rules = []
    for done in range(_MOST_ROUNDS):
        lattices.add(new)
        shares = lattices.shares()
        subject = lattices.subject
        # A lattice that is still spreading has an edge, which looks like a step that is too long.
        spreading = np.zeros(len(centre), dtype=bool)
        spreading[lattices.missing(shares > least, 1) >> _BITS * size] = True
        coarse = (lattices.errors(shares) > tolerance / size) & ~spreading
        is_open = (spreading | coarse.any(axis=0))[subject]
        rules.append(lattices.rule(~is_open & (shares > least / 20)))
        is_open &= ~lattices.too_large()[subject]
        if not is_open.any():
            break
        lattices.keep(is_open)
        lattices.halve(coarse)
        new = lattices.missing(shares[is_open] > least, max(size**0.5, 2 ** min(done, 4) / size**2))
        if not len(new):
            break
    return _joined(rules)
