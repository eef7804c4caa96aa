"""Where subjects' markers are heading."""

import numpy as np
from scipy.special import ndtri

from jointsurv.arrays import Floats, Ints, batches
from jointsurv.data.cohort import Cohort
from jointsurv.design.marker import MarkerModel
from jointsurv.design.points import Points
from jointsurv.estimation.estimate import Estimate
from jointsurv.prediction import scaled_forecasts
from jointsurv.prediction.marginals import NODES_A_POINT, SPACING, Marginals, crossing, marginals
from jointsurv.prediction.posterior import Factors, by_shard, class_moments, factors
from jointsurv.prediction.scales import Copies, in_parts
from jointsurv.prediction.skewness import is_slight, skewness
from jointsurv.spec import expressions
from jointsurv.spec.families import Family
from jointsurv.spec.families.gaussian import Gaussian

COLUMNS = ("mean", "lower", "upper", "observed_lower", "observed_upper", "link_mean", "link_sd")
_MOST_HALVINGS = 6


def _halvings(family: Family, own: Floats, found: Marginals, eta: Floats) -> Floats:
    """How much finer a rule must be to follow a measurement's distribution as it moves near eta."""
    sd = found.sds.max(axis=0)
    mean, variance = family.moments(eta, own)
    moved = np.abs(family.moments(eta + SPACING * sd, own)[0] - mean)
    ratio = np.nan_to_num(moved / np.sqrt(variance), nan=0)
    return np.asarray(np.ceil(np.log2(np.clip(ratio, 0.5, 2**_MOST_HALVINGS))))


def _on_rule(family: Family, own: Floats, eta: Floats, masses: Floats, chance: float) -> Floats:
    # Where the predictor is this rare it moves no chance, and a count's mean may overflow.
    masses = np.where(masses > 1e-9, masses, 0)
    used = masses.any(axis=0)
    eta, masses = eta[:, used], masses[:, used]
    means, variances = family.moments(eta, own)
    mean = (masses * means).sum(axis=1)
    sd = np.sqrt((masses * (variances + (means - mean[:, None]) ** 2)).sum(axis=1))

    def excess(y: Floats, rows: Ints) -> Floats:
        below = masses[rows] * family.cdf(y[:, None], eta[rows], own)
        return np.asarray(below.sum(axis=1) - chance)

    def between(low: float, high: float, rows: Ints) -> Floats:
        step = float(family.is_discrete)
        ends = (mean + low * sd - step, mean + high * sd + step)
        return crossing(excess, ends[0][rows], ends[1][rows], rows, 0.4 * step)

    found = np.full(len(eta), np.nan)
    if family.ends:
        lowest, highest = family.ends
        everyone = np.arange(len(eta))
        found[excess(np.array([lowest]), everyone) >= 0] = lowest
        found[excess(np.nextafter([highest], lowest), everyone) <= 0] = highest
    # First near where a normal distribution has it, and then within Cantelli's bounds.
    z = float(ndtri(chance))
    for low, high in ((z - 0.05, z + 0.05), (-(chance**-0.5), (1 - chance) ** -0.5)):
        if len(missed := np.flatnonzero(np.isnan(found))):
            found[missed] = between(low, high, missed)
    return np.round(found) + 0.0 if family.is_discrete else found


def _observed(family: Family, own: Floats, found: Marginals, chance: float, eta: Floats) -> Floats:
    """A quantile of a new measurement. `eta` is the same quantile of the predictor."""
    quantiles = np.empty(len(eta))
    halvings = _halvings(family, own, found, eta).astype(int)
    for count in np.unique(halvings).tolist():
        alike = np.flatnonzero(halvings == count)
        for part in batches(len(alike), int(NODES_A_POINT * 2.0**count)):
            rule = found.of(alike[part]).rule(count)
            quantiles[alike[part]] = _on_rule(family, own, *rule, chance)
    return quantiles


def _observed_shares(
    family: Family, own: Floats, found: Marginals, trials: Floats, chance: float, eta: Floats
) -> Floats:
    """The same, as a share of each point's trials. Other families have one trial."""
    shares = np.empty(len(eta))
    for count in np.unique(trials):
        alike = np.flatnonzero(trials == count)
        counts = _observed(family.out_of(count), own, found.of(alike), chance, eta[alike])
        shares[alike] = counts / count
    return shares


def _limit(
    text: str | None, by_visit: Floats | None, points: Points, none: float
) -> Floats | float:
    """A detection limit or trials: the formula's number, or else each subject's latest."""
    if text and not expressions.variables(text):
        return float(expressions.literal(expressions.parse(text)))
    if by_visit is None:
        return none
    latest = np.full(len(points.cohort), none)
    given = ~np.isnan(by_visit)
    latest[points.cohort.visits.subject[given]] = by_visit[given]
    return latest[points.subject]


