"""A fitted model with more coefficients, which stand for a candidate's effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from jointsurv.design.encoding import Column
from jointsurv.design.layout import Layout
from jointsurv.design.predictor import Predictor
from jointsurv.design.regressors import Regressor
from jointsurv.errors import ModelError, listing
from jointsurv.spec import expressions
from jointsurv.spec.model import label

CANDIDATE = "the candidate"


@dataclass(frozen=True)
class Target:
    """Where a candidate enters: a log hazard, or a marker's level or slope."""

    part: str
    is_hazard: bool = False
    slope: bool = False

    @classmethod
    def chosen(cls, layout: Layout, cause: Any, marker: str | None, slope: bool) -> "Target":
        causes = [each.label for each in layout.processes]
        markers = [each.name for each in layout.markers]
        if cause is None and marker is None and len(causes) == 1:
            cause = causes[0]
        if marker is None and not slope and label(cause) in causes:
            return cls(label(cause), is_hazard=True)
        if cause is None and marker in markers:
            return cls(marker, slope=slope)
        others = f", or one marker= ({listing(markers)}) with or without slope=True"
        raise ModelError(f"Name one cause= ({listing(causes)}){others * bool(markers)}.")

    @property
    def name(self) -> tuple[str, str]:
        """Its coefficient's."""
        return self.part, f"{CANDIDATE}'s slope" if self.slope else CANDIDATE

    def predictor(self, layout: Layout) -> Predictor:
        if self.is_hazard:
            return next(cause.predictor for cause in layout.processes if cause.label == self.part)
        return next(marker.predictor for marker in layout.markers if marker.name == self.part)

    def allowances(self, layout: Layout) -> list["Target"]:
        """The candidate's other effects that its test allows for: a hazard's is of a direct one."""
        markers = layout.markers if self.is_hazard else []
        return [Target(marker.name, slope=slope) for marker in markers for slope in (False, True)]


def with_terms(layout: Layout, targets: Sequence[Target], *regressors: Regressor) -> Layout:
    """The layout with a column for the product of the regressors at each target."""
    time = Regressor(expressions.column(layout.spec.time))

    def extended(name: str, part: Any) -> Any:
        added = [
            Column(t.name[1], regressors + (time,) * t.slope) for t in targets if t.part == name
        ]
        return replace(part, columns=replace(part.columns, fixed=(*part.columns.fixed, *added)))

    known = layout.encoding
    markers = tuple(map(extended, [marker.name for marker in layout.markers], known.markers))
    causes = tuple(extended(cause.label, cause) for cause in known.processes)
    return Layout(layout.spec, replace(known, markers=markers, processes=causes))
