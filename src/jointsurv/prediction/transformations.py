"""A marker's estimated transformation, with its band."""

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats, jacobian
from jointsurv.design.marker import MarkerModel
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import critical_value
from jointsurv.spec.families.transformed import Transformed

_POINTS = 121


def transformed(estimate: Estimate) -> list[MarkerModel]:
    return [each for each in estimate.layout.markers if isinstance(each.family, Transformed)]


def curve(
    estimate: Estimate, marker: MarkerModel, values: Floats | None, level: float
) -> pd.DataFrame:
    """By default, from the lowest score to the highest."""
    family = marker.family
    assert isinstance(family, Transformed)
    scores = np.linspace(*family.ends, _POINTS) if values is None else values
    own = estimate.parameters[marker.own]
    latent = family.latent(scores, own)
    slopes = jacobian(lambda each: family.latent(scores, each).T, own)
    variance = ((slopes @ estimate.covariance[marker.own, marker.own]) * slopes).sum(axis=1)
    error = np.sqrt(np.abs(variance))
    reach = critical_value(level, estimate.cluster_df) * error
    band = {"std_error": error, "lower": latent - reach, "upper": latent + reach}
    return pd.DataFrame({"marker": marker.name, "value": scores, "latent": latent} | band)
