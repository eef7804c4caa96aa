"""Parameter values so extreme that a fit which reaches them is running off to infinity.

Stopping there saves many steps whose grids grow ever larger.
"""

from dataclasses import dataclass

import numpy as np

from jointsurv.arrays import Floats
from jointsurv.design.layout import Layout
from jointsurv.design.predictor import Predictor

# Standard deviations of a predictor over the random effects, on its log or logit scale.
LARGEST_HAZARD_SPREAD = 12
LARGEST_MARKER_SPREAD = 25
_LEAST_SHAPE = 0.02


@dataclass(frozen=True)
class Spread:
    """How much a predictor varies with the random effects, in root mean square over the data."""

    predictor: Predictor
    means: Floats  # The mean cross-products of its terms' columns.
    limit: float
    message: str

    def is_extreme(self, parameters: Floats, effect_covariance: Floats) -> bool:
        effects = [term.effect for term in self.predictor]
        weights = np.append(parameters, 1)[[term.multiplier for term in self.predictor]]
        variance = weights @ (self.means * effect_covariance[np.ix_(effects, effects)]) @ weights
        return bool(variance > self.limit**2)


def extreme(layout: Layout, spreads: list[Spread], parameters: Floats) -> str | None:
    """What has run off, in words."""
    for cause in layout.causes:
        shapes = [cause.baseline.exponent(parameters[where]) for where in cause.baselines]
        if any(shape is not None and shape < _LEAST_SHAPE for shape in shapes):
            return (
                f"The Weibull shape of the cause '{cause.label}' runs to zero: its hazard falls "
                "faster than a Weibull one can from this origin. Use another baseline."
            )
    if layout.spec.n_mass_points:  # They need no grid.
        return None
    loadings = np.pad(layout.effect_matrices(parameters)[0, :, 1:], [(0, 1), (0, 0)])
    covariance = loadings @ loadings.T
    return next((s.message for s in spreads if s.is_extreme(parameters, covariance)), None)
