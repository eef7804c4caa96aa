"""A marker with many zeros, as two markers: whether there is any, and how much if there is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from jointsurv.arrays import Floats, Mask
from jointsurv.errors import ModelError
from jointsurv.spec import expressions
from jointsurv.spec.families.base import Family
from jointsurv.spec.families.binomial import Binomial
from jointsurv.spec.families.lognormal import LogNormal
from jointsurv.spec.formula import Factor, RightSide


class _Part(Family):
    name = "two_part"
    support = "zero or positive"
    remedy = ""
    is_part = True

    def supports(self, y: Floats) -> Mask:
        return np.asarray(y >= 0)


class Presence(_Part, Binomial):
    @property
    def details(self) -> list[str]:
        return ["the log odds of a value above zero"]

    def modelled(self, y: Floats) -> Floats:
        return np.sign(y)


class Amount(_Part, LogNormal):
    skips_zeros = True

    @property
    def details(self) -> list[str]:
        return ["the log of a value above zero"]

    def modelled(self, y: Floats) -> Floats:
        return np.where(y > 0, y, np.nan)


@dataclass(frozen=True)
class TwoPart(Family):
    """`part` picks one of the two, for a formula of its own."""

    name = "two_part"
    options = ("part",)
    part: str | None = None

    def split(self) -> Mapping[str, Family]:
        parts = {"any": Presence(), "amount": Amount()}
        if self.part is None:
            return {f"_{name}": family for name, family in parts.items()}
        node = expressions.parse(self.part)
        name = expressions.dotted_name(node) or str(expressions.literal(node))
        if name not in parts:
            raise ModelError(f"two_part's part= is 'any' or 'amount', not {self.part}.")
        return {"": parts[name]}


def by_part(right: RightSide, wholes: Mapping[str, str]) -> RightSide:
    """With a term for each part where an association names a whole marker.

    `wholes` has the name that each marker had before any split.
    """

    def versions(factor: Factor) -> list[Factor]:
        link = factor.link
        names = [name for name, whole in wholes.items() if link and link.marker == whole]
        if not link or not names:
            return [factor]
        head, bracket, rest = factor.label.partition("(")
        return [
            replace(
                factor,
                label=head + bracket + rest.replace(link.marker, name, 1),
                link=replace(link, marker=name),
            )
            for name in names
        ]

    terms = (each for term in right.terms for each in product(*map(versions, term)))
    return replace(right, terms=tuple(dict.fromkeys(terms)))
