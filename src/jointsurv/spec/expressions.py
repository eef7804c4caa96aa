"""Arithmetic inside formulas.

Expressions have Python's syntax but are never given to Python: they are walked here, and can reach
only columns and what functions.py and transforms.py list. That is why loading a stored fit runs no
code.
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from keyword import iskeyword
from typing import Any

import numpy as np

from jointsurv.errors import DataError, ModelError
from jointsurv.spec.functions import CONSTANTS, FUNCTIONS, KINKED, OPERATORS, SINGULAR
from jointsurv.spec.transforms import TRANSFORMS, Sample

Lookup = Callable[[str], Any]


_DEEPEST = 100
NAMES_HINT = "A column whose name is not a plain word goes in `backticks`."
_BASES = TRANSFORMS.keys() - {"scale", "center", "standardize"}
QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_WORD = re.compile(rf"{QUOTED.pattern}|(?<![\w.])[^\W\d][\w.]*")
_RESERVED = {"True", "False", "None", "in"}


def _as_python(found: re.Match[str]) -> str:
    """A name in backticks is a column, as is one that Python cannot spell: `from`, or x.1."""
    word = found[0]
    if word[0] in "`'\"":
        return column(word[1:-1]) if word[0] == "`" else word
    is_python = all(p.isidentifier() and not iskeyword(p) for p in word.split("."))
    return word if is_python or word in _RESERVED else column(word)


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """The syntax tree."""
    try:
        tree = ast.parse(_WORD.sub(_as_python, " ".join(text.splitlines())).strip(), "", "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ModelError(f"Cannot read the expression '{text}'. {NAMES_HINT}") from None
    level: list[ast.AST] = [tree]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ModelError(f"An expression is nested more than {_DEEPEST} deep.")
    return tree.body


def column(name: str) -> str:
    """The expression for a column of any name."""
    return f"Q({name!r})"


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
        return re.sub(r"^(np|numpy)\.", "", dotted_name(node.func) or "")
    return None


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case _ if dotted_name(node) is not None:
            return []
        case ast.Constant(None | str() | int() | float()):
            return []
        case ast.List(items) | ast.Tuple(items):
            return items
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return [operand]
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return [left, right]
        case ast.Compare(left, [test], [right]) if type(test) in OPERATORS:
            return [left, right]
        case ast.Call(_, [first, *rest], keywords) if function_name(node) in TRANSFORMS:
            return [first, *rest, *(keyword.value for keyword in keywords)]
        case ast.Call(_, arguments, []) if function := FUNCTIONS.get(function_name(node) or ""):
            # A NumPy function would take one more as an array to overwrite.
            if len(arguments) == getattr(function, "nin", len(arguments)):
                return arguments
    raise ModelError(
        f"'{ast.unparse(node)}' is not allowed in a formula. Use columns, arithmetic (** for a "
        f"power), comparisons and these functions: {', '.join(sorted(FUNCTIONS | TRANSFORMS))}. "
        "Anything else can be computed as a column first."
    )


def _walk(node: ast.expr) -> Iterator[ast.expr]:
    yield node
    for operand in _operands(node):
        yield from _walk(operand)


def _names(node: ast.expr) -> tuple[str, ...]:
    found = (dotted_name(part) for part in _walk(node))
    return tuple(dict.fromkeys(n for n in found if n is not None and n not in CONSTANTS))


def has_basis(node: ast.expr) -> bool:
    """Whether it holds a spline or a polynomial, and so has several columns."""
    return any(function_name(part) in _BASES for part in _walk(node))


def _check_values(node: ast.expr) -> None:
    """Refuse what cannot give a value for each row from that row alone."""
    operands, text = _operands(node), ""
    match node:
        case ast.List() | ast.Tuple() | ast.Constant(None):
            text = "stands where a column or a number is needed"
        case ast.Compare(left, [ast.In()], [options]):
            operands = [left]
            if _names(options) or not isinstance(options, ast.List | ast.Tuple):
                text = "needs a list of values after 'in'"
        case ast.Call() if function_name(node) in TRANSFORMS:
            if any(map(has_basis, operands)):
                text = "transforms a spline or polynomial's several columns"
            operands = operands[:1]
    if text:
        raise ModelError(f"'{ast.unparse(node)}' {text}.")
    for operand in operands:
        _check_values(operand)


@lru_cache(maxsize=4096)
def variables(text: str) -> tuple[str, ...]:
    """The columns that an expression reads. Raises ModelError if it is not allowed."""
    _check_values(parse(text))
    return _names(parse(text))


def numeric_variables(text: str) -> list[str]:
    """The columns that an expression does arithmetic on, or compares with a number."""
    found: list[str | None] = []
    for node in _walk(parse(text)):
        operands = _operands(node)
        if isinstance(node, ast.Compare):
            constants = [p.value for o in operands for p in _walk(o) if isinstance(p, ast.Constant)]
            if not constants or any(isinstance(value, str) for value in constants):
                continue
        if function_name(node) != "I":
            found += map(dotted_name, operands[:1] if function_name(node) == "where" else operands)
    return [name for name in variables(text) if name in found]


def learns(text: str) -> bool:
    """Whether an expression has a transform that learns from the data."""
    return any(function_name(node) in TRANSFORMS for node in _walk(parse(text)))


def _value(node: ast.expr, lookup: Lookup) -> Any:
    if (name := dotted_name(node)) is not None:
        return CONSTANTS[name] if name in CONSTANTS else lookup(name)
    values = [_value(operand, lookup) for operand in _operands(node)]
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return np.float64(number)  # As floats, no power of literals can take long.
        case ast.Constant(value):
            return value
        case ast.UnaryOp(op=op) | ast.BinOp(op=op):
            return OPERATORS[type(op)](*values)
        case ast.Compare(ops=[test]):
            return OPERATORS[type(test)](*values)
        case ast.Call(args=positional, keywords=keywords):
            called, count = function_name(node) or "", len(positional)
            function = TRANSFORMS[called].apply if called in TRANSFORMS else FUNCTIONS[called]
            named = {str(key.arg): v for key, v in zip(keywords, values[count:], strict=True)}
            return function(*values[:count], **named)
    return values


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


def call_with(function: Callable[..., Any], call: ast.Call, *first: Any, skip: int = 1) -> Any:
    """Call a function with `first`, then the call's literal arguments after the skipped ones."""
    named = {str(keyword.arg): literal(keyword.value) for keyword in call.keywords}
    try:
        return function(*first, *map(literal, call.args[skip:]), **named)
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, ModelError | DataError):
            raise
        detail = str(error).split("() ")[-1]
        raise ModelError(f"'{ast.unparse(call)}' has the wrong arguments: {detail}.") from None


