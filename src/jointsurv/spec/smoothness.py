"""Where an expression jumps or bends in time, worked out from its form.

It does so where some inner expression crosses a level. That one is cut, in turn, into stretches on
which it is monotone, so no crossing can be missed, however soon another follows.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import combinations

import numpy as np

from jointsurv.spec import arguments, expressions
from jointsurv.spec.expressions import operands, operation
from jointsurv.spec.functions import KINKED, LOGICAL, PERIODIC, SINGULAR, STEPPED
from jointsurv.spec.transforms import BASES, SUMMARIES

_ORDERINGS = ("Lt", "LtE", "Gt", "GtE")
_FLAT = {*LOGICAL, *STEPPED, *SUMMARIES, "FloorDiv", "cut"}
_LINEAR = {*KINKED, "I", "positive", "UAdd", "USub", "scale", "center", "standardize"}


class Shape(IntEnum):
    """How an expression moves with time, between its switches."""

    FLAT = 0
    LINEAR = 1
    MONOTONE = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class Switch:
    """The times at which an expression crosses any of some levels."""

    expression: str
    levels: tuple[float, ...] = (0.0,)  # Sorted.
    period: float = 0.0  # If not zero, there is one level, and it recurs this far apart.


def _shape(node: ast.expr, time: str) -> Shape:
    name = operation(node)
    if expressions.dotted_name(node) == time:
        return Shape.LINEAR
    shapes = [] if name in _FLAT else [_shape(operand, time) for operand in operands(node)]
    worst = max(shapes, default=Shape.FLAT)
    if worst == Shape.FLAT or name in _LINEAR or (name in ("Add", "Sub") and worst == Shape.LINEAR):
        return worst
    if np.count_nonzero(shapes) > 1 or name in BASES:
        return Shape.UNKNOWN
    if name in ("Add", "Sub", "Mult") or (name in ("Div", "Mod") and shapes[0]):
        return worst
    return Shape.UNKNOWN if name == "Mod" else max(worst, Shape.MONOTONE)


def shape(text: str, time: str) -> Shape:
    return _shape(expressions.parse(text), time)


def _breaks(node: ast.expr) -> list[Switch]:
    """Where a node's own operation jumps or bends."""
    name = operation(node)
    parts = [f"({ast.unparse(operand)})" for operand in operands(node)]
    if name in BASES or name == "cut":
        return [Switch(parts[0], tuple(map(float, arguments.setting(node, "knots", []))))]
    if name in ("floor", "ceil", "trunc", "round", "Mod", "FloorDiv"):
        return [Switch(" / ".join(parts), (0.5 * (name == "round"),), period=1.0)]
    if name in ("abs", "sign"):
        return [Switch(parts[0])]
    if name in _ORDERINGS or (name in KINKED and name != "where"):
        return [Switch(f"{first} - {second}") for first, second in combinations(parts, 2)]
    return []


def _turns(node: ast.expr) -> list[Switch]:
    """Where a node's own operation, though smooth, may change direction or leave its domain."""
    name = operation(node)
    parts = [f"({ast.unparse(operand)})" for operand in operands(node)]
    if name in PERIODIC:
        return [Switch(parts[0], period=np.pi / 2)]
    if name in ("Pow", "square", "cosh"):
        return [Switch(parts[0])]
    if name in SINGULAR:
        return [Switch(parts[0], (-1.0, 0.0, 1.0))]
    return [Switch(parts[1])] if name == "Div" else []


@lru_cache(maxsize=4096)
def switches(text: str, time: str, monotone: bool = False) -> tuple[Switch, ...]:
    """Between these, a frozen expression is smooth, and if asked for, also has its `shape`."""
    found: list[Switch] = []
    for node in expressions.walk(expressions.parse(text)):
        if time not in expressions.names(node):
            continue
        for switch in _breaks(node) + (_turns(node) if monotone else []):
            if switch.levels and shape(switch.expression, time):
                found += [*switches(switch.expression, time, monotone=True), switch]
    return tuple(dict.fromkeys(found))


def doubtful_jumps(text: str, time: str) -> Iterator[ast.expr]:
    """The parts that jump at times that cannot all be found."""
    for node in expressions.walk(expressions.parse(text)):
        name = operation(node)
        if name == "cut":
            crossing = [ast.unparse(operands(node)[0])]
        elif name in _FLAT or name == "Mod":
            crossing = [switch.expression for switch in _breaks(node)]
        else:
            continue
        if any(shape(expression, time) == Shape.UNKNOWN for expression in crossing):
            yield node


def instants(text: str, time: str) -> Iterator[ast.expr]:
    """The tests of equality that hold only at single moments."""
    for node in expressions.walk(expressions.parse(text)):
        if operation(node) in ("Eq", "NotEq", "In"):
            inside = {operation(part) for part in expressions.walk(node)}
            can_rest = not inside.isdisjoint(KINKED.keys() - {"abs"})
            if any(_shape(operand, time) for operand in operands(node)) and not can_rest:
                yield node
