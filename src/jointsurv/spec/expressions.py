"""Arithmetic on columns.

An expression is text in Python's syntax, which translation.py writes from what a user wrote. It is
never given to Python: it is walked here, and can reach only columns and what functions.py and
transforms.py list. That is why loading a stored fit runs no code.
"""

import ast
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from jointsurv.errors import DataError, ModelError
from jointsurv.spec import limits
from jointsurv.spec.functions import CONSTANTS, FUNCTIONS, OPERATORS, SINGULAR, unknown_function
from jointsurv.spec.transforms import BASES, SUMMARIES, TRANSFORMS

Lookup = Callable[[str], Any]


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """The syntax tree, which is shared and must not be changed."""
    try:
        tree = ast.parse(text, "", "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ModelError(f"Cannot read the expression '{text}'.") from None
    level: list[ast.AST] = [tree]
    for _ in range(limits.NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ModelError(f"An expression is nested more than {limits.NESTING} deep.")
    return tree.body


def column(name: str) -> str:
    """The expression for a column of any name."""
    return f"Q({name!r})"


def constant(value: Any) -> ast.expr:
    """The tree of a number, a piece of text, or a list of those."""
    if isinstance(value, list):
        return ast.List([constant(item) for item in value])
    return parse(ast.unparse(ast.Constant(np.asarray(value).item())))


def dotted_name(node: ast.AST) -> str | None:
    """The text of a bare, dotted or quoted name."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
        case ast.Attribute(owner, name) if (prefix := dotted_name(owner)) is not None:
            return f"{prefix}.{name}"
    return None


def function_name(node: ast.AST) -> str | None:
    """The function that a node calls, without a NumPy prefix."""
    if isinstance(node, ast.Call) and dotted_name(node) is None:
        return (dotted_name(node.func) or "").removeprefix("np.").removeprefix("numpy.")
    return None


def operation(node: ast.AST) -> str:
    """The name of a node's operator or function, or nothing."""
    match node:
        case ast.UnaryOp(op=op) | ast.BinOp(op=op) | ast.Compare(ops=[op]):
            return type(op).__name__
    return function_name(node) or ""


def operands(node: ast.AST) -> list[ast.expr]:
    """What a node is computed from. Raises ModelError if it is not allowed."""
    name = operation(node)
    match node:
        case _ if dotted_name(node) is not None:
            return []
        case ast.Constant(None | str() | int() | float()):
            return []
        case ast.List(items) | ast.Tuple(items):
            return items
        case ast.UnaryOp(_, operand) if name in OPERATORS:
            return [operand]
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) if name in OPERATORS:
            return [left, right]
        case ast.Call(_, [first, *rest], keywords) if name in TRANSFORMS or name in SUMMARIES:
            return [first, *rest, *(keyword.value for keyword in keywords)]
        case ast.Call(_, given, keywords) if name in FUNCTIONS:
            # A NumPy function would take one more as an array to overwrite.
            wanted = _count_of_arguments(name)
            if len(given) == wanted and not keywords:
                return given
            raise ModelError(f"'{ast.unparse(node)}' must have {wanted} unnamed argument(s).")
        case ast.Call() if name in TRANSFORMS or name in SUMMARIES:
            raise ModelError(f"'{ast.unparse(node)}' needs a column as its first argument.")
        case ast.Call():
            raise unknown_function(name)
    raise ModelError(f"'{ast.unparse(node)}' is not allowed in a formula.")


@lru_cache
def _count_of_arguments(name: str) -> int:
    function = inspect.unwrap(FUNCTIONS[name])
    return getattr(function, "nin", 0) or len(inspect.signature(function).parameters)


def walk(node: ast.expr) -> Iterator[ast.expr]:
    yield node
    for operand in operands(node):
        yield from walk(operand)


def names(node: ast.expr) -> tuple[str, ...]:
    """The columns that a node reads."""
    found = (dotted_name(part) for part in walk(node))
    return tuple(dict.fromkeys(n for n in found if n is not None and n not in CONSTANTS))


def has_basis(node: ast.expr) -> bool:
    """Whether it holds a spline or a polynomial, and so has several columns."""
    return any(function_name(part) in BASES for part in walk(node))


def _check_setting(node: ast.expr, call: ast.Call) -> None:
    """Refuse a setting, such as knots, that differs by row."""
    if function_name(node) in SUMMARIES:
        return _check_values(node)
    if (name := dotted_name(node)) is not None and name not in CONSTANTS:
        raise ModelError(
            f"In '{ast.unparse(call)}', '{name}' must be a constant. A formula cannot see the "
            "caller's variables, so write the numbers out."
        )
    for operand in operands(node):
        _check_setting(operand, call)


def _check_values(node: ast.expr) -> None:
    """Refuse what cannot give a value for each row from that row alone."""
    by_row = operands(node)
    problem = ""
    match node:
        case ast.List() | ast.Tuple() | ast.Constant(None):
            problem = "stands where a column or a number is needed"
        case ast.Compare(left, [ast.In()], [options]):
            by_row = [left]
            if names(options) or not isinstance(options, ast.List | ast.Tuple):
                problem = "needs a list of values, such as c(1, 2), to look in"
        case ast.Compare(_, _, [ast.List()]):
            problem = "compares with several values. Write x %in% c(1, 2)"
        case ast.Call(_, [_, _, *_]) if function_name(node) in ("min", "max"):
            problem = f"has several arguments. Row by row, write p{function_name(node)}()"
        case ast.Call(_, [_, _, *_]) if function_name(node) in SUMMARIES.keys() - {"quantile"}:
            problem = "summarises one column, and takes no other argument"
        case ast.Call() if function_name(node) in TRANSFORMS or function_name(node) in SUMMARIES:
            if any(map(has_basis, by_row)):
                problem = "transforms a spline or polynomial's several columns"
            for argument in by_row[1:]:
                _check_setting(argument, node)
            by_row = by_row[:1]
    if problem:
        raise ModelError(f"'{ast.unparse(node)}' {problem}.")
    for operand in by_row:
        _check_values(operand)


@lru_cache(maxsize=4096)
def variables(text: str) -> tuple[str, ...]:
    """The columns that an expression reads. Raises ModelError if it is not allowed."""
    _check_values(parse(text))
    return names(parse(text))


def numeric_variables(text: str) -> list[str]:
    """The columns that an expression does arithmetic on, or compares with a number."""
    found: list[str | None] = []
    for node in walk(parse(text)):
        parts = operands(node)
        if isinstance(node, ast.Compare):
            constants = [p.value for o in parts for p in walk(o) if isinstance(p, ast.Constant)]
            if not constants or any(isinstance(value, str) for value in constants):
                continue
        if function_name(node) != "I":
            found += map(dotted_name, parts[:1] if function_name(node) == "where" else parts)
    return [name for name in variables(text) if name in found]


def compared_values(text: str) -> Iterator[tuple[str, str]]:
    """Each column tested for equality with a constant, or expression with a level: both sides."""
    for node in walk(parse(text)):
        if operation(node) not in ("Eq", "NotEq", "In"):
            continue
        for tested, other in permutations(operands(node)):
            if not names(tested) or names(other):
                continue
            for value in operands(other) if operation(node) == "In" else [other]:
                if dotted_name(tested) is not None or isinstance(literal(value), str):
                    yield ast.unparse(tested), ast.unparse(value)


def learns(text: str) -> bool:
    """Whether an expression has a transform or a summary, which learn from the data."""
    return any(function_name(node) in TRANSFORMS | SUMMARIES for node in walk(parse(text)))


def _value(node: ast.expr, lookup: Lookup) -> Any:
    if (name := dotted_name(node)) is not None:
        return CONSTANTS[name] if name in CONSTANTS else lookup(name)
    values = [_value(operand, lookup) for operand in operands(node)]
    name = operation(node)
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return np.float64(number)  # As floats, no power of literals can take long.
        case ast.Constant(value):
            return value
        case ast.List() | ast.Tuple():
            return values
        case ast.Call() if name in SUMMARIES:
            raise ModelError(f"{name}() belongs in a term. Here, compute it as a column first.")
        case ast.Call(args=positional, keywords=keywords) if name in TRANSFORMS:
            count = len(positional)
            named = {str(key.arg): v for key, v in zip(keywords, values[count:], strict=True)}
            return TRANSFORMS[name].apply(*values[:count], **named)
    numbers = (np.float64(value) if isinstance(value, bool) else value for value in values)
    return (OPERATORS.get(name) or FUNCTIONS[name])(*numbers)


def evaluate(text: str, lookup: Lookup) -> Any:
    """The expression's value. It may hold NaN or infinity, which the caller reports."""
    try:
        with np.errstate(all="ignore"):
            return _value(parse(text), lookup)
    except (TypeError, ValueError, IndexError, ArithmeticError) as error:
        if isinstance(error, ModelError | DataError):
            raise
        raise ModelError(f"Cannot evaluate '{text}': {error}") from None


def literal(node: ast.expr) -> Any:
    """The value of an argument that reads no column."""

    def no_column(name: str) -> Any:
        raise ModelError(f"'{name}' stands where a number or quoted text is needed.")

    return evaluate(ast.unparse(node), no_column)


@lru_cache(maxsize=4096)
def is_singular(text: str, time: str) -> bool:
    """Whether the text takes a logarithm or fractional power of time."""
    for node in walk(parse(text)):
        match node:
            case ast.BinOp(_, ast.Pow(), ast.Constant(int())):
                continue
            case ast.BinOp(base, ast.Pow(), _) if time in names(base):
                return True
            case ast.Call() if function_name(node) in SINGULAR and time in names(node):
                return True
    return False
