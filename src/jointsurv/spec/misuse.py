"""Models that can be read, but would not do what they say.

These are refused when a model is fitted, not when it is made, so that any stored fit still opens.
"""

import ast
from collections.abc import Sequence

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, smoothness
from jointsurv.spec.baselines import BASELINES
from jointsurv.spec.formula import Factor
from jointsurv.spec.functions import LOGICAL
from jointsurv.spec.model import Specification


def _is_logical(node: ast.expr) -> bool:
    name = expressions.operation(node)
    if name in ("I", "positive", "trunc"):
        return _is_logical(expressions.operands(node)[0])
    return name in LOGICAL or name == "xor"


def check_status(spec: Specification) -> None:
    status = spec.outcome.status
    if _is_logical(expressions.parse(status)) and spec.censored_label != "0":
        raise ModelError(
            f"The status '{status}' is true for an event and false for censoring, so "
            f"censored={spec.censored!r} does not apply to it. Leave censored= out."
        )


def _check_arguments(spec: Specification, causes: Sequence[str]) -> None:
    if spec.censored_label in spec.named_causes:
        raise ModelError(f"'{spec.censored_label}' is the censoring label, so it is not a cause.")
    if spec.mass_points is not None and spec.covariance != "unstructured":
        raise ModelError("covariance= is for normal random effects. Leave it or mass_points= out.")
    if spec.family and not spec.parsed_markers:
        raise ModelError("family= is for markers, and the model has none.")
    baselines = [spec.baseline_of(cause) for cause in causes]
    has_use = any(knots is not None and BASELINES[kind].takes_knots for kind, knots in baselines)
    if any(knots is not None for _, knots in baselines) and not has_use:
        raise ModelError("knots= is given, but no cause has a baseline that takes knots.")


def _is_never_at_risk(spec: Specification, test: ast.expr) -> bool:
    """Whether it picks out the origin or entry, at which no event can fall."""
    sides = expressions.operands(test)
    others = [side for side in sides if expressions.dotted_name(side) != spec.time]
    if len(others) != 1 or isinstance(others[0], ast.List):
        return False
    if expressions.names(others[0]):
        return ast.unparse(others[0]) == spec.outcome.entry
    return bool(expressions.literal(others[0]) == spec.clock_origin)


def _check_between_visits(spec: Specification, factor: Factor, marker: str | None) -> None:
    """Refuse a factor that the hazard needs at all times, and that cannot be integrated."""
    time = spec.time
    why = f"The hazard needs the trajectory of '{marker}' between visits"
    why = why if marker else "The hazard is needed at all times"
    if factor.coding and smoothness.shape(factor.expression, time):
        raise ModelError(
            f"'{factor.label}' has a level for each value of '{time}', and none in between. {why}. "
            f"Write a curve, such as ns({time}, df=3) or, for lines that join at chosen times, "
            f"bs({time}, degree=1, knots=c(1, 2)); or steps, such as C(floor({time})) or "
            f"cut({time}, c(-Inf, 1, 2, Inf))."
        )
    for test in smoothness.instants(factor.expression, time):
        if not (marker and _is_never_at_risk(spec, test)):
            raise ModelError(
                f"'{ast.unparse(test)}' tests for single moments. {why}, so write a range, such "
                f"as {time} > 1 & {time} <= 2."
            )
    for jump in smoothness.doubtful_jumps(factor.expression, time):
        raise ModelError(
            f"The times at which '{ast.unparse(jump)}' steps cannot all be found, since it has "
            f"several curves in '{time}'. Write it with '{time}' once in each comparison, as in "
            f"{time} > a & {time} <= b."
        )


def check(spec: Specification, causes: Sequence[str]) -> None:
    """Raise ModelError if the model should not be fitted."""
    _check_arguments(spec, causes)
    for right in spec.hazards.values():
        for factor in (*right.factors, *(Factor(text, text) for text in right.offsets)):
            _check_between_visits(spec, factor, None)
    for marker in spec.followed_markers:
        for factor in marker.right.factors:
            _check_between_visits(spec, factor, marker.name)
