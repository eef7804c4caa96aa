"""What a prediction may and may not depend on, and what is refused."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from features import FEATURES
from support import CASE_NAMES, case, fitted, simulated

import jointsurv as js

METHODS = ["predict_risk", "predict_survival", "predict_markers"]
WHEN = {"landmark": 4, "times": [5, 8]}


def assert_same(first, second):
    first, second = (t.sort_values("id", kind="stable", ignore_index=True) for t in (first, second))
    pd.testing.assert_frame_equal(first, second, rtol=0, atol=1e-11, check_dtype=False)


@cache
def mixed():
    """A factor for each subject, one that changes at visits, and a covariate of visits alone."""
    visits, subjects = FEATURES["slope"].simulate(300)
    rng = np.random.default_rng(0)
    visits = visits.assign(lab=rng.choice(["p", "q"], len(visits)), site=visits.id % 3)
    marker, event = "y ~ t + site + lab + (1 + t | id)", "Surv(entry, exit, status) ~ g + random(y)"
    fit = js.JointModel(marker, event, time="t", baseline="weibull").fit(visits, subjects)
    subjects = subjects[subjects.entry < 4][:12].drop(columns=["exit", "status"])
    return fit, visits[visits.id.isin(subjects.id)], subjects


@pytest.mark.parametrize("name", CASE_NAMES)
def test_risks_rise_from_zero_and_sum_with_survival_to_one(name):
    *_, visits, subjects, _ = case(name)
    when = {"landmark": "entry", "after": [0, 1e-9, 0.5, 2, 6]}
    risks = fitted(name).predict_risk(visits, subjects, **when).risk.to_numpy().reshape(-1, 5, 2)
    survival = fitted(name).predict_survival(visits, subjects, **when).survival
    assert np.all(risks[:, 0] == 0)
    assert np.all(np.diff(risks, axis=1) >= 0)
    assert survival.between(0, 1).all()
    np.testing.assert_allclose(risks.sum(axis=2).ravel() + survival, 1, atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_neither_row_order_nor_the_batch_matters(method):
    fit, visits, subjects = mixed()
    predict = getattr(fit, method)
    together = predict(visits, subjects, **WHEN)
    shuffled = [table.sample(frac=1, random_state=0) for table in (visits, subjects)]
    assert_same(predict(*shuffled, **WHEN), together)
    assert_same(predict(pl.from_pandas(visits), pl.from_pandas(subjects), **WHEN), together)
    assert_same(predict(visits.merge(subjects), **WHEN), together)
    alone = [
        predict(visits[visits.id == i], subjects[subjects.id == i], **WHEN) for i in subjects.id
    ]
    assert_same(pd.concat(alone), together)
    unused = subjects.assign(g=pd.Categorical(subjects.g, ["z", "c", "b", "a"]))
    assert_same(predict(visits, unused, **WHEN), together)


def test_hard_subjects_do_not_depend_on_the_batch_or_its_parts(monkeypatch):
    fit, (visits, subjects) = fitted("strong-selection"), simulated("strong-selection", 40, seed=2)
    when = {"landmark": "entry", "after": [1, 5], "level": 0.9, "draws": 10}
    together = fit.predict_risk(visits, subjects, **when)
    assert together.risk.between(together.lower, together.upper).all()
    monkeypatch.setattr("jointsurv.arrays._MOST_AT_ONCE", 1)
    assert_same(fit.predict_risk(visits, subjects, **when), together)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "bad", [{"y": np.inf}, {"y": "lost"}, {"lab": "new"}, {"lab": None}, {"site": 9}]
)
def test_nothing_after_the_landmark_matters(method, bad):
    fit, visits, subjects = mixed()
    predict, early = getattr(fit, method), visits[visits.t <= 4]
    expected = predict(early, subjects, **WHEN)
    spoiled = pd.concat([early, visits[visits.t > 4].assign(**bad)])
    before = spoiled.copy()
    assert_same(predict(spoiled, subjects, **WHEN), expected)
    assert_same(predict(spoiled.merge(subjects), **WHEN), expected)
    pd.testing.assert_frame_equal(spoiled, before)


def test_a_visit_on_the_landmark_counts():
    fit, person = fitted("cohort"), {"id": [1], "x": 0, "w": 0}
    on, before, past, none = (
        fit.predict_risk({"id": [1], "t": t, "y": y}, person, **WHEN).risk
        for t, y in [(4, 3), (4 - 1e-9, 3), (4 + 1e-4, 3), (4, np.nan)]
    )
    np.testing.assert_allclose(on, before, atol=1e-9)
    np.testing.assert_allclose(past, none, atol=1e-12)
    assert on[0] > 2 * none[0]


def test_periods_after_the_landmark_do_not_matter():
    feature = FEATURES["a changing covariate"]
    fit = feature.model.fit(*feature.simulate(200))
    visits = {"id": 1, "t": [1, 3], "y": [0.5, 1]}
    expected = fit.predict_risk(visits, {"id": 1, "entry": [1, 2], "x": [0, 1]}, **WHEN)
    for later in ([0, 1], [np.nan, np.inf]):
        rows = {"id": 1, "entry": [6, 6, 2, 1], "x": [*later, 1, 0]}
        assert_same(fit.predict_risk(visits, rows, **WHEN), expected)


def test_subjects_need_no_visits():
    fit, visits, subjects = mixed()
    expected = fit.predict_risk(None, subjects, **WHEN)
    for empty in (visits[:0], pd.DataFrame(), visits.assign(t=9), visits.assign(y=np.nan)):
        assert_same(fit.predict_risk(empty, subjects, **WHEN), expected)
    assert_same(fit.predict_risk(visits.assign(t=9).merge(subjects), **WHEN), expected)
    first = subjects.id.iloc[0]
    found = fit.predict_risk(visits[visits.id != first], subjects, **WHEN)
    assert_same(found[found.id == first], expected[expected.id == first])


def test_a_forecast_borrows_no_covariate_from_another_subject():
    fit, visits, subjects = mixed()
    with pytest.raises(js.DataError, match="No visit gives a value"):
        fit.predict_markers(
            visits[visits.id != subjects.id.iloc[0]].assign(lab="p"), subjects, **WHEN
        )


def test_other_peoples_visits_are_passed_over_but_misspelt_ids_are_not():
    fit, visits, subjects = mixed()
    expected = fit.predict_risk(visits, subjects, **WHEN)
    assert_same(fit.predict_risk(visits, subjects[:1], **WHEN), expected[:2])
    assert_same(fit.predict_risk(visits.astype({"id": str}), subjects, **WHEN), expected)
    for others in (visits.id + 1000, "P" + visits.id.astype(str)):
        with pytest.raises(js.DataError, match="not in the subjects table"):
            fit.predict_risk(visits.assign(id=others), subjects, **WHEN)


def test_an_unseen_level_is_refused_by_name():
    fit, visits, subjects = mixed()
    with pytest.raises(js.DataError, match=r"'g' has a level that the model lacks \(zebra\)"):
        fit.predict_risk(visits, subjects.assign(g="zebra"), **WHEN)
    with pytest.raises(js.DataError, match=r"'lab'.*\(new\)"):
        fit.predict_risk(visits.assign(lab="new"), subjects, **WHEN)


def test_every_way_to_give_landmarks_agrees():
    fit, visits, subjects = mixed()
    by_id = subjects.set_index("id").entry[::-1]
    expected = fit.predict_risk(visits, subjects, landmark="entry", after=[2, 1])
    for landmark in (by_id, by_id.to_dict(), subjects.entry.to_numpy()):
        assert_same(fit.predict_risk(visits, subjects, landmark=landmark, after=[1, 2]), expected)


def test_dates_predict_as_numbers_do():
    visits, subjects = simulated("cohort", 400)
    born = pd.Timestamp("1980-01-01") + pd.to_timedelta(
        subjects.set_index("id").index.to_series(), "D"
    )

    def dated(table, *names):
        start = table.id.map(born)
        return table.assign(**{n: start + pd.to_timedelta(table[n] * 365.25, "D") for n in names})

    tables = dated(visits, "t"), dated(subjects, "entry", "exit").assign(born=born.to_numpy())
    model = case("cohort").model
    fit = model.replace(origin="born", time_unit="years").fit(*tables)
    expected = model.fit(visits, subjects).predict_risk(visits, subjects, landmark="entry", after=5)
    found = fit.predict_risk(*tables, landmark="entry", after=5)
    np.testing.assert_allclose(found.risk, expected.risk, atol=1e-5)
    assert len(fit.cumulative_incidence([10], at={"x": 0, "w": 0})) == 2


def test_a_loaded_fit_predicts_exactly_as_the_original(tmp_path):
    fit, visits, subjects = mixed()
    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    for method in METHODS:
        pair = (getattr(f, method)(visits, subjects, level=0.9, **WHEN) for f in (fit, loaded))
        pd.testing.assert_frame_equal(*pair, check_exact=True)
    with pytest.raises(js.ModelError, match="holds no data"):
        loaded.cumulative_incidence([5])
    everyone = fit.cumulative_incidence([5], at={"g": "b"}, subjects=subjects)
    pd.testing.assert_frame_equal(loaded.cumulative_incidence([5], at={"g": "b"}), everyone)


def test_a_loaded_fit_with_no_covariates_needs_no_data_for_incidence(tmp_path):
    feature = FEATURES["area"]
    fit = feature.model.replace(entry_handling="source").fit(*feature.simulate(200))
    fit.save(tmp_path / "fit.json")
    found = js.load(tmp_path / "fit.json").cumulative_incidence([3, 6])
    expected = fit.predict_risk(None, {"id": [1], "entry": 0}, landmark=0, times=[3, 6])
    np.testing.assert_allclose(found.risk, expected.risk, atol=1e-12)


def test_incidence_counts_sampling_weights():
    visits, subjects = simulated("cohort", 400)
    subjects = subjects.assign(weight=1 + 4 * subjects.x)
    fit = case("cohort").model.fit(visits, subjects, weights="weight")
    each = fit.predict_risk(None, subjects, landmark=0, times=20).risk.to_numpy().reshape(-1, 2)
    for given in (None, subjects):
        found = fit.cumulative_incidence(20, subjects=given).risk
        np.testing.assert_allclose(found, np.average(each, axis=0, weights=subjects.weight))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"times": [3]}, js.DataError, "before the landmark"),
        ({"times": None}, js.ModelError, "either"),
        ({"after": 1}, js.ModelError, "either"),
        ({"times": []}, js.ModelError, "finite"),
        ({"times": [np.inf]}, js.ModelError, "finite"),
        ({"times": "soon"}, js.ModelError, "finite"),
        ({"landmark": -1}, js.DataError, "before the origin"),
        ({"landmark": np.nan}, js.DataError, "missing"),
        ({"landmark": {1: 2}}, js.DataError, "missing"),
        ({"landmark": [1, 2]}, js.ModelError, "landmark must"),
        ({"landmark": None}, js.ModelError, "landmark must"),
        ({"landmark": pd.Timestamp("2020-01-01")}, js.ModelError, "may hold dates"),
        ({"landmark": "entyr"}, js.DataError, "Did you mean 'entry'"),
        ({"level": 95}, js.ModelError, "level"),
        ({"level": 0.9, "draws": 1}, js.ModelError, "draws"),
    ],
)
def test_bad_requests_are_refused(changes, error, message):
    fit, visits, subjects = mixed()
    with pytest.raises(error, match=message):
        fit.predict_risk(visits, subjects, **WHEN | changes)


def test_extreme_values_give_a_probability_or_a_refusal():
    fit = fitted("cohort")
    found = fit.predict_risk(None, {"id": [1, 2], "x": 0, "w": [200, -200]}, landmark=0, times=5)
    assert found.risk.between(0, 1).all()
    assert found.risk[0] > 0.99 > 1e-6 > found.risk[2]
    with pytest.raises(js.DataError, match=r"cannot be computed.*id 2"):
        fit.predict_risk(None, {"id": [1, 2], "x": 0, "w": [0, 1e6]}, **WHEN)


@pytest.mark.parametrize(
    "changes", [{"at": {"height": 1}}, {"at": {"x": [0, 1]}}, {"start": 9}, {"start": -1}]
)
def test_bad_requests_for_incidence_are_refused(changes):
    with pytest.raises(js.ModelError):
        fitted("cohort").cumulative_incidence([5], **changes)


def test_a_fit_that_did_not_converge_predicts_nothing():
    data = simulated("late-entry", 200)
    with pytest.warns(js.ConvergenceWarning):
        fit = case("late-entry").model.fit(*data, max_steps=0, start=case("late-entry").params)
    with pytest.raises(js.ModelError, match="converge"):
        fit.predict_risk(*data, **WHEN)
    with pytest.raises(js.ModelError, match="converge"):
        fit.accuracy(landmark=10, after=1)
