"""Predictions against brute force, closed forms and a peer."""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import pytest
from features import FEATURES, by_subject
from scipy import stats
from support import CASE_NAMES, case, fitted, pbc, simulated

import jointsurv as js


def assert_risks(fit, truth, visits, subjects, landmarks, after, from_entry=False):
    """The first subjects, each at a landmark of their own."""
    people = by_subject(subjects)[: len(landmarks)]
    marks = pd.Series(landmarks, people.id)
    found = fit.predict_risk(
        visits, subjects[subjects.id.isin(people.id)], landmark=marks, after=after
    )
    expected = [
        truth.risks(visits, s, mark, mark + np.array(after), s.entry if from_entry else None)
        for s, mark in zip(people.itertuples(), landmarks, strict=True)
    ]
    np.testing.assert_allclose(found.risk, np.ravel(expected), rtol=0, atol=3e-5)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_risks_match_brute_force_on_each_case(name):
    model, _, design, visits, subjects, _ = case(name)
    fit, longest = fitted(name), design["follow_up"][1]
    # The first has no visit, and the second is predicted from the origin.
    people = subjects.iloc[[19, 20, 21]]
    landmarks = [people.exit.iloc[0], model.origin, people.exit.iloc[2]]
    assert not visits.id.isin(people.id[:1]).any()
    assert_risks(fit, oracle.of_fit(fit), visits, people, landmarks, [longest / 8, longest / 2])


@cache
def at_truth(name):
    feature = FEATURES[name]
    return feature.model.fit(*feature.simulate(150), fixed=feature.params)


@pytest.mark.parametrize("name", FEATURES)
def test_risks_match_brute_force_for_each_feature(name):
    visits, subjects = FEATURES[name].simulate(2, seed=1)
    truth = oracle.of_feature(FEATURES[name])
    if name == "a changing covariate":  # The oracle knows of a switch to come, and the fit cannot.
        visits, subjects = FEATURES[name].simulate(40, seed=1)
        subjects = subjects[subjects.id.duplicated(keep=False)]
        landmarks = by_subject(subjects).exit[:2].tolist()
    else:
        landmarks = [2.5, subjects.exit.iloc[1]]
    assert_risks(at_truth(name), truth, visits, subjects, landmarks, [0.5, 2.5])


@pytest.mark.parametrize("handling", ["source", "ignore"])
def test_other_treatments_of_entry(handling):
    visits, subjects = simulated("strong-selection", 400)
    fit = case("strong-selection").model.replace(entry_handling=handling).fit(visits, subjects)
    landmarks = subjects.exit[:3].tolist()
    assert_risks(fit, oracle.of_fit(fit), visits, subjects, landmarks, [1, 3], handling == "source")


def test_a_reset_clock_predicts_on_the_users_clock():
    visits, subjects = simulated("cohort", 600)
    fit = case("cohort").model.replace(entry_handling="reset").fit(visits, subjects)
    people = subjects[:2].assign(at=subjects.entry + 3)
    found = fit.predict_risk(visits, people, landmark="at", times=[30])
    since = visits.assign(t=visits.t - visits.id.map(subjects.set_index("id").entry))
    expected = [oracle.of_fit(fit).risks(since, s, 3, [30 - s.entry]) for s in people.itertuples()]
    np.testing.assert_allclose(found.risk, np.ravel(expected), rtol=0, atol=3e-5)
    with pytest.raises(js.DataError, match="before entry"):
        fit.predict_risk(visits, people, landmark=0, times=[30])


@cache
def two_types():
    return case("cohort").model.replace(mass_points=2).fit(*simulated("cohort", 500), n_starts=2)


def test_mass_points():
    visits, subjects = simulated("cohort", 3, seed=1)
    fit, truth = two_types(), oracle.of_fit(two_types())
    assert_risks(fit, truth, visits, subjects, [0, *subjects.entry[1:]], [2, 20])
    weights = fit.mass_point_weights(visits, subjects, landmark="entry").weight
    expected = [truth.posterior(visits, s, s.entry)[1] for s in subjects.itertuples()]
    np.testing.assert_allclose(weights, np.ravel(expected), atol=1e-5)


def test_forecasts_under_mass_points_are_exact():
    fit, person = two_types(), pd.DataFrame({"id": [1], "x": 0, "w": 0.0})
    row = fit.predict_markers(None, person, landmark=10, times=12).iloc[0]
    b, masses = oracle.of_fit(fit).posterior(pd.DataFrame({"id": [], "t": []}), person.iloc[0], 10)
    y = fit.params["y"]
    centres = y["Intercept"] + b[0] + (y["t"] + b[1]) * 12
    np.testing.assert_allclose(
        row[["mean", "lower", "upper"]].tolist(), [masses @ centres, *centres], atol=1e-5
    )
    below = [
        masses @ stats.norm.cdf(row[end], centres, y["sigma"])
        for end in ("observed_lower", "observed_upper")
    ]
    np.testing.assert_allclose(below, [0.025, 0.975], atol=1e-5)


