"""A kernel structure, rewritten for given values of the factors that move the scales.

A loading on such a factor becomes a fixed effect, whose entries have the factor among their
constants. A scaled marker's entries have 1 / sigma among theirs.

The kernel differentiates only by multipliers and loadings. So for derivatives 1 / sigma gets the
factor (1 + sum of d x), with one more multiplier d, at zero, for each loading of a scale. x is what
that loading multiplies in log sigma. Where x changes in time, the marker gets a copy of its slots.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.kernel import ONE, Entry, Loading, Structure

# Numbers that a subject has at a node: ("constant", k) is the problem's, ("term", scale, k) a
# scale's constant, ("factor", k) the k-th given factor, and ("precision", scale) is 1 / sigma.
Symbol = tuple[str, int] | tuple[str, int, int]
Product = tuple[Symbol, ...]


class ScaleShape(NamedTuple):
    """What all subjects share of a `ScaleRows`."""

    groups: tuple[int, ...]  # Its marker's channels and Gaussian blocks, numbered in that order.
    effects: tuple[int, ...]
    functions: tuple[int, ...]
    has_constant: tuple[bool, ...]


class Direction(NamedTuple):
    """One loading's part in a log sigma: the loading times a product times a function of time."""

    scale: int
    parameter: int | None  # The original loading's. None for an offset.
    product: Product
    function: int


@dataclass(frozen=True)
class Rewritten:
    structure: Structure
    constants: list[Product]
    values: Floats  # Its parameters are this matrix times the original's,
    chain: Floats  # and their derivatives by those are this one.
    added: slice  # The added multipliers, one for each direction that has a parameter.


def sizes_of(structure: Structure) -> list[int]:
    """The slots of each channel, and then of each Gaussian block."""
    channels = [len(channel.columns) + channel.scaled for channel in structure.channels]
    return [*channels, *structure.gaussian_sizes]


@lru_cache(maxsize=64)
def given_factors(structure: Structure, shapes: tuple[ScaleShape, ...]) -> tuple[int, ...]:
    """Those that move any scale."""
    effects = {effect for shape in shapes for effect in shape.effects}
    return tuple(sorted({f for effect, f in structure.loadings if f and effect in effects}))


def _symbol(factor: int, given: tuple[int, ...]) -> Product:
    return (("factor", given.index(factor)),) if factor in given else ()


@lru_cache(maxsize=64)
def directions(structure: Structure, shapes: tuple[ScaleShape, ...]) -> list[Direction]:
    given = given_factors(structure, shapes)
    found = []
    for scale, shape in enumerate(shapes):
        for k, (effect, function) in enumerate(zip(shape.effects, shape.functions, strict=True)):
            constant: Product = (("term", scale, k),) * shape.has_constant[k]
            if effect == ONE:
                found.append(Direction(scale, None, constant, function))
            found += [
                Direction(scale, place, constant + _symbol(loading.factor, given), function)
                for place, loading in enumerate(structure.loadings, structure.n_multipliers)
                if loading.effect == effect
            ]
    return found


def _split_effects(
    structure: Structure, given: tuple[int, ...]
) -> dict[tuple[int, Product], list[tuple[int, int]]]:
    """Each effect's part on each given factor, and its rest: their parameters and new factors."""
    kept = sorted({0, *(factor for _, factor in structure.loadings)} - set(given))
    parts: dict[tuple[int, Product], list[tuple[int, int]]] = {}
    for place, (effect, factor) in enumerate(structure.loadings, structure.n_multipliers):
        loadings = parts.setdefault((effect, _symbol(factor, given)), [])
        loadings.append((place, 0 if factor in given else kept.index(factor)))
    return parts


@lru_cache(maxsize=64)
def rewritten(structure: Structure, shapes: tuple[ScaleShape, ...], linearised: bool) -> Rewritten:
    """`linearised` adds what derivatives need."""
    parts = _split_effects(structure, given_factors(structure, shapes))
    moving = [d for d in directions(structure, shapes) if linearised and d.parameter is not None]
    added = slice(structure.n_multipliers, structure.n_multipliers + len(moving))
    scale_of = {group: scale for scale, shape in enumerate(shapes) for group in shape.groups}
    before = sizes_of(structure)
    after = list(before)
    for group, scale in scale_of.items():
        after[group] *= 1 + max(shapes[scale].functions) * linearised
    firsts = np.cumsum([0, *after]).tolist()
    slots = [(group, k) for group, size in enumerate(before) for k in range(size)]

    def copies(entry: Entry) -> Iterator[tuple[int, Product, int]]:
        """Their slots, constants and multipliers."""
        group, k = slots[entry.slot]
        slot = firsts[group] + k
        product: Product = () if entry.constant == ONE else (("constant", entry.constant),)
        if group in scale_of:
            product += (("precision", scale_of[group]),)
        yield slot, product, entry.multiplier
        for multiplier, each in enumerate(moving, added.start):
            if each.scale == scale_of.get(group):
                yield slot + each.function * before[group], product + each.product, multiplier

    effects: dict[int, list[tuple[int, Product]]] = {ONE: [(ONE, ())]}
    for new, (old, factor) in enumerate(parts):
        effects.setdefault(old, []).append((new, factor))
    constants: dict[Product, int] = {(): ONE}
    entries = tuple(
        Entry(slot, constants.setdefault(tuple(sorted(product + factor)), len(constants) - 1), m, e)
        for entry in structure.entries
        for slot, product, m in copies(entry)
        for e, factor in effects[entry.effect]
    )
    channels = tuple(
        channel._replace(columns=tuple(range(after[group]))) if group in scale_of else channel
        for group, channel in enumerate(structure.channels)
    )
    new_structure = structure._replace(
        n_multipliers=added.stop,
        loadings=tuple(Loading(e, f) for e, each in enumerate(parts.values()) for _, f in each),
        entries=entries,
        channels=channels,
        gaussian_sizes=tuple(after[len(channels) :]),
    )
    if linearised:  # A copy of a slot spans no new direction.
        rank = rewritten(structure, shapes, False).structure.rank
        new_structure = new_structure._replace(known_rank=rank)
    places = [*range(added.start), *(d.parameter for d in moving)]
    places += [place for each in parts.values() for place, _ in each]
    chain = np.eye(added.start + len(structure.loadings))[np.array(places, dtype=np.int64)]
    values = chain.copy()
    values[added] = 0
    chain[added] *= -1
    return Rewritten(new_structure, [*constants][1:], values, chain, added)
