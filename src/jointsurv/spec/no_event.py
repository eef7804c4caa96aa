"""`event=None`: the markers' mixed model alone."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from jointsurv.errors import ModelError
from jointsurv.spec import expressions, formula

if TYPE_CHECKING:
    from jointsurv.spec.model import Specification

_OF_EVENTS = (
    "baseline",
    "knots",
    "entry_handling",
    "censored",
    "recurrent",
    "informative_visits",
    "clock",
    "interval_censored",
)


def outcome(time: str) -> formula.Surv:
    """Each subject is followed from the origin to their last visit, and nothing happens."""
    return formula.Surv(None, expressions.column(time), "0")


def defaults(spec: "Specification") -> dict[str, Any]:
    """Of the arguments that only events need."""
    return {field.name: field.default for field in fields(spec) if field.name in _OF_EVENTS}


def check(spec: "Specification") -> None:
    if spec.has_events:
        return
    if not spec.markers:
        raise ModelError("A model needs markers, an event, or both.")
    for name, default in defaults(spec).items():
        if getattr(spec, name) != default:
            raise ModelError(f"{name}= needs an event formula, and this model has event=None.")


def without_events(spec: "Specification") -> dict[str, Any]:
    """The changes that go with taking a model's events away."""
    if spec.entry.restarts:
        raise ModelError(
            'With entry_handling="reset" the markers are on the time since entry, which a model '
            "with no event cannot know. Put that time in a column, and name it as time=."
        )
    return defaults(spec)


def require_events(spec: "Specification", purpose: str) -> None:
    if not spec.has_events:
        raise ModelError(
            f"This model has markers and no event, so it has no hazard for {purpose}. Fit "
            "model.replace(event=...), with this fit as start=."
        )
