"""The constant arguments of calls in a formula: those that a user gave, and those learnt."""

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jointsurv.errors import DataError, ModelError
from jointsurv.spec.expressions import constant, function_name, literal, parse
from jointsurv.spec.transforms import SUMMARIES, TRANSFORMS, TrainingValues


def _wrong_arguments(call: ast.Call, detail: str) -> ModelError:
    return ModelError(f"'{ast.unparse(call)}' has the wrong arguments: {detail}.")


def matched(
    call: ast.Call, parameters: Sequence[str], required: int = 0, skip: int = 0
) -> dict[str, ast.expr]:
    """A call's arguments, in the parameters' order. As in R, a name may be cut short."""
    given: dict[str, ast.expr] = {}
    for keyword in call.keywords:
        name = str(keyword.arg)
        begun = [known for known in parameters if known.lower().startswith(name.lower())]
        matches = [name] if name in parameters else begun
        if len(matches) != 1 or matches[0] in given:
            known = ", ".join(parameters) or "no others"
            raise _wrong_arguments(call, f"{name}= is unknown or repeated. It takes {known}")
        given[matches[0]] = keyword.value
    free = [name for name in parameters if name not in given]
    if len(call.args) - skip > len(free):
        raise _wrong_arguments(call, "there are too many")
    given |= dict(zip(free, call.args[skip:], strict=False))
    if missing := [name for name in parameters[:required] if name not in given]:
        raise _wrong_arguments(call, f"it needs {missing[0]}")
    return {name: given[name] for name in parameters if name in given}


def call_with(function: Callable[..., Any], call: ast.Call, *first: Any, skip: int = 1) -> Any:
    """Call a function with `first`, then the call's literal arguments after the skipped ones."""
    parameters = list(inspect.signature(function).parameters)[len(first) :]
    given = matched(call, parameters, skip=skip)
    try:
        return function(*first, **{name: literal(node) for name, node in given.items()})
    except (TypeError, ValueError, ArithmeticError) as error:
        if isinstance(error, ModelError | DataError):
            raise
        raise _wrong_arguments(call, str(error).split("() ")[-1]) from None


@dataclass
class _Freezer(ast.NodeTransformer):
    sample_of: Callable[[str], TrainingValues]

    def visit_Call(self, call: ast.Call) -> ast.expr:
        self.generic_visit(call)
        name = function_name(call) or ""
        if name not in TRANSFORMS | SUMMARIES:
            return call
        sample = self.sample_of(ast.unparse(call.args[0]))
        if name in SUMMARIES:
            return constant(np.asarray(call_with(SUMMARIES[name], call, sample)).tolist())
        learnt = call_with(TRANSFORMS[name].learn, call, sample)
        settings = [ast.keyword(key, constant(value)) for key, value in learnt.items()]
        return ast.Call(ast.Name(name), call.args[:1], settings)


def freeze(text: str, sample_of: Callable[[str], TrainingValues]) -> str:
    """Rewrite each transform with what it learns from the data, and each summary as a number."""
    return ast.unparse(_Freezer(sample_of).visit(parse.__wrapped__(text)))


def setting(node: ast.expr, name: str, default: Any) -> Any:
    """A frozen transform's named argument."""
    keywords = node.keywords if isinstance(node, ast.Call) else []
    return next((literal(key.value) for key in keywords if key.arg == name), default)
