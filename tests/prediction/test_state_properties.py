"""What predictions from histories read, and what holds of them whatever the numbers."""

import numpy as np
import pandas as pd
import pytest
from histories import ILLNESS, KINDS, RECURRENT, UNSEEN, cohort_of, fit_of

import jointsurv as js
from jointsurv import plots
from jointsurv.cli import main

each_kind = pytest.mark.parametrize("kind", KINDS, ids=["recurrent", "illness", "unseen"])
WHEN = {"landmark": 7.0, "after": [0, 1, 4]}


def predictor(kind):
    fit = fit_of(kind)
    return fit.predict_recurrences if kind is RECURRENT else fit.predict_states


def some(kind, count=40):
    visits, subjects, events = cohort_of(kind)
    return visits, subjects.head(count), events


def assert_same(first, second, within=1e-9):
    first, second = (
        table.sort_values("id", kind="stable", ignore_index=True) for table in (first, second)
    )
    pd.testing.assert_frame_equal(first, second, rtol=0, atol=within)


@each_kind
def test_nothing_after_the_landmark_is_read(kind):
    visits, subjects, events = some(kind)
    whole = predictor(kind)(visits, subjects, events=events, **WHEN)
    goes_on = subjects.exit > 7
    cut = subjects.assign(exit=subjects.exit.mask(goes_on), status=subjects.status.mask(goes_on))
    if kind is UNSEEN:
        latest = subjects.id.map(visits[visits.t <= 7].groupby("id").t.max())
        cut["last_healthy"] = subjects.last_healthy.mask(subjects.last_healthy > 7, latest)
    early = predictor(kind)(visits[visits.t <= 7], cut, events=events[events.t <= 7], **WHEN)
    assert_same(whole, early)
    spoilt = subjects.assign(status=subjects.status.mask(goes_on, "nonsense"))
    late = events.assign(status=events.status.mask(events.t > 7, "nonsense"))
    assert_same(whole, predictor(kind)(visits, spoilt, events=late, **WHEN))


@each_kind
def test_no_one_depends_on_the_batch_or_on_the_order_of_rows(kind):
    visits, subjects, events = some(kind)
    when = WHEN | {"level": 0.9, "draws": 12}
    whole = predictor(kind)(visits, subjects, events=events, **when)
    few = subjects.iloc[[17, 3, 29]]
    apart = predictor(kind)(visits[::-1], few, events=events[::-1], **when)
    assert_same(whole[whole.id.isin(few.id)], apart)
    value = whole.iloc[:, 3]
    assert np.all((whole.lower <= value + 0.02) & (value <= whole.upper + 0.02))
    assert (whole.upper - whole.lower).max() > 0.02


@each_kind
def test_every_form_of_a_history_predicts_alike(kind):
    visits, subjects, events = some(kind)
    events = events[events.id.isin(subjects.id)]
    expected = predictor(kind)(visits, subjects, events=events, **WHEN)
    column = "date" + events.groupby("id").cumcount().astype(str)
    dates = events.assign(column=column).pivot(index="id", columns="column", values="t")
    by_date = {events.status.iloc[0]: list(dates)}
    dated = subjects.join(dates, on="id")
    assert_same(expected, predictor(kind)(visits, dated, events=by_date, **WHEN))
    assert_same(expected, predictor(kind)(dated.merge(visits), events=by_date, **WHEN))
    rows = pd.concat([subjects.drop(columns="status").merge(events).eval("exit = t"), subjects])
    rows = rows.drop(columns="t").sort_values(["id", "exit"], kind="stable")
    rows = rows.assign(entry=rows.groupby("id").exit.shift().fillna(rows.entry).to_numpy())
    if kind is not UNSEEN:
        assert_same(expected, predictor(kind)(visits, rows[::-1], events=events[:0], **WHEN))
        for own in ("entry + 2", "exit"):
            by_table = predictor(kind)(visits, subjects, events=events, landmark=own, after=2)
            by_rows = predictor(kind)(visits, rows[::-1], events=events[:0], landmark=own, after=2)
            assert_same(by_table, by_rows)


@pytest.mark.parametrize("kind", [ILLNESS, UNSEEN], ids=["illness", "unseen"])
def test_chances_start_from_the_history_and_add_to_one(kind):
    visits, subjects, events = some(kind, 150)
    table = fit_of(kind).predict_states(visits, subjects, events=events, **WHEN)
    chances = table.probability.to_numpy().reshape(150, 3, 3)
    np.testing.assert_allclose(chances.sum(axis=2), 1, rtol=0, atol=1e-14)
    assert chances.min() >= 0
    dead = ((subjects.status == "dead") & (subjects.exit <= 7)).to_numpy()
    ill = subjects.id.isin(events.id[events.t <= 7]).to_numpy() & ~dead
    assert np.all(chances[dead, :, 2] == 1)
    assert np.all(chances[ill, 0, 1] == 1)
    unseen = chances[~dead & ~ill, 0, 1]
    assert 0 < unseen.mean() < 0.5 if kind is UNSEEN else not unseen.any()


