"""Marker families, each in a file of its own."""

import ast
from typing import Any

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, translation
from jointsurv.spec.families import binomial, gaussian, negative_binomial, ordinal, poisson
from jointsurv.spec.families.base import Family

__all__ = ["FAMILIES", "Family", "family"]

FAMILIES: dict[str, type[Family]] = {
    each.name: each
    for each in (
        gaussian.Gaussian,
        binomial.Binomial,
        poisson.Poisson,
        negative_binomial.NegativeBinomial,
        ordinal.Ordinal,
    )
}


def family(text: str) -> Family:
    """Parse a family's name, with any of its options, as in "gaussian(lower=0.1)"."""
    match expressions.parse(translation.expression(str(text))):
        case ast.Name(name) if name in FAMILIES:
            return FAMILIES[name]()
        case ast.Call(ast.Name(name), [], keywords) if name in FAMILIES:
            given: dict[str, Any] = {str(each.arg): ast.unparse(each.value) for each in keywords}
            if given.keys() <= set(FAMILIES[name].options):
                return FAMILIES[name](**given)
    raise ModelError(
        f"Unknown family '{text}'. Choose from {', '.join(FAMILIES)}, or give detection limits "
        'as in "gaussian(lower=0.1, upper=30)".'
    )
