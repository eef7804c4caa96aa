"""In words: why a fit did not converge, or what it left on a boundary."""

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.estimation import far_origin
from jointsurv.estimation.class_labels import class_specific
from jointsurv.estimation.optimiser import Ascent, Ending
from jointsurv.estimation.surface import Surface


def _leading(changes: Floats) -> list[int]:
    order = np.argsort(-changes)
    return sorted(order[changes[order] >= 0.2 * changes.max()][:6].tolist())


def _within(places: list[int], where: slice) -> bool:
    return any(where.start <= place < where.stop for place in places)


def _advice(layout: Layout, places: list[int]) -> str:
    if layout.membership and (
        class_specific(layout)[places].any() or np.isin(places, layout.membership.places).any()
    ):
        return (
            "The data cannot bound this difference between classes: one may have no events of a "
            "cause, or no one at some level of a covariate. Fit fewer classes, or let less differ."
        )
    for marker in layout.markers:
        if not marker.family.is_continuous and _within(places, marker.coefficients):
            return (
                f"This is separation: these terms predict some values of '{marker.name}' "
                "perfectly. Remove or merge them."
            )
        error = (
            layout.scales[marker.name].coefficients if marker.name in layout.scales else marker.own
        )
        if marker.family.is_continuous and _within(places, error):
            return (
                f"The visits cannot tell the measurement error of '{marker.name}' from its random "
                "effects: subjects have too few values, or values that never change."
            )
    if _within(places, layout.random):
        parts = layout.distribution.parts
        return f"The data do not support this many {parts}, or show separation by subject."
    if set(places) & set(layout.associations):
        return (
            "The events are too few, or the marker varies too little between subjects, to bound "
            "this association (separation). Simplify the hazard."
        )
    return (
        "This is separation: a group of subjects, or a stretch of time, has no events of that "
        "cause. Remove or merge these terms."
    )


def _symptom(layout: Layout, surface: Surface, ascent: Ascent) -> str | None:
    point = ascent.point
    shown = layout.parameters.shown
    if ascent.ending in (Ending.SETTLED, Ending.LEVEL):
        if point.curves_over(100 * point.floor):
            return None
        places = _leading(surface.changes(point.at, point.axes[1][:, 0]))
        return f"The likelihood is flat in {shown(places)}. {_advice(layout, places)}"
    places = _leading(surface.changes(point.at, ascent.point.newton))
    if ascent.ending is Ending.DIVERGING:
        return f"There is no finite maximum in {shown(places)}. {_advice(layout, places)}"
    if ascent.ending is Ending.EXTREME:
        return f"{surface.extreme(point.at)} Still moving: {shown(places)}."
    if ascent.ending is Ending.OUT_OF_STEPS:
        return (
            f"The limit on steps (max_steps) was reached while {shown(places)} still moved. If "
            "more steps do not help, the data cannot bound them: simplify the model."
        )
    return f"No step leads on to a maximum in {shown(places)}. {_advice(layout, places)}"


def failure(layout: Layout, surface: Surface, ascent: Ascent) -> str | None:
    """None if the optimiser found a proper maximum."""
    symptom = _symptom(layout, surface, ascent)
    advice = far_origin.advice(layout)
    if symptom is None or advice in symptom or not far_origin.is_far(layout):
        return symptom
    return f"{symptom} The origin may be the cause. {advice}"


def boundary(layout: Layout, parameters: Floats, covariance: Floats) -> tuple[str, ...]:
    errors = np.sqrt(np.abs(np.diag(covariance)))[layout.random]
    values = parameters[layout.random]
    return tuple(layout.distribution.boundary(values, errors, layout.random_names))
