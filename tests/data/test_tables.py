"""The same cohort gives the same answer in any library, type, order, shape and unit."""

import decimal
import uuid
from functools import cache

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_same_fit, simulated

import jointsurv as js

MODEL = js.JointModel(
    "y ~ t + g + (1 | id)",
    "Surv(entry, exit, status) ~ x + w + g + value(y)",
    time="t",
    baseline="weibull",
)


def tables():
    visits, subjects = _tables()
    return visits.copy(), subjects.copy()


@cache
def _tables():
    visits, subjects = simulated("cohort", 300, seed=3)
    visits = visits[visits.id % 20 != 0]
    visits = visits.assign(y=visits.y.mask(np.arange(len(visits)) % 11 == 0))
    rng = np.random.default_rng(0)
    return visits, subjects.assign(g=rng.choice(["b", "c", "a"], 300), w=rng.normal(size=300))


@cache
def plain():
    return MODEL.fit(*tables(), threads=1)


def assert_same_likelihood(visits, subjects, model=MODEL):
    likelihood = model.likelihood(visits, subjects, threads=1)
    total = likelihood.contributions(plain().params).loglik.sum()
    assert total == pytest.approx(plain().loglik, abs=2e-3)


def in_both(change):
    return tuple(map(change, tables()))


def as_category(table):
    return table.astype({c: "category" for c in ("id", "g", "status", "y", "exit") if c in table})


def as_dictionaries(table):
    table = pa.Table.from_pandas(table).replace_schema_metadata()
    text = [c for c in ("id", "g") if c in table.column_names]
    return pa.table(
        {c: table[c].dictionary_encode() if c in text else table[c] for c in table.column_names}
    )


CONTAINERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "polars categorical": lambda table: pl.from_pandas(table).cast({pl.String: pl.Categorical}),
    "polars enum": lambda table: pl.from_pandas(table).cast({pl.String: pl.Enum(["a", "b", "c"])}),
    "dask": lambda table: dask.dataframe.from_pandas(table, npartitions=2),
    "arrow": pa.Table.from_pandas,
    "arrow dictionaries": as_dictionaries,
    "arrow from categories": lambda table: pa.Table.from_pandas(as_category(table)),
    "pandas on arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "pandas on dictionaries": lambda t: as_dictionaries(t).to_pandas(types_mapper=pd.ArrowDtype),
    "nullable": pd.DataFrame.convert_dtypes,
    "objects": lambda table: table.astype(object),
    "categories": as_category,
    "dict": lambda table: table.to_dict("list"),
    "id as the index": lambda table: table.set_index("id"),
    "repeated index": lambda table: table.set_axis([0] * len(table)),
    "shuffled": lambda table: table.sample(frac=1, random_state=1),
    "booleans": lambda table: table.astype({"x": bool} if "x" in table else {}),
    "sparse": lambda table: table.astype({"x": "Sparse[int]"} if "x" in table else {}),
    "decimals": lambda t: t.assign(w=t.w.map(decimal.Decimal)) if "w" in t else t,
    "status as text": lambda t: t.assign(status=t.status.map("{:.1f}".format)) if "w" in t else t,
    "single precision": lambda t: t.astype({c: "float32" for c in ("t", "y", "w") if c in t}),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_any_kind_of_table(kind):
    assert_same_likelihood(*in_both(CONTAINERS[kind]))


@pytest.mark.parametrize("kind", ["polars", "arrow", "shuffled"])
def test_whole_fits_agree(kind):
    assert_same_fit(plain(), MODEL.fit(*in_both(CONTAINERS[kind]), threads=1))


