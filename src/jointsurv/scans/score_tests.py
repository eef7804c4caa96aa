"""A group of candidates' score tests. docs/scans.md states the method."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc

from jointsurv.arrays import Floats, Ints, Mask, group_sums
from jointsurv.scans.candidate_sums import Calls, Group, Measures, Summands, parts
from jointsurv.scans.saddlepoint import Histograms, Saddlepoint
from jointsurv.scans.sources import Block
from jointsurv.scans.subject_scores import SubjectScores
from jointsurv.threads import budget

# With less than this share of its information left by the model's terms, a candidate is collinear.
# A combination of parameters that can take no more than this from any candidate is left out.
_LEAST_SHARE = 1e-3
_MOST_LEVERAGE = 0.1
_BANDS = 5
_BORROWED_EVENTS = 3
# The normal tail is kept where it is within about this share of the truth.
_NEGLIGIBLE = 0.02
# A group of measures has this many candidates, or this many values if that is more.
_GROUP_WIDTH = 128
_GROUP_VALUES = 2**17

# A result's method is its place here.
METHODS = (
    "chi-squared",
    "saddlepoint",
    "untested: all missing",
    "untested: constant",
    "untested: collinear",
    "untested: infinite",
)
NUMBERS = ("statistic", "p_value", "effect", "std_error", "n_missing", "mean", "method")


def _axes(columns: Floats, least: float) -> tuple[Floats, Floats]:
    """The columns' principal combinations with over the least sum of squares, and those sums."""
    squares, axes = np.linalg.eigh(columns.T @ columns)
    return axes[:, squares > least], squares[squares > least]


def _orthonormal(columns: Floats, weights: Floats) -> Floats:
    """Columns with the same span, whose weighted products sum to the identity."""
    columns = columns / np.sqrt(weights @ columns**2)
    axes, squares = _axes(columns * np.sqrt(weights)[:, None], 1e-10)
    return columns @ axes / np.sqrt(squares)


def _bounded(cross: Floats, information: Floats, counts: Floats) -> Floats:
    """Cross-information that cannot explain much of one subject, or more than all of a candidate.

    Where the likelihood is a mixture, some subjects' observed values are noise that would.
    """
    leverage = (cross**2).sum(axis=1) / (information * counts)
    cross = cross / np.sqrt(np.maximum(leverage / _MOST_LEVERAGE, 1))[:, None]
    axes, shares = _axes(cross / np.sqrt(information)[:, None], _LEAST_SHARE)
    return np.asarray(cross @ axes / np.sqrt(np.maximum(shares, 1)))


def _exposures(score: Floats, information: Floats, risk: Floats, counts: Floats) -> Floats:
    """The information, scaled within bands of risk to match the squared scores. Its mean is 1.

    A model that fits the cohort may still miss the few events of those at low risk. Each band also
    has a few events' worth of the whole cohort's ratio.
    """
    risk = np.round(risk, 6)
    edges = np.quantile(risk, np.arange(1, _BANDS) / _BANDS, weights=counts, method="inverted_cdf")
    bands = np.searchsorted(edges, risk)
    squares = score**2 / counts
    expected = information * (squares.sum() / information.sum())
    borrowed = _BORROWED_EVENTS * (squares @ (squares / counts)) / squares.sum()
    ratios = np.divide(*(group_sums(bands, v, _BANDS) + borrowed for v in (squares, expected)))
    exposures = information * ratios[bands]
    return np.asarray(exposures * (counts.sum() / exposures.sum()))


