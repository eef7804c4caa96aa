"""A fitted model with more coefficients, which stand for a candidate's effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jointsurv.data.cohort import Cohort
from jointsurv.design.encoding import Column, Columns, MarkerEncoding
from jointsurv.design.layout import Layout
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Points
from jointsurv.design.process import Process
from jointsurv.design.regressors import Regressor
from jointsurv.design.scale import ScaleModel
from jointsurv.errors import ModelError, listing
from jointsurv.spec import expressions
from jointsurv.spec.latent import MEMBERSHIP
from jointsurv.spec.model import label
from jointsurv.spec.no_event import require_events

CANDIDATE = "the candidate"
_TERMS = {False: CANDIDATE, True: f"{CANDIDATE}'s slope"}


@dataclass(frozen=True)
class Target:
    """Where a candidate enters: a hazard, a trajectory's level or slope, or a class's odds."""

    part: str
    is_hazard: bool = False
    slope: bool = False
    of_class: int | None = None

    @classmethod
    def chosen(cls, layout: Layout, cause: Any, marker: str | None, slope: bool) -> "Target":
        causes = [each.label for each in layout.processes]
        markers = list(_trajectories(layout))
        if cause is None and marker is None and len(causes) == 1:
            cause = causes[0]
        if marker is None and not slope and label(cause) in causes:
            return cls(label(cause), is_hazard=True)
        if cause is None and marker in markers:
            return cls(marker, slope=slope)
        others = f", or one marker= ({listing(markers)}) with or without slope=True"
        if marker is None:
            require_events(layout.spec, "a test of a cause")
        raise ModelError(f"Name one cause= ({listing(causes)}){others * bool(markers)}.")

    @property
    def name(self) -> tuple[str, str]:
        """Its coefficient's."""
        term = _TERMS[self.slope]
        return self.part, term if self.of_class is None else f"{term}[{self.of_class}]"

    def model(self, layout: Layout) -> MarkerModel | ScaleModel | Process:
        if self.is_hazard:
            return next(process for process in layout.processes if process.label == self.part)
        return _trajectories(layout)[self.part]

    def allowances(self, layout: Layout, cohort: Cohort) -> list["Target"]:
        """The candidate's other effects that its test allows for: a hazard's is of a direct one."""
        if not self.is_hazard:
            return []
        found = [Target(marker.name) for marker in layout.markers]
        found += [Target(t.part, slope=True) for t in found if _has_slope(cohort, t.part)]
        found += [Target(scale.name) for scale in layout.scales.values()]
        if layout.membership:
            found += [Target(MEMBERSHIP, of_class=g) for g in range(1, layout.n_classes)]
        if _are_entangled(layout):
            others = [each.label for each in layout.processes if each.label != self.part]
            found += [Target(other, is_hazard=True) for other in others]
        return found


def _trajectories(layout: Layout) -> dict[str, MarkerModel | ScaleModel]:
    """The markers, and the models of their log sigmas, by name."""
    markers: dict[str, MarkerModel | ScaleModel] = {each.name: each for each in layout.markers}
    return markers | {scale.name: scale for scale in layout.scales.values()}


def _has_slope(cohort: Cohort, marker: str) -> bool:
    """Whether the marker was measured at more than one time."""
    return bool(np.ptp(Points.of_visits(cohort, marker).time) > 0)


def _are_entangled(layout: Layout) -> bool:
    """Whether one hazard's events bear on another's, other than as a first event's on a marker."""
    has_frailty = any(each.columns.random for each in layout.encoding.processes)
    has_histories = len(layout.causes) < len(layout.processes)
    return has_frailty or has_histories or bool(layout.membership)


def with_terms(layout: Layout, targets: Sequence[Target], *regressors: Regressor) -> Layout:
    """The layout with a column for the product of the regressors at each target."""
    time = Regressor(expressions.column(layout.spec.time))

    def extended(columns: Columns, part: str) -> Columns:
        slopes = dict.fromkeys(target.slope for target in targets if target.part == part)
        added = [Column(_TERMS[slope], regressors + (time,) * slope) for slope in slopes]
        return replace(columns, fixed=(*columns.fixed, *added))

    def extended_marker(marker: MarkerModel, own: MarkerEncoding) -> MarkerEncoding:
        log_sigma = own.log_sigma and extended(own.log_sigma, layout.scales[marker.name].name)
        return replace(own, columns=extended(own.columns, marker.name), log_sigma=log_sigma)

    known = layout.encoding
    markers = tuple(map(extended_marker, layout.markers, known.markers))
    processes = tuple(
        replace(own, columns=extended(own.columns, own.label)) for own in known.processes
    )
    membership = known.membership and extended(known.membership, MEMBERSHIP)
    larger = replace(known, markers=markers, processes=processes, membership=membership)
    return Layout(layout.spec, larger)
