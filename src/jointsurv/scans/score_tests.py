"""Score tests of many candidates from one fit. docs/scans.md states the method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc

from jointsurv.arrays import Floats, Ints, Mask, Numbers
from jointsurv.data.cohort import Cohort
from jointsurv.errors import DataError, listing
from jointsurv.estimation.estimate import Estimate
from jointsurv.scans import added_terms
from jointsurv.scans.added_terms import Direction, Target
from jointsurv.scans.candidate_sums import GROUP_WIDTH, Group
from jointsurv.scans.candidates import Candidates
from jointsurv.scans.saddlepoint import Saddlepoint
from jointsurv.threads import budget, serial_blas, threaded_map

# With less than this share of its information left by the model's terms, a candidate is collinear.
_LEAST_SHARE = 1e-3
# A candidate's own variance is an estimate. These are the relative standard errors up to which it
# is trusted: in general, and where its error matters most, which is in a sandwich or the far tail.
_NOISY, _SLIGHTLY_NOISY = 0.15, 0.03
_FAR_TAIL = 2.5
# The normal tail is kept where it is within about this share of the truth.
_NEGLIGIBLE = 0.02
_UNTESTED = ["untested: all missing", "untested: constant", "untested: collinear"]


@dataclass(frozen=True)
class _Total:
    """By candidate: the sum of its squares times some quantity of each subject's."""

    own: Floats
    pooled: Floats  # Its expectation, were the candidate unrelated to that quantity.
    error: Floats  # And its standard deviation.

    def is_pooled(self, noise: float) -> Mask:
        """A few carriers say little of their variance. Unless it plainly differs, it is pooled."""
        above = self.own > self.pooled + 3 * self.error
        below = (self.own < self.pooled - 4 * self.error) & (self.error < _NOISY * self.pooled)
        return (self.error > noise * self.pooled) & ~above & ~below | (self.own <= 0)

    def best(self, noise: float) -> Floats:
        return np.where(self.is_pooled(noise), self.pooled, self.own)


class _Tester:
    """Holds the subjects' columns, in the order of the candidates' rows."""

    def __init__(self, estimate: Estimate, cohort: Cohort, found: Direction, order: Ints) -> None:
        weights = self.weights = cohort.case_weights[order]
        score, information = weights * found.score[order], weights * found.information[order]
        cross = found.cross_information[order] * weights[:, None]
        others = found.other_scores[order] * weights[:, None]
        self.robust, self.size = estimate.se == "robust", cross.shape[1]
        # A model without the matching intercept or time column cannot absorb a candidate's mean.
        self.centred = bool(np.sum(cross.sum(axis=0) ** 2) > (1 - _LEAST_SHARE) * information.sum())
        # A weight either repeats a subject, or scales the score of one who was sampled.
        counts = np.ones(len(order)) if self.robust else weights
        self.tail = Saddlepoint(score / counts, counts)
        self.spread = np.sum(score**2 / counts) / counts.sum()

        # The last Newton step, which the fit left untaken, is taken off the score.
        score = score - cross @ others.sum(axis=0)
        self.cross_by_score = (score / counts) @ cross / (score @ (score / counts))
        linear, square = [score, cross.T], [counts, information]
        if self.robust:
            linear.append(others.T * score)
            square += [weights * information * (score @ score) / (weights @ information), score**2]
        self.linear, self.square = np.ascontiguousarray(np.vstack(linear)), np.array(square)
        self.means = self.square.sum(axis=1) / counts.sum()
        gaps = self.square / counts - self.means[:, None]
        self.deviations = np.sqrt(gaps**2 @ counts / counts.sum())
        self.meat, self.clusters = others.T @ others, None
        if cohort.clusters is not None:
            codes = pd.factorize(cohort.clusters)[0][order]
            members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
            self.clusters = sparse.csr_array(members * score), members @ others

    def _robust_variance(
        self, group: Group, linear: Floats, totals: list[_Total], share: Floats
    ) -> Floats:
        """The sandwich, where it is well determined.

        With few events its error goes with the score, which ruins both size and power. There the
        information, scaled to match the squared scores overall, stands in for them.
        """
        cross, products = np.split(linear[1:], 2)
        expected, squared = totals[2:]
        sandwich = squared.own + (cross * (self.meat @ cross - 2 * products)).sum(axis=0)
        determined = squared.error < _SLIGHTLY_NOISY * squared.pooled
        variance = np.where(determined, sandwich, share * expected.best(_SLIGHTLY_NOISY))
        if self.clusters is None:
            return variance
        of_score, of_others = self.clusters
        by_cluster = of_score @ group.values() - of_others @ cross
        return np.asarray(variance * (by_cluster**2).sum(axis=0) / sandwich)

    def _far_variance(self, linear: Floats, whole: _Total, own: Floats, share: Floats) -> Floats:
        """The information, less the errors that the far tail magnifies.

        One is its own noise. One is the part of the cross-information that only follows the score.
        And one is that scores may vary more, or less, than the model says.
        """
        cross = linear[1:] - np.outer(self.cross_by_score, linear[0])
        share = np.maximum(share, 1 - (cross**2).sum(axis=0) / own)
        return np.asarray(share * whole.best(_SLIGHTLY_NOISY) * self.spread / self.means[1])

    @np.errstate(all="ignore")
    def test(self, block: Numbers, names: "pd.Index[Any]") -> dict[str, Any]:
        budget().poll()
        group = Group(block, self.weights, self.centred)
        linear, square, fourth = group.sums(self.linear, self.square)
        if not (finite := np.isfinite(fourth)).all():
            shown = listing(map(repr, names[~finite]))
            raise DataError(f"These candidates have infinite or vast values: {shown}.")
        totals = [
            _Total(own, square[0] * mean, deviation * np.sqrt(fourth))
            for own, mean, deviation in zip(square, self.means, self.deviations, strict=True)
        ]
        whole, explained = totals[1], (linear[1 : 1 + self.size] ** 2).sum(axis=0)
        # A few carriers' information can be near zero by chance, and is then no base for a share.
        own = np.maximum(whole.own, whole.is_pooled(_NOISY) * whole.pooled / 2)
        share = 1 - explained / own
        information = variance = share * whole.best(_NOISY)
        if self.robust:
            variance = self._robust_variance(group, linear, totals, share)

        if self.centred:  # All that is left of a constant is the rounding of its mean.
            constant = square[0] <= self.square[0].sum() * (1e-11 * group.means) ** 2
        else:
            constant = np.fmin.reduce(block) == np.fmax.reduce(block)
        collinear = (np.abs(1 - explained / whole.own) < _LEAST_SHARE) | ~(variance > 0)
        untested = [group.empty, constant, collinear]
        score = np.where(np.any(untested, axis=0), np.nan, linear[0])
        z = score / np.sqrt(variance)
        p_value = chdtrc(1, z**2)

        # This bounds the first terms of the two-sided Edgeworth series.
        kurtosis = self.tail.kurtosis * fourth / square[0] ** 2
        skewed = (np.abs(z) > 1) & (kurtosis * (z**4 / 24 + z**6 / 72) > _NEGLIGIBLE)
        if skewed.any():
            steady = variance if self.robust else self._far_variance(linear, whole, own, share)
            steady = np.where(np.abs(z) > _FAR_TAIL, steady, variance)
            p_value[skewed] = self.tail.p_values(
                (
                    group.values(slice(k, k + 1))[:, 0] / np.sqrt(square[0, k])
                    for k in np.flatnonzero(skewed).tolist()
                ),
                (score / np.sqrt(steady))[skewed],
                (steady / (square[0] * self.spread))[skewed],
            )
        return {
            "statistic": z**2,
            "p_value": p_value,
            "effect": score / information,
            "std_error": np.where(np.isnan(z), np.nan, np.sqrt(variance) / information),
            "n_missing": group.missing,
            "method": np.select([*untested, skewed], [*_UNTESTED, "saddlepoint"], "chi-squared"),
        }