class Tester:
    """`subjects` gives the place in the cohort of each of the candidates' rows."""

    def __init__(self, found: SubjectScores, subjects: Ints) -> None:
        weights, counts = found.weights, found.counts
        information = weights * found.information
        # A candidate is replaced by its residual on the covariates. In a sum that is linear in the
        # candidate, they can be taken out of the other factor instead.
        covariates = _orthonormal(found.covariates, information)
        regression = covariates * information[:, None]
        others = np.column_stack([found.score, found.cross_information]) * weights[:, None]
        others -= regression @ (covariates.T @ others)
        score, cross = others[:, 0], others[:, 1:]
        cross = _bounded(cross, information, counts)
        explaining = np.hstack([regression, cross])

        sampling = weights / counts
        exposure = _exposures(score, information * sampling, found.risk, counts)
        # What the estimates explain of a candidate that is only noise, as degrees of freedom do.
        leverage = np.sum(explaining**2 / counts[:, None]) / information.sum()
        self._dispersion = np.sum(score**2 / counts) / counts.sum() / (1 - leverage)
        self._tail = Saddlepoint(score / counts, exposure / counts, counts)

        ones = np.ones(len(score))
        # Sampling weights can make exposure quite unlike information, and it needs its own sums.
        exposed = covariates[:, : covariates.shape[1] * (np.ptp(sampling) > 0)] * exposure[:, None]
        self._exposed_products = exposed.T @ covariates
        self._splits = np.cumsum([1, covariates.shape[1], cross.shape[1]])
        summands = np.column_stack(
            [ones, weights, exposure, information, score, explaining, exposed]
        )
        is_absent = np.bincount(subjects, minlength=len(score)) == 0
        self._summands = Summands(summands[subjects], is_absent @ summands, found.has_intercept)
        self._n_subjects = len(score)
        self._clusters = None
        if found.clusters is not None:
            self._clusters = _Clusters(found.clusters, subjects, score, covariates)

    def _saddlepoint(self, group: Group, z: Floats) -> tuple[Mask, Floats]:
        """Whose normal tails are too rough, and their p-values."""
        # This bounds the first terms of the two-sided Edgeworth series.
        kurtosis = self._tail.kurtosis * group.fourths / group.exposure**2
        is_rough = (np.abs(z) > 1) & (kurtosis * (z**4 / 24 + z**6 / 72) > _NEGLIGIBLE)
        if not is_rough.any():
            return is_rough, z[is_rough]
        bins = group.histograms(np.flatnonzero(is_rough))
        values = bins.values / np.sqrt(group.exposure[is_rough])[bins.candidate]
        scaled = Histograms(bins.candidate, values, bins.exposures)
        return is_rough, self._tail.p_values(scaled, z[is_rough])

    def test(self, block: Block) -> Floats:
        """The NUMBERS, by candidate."""
        kind = Calls if block.are_calls else Measures
        rows, count = block.values.shape
        width = count if block.are_calls else max(_GROUP_WIDTH, _GROUP_VALUES // rows)
        with np.errstate(all="ignore"):
            groups = (kind(block.values[:, part], self._summands) for part in parts(count, width))
            return np.hstack([self._test(group) for group in groups])

    def _test(self, group: Group) -> Floats:
        budget().poll()
        [score], coefficients, cross, exposed = np.split(group.linear, self._splits)
        residual = group.information - (coefficients**2).sum(axis=0)
        information = residual - (cross**2).sum(axis=0)
        share = information / group.information
        exposure = group.exposure * residual / group.information
        if len(exposed):
            taken = coefficients * (2 * exposed - self._exposed_products @ coefficients)
            exposure = group.exposure - taken.sum(axis=0)
        variance = self._dispersion * exposure * information / residual
        if self._clusters is not None:
            variance *= self._clusters.design_effects(group, coefficients)
        untested = {
            "untested: all missing": group.missing == self._n_subjects,
            "untested: infinite": ~np.isfinite(group.fourths),
            "untested: constant": group.is_constant,
            "untested: collinear": ~(share > _LEAST_SHARE),
        }
        method = np.select([*untested.values()], [METHODS.index(reason) for reason in untested])
        error = np.where(method, np.nan, np.sqrt(variance))
        z = score / error
        p_value = chdtrc(1, z**2)
        is_rough, p_value[is_rough] = self._saddlepoint(group, z)
        method[is_rough] = METHODS.index("saddlepoint")
        std_error = error / information
        return np.array(
            [z**2, p_value, z * std_error, std_error, group.missing, group.plain_means, method]
        )


class _Clusters:
    def __init__(
        self, labels: "pd.Index[int]", subjects: Ints, score: Floats, covariates: Floats
    ) -> None:
        everyone = np.arange(len(score))
        self._members = sparse.csr_array((np.ones(len(score)), (labels.factorize()[0], everyone)))
        self._rows = np.full(len(score), len(subjects))
        self._rows[subjects] = np.arange(len(subjects))
        self._score = score[:, None]
        self._covariates = covariates

    def design_effects(self, group: Group, coefficients: Floats) -> Floats:
        """Each candidate's squared scores when summed by cluster, over their sum by subject."""
        effects = np.empty(len(group.means))
        for part in parts(len(effects), max(8, _GROUP_VALUES // len(self._rows))):
            terms = group.values(part)[self._rows] - self._covariates @ coefficients[:, part]
            terms *= self._score
            effects[part] = ((self._members @ terms) ** 2).sum(axis=0) / (terms**2).sum(axis=0)
        return effects
