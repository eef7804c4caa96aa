"""Kinds of process, each in a file of its own."""

from jointsurv.design.processes import cause, recurrence, transition
from jointsurv.design.processes.base import Exposure
from jointsurv.spec.model import Specification

__all__ = ["Exposure", "exposure_of"]

# A process is of the first kind that claims it.
KINDS: list[type[Exposure]] = [
    recurrence.WhileFollowed,
    transition.InState,
    cause.UntilFirstEvent,
]


def exposure_of(spec: Specification, label: str) -> Exposure:
    return next(found for kind in KINDS if (found := kind.of(spec, label)) is not None)
