"""The functions, operators and constants that an expression may use.

Each accepts a complex step in time, which is how slopes are found.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jointsurv.errors import ModelError
from jointsurv.spec.transforms import SUMMARIES, TRANSFORMS

Functions = dict[str, Callable[..., Any]]


def _real(value: Any) -> Any:
    return value.real if isinstance(value, np.ndarray) else value


def _stepped(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def flat(*values: Any) -> Any:
        return np.asarray(function(*map(_real, values)), dtype=float)

    return flat


def _with_slope(function: Callable[..., Any], slope: Callable[..., Any]) -> Callable[..., Any]:
    def carried(x: Any) -> Any:
        value = function(_real(x))
        return value + 1j * x.imag * slope(x.real) if np.iscomplexobj(x) else value

    return carried


def _normal_density(z: Any) -> Any:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _maximum(a: Any, b: Any) -> Any:
    return np.where(_real(a) < _real(b), b, a)


def _minimum(a: Any, b: Any) -> Any:
    return np.where(_real(a) > _real(b), b, a)


def _where(test: Any, yes: Any, no: Any) -> Any:
    chosen = np.where(test != 0, yes, no)
    if chosen.dtype.kind in "OU":
        return pd.Categorical(np.atleast_1d(chosen).astype(str))
    return chosen * 1.0


def _power(base: Any, exponent: Any) -> Any:
    if np.iscomplexobj(base) and not np.iscomplexobj(exponent):
        slope = exponent * base.real ** (exponent - 1)
        return base.real**exponent + 1j * np.where(base.imag == 0, 0, base.imag * slope)
    return base**exponent


def _equal(a: Any, b: Any) -> Any:
    if isinstance(a, str):
        a, b = b, a
    if isinstance(a, pd.Categorical) and isinstance(b, pd.Categorical):
        return np.asarray(a) == np.asarray(b)  # Their levels may differ.
    kind = (a.categories if isinstance(a, pd.Categorical) else np.asarray(a)).dtype.kind
    if isinstance(b, str) and kind in "fiu":
        with suppress(ValueError):  # As in R, 2 equals "2".
            b = float(b)
    return a == b


def _is_in(values: Any, options: Any) -> Any:
    found = np.zeros(np.shape(values), dtype=bool)
    for option in options:
        found |= _equal(values, option)
    return found


def _from_numpy(*names: str) -> Functions:
    return {name: getattr(np, name) for name in names}


PERIODIC = _from_numpy("sin", "cos", "tan")
_SMOOTH = _from_numpy("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "arctan", "arcsinh")
_SMOOTH |= _from_numpy("square", "positive")
_SMOOTH |= {
    "I": lambda x: x,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "pnorm": _with_slope(special.ndtr, _normal_density),
}
# Their derivatives are unbounded where their domains end: at -1, 0 or 1.
SINGULAR = _from_numpy("log", "log2", "log10", "log1p", "sqrt", "arcsin", "arccos")
SINGULAR |= {
    "power": _power,
    "logit": lambda p: np.log(p / (1 - p)),
    "qnorm": _with_slope(special.ndtri, lambda p: 1 / _normal_density(special.ndtri(p))),
}
# Each is one of its arguments, or the negative of one, and switches between them.
KINKED: Functions = {
    "abs": lambda x: _maximum(x, -x),
    "maximum": _maximum,
    "minimum": _minimum,
    "pmax": _maximum,  # Stored fits have this name and the next.
    "pmin": _minimum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "where": _where,
}
STEPPED = {name: _stepped(getattr(np, name)) for name in ("sign", "floor", "ceil", "trunc")}
STEPPED |= {"round": _stepped(np.rint), "xor": _stepped(np.logical_xor)}
FUNCTIONS = _SMOOTH | PERIODIC | SINGULAR | KINKED | STEPPED

# Operators go by the names of their classes in Python's ast module.
LOGICAL: Functions = {
    "Invert": _stepped(np.logical_not),
    "BitAnd": _stepped(np.logical_and),
    "BitOr": _stepped(np.logical_or),
    "Eq": _stepped(_equal),
    "NotEq": _stepped(lambda a, b: np.logical_not(_equal(a, b))),
    "In": _stepped(_is_in),
    "Lt": _stepped(operator.lt),
    "LtE": _stepped(operator.le),
    "Gt": _stepped(operator.gt),
    "GtE": _stepped(operator.ge),
}
OPERATORS: Functions = LOGICAL | {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": _power,
    "USub": np.negative,
    "UAdd": np.positive,
    "FloorDiv": _stepped(np.floor_divide),
    "Mod": lambda a, b: a - b * np.floor_divide(_real(a), _real(b)),
}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}

# What to write in place of functions that other packages' formulas use.
_INSTEAD = {
    "cbind": "It can only be a whole response, cbind(successes, failures).",
    "cluster": "Pass cluster= to fit.",
    "frailty frailty.gaussian": "Write a normal frailty as (1 | id).",
    "tt": "Use the time column itself, as in x:log(t).",
    "pspline s rcs nsk lspline": "Use ns() or bs(), with df= or knots=.",
    "ridge": "Penalised coefficients are not supported.",
    "interaction": "Write a:b, or strata(a, b).",
    "mixture contrast": "Write it as a plain term, or as a product with :.",
    "is.na": "A covariate cannot be missing. Fill it in first: for a time, with one past the exit.",
    "tcut": "Use cut() on an expression of the time column.",
    "vexpit Dexpit vexp vlog vsqrt vabs poly2 poly3 poly4 value slope area random": (
        "Association terms can be crossed with other terms, as in value(y):x, but not transformed."
    ),
    "offset strata": "It must stand alone, as a term that is added.",
    "C factor ordered relevel": "It must be a term, or a part of one. Use the column itself here.",
}


def unknown_function(name: str) -> ModelError:
    known = ", ".join(sorted({*FUNCTIONS, *TRANSFORMS, *SUMMARIES, "ifelse", "factor"}))
    general = f"Compute it as a column first, or use these functions: {known}."
    remedy = next((text for names, text in _INSTEAD.items() if name in names.split()), general)
    return ModelError(f"{name}() is not allowed here. {remedy}")
