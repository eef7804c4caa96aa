"""`log_sigma=`: a model for the log of a Gaussian marker's error standard deviation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jointsurv.errors import ModelError, listing
from jointsurv.spec import expressions, formula
from jointsurv.spec.families.gaussian import Gaussian, ScaledGaussian

if TYPE_CHECKING:
    from jointsurv.spec.markers import Marker

# Each is one more axis of a product rule, with about ten nodes.
MOST_RANDOM_SCALES = 3


@dataclass(frozen=True)
class Scale:
    marker: str
    right: formula.RightSide

    @property
    def name(self) -> str:
        """Its part among the parameters, and its term in a hazard."""
        return formula.scale_name(self.marker)


def _scale(marker: str, text: str) -> Scale:
    left, right = formula.sides(text)
    scale = Scale(marker, formula.right_side(right))
    if left:
        raise ModelError(f"The formula for {scale.name} has nothing before the ~, as in '~ x'.")
    if scale.right.links or scale.right.strata:
        raise ModelError(
            f"The formula for {scale.name} cannot hold association terms or strata(). Its random "
            "intercept may correlate with the marker's own random effects."
        )
    if any(scale.right.random):
        raise ModelError(
            f"{scale.name} can have a random intercept, (1 | {scale.right.group}), and no other "
            "random effect: the marker is integrated exactly only given one scale for each subject."
        )
    if not scale.right.terms and not scale.right.offsets:
        raise ModelError(f"The formula for {scale.name} needs an intercept or another fixed term.")
    return scale


def _scaled(marker: "Marker", text: str) -> "Marker":
    family = marker.family
    if type(family) is not Gaussian:
        raise ModelError(
            f"log_sigma= is for Gaussian markers, and '{marker.name}' is {family.name}. Name the "
            "markers that it is for, as {marker: formula}."
        )
    scale = _scale(marker.name, text)
    read = {name for each in scale.right.expressions for name in expressions.variables(each)}
    if read & set(expressions.variables(marker.response)[:1]):
        raise ModelError(
            f"{scale.name} cannot read the values of its own marker. To let the spread grow with "
            f"the level, give it (1 | id), which may correlate with the level, or take logarithms."
        )
    scaled = ScaledGaussian(lower=family.lower, upper=family.upper)
    return replace(marker, family=scaled, scale=scale)


def with_scales(markers: Sequence["Marker"], setting: Any) -> Sequence["Marker"]:
    """Given `{marker: formula}`, or one formula for every marker."""
    if setting is None:
        return markers
    if not (names := [marker.name for marker in markers]):
        raise ModelError("log_sigma= is for markers, and the model has none.")
    given = setting if isinstance(setting, Mapping) else dict.fromkeys(names, setting)
    for name in given.keys() - set(names):
        raise ModelError(f"'{name}' is not a marker. The markers are: {listing(names)}.")
    markers = [_scaled(m, given[m.name]) if m.name in given else m for m in markers]
    if (count := sum(bool(m.scale and m.scale.right.random) for m in markers)) > MOST_RANDOM_SCALES:
        raise ModelError(
            f"log_sigma= has {count} random intercepts, and the limit is {MOST_RANDOM_SCALES}, as "
            "each multiplies the time by about ten."
        )
    return markers


def unscaled(used: Sequence[str], markers: Sequence["Marker"]) -> list[str]:
    """What association terms name, with each marker's scale as the marker."""
    owners = {formula.scale_name(marker.name): marker for marker in markers}
    for name in used:
        if name in owners and not owners[name].scale:
            raise ModelError(
                f"{name} in a hazard needs a model of that standard deviation, such as "
                f"log_sigma={{'{owners[name].name}': '~ 1 + (1 | id)'}}."
            )
    return [owners[name].name if name in owners else name for name in used]
