"""Whether the maximum reads a flaw in a marker's model as selection.

Under the right model U- has mean zero, and the maximum and the guarded estimates agree.
bench/guard.py is the simulation that chose the two thresholds.
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from jointsurv.arrays import Floats
from jointsurv.data.census import Census
from jointsurv.design.layout import Layout
from jointsurv.estimation.estimate import EntryCheck
from jointsurv.estimation.refinement import Solution
from jointsurv.likelihood.entry import EntrySplit

LEVEL = 0.001
MATERIAL = 0.5  # In the maximum's standard errors.
# A direction in which U- has less than this share of the information moves nothing, and what is
# left of it may be quadrature error.
_LEAST_SHARE = 1e-3
# The test has no power over fewer clusters than this, so it then takes subjects as independent.
_ENOUGH_CLUSTERS = 200
_MOST_DISCOUNT = 0.3


def applies(layout: Layout, census: Census) -> bool:
    """Whether U- can be anything but zero."""
    selects = any(layout.differs(t) for cause in layout.causes for t in cause.predictor)
    return selects and census.delayed > 0 and layout.spec.entry.divides


def _test(maximum: Solution, exact: bool) -> tuple[float, int]:
    """The statistic of U- less its dependence on the estimates, and its degrees of freedom.

    That dependence takes a Hessian to find. If not `exact`, U- is regressed on U in its stead,
    which leaves the least variance that any could, and so overstates the statistic.
    """
    surface, sums, spread = maximum.surface, maximum.sums, maximum.spread
    assert sums is not None
    assert spread is not None
    split, unit = EntrySplit(surface.layout), surface.sample.unit
    chain, size = surface.jacobian(maximum.at), len(maximum.at)
    lift = block_diag(chain, chain[split.places]) / unit
    products = (
        spread.by_cluster if (spread.cluster_df or 0) > _ENOUGH_CLUSTERS else spread.by_subject
    )
    products = lift.T @ products @ lift
    if exact:
        found = surface.sums(maximum.parameters, ["hessian"], split=True)[0]
        slopes = -chain[split.places].T @ found.before_hessian @ chain @ maximum.inverse / unit
    else:
        inverse = np.linalg.pinv(products[:size, :size], 1e-13, hermitian=True)
        slopes = products[size:, :size] @ inverse
    variances, axes = np.linalg.eigh(maximum.inverse)
    residual = (axes * np.sqrt(variances)).T @ np.hstack([-slopes, np.eye(size)])
    shares, directions = np.linalg.eigh(residual @ products @ residual.T)
    total = np.concatenate([sums.gradient, sums.before_gradient]) @ lift
    kept = shares > _LEAST_SHARE
    along = (residual @ total @ directions)[kept]
    return float(np.sum(along**2 / shares[kept])), int(kept.sum())


def p_value(statistic: float, df: int) -> float:
    return float(chdtrc(df, statistic)) if df else 1.0


def may_reject(maximum: Solution) -> bool:
    """A screen that takes no further pass over the cohort.

    With few subjects for each parameter, regression fits some of the noise, and inflates every
    degree of freedom. This takes off less than the test itself would.
    """
    statistic, df = _test(maximum, exact=False)
    crowding = (len(maximum.at) + df) / maximum.surface.sample.subjects
    return p_value(max(statistic - df * min(4 * crowding, _MOST_DISCOUNT), 0), df) < LEVEL


def test(maximum: Solution) -> tuple[float, int]:
    """The robust chi-squared statistic that U- is zero, and its degrees of freedom."""
    return _test(maximum, exact=True)


def shifts(check: EntryCheck) -> Floats:
    """By parameter: the guarded estimate less the maximum, in the maximum's standard errors."""
    gaps = np.subtract(check.guarded.values, check.maximum.values)
    errors = np.array(check.maximum.std_errors)
    return np.asarray(np.divide(gaps, errors, out=np.zeros_like(gaps), where=errors > 0))


def is_material(layout: Layout, check: EntryCheck) -> bool:
    return bool(np.abs(shifts(check)[EntrySplit(layout).places]).max() > MATERIAL)
