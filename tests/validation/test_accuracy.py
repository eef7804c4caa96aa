"""Accuracy against a peer, its own definitions, and the same people fully observed."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import case, coin_and_normal, fitted, pbc, simulated

import jointsurv as js
from jointsurv.validation import folds, measures, tables
from jointsurv.validation.windows import FollowUp

NUMBERS = ["estimate", "std_error", "lower", "upper"]


@cache
def pbc_fit():
    marker, event = "log(bili) ~ year + (1 + year | id)", "Surv(exit, status) ~ age + value(bili)"
    return js.JointModel(marker, event, time="year", baseline="weibull").fit(*pbc())


def test_without_delayed_entry_it_agrees_with_risk_regression():
    """Score() of riskRegression 2026.3.11 on these risks, with each cause coded 1 in its turn."""
    expected = [
        (0.86443902, 0.03447055), (0.05785591, 0.01157067), (0.06498067, 0.01333600),
        (0.87776881, 0.02562060), (0.10713925, 0.01230117), (0.18105770, 0.01356155),
        (0.86985430, 0.03133699), (0.08122415, 0.01266532), (0.09981604, 0.01578819),
        (0.80333498, 0.03420542), (0.17369118, 0.01638096), (0.24484848, 0.00511852),
    ]  # fmt: skip
    found = pbc_fit().accuracy(landmark=2, horizon=[6, 10])
    assert found.measure.tolist() == ["auc", "brier", "null_brier"] * 4
    np.testing.assert_allclose(found[["estimate", "std_error"]], expected, rtol=0, atol=2e-5)


def test_one_calibration_group_is_the_aalen_johansen_estimate():
    """survfit() of R's survival package, for those who are event-free at 2 years."""
    found = pbc_fit().calibration(landmark=2, horizon=8, groups=1)
    np.testing.assert_allclose(found.observed, [0.10085328, 0.32242916], atol=1e-8)
    widths = 2 * 1.96 * np.array([0.018876889, 0.029734957])
    np.testing.assert_allclose(found.upper - found.lower, widths, rtol=0.01)


def fully_observed(risk, had):
    """The AUC, Brier score and null Brier score by their definitions."""
    order = np.sign(risk[had][:, None] - risk[~had])
    return [(1 + order.mean()) / 2, np.mean((had - risk) ** 2), had.var()]


def censored_at(subjects, visits, times):
    exit_ = np.minimum(subjects.exit, times)
    subjects = subjects.assign(exit=exit_, status=subjects.status.where(subjects.exit <= times, 0))
    subjects = subjects[subjects.exit > subjects.entry]
    return visits[visits.t <= visits.id.map(subjects.set_index("id").exit)], subjects


@cache
def never_censored():
    model, params, design, *_ = case("cohort")
    design = design | {"follow_up": (21, 21)}
    return model.simulate(params, 20_000, covariates=coin_and_normal, seed=5, **design)


def errors_against_full_observation(visits, subjects, times, **options):
    """Each measure's error for each cause, in standard errors."""
    fit = fitted("cohort")
    seen = censored_at(subjects, visits, times)
    people = subjects[(subjects.entry <= 15) & (np.minimum(subjects.exit, times) > 15)]
    risks = fit.predict_risk(visits, people, landmark=15, times=20).risk.to_numpy().reshape(-1, 2)
    had = [((people.status == k) & (people.exit <= 20)).to_numpy() for k in (1, 2)]
    found = fit.accuracy(*seen, landmark=15, horizon=20, **options)
    assert (found.n == len(people)).all()
    expected = np.ravel([fully_observed(*pair) for pair in zip(risks.T, had, strict=True)])
    return np.abs(found.estimate - expected) / found.std_error


@pytest.mark.parametrize("scheme", ["none", "fixed length", "varying length", "calendar date"])
def test_it_agrees_with_the_same_people_fully_observed(scheme):
    visits, subjects = never_censored()
    share = np.random.default_rng(0).random(len(subjects))
    times = {
        "none": np.inf,
        "fixed length": subjects.entry + 12,
        "varying length": subjects.entry + 8 + 8 * share,
        "calendar date": 12 + 15 * share,
    }[scheme]
    errors = errors_against_full_observation(visits, subjects, times)
    assert errors.max() < (1e-8 if scheme == "none" else 2)