def test_the_dead_have_no_more_recurrences():
    visits, subjects, events = some(RECURRENT, 100)
    table = fit_of(RECURRENT).predict_recurrences(visits, subjects, events=events, **WHEN)
    dead = (subjects.status != "0") & (subjects.exit <= 7)
    np.testing.assert_array_equal(table.expected[2::3] == 0, dead)


def test_a_history_never_passes_for_empty():
    visits, subjects, events = some(RECURRENT)
    fit = fit_of(RECURRENT)
    for method in (fit.predict_risk, fit.predict_markers, fit.predict_recurrences):
        with pytest.raises(js.DataError, match="Pass events="):
            method(visits, subjects, **WHEN)
    with pytest.raises(js.DataError, match="not in the subjects table"):
        fit.predict_risk(
            visits, subjects, events=events.assign(id="p" + events.id.astype(str)), **WHEN
        )
    with pytest.raises(js.DataError, match="no column 'entry'"):
        fit.predict_risk(visits, subjects.drop(columns="entry"), events=events, **WHEN)
    at_entry = fit.predict_recurrences(visits, subjects, landmark="entry", after=2)
    assert (at_entry.expected > 0).all()


def test_the_ill_are_not_given_the_risks_of_the_healthy():
    visits, subjects, events = some(ILLNESS)
    fit = fit_of(ILLNESS)
    with pytest.raises(js.DataError, match=r"'healthy' was left by the landmark.*predict_states"):
        fit.predict_risk(visits, subjects, events=events, **WHEN)
    healthy = subjects[(subjects.exit > 7) & ~subjects.id.isin(events.id[events.t <= 7])]
    states = fit.predict_states(visits, healthy, events=events, **WHEN)
    survival = fit.predict_survival(visits, healthy, events=events, **WHEN).survival
    np.testing.assert_allclose(states.probability[::3], survival, rtol=0, atol=1e-4)
    with pytest.raises(js.ModelError, match="no recurrent events"):
        fit.predict_recurrences(visits, subjects, events=events, **WHEN)


@each_kind
def test_random_effects_at_exit_are_those_given_all_the_data(kind):
    visits, subjects, events = some(kind)
    if kind is RECURRENT:
        subjects = subjects[subjects.status == "0"]
    fit = fit_of(kind)
    whole = fit.random_effects()
    found = fit.random_effects(visits, subjects, events=events, landmark="exit")
    assert_same(whole[whole.id.isin(subjects.id)], found, within=1e-5)


def test_a_population_forgets_its_subjects_histories():
    fit = fit_of(RECURRENT)
    _, subjects, _ = cohort_of(RECURRENT)
    for method in (fit.cumulative_incidence, fit.mean_recurrences):
        fresh = method([8, 10], start=6, subjects=subjects[["id", "x"]])
        pd.testing.assert_frame_equal(method([8, 10], start=6), fresh)
    newcomer = pd.DataFrame({"id": [1], "entry": 6.0, "x": 1})
    alone = fit.predict_recurrences(None, newcomer, landmark=6, times=[8, 10])
    np.testing.assert_allclose(
        fit.mean_recurrences([8, 10], start=6, at={"x": 1}).expected, alone.expected
    )


def test_contrasts_of_states_agree_with_each_other():
    fit = fit_of(ILLNESS)
    between = {"x": [0, 1]}
    times = np.linspace(2, 8, 25)
    first, second = (
        fit.state_occupancy(times, start=2, at={"x": x}).probability.to_numpy() for x in (0, 1)
    )
    shares = fit.contrast("state", 8, start=2, between=between)
    np.testing.assert_allclose(shares.estimate, (second - first)[-3:], atol=1e-4)
    spent = fit.contrast("time_in_state", 8, start=2, between=between)
    areas = np.trapezoid((second - first).reshape(-1, 3), times, axis=0)
    np.testing.assert_allclose(spent.estimate, areas, atol=1e-3)
    lost = fit.contrast("time_lost", 8, start=2, between=between)
    assert spent.estimate[0] == pytest.approx(-lost.estimate.sum(), abs=5e-4)
    healthy = fit.state_occupancy(8, start=2, level=0.95).iloc[0]
    assert healthy.lower < healthy.probability < healthy.upper
    hazards = fit.contrast("log_hazard", 5, between=between).set_index("part").estimate
    np.testing.assert_allclose(hazards, fit.params.xs("x", level="term")[hazards.index])
    assert len(hazards) == 3


