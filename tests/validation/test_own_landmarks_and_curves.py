"""Own landmarks, ROC curves and paired differences, against their definitions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import case, coin_and_normal, fitted, simulated

import jointsurv as js

OWN = {"landmark": "entry + 2", "after": 4}


@cache
def uncensored():
    model, params, design, *_ = case("cohort")
    design = design | {"follow_up": (7, 7)}
    return model.simulate(params, 4000, covariates=coin_and_normal, seed=7, **design)


@cache
def censored():
    visits, subjects = uncensored()
    ends = subjects.entry + np.random.default_rng(0).uniform(2.01, 9, len(subjects))
    status = subjects.status.where(subjects.exit <= ends, 0)
    subjects = subjects.assign(exit=np.minimum(subjects.exit, ends), status=status)
    return visits[visits.t <= visits.id.map(subjects.set_index("id").exit)], subjects


@cache
def risks_and_cases():
    visits, subjects = uncensored()
    people = subjects[subjects.exit > subjects.entry + 2]
    risk = fitted("cohort").predict_risk(visits, people, **OWN).risk.to_numpy()[::2]
    return risk, ((people.status == 1) & (people.exit <= people.entry + 6)).to_numpy()


@cache
def without_the_marker():
    model = js.JointModel(None, "Surv(entry, exit, status) ~ x + w", time="t", baseline="weibull")
    return model.fit(None, simulated("cohort", 1000)[1])


def test_scores_at_own_landmarks_follow_their_definitions():
    risk, had = risks_and_cases()
    expected = [(risk[had][:, None] > risk[~had]).mean(), np.mean((had - risk) ** 2), had.var()]
    whole, seen = (fitted("cohort").accuracy(*d(), **OWN)[:3] for d in (uncensored, censored))
    np.testing.assert_allclose(whole.estimate, expected, atol=1e-9)
    assert (seen.censored > 1000).all()
    assert ((seen.estimate - expected).abs() < 2 * seen.std_error).all()
    group = fitted("cohort").calibration(*uncensored(), **OWN, groups=1).iloc[0]
    np.testing.assert_allclose([group.predicted, group.observed], [risk.mean(), had.mean()])


def test_every_way_to_give_own_landmarks_agrees():
    fit = fitted("cohort")
    visits, subjects = simulated("cohort", 1000)
    subjects = subjects.assign(review=subjects.entry + 2)
    by_id = subjects.set_index("id").review[::-1]
    expected = fit.accuracy(**OWN).drop(columns="landmark")
    for data, landmark in [((), by_id), ((), by_id.to_dict()), ((visits, subjects), "review")]:
        found = fit.accuracy(*data, landmark=landmark, after=4)
        pd.testing.assert_frame_equal(found.drop(columns="landmark"), expected)
    same = fit.accuracy(landmark=by_id * 0 + 12, horizon=[15, 18]).drop(columns="landmark")
    common = fit.accuracy(landmark=12, horizon=[15, 18]).drop(columns="landmark")
    pd.testing.assert_frame_equal(same, common)
    assert fit.cross_validate(**OWN, folds=2).n.equals(expected.n)


def test_times_that_belong_to_subjects_are_never_used_for_everyone():
    fit = fitted("cohort")
    visits, subjects = simulated("cohort", 1000)
    for when in (
        {"landmark": subjects.entry.to_numpy(), "after": 2},
        {"landmark": 5, "horizon": subjects.exit},
    ):
        with pytest.raises(js.ModelError, match="a time for each subject"):
            fit.accuracy(**when)
    backwards = subjects[::-1].reset_index(drop=True)
    for method in (fit.accuracy, fit.predict_risk):
        with pytest.raises(js.ModelError, match="counts rows"):
            method(visits, backwards, landmark=backwards.entry, after=2)
    with pytest.raises(js.ModelError, match="pass visits and subjects"):
        fit.accuracy(landmark="review", after=2)


def test_rates_at_cut_offs_follow_their_definitions():
    risk, had = risks_and_cases()
    positive = risk >= 0.1
    expected = [
        positive[had].mean(),
        1 - positive[~had].mean(),
        had[positive].mean(),
        1 - had[~positive].mean(),
    ]
    whole, seen = (
        fitted("cohort").roc(*d(), **OWN, cutoffs=0.1).iloc[0] for d in (uncensored, censored)
    )
    for name, value in zip(["sensitivity", "specificity", "ppv", "npv"], expected, strict=True):
        assert whole[name] == pytest.approx(value)
        assert seen[f"{name}_lower"] < value < seen[f"{name}_upper"]
    binomial = 2 * 1.96 * np.sqrt(expected[0] * (1 - expected[0]) / had.sum())
    assert whole.sensitivity_upper - whole.sensitivity_lower == pytest.approx(binomial, rel=0.01)
    with pytest.raises(js.ModelError, match="between 0 and 1"):
        fitted("cohort").roc(**OWN, cutoffs=10)


def test_the_area_under_the_curve_is_the_auc_even_with_ties():
    subjects = censored()[1]
    fit = (
        without_the_marker()
        .model.replace(event="Surv(entry, exit, status) ~ x")
        .fit(None, subjects)
    )
    for when in (OWN, {"landmark": 8, "horizon": 11}):
        areas = [
            -np.trapezoid(c.sensitivity, 1 - c.specificity)
            for _, c in fit.roc(**when).groupby("cause")
        ]
        np.testing.assert_allclose(areas, fit.accuracy(**when).query("measure == 'auc'").estimate)


def test_paired_differences_are_delongs_without_censoring():
    visits, subjects = uncensored()
    fits = {"plain": without_the_marker(), "joint": fitted("cohort")}
    found = (
        js.compare_accuracy(fits, visits, subjects, **OWN).set_index(["cause", "measure"]).loc["1"]
    )
    risk, had = risks_and_cases()
    people = subjects[subjects.exit > subjects.entry + 2]
    plain = fits["plain"].predict_risk(None, people, **OWN).risk.to_numpy()[::2]
    wins = 1.0 * (risk[had][:, None] > risk[~had]) - (plain[had][:, None] > plain[~had])
    delong = np.sqrt(sum(wins.mean(axis=k).var(ddof=1) / wins.shape[1 - k] for k in (0, 1)))
    gains = (had - risk) ** 2 - (had - plain) ** 2
    np.testing.assert_allclose(found.estimate, [wins.mean(), gains.mean()], atol=1e-9)
    np.testing.assert_allclose(found.std_error, [delong, gains.std() / len(had) ** 0.5], rtol=5e-3)
    assert found.lower["auc"] > 0 > found.upper["brier"]


def test_fits_are_paired_by_id_or_refused():
    subjects = simulated("cohort", 1000)[1]
    model = without_the_marker().model
    same = js.compare_accuracy([without_the_marker(), model.fit(None, subjects[::-1])], **OWN)
    np.testing.assert_allclose(same[["estimate", "std_error"]], 0, atol=1e-6)
    swapped = subjects.assign(status=subjects.status.replace({1: 2, 2: 1}))
    for other, message in [(subjects[50:], "different subjects"), (swapped, "different outcomes")]:
        with pytest.raises(js.DataError, match=message):
            js.compare_accuracy([fitted("cohort"), model.fit(None, other)], **OWN)


def test_a_refusal_suggests_what_a_fit_can_do():
    visits, subjects = simulated("cohort", 200)
    subjects.loc[0, "w"] = np.nan
    with pytest.raises(js.DataError, match=r'use fit\.dropping\("missing_covariates"\)'):
        fitted("cohort").accuracy(visits, subjects, **OWN)
    kept = fitted("cohort").dropping("missing_covariates").martingale_residuals(visits, subjects)
    assert kept.id.nunique() == 199
