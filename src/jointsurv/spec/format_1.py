"""The formulas of a fit stored in format 1, rewritten to mean today what they meant then.

They had Python's precedence and formulaic's algebra, which drops some terms that are now refused.
"""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from keyword import iskeyword
from typing import Any

from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, formula, syntax, translation

_WORD = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])[^\W\d][\w.]*""")


def _as_python(found: re.Match[str]) -> str:
    word = found[0]
    if word[0] in "`'\"":
        return expressions.column(word[1:-1]) if word[0] == "`" else word
    is_python = all(part.isidentifier() and not iskeyword(part) for part in word.split("."))
    is_column = not is_python or word in (*translation.LITERALS, "NA", "pi")
    is_reserved = word in ("True", "False", "None", "in")
    return expressions.column(word) if is_column and not is_reserved else word


def _is_logic(node: ast.expr) -> bool:
    return expressions.operation(node) in ("BitAnd", "BitOr")


def _in_i(node: ast.expr, wanted: bool) -> ast.expr:
    return ast.Call(ast.Name("I"), [node], []) if wanted else node


class _Bracketed(ast.NodeTransformer):
    """Puts I() around each & or | inside a comparison, and around their constants."""

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        left, *rest = (_in_i(side, _is_logic(side)) for side in (node.left, *node.comparators))
        return ast.Compare(left, node.ops, rest)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        left, right = (
            _in_i(side, _is_logic(node) and isinstance(side, ast.Constant))
            for side in (node.left, node.right)
        )
        return ast.BinOp(left, node.op, right)


def _unless_same(old: str, new: str, read: Callable[[str], Any]) -> str:
    with suppress(ModelError):
        if read(old) == read(new):
            return old
    return new


def _expression(text: str) -> str:
    tree = expressions.parse.__wrapped__(_WORD.sub(_as_python, " ".join(text.splitlines())).strip())
    return _unless_same(text, ast.unparse(_Bracketed().visit(tree)), translation.expression)


def _split(text: str, sign: str) -> list[str]:
    places = [-1, *syntax.outside_brackets(text, sign), len(text)]
    return [text[before + 1 : after].strip() for before, after in pairwise(places)]


def _factor(factor: Any) -> str:
    if factor.eval_method.value == "lookup":
        return str(factor.expr) if factor.expr.isidentifier() else f"`{factor.expr}`"
    text = _expression(factor.expr)
    return text if syntax.read(text).kind == "call" else f"{{{text}}}"


def _sum(text: str) -> str:
    terms = SimpleFormula(DefaultFormulaParser(feature_flags=set()).get_terms(text).root)
    written = [
        ":".join(_factor(f) for f in term.factors if f.eval_method.value != "literal") or "1"
        for term in terms
    ]
    kept = [term for term in written if term != "strata()"]
    return " + ".join(kept if "1" in kept else ["0", *kept])


def _right_side(text: str) -> str:
    fixed, bar = [], ""
    for part in _split(text, "+"):
        term, *removed = _split(part, "-")
        inner = _split(term[1:-1], "|") if term[:1] + term[-1:] == "()" else []
        if len(inner) == 2:
            bar = f" + ({_sum(inner[0])} | {_sum(inner[1]).removeprefix('1 + ')})"
            fixed += ["-" + piece for piece in removed]
        else:
            fixed.append(part)
    return _unless_same(text, _sum("+".join(fixed)) + bar, formula.right_side)


def _formula(text: str) -> str:
    left, right = formula.sides(text)
    upgraded = (left and _expression(left), _right_side(right))
    return text if upgraded == (left, right) else " ~ ".join(upgraded)


def _each(given: Any, upgrade: Callable[[str], str]) -> Any:
    if isinstance(given, dict):
        return {key: _each(value, upgrade) for key, value in given.items()}
    if isinstance(given, list):
        return [_each(value, upgrade) for value in given]
    return given and upgrade(given)


def upgraded_model(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of JointModel. Text whose meaning has not changed is left as it was."""
    upgrades = {"markers": _formula, "event": _formula, "family": _expression}
    try:
        return arguments | {name: _each(arguments[name], how) for name, how in upgrades.items()}
    except (FormulaicError, SyntaxError) as error:
        raise ModelError(str(error).partition("\n")[0]) from None
