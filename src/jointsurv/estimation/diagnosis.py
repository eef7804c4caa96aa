"""In words: why a fit did not converge, or what it left on a boundary."""

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.errors import listing
from jointsurv.estimation import far_origin
from jointsurv.estimation.optimiser import Ending, Outcome
from jointsurv.estimation.surface import Surface
from jointsurv.spec.blocks import Covariance


def _leading(changes: Floats) -> list[int]:
    order = np.argsort(-changes)
    return sorted(order[changes[order] >= 0.2 * changes.max()][:6].tolist())


def _within(places: list[int], where: slice) -> bool:
    return any(where.start <= place < where.stop for place in places)


def _advice(layout: Layout, places: list[int]) -> str:
    for marker in layout.markers:
        if not marker.family.is_continuous and _within(places, marker.coefficients):
            return (
                f"This is separation: these terms predict some values of '{marker.name}' "
                "perfectly. Remove or merge them."
            )
        if marker.family.is_continuous and _within(places, marker.own):
            return (
                f"The visits cannot tell the measurement error of '{marker.name}' from its random "
                "effects: subjects have too few values, or values that never change."
            )
    if _within(places, layout.random):
        fewer = "mass points" if layout.spec.n_mass_points else "random effects"
        return f"The data do not support this many {fewer}, or show separation by subject."
    if set(places) & set(layout.associations):
        return (
            "The events are too few, or the marker varies too little between subjects, to bound "
            "this association (separation). Simplify the hazard."
        )
    return (
        "This is separation: a group of subjects, or a stretch of time, has no events of that "
        "cause. Remove or merge these terms."
    )


def _symptom(layout: Layout, surface: Surface, outcome: Outcome) -> str | None:
    point = outcome.point
    shown = layout.parameters.shown
    if outcome.ending is Ending.SETTLED:
        if point.least_curvature > 100 * point.floor:
            return None
        places = _leading(surface.changes(point.at, point.axes[1][:, 0]))
        return f"The likelihood is flat in {shown(places)}. {_advice(layout, places)}"
    places = _leading(surface.changes(point.at, outcome.point.newton))
    if outcome.ending is Ending.DIVERGING:
        return f"There is no finite maximum in {shown(places)}. {_advice(layout, places)}"
    if outcome.ending is Ending.EXTREME:
        return f"{surface.extreme(point.at)} Still moving: {shown(places)}."
    if outcome.ending is Ending.OUT_OF_STEPS:
        return (
            f"The limit on steps (max_steps) was reached while {shown(places)} still moved. If "
            "more steps do not help, the data cannot bound them: simplify the model."
        )
    return f"No step leads on to a maximum in {shown(places)}. {_advice(layout, places)}"


def failure(layout: Layout, surface: Surface, outcome: Outcome) -> str | None:
    """None if the optimiser found a proper maximum."""
    symptom = _symptom(layout, surface, outcome)
    advice = far_origin.advice(layout)
    if symptom is None or advice in symptom or not far_origin.is_far(layout):
        return symptom
    return f"{symptom} The origin may be the cause. {advice}"


def boundary(layout: Layout, parameters: Floats, covariance: Floats) -> tuple[str, ...]:
    """A random effect is on the boundary when earlier ones leave it no variance of its own."""
    block = layout.distribution
    names = layout.random_names
    found = []
    if not isinstance(block, Covariance):
        return ()
    errors = block.triangle(np.sqrt(np.abs(np.diag(covariance)))[layout.random])
    is_zero = np.abs(block.triangle(parameters[layout.random])) <= 0.01 * errors
    for j in np.flatnonzero(np.diag(is_zero) & (np.diag(errors) > 0)):
        others = [names[k] for k in np.flatnonzero(~is_zero[j])]
        if not others:
            found.append(f"the variance of {names[j]} is zero")
        else:
            rest = "a combination of " * (len(others) > 1) + listing(others)
            found.append(f"{names[j]} has a correlation of 1 or -1 with {rest}")
    return tuple(found)
