"""What a model with latent classes may say."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, formula, limits

if TYPE_CHECKING:
    from jointsurv.spec.model import Specification

LATENT = "latent"  # The class, as a factor in formulas.
MEMBERSHIP = "membership"  # The part of the parameters that gives the classes' odds.


def membership_formula(text: str | None) -> formula.RightSide:
    left, right = formula.sides("~ 1" if text is None else text)
    parsed = formula.right_side(right)
    if left or parsed.links or parsed.strata or parsed.group or parsed.offsets:
        raise ModelError(
            "membership takes covariates alone, as in '~ x + sex': no response, association term, "
            "strata(), offset() or bar term."
        )
    if () not in parsed.terms:
        raise ModelError("membership needs its intercept, which sets the classes' sizes.")
    return parsed


def is_latent(expression: str) -> bool:
    """Whether it is that name and nothing more."""
    return expressions.dotted_name(expressions.parse(expression)) == LATENT


def _reads(text: str, name: str = LATENT) -> bool:
    return name in expressions.variables(text)


def _check_uses(right: formula.RightSide) -> None:
    if any(_reads(factor.expression) for term in right.random for factor in term):
        raise ModelError(
            f"'{LATENT}' cannot be in a bar term: the classes share the random effects' "
            "covariance, and a subject is in only one of them."
        )
    computed = [text for text in right.expressions if not is_latent(text)]
    if any(map(_reads, [*computed, *right.offsets])):
        raise ModelError(
            f"A formula computes with '{LATENT}', whose numbers are only labels. Use it as a "
            f"factor, as in x * {LATENT}, and hold what a class lacks at 0 with fixed=."
        )


def check(spec: Specification, rights: list[formula.RightSide]) -> None:
    """Refuse classes that are misstated, or that nothing could identify."""
    if spec.classes is None:
        if spec.membership is not None:
            raise ModelError("membership= is for latent classes. Give their number as classes=.")
        return
    if type(spec.classes) is not int or spec.classes < 1:
        raise ModelError(f"classes must be a whole number, at least 1, not {spec.classes!r}.")
    limits.require(spec.classes, limits.CLASSES, "latent classes")
    if spec.mass_points is not None:
        raise ModelError(
            "Mass points are latent classes already, and the two could not be told apart. Leave "
            "classes= or mass_points= out."
        )
    measured = [text for marker in spec.parsed_markers for text in marker.measurements]
    data = [*measured, *spec.outcome.expressions]
    if any(map(_reads, data)) or LATENT in (spec.time, spec.id_column, spec.origin):
        raise ModelError(f"With classes=, '{LATENT}' is the class. Rename the column.")
    if MEMBERSHIP in [marker.name for marker in spec.parsed_markers]:
        raise ModelError(f"The marker name '{MEMBERSHIP}' is taken. Pass {{name: formula}}.")
    for name in (LATENT, spec.time):
        if any(_reads(text, name) for text in spec.membership_formula.expressions):
            raise ModelError(
                f"membership gives the chance of each class at the origin, so it cannot read "
                f"'{name}'."
            )
    for right in rights:
        _check_uses(right)
    if spec.classes > 1 and not any(is_latent(e) for right in rights for e in right.expressions):
        raise ModelError(
            f"Nothing tells the classes apart, as no formula has '{LATENT}'. Write what differs "
            f"between them, such as {spec.time} * {LATENT} for a marker or {LATENT} for a hazard."
        )
