"""A smooth log hazard whose smoothness the data choose. estimation/penalty.py does that."""

from typing import Self

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.spec.baselines.base import Events
from jointsurv.spec.baselines.spline import Spline
from jointsurv.spec.transforms import natural_spline

_PLACES = np.linspace(0.01, 0.99, 10)
_FEWEST_EVENTS = 8
# How far knots are drawn from quantiles toward even spacing, which keeps any two apart.
_EVENNESS = 0.25


class PenalisedSpline(Spline):
    """The spline, with more knots than it needs and a penalty on its squared second derivative."""

    kind = "pspline"

    @classmethod
    def placed(cls, knots: tuple[float, ...] | None, events: Events) -> Self:
        if knots is not None or events.count < _FEWEST_EVENTS:
            return super().placed(knots, events)
        found = events.shared_quantiles(_PLACES)
        found += _EVENNESS * (np.linspace(found[0], found[-1], len(found)) - found)
        return cls(tuple(found.tolist()) if found[0] < found[-1] else ())

    @property
    def roughness(self) -> Floats:
        """Time is in units of the distance between the outer knots."""
        if len(self.knots) < 3:
            return super().roughness
        knots = np.array(self.knots) / np.ptp(self.knots)
        bends = natural_spline(tuple(knots))(knots[1:-1], 2)
        bends[:, 0] = 0  # The first parameter moves every knot's value alike.
        # The second derivative is linear between knots, and zero at the outer two.
        widths = np.diff(knots)
        products = np.diag(widths[:-1] + widths[1:]) / 3 + np.diag(widths[1:-1], -1) / 6
        return np.asarray(np.linalg.cholesky(products).T @ bends)
