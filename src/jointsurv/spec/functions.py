"""The functions, operators and constants that a formula may use.

Each accepts a complex step in time, which is how slopes are found.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


def _real(value: Any) -> Any:
    return value.real if isinstance(value, np.ndarray) else value


def _stepped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: np.asarray(function(*map(_real, values)), dtype=float)


def _maximum(a: Any, b: Any) -> Any:
    return np.where(_real(a) < _real(b), b, a)


def _minimum(a: Any, b: Any) -> Any:
    return np.where(_real(a) > _real(b), b, a)


def _power(base: Any, exponent: Any) -> Any:
    if np.iscomplexobj(base) and not np.iscomplexobj(exponent):
        slope = exponent * base.real ** (exponent - 1)
        return base.real**exponent + 1j * np.where(base.imag == 0, 0, base.imag * slope)
    return base**exponent


def _is_in(values: Any, options: Any) -> Any:
    return np.isin(np.asarray(values), options)


_SMOOTH: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("exp", "exp2", "expm1", "sin", "cos", "tan", "tanh", "arctan", "arcsinh", "square")
}
_SMOOTH |= {"I": lambda x: x, "expit": lambda x: 1 / (1 + np.exp(-x))}
# Their derivatives can be unbounded at the origin.
SINGULAR: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "sqrt")
}
SINGULAR |= {"power": _power, "logit": lambda p: np.log(p / (1 - p))}
KINKED: dict[str, Callable[..., Any]] = {
    "abs": lambda x: _maximum(x, -x),
    "maximum": _maximum,
    "minimum": _minimum,
    "pmax": _maximum,
    "pmin": _minimum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "where": lambda test, a, b: np.where(test != 0, a, b),
    "sign": _stepped(np.sign),
    "floor": _stepped(np.floor),
    "ceil": _stepped(np.ceil),
}
FUNCTIONS = _SMOOTH | SINGULAR | KINKED
OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: _power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.FloorDiv: _stepped(np.floor_divide),
    ast.Mod: lambda a, b: a - b * np.floor_divide(_real(a), _real(b)),
    ast.Invert: _stepped(np.logical_not),
    ast.BitAnd: _stepped(np.logical_and),
    ast.BitOr: _stepped(np.logical_or),
    ast.Eq: _stepped(operator.eq),
    ast.NotEq: _stepped(operator.ne),
    ast.Lt: _stepped(operator.lt),
    ast.LtE: _stepped(operator.le),
    ast.Gt: _stepped(operator.gt),
    ast.GtE: _stepped(operator.ge),
    ast.In: _stepped(_is_in),
}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}
