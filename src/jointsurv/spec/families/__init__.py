"""Marker families, each in a file of its own."""

import ast
from typing import Any

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, translation
from jointsurv.spec.families import (
    beta,
    binomial,
    gaussian,
    lognormal,
    negative_binomial,
    ordinal,
    poisson,
    transformed,
    two_part,
)
from jointsurv.spec.families.base import Family

__all__ = ["FAMILIES", "Family", "family"]

FAMILIES: dict[str, type[Family]] = {
    each.name: each
    for each in (
        gaussian.Gaussian,
        lognormal.LogNormal,
        transformed.Transformed,
        beta.Beta,
        binomial.Binomial,
        poisson.Poisson,
        negative_binomial.NegativeBinomial,
        ordinal.Ordinal,
    )
}
# With one that only stands for others.
_NAMED = FAMILIES | {two_part.TwoPart.name: two_part.TwoPart}


def family(text: str) -> Family:
    """Parse a family's name, with any of its options, as in "gaussian(lower=0.1)"."""
    match expressions.parse(translation.expression(str(text))):
        case ast.Name(name) if name in _NAMED:
            return _NAMED[name]()
        case ast.Call(ast.Name(name), unnamed, keywords) if name in _NAMED:
            given: dict[str, Any] = {str(each.arg): ast.unparse(each.value) for each in keywords}
            options = _NAMED[name].options
            if not unnamed and given.keys() <= set(options):
                return _NAMED[name](**given)
            known = ", ".join(f"{option}=" for option in options) or "no options"
            raise ModelError(f"Unknown family '{text}': {name} takes {known}.")
    raise ModelError(
        f"Unknown family '{text}'. Choose from {', '.join(_NAMED)}, or give detection limits "
        'as in "gaussian(lower=0.1, upper=30)".'
    )
