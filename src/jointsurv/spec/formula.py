"""Formulas taken apart into terms. formulaic does the algebra; the rest of the syntax is here."""

import ast
import re
from dataclasses import dataclass
from math import prod

from formulaic import SimpleFormula
from formulaic.parser import DefaultFormulaParser

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, limits
from jointsurv.spec.associations import ASSOCIATIONS, Association


@dataclass(frozen=True)
class Link:
    """An association term's marker, and what it takes from it. None is its random effects."""

    marker: str
    association: Association | None


@dataclass(frozen=True)
class Factor:
    """One operand of a term: an expression of columns, a C() of one, or a link."""

    label: str
    expression: str = ""
    coding: str | None = None  # The whole C() call.
    link: Link | None = None


Term = tuple[Factor, ...]  # The intercept has no factors.


@dataclass(frozen=True)
class RightSide:
    terms: tuple[Term, ...]
    random: tuple[Term, ...]
    group: str | None  # The column after the bar.
    offsets: tuple[str, ...]
    strata: tuple[Factor, ...]

    @property
    def links(self) -> list[Link]:
        return [factor.link for term in self.terms for factor in term if factor.link]

    @property
    def expressions(self) -> list[str]:
        """What its terms compute from columns, offsets aside."""
        factors = (f for term in (*self.terms, *self.random, self.strata) for f in term)
        return [factor.expression for factor in factors if not factor.link]


def _masked(text: str) -> str:
    return expressions.QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text)


def _split(text: str, separator: str) -> list[str]:
    """Split where the separator is outside all brackets and quotes."""
    parts, depth, start = [], 0, 0
    for place, character in enumerate(_masked(text)):
        depth += (character in "([{") - (character in ")]}")
        if character == separator and depth == 0:
            parts.append(text[start:place])
            start = place + 1
    return [*parts, text[start:]]


def sides(formula: str) -> tuple[str, str]:
    """The text on each side of the tilde."""
    if not isinstance(formula, str):
        raise ModelError(f"A formula must be text, not {formula!r}.")
    limits.require(len(formula), limits.FORMULA_CHARACTERS, "characters in a formula")
    parts = _split(formula, "~")
    if len(parts) != 2:
        raise ModelError(f"The formula '{formula}' needs one ~ and balanced brackets.")
    return parts[0].strip(), parts[1].strip()


def response(formula: str) -> tuple[str, str]:
    """A marker formula's left side, and the column that the marker is named after by default."""
    left = sides(formula)[0]
    if not (columns := expressions.variables(left) if left else ()):
        raise ModelError(f"The formula '{formula}' needs a response column before the ~.")
    if expressions.learns(left):
        raise ModelError(f"Compute the response '{left}' as a column first.")
    return left, columns[0]


def _most_terms(text: str, depth: int = 0) -> int:
    """A bound on the terms that the text expands to, found without expanding it."""
    limits.require(depth, 50, "nested brackets in a formula")
    text = text.strip().replace("**", "^").replace("%in%", "/")
    for separator in "+-*/:^":
        parts = _split(text, separator)
        if len(parts) == 1:
            continue
        counts = [_most_terms(part, depth) for part in parts]
        limits.require(max(counts), limits.FORMULA_TERMS, "terms in a formula")
        if separator == "^":
            power = prod(int(digits[:3]) for digits in re.findall(r"\d+", " ".join(parts[1:])))
            limits.require(power, 10, "factors in a power of terms")
            return int(counts[0] ** power)
        if separator == "*":
            return prod(count + 1 for count in counts) - 1
        return prod(counts) if separator == ":" else sum(counts)
    return _most_terms(text[1:-1], depth + 1) if text.startswith(("(", "[")) else 1


def _grouping(node: ast.expr) -> str:
    """The argument of C() or strata()."""
    if not expressions.variables(text := ast.unparse(node)) or expressions.has_basis(node):
        raise ModelError(f"C() and strata() take one column, not {text}.")
    return text


def _factor(label: str, is_column: bool) -> Factor:
    if is_column:
        return Factor(label, expressions.column(label))
    node = expressions.parse(label)
    name = expressions.function_name(node)
    if isinstance(node, ast.Call) and node.args:
        if name in ASSOCIATIONS:
            marker = expressions.dotted_name(node.args[0]) or ast.unparse(node.args[0])
            return Factor(label, link=Link(marker, expressions.call_with(ASSOCIATIONS[name], node)))
        if name in ("C", "factor"):
            return Factor(label, _grouping(node.args[0]), coding=label)
    return Factor(label, ast.unparse(node))