def test_entry_groups_matter_when_late_entrants_differ():
    visits, subjects = never_censored()
    # Early entrants are at low risk and late ones at high risk, as in a change of recruitment.
    subjects = subjects[(subjects.entry > 9) == (subjects.x + subjects.w > 0.5)]
    times = subjects.entry + np.random.default_rng(0).uniform(0, 1, len(subjects))
    times += np.where(
        subjects.entry > 9,
        20,
        15 - subjects.entry + np.random.default_rng(1).exponential(3, len(subjects)),
    )
    assert errors_against_full_observation(visits, subjects, times).max() < 2
    assert errors_against_full_observation(visits, subjects, times, entry_groups=1).max() > 3


def tied_outcomes(rng, n):
    """Whole-number times, so that events, censoring and the horizon all tie."""
    exit_, cause = rng.integers(1, 9, n).astype(float), rng.integers(-1, 2, n)
    return FollowUp(
        np.full(n, 5.0), rng.random(n), exit_, cause, rng.uniform(0.5, 3, n), np.arange(n)
    )


@pytest.mark.parametrize("measure", measures.MEASURES.values())
def test_influence_is_the_derivative_by_each_weight(measure):
    rng = np.random.default_rng(0)
    outcomes, risk = tied_outcomes(rng, 120), rng.integers(9, size=120) / 9
    assert len(outcomes.censoring.groups) > 1

    def at(weights):
        return measure(risk, outcomes.had(0), replace(outcomes, weights=weights).censoring.weights)

    slopes = [
        (at(outcomes.weights * (1 + h)).value - at(outcomes.weights * (1 - h)).value) / 2e-6
        for h in 1e-6 * np.eye(120)
    ]
    np.testing.assert_allclose(
        outcomes.censoring.influence(at(outcomes.weights).direct), slopes, atol=1e-9
    )


def test_intervals_cover_under_delayed_entry():
    """Risk 0.1 or 0.5 by time 1, in equal numbers, so the AUC and Brier score are known."""
    rng, n, covered = np.random.default_rng(0), 500, []
    truth = {measures.auc: 31 / 42, measures.brier: 0.17}
    for _ in range(400):
        risk, entry = rng.choice([0.1, 0.5], n), -rng.random(n)
        event, end = rng.exponential(-1 / np.log(1 - risk)), entry + rng.uniform(1, 3, n)
        cause = np.where(event <= end, 0, -1)
        outcomes = FollowUp(
            np.ones(n), entry, np.minimum(event, end), cause, np.ones(n), np.arange(n)
        )
        rows = [
            tables.summary(outcomes, m(risk, outcomes.had(0), outcomes.censoring.weights), 0.95)
            for m in truth
        ]
        covered.append(
            [r["lower"] < v < r["upper"] for r, v in zip(rows, truth.values(), strict=True)]
        )
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def scored(rows, **when):
    """Cause 1's rows, for (entry, exit, status) rows of people whose risks are all equal."""
    subjects = pd.DataFrame(rows, columns=["entry", "exit", "status"]).assign(x=0, w=0)
    subjects = subjects.assign(id=subjects.index)
    found = fitted("cohort").accuracy(pd.DataFrame({"id": [], "t": [], "y": []}), subjects, **when)
    return found[found.cause == "1"].set_index("measure")


def test_the_ends_of_the_window_and_ties():
    outside = [(2.5, 4, 1), (0, 2, 1), (0, 1, 0)]  # Not yet entered, or gone by the landmark.
    # Of five, one has the event at 3. Then one of four is censored, so three stand for four.
    inside = [(2, 3, 1), (0, 3, 0), (0, 5, 1), (0, 5, 0), (1, 6, 1)]
    found = scored(outside + inside, landmark=2, horizon=5)
    assert found[["n", "cases", "censored"]].iloc[0].tolist() == [5, 2, 1]
    risk = (1 + 4 / 3) / 5
    assert found.estimate["null_brier"] == pytest.approx(risk * (1 - risk))
    assert found.estimate["auc"] == pytest.approx(0.5)


