"""Baseline hazards, each in a file of its own."""

from jointsurv.spec.baselines import gompertz, piecewise, pspline, spline, weibull
from jointsurv.spec.baselines.base import Baseline, Events

__all__ = ["BASELINES", "Baseline", "Events"]

BASELINES: dict[str, type[Baseline]] = {
    each.kind: each
    for each in (
        spline.Spline,
        pspline.PenalisedSpline,
        weibull.Weibull,
        gompertz.Gompertz,
        Baseline,
        piecewise.Piecewise,
    )
}
