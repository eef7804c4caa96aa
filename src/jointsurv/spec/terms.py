"""R's algebra of terms: `+`, `-`, `:`, `*`, `/`, `%in%` and `^`.

Where R would drop part of what was written, as from `x^2`, it is refused here.
"""

from collections.abc import Callable, Hashable, Iterable
from itertools import product
from typing import Generic, TypeVar

from jointsurv.errors import ModelError
from jointsurv.spec import limits
from jointsurv.spec.syntax import Node

F = TypeVar("F", bound=Hashable)  # A factor.
Summand = tuple[bool, Node]  # Whether it is added, and not removed.

_PRODUCTS = (":", "*", "/", "%in%", "^", "**")
_SUMS = ("+", "-", "unary +", "unary -")


def summands(node: Node) -> list[Summand]:
    """What a sum adds and removes, in order."""
    parts = []
    while node.kind in ("+", "-"):
        parts.append((node.kind == "+", node.operands[1]))
        node = node.operands[0]
    signed = []
    for added, part in [(True, node), *reversed(parts)]:
        while part.kind in ("unary +", "unary -"):
            added = added == (part.kind == "unary +")
            part = part.operands[0]
        signed.append((added, part))
    return signed


def _is_group(node: Node) -> bool:
    return node.kind in ("(", "[") and len(node.operands) == 1


def _distinct(terms: Iterable[tuple[F, ...]]) -> list[tuple[F, ...]]:
    first: dict[frozenset[F], tuple[F, ...]] = {}
    for term in terms:
        first.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        limits.require(len(first), limits.FORMULA_TERMS, "terms in a formula")
    return list(first.values())


def _crossed(left: list[tuple[F, ...]], right: list[tuple[F, ...]]) -> list[tuple[F, ...]]:
    return _distinct(first + second for first, second in product(left, right))


def _lost_power(node: Node) -> ModelError:
    return ModelError(
        f"'{node.source}' crosses a term with itself, which would add nothing. For a power of a "
        "column, write it inside I(), as in I(x^2). Powers of association terms are not supported."
    )


class _Algebra(Generic[F]):
    def __init__(self, factor: Callable[[Node], F]) -> None:
        self.factor = factor
        self.has_intercept = True

    def sum(
        self, parts: list[Summand], depth: int, within: Node | None = None
    ) -> list[tuple[F, ...]]:
        """`within` is the product or the removed term that the sum is part of, if any."""
        terms: dict[frozenset[F], tuple[F, ...]] = {}
        for added, part in parts:
            if part.kind == "number" and part.value in ("0", "1"):
                self._set_intercept(added == (part.value == "1"), within)
            elif added:
                for term in self.terms(part, depth, within):
                    terms.setdefault(frozenset(term), term)
            else:
                removed = set(map(frozenset, self.terms(part, depth, part)))
                if removed.isdisjoint(terms):
                    raise ModelError(
                        f"'- {part.source}' removes a term that does not come before it. For "
                        "arithmetic, write it inside I()."
                    )
                terms = {key: term for key, term in terms.items() if key not in removed}
        return _distinct(terms.values())

    def _set_intercept(self, wanted: bool, within: Node | None) -> None:
        if within is None:
            self.has_intercept = wanted
        elif not (wanted and within.kind == "*"):
            raise ModelError(f"'{within.source}' does arithmetic on a term. Write it inside I().")

    def terms(self, node: Node, depth: int, within: Node | None) -> list[tuple[F, ...]]:
        limits.require(depth, limits.NESTING, "nested brackets or operators in a formula")
        if _is_group(node) and (_is_group(inner := node.operands[0]) or _is_algebra(inner)):
            return self.sum(summands(inner), depth + 1, within)
        if node.kind in _SUMS:
            return self.sum(summands(node), depth + 1, within)
        if node.kind == "number":
            shown = (within or node).source
            raise ModelError(f"'{shown}' uses a number as a term. Write arithmetic inside I().")
        if node.kind not in _PRODUCTS:
            return [(self.factor(node),)]
        left = self.terms(node.operands[0], depth + 1, node)
        if node.kind in ("^", "**"):
            return self._power(node, left)
        return self._product(node, left, self.terms(node.operands[1], depth + 1, node))

    def _product(
        self, node: Node, left: list[tuple[F, ...]], right: list[tuple[F, ...]]
    ) -> list[tuple[F, ...]]:
        if not left or not right:
            raise ModelError(f"'{node.source}' has a side with no terms.")
        all_left, all_right = (sum(side, ()) for side in (left, right))
        if min(len(left), len(right)) == 1 and set(all_left) & set(all_right):
            raise _lost_power(node)
        if node.kind == "/":
            return _distinct(left + _crossed([all_left], right))
        if node.kind == "%in%":
            return _crossed([all_right], left)
        crossed = _crossed(left, right)
        return crossed if node.kind == ":" else _distinct(left + right + crossed)

    def _power(self, node: Node, base: list[tuple[F, ...]]) -> list[tuple[F, ...]]:
        exponent = node.operands[1]
        is_count = exponent.kind == "number" and exponent.value.isdecimal()
        if len(base) < 2:
            raise _lost_power(node)
        if not is_count or not (power := float(exponent.value)):
            raise ModelError(f"In '{node.source}', the power must be 1, 2, 3 and so on, or in I().")
        limits.require(power, 10, "factors in a power of terms")
        terms = base
        for _ in range(int(power) - 1):
            terms = _crossed(terms, base)
        return terms


def _is_algebra(node: Node) -> bool:
    """Whether brackets around it only group terms. Around `age > 60` they make it one."""
    if node.kind == "%in%" and (node.operands[1].calls("c") or node.operands[1].kind == "["):
        return False
    return node.kind in (*_SUMS, *_PRODUCTS, "name", "quoted", "call", "number", "{")


def expand(parts: list[Summand], factor: Callable[[Node], F]) -> list[tuple[F, ...]]:
    """The terms of a sum, from the fewest factors to the most. The intercept has none."""
    algebra = _Algebra(factor)
    terms = algebra.sum(parts, 0)
    return [()] * algebra.has_intercept + sorted(terms, key=len)
