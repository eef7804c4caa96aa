"""A formula's parts: its response or Surv(), terms, bar term, offsets and strata."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from jointsurv.errors import ModelError
from jointsurv.spec import arguments, expressions, limits, syntax, terms, translation
from jointsurv.spec.associations import ASSOCIATIONS, Association
from jointsurv.spec.syntax import Node

CATEGORICAL = ("C", "factor", "ordered", "relevel")


@dataclass(frozen=True)
class AssociationTerm:
    """Its marker, and what it takes from it. None is its random effects."""

    marker: str
    association: Association | None


@dataclass(frozen=True)
class Factor:
    """One operand of a term: an expression of columns, a categorical one, or a link."""

    label: str
    expression: str = ""
    coding: str | None = None  # The whole call of C(), factor() or the like.
    link: AssociationTerm | None = None
    strata: tuple["Factor", ...] = ()  # The arguments of strata().


Term = tuple[Factor, ...]  # The intercept has no factors.


@dataclass(frozen=True)
class RightSide:
    terms: tuple[Term, ...]
    random: tuple[Term, ...]
    group: str | None  # The column after the bar.
    offsets: tuple[str, ...]
    strata: tuple[Factor, ...]

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing but an intercept."""
        return not (any(self.terms) or self.random or self.offsets or self.strata)

    @property
    def links(self) -> list[AssociationTerm]:
        return [factor.link for term in self.terms for factor in term if factor.link]

    @property
    def factors(self) -> list[Factor]:
        """Those that are computed from columns, offsets aside."""
        every = (f for term in (*self.terms, *self.random, self.strata) for f in term)
        return [factor for factor in every if not factor.link]

    @property
    def expressions(self) -> list[str]:
        return [factor.expression for factor in self.factors]


def scale_name(marker: str) -> str:
    """The name of the predictor that `log_sigma=` gives a marker."""
    return f"log_sigma({marker})"


def sides(formula: str) -> tuple[str, str]:
    """The text on each side of the tilde."""
    if not isinstance(formula, str):
        raise ModelError(f"A formula must be text, not {formula!r}.")
    limits.require(len(formula), limits.FORMULA_CHARACTERS, "characters in a formula")
    tildes = list(syntax.outside_brackets(formula, "~"))
    if len(tildes) != 1:
        raise ModelError(f"The formula '{formula}' needs one ~ and balanced brackets.")
    return formula[: tildes[0]].strip(), formula[tildes[0] + 1 :].strip()


def response(formula: str) -> tuple[str, str, str | None]:
    """A marker's response, the column that names it by default, and any trials from cbind()."""
    left = sides(formula)[0]
    text = translation.expression(left or "1")
    trials = None
    match expressions.parse(text):
        case ast.Call(ast.Name("cbind"), [successes, failures], []):
            text = ast.unparse(successes)
            trials = ast.unparse(ast.BinOp(successes, ast.Add(), failures))
        case ast.Call(ast.Name("cbind")):
            raise ModelError(f"'{left}' must be cbind(successes, failures).")
    if not (columns := expressions.variables(text)):
        raise ModelError(f"The formula '{formula}' needs a response column before the ~.")
    if expressions.learns(text):
        raise ModelError(f"Compute the response '{left}' as a column first.")
    return text, columns[0], trials


def _label(node: Node) -> str:
    """A factor's name: spaced as formulaic would have it, or as written if only R could read it."""
    if node.kind in ("name", "quoted"):
        return node.value
    if node.kind == "{" and len(node.operands) == 1:
        node = node.operands[0]
    pieces = re.split("(`[^`]*`)", node.source)
    masked = "".join(f"_quoted{k}_" if k % 2 else piece for k, piece in enumerate(pieces))
    with suppress(ModelError):
        spaced = ast.unparse(expressions.parse(masked))
        spaced = re.sub(r"_quoted(\d+)_", lambda found: pieces[int(found[1])], spaced)
        if "^" not in masked and translation.expression(spaced) == translation.expression(node):
            return spaced
    return " ".join(node.source.split())


def _categorical(label: str, node: ast.expr) -> Factor:
    """A factor whose values are levels, from any calls of factor() or the like around them."""
    coding = ast.unparse(node) if expressions.function_name(node) in CATEGORICAL else "C()"
    while isinstance(node, ast.Call) and expressions.function_name(node) in CATEGORICAL:
        if not node.args:
            raise ModelError(f"'{label}' needs a column as its first argument.")
        node = node.args[0]
    if not expressions.variables(text := ast.unparse(node)) or expressions.has_basis(node):
        raise ModelError(f"C(), factor() and strata() take one column, not {text}.")
    return Factor(label, text, coding)


def _stratum(argument: Node) -> Factor:
    node = expressions.parse(translation.expression(argument))
    return _categorical(expressions.dotted_name(node) or _label(argument), node)


