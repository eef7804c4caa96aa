"""How a number was stored or computed never decides which side of a boundary it is on."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import pbc

import jointsurv as js
from jointsurv.data import rounding

MODEL = js.JointModel(
    "log(bili) ~ year + (1 | id)",
    "Surv(entry, exit, death) ~ x + value(bili)",
    time="year",
    baseline="exponential",
)
BLURS = {
    "single": lambda times: times.astype("float32"),
    "single, then double": lambda times: times.astype("float32").astype(float),
    "single, as text": lambda times: times.astype("float32").astype(str).astype(float),
    "above": lambda times: times * (1 + 1e-15) + 1e-15,
    "below": lambda times: times * (1 - 1e-15) - 1e-15,
}
blurs = pytest.mark.parametrize("blur", BLURS.values(), ids=BLURS)


@cache
def tables():
    """Everyone has a visit on the day of exit, at which x is recorded anew."""
    visits, subjects = (table[table.id <= 100] for table in pbc())
    visits = visits[visits.year < visits.id.map(subjects.set_index("id").exit)]
    last = subjects[["id"]].assign(year=subjects.exit, bili=2.0)
    visits = pd.concat([visits[["id", "year", "bili"]], last], ignore_index=True)
    visits["x"] = np.random.default_rng(0).normal(size=len(visits))
    return visits, subjects.assign(entry=0.0)


def contributions(visits, subjects, model=MODEL, **options):
    likelihood = model.likelihood(visits, subjects, threads=1, **options)
    params = likelihood.unpack(np.linspace(0.1, 0.3, len(likelihood.index)))
    params["1", "log_rate[0]" if model.knots else "log_rate"] = -3
    return likelihood.contributions(params).loglik


def assert_same(found, expected):
    pd.testing.assert_series_equal(found, expected, rtol=1e-4)


@blurs
def test_a_covariate_recorded_at_exit(blur):
    visits, subjects = tables()
    expected = contributions(visits, subjects)
    assert_same(contributions(visits.assign(year=blur(visits.year)), subjects), expected)
    blurred = subjects.assign(exit=blur(subjects.exit), entry=blur(subjects.entry))
    assert_same(contributions(visits, blurred), expected)


@blurs
def test_times_from_each_subjects_own_origin(blur):
    visits, subjects = tables()
    model = MODEL.replace(origin="age")
    aged = subjects.assign(entry=blur(subjects.age), exit=subjects.age + subjects.exit)
    year = blur(visits.year + visits.id.map(subjects.set_index("id").age))
    found = contributions(visits.assign(year=year), aged, model)
    assert_same(found, contributions(visits, subjects))


@blurs
def test_a_visit_at_the_start_of_a_period(blur):
    visits, subjects = tables()
    turn = subjects.id.map(visits.groupby("id").year.apply(lambda years: years.iloc[1]))
    subjects, turn = subjects[turn < subjects.exit], turn[turn < subjects.exit]
    visits = visits[visits.id.isin(subjects.id)].drop(columns="x")
    model = MODEL.replace(markers="log(bili) ~ year + x + (1 | id)")

    def periods(start):
        before = subjects.assign(exit=turn, death=0, x=0)
        return pd.concat([before, subjects.assign(entry=start, x=3)])

    expected = contributions(visits, periods(turn), model)
    assert_same(contributions(visits, periods(blur(turn)), model), expected)
    assert_same(
        contributions(visits.assign(year=blur(visits.year)), periods(turn), model), expected
    )


@blurs
def test_an_exit_at_entry_is_never_after_it(blur):
    visits, subjects = tables()
    entry = subjects.exit.where(subjects.id <= 20, 0)
    blurred = subjects.assign(entry=entry, exit=blur(subjects.exit))
    with pytest.raises(js.DataError, match="'exit' is not after 'entry' for 20 subjects"):
        contributions(visits, blurred)


def test_an_exit_just_after_entry_is_kept():
    visits, subjects = tables()
    assert len(contributions(visits, subjects.assign(entry=subjects.exit * (1 - 1e-8)))) == 100


@blurs
def test_entries_and_visits_at_the_origin_are_counted_there(blur):
    visits, subjects = tables()
    moved = subjects.assign(entry=blur(subjects.entry + 1 / 3), exit=subjects.exit + 1 / 3)
    visits = visits.assign(year=blur(visits.year + 1 / 3))
    counts = MODEL.replace(origin=1 / 3).fit(visits, moved, threads=1).counts
    assert (counts.delayed, counts.visits_before_entry) == (0, 0)


@blurs
@pytest.mark.parametrize("parts", [10, 7])
def test_an_event_at_a_knot(blur, parts):
    visits, subjects = tables()
    subjects = subjects.assign(exit=np.ceil(subjects.exit * parts / 3) * 3 / parts)
    model = MODEL.replace(baseline="piecewise", knots=np.array([6, 12, 27, 39]) / parts)
    found = contributions(visits, subjects.assign(exit=blur(subjects.exit)), model)
    assert_same(found, contributions(visits, subjects, model))


@blurs
@pytest.mark.parametrize("limit", [0.7, np.log(2), 0])
def test_a_value_at_a_detection_limit(blur, limit):
    visits, subjects = tables()
    visits = visits.assign(y=np.clip(np.log(visits.bili), limit, 2.3))
    model = MODEL.replace(
        markers="y ~ year + (1 | id)",
        event="Surv(exit, death) ~ value(y)",
        family=f"gaussian(lower={float(limit)}, upper=2.3)",
    )
    found = contributions(visits.assign(y=blur(visits.y)), subjects, model)
    assert_same(found, contributions(visits, subjects, model))


@pytest.mark.parametrize("term", ["I(dose > 0.1)", "I(dose == 0.7)", "C(dose)"])
def test_a_single_precision_covariate_means_its_decimal(term):
    visits, subjects = tables()
    subjects = subjects.assign(dose=np.resize([0.1, 0.3, 0.7], 100))
    model = MODEL.replace(event=f"Surv(exit, death) ~ {term}")
    found = contributions(visits, subjects.astype({"dose": "float32"}), model)
    assert_same(found, contributions(visits, subjects, model))


def test_every_short_decimal_survives_single_precision():
    rng = np.random.default_rng(0)
    digits, powers = rng.integers(1, 10**6, 20000), rng.integers(0, 12, 20000)
    decimals = np.array([float(f"{d}e-{p}") for d, p in zip(digits, powers, strict=True)])
    stored = decimals.astype("float32").astype(float)
    np.testing.assert_array_equal(rounding.as_typed(stored), decimals)
    doubles = rng.normal(size=1000)
    np.testing.assert_array_equal(rounding.as_typed(doubles), doubles)


@cache
def _fit():
    return MODEL.fit(*tables(), threads=1)


@blurs
@pytest.mark.parametrize("landmark", [0.7, 1 / 3])
def test_a_visit_at_the_landmark(blur, landmark):
    person = pd.DataFrame({"id": 1, "year": [0, landmark], "bili": [1, 20], "x": [0, 2]})

    def risks(visits, landmark):
        found = _fit().predict_risk(visits, landmark=landmark, times=[3])
        return found.select_dtypes("float")

    expected = risks(person, landmark)
    blurred = blur(person.year)
    pd.testing.assert_frame_equal(risks(person.assign(year=blurred), landmark), expected)
    pd.testing.assert_frame_equal(risks(person, float(blurred[1])), expected)
