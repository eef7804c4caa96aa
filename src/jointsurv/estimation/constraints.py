"""Parameter vectors that respect what is held and what the random effects' distribution allows."""

from collections.abc import Mapping

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.design.parameters import Params
from jointsurv.errors import ModelError
from jointsurv.estimation.parametrisation import Parametrisation

Values = Mapping[int, float]  # Natural values, by place.


def held_values(layout: Layout, fixed: Params) -> dict[int, float]:
    """What the model states and what the user fixes."""
    held = layout.parameters.given | ({} if fixed is None else layout.parameters.read(fixed))
    first = layout.random.start
    implied = layout.distribution.implied({k - first: value for k, value in held.items()})
    return {first + k: value for k, value in implied.items()} | held


def overlaid(
    layout: Layout,
    parametrisation: Parametrisation,
    parameters: Floats,
    given: Values,
    held: Values,
) -> Floats:
    """The parameters with some natural values replaced, and every constraint met."""
    if not given and len(parametrisation.places) == len(parameters):
        return parameters
    names, stated = layout.parameters, {**given, **held}
    natural = names.to_natural(parameters)
    natural[list(stated)] = list(stated.values())
    free = ~np.isin(np.arange(len(natural)), list(held))
    layout.distribution.make_room(natural[layout.random], free[layout.random])
    parameters = parametrisation.parameters(parametrisation.coordinates(names.checked(natural)))
    reached = names.to_natural(parameters)
    if moved := [k for k, value in held.items() if not np.isclose(reached[k], value, atol=1e-6)]:
        raise ModelError(
            f"{names.shown(moved)} cannot be held: it follows from the other mass points. State "
            "points or probabilities through mass_points=."
        )
    return parameters


def in_order(layout: Layout, parameters: Floats, held: Values) -> Floats:
    """With classes that are free to swap in their usual order."""
    where, parameters = layout.random, parameters.copy()
    if not any(where.start <= k < where.stop for k in held):
        parameters[where] = layout.distribution.in_order(parameters[where])
    return parameters
