"""Fits of histories are stored, checked, scanned and fitted in batches like any other."""

from concurrent.futures import Executor

import numpy as np
import pandas as pd
import pytest
from histories import ILLNESS, KINDS, RECURRENT, cohort_of, fit_of

import jointsurv as js

each_kind = pytest.mark.parametrize("kind", KINDS, ids=["recurrent", "illness", "unseen"])


@each_kind
def test_a_stored_fit_is_the_same_once_it_has_its_events(kind, tmp_path):
    fit = fit_of(kind)
    visits, subjects, events = cohort_of(kind)
    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    assert (loaded.model, loaded.reading) == (fit.model, fit.reading)
    assert loaded.summary() == fit.summary()
    for name in ("martingale_residuals", "random_effects", "at_risk", "flags"):
        method = getattr(loaded, name)
        pd.testing.assert_frame_equal(method(visits, subjects, events=events), getattr(fit, name)())
        with pytest.raises(js.DataError, match="Pass events= with these data too"):
            method(visits, subjects)
        with pytest.raises(js.DataError, match="beside events="):
            getattr(fit, name)(events=events)


@each_kind
def test_a_scan_of_each_process_agrees_with_its_refit(kind):
    fit = fit_of(kind)
    ids = cohort_of(kind)[1].id
    candidates = pd.DataFrame({"g": np.random.default_rng(0).normal(size=len(ids))}, index=ids)
    for process in fit.counts.events:
        found = fit.score_test(candidates, cause=process, refit=1).iloc[0]
        assert abs(found.effect - found.refit_effect) < 0.15 * found.refit_std_error


@each_kind
def test_every_process_has_its_hazard_ratios_and_baseline(kind):
    fit = fit_of(kind)
    ratios = fit.hazard_ratios().set_index(["cause", "term"]).hazard_ratio
    baselines = fit.baseline_hazards(times=[2.0]).set_index("cause").hazard
    sections = " ".join(js.results_table(fit, per="sd").index.unique("Part"))
    for process in fit.counts.events:
        own = fit.params[process]
        rate, shape = np.exp(own[["log_rate", "log_shape"]])
        assert ratios[process, "x"] == pytest.approx(np.exp(own["x"]))
        assert baselines[process] == pytest.approx(rate * shape * 2 ** (shape - 1))
        assert sections.count(f" {process}") == 1


def test_a_baseline_that_resets_is_on_its_own_clock():
    rows = ILLNESS.subjects
    model = ILLNESS.model.replace(
        markers=None,
        event=dict.fromkeys(ILLNESS.model.event, "Surv(entry, exit, status) ~ 1"),
        origin=-5,
    )
    fit = model.fit(None, rows)
    table = fit.baseline_hazards().query("clock == 'reset'")
    assert table.time.min() > 0
    assert table.time.max() == pytest.approx((rows.exit - rows.entry)[rows.id.duplicated()].max())
    rate, shape = np.exp(fit.params["ill -> dead"])
    np.testing.assert_allclose(table.hazard, rate * shape * table.time ** (shape - 1))


def test_recurrences_that_no_event_ends_are_a_poisson_process():
    _, subjects, events = cohort_of(RECURRENT)
    subjects = subjects.assign(status=0)
    model = js.JointModel(
        None,
        "Surv(entry, exit, status) ~ 1",
        recurrent={"admission": "~ 1"},
        time="t",
        baseline="exponential",
    )
    fit = model.fit(None, subjects, events=events)
    rate = len(events) / (subjects.exit - subjects.entry).sum()
    assert fit.params.item() == pytest.approx(np.log(rate), abs=1e-5)
    assert fit.std_errors.item() == pytest.approx(len(events) ** -0.5, rel=1e-3)
    assert fit.flags().empty
    assert fit.mean_recurrences([3.0]).expected.item() == pytest.approx(3 * rate, rel=1e-4)
    with pytest.raises(js.ModelError, match="only recurrent events"):
        fit.cumulative_incidence([3.0])
    with pytest.raises(js.DataError, match=r"write Surv\(...\) ~ 1"):
        model.replace(event="Surv(entry, exit, status) ~ x").fit(None, subjects, events=events)


SIMPLE = js.JointModel(
    None,
    "Surv(entry, exit, status) ~ x",
    recurrent={"admission": "~ x + (1 | id)"},
    time="t",
    baseline="weibull",
)


@pytest.mark.parametrize("is_long", [False, True])
def test_subgroups_keep_their_own_events(is_long):
    _, subjects, events = cohort_of(RECURRENT)
    subjects = subjects.assign(half=subjects.id % 2)
    tables = (subjects, None) if is_long else (None, subjects)
    table = js.fit_many(SIMPLE, *tables, events=events, by="half", threads=1)
    for half, rows in table.groupby("group"):
        own = events[events.id % 2 == half]
        fit = SIMPLE.fit(None, subjects[subjects.half == half], events=own, threads=1)
        np.testing.assert_allclose(rows.estimate, fit.params, atol=1e-6)


def test_bootstrap_samples_and_their_checkpoint(tmp_path):
    _, subjects, events = cohort_of(RECURRENT)
    options = {"bootstrap": 12, "checkpoint": tmp_path / "batch.db", "threads": 1}
    table = js.fit_many(SIMPLE, None, subjects, events=events, **options)
    drawn = table.query("part == 'admission' and term == 'x'").estimate
    fit = SIMPLE.fit(None, subjects, events=events, threads=1)
    error = fit.std_errors["admission", "x"]
    assert abs(drawn.mean() - fit.params["admission", "x"]) < error
    assert 0.5 < drawn.std() / error < 1.6
    # With no way to run a fit, this has only the checkpoint to go on.
    options |= {"executor": Executor(), "threads": None}
    resumed = js.fit_many(SIMPLE, None, subjects, events=events, **options)
    pd.testing.assert_frame_equal(resumed, table)
    with pytest.raises(js.ModelError, match="not a checkpoint"):
        js.fit_many(SIMPLE, None, subjects, events=events[1:], **options)


def test_treatments_of_entry_are_compared_with_the_events():
    _, subjects, events = cohort_of(RECURRENT)
    table = SIMPLE.compare_entry(None, subjects, events=events, threads=1)
    fit = SIMPLE.fit(None, subjects, events=events, threads=1)
    np.testing.assert_allclose(table["entrants", "estimate"], fit.params)
    assert table.notna().all(axis=None)