@pytest.mark.parametrize("name", ["age-scale", "cohort"])
def test_very_far_horizons(name):
    fit, (*_, visits, subjects, _) = fitted(name), case(name)
    people, after = subjects[:2], [5, 30, 100, 300, 1000]
    assert_risks(fit, oracle.of_fit(fit), visits, people, people.exit.tolist(), after)
    far = fit.predict_risk(visits, people, landmark="exit", times=[1e4, 1e9])
    limit = fit.predict_risk(visits, people, landmark="exit", after=1000).risk.to_numpy()
    np.testing.assert_allclose(
        far.risk, limit.reshape(2, 1, 2).repeat(2, axis=1).ravel(), atol=1e-4
    )


def test_a_horizon_too_far_for_those_who_may_never_have_an_event_is_refused():
    *_, visits, subjects, _ = case("strong-selection")
    with pytest.raises(js.DataError, match="far outside the fitted range"):
        fitted("strong-selection").predict_risk(visits, subjects[:1], landmark="exit", times=1e5)


def test_constant_hazards_have_a_closed_form():
    subjects = simulated("cohort", 500)[1]
    model = js.JointModel(None, "Surv(entry, exit, status) ~ 1", time="t", baseline="exponential")
    fit, times = model.fit(None, subjects), np.array([3, 10, 1e3, 1e12])
    rates = (
        subjects.status.value_counts()[[1, 2]].to_numpy() / (subjects.exit - subjects.entry).sum()
    )
    expected = np.outer(-np.expm1(-rates.sum() * (times - 3)), rates / rates.sum()).ravel()
    found = fit.predict_risk(None, {"id": [1]}, landmark=3, times=times)
    np.testing.assert_allclose(found.risk, expected, atol=1e-6)
    np.testing.assert_allclose(fit.cumulative_incidence(times, start=3).risk, expected, atol=1e-6)

    # The log of the total rate has variance 1 / events.
    row = fit.predict_survival(None, {"id": [1]}, landmark=3, times=10, level=0.9, draws=4000)
    spread = np.exp(np.array([1.645, -1.645]) / np.sqrt(np.sum(subjects.status > 0)))
    np.testing.assert_allclose(
        row[["lower", "upper"]].iloc[0], np.exp(-7 * rates.sum() * spread), atol=1.5e-3
    )


def test_pbc_subject_2_agrees_with_jm():
    """At the estimates of JM 1.5-2, integrated on a dense grid."""
    visits, subjects = pbc()
    marker, event = "log(bili) ~ year + (1 + year | id)", "Surv(exit, death) ~ trt + value(bili)"
    fit = js.JointModel(marker, event, time="year", baseline="weibull").fit(visits, subjects)
    found = fit.predict_survival(visits, subjects[subjects.id == 2], landmark=5, times=[6, 8, 10])
    np.testing.assert_allclose(found.survival, [0.94739, 0.80499, 0.61879], atol=1e-3)


@pytest.mark.parametrize("name", ["late-entry", "counts-and-binary"])
def test_posterior_moments_and_forecasts_match_brute_force(name):
    fit, (*_, visits, subjects, _) = fitted(name), case(name)
    person = subjects[:1]
    s, y = next(person.itertuples()), fit.params["y"]
    b, masses = oracle.of_fit(fit).posterior(visits, s, s.exit)
    effects = fit.random_effects(visits, person, landmark="exit")
    np.testing.assert_allclose(effects["mean"], b @ masses, atol=1e-4)
    np.testing.assert_allclose(effects.sd, np.sqrt(b**2 @ masses - (b @ masses) ** 2), atol=1e-4)

    row = fit.predict_markers(visits, person, landmark="exit", after=2).iloc[0]
    link = y["Intercept"] + b[0] + (y["t"] + b[1]) * (s.exit + 2)
    assert row.link_mean == pytest.approx(link @ masses, abs=1e-4)
    assert row.link_sd == pytest.approx(np.sqrt(np.cov(link, aweights=masses, ddof=0)), abs=1e-4)
    mean = (np.exp(link) if fit.model.family else link) @ masses
    assert row["mean"] == pytest.approx(mean, rel=2e-4)


def test_forecast_bands_cover_later_measurements():
    visits, subjects = simulated("cohort", 4000, seed=3)
    later = visits.loc[
        visits.t.between(15.95, 16.05) & visits.id.isin(subjects.id[subjects.entry < 14])
    ]
    bands = fitted("cohort").predict_markers(visits, subjects, landmark=14, times=16, level=0.8)
    rows = later.merge(bands, on="id")
    assert len(rows) > 80
    assert rows.y.between(rows.observed_lower, rows.observed_upper).mean() == pytest.approx(
        0.8, abs=0.1
    )


def test_incidence_is_the_mean_risk_of_people_with_no_visits():
    fit, (*_, visits, subjects, _) = fitted("cohort"), case("cohort")
    people, truth = subjects[:3], oracle.of_fit(fitted("cohort"))
    for start, at in [(None, {}), (6, {"x": 1})]:
        found = fit.cumulative_incidence(
            [10, 25], start=start, at=at, subjects=people.drop(columns=list(at))
        )
        each = [
            truth.risks(visits[:0], s, start or 0, [10, 25])
            for s in people.assign(**at).itertuples()
        ]
        np.testing.assert_allclose(found.risk, np.mean(each, axis=0).ravel(), atol=3e-5)