def _terms(text: str) -> list[Term]:
    limits.require(_most_terms(text), limits.FORMULA_TERMS, "terms in a formula")
    try:
        parsed = DefaultFormulaParser(feature_flags=set()).get_terms(text)
        terms = SimpleFormula(parsed.root)
    except Exception as error:  # Bad syntax reaches many of Python's own errors in formulaic.
        reason = str(error).partition("\n")[0]
        if isinstance(error, SyntaxError):
            reason = f"{error.msg}. {expressions.NAMES_HINT}"
        raise ModelError(f"Cannot read the formula '{text}': {reason}") from None
    if any(f.eval_method.value == "literal" and f.expr != "1" for t in terms for f in t.factors):
        raise ModelError(f"'{text}' multiplies a term by a number. Write that inside I().")
    return [
        tuple(
            _factor(factor.expr, factor.eval_method.value == "lookup")
            for factor in term.factors
            if factor.eval_method.value != "literal"
        )
        for term in terms
    ]


def _take_bar(text: str) -> tuple[str, list[Term], str | None]:
    """The text without its bar term, then that term's effects and grouping column."""
    rest, bars = [], []
    for part in _split(text, "+"):
        term, *removed = (piece.strip() for piece in _split(part, "-"))
        inner = _split(term[1:-1], "|") if term[:1] + term[-1:] == "()" else []
        if len(inner) > 1:
            bars.append(inner)
            rest += ["-" + piece for piece in removed]
        else:
            rest.append(part)
    if not bars:
        return text, [], None
    if len(bars) > 1 or len(bars[0]) > 2:
        raise ModelError(
            f"'{text}' must have one bar term, such as (1 + t | id). For uncorrelated random "
            'effects, pass covariance="diagonal".'
        )
    effects, group = bars[0]
    match _terms(group):
        case [(), (Factor(expression=name),)] if name and (
            column := expressions.dotted_name(expressions.parse(name))
        ):
            return "+".join(rest), _terms(effects), column
    raise ModelError(f"After the bar comes one column, the subject id, not '{group.strip()}'.")


def right_side(text: str) -> RightSide:
    """Parse what follows the tilde."""
    text, random, group = _take_bar(text)
    terms, offsets, strata = [], [], []
    for term in _terms(text):
        node = (
            expressions.parse(term[0].expression) if len(term) == 1 and not term[0].link else None
        )
        match node:
            case ast.Call(ast.Name("offset"), [argument], []):
                offsets.append(ast.unparse(argument))
            case ast.Call(ast.Name("strata"), arguments, []):
                for argument in arguments:
                    source = _grouping(argument)
                    strata.append(Factor(expressions.dotted_name(argument) or source, source))
            case _:
                terms.append(term)
    if any(sum(bool(factor.link) for factor in term) > 1 for term in terms):
        raise ModelError(f"'{text}' multiplies two association terms, which is not supported.")
    if any(factor.link for term in random for factor in term):
        raise ModelError("An association term cannot be a random effect.")
    right = RightSide(tuple(terms), tuple(random), group, tuple(offsets), tuple(strata))
    for factor in right.expressions:
        if not expressions.variables(factor):
            raise ModelError(f"The term '{factor}' reads no column.")
    for offset in offsets:
        is_constant = not expressions.variables(offset)
        if is_constant and not isinstance(expressions.literal(expressions.parse(offset)), float):
            raise ModelError(f"The offset '{offset}' is not a number.")
    return right


@dataclass(frozen=True)
class Outcome:
    """The expressions in Surv()."""

    entry: str | None
    exit: str
    status: str

    @property
    def expressions(self) -> list[str]:
        return [text for text in (self.entry, self.exit, self.status) if text]


def outcome(text: str) -> Outcome:
    """Parse an event formula's left side."""
    match expressions.parse(text or "None"):
        case ast.Call(ast.Name("Surv"), [*entry, stop, status], []) if len(entry) < 2:
            start = ast.unparse(entry[0]) if entry else None
            return Outcome(start, ast.unparse(stop), ast.unparse(status))
    raise ModelError(
        "An event formula starts with Surv(entry, exit, status) or Surv(exit, status), "
        f"not '{text}'."
    )