@each_kind
def test_events_are_as_expected_under_the_model(kind):
    fit = fit_of(kind)
    table = fit.event_check(level=0.999)
    sums = table.groupby("process")[["observed", "expected"]].sum()
    residuals = fit.martingale_residuals().groupby("cause")[["event", "expected"]].sum()
    np.testing.assert_allclose(sums, residuals, rtol=1e-3)
    assert np.all((table.lower < 1) & (table.upper > 1))
    assert len(table) > 2 * len(sums)


def test_a_wrong_baseline_shows_in_its_own_process():
    model, params, design, *_ = ILLNESS
    params = params | {"ill -> dead": params["ill -> dead"] | {"log_rate": -1, "log_shape": -0.8}}
    data = model.simulate(params, 1000, covariates=pd.DataFrame({"x": [0, 1]}), seed=0, **design)
    baselines = dict.fromkeys(model.event, "weibull") | {"ill -> dead": "exponential"}
    table = model.replace(baseline=baselines).fit(*data, threads=1).event_check(level=0.999)
    off = table[(table.lower > 1) | (table.upper < 1)]
    assert set(off.process) == {"ill -> dead"}
    assert off.clock.iloc[0] == "reset"
    assert off.start.iloc[0] == 0
    assert off.ratio.iloc[0] > 2


def test_checks_that_need_exact_times_are_refused():
    fit = fit_of(UNSEEN)
    window = {"landmark": 6, "horizon": 9}
    for check in (
        fit.cox_snell_residuals,
        fit.incidence_check,
        lambda: fit.accuracy(**window),
        lambda: fit.roc(**window),
    ):
        with pytest.raises(js.ModelError, match="'healthy -> ill' is interval-censored"):
            check()


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata()


@each_kind
def test_a_subjects_plots_draw_their_predictions(kind):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    fit = fit_of(kind)
    visits, subjects, events = cohort_of(kind)
    living = subjects[(subjects.exit > 7) & subjects.id.isin(events.id[events.t < 7])].head(1)
    when = {"id": living.id.item(), "landmark": 7, "horizon": 11}
    expected = predictor(kind)(visits, living, events=events, landmark=7, times=11).iloc[-1, 3]
    draw, label = (plots.states, "State dead")
    if kind is RECURRENT:
        draw, label = (plots.recurrences, "Recurrent admission")
    for data in ({}, {"visits": visits, "subjects": subjects, "events": events}):
        drawn = line(draw(fit, **data, **when, level=None), label)
        assert drawn[-1] == pytest.approx([11, expected], abs=2e-4)
        beside = plots.subject(fit, **data, **when).figure.axes[1]
        if kind is RECURRENT:
            risk = fit.predict_risk(visits, living, events=events, landmark=7, times=11).risk[0]
            assert line(beside, "Cause 1")[-1, 1] == pytest.approx(risk, abs=1e-4)
        else:
            assert line(beside, label)[-1, 1] == pytest.approx(expected, abs=2e-4)
    pyplot.close("all")


def test_the_command_predicts_and_checks_histories(tmp_path):
    fit = fit_of(RECURRENT)
    fit.save(tmp_path / "fit.json")
    visits, subjects, events = cohort_of(RECURRENT)
    data = [str(tmp_path / "fit.json"), "-o", str(tmp_path / "out.csv")]
    for name, table in {"visits": visits, "subjects": subjects, "events": events}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        data += [f"--{name}", str(tmp_path / f"{name}.csv")]

    def written(command, *flags):
        assert main([command, *data, *flags]) == 0
        return pd.read_csv(tmp_path / "out.csv")

    found = written("predict", "--table", "recurrences", "--landmark", "7", "--after", "2")
    expected = fit.predict_recurrences(visits, subjects, events=events, landmark=7, after=2)
    np.testing.assert_allclose(found.expected, expected.expected, atol=1e-9)
    checked = written("diagnose", "--table", "event-check", "--groups", "3")
    np.testing.assert_allclose(checked.ratio, fit.event_check(groups=3).ratio)
    figure = tmp_path / "mean.svg"
    assert (
        main(
            [
                "plot",
                data[0],
                "--kind",
                "mean-recurrences",
                "--at",
                "x=1",
                "--times",
                "2",
                "4",
                "-o",
                str(figure),
            ]
        )
        == 0
    )
    assert "Recurrent admission" in figure.read_text()