def _from_densities(
    estimate: Estimate, marker: MarkerModel, found: Marginals, points: Points, chances: Floats
) -> Floats:
    """Points by COLUMNS, before any detection limit."""
    family = marker.family
    own = marker.own_values(estimate.parameters)
    centre = (found.shares * found.centres).sum(axis=0)
    sd = np.sqrt((found.shares * (found.sds**2 + (found.centres - centre) ** 2)).sum(axis=0))
    mean = found.mean(family, own)
    ends = {chance: found.quantile(chance) for chance in chances}
    band = [family.moments(eta, own)[0] for eta in ends.values()]
    points.refuse(~np.isfinite(mean + band[1]), f"The forecast of '{marker.name}' overflows")
    latest = _limit(family.trials, points.cohort.visits.trials.get(marker.name), points, 1)
    trials = np.broadcast_to(latest, len(points))
    observed = [_observed_shares(family, own, found, trials, *end) for end in ends.items()]
    return np.column_stack([mean, *band, *observed, centre, sd])


def _from_cumulants(
    estimate: Estimate, marker: MarkerModel, given: Factors, points: Points, chances: Floats
) -> Floats:
    """The same for normal errors, by Cornish and Fisher's expansion. NaN where that is inexact."""
    (centre,), (variance,) = class_moments(estimate, given, marker.trajectory, points)
    skew = skewness(estimate, given, marker.trajectory, points)
    z = ndtri(chances)[:, None]
    skew[~is_slight(skew, chances)] = np.nan
    noise = marker.family.moments(centre, marker.own_values(estimate.parameters))[1]
    band, observed = (
        centre + z * np.sqrt(total) + skew * variance**1.5 / total * (z**2 - 1) / 6
        for total in (variance, variance + noise)
    )
    return np.column_stack([centre, *band, *observed, centre, np.sqrt(variance)])


def _unlimited(
    estimate: Estimate, marker: MarkerModel, given: Factors, points: Points, chances: Floats
) -> Floats:
    family = marker.family
    table = np.full((len(points), len(COLUMNS)), np.nan)
    if family.is_normal and not (family.lower or family.upper) and len(given.shares) == 1:
        table = _from_cumulants(estimate, marker, given, points, chances)
    left = np.flatnonzero(np.isnan(table).any(axis=1))
    for part in filter(len, batches(len(left), NODES_A_POINT)):
        some = points.of(left[part])
        found = marginals(estimate, given, marker.trajectory, some)
        table[left[part]] = _from_densities(estimate, marker, found, some, chances)
    return table


def _over_copies(
    estimate: Estimate, marker: MarkerModel, copies: Copies, points: Points, chances: Floats
) -> Floats:
    """The same, where any marker has a model of its log sigma."""
    if isinstance(marker.family, Gaussian):
        return scaled_forecasts.gaussian(estimate, copies, marker, points, chances)
    tables = []
    for some in map(points.of, batches(len(points), copies.most * NODES_A_POINT)):
        found = scaled_forecasts.mixed(estimate, copies, marker, some)
        tables.append(_from_densities(estimate, marker, found, some, chances))
    return np.vstack(tables)


def _forecast(
    estimate: Estimate, marker: MarkerModel, given: Factors | Copies, points: Points, level: float
) -> Floats:
    """Points by COLUMNS."""
    family = marker.family
    chances = np.array([1 - level, 1 + level]) / 2
    if isinstance(given, Copies):
        table = _over_copies(estimate, marker, given, points, chances)
    else:
        table = _unlimited(estimate, marker, given, points, chances)
    visits = points.cohort.visits
    observed = [COLUMNS.index("observed_lower"), COLUMNS.index("observed_upper")]
    table[:, observed] = np.clip(
        table[:, observed].T,
        _limit(family.lower, visits.lower.get(marker.name), points, -np.inf),
        _limit(family.upper, visits.upper.get(marker.name), points, np.inf),
    ).T
    return table


def forecasts(estimate: Estimate, known: Cohort, times: Floats, level: float) -> Floats:
    """Subjects by markers by times by COLUMNS. `times` has a row for each subject."""

    def of_part(shard: Cohort, given: Factors | Copies) -> Floats:
        grid = times[shard.position]
        points = Points.at(shard, grid.ravel(), np.repeat(np.arange(len(shard)), grid.shape[1]))
        with np.errstate(all="ignore"):
            tables = [_forecast(estimate, m, given, points, level) for m in estimate.layout.markers]
        return np.stack([table.reshape(*grid.shape, -1) for table in tables], axis=1)

    def of_shard(shard: Cohort) -> Floats:
        if estimate.layout.scales:
            return np.concatenate([of_part(*part) for part in in_parts(estimate, shard)])
        return of_part(shard, factors(estimate, shard))

    return np.asarray(by_shard(known, of_shard))
