"""What a user wrote, in R's or NumPy's words, as an expression that expressions.py can evaluate."""

import ast
from functools import reduce
from keyword import iskeyword
from typing import Any

import numpy as np

from jointsurv.errors import ModelError
from jointsurv.spec import arguments, expressions, limits, syntax
from jointsurv.spec.functions import CONSTANTS, PERIODIC, unknown_function
from jointsurv.spec.syntax import Node

LITERALS = {"TRUE": True, "FALSE": False, "NULL": None, "Inf": np.inf}
LITERALS |= {"True": True, "False": False, "None": None}
_ARITHMETIC = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "^": ast.Pow,
    "**": ast.Pow,
    "%%": ast.Mod,
    "%": ast.Mod,
    "%/%": ast.FloorDiv,
    "//": ast.FloorDiv,
    "&": ast.BitAnd,
    "|": ast.BitOr,
}
_UNARY = {"unary -": ast.USub, "unary +": ast.UAdd, "unary !": ast.Invert, "unary ~": ast.Invert}
_COMPARISONS = {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt}
_COMPARISONS |= {">=": ast.GtE}
_SYNONYMS = {
    "acos": "arccos",
    "as.double": "positive",
    "as.factor": "factor",
    "as.integer": "trunc",
    "as.numeric": "positive",
    "as.ordered": "ordered",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "ceiling": "ceil",
    "ifelse": "where",
    "plogis": "expit",
    "pmax": "maximum",
    "pmin": "minimum",
    "qlogis": "logit",
}
# T and F are TRUE and FALSE as these arguments, and columns anywhere else.
_FLAGS = ("center", "include.lowest", "intercept", "na.rm", "ordered", "raw", "right", "scale")


def _call(function: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(operands), [])


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def _name(name: str, in_angle: bool) -> ast.expr:
    if name in LITERALS:
        return ast.Constant(LITERALS[name])
    if name == "NA":
        raise ModelError("A formula cannot hold NA. For a column of that name, write `NA`.")
    if name == "pi" and in_angle:  # Elsewhere it is as likely to be a prognostic index.
        return ast.Name("np.pi")
    if _is_plain(name) or name in CONSTANTS:
        return ast.Name(name)
    return _call("Q", ast.Constant(name))


def _number(written: str) -> ast.expr:
    written = written.removesuffix("L")
    is_whole = written.isdecimal() and len(written) < 16
    return ast.Constant(int(written) if is_whole else float(written))


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.List) else [node]


def _sequence(start: float, to: float, by: Any = None, length_out: Any = None) -> list[float]:
    """R's seq()."""
    if by is not None and length_out is not None:
        raise ValueError("it takes by= or length.out=, not both")
    if length_out is not None:
        limits.require(length_out, limits.LEVELS, "numbers in a sequence")
        return list(np.linspace(start, to, int(length_out)))
    step = float((1 if to >= start else -1) if by is None else by)
    steps = float(to - start) / step
    limits.require(steps, limits.LEVELS, "numbers in a sequence")
    return list(start + step * np.arange(int(np.floor(steps + 1e-10)) + 1))


def _rewritten(call: ast.Call, function: str) -> ast.expr:
    """R's optional arguments, in terms of functions that have none."""
    match function:
        case "c" if not call.keywords:
            return ast.List([item for operand in call.args for item in _items(operand)])
        case "seq":
            return expressions.constant(arguments.call_with(_sequence, call, skip=0))
        case "maximum" | "minimum" if len(call.args) > 2 and not call.keywords:
            return reduce(lambda first, second: _call(function, first, second), call.args)
        case "where":
            given = arguments.matched(call, ["test", "yes", "no"], required=3)
            return _call("where", given["test"], given["yes"], given["no"])
        case "log":
            given = arguments.matched(call, ["x", "base"], required=1)
            natural = _call("log", given["x"])
            if "base" not in given:
                return natural
            return ast.BinOp(natural, ast.Div(), _call("log", given["base"]))
        case "round":
            given = arguments.matched(call, ["x", "digits"], required=1)
            if "digits" not in given:
                return _call("round", given["x"])
            scale = ast.BinOp(ast.Constant(10), ast.Pow(), given["digits"])
            rounded = _call("round", ast.BinOp(given["x"], ast.Mult(), scale))
            return ast.BinOp(rounded, ast.Div(), scale)
        case "as.logical" if len(call.args) == 1 and not call.keywords:
            return ast.Compare(call.args[0], [ast.NotEq()], [ast.Constant(0)])
    if not all(map(_is_plain, function.split("."))):
        raise unknown_function(function)
    return call


def _keyword(node: Node, name: str, depth: int) -> ast.keyword:
    value = dict(node.keywords)[name]
    if name in _FLAGS and value.kind == "name" and value.value in ("T", "F"):
        value = syntax.read(str(value.value == "T"))
    spelt = "start" if (node.value, name) == ("seq", "from") else name.replace(".", "_")
    if not _is_plain(spelt):
        raise ModelError(f"'{node.source}' has the wrong arguments: there is no {name}=.")
    return ast.keyword(spelt, _translate(value, depth))


def _translate(node: Node, depth: int, in_angle: bool = False) -> ast.expr:
    limits.require(depth, limits.NESTING, "nested brackets or operators in a formula")
    in_angle = in_angle or node.calls(*PERIODIC)
    operands = [_translate(operand, depth + 1, in_angle) for operand in node.operands]
    match node.kind:
        case "name":
            return _name(node.value, in_angle)
        case "quoted":
            return _call("Q", ast.Constant(node.value))
        case "number":
            return _number(node.value)
        case "text":
            return ast.Constant(syntax.unquoted(node))
        case "(" | "{" if len(operands) == 1:
            return operands[0]
        case "[" | "{":
            return ast.List(operands)
        case "call":
            function = _SYNONYMS.get(node.value, node.value)
            keywords = [_keyword(node, name, depth + 1) for name, _ in node.keywords]
            return _rewritten(ast.Call(ast.Name(function), operands, keywords), function)
        case ":":
            return _rewritten(ast.Call(ast.Name("seq"), operands, []), "seq")
        case "in" | "%in%":
            return ast.Compare(operands[0], [ast.In()], [ast.List(_items(operands[1]))])
        case "&&" | "||":
            raise ModelError(f"In '{node.source}', write {node.kind[0]} in place of {node.kind}.")
        case "&" | "|" if any(part.kind in ("number", "text") for part in node.operands):
            raise ModelError(
                f"In '{node.source}', each side of {node.kind} must be a condition. For one of "
                "several values, write x %in% c(1, 2)."
            )
        case kind if kind in _UNARY:
            return ast.UnaryOp(_UNARY[kind](), operands[0])
        case kind if kind in _COMPARISONS:
            return ast.Compare(operands[0], [_COMPARISONS[kind]()], [operands[1]])
    return ast.BinOp(operands[0], _ARITHMETIC[node.kind](), operands[1])


def expression(written: Node | str) -> str:
    """The expression for what a user wrote."""
    return ast.unparse(_translate(syntax.read(written) if isinstance(written, str) else written, 0))