def score_tests(
    estimate: Estimate, cohort: Cohort, target: Target, candidates: Candidates
) -> pd.DataFrame:
    """A row for each candidate."""
    if not len(candidates.names):
        raise DataError("There are no candidates.")
    # Threads take whole groups of candidates, so BLAS must not start its own.
    with serial_blas():
        found = added_terms.direction(estimate, cohort, target)
        tester, results = _Tester(estimate, cohort, found, candidates.subjects), []
        for part, block in candidates.blocks():
            names = candidates.names[part]
            groups = [
                (block[:, k : k + GROUP_WIDTH], names[k : k + GROUP_WIDTH])
                for k in range(0, len(names), GROUP_WIDTH)
            ]
            results += threaded_map(lambda group: tester.test(*group), groups)
    columns = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
    index = candidates.names
    return pd.DataFrame(columns, index.rename("candidate") if index.nlevels == 1 else index)


def _refit_row(estimate: Estimate, cohort: Cohort, target: Target, values: Floats) -> list[Any]:
    filled = Group(values[:, None], cohort.case_weights, centred=False).values()[:, 0]
    try:
        found, place = added_terms.refit(estimate, cohort, target, filled)
    except DataError as error:
        return [np.nan, np.nan, np.nan, str(error)]
    if found.failure:
        return [np.nan, np.nan, np.nan, found.failure]
    effect, std_error = found.natural[place], found.std_errors[place]
    ratio = max(2 * (found.loglik - estimate.loglik), 0)
    statistic = (effect / std_error) ** 2 if estimate.se == "robust" else ratio
    return [effect, std_error, chdtrc(1, statistic), None]


def refits(
    estimate: Estimate, cohort: Cohort, target: Target, candidates: Candidates, places: list[int]
) -> pd.DataFrame:
    """A full fit with each of some candidates, by place."""
    rows = [_refit_row(estimate, cohort, target, candidates.column(place)) for place in places]
    columns = ["refit_effect", "refit_std_error", "refit_p_value", "refit_failure"]
    return pd.DataFrame(rows, places, columns)
