"""What is skipped, counted or refused, and what each refusal says."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import assert_same_fit, simulated

import jointsurv as js
from jointsurv.spec import limits

EVENT = "Surv(entry, exit, status) ~ "
MODEL = js.JointModel("y ~ t + (1 | id)", EVENT + "x + value(y)", time="t", baseline="exponential")
BAD = [3, 7]


@cache
def _tables():
    visits, subjects = simulated("cohort", 200, seed=5)
    return visits, subjects.assign(w=np.random.default_rng(0).normal(size=200))


@pytest.fixture
def visits():
    return _tables()[0].copy()


@pytest.fixture
def subjects():
    return _tables()[1].copy()


def fit(*tables, model=MODEL, **options):
    return model.fit(*tables, threads=1, **options)


def refusal(*tables, **options):
    with pytest.raises(js.DataError) as caught:
        fit(*tables, **options)
    return str(caught.value)


def spoil(table, column, value):
    """Changes the last row of each bad subject."""
    rows = table.id.isin(BAD) & ~table.id.duplicated(keep="last")
    kind = object if isinstance(value, str) else float
    return table.assign(**{column: table[column].astype(kind).mask(rows, value)}), rows


@pytest.mark.parametrize(
    ("column", "value", "problem", "reason"),
    [
        ("x", np.nan, "'x' is missing", "missing_covariates"),
        ("exit", np.nan, "'exit' is missing", "missing_times"),
        ("status", np.nan, "'status' is missing", "missing_times"),
        ("exit", 0, "'exit' is not after 'entry'", "exit_not_after_entry"),
        ("entry", -1, "'entry' is before the origin", "entry_before_origin"),
    ],
)
def test_bad_subjects_are_refused_or_dropped(visits, subjects, column, value, problem, reason):
    spoilt, rows = spoil(subjects, column, value)
    expected = rf'{problem}.* 2 subjects \(id 3, 7\).*drop="{reason}"'
    assert re.search(expected, refusal(visits, spoilt))
    dropped = fit(visits, spoilt, drop=reason)
    assert_same_fit(dropped, fit(visits[~visits.id.isin(BAD)], subjects[~rows]))
    assert f"2 subjects ({reason})" in dropped.summary()


@pytest.mark.parametrize(
    ("column", "value", "problem", "ids", "reason"),
    [
        ("t", 1e3, "'t' is after 'exit'", "3, 7", "visits_after_exit"),
        ("t", np.nan, "'t' is missing", "3, 7", "missing_times"),
        ("dose", np.nan, "'dose' is missing", "3, 7", "missing_covariates"),
        ("id", 999, "'id' is not in the subjects table", "999", "unknown_ids"),
    ],
)
def test_bad_visits_are_refused_or_dropped(visits, subjects, column, value, problem, ids, reason):
    model = MODEL.replace(markers="y ~ t + dose + (1 | id)", event=EVENT + "x + random(y)")
    visits = visits.assign(dose=np.sin(visits.index)).sample(frac=1, random_state=0)
    spoilt, rows = spoil(visits.sort_values("id", kind="stable"), column, value)
    expected = rf'{problem} for 2 visits \(id {ids}.*drop="{reason}"'
    assert re.search(expected, refusal(spoilt, subjects, model=model))
    dropped = fit(spoilt.iloc[::-1], subjects, model=model, drop=[reason])
    assert_same_fit(dropped, fit(visits.loc[rows.index[~rows]], subjects, model=model))
    assert f"2 visits ({reason})" in dropped.summary()


@pytest.mark.parametrize("value", [np.inf, -np.inf, "abc"])
@pytest.mark.parametrize("column", ["t", "y", "entry", "exit", "status"])
def test_infinities_and_stray_words_are_refused(visits, subjects, column, value):
    tables = [spoil(t, column, value)[0] if column in t else t for t in (visits, subjects)]
    problem = "'abc'" if value == "abc" else "infinite"
    assert re.search(rf"'{column}' .*{problem} for 2 \w+ \(id 3, 7\)", refusal(*tables))


@pytest.mark.parametrize("term", ["w", "x", "exp(w)", "I(w > 0)", "I(x == 1)", "bs(w, df=4)"])
@pytest.mark.parametrize("value", [np.inf, "unknown"])
def test_a_covariate_with_a_stray_value_is_never_a_factor(visits, subjects, term, value):
    for column in ("w", "x"):
        subjects, _ = spoil(subjects, column, value)
    message = refusal(visits, subjects, model=MODEL.replace(event=EVENT + term))
    assert re.search(rf"'[wx]'.*{'unknown' if value == 'unknown' else 'infinite'}", message)


@pytest.mark.parametrize("twin", ["Male", "male ", "male."])
def test_levels_that_differ_only_in_their_typing_are_refused(visits, subjects, twin):
    spoilt, _ = spoil(subjects.assign(x=subjects.x.map({0: "male", 1: "female"})), "x", twin)
    with pytest.raises(js.DataError, match=f"'x' has both .*'{twin}'"):
        MODEL.likelihood(visits, spoilt)
    MODEL.likelihood(visits, spoilt.astype({"x": "category"}))


def test_genotypes_differ_by_case(visits, subjects):
    typed = subjects.assign(x=np.resize(["AA", "Aa", "aa"], 200))
    assert ("1", "x[T.aa]") in MODEL.likelihood(visits, typed).index


def test_blank_text_is_a_missing_covariate(visits, subjects):
    spoilt, _ = spoil(subjects.assign(x=subjects.x.map({0: "m", 1: "f"})), "x", " ")
    assert "'x' is missing for 2 subjects (id 3, 7)" in refusal(visits, spoilt)


def test_the_log_of_zero_is_refused(visits, subjects):
    spoilt, _ = spoil(visits.assign(y=np.exp(visits.y)), "y", 0)
    message = refusal(spoilt, subjects, model=MODEL.replace(markers="log(y) ~ t + (1 | id)"))
    assert "'log(y)' is not a finite number for 2 visits (id 3, 7)" in message


def test_what_is_skipped_or_kept_is_counted(visits, subjects):
    visits = visits[visits.id > 10].copy()
    entry = visits.id.map(subjects.set_index("id").entry)
    early = visits.index[(visits.t == entry) & (entry > 0)][:5]
    visits.loc[early, "t"] *= 0.5
    gaps = visits.index[visits.id.duplicated()][:7]
    found = fit(visits.assign(y=visits.y.mask(visits.index.isin(gaps))), subjects)
    assert_same_fit(found, fit(visits.drop(gaps), subjects))
    assert found.n_subjects == 200
    assert found.loglik != pytest.approx(fit(visits.drop([*gaps, *early]), subjects).loglik)
    unseen = 200 - visits.id.nunique()
    for count in (f"{unseen} have no visits", "5 before entry", "7 missing marker values"):
        assert count in " ".join(found.summary().split())


def test_a_visit_at_exit_survives_single_precision(visits, subjects):
    last = subjects[["id"]].assign(t=subjects.exit.astype("float32"), y=0.0)
    assert (last.t > subjects.exit).any()
    assert fit(pd.concat([visits, last]), subjects).counts.visits == len(visits) + 200


def test_visits_that_all_precede_entry_suggest_two_clocks(visits, subjects):
    subjects[["entry", "exit"]] += 50
    message = refusal(visits, subjects)
    assert re.search(rf"'t' is before 'entry' in all {len(visits):,} visits \(id 1, 2", message)
    assert "allow_early_visits=True" in message
    assert fit(visits, subjects, allow_early_visits=True).counts.visits_before_entry == len(visits)


def test_a_repeated_subject(visits, subjects):
    twice = pd.concat([subjects, subjects[subjects.id.isin(BAD)]])
    assert re.search(r"'id' is repeated.* 2 subjects \(id 3, 7\)", refusal(visits, twice))


def test_periods_must_meet_and_end_at_the_event(visits, subjects):
    subjects.loc[subjects.id == 3, "status"] = 0
    row = subjects[subjects.id == 3]
    later = row.assign(entry=row.exit + 1, exit=row.exit + 2)
    assert re.search(r"gap.*\(id 3\)", refusal(visits, pd.concat([subjects, later])))
    subjects.loc[subjects.id == 3, "status"] = 1
    rows = pd.concat([subjects, later.assign(entry=row.exit)])
    assert re.search(r"event is followed.*\(id 3\)", refusal(visits, rows))


def test_a_long_table_must_repeat_each_outcome(visits, subjects):
    long, _ = spoil(visits.merge(subjects), "exit", 99)
    assert re.search(r"'exit'.* differs between rows for 2 subjects \(id 3, 7\)", refusal(long))


def test_a_long_table_keeps_a_subject_whose_every_visit_is_dropped(visits, subjects):
    late = visits.assign(t=visits.t + 100 * visits.id.isin(BAD))
    found = fit(subjects.merge(late, how="left"), drop="visits_after_exit")
    assert_same_fit(found, fit(visits[~visits.id.isin(BAD)], subjects))


def test_r_coding_of_the_status(visits, subjects):
    died = 1 * (subjects.status > 0)
    message = refusal(visits, subjects.assign(status=died + 1))
    assert re.search(r"'status' holds only 1, 2 for all 200 subjects \(id 1.*censored=1", message)
    assert "censored=1" in refusal(visits, subjects.assign(status=subjects.status + 1))
    recoded = fit(visits, subjects.assign(status=died + 1), model=MODEL.replace(censored=1))
    assert_same_fit(recoded, fit(visits, subjects.assign(status=died)))
    both = fit(visits, subjects.assign(status=died + 1), model=MODEL.replace(censored=0))
    assert both.causes == ["1", "2"]


def test_named_statuses_need_the_censoring_label(visits, subjects):
    named = subjects.assign(status=subjects.status.map({0: "alive", 1: "cancer", 2: "other"}))
    assert "censored=" in refusal(visits, named)
    assert "'Alive'" in refusal(visits, named, model=MODEL.replace(censored="Alive"))
    assert "label '9'" in refusal(visits, subjects, model=MODEL.replace(censored=9))
    found = fit(visits, named, model=MODEL.replace(censored="alive"))
    assert found.causes == ["cancer", "other"]
    assert_same_fit(found, fit(visits, subjects))


@pytest.mark.parametrize("column", ["id", "t", "y", "entry", "exit", "status", "x"])
def test_an_unknown_column_is_named_with_its_likely_spelling(visits, subjects, column):
    tables = (table.rename(columns={column: column.upper()}) for table in (visits, subjects))
    assert re.search(rf"no column '{column}'.*mean '{column.upper()}'", refusal(*tables))


def test_unusable_tables(visits, subjects):
    assert "read_table" in refusal("visits.csv", subjects)
    assert "not ndarray" in refusal(visits.to_numpy(), subjects)
    assert "not a table" in refusal({"id": [1], "t": [1, 2]}, subjects)
    assert "no column 'id'" in refusal(visits, pd.DataFrame())
    assert "no rows" in refusal(visits, subjects[:0])
    assert "'y' has no values" in refusal(visits[:0], subjects)
    assert "'y' has no values" in refusal(visits.assign(y=None), subjects)
    assert "more than one column named 'x'" in refusal(visits, subjects[[*subjects, "x"]])
    assert "missing in 2 rows (row 3, 7," in refusal(visits, spoil(subjects, "id", np.nan)[0])
    assert "lost digits" in refusal(visits, subjects.assign(id=subjects.id + 1e17))
    assert "such as 007" in refusal(visits, subjects.assign(id=subjects.id.map("{:04}".format)))
    assert "is a date" in refusal(visits, subjects.assign(x=pd.Timestamp("2020-01-01")))
    for column in ("id", "x", "exit"):
        assert f"'{column}'" in refusal(visits, subjects.assign(**{column: [[1, 2]] * 200}))
    nothing = refusal(visits, subjects.assign(x=np.nan), drop="missing_covariates")
    assert "No subject is left" in nothing


def test_a_covariate_in_both_tables_must_agree(visits, subjects):
    model = MODEL.replace(markers="y ~ t + x + (1 | id)")
    visits = visits.merge(subjects[["id", "x"]])
    assert fit(visits.astype({"x": "category"}), subjects, model=model).converged
    message = refusal(spoil(visits, "x", 5)[0], subjects, model=model)
    assert "'x' differs between the two tables for 2 visits (id 3, 7)" in message


def test_the_hazard_needs_one_value_of_a_covariate_at_a_time(visits, subjects):
    visits = pd.concat([visits.assign(dose=0), visits[visits.id == 3].assign(dose=1)])
    message = refusal(visits, subjects, model=MODEL.replace(event=EVENT + "dose"))
    assert "'dose' has two values at one 't' for 1 subject (id 3)" in message


def test_a_precomputed_function_of_time_is_not_taken_for_steps(visits, subjects):
    model = MODEL.replace(markers="y ~ t + t2 + (1 | id)")
    assert "I(t**2)" in refusal(visits.assign(t2=visits.t**2), subjects, model=model)


def test_no_one_borrows_a_neighbours_covariate(visits, subjects):
    model = MODEL.replace(markers="y ~ t + lab + (1 | id)", event=EVENT + "random(y)")
    visits = visits.assign(lab=visits.id % 2)
    found = fit(visits, subjects, model=model)
    with pytest.raises(js.DataError, match=r"'lab'.*\(id 3\)"):
        found.predict_markers(visits[visits.id != 3], subjects, landmark=30, times=[31])


def test_an_ordinal_marker_needs_a_stated_order(visits, subjects):
    model = MODEL.replace(family="ordinal")
    grade = pd.qcut(visits.y, 3, labels=["low", "medium", "high"])
    for unordered in (grade.astype(str), grade.astype(str).astype("category")):
        assert "ordered categorical" in refusal(visits.assign(y=unordered), subjects, model=model)
    found = fit(visits.assign(y=grade), subjects, model=model)
    assert "low < medium < high" in found.summary()


def test_what_cannot_be_estimated_is_named(visits, subjects):
    collinear = MODEL.replace(event=EVENT + "x + w + I(2 * w - x)")
    assert re.search("collinear with.*'x', 'w'", refusal(visits, subjects, model=collinear))
    assert "'x'" in refusal(visits, subjects.assign(x=1))
    twins = MODEL.replace(markers=[MODEL.markers, "z ~ t + (1 | id)"])
    assert "'y' and 'z' duplicate" in refusal(visits.assign(z=2 * visits.y), subjects, model=twins)
    third = MODEL.replace(baseline={3: "weibull"})
    assert "cause '3' has no events" in refusal(visits, subjects, model=third)
    assert "no events" in refusal(visits, subjects.assign(status=0))


def test_limits_on_data(visits, subjects, monkeypatch):
    assert "Too many causes in 'status'" in refusal(visits, subjects.assign(status=subjects.id))
    crowd = visits.iloc[[0] * (limits.ROWS_A_SUBJECT + 1)]
    assert "Too many visits for one subject" in refusal(crowd, subjects)
    monkeypatch.setattr(limits, "ROWS", 250)
    assert "Too many rows in visits" in refusal(visits, subjects)


def test_weights_and_clusters_are_checked(visits, subjects):
    subjects = subjects.assign(n=1.0, site=subjects.id % 20)
    assert "negative for 2 subjects" in refusal(visits, spoil(subjects, "n", -1)[0], weights="n")
    assert fit(visits, spoil(subjects, "n", 0)[0], weights="n").n_subjects == 198
    message = refusal(visits, spoil(subjects, "site", np.nan)[0], cluster="site")
    assert "'site' is missing for 2 subjects (id 3, 7)" in message
    with pytest.raises(js.ModelError, match="Choose from missing_covariates"):
        fit(visits, subjects, drop=True)
