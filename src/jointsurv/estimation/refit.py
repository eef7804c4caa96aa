"""A fit again, as it was first made, with something changed."""

from collections.abc import Mapping
from dataclasses import asdict, replace

from jointsurv.data.census import Census
from jointsurv.data.cohort import Cohort
from jointsurv.data.shards import Shards
from jointsurv.design.layout import Layout
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.fitting import FitOptions, estimate
from jointsurv.estimation.penalty import Penalty


def refit(
    fitted: Estimate,
    shards: Shards[Cohort],
    *,
    layout: Layout | None = None,
    census: Census | None = None,
    fixed: Mapping[tuple[str, str], float] | None = None,
    estimator: str | None = None,
    warm: bool = True,
) -> Estimate:
    """With the fit's own options, held parameters and estimator, unless others are given.

    Other subjects need their own `census`, and only then is any smoothness chosen anew. If `warm`,
    it starts from the estimates, and any parameters that only `layout` has start from zero.
    """
    layout, names = layout or fitted.layout, fitted.layout.parameters.names
    start = dict.fromkeys(layout.parameters.names, 0.0) | dict(
        zip(names, fitted.natural, strict=True)
    )
    options = FitOptions(
        **asdict(replace(fitted.settings, estimator=estimator or fitted.estimator)),
        se=fitted.se,
        weights=fitted.weights,
        fixed={names[place]: value for place, value in fitted.held.items()} | dict(fixed or {}),
        start=start if warm else None,
        progress=False,
        strengths=None if census else Penalty.of(fitted).strengths,
    )
    return estimate(layout, shards, census or fitted.census, options)
