"""Columns that are really functions of time are refused with their term, and true steps are not."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import pbc

import jointsurv as js
from jointsurv.data import shards
from jointsurv.spec.transforms import natural_spline

MODEL = js.JointModel(
    "log(bili) ~ year + x + (1 | id)",
    "Surv(exit, death) ~ trt + age + sex + value(bili)",
    time="year",
    baseline="exponential",
)


@cache
def cohort(schedule="irregular"):
    """With two hidden numbers for each subject, which the model does not name."""
    visits, subjects = pbc()
    rng = np.random.default_rng(0)
    subjects = subjects.assign(onset=rng.uniform(0, 6, 312), hidden=rng.normal(size=312))
    if schedule == "yearly":
        visits = visits.assign(year=np.floor(visits.year)).drop_duplicates(["id", "year"])
    if schedule == "twice":
        visits = visits.groupby("id").head(2)
    return visits.merge(subjects), subjects


def likelihood(column, schedule="irregular", model=MODEL):
    rows, subjects = cohort(schedule)
    visits = rows[["id", "year", "bili"]].assign(x=column(rows))
    return model.likelihood(visits, subjects, threads=1)


def running(rows, values):
    return pd.Series(values).groupby(rows.id).cumsum()


def draws():
    return np.random.default_rng(1)


EXACT = {
    "I(trt * year)": lambda d: d.year * d.trt,
    "I(age * year)": lambda d: (d.year * d.age).astype("float32"),
    "I((sex == 'f') * year)": lambda d: d.year * (d.sex == "f"),
    "I(age + year)": lambda d: d.age + d.year,
    "I((age + year)**2)": lambda d: (d.age + d.year) ** 2,
    "I(log(age + year))": lambda d: np.log(d.age + d.year),
    "I(floor(age + year))": lambda d: np.floor(d.age + d.year),
    "I(maximum(age + year - 60, 0))": lambda d: np.maximum(d.age + d.year - 60, 0),
    "I(year**2)": lambda d: (d.year**2).round(2),
    "I(log(year + 1))": lambda d: np.log1p(d.year),
    "I(trt * sqrt(year))": lambda d: d.trt * np.sqrt(d.year),
    "I(trt * maximum(year - 2.5, 0))": lambda d: d.trt * np.maximum(d.year - 2.5, 0),
    "I(minimum(year, 3))": lambda d: np.minimum(d.year, 3),
    "I(year > 2)": lambda d: d.year > 2,
    "I(age + year > 60)": lambda d: d.age + d.year > 60,
}
OTHERS = {
    "hidden slope": lambda d: d.hidden * d.year,
    "hidden age": lambda d: (50 + 9 * d.hidden + d.year).round(1),
    "hidden age squared": lambda d: (50 + 9 * d.hidden + d.year) ** 2,
    "own hinge": lambda d: np.maximum(d.year - d.onset, 0),
    "spline": lambda d: natural_spline((0, 1.5, 4, 14))(d.year)[:, 1],
    "spline by arm": lambda d: d.trt * natural_spline((0, 1.5, 4, 14))(d.year)[:, 2],
    "spline of age": lambda d: natural_spline((25, 50, 60, 90))(d.age + d.year)[:, 1],
    "season": lambda d: np.sin(d.year * 2),
}
STEPS = {
    "laboratory value": lambda d: d.albumin,
    "stage": lambda d: d.stage,
    "sign": lambda d: d.hepato.fillna(0),
    "switch": lambda d: d.year > d.onset,
    "switch of dose": lambda d: d.hidden * (d.year > d.onset),
    "switch of drug": lambda d: np.where(d.year > d.onset, "second", "first"),
    "rare switch": lambda d: (d.year > d.onset) & (d.hidden > 1.8),
    "admissions so far": lambda d: running(d, draws().poisson(1, len(d))),
    "dose so far": lambda d: running(d, draws().uniform(0.5, 1.5, len(d))),
    "visits so far": lambda d: d.groupby("id").cumcount(),
    "titration": lambda d: 10 * np.minimum(d.groupby("id").cumcount(), np.ceil(d.onset)),
    "rising weight": lambda d: 70 + 9 * d.hidden + d.year + draws().normal(0, 0.5, len(d)),
    "highest so far": lambda d: d.groupby("id").protime.cummax(),
}


@pytest.mark.parametrize("term", EXACT)
def test_the_term_to_write_gives_the_column(term):
    with pytest.raises(js.DataError, match=f"'x' is a function of 'year'.* {re.escape(term)}[.]"):
        likelihood(EXACT[term])
    # With a marker that is the column itself, a coefficient of 1 leaves no residual.
    rows, subjects = cohort()
    model = MODEL.replace(markers=f"y ~ 0 + {term}", event="Surv(exit, death) ~ 1", id="id")
    visits = rows[["id", "year"]].assign(y=EXACT[term](rows) + draws().normal(0, 0.01, len(rows)))
    fit = model.fit(visits, subjects, threads=1)
    assert fit.params["y", "sigma"] == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("schedule", ["irregular", "yearly"])
@pytest.mark.parametrize("name", OTHERS)
def test_other_functions_of_time_are_refused(name, schedule):
    with pytest.raises(js.DataError, match="'x' is a function of 'year'"):
        likelihood(OTHERS[name], schedule)


@pytest.mark.parametrize("schedule", ["yearly", "twice"])
@pytest.mark.parametrize("term", ["I(age * year)", "I(age + year)", "I((age + year)**2)"])
def test_sparse_schedules_hide_nothing(term, schedule):
    with pytest.raises(js.DataError, match="'x' is a function of 'year'"):
        likelihood(EXACT[term], schedule)


def test_periods_of_time_as_text_are_refused():
    with pytest.raises(js.DataError, match=r"I\(year > "):
        likelihood(lambda d: pd.cut(d.year, [-1, 1.5, 4, 20]).astype(str))


@pytest.mark.parametrize("schedule", ["irregular", "yearly"])
@pytest.mark.parametrize("name", STEPS)
def test_true_steps_are_accepted(name, schedule):
    if (name, schedule) == ("visits so far", "yearly"):  # A crossover when all are seen.
        assert likelihood(lambda d: d.trt * (d.year >= 1), "yearly").n_subjects == 312
    else:
        assert likelihood(STEPS[name], schedule).n_subjects == 312


def test_the_evidence_is_gathered_from_every_shard(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", 8)
    with pytest.raises(js.DataError, match=r"I\(trt \* year\)"):
        likelihood(EXACT["I(trt * year)"])
    assert likelihood(STEPS["switch"]).n_subjects == 312


def test_changing_covariates_are_counted_and_stored(tmp_path):
    rows, subjects = cohort()
    visits = rows[["id", "year", "bili"]].assign(x=STEPS["switch"](rows))
    fit = MODEL.fit(visits, subjects, threads=1)
    switched = int((visits.groupby("id").x.nunique() > 1).sum())
    fit.save(tmp_path / "fit.json")
    assert js.load(tmp_path / "fit.json").counts.changing == {"x": switched}
    assert f"x in {switched} subjects; each value holds until the next" in fit.summary()


def test_a_function_of_time_that_only_visits_need_is_fitted_but_not_forecast():
    rows, subjects = cohort()
    visits = rows[["id", "year", "bili"]].assign(x=rows.year * rows.trt)
    model = MODEL.replace(event="Surv(exit, death) ~ trt + random(bili)")
    fit = model.fit(visits, subjects, threads=1)
    written = model.replace(markers="log(bili) ~ year + year:trt + (1 | id)")
    assert fit.loglik == pytest.approx(written.fit(visits, subjects, threads=1).loglik)
    with pytest.raises(js.DataError, match=r"write I\(trt \* year\)"):
        fit.predict_markers(visits, subjects, landmark=2, times=[3])
