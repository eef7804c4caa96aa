"""How C(), factor(), ordered() and relevel() ask for a categorical factor to be coded."""

import ast
from dataclasses import dataclass, replace
from typing import Any

from formulaic.transforms import contrasts

from jointsurv.errors import ModelError
from jointsurv.spec import arguments, expressions
from jointsurv.spec.formula import CATEGORICAL
from jointsurv.spec.model import label

_CONTRASTS = {
    "treatment": contrasts.TreatmentContrasts,
    "sum": contrasts.SumContrasts,
    "helmert": contrasts.HelmertContrasts,
    "poly": contrasts.PolyContrasts,
    "diff": contrasts.DiffContrasts,
    "sas": contrasts.SASContrasts,
}


@dataclass(frozen=True)
class Coding:
    kind: str = "treatment"
    reference: str | None = None
    levels: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None  # What to call the levels.

    @property
    def contrasts(self) -> Any:
        """formulaic's object for them."""
        return _CONTRASTS[self.kind](*([] if self.reference is None else [self.reference]))


def _names(node: ast.expr) -> tuple[str, ...]:
    given = expressions.literal(node)
    if not isinstance(given, list) or len({*map(label, given)}) < len(given):
        raise ModelError(f"Levels and labels are lists with no repeats, not {ast.unparse(node)}.")
    return tuple(map(label, given))


def _with_contrasts(coding: Coding, node: ast.expr) -> Coding:
    name = expressions.function_name(node) or expressions.dotted_name(node) or ""
    kind = name.lower().removeprefix("contr.")
    if kind not in _CONTRASTS:
        raise ModelError(
            f"'{ast.unparse(node)}' is not understood. C() takes levels=[...], "
            f"contr.treatment(reference), or one of {', '.join(f'contr.{k}' for k in _CONTRASTS)}."
        )
    if expressions.function_name(node) and isinstance(node, ast.Call):
        node_of = arguments.matched(node, ["base", "reference"] * (kind == "treatment"))
        if len(node_of) > 1:
            raise ModelError(f"Give '{ast.unparse(node)}' one argument: the reference level.")
        for reference in node_of.values():
            coding = replace(coding, reference=label(expressions.literal(reference)))
    if coding.reference is not None and kind != "treatment":
        raise ModelError(f"{name} has no reference level. Order the levels with levels=.")
    return replace(coding, kind=kind)


def _relevelled(coding: Coding, call: ast.Call) -> Coding:
    reference = expressions.literal(arguments.matched(call, ["ref"], 1, skip=1)["ref"])
    if not isinstance(reference, str) or coding.kind != "treatment":
        raise ModelError(f"'{ast.unparse(call)}' needs an unordered factor, and a level in quotes.")
    return replace(coding, reference=reference)


def _coding(call: ast.expr) -> Coding:
    function = expressions.function_name(call)
    if not isinstance(call, ast.Call) or function not in CATEGORICAL or not call.args:
        return Coding()
    coding = _coding(call.args[0])
    if function == "relevel":
        return _relevelled(coding, call)
    # After the column, R's factor() takes the levels, and C() the contrasts.
    levels_first = any(isinstance(second, ast.List) for second in call.args[1:2])
    order = ["levels", "labels", "contrasts"] if levels_first else ["contrasts", "levels", "labels"]
    given = arguments.matched(call, [*order, "ordered"], skip=1)
    given = {name: node for name, node in given.items() if ast.unparse(node) != "None"}
    if "levels" in given:
        coding = replace(coding, levels=_names(given["levels"]))
    if "labels" in given:
        coding = replace(coding, labels=_names(given["labels"]))
    if function == "ordered" or ("ordered" in given and expressions.literal(given["ordered"])):
        coding = _with_contrasts(coding, ast.Name("contr.poly"))
    return _with_contrasts(coding, given["contrasts"]) if "contrasts" in given else coding


def coding_of(call: str | None) -> Coding:
    """That of a factor's call, or the default for None."""
    return _coding(expressions.parse(call or "C()"))
