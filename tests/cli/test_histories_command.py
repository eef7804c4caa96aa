"""Histories through the command: flags, model files, and every use of a stored fit."""

import io
import json
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
from histories import RECURRENT, UNSEEN, cohort_of, fit_of
from support import flat

from jointsurv.cli import build_parser, main
from jointsurv.cli.models import build_model

MARKER = ["--marker", "y ~ t + (1 + t | id)", "--time", "t", "--baseline", "weibull"]
HAZARD = "Surv(entry, exit, status) ~ x + value(y)"
RECURRING = [
    *MARKER,
    *("--event", f"{HAZARD} + random(admission)", "--covariance", "block"),
    *("--recurrent", "admission=~ x + value(y) + (1 | id)"),
]
FALLING_ILL = [
    *MARKER,
    *(word for label in UNSEEN.model.event for word in ("--event", f"{label}={HAZARD}")),
    *("--censored", "censored", "--interval-censored", "healthy -> ill=last_healthy"),
]
DATA = ["--visits", "visits.csv", "--subjects", "subjects.csv", "--threads", "1"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        found = main(arguments)
        printed = capsys.readouterr()
        assert found == code, printed.err
        return printed.err if code else printed.out

    return run


def write(kind):
    visits, subjects, events = cohort_of(kind)
    subjects = subjects.assign(first=subjects.id.map(events.groupby("id").t.min()))
    for name, table in {"visits": visits, "subjects": subjects, "events": events}.items():
        table.to_csv(f"{name}.csv", index=False)


def assert_expected(printed, kind):
    np.testing.assert_allclose(flat(json.loads(printed)["params"]), fit_of(kind).params, atol=1e-3)


def test_flags_state_each_kind_of_model():
    def model(*flags):
        return build_model(build_parser().parse_args(["fit", *flags]))

    assert model(*RECURRING).recurrent == RECURRENT.model.recurrent
    found = model(*FALLING_ILL, "--clock", "ill -> dead=reset", "--informative-visits", "~ x")
    assert found.event == UNSEEN.model.event
    assert found.interval_censored == UNSEEN.model.interval_censored
    assert (found.clock, found.informative_visits) == ({"ill -> dead": "reset"}, "~ x")


def test_a_file_of_events_for_the_fit_and_for_what_follows(run):
    write(RECURRENT)
    printed = run("fit", *DATA, *RECURRING, "--events", "events.csv", "--json", "--save", "f.json")
    assert_expected(printed, RECURRENT)
    diagnose = ["diagnose", "f.json", *DATA, "--table", "martingale-residuals"]
    table = pd.read_csv(io.StringIO(run(*diagnose, "--events", "admission=events.csv")))
    residuals = fit_of(RECURRENT).martingale_residuals().residual
    np.testing.assert_allclose(table.residual, residuals, atol=1e-3)
    assert "Pass --events with these data too" in run(*diagnose, code=2)
    Path("none.csv").write_text("id,t\n")
    table = pd.read_csv(io.StringIO(run(*diagnose, "--events", "none.csv")))
    assert not table.event[table.cause == "admission"].any()

    given = ["f.json", *DATA, "--events", "events.csv"]
    ids = pd.read_csv("subjects.csv").id
    pd.DataFrame({"id": ids, "g": ids % 3}).to_csv("candidates.csv", index=False)
    scanned = run("scan", *given, "--candidates", "candidates.csv", "--cause", "admission")
    assert pd.read_csv(io.StringIO(scanned)).p_value.between(1e-3, 1).all()
    assert "admission" in run("compare", *given, "--table", "results", "--per", "sd")
    assert "admission" in run("predict", *given, "--table", "random-effects")
    assert "overwrite an input" in run("diagnose", *given, "-o", "events.csv", code=2)


def test_columns_of_dates_by_flag_or_model_file_are_kept_with_the_fit(run):
    write(UNSEEN)
    Path("model.toml").write_text('[fit]\nevents = { ill = "first" }')
    printed = run("fit", *DATA, *FALLING_ILL, "--model", "model.toml", "--json", "--save", "f.json")
    assert_expected(printed, UNSEEN)
    many = run("fit-many", *DATA, *FALLING_ILL, "--event-dates", "ill=first")
    estimates = pd.read_csv(io.StringIO(many)).estimate
    np.testing.assert_allclose(estimates, fit_of(UNSEEN).params, atol=1e-3)
    effects = pd.read_csv(io.StringIO(run("predict", "f.json", *DATA, "--table", "random-effects")))
    np.testing.assert_allclose(effects["mean"], fit_of(UNSEEN).random_effects()["mean"], atol=1e-3)


def test_events_on_a_cluster(run):
    for name, table in zip("vse", cohort_of(RECURRENT), strict=True):
        table.to_parquet(f"{name}.parquet")
    files = ["--visits", "v.parquet", "--subjects", "s.parquet", "--events", "e.parquet"]
    local = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        printed = run("fit", *files, *RECURRING, "--json", "--scheduler", cluster.scheduler_address)
    assert_expected(printed, RECURRENT)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Pass --events, or mark"),
        (["--events", "events.csv", "--events", "admission=events.csv"], "one source for each"),
        (["--events", "stay=events.csv"], "--events names 'stay'"),
        (["--events", "events.csv", "--clock", "reset"], "--clock 'NAME=reset'"),
        (["--event-dates", "admission=frist"], "Did you mean 'first'"),
    ],
)
def test_mistakes(run, flags, message):
    write(RECURRENT)
    assert message in run("fit", *DATA, *RECURRING, *flags, code=2)