def test_rounding_does_not_move_an_exit_off_the_horizon():
    found = scored([(0, 0.3, 1), (0, 0.3, 0), (0, 0.3, 0)], landmark=0.1, after=0.2)
    assert found.estimate["null_brier"] == pytest.approx(2 / 9)


def test_what_cannot_be_estimated_says_why():
    rows = [(1, 3, 1), (1, 4, 1), (1, 5, 2), (1, 6, 0)]
    found = (
        scored(rows, landmark=[0, 1], horizon=[2, 4, 7])
        .reset_index()
        .set_index(["landmark", "horizon", "measure"])
    )
    assert found.note[0].str.contains("Nobody is at risk").all()
    assert found.note[1, 7].str.contains("past the last exit, at 5 after the landmark").all()
    assert "two cases" in found.note[1, 2, "auc"]
    assert (found[NUMBERS].isna().any(axis=1) == (found.note != "")).all()
    # No case is no proof that the risk is zero.
    assert found.estimate[1, 2, "null_brier"] == 0 < found.upper[1, 2, "null_brier"]
    with pytest.raises(js.DataError, match="past the last exit"):
        scored(rows, landmark=1, horizon=7)
    with pytest.raises(js.DataError, match="Nobody is at risk"):
        fitted("cohort").calibration(landmark=99, after=1)
    # With no censoring, every outcome is known however late the horizon.
    assert scored(rows[:3], landmark=1, horizon=7).estimate["null_brier"] == pytest.approx(2 / 9)


def test_a_cause_that_the_fit_lacks_is_refused():
    with pytest.raises(js.DataError, match=r"lacks \(3\)"):
        scored([(0, 3, 3), (0, 4, 0)], landmark=1, horizon=2)
    assert scored([(0, 3, 2), (0, 4, 0)], landmark=1, horizon=4).cases.eq(0).all()


def repeated(visits, subjects, counts):
    """Each subject so many times, under new ids, with the old id as `person`."""
    copies = subjects.loc[subjects.index.repeat(counts)].rename(columns={"id": "person"})
    copies = copies.assign(id=np.arange(len(copies)))
    return visits.rename(columns={"id": "person"}).merge(copies[["person", "id"]]), copies


def test_weights_and_clusters_count():
    model, when = case("cohort").model, {"landmark": 15, "horizon": 20, "entry_groups": 1}
    visits, subjects = simulated("cohort", 500)
    subjects = subjects.assign(count=1 + subjects.id % 3)
    copies = repeated(visits, subjects, subjects["count"])
    for weighted, spelt_out in [({}, {"cluster": "person"}), ({"se": "model"}, {})]:
        first = model.fit(visits, subjects, weights="count", **weighted).accuracy(**when)
        second = model.fit(*copies, **spelt_out).accuracy(**when)
        # Over clusters, an interval is Student's.
        same = NUMBERS[:2] if spelt_out else NUMBERS
        np.testing.assert_allclose(first[same], second[same], atol=2e-4)
        widening = stats.t.ppf(0.975, first.n - 1) / 1.96 if spelt_out else 1
        np.testing.assert_allclose(
            second.upper - second.lower, widening * (first.upper - first.lower), rtol=2e-3
        )


def test_under_a_reset_clock_times_count_from_entry():
    visits, subjects = simulated("cohort", 500)
    fit = case("cohort").model.replace(entry_handling="reset").fit(visits, subjects)
    found = fit.accuracy(landmark=2, horizon=7)
    people = subjects[subjects.exit > subjects.entry + 2].assign(at=subjects.entry + 2)
    risk = fit.predict_risk(visits, people, landmark="at", after=5).risk.to_numpy()[::2]
    had = (people.status == 1) & (people.exit <= people.entry + 7)
    np.testing.assert_allclose(found.estimate[:3], fully_observed(risk, had.to_numpy()), atol=1e-9)