IDS = {
    "text": "p{}".format,
    "padded": "{:05}".format,
    "floats": lambda k: k + 0.5,
    "negative": lambda k: -k,
    "past 2^53": lambda k: 2**62 + k,
    "past 2^64": lambda k: 10**30 + k,
    "mixed": lambda k: k if k % 2 else f"p{k}",
    "uuids": lambda k: uuid.UUID(int=k),
    "dates": lambda k: pd.Timestamp("2000-01-01") + pd.Timedelta(days=k),
    "tuples": lambda k: ("site", k),
    "bytes": lambda k: str(k).encode(),
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_of_any_type_come_back_as_given(kind):
    visits, subjects = in_both(lambda t: t.assign(id=[IDS[kind](k) for k in t.id.tolist()]))
    assert_same_likelihood(visits, subjects)
    risks = plain().predict_risk(visits, subjects, landmark=3, times=[4])
    assert risks.id.tolist()[::2] == subjects.id.tolist()


@pytest.mark.parametrize("kind", [float, str, "uint64", "Int32"])
def test_the_two_tables_may_store_their_ids_differently(kind):
    visits, subjects = tables()
    assert_same_likelihood(visits.astype({"id": kind}), subjects)
    assert_same_likelihood(visits, subjects.astype({"id": kind}))


def test_one_long_table():
    visits, subjects = tables()
    long = subjects.merge(visits, how="left").sample(frac=1, random_state=0)
    fit = MODEL.fit(long, threads=1)
    assert_same_fit(plain(), fit)
    assert fit.counts.without_visits == plain().counts.without_visits >= 15


@pytest.mark.parametrize(
    ("names", "marker", "event"),
    [
        (
            ["patient id", "visit year", "serum (mg/dl)", "start age", "end age", "it's x"],
            "`serum (mg/dl)` ~ `visit year` + g + (1 | `patient id`)",
            "Surv(`start age`, `end age`, status) ~ `it's x` + w + g + value(`serum (mg/dl)`)",
        ),
        (
            ["pat.id", "t.1", "log.bili", "from", "to.2", "class"],
            "log.bili ~ t.1 + g + (1 | pat.id)",
            "Surv(from, to.2, status) ~ class + w + g + value(log.bili)",
        ),
        (
            ["número", "año", "\N{MICRO SIGN}g", "入", "出", "np"],
            "I(\N{MICRO SIGN}g) ~ año + g + (1 | número)",
            "Surv(入, 出, status) ~ np + w + g + value(\N{MICRO SIGN}g)",
        ),
    ],
)
def test_any_column_names(names, marker, event):
    renamed = dict(zip(["id", "t", "y", "entry", "exit", "x"], names, strict=True))
    model = js.JointModel(marker, event, time=names[1], baseline="weibull")
    assert_same_fit(plain(), model.fit(*in_both(lambda t: t.rename(columns=renamed)), threads=1))


@pytest.mark.parametrize(("clock", "unit"), [(365.25, 1e9), (1e-3, 1e-9), (3.15576e7, 1.0)])
def test_units_change_no_conclusion(clock, unit):
    visits, subjects = tables()
    visits = visits.assign(t=visits.t * clock, y=visits.y / unit)
    subjects[["entry", "exit"]] *= clock
    fit = MODEL.fit(visits, subjects.assign(w=(subjects.w + 2000) * unit), threads=1)
    terms = [("y", "t"), ("1", "w"), ("1", "value(y)"), ("2", "x"), ("2", "log_shape")]
    ours, theirs = ((f.params / f.std_errors)[terms] for f in (fit, plain()))
    np.testing.assert_allclose(ours, theirs, rtol=3e-3, atol=3e-3)


def dated():
    visits, subjects = tables()
    born = pd.Timestamp("1930-01-01") + pd.to_timedelta(37 * subjects.id, unit="D")
    subjects["birth"] = born

    def date(table, column):
        days = pd.to_timedelta(table[column] * 365.25, unit="D").dt.round("s")
        return table.id.map(born.set_axis(subjects.id)) + days

    dates = {column: date(subjects, column) for column in ("entry", "exit")}
    return visits.assign(t=date(visits, "t")), subjects.assign(**dates)


def each_date(change):
    return lambda t: t.assign(**{c: change(t[c]) for c in t.select_dtypes("datetime")})


@pytest.mark.parametrize(
    "change",
    [
        pd.DataFrame.copy,
        pl.from_pandas,
        pa.Table.from_pandas,
        each_date(lambda dates: dates.astype(str)),
        each_date(lambda dates: dates.astype(object)),
        each_date(lambda dates: dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        each_date(lambda dates: dates - pd.Timestamp("1960-01-01")),
    ],
    ids=["pandas", "polars", "arrow", "text", "objects", "zoned", "durations"],
)
def test_dates_given_an_origin_and_a_unit(change):
    model = MODEL.replace(origin="birth", time_unit="years")
    assert_same_likelihood(*map(change, dated()), model)


def test_serial_numbers_are_not_taken_for_dates():
    serial = each_date(lambda dates: (dates - pd.Timestamp("1960")) / pd.Timedelta(days=365.25))
    assert_same_likelihood(*map(serial, dated()), MODEL.replace(origin="birth"))
    with pytest.raises(js.DataError, match="'birth' holds plain numbers"):
        MODEL.replace(origin="birth", time_unit="days").fit(*map(serial, dated()))


def test_dates_say_what_they_lack():
    visits, subjects = dated()
    for given in (subjects, subjects.astype({"entry": "datetime64[s]"}).astype({"entry": str})):
        with pytest.raises(js.DataError, match=r"'entry'.*origin=.*time_unit="):
            MODEL.fit(visits, given)
    with pytest.raises(js.DataError, match="'entry' needs a unit"):
        MODEL.replace(origin="birth").fit(visits, subjects)
    with pytest.raises(js.DataError, match=r"'exit' must be a date like 2020-12-31 .*\d\d/\d\d/"):
        MODEL.replace(origin="birth", time_unit="years").fit(
            visits, subjects.assign(exit=subjects.exit.dt.strftime("%d/%m/%Y"))
        )


@pytest.mark.parametrize("kind", ["shuffled", "categories", "nullable", "id as the index"])
def test_the_users_tables_are_never_modified(kind):
    given = in_both(CONTAINERS[kind])
    before = [table.copy(deep=True) for table in given]
    fit = MODEL.replace(entry_handling="reset").fit(*given, threads=1)
    fit.predict_risk(*given, landmark="exit", after=[1])
    for table, copy in zip(given, before, strict=True):
        pd.testing.assert_frame_equal(table, copy, check_exact=True)


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pa.Table.from_pandas])
def test_declared_levels_choose_the_reference(convert):
    visits, subjects = tables()
    subjects["g"] = pd.Categorical(subjects.g, ["c", "unused", "a", "b"])
    terms = MODEL.fit(visits, convert(subjects), threads=1).params["y"].index
    assert [term for term in terms if term.startswith("g")] == ["g[T.a]", "g[T.b]"]


