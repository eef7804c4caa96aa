"""The C++ kernel, on plain arrays. docs/backend.md describes the integral and shows its use.

For each subject, with standard normal factors z_1 .. z_q, and z_0 = 1:

    effect  u_j = sum over its loadings of  parameter * z_factor
    slot    c_s = sum over its entries of   constant * multiplier * effect
    row     eta = sum over its channel's slots of  column * c_s

    I = E exp(linear'c - sum over Gaussian blocks of |R c|^2 / 2 - sum over rows of weight f(eta))
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import roots_genlaguerre, roots_hermitenorm

from jointsurv import _kernel
from jointsurv.arrays import Floats, Ints
from jointsurv.threads import budget

ONE = -1
"""In place of a constant, multiplier, effect or column: the number 1."""
MAX_RANK: int = _kernel.MAX_RANK
"""The most directions of z that rows may depend on."""
MIN_SPHERE_RANK: int = _kernel.MIN_SPHERE_RANK
"""From this rank on, spheres take the place of a grid that is over 8 times `max_nodes`."""
MAX_NODES = 2**21
"""The default limit on one subject's grid."""

RowFunction = Literal["exp", "softplus", "probit", "beta"]
Output = Literal["gradient", "hessian", "scores", "factors", "row_means"]


class Loading(NamedTuple):
    """One parameter's place in an effect. Factor 0 makes it part of the mean."""

    effect: int
    factor: int


class Entry(NamedTuple):
    """One product in a slot."""

    slot: int
    constant: int = ONE
    multiplier: int = ONE
    effect: int = ONE


class Channel(NamedTuple):
    """A function f over a table's rows. It has a slot for each of its columns.

    f is exp(eta), log(1 + exp(eta)), or -log P(N(0, 1) > eta). If `scaled`, one more slot holds the
    log of a factor on its weights. A `future` channel is a hazard to forecast, outside I.

    A beta channel is scaled, and takes away minus the log of the beta density whose mean has the
    logit eta. Its scale is the log of the precision, and its weights are its measurements' odds.
    """

    function: RowFunction
    table: int
    columns: tuple[int, ...]
    scaled: bool = False
    future: bool = False


class Table(NamedTuple):
    """Ragged rows: subject i owns offsets[i] up to offsets[i + 1]."""

    offsets: Ints
    weights: Floats
    columns: Floats  # Columns by rows.


class Flow(NamedTuple):
    """Makes the future channels moves between states, and their rows cells of time.

    States from `n_states` on each count one recurrent event, as a move from that state to itself.
    `panel_risks` then has each cell's change in each state's chance, or its expected count.
    """

    n_states: int
    # By future channel: its source, its target, and its column of the table, or ONE if no move from
    # that source depends on the time spent there.
    moves: Ints
    start: Floats  # Subjects by states.
    # Factors on the moves' cumulative hazards. Cell i has a row for those in the source at first,
    # two for those who enter it in each cell up to i, and one for each time of arrival in cell i.
    table: int
    arrival_weights: Floats


class Structure(NamedTuple):
    """What all subjects share.

    Parameters are the multipliers, then the loadings, which are sorted by effect. Slots are
    numbered through the channels, then through the Gaussian blocks.
    """

    n_multipliers: int
    loadings: tuple[Loading, ...]
    entries: tuple[Entry, ...]
    channels: tuple[Channel, ...]
    gaussian_sizes: tuple[int, ...] = ()
    known_rank: int | None = None  # A promise that the channels' slots span no more directions.

    @property
    def rank(self) -> int:
        """The directions of z that need quadrature. The rest are integrated exactly."""
        return _compiled(self).rank


@dataclass(frozen=True)
class Problem:
    """A structure and its subjects' arrays, which have a row for each subject."""

    structure: Structure
    constants: Floats
    tables: Sequence[Table]
    linear: Floats | None = None  # A column for each of the channels' slots.
    roots: Floats | None = None  # Each Gaussian block's upper triangle R, row after row.
    # Future rows come in panels. Row j turns a panel's weighted hazards into their integral up to
    # its node j.
    panel_integrals: Floats | None = None
    flow: Flow | None = None


@dataclass(frozen=True)
class Result:
    """What was not asked for is None."""

    log_integral: Floats  # NaN where it could not be computed.
    nodes: Floats  # Each rule's size; negative where a limit kept it from the tolerance.
    gradient: Floats | None = None  # Of the weighted sum of log_integral, as is the Hessian.
    hessian: Floats | None = None
    scores: Floats | None = None  # Each subject's own gradient.
    factor_mean: Floats | None = None  # Posterior moments of z.
    factor_covariance: Floats | None = None
    row_means: list[Floats] | None = None  # By channel: the posterior mean of weight f'(eta).
    panel_risks: Floats | None = None  # Panels by future channels: the chance of a first event.
    error: Floats | None = None  # On spheres, log_integral's standard error. On a grid, 0.


