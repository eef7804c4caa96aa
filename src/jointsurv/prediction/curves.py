"""A population's curves over time, and the differences that a setting makes to them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr

from jointsurv.arrays import Floats
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.inference import SCALES, Scale, critical_value
from jointsurv.prediction import populations, states
from jointsurv.prediction.populations import Population, Setting
from jointsurv.prediction.quantities import Kind

# On the logit scale, the band of a risk that nears 1 would reach down to 0.
_LOG_CUMULATIVE_HAZARD = Scale(
    lambda risk: np.log(-np.log1p(-risk)),
    lambda log: -np.expm1(-np.exp(log)),
    lambda risk: 1 / ((risk - 1) * np.log1p(-risk)),
    (0, 1),
)


@dataclass(frozen=True)
class Curves:
    """One kind of quantity, for one population at some times."""

    estimate: Estimate
    population: Population
    kind: Kind
    times: Floats
    start: float | None

    @property
    def _width(self) -> int:
        return self.kind.width * len(self.times)

    def values(self, setting: Setting) -> Floats:
        """Times by parts."""
        quantity = self.kind.at(self.estimate, self.times, self.start)
        return self.population.at(setting).mean(quantity, self._width)[..., 0]

    def slopes(self, setting: Setting) -> Floats:
        """Times by parts by directions."""
        quantity = self.kind.at(self.estimate, self.times, self.start)
        return populations.sensitivities(
            self.estimate, self.population, quantity, setting, self._width
        )

    def tidy(self, name: str, columns: dict[str, Floats]) -> pd.DataFrame:
        """A row for each time and part, whose column has the name."""
        parts = self.kind.parts(self.estimate)
        keys = {"time": self.times.repeat(len(parts)), name: parts * len(self.times)}
        return pd.DataFrame(keys | {k: v[:, : len(parts)].ravel() for k, v in columns.items()})


def _band(values: Floats, slopes: Floats, z: float, scale: Scale) -> dict[str, Floats]:
    """Symmetric on the scale. A value on the edge of its range has no width."""
    error = np.linalg.norm(slopes, axis=-1)
    with np.errstate(all="ignore"):
        reach = z * error * scale.slope(values)
        ends = [scale.back(scale.forward(values) + side * reach) for side in (-1, 1)]
    lower, upper = (np.where(np.isfinite(reach) & (reach > 0), end, values) for end in ends)
    return {"std_error": error, "lower": lower, "upper": upper}


def incidence(curves: Curves, setting: Setting, level: float | None) -> pd.DataFrame:
    z = None if level is None else critical_value(level, curves.estimate.cluster_df)
    found = curves.values(setting)
    columns: dict[str, Floats] = {
        "risk": found,
        "survival": np.broadcast_to(found[:, -1:], found.shape),
    }
    if z is not None:
        columns |= _band(found, curves.slopes(setting), z, _LOG_CUMULATIVE_HAZARD)
    return curves.tidy("cause", columns)


def futures(
    curves: Curves, measure: states.Measure, setting: Setting, level: float | None
) -> pd.DataFrame:
    """Shares in states, or mean numbers of recurrences."""
    z = None if level is None else critical_value(level, curves.estimate.cluster_df)
    part, value = states.COLUMNS[measure]
    columns = {value: curves.values(setting)}
    if z is not None:
        scale = SCALES["log" if measure == "recurrences" else "logit"]
        columns |= _band(columns[value], curves.slopes(setting), z, scale)
    return curves.tidy(part, columns)


def _within(low: float, high: float) -> Scale:
    """The scale on which a mean between two bounds is unbounded."""
    if not np.isfinite(low):
        return SCALES["identity"]
    unit = SCALES["logit" if np.isfinite(high) else "log"]
    size = high - low if np.isfinite(high) else 1
    return Scale(
        lambda mean: unit.forward((mean - low) / size),
        lambda free: low + size * unit.back(free),
        lambda mean: unit.slope((mean - low) / size) / size,
        (low, high),
    )


def trajectories(curves: Curves, setting: Setting, level: float) -> pd.DataFrame:
    z = critical_value(level, curves.estimate.cluster_df)
    means = curves.values(setting)
    slopes = curves.slopes(setting)
    bands = []
    for k, marker in enumerate(curves.estimate.layout.markers):
        own = marker.own_values(curves.estimate.parameters)
        with np.errstate(all="ignore"):
            bounds = marker.family.moments(np.array([-np.inf, np.inf]), own)[0]
        bands.append(_band(means[:, k], slopes[:, k], z, _within(*bounds)))
    columns: dict[str, Floats] = {
        name: np.column_stack([band[name] for band in bands]) for name in bands[0]
    }
    return curves.tidy("marker", {"mean": means, **columns})


def contrast(curves: Curves, first: Setting, second: Setting, level: float) -> pd.DataFrame:
    z = critical_value(level, curves.estimate.cluster_df)
    difference = curves.values(second) - curves.values(first)
    band = _band(difference, curves.slopes(second) - curves.slopes(first), z, SCALES["identity"])
    # A difference that the model fixes, such as at the start, is not tested.
    error = np.where(
        band["std_error"] > 1e-11 * (1 + np.abs(difference)), band["std_error"], np.nan
    )
    p_value = 2 * stdtr(curves.estimate.cluster_df or np.inf, -np.abs(difference) / error)
    return curves.tidy(
        "part", {"estimate": difference, **band, "p_value": np.asarray(p_value, float)}
    )
