"""Shared frailties whose variance runs to zero.

With no variance, a frailty's coefficient in another hazard has no effect, so nothing moves it. A
climb can then stop at zero although, with another coefficient, some variance would fit better.
"""

from collections.abc import Collection

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.errors import listing
from jointsurv.estimation.start import Start
from jointsurv.spec.distributions import Normal

_VANISHED = 0.05  # A share of the standard deviation that a fit starts from.


def vanished(
    layout: Layout, start: Start, parameters: Floats, held: Collection[int]
) -> dict[int, int]:
    """The place of each free coefficient of such a frailty, and that of the random effect."""
    if not isinstance(layout.distribution, Normal):
        return {}
    spreads = np.linalg.norm(layout.random_matrices(parameters)[0], axis=1)
    is_gone = spreads < _VANISHED * np.linalg.norm(start.random_root, axis=1)
    free = set(layout.frailty_coefficients) - set(held)
    return {
        term.multiplier: effect
        for hazard in layout.hazards
        for term in hazard
        if term.multiplier in free
        and (effect := layout.effects[term.effect].random) is not None
        and is_gone[effect]
    }


def restarts(layout: Layout, start: Start, gone: dict[int, int]) -> list[dict[int, float]]:
    """Natural values that bring the frailties back, with coefficients of either sign."""
    spreads = np.linalg.norm(start.random_root, axis=1)
    restored = {layout.random.start + effect: float(spreads[effect]) for effect in gone.values()}
    return [restored | dict.fromkeys(gone, sign) for sign in (1.0, -1.0)]


def failure(layout: Layout, gone: dict[int, int]) -> str:
    names = listing(f"'{layout.random_names[effect]}'" for effect in dict.fromkeys(gone.values()))
    return (
        f"The standard deviation of the frailty {names} runs to zero: subjects' rates differ no "
        "more than chance and the other terms explain. That leaves no frailty to share, and "
        f"nothing from which to estimate {layout.parameters.shown(list(gone))}. Remove random() "
        "from that hazard."
    )