@lru_cache(maxsize=64)
def _compiled(structure: Structure) -> _kernel.Structure:
    return _kernel.Structure(*structure)


@lru_cache(maxsize=16)
def _hermite_rules(orders: tuple[int, ...]) -> tuple[Ints, Ints, Floats, Floats]:
    """Each rule's non-negative nodes, and their weights times exp(x^2 / 2)."""
    if not all(2 <= order <= 1000 for order in orders):
        raise ValueError("order must be from 2 to 1000")
    halves = []
    for order in orders:
        nodes, weights = (part[order // 2 :] for part in roots_hermitenorm(order))
        nodes, weights = nodes[nodes < 35], weights[nodes < 35]
        halves.append([nodes, weights * np.exp(nodes**2 / 2) / np.sqrt(2 * np.pi)])
    nodes, weights = np.concatenate(halves, axis=1)
    return np.array(orders), np.cumsum([0, *(len(half[0]) for half in halves)]), nodes, weights


# Its steps are smaller than those by which the kernel grows a grid. Past its top, nodes are even.
_LADDER = _hermite_rules((*range(2, 20), *(round(20 * 1.16**k) for k in range(19))))


@lru_cache
def _generators(rank: int) -> tuple[Ints, int]:
    """A fraction of the cube on which no product of up to five coordinates is constant.

    Each generator is odd, so an odd number of them never cancel. Each is the least that is not a
    sum, without carries, of three earlier ones, so no four do.
    """
    chosen: list[int] = []
    pairs, triples = {0}, set[int]()
    for _ in range(rank):
        new = next(bits for bits in count(1, 2) if bits not in triples)
        triples |= {new ^ bits for bits in pairs}
        pairs |= {new ^ bits for bits in chosen}
        chosen.append(new)
    return np.array(chosen), max(64, 1 << chosen[-1].bit_length())


@lru_cache(maxsize=64)
def _spheres(rank: int, tolerance: float) -> tuple[Floats, Floats, Ints, Ints, int]:
    """Radii, their weights times exp(radius^2 / 2), the spheres at each, and the cube's corners."""
    generators, corners = _generators(rank)
    wanted = min(rank**2 / 6 / np.sqrt(tolerance), MAX_NODES) / (corners + 2 * rank)
    half_squares, weights = roots_genlaguerre(
        3 + np.searchsorted([5, 12, 40], wanted), rank / 2 - 1
    )
    weights /= weights.sum()
    # The integrand varies most on the outer spheres, so they get more than their weight.
    shares = np.sqrt(weights) * half_squares
    copies = np.maximum(np.round(wanted * shares / shares.sum()), 1).astype(np.int64)
    copies[1] = max(copies[1], 2)  # Their spread gives the standard error.
    return np.sqrt(2 * half_squares), weights * np.exp(half_squares), copies, generators, corners


def instruction_sets() -> list[str]:
    """The builds that this processor can run, fastest first."""
    return _kernel.instruction_sets()


def instruction_set() -> str:
    """The build in use: the fastest, unless JOINTSURV_INSTRUCTION_SET names another."""
    return os.environ.get("JOINTSURV_INSTRUCTION_SET") or instruction_sets()[0]


def integrate(
    problem: Problem,
    parameters: Floats,
    outputs: Collection[Output] = (),
    *,
    weights: Floats | None = None,
    tolerance: float = 1e-5,
    max_nodes: float = MAX_NODES,
    order: int | None = None,
    threads: int | None = None,
) -> Result:
    """Each subject's log I, to within the tolerance, and any other outputs.

    On spheres, the standard error is within 0.6 times the root of the tolerance.

    An `order` puts that many nodes on every axis, whatever the tolerance. Results do not depend on
    `threads`, which is 1 by default. Wrong shapes or indices raise ValueError or TypeError.
    """
    if unknown := set(outputs) - set(get_args(Output)):
        raise ValueError(f"Unknown outputs {sorted(unknown)}. Choose from {get_args(Output)}.")
    structure = _compiled(problem.structure)
    fewest = MIN_SPHERE_RANK if order is None else _kernel.MAX_GRID_RANK + 1
    spheres = None
    if fewest <= structure.rank <= MAX_RANK and tolerance > 0:
        spheres = _spheres(structure.rank, tolerance if order is None else 1.0)
    found = _kernel.integrate(
        structure,
        parameters,
        problem.constants,
        problem.linear,
        problem.roots,
        problem.tables,
        weights,
        _LADDER if order is None else _hermite_rules((order,)),
        spheres,
        problem.panel_integrals,
        problem.flow,
        tolerance,
        max_nodes,
        gradient="gradient" in outputs,
        hessian="hessian" in outputs,
        scores="scores" in outputs,
        factors="factors" in outputs,
        row_means="row_means" in outputs,
        instruction_set=instruction_set(),
        threads=budget().threads if threads is None else threads,
        poll=budget().poll,
    )
    return Result(**found)
