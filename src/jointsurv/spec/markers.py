"""A marker's description, parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, families, formula, variability
from jointsurv.spec.families.binomial import Binomial


@dataclass(frozen=True)
class Marker:
    name: str
    response: str
    family: families.Family
    right: formula.RightSide
    whole: str  # Its name, before any split into parts.
    scale: variability.Scale | None = None

    @property
    def axis_name(self) -> str:
        """What its forecasts are of."""
        if self.family.is_part:
            return self.name
        response = expressions.dotted_name(expressions.parse(self.response)) or self.response
        return f"{response}, as a share of trials" if self.family.trials else response

    @property
    def measurements(self) -> list[str]:
        """The expressions of its response, and of any detection limits or trials."""
        family = self.family
        return [text for text in (self.response, family.lower, family.upper, family.trials) if text]

    @property
    def measurement_variables(self) -> list[str]:
        """The columns of those, which may have gaps."""
        return [name for text in self.measurements for name in expressions.variables(text)]


def markers_of(name: str | None, text: str, chosen: str | Mapping[str, str] | None) -> list[Marker]:
    """What one formula states, given the `family` argument: a marker, or each part of one."""
    response, column, trials = formula.response(text)
    name = name or column
    stated = chosen.get(name) if isinstance(chosen, Mapping) else chosen
    family = families.family(stated or ("binomial" if trials else "gaussian"))
    if trials:
        if not isinstance(family, Binomial) or family.trials:
            raise ModelError(
                f"cbind() gives the successes and failures of '{name}', so its family is "
                f"\"binomial\", not '{stated}'."
            )
        family = replace(family, trials=trials)
    right = formula.right_side(formula.sides(text)[1])
    parts = family.split().items()
    return [Marker(name + suffix, response, part, right, name) for suffix, part in parts]
