"""A formula's text into a tree, by R's grammar. Python's `**`, `%`, `//`, `~` and `in` fit in."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from jointsurv.errors import ModelError
from jointsurv.spec import limits

_TOKEN = re.compile(
    r"""(?P<quoted>`[^`]*`)
    | (?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | (?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?(?![\w.]))
    | (?P<name>(?:[\w.]+:::?)?[\w.]+)
    | (?P<sign>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|\S)""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
# From the loosest to the tightest, as in R's ?Syntax.
_LEVELS = (
    ("|", "||"),
    ("&", "&&"),
    ("unary !",),
    COMPARISONS,
    ("+", "-"),
    ("*", "/", "//", "%"),
    ("%in%", "%%", "%/%"),
    (":",),
    ("unary -", "unary +", "unary ~"),
    ("^", "**"),
)
_BINDING = {operator: rank for rank, level in enumerate(_LEVELS, 1) for operator in level}
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Node:
    """`kind` is an operator, an opening bracket, "call", "name", "quoted", "number" or "text"."""

    kind: str
    source: str
    value: str = ""  # A name or a function's name, or a number or text as it was written.
    operands: tuple["Node", ...] = ()
    keywords: tuple[tuple[str, "Node"], ...] = ()

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.value in names


def outside_brackets(text: str, sign: str) -> Iterator[int]:
    """The places of a sign that no brackets or quotes enclose."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in _CLOSING) - (token[0] in _CLOSING.values())
        if token[0] == sign and depth == 0:
            yield token.start()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text))
        self.place = 0

    def peek(self, ahead: int = 0) -> str:
        place = self.place + ahead
        return self.tokens[place][0] if place < len(self.tokens) else ""

    def take(self, word: str) -> bool:
        found = self.peek() == word
        self.place += found
        return found

    def since(self, first: int) -> str:
        return self.text[self.tokens[first].start() : self.tokens[self.place - 1].end()]

    def unexpected(self) -> ModelError:
        word = self.peek()
        problem = f"'{word}' is out of place" if word else "it ends too soon"
        hints = {"=": "To compare, write ==.", "and": "Write &.", "or": "Write |."}
        hints[""] = "Check its brackets."
        hint = hints.get(word, "A column whose name is not a plain word goes in `backticks`.")
        return ModelError(f"Cannot read '{self.text}': {problem}. {hint}")

    def expression(self, depth: int, looser: int = 0) -> Node:
        """As much as is joined by operators that bind tighter than `looser`."""
        limits.require(depth, limits.NESTING, "nested brackets or operators in a formula")
        first = self.place
        left = self.operand(depth + 1)
        while (binding := _BINDING.get(operator := self.peek(), 0)) > looser:
            if operator in COMPARISONS and left.kind in COMPARISONS:
                raise ModelError(f"'{self.text}' chains two comparisons. Join them with &.")
            self.place += 1
            groups_to_the_right = operator in ("^", "**")
            right = self.expression(depth + 1, binding - groups_to_the_right)
            left = Node(operator, self.since(first), operands=(left, right))
        return left

    def operand(self, depth: int) -> Node:
        first = self.place
        word = self.peek()
        kind = self.tokens[first].lastgroup if word else "sign"
        if kind == "sign" and word not in _CLOSING and f"unary {word}" not in _BINDING:
            raise self.unexpected()
        self.place += 1
        if word in _CLOSING:
            items, keywords = self.arguments(_CLOSING[word], depth)
            if keywords:
                raise ModelError(f"Cannot read '{self.since(first)}'. To compare, write ==.")
            is_list = word == "(" and (len(items) != 1 or self.peek(-2) == ",")
            return Node("[" if is_list else word, self.since(first), operands=items)
        if kind == "sign":
            operand = self.expression(depth, _BINDING[f"unary {word}"])
            return Node(f"unary {word}", self.since(first), operands=(operand,))
        if kind == "name" and self.take("("):
            items, keywords = self.arguments(")", depth)
            function = re.sub(r"^(np\.|numpy\.|.*::)", "", word)
            return Node("call", self.since(first), function, items, keywords)
        return Node(str(kind), word, word[1:-1] if kind == "quoted" else word)

    def arguments(
        self, closing: str, depth: int
    ) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        items: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self.take(closing):
            name = self.peek()
            if self.peek(1) != "=":
                items.append(self.expression(depth))
            elif name in keywords:
                raise ModelError(f"'{self.text}' gives {name}= twice.")
            else:
                self.place += 2
                keywords[name] = self.expression(depth)
            if not self.take(",") and self.peek() != closing:
                raise self.unexpected()
        return tuple(items), tuple(keywords.items())


@lru_cache(maxsize=1024)
def read(text: str) -> Node:
    """The tree of one side of a formula, or of any other expression that a user wrote."""
    limits.require(len(text), limits.FORMULA_CHARACTERS, "characters in a formula")
    parser = _Parser(" ".join(text.splitlines()).strip())
    tree = parser.expression(0)
    if parser.peek():
        raise parser.unexpected()
    return tree


def unquoted(node: Node) -> str:
    """What a piece of quoted text says."""
    try:
        return str(ast.literal_eval(node.value))
    except (SyntaxError, ValueError):
        raise ModelError(f"Cannot read the text {node.value}.") from None