def freeze(text: str, sample_of: Callable[[str], Sample]) -> str:
    """Rewrite each transform with what it learns from its argument's sample."""

    class Freezer(ast.NodeTransformer):
        def visit_Call(self, call: ast.Call) -> ast.expr:
            self.generic_visit(call)
            if (name := function_name(call)) not in TRANSFORMS:
                return call
            argument = ast.unparse(call.args[0])
            learnt = call_with(TRANSFORMS[name].learn, call, sample_of(argument))
            return parse(f"{name}({argument}, {', '.join(f'{k}={v}' for k, v in learnt.items())})")

    # The cached tree is shared, so a fresh one is rewritten.
    return ast.unparse(Freezer().visit(parse.__wrapped__(text)))


def setting(node: ast.expr, name: str, default: Any) -> Any:
    """A frozen transform's named argument."""
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return next((literal(key.value) for key in keywords if key.arg == name), default)


@lru_cache(maxsize=4096)
def switches(text: str, time: str) -> tuple[tuple[str, float], ...]:
    """Pairs (expression, level): the text is not smooth in time where one crosses its level."""
    found: list[tuple[str, float]] = []
    for node in _walk(parse(text)):
        if time not in _names(node):
            continue
        name, parts = function_name(node), [f"({ast.unparse(o)})" for o in _operands(node)]
        if name in TRANSFORMS:
            found += [(parts[0], float(knot)) for knot in setting(node, "knots", [])]
        elif name in ("floor", "ceil") or type(getattr(node, "op", 0)) in (ast.Mod, ast.FloorDiv):
            found += [(" / ".join(parts), float(k)) for k in range(-100, 400)]
        elif name in ("abs", "sign"):
            found.append((parts[0], 0.0))
        elif isinstance(node, ast.Compare) or (name in KINKED and name != "where"):
            found += [(f"{parts[0]} - {other}", 0.0) for other in parts[1:]]
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=4096)
def is_singular(text: str, time: str) -> bool:
    """Whether the text takes a logarithm or fractional power of time."""
    for node in _walk(parse(text)):
        match node:
            case ast.BinOp(_, ast.Pow(), ast.Constant(int())):
                continue
            case ast.BinOp(base, ast.Pow(), _) if time in _names(base):
                return True
            case ast.Call() if function_name(node) in SINGULAR and time in _names(node):
                return True
    return False