def test_markers_on_different_schedules_need_no_reshaping():
    visits, subjects = tables()
    other = visits.assign(t=visits.t * 0.9, z=np.sin(visits.index)).drop(columns="y")[::2]
    stacked = pd.concat([visits, other])
    model = MODEL.replace(markers=[MODEL.markers, "z ~ t + (1 | id)"], covariance="block")
    fit = model.fit(stacked, subjects, threads=1)
    assert fit.counts.values == {"y": visits.y.count(), "z": len(other)}
    # z is unrelated to y and to the hazards, so the likelihood factorises.
    np.testing.assert_allclose(fit.params[plain().params.index], plain().params, atol=2e-3)


def test_a_covariate_that_changes_may_come_by_visit_or_by_period():
    visits, subjects = tables()
    subjects = subjects[subjects.id.isin(visits.id)]
    switch = visits.groupby("id").t.median()
    visits["x"] = 1.0 * (visits.t > visits.id.map(switch))
    by_visit = MODEL.fit(visits, subjects.drop(columns="x"), threads=1)
    at = subjects.id.map(visits[visits.x == 1].groupby("id").t.min())
    before = subjects.assign(x=0, exit=at.fillna(subjects.exit), status=subjects.status * at.isna())
    periods = pd.concat([subjects.assign(x=1, entry=at)[at.notna()], before])
    assert_same_fit(by_visit, MODEL.fit(visits.drop(columns="x"), periods, threads=1))


def test_a_long_table_may_hold_periods_that_start_between_visits():
    visits, subjects = tables()
    middle = (subjects.entry + subjects.exit) / 2
    first = subjects.assign(exit=middle, status=0, x=0)
    periods = pd.concat([subjects.assign(entry=middle), first])
    rows = visits.merge(periods).query("entry <= t <= exit")
    long = pd.concat([rows, periods])
    fit = MODEL.fit(long, threads=1)
    assert_same_fit(fit, MODEL.fit(visits, periods, threads=1))
    risks = [fit.predict_risk(*t, landmark=6, times=[8]) for t in ([long], [visits, periods])]
    pd.testing.assert_frame_equal(*(r.set_index(["id", "cause"]).sort_index() for r in risks))


def test_a_risk_depends_on_no_one_else_in_the_batch():
    visits, subjects = tables()
    everyone = plain().predict_risk(visits, subjects, landmark=3, times=[5, 9])
    one = subjects[subjects.g == "c"].iloc[[4]].astype({"g": "category"})
    own = visits[visits.id.isin(one.id)][::-1]
    alone = plain().predict_risk(own, one[["id", "x", "w", "g"]], landmark=3, times=[5, 9])
    np.testing.assert_allclose(alone.risk, everyone.risk[everyone.id.isin(one.id)], atol=1e-9)