def test_calibration_passes_the_true_model_and_exposes_a_wrong_one():
    model, params, *_ = case("cohort")
    data, when = simulated("cohort", 8000, seed=7), {"landmark": 15, "after": 5}
    covered = []
    for shift in (0, 0.7):
        fixed = params | {"1": params["1"] | {"log_rate": params["1"]["log_rate"] + shift}}
        table = model.fit(*data, fixed=fixed).calibration(**when)
        covered.append(
            table.predicted.between(table.lower, table.upper).groupby(table.cause).mean()
        )
    assert table.columns.tolist() == [
        "cause",
        "group",
        "n",
        "predicted",
        "observed",
        "lower",
        "upper",
    ]
    assert table.groupby("cause").predicted.is_monotonic_increasing.all()
    assert np.ptp(table.n) <= 1
    assert covered[0].min() >= 0.8
    assert covered[1]["1"] <= 0.2


def test_cross_validation_is_refitting_by_hand():
    model, (visits, subjects) = case("cohort").model, simulated("cohort", 600)
    # Nobody is censored in the window, so the scores are plain means.
    subjects = subjects[(subjects.status > 0) | (subjects.exit > 20)].assign(site=subjects.id % 17)
    visits, fixed = visits[visits.id.isin(subjects.id)], {"1": {"w": 0.0}}
    fit = model.fit(visits, subjects, cluster="site", fixed=fixed)
    fold = folds.deal(fit.cohort, 3, 1)
    assert subjects.assign(fold=fold).groupby("site").fold.nunique().eq(1).all()
    risk = np.empty(len(subjects))
    for k in range(3):
        refit = model.fit(visits, subjects[fold != k], drop="unknown_ids", fixed=fixed)
        risk[fold == k] = refit.predict_risk(
            visits, subjects[fold == k], landmark=15, times=20
        ).risk[::2]
    at_risk = ((subjects.entry <= 15) & (subjects.exit > 15)).to_numpy()
    had = ((subjects.status == 1) & (subjects.exit <= 20)).to_numpy()
    when = {"landmark": 15, "horizon": 20, "folds": 3, "seed": 1}
    found = fit.cross_validate(**when)
    np.testing.assert_allclose(
        found.estimate[:3], fully_observed(risk[at_risk], had[at_risk]), atol=3e-4
    )
    reordered = fit.cross_validate(visits[::-1], subjects[::-1], **when)
    np.testing.assert_allclose(reordered[NUMBERS], found[NUMBERS], atol=1e-6)
    with pytest.raises(js.ModelError, match="18 folds cannot be made from 17 clusters"):
        fit.cross_validate(**when | {"folds": 18})


def test_a_fold_that_cannot_be_fitted_is_refused():
    subjects = simulated("cohort", 300)[1]
    only = subjects.id[subjects.status == 2].iloc[0]
    subjects = subjects.assign(
        status=subjects.status.where((subjects.status != 2) | (subjects.id == only), 0)
    )
    model = js.JointModel(None, "Surv(entry, exit, status) ~ 1", time="t", baseline="exponential")
    with pytest.raises(js.ModelError, match="without fold"):
        model.fit(None, subjects).cross_validate(landmark=10, after=5)


@pytest.mark.parametrize(
    "when",
    [
        {"landmark": 5},
        {"landmark": 5, "horizon": 5},
        {"landmark": [5, 9], "horizon": 8},
        {"landmark": 5, "horizon": 8, "after": 1},
        {"landmark": 5, "after": 0},
        {"landmark": "review", "after": 1},
        {"landmark": 5, "after": 1, "level": 1},
        {"landmark": 5, "after": 1, "entry_groups": 0},
    ],
)
def test_bad_requests_are_refused(when):
    for method in ("accuracy", "calibration", "cross_validate"):
        with pytest.raises(js.ModelError):
            getattr(fitted("cohort"), method)(**when)