def _factor(node: Node) -> Factor:
    if node.kind in ("name", "quoted"):
        if node.source == ".":
            raise ModelError("A formula cannot use '.' for the other columns. Name each.")
        return Factor(node.value, expressions.column(node.value))
    if node.kind == "(" and node.operands[0].kind in ("|", "||"):
        raise ModelError(f"A bar term such as '{node.source}' can only be added to other terms.")
    if node.kind not in ("call", "(", "{"):
        raise ModelError(f"'{node.source}' is not a term. Put an expression of columns inside I().")
    text = translation.expression(node)
    label = _label(node)
    call = expressions.parse(text)
    function = expressions.function_name(call)
    if function in CATEGORICAL:
        return _categorical(label, call)
    if node.calls("strata"):
        if node.keywords or not node.operands:
            raise ModelError(f"'{label}' must name one or more columns, and nothing else.")
        return Factor(label, strata=tuple(map(_stratum, node.operands)))
    if isinstance(call, ast.Call) and call.args and function in ASSOCIATIONS:
        marker = expressions.dotted_name(call.args[0]) or ast.unparse(call.args[0])
        marker = scale_name(marker) if function == "log_sigma" else marker
        association = arguments.call_with(ASSOCIATIONS[function], call)
        return Factor(label, link=AssociationTerm(marker, association))
    return Factor(label, text)


def _is_bar(part: terms.Summand) -> bool:
    added, node = part
    return added and node.kind == "(" and node.operands[0].kind in ("|", "||")


def _bar_term(text: str, bars: list[Node]) -> tuple[list[Term], str | None]:
    """The random effects, and the column that groups them."""
    if not bars:
        return [], None
    effects, group = bars[0].operands
    if len(bars) > 1 or bars[0].kind == "||" or effects.kind == "|":
        raise ModelError(
            f"'{text}' must have one bar term, such as (1 + t | id). For uncorrelated random "
            'effects, pass covariance="diagonal".'
        )
    if not (column := group.kind in ("name", "quoted", "call", "(") and _column(group)):
        raise ModelError(
            f"After the bar comes one column, the subject id, not '{group.source}'. A condition "
            "with | goes inside I()."
        )
    random = terms.expand(terms.summands(effects), _factor)
    if any(factor.link or factor.strata for term in random for factor in term):
        raise ModelError("An association term or strata() cannot be a random effect.")
    return random, column


def _column(node: Node) -> str | None:
    return expressions.dotted_name(expressions.parse(translation.expression(node)))


def _offset(term: Term) -> str | None:
    """The argument of a term that is offset()."""
    if len(term) != 1 or not term[0].expression or term[0].coding:
        return None
    match expressions.parse(term[0].expression):
        case ast.Call(ast.Name("offset"), [argument], []):
            text = ast.unparse(argument)
            if expressions.variables(text) or isinstance(expressions.literal(argument), float):
                return text
            raise ModelError(f"The offset '{text}' is not a number.")
    return None


def _crossed_with_strata(term: Term) -> Term:
    """In a product, strata(g) is also the categorical factor g."""
    crossed = []
    for factor in term:
        if len(factor.strata) > 1:
            raise ModelError(f"To be crossed with a term, '{factor.label}' must name one column.")
        crossed.append(
            replace(factor.strata[0], label=factor.label, strata=factor.strata)
            if factor.strata
            else factor
        )
    return tuple(crossed)


def right_side(text: str) -> RightSide:
    """Parse what follows the tilde."""
    parts = terms.summands(syntax.read(text.strip() or "1"))
    random, group = _bar_term(text, [part[1].operands[0] for part in parts if _is_bar(part)])
    every = terms.expand([part for part in parts if not _is_bar(part)], _factor)
    if any(sum(bool(factor.link) for factor in term) > 1 for term in every):
        raise ModelError(f"'{text}' multiplies two association terms, which is not supported.")
    fixed, offsets = [], []
    for term in every:
        if offset := _offset(term):
            offsets.append(offset)
        elif not (len(term) == 1 and term[0].strata):
            fixed.append(_crossed_with_strata(term))
    strata = dict.fromkeys(each for term in every for factor in term for each in factor.strata)
    right = RightSide(tuple(fixed), tuple(random), group, tuple(offsets), tuple(strata))
    for factor in right.factors:
        if not expressions.variables(factor.expression):
            raise ModelError(f"The term '{factor.label}' reads no column.")
    return right


@dataclass(frozen=True)
class Surv:
    """The expressions in Surv()."""

    entry: str | None
    exit: str
    status: str

    @property
    def expressions(self) -> list[str]:
        return [text for text in (self.entry, self.exit, self.status) if text]


def outcome(text: str) -> Surv:
    """Parse an event formula's left side."""
    call = expressions.parse(translation.expression(text or "None"))
    given = {}
    if isinstance(call, ast.Call) and expressions.function_name(call) == "Surv":
        given = arguments.matched(call, ["time", "time2", "event", "type"])
    kind = given.pop("type", None)
    if "time" not in given or len(given) < 2:
        raise ModelError(
            "An event formula starts with Surv(entry, exit, status) or Surv(exit, status), "
            f"not '{text}'."
        )
    *entry, exit, status = given.values()
    if kind and expressions.literal(kind) not in ("counting" if entry else "right", "mstate"):
        raise ModelError(
            f"'{text}' has the wrong type=. Surv(exit, status) is 'right', and "
            "Surv(entry, exit, status) is 'counting'. Surv() states no other kind of censoring."
        )
    if expressions.function_name(status) == "factor":
        raise ModelError(
            f"In '{text}', leave out factor(): each value of the status is a cause already, but "
            "for the one that censored= names."
        )
    return Surv(ast.unparse(entry[0]) if entry else None, ast.unparse(exit), ast.unparse(status))
