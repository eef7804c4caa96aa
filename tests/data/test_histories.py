"""Every way to hold a history gives one likelihood, and an impossible one is refused by name."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from histories import ILLNESS, KINDS, RECURRENT, UNSEEN, as_dates, recurrences_as_rows, with_events

import jointsurv as js
from jointsurv.data.assembly import assemble
from jointsurv.data.options import DataOptions
from jointsurv.data.tables import LEVEL_CODES

TIMES = ["t", "entry", "exit", "last_healthy"]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=["recurrent", "illness", "unseen"])
each_graph = pytest.mark.parametrize("kind", KINDS[1:], ids=["illness", "unseen"])


def contributions(kind, visits, subjects, events=None, model=None, params=None, **options):
    likelihood = (model or kind.model).likelihood(
        visits, subjects, events=events, threads=1, **options
    )
    return likelihood.contributions(params or kind.params).sort_index()


def assert_known(kind, *data, **options):
    pd.testing.assert_frame_equal(
        contributions(kind, *data, **options), kind.expected, rtol=0, atol=1e-4
    )


def changed(table, change):
    return table.assign(**{name: change(table, name) for name in TIMES if name in table})


def long_table(visits, rows):
    """Each visit beside the row that it falls in, and an empty one for a row with no visit."""
    rows = rows.assign(row=range(len(rows)))
    visits = pd.merge_asof(
        visits.sort_values("t"),
        rows[["id", "entry", "row"]].sort_values("entry"),
        left_on="t",
        right_on="entry",
        by="id",
    )
    return rows.merge(visits[["row", "t", "y"]], how="left")


@each_kind
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, pl.LazyFrame])
def test_a_table_of_events_in_any_library_and_order(kind, convert):
    tables = [convert(t.sample(frac=1, random_state=0)) for t in with_events(kind)]
    assert_known(kind, *tables)


@each_kind
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pl.LazyFrame])
def test_a_column_for_each_date(kind, convert):
    visits, subjects, events = as_dates(kind)
    assert_known(kind, visits, convert(subjects), events)


@each_kind
def test_one_long_table(kind):
    visits, subjects, events = with_events(kind)
    assert_known(kind, subjects.merge(visits, how="left"), None, events)
    visits, subjects, events = as_dates(kind)
    assert_known(kind, subjects.merge(visits, how="left"), None, events)
    rows = recurrences_as_rows() if kind is RECURRENT else kind.subjects
    assert_known(kind, long_table(visits, rows), None)


def test_recurrences_as_rows():
    rows = recurrences_as_rows()
    assert_known(RECURRENT, RECURRENT.visits, rows.sample(frac=1, random_state=0))
    admitted = rows.status == "admission"
    marked = rows.assign(admitted=admitted, status=rows.status.mask(admitted, "0"))
    for left in ("admitted", "Surv(entry, exit, admitted)"):
        formula = left + RECURRENT.model.recurrent["admission"]
        model = RECURRENT.model.replace(recurrent={"admission": formula})
        assert_known(RECURRENT, RECURRENT.visits, marked, model=model)


@each_graph
def test_a_table_may_begin_with_the_first_state_and_repeat_the_last_status(kind):
    visits, subjects, events = with_events(kind)
    first = subjects.assign(t=subjects.entry, status="healthy")
    last = subjects.assign(t=subjects.exit).query("status == 'dead'")
    everything = pd.concat([first, events, last])[["id", "t", "status"]]
    assert_known(kind, visits, subjects, everything)
    assert_known(kind, visits, subjects.assign(status="censored"), everything)


@each_kind
def test_dates_from_each_subjects_own_origin(kind):
    def dated(table, name):
        return birth(table) + pd.to_timedelta(table[name] * 365.25, unit="D")

    def birth(table):
        return pd.Timestamp("1990-01-01") + pd.to_timedelta(37 * table.id, unit="D")

    model = kind.model.replace(origin="birth", time_unit="years")
    visits, subjects, events = (changed(t, dated) for t in with_events(kind))
    assert_known(kind, visits, subjects.assign(birth=birth), events, model=model)
    _, wide, columns = as_dates(kind)
    as_text = {
        c: dated(wide, c).map(pd.Timestamp.isoformat, "ignore") for c in wide.filter(like="date")
    }
    wide = changed(wide, dated).assign(birth=birth, **as_text)
    assert_known(kind, visits, wide, columns, model=model)


@each_kind
def test_reset_clocks_count_from_entry(kind):
    tables = with_events(kind)
    entry = tables[1].set_index("id").entry
    moved = [changed(t, lambda table, name: table[name] - table.id.map(entry)) for t in tables]
    reset = contributions(kind, *tables, model=kind.model.replace(entry_handling="reset"))
    pd.testing.assert_frame_equal(reset, contributions(kind, *moved), rtol=0, atol=1e-8)


@each_kind
@pytest.mark.parametrize("rounded", [0, 1, 2])
@pytest.mark.parametrize("origin", [0, "birth"])
def test_one_table_in_single_precision(kind, rounded, origin):
    """With events at exit, and a covariate that changes at each event."""
    visits, subjects, events = with_events(kind)
    rows = recurrences_as_rows() if kind is RECURRENT else kind.subjects
    rows = rows.assign(x=rows.groupby("id").cumcount() % 2, birth=60.0)
    rows["status"] = rows.status.replace({"admission": "0", "ill": "censored"})
    if kind is RECURRENT:
        events = pd.concat([events, subjects[["id"]].assign(t=subjects.exit)[:9]])
    else:
        events = pd.concat([events, subjects.assign(t=subjects.exit).query("status == 'dead'")])
    start = 60 * (origin == "birth")
    tables = [changed(t, lambda t, c: start + t[c] * np.pi / 3) for t in (visits, rows, events)]
    model = kind.model.replace(origin=origin)
    exact = contributions(kind, *tables, model=model)
    tables[rounded] = changed(tables[rounded], lambda table, name: table[name].astype("float32"))
    pd.testing.assert_frame_equal(contributions(kind, *tables, model=model), exact, atol=1e-3)


def test_events_that_are_truly_close_are_kept():
    visits, subjects, _ = with_events(RECURRENT)
    times = subjects.entry[0] + np.array([1.1e-7, 1.0, 1.00000013])
    cohort = assemble(RECURRENT.model, visits, subjects, None, {"id": [1] * 3, "t": times})
    np.testing.assert_allclose(cohort.history.recurrences["admission"].time, times, rtol=1e-12)


@each_graph
def test_rows_split_where_nothing_happens_and_covariates_change_across_states(kind):
    rows = kind.subjects
    middle = (rows.entry + rows.exit) / 2
    halves = pd.concat([rows.assign(exit=middle, status="censored"), rows.assign(entry=middle)])
    assert_known(kind, kind.visits, halves)


def test_a_covariate_that_changes_with_the_state_is_read_in_each():
    rows = ILLNESS.subjects
    later = rows.id.duplicated()
    params = ILLNESS.params | {"ill -> dead": dict(ILLNESS.params["ill -> dead"])}
    params["ill -> dead"]["log_rate"] -= 5 * params["ill -> dead"]["x"]
    assert_known(ILLNESS, ILLNESS.visits, rows.assign(x=rows.x + 5 * later), params=params)


def renamed(kind, names, censored):
    def rename(label):
        return " -> ".join(str(names.get(part, part)) for part in label.split(" -> "))

    def keyed(setting):
        return setting and {rename(key): value for key, value in setting.items()}

    settings = {n: keyed(getattr(kind.model, n)) for n in ("event", "clock", "interval_censored")}
    return {
        "model": kind.model.replace(**settings, censored=censored),
        "params": keyed(kind.params),
    }


@each_graph
@pytest.mark.parametrize(
    "names",
    [
        {"healthy": 1, "ill": 2, "dead": 3, "censored": 0.0},
        {"healthy": 0, "ill": 1, "dead": 2, "censored": 0},
        {"healthy": 1, "ill": 2, "dead": "dead", "censored": 0},
    ],
)
def test_numbered_states(kind, names):
    numbered = renamed(kind, names, None)
    rows = kind.subjects.assign(status=kind.subjects.status.map(names))
    assert_known(kind, kind.visits, rows, **numbered)
    visits, subjects, events = with_events(kind)
    subjects = subjects.assign(status=subjects.status.map(names))
    assert_known(kind, visits, subjects, {names["ill"]: events}, **numbered)


def labelled(table, codes):
    """As it comes from Stata or SPSS."""
    table = table.assign(status=pd.Categorical(table.status, list(codes)))
    table.attrs[LEVEL_CODES] = {"status": codes}
    return table


@pytest.mark.parametrize("censored", [None, "censored"])
@pytest.mark.parametrize("names", [{}, {"healthy": 9, "ill": 1, "dead": 2}])
def test_labelled_states_go_by_label_or_by_number(names, censored):
    codes = {"censored": 0.0, "ill": 1.0, "dead": 2.0}
    named = renamed(ILLNESS, names, censored)
    assert_known(ILLNESS, ILLNESS.visits, labelled(ILLNESS.subjects, codes), **named)
    visits, subjects, events = with_events(ILLNESS)
    assert_known(
        ILLNESS, visits, labelled(subjects, codes), labelled(events, {"ill": 1.0}), **named
    )


def test_a_labelled_recurrence():
    codes = {"0": 0.0, "1": 1.0, "2": 2.0, "admission": 3.0}
    assert_known(RECURRENT, RECURRENT.visits, labelled(recurrences_as_rows(), codes))


def history(*rows):
    """The illness-death case, and the subject 777 with these (start, stop, status, last seen)."""
    added = pd.DataFrame(rows, columns=["entry", "exit", "status", "last_healthy"])
    return pd.concat([UNSEEN.subjects, added.assign(id=777, x=0)])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 2, "ill", 1), (3, 4, "dead", 1)], "gap"),
        ([(1, 3, "ill", 1), (2, 4, "dead", 1)], "overlap"),
        ([(1, 2, "ill", 1), (2, 4, "healthy", 1)], "lacks the transition 'ill -> healthy'"),
        ([(1, 2, "dead", 1), (2, 4, "ill", 1)], "lacks the transition 'dead -> ill'"),
        ([(1, 2, "ill", 1), (2, 4, "ill", 1)], "no change of state takes 'censored'"),
        ([(1, 2, "dead", 1), (2, 4, "censored", 1)], "goes on after"),
        ([(1, 2, "sick", 1)], "'sick', which is neither a state"),
        ([(1, 2, "ill", 3), (2, 4, "dead", 3)], "ends before it starts"),
        ([(1, 2, "censored", 3)], "ends before it starts"),
        ([(1, 2, "dead", np.nan)], "'last_healthy' is missing"),
        ([(1, 2, "ill", 1), (2, 1.5, "dead", 1)], "'exit' is not after 'entry'"),
    ],
)
def test_impossible_rows_are_refused_by_subject(rows, message):
    with pytest.raises(js.DataError, match=f"(?=.*777).*{message}"):
        contributions(UNSEEN, UNSEEN.visits, history(*rows))


def with_stranger(kind, *times, known=True):
    """The subject 777, who is followed from 1 to their death at 4, has events at these times."""
    visits, subjects, events = with_events(kind)
    own = {"id": 777, "entry": 1, "exit": 4, "status": subjects.status.max(), "x": 0}
    subjects = pd.concat([subjects, pd.DataFrame([own] * known)])
    name = "admission" if kind is RECURRENT else "ill"
    added = pd.DataFrame({"id": 777, "t": times})
    return visits, subjects, {name: pd.concat([events[["id", "t"]], added])}


@pytest.mark.parametrize(
    ("kind", "time", "message", "reason", "unit"),
    [
        (RECURRENT, 1.0, "outside follow-up", "events_outside_follow_up", "events"),
        (RECURRENT, 4.1, "outside follow-up", "events_outside_follow_up", "events"),
        (RECURRENT, np.nan, "'t' is missing", "missing_times", "subjects"),
        (ILLNESS, 4.1, "outside follow-up", "events_outside_follow_up", "events"),
        (ILLNESS, 0.5, "must enter in 'healthy'", "exit_not_after_entry", "subjects"),
        (ILLNESS, np.nan, "'t' is missing", "missing_times", "subjects"),
    ],
)
def test_an_event_out_of_place_is_refused_or_dropped(kind, time, message, reason, unit):
    visits, subjects, events = with_stranger(kind, time)
    with pytest.raises(js.DataError, match=f'{message}.*777.*drop="{reason}"'):
        contributions(kind, visits, subjects, events)
    cohort = assemble(kind.model, visits, subjects, DataOptions(drop=reason), events)
    assert cohort.dropped == {f"{unit} ({reason})": 1}
    found = contributions(kind, visits, subjects, events, drop=reason)
    without = kind.expected if unit == "subjects" else contributions(kind, *with_stranger(kind))
    pd.testing.assert_frame_equal(found, without, rtol=0, atol=1e-4)


def test_events_of_unknown_subjects_and_at_one_time():
    data = with_stranger(RECURRENT, 2.0, known=False)
    with pytest.raises(js.DataError, match=r"not in the subjects table.*777"):
        contributions(RECURRENT, *data)
    assert_known(RECURRENT, *data, drop="unknown_ids")
    with pytest.raises(js.DataError, match=r"twice at one time.*777"):
        contributions(RECURRENT, *with_stranger(RECURRENT, 2.0, 2.0))
    with pytest.raises(js.DataError, match=r"Two transitions happen at one time.*777"):
        contributions(ILLNESS, *with_stranger(ILLNESS, 4.0))


@each_kind
def test_a_dropped_subject_takes_their_events_with_them(kind):
    visits, subjects, events = with_events(kind)
    first, second = events.id.unique()[:2]
    subjects = subjects.assign(
        x=subjects.x.mask(subjects.id == first), entry=subjects.entry.mask(subjects.id == second)
    )
    found = contributions(
        kind, visits, subjects, events, drop=["missing_covariates", "missing_times"]
    )
    pd.testing.assert_frame_equal(found, kind.expected.drop([first, second]), rtol=0, atol=1e-4)


def test_nothing_is_passed_over():
    visits, subjects, events = with_events(RECURRENT)
    with pytest.raises(js.DataError, match="Nothing gives the events of 'admission'"):
        contributions(RECURRENT, visits, subjects)
    with pytest.raises(js.DataError, match="'status' of the events table is 'death'"):
        contributions(RECURRENT, visits, subjects, events.assign(status="death"))
    with pytest.raises(js.ModelError, match="events= names 'visit'"):
        contributions(RECURRENT, visits, subjects, {"visit": events})
    with pytest.raises(js.ModelError, match="the model has none"):
        js.JointModel(None, "Surv(exit, status) ~ x", time="t").fit(None, subjects, events=events)
    long = long_table(UNSEEN.visits, UNSEEN.subjects)
    with pytest.raises(js.DataError, match="'last_healthy' differs between rows"):
        contributions(UNSEEN, long.assign(last_healthy=long.t), None)
