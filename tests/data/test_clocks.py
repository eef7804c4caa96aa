"""Mistaken clocks are refused with their cause, and honest cohorts are not."""

from functools import cache

import numpy as np
import pytest
from support import nafld, pbc, simulated

import jointsurv as js

MODEL = js.JointModel(
    "log(bili) ~ year + (1 + year | id)",
    "Surv(entry, exit, death) ~ value(bili)",
    time="year",
    baseline="weibull",
)


@cache
def tables():
    visits, subjects = pbc()
    return visits, subjects.assign(entry=0.0)


def accepted(visits, subjects, model=MODEL, **options):
    return model.likelihood(visits, subjects, threads=1, **options).n_subjects == len(subjects)


def entering_at(entry):
    visits, subjects = tables()
    subjects = subjects.assign(entry=entry, exit=entry + subjects.exit)
    since = visits.id.map(subjects.set_index("id").entry)
    return visits.assign(year=visits.year + since), subjects


UNITS = [
    ("years", "days", 365.25),
    ("years", "days", 365),
    ("years", "weeks", 52),
    ("years", "months", 12),
    ("months", "days", 30),
    ("weeks", "days", 7),
]


@pytest.mark.parametrize("count", [40, 312])
@pytest.mark.parametrize(("longer", "shorter", "ratio"), UNITS)
def test_two_units_are_named(longer, shorter, ratio, count):
    visits, subjects = (table[table.id <= count] for table in tables())
    with pytest.raises(
        js.DataError, match=f"'year' seems to be in {longer} and 'exit' in {shorter}"
    ):
        accepted(visits, subjects.assign(exit=subjects.exit * ratio))
    for drop in ((), "visits_after_exit"):
        with pytest.raises(js.DataError, match=f"in {shorter} and 'exit' in {longer}"):
            accepted(visits.assign(year=visits.year * ratio), subjects, drop=drop)


def test_two_units_under_delayed_entry():
    visits, subjects = simulated("cohort", 300)
    subjects[["entry", "exit"]] *= 365.25
    model = MODEL.replace(event="Surv(entry, exit, status) ~ value(bili)")
    with pytest.raises(js.DataError, match="in years and 'exit' in days"):
        accepted(visits.assign(year=visits.t, bili=np.exp(visits.y)), subjects, model)


def test_visits_by_age_with_exits_by_follow_up():
    visits, _ = entering_at(tables()[1].age)
    with pytest.raises(js.DataError, match="Every 'year' is after 'exit'"):
        accepted(visits, tables()[1], drop="visits_after_exit")


def test_visits_counted_from_a_delayed_entry():
    _, subjects = entering_at(np.random.default_rng(0).exponential(3, 312).round())
    with pytest.raises(js.DataError, match="count from each subject's entry"):
        accepted(tables()[0], subjects)
    assert accepted(tables()[0], subjects, allow_early_visits=True)


@pytest.mark.parametrize("event", ["Surv(entry, exit, death) ~ 1", "Surv(exit, death) ~ 1"])
def test_calendar_years_need_an_origin(event):
    dated = entering_at(np.linspace(1974.2, 1984, 312))
    model = MODEL.replace(event=event)
    with pytest.raises(js.DataError, match=r"calendar years.*origin=1974"):
        accepted(*dated, model)
    assert accepted(*dated, model.replace(origin=1974))
    assert accepted(*dated, model.replace(origin="entry"))


@pytest.mark.parametrize("unit", [1, 12, 365.25])
@pytest.mark.parametrize("until", [0, 0.6, 1.1, 2.1, 20])
def test_a_short_schedule_with_long_follow_up_is_honest(until, unit):
    visits, subjects = tables()
    visits = visits[visits.year <= until]
    subjects = subjects.assign(exit=subjects.exit * unit)
    assert accepted(visits.assign(year=visits.year * unit), subjects)
    # Everyone has the same few visits, in their first days.
    days = visits.id.duplicated() * (visits.groupby("id").cumcount() * 2 / 365.25)
    assert accepted(visits.assign(year=days * unit), subjects)


@pytest.mark.parametrize("cap", [0.5, 14.3 / 12, 2])
def test_follow_up_may_be_cut_short_for_everyone(cap):
    visits, subjects = tables()
    cut = subjects.assign(exit=np.minimum(subjects.exit, cap))
    assert accepted(visits, cut, drop="visits_after_exit")


def test_visits_may_go_on_after_an_event():
    visits, subjects = tables()
    early = subjects.exit * np.random.default_rng(0).uniform(0, 0.3, 312)
    assert accepted(visits, subjects.assign(exit=early), drop="visits_after_exit")


def test_a_history_before_a_delayed_entry_is_honest():
    visits, subjects = tables()
    entry = subjects.exit * np.random.default_rng(0).uniform(0, 0.9, 312)
    assert accepted(visits, subjects.assign(entry=entry))
    assert accepted(visits, subjects.assign(entry=0.02))


def test_the_age_scale_is_honest():
    model = js.JointModel("hdl ~ t + (1 | id)", "Surv(age, exit, status) ~ 1", time="t")
    assert accepted(*nafld(), model)


@pytest.mark.parametrize("entry", ["age", "60 to 65"])
def test_a_far_origin_is_named_long_before_the_steps_run_out(entry):
    aged = entering_at(tables()[1].age if entry == "age" else np.linspace(60, 65, 312))
    with pytest.warns(js.ConvergenceWarning, match=r"The origin is the cause.*origin=(26|60) "):
        fit = MODEL.fit(*aged, threads=1, max_steps=40)
    assert not fit.converged


def test_the_advised_origin_fits():
    aged = entering_at(np.linspace(60, 65, 312))
    assert MODEL.replace(origin=60).fit(*aged, threads=1).converged
