"""Parameter vectors that respect what is held and what the random effects' distribution allows."""

from collections.abc import Mapping

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params
from jointsurv.errors import ModelError
from jointsurv.estimation.chart import Chart
from jointsurv.spec.blocks import Covariance, MassPoints

Values = Mapping[int, float]  # Natural values, by place.


def held_values(layout: Layout, fixed: Params) -> dict[int, float]:
    """What the model states and what the user fixes."""
    held = layout.parameters.given | ({} if fixed is None else layout.parameters.read(fixed))
    block, first = layout.distribution, layout.random.start
    if isinstance(block, Covariance):  # An effect with no variance has no correlations.
        for k, effects in enumerate(zip(block.rows, block.columns, strict=True)):
            if any(held.get(first + effect) == 0 for effect in effects):
                held.setdefault(first + k, 0.0)
    return held


def _make_room(layout: Layout, natural: Floats, held: Values) -> None:
    """Move the distribution's free parameters to where its held ones are in range."""
    block, values = layout.distribution, natural[layout.random]
    free = ~np.isin(np.arange(len(natural)), list(held))[layout.random]
    if isinstance(block, MassPoints):
        shares, moves = block.split(values)[1], block.split(free)[1]
        if moves.any():
            shares[moves] *= (1 - shares[~moves].sum()) / shares[moves].sum()
    elif not block.allows(values):
        values[block.size :][free[block.size :]] = 0


def overlaid(
    layout: Layout, chart: Chart, parameters: Floats, given: Values, held: Values
) -> Floats:
    """The parameters with some natural values replaced, and every constraint met."""
    if not given and len(chart.places) == len(parameters):
        return parameters
    names, stated = layout.parameters, {**given, **held}
    natural = names.to_natural(parameters)
    natural[list(stated)] = list(stated.values())
    _make_room(layout, natural, held)
    parameters = chart.parameters(chart.coordinates(names.checked(natural)))
    reached = names.to_natural(parameters)
    if moved := [k for k, value in held.items() if not np.isclose(reached[k], value, atol=1e-6)]:
        raise ModelError(
            f"{names.shown(moved)} cannot be held: it follows from the other mass points. State "
            "points or probabilities through mass_points=."
        )
    return parameters


def in_order(layout: Layout, parameters: Floats, held: Values) -> Floats:
    """Mass points that are free to swap, sorted by their first coordinate."""
    block, where = layout.distribution, layout.random
    if not isinstance(block, MassPoints) or any(where.start <= k < where.stop for k in held):
        return parameters
    points, logits = block.split(parameters[where])
    order, parameters = np.argsort(points[:, 0]), parameters.copy()
    parameters[where] = np.append(points[order], logits[order])
    return parameters
