"""jointsurv fit and demo, and what every subcommand shares."""

import argparse
import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import distributed
import pandas as pd
import pyreadstat
import pytest
from support import flat, simulated

import jointsurv as js
from jointsurv.cli import build_parser, main
from jointsurv.cli.failures import in_flags
from jointsurv.cli.models import build_model, fit_options
from jointsurv.cli.outputs import write_table

MARKER, EVENT = "y ~ t + (1 | id)", "Surv(entry, exit, status) ~ x + value(y)"
MODEL = ["--marker", MARKER, "--event", EVENT, "--time", "t", "--baseline", "weibull"]
FIT = ["fit", "--visits", "visits.csv", "--subjects", "subjects.csv", "--threads", "1", *MODEL]


@cache
def tables():
    visits, subjects = simulated("cohort", 150, seed=4)
    return visits.assign(y=visits.y.mask(visits.index % 9 == 0)), subjects


@cache
def expected():
    return js.JointModel(MARKER, EVENT, time="t", baseline="weibull").fit(*tables(), threads=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in zip(("visits", "subjects"), tables(), strict=True):
        table.to_csv(f"{name}.csv", index=False)


@pytest.fixture
def run(capsys):
    def run(*arguments, code=0):
        found = main(arguments)
        printed = capsys.readouterr()
        assert found == code, printed.err
        return printed

    return run


def assert_expected(printed):
    found = json.loads(printed.out)
    assert found["converged"] is True
    assert found["loglik"] == pytest.approx(expected().loglik)
    for key in ("params", "std_errors"):
        assert flat(found[key]).to_dict() == pytest.approx(
            getattr(expected(), key).to_dict(), abs=1e-6
        )


def test_a_fit_is_printed_stored_and_tabled(run):
    printed = run(*FIT, "--save", "fit.json", "-o", "table.csv")
    assert (printed.out, printed.err) == (expected().summary() + "\n", "")
    assert js.load("fit.json").loglik == pytest.approx(expected().loglik)
    table = pd.read_csv("table.csv", index_col=["part", "term"])
    pd.testing.assert_frame_equal(table, expected().table(), atol=1e-6)


def test_progress_stays_out_of_the_results(run):
    printed = run(*FIT, "--json", "--progress")
    assert_expected(printed)
    assert "Fitting" in printed.err


def as_a_spreadsheet_saves(table, path):
    text = table.to_csv(index=False, sep=";", decimal=",", na_rep="#N/A", lineterminator="\r\n")
    Path(path).write_bytes(f"Cohort export;;\r\n;;\r\n{text};;\r\n".encode("utf-8-sig"))


@pytest.mark.parametrize(
    ("ending", "write"),
    [
        ("csv", as_a_spreadsheet_saves),
        ("tsv", lambda table, path: table.to_csv(path, sep="\t", na_rep="NA")),
        ("parquet", pd.DataFrame.to_parquet),
        ("xlsx", lambda table, path: table.to_excel(path, startrow=2)),
        ("dta", pd.DataFrame.to_stata),
        ("xpt", pyreadstat.write_xport),
    ],
)
def test_every_kind_of_file_gives_the_same_fit(run, ending, write):
    write(tables()[0], f"v.{ending}")
    write(tables()[1], f"s.{ending}")
    assert_expected(run(*FIT, "--json", "--visits", f"v.{ending}", "--subjects", f"s.{ending}"))


def test_one_long_file(run):
    tables()[1].merge(tables()[0], how="left").to_csv("long.csv")
    assert_expected(run("fit", "--visits", "long.csv", *MODEL, "--json"))


def test_a_fit_on_a_cluster(run):
    tables()[0].to_parquet("v.parquet")
    tables()[1].to_parquet("s.parquet")
    files = ["--visits", "v.parquet", "--subjects", "s.parquet"]
    local = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        assert_expected(run(*FIT, *files, "--json", "--scheduler", cluster.scheduler_address))


def test_two_sheets_of_one_workbook(run):
    with pd.ExcelWriter("book.xlsx") as book:
        for name, table in zip(("labs", "people"), tables(), strict=True):
            table.to_excel(book, sheet_name=name, index=False)
    both = [*FIT, "--json", "--visits", "book.xlsx", "--subjects", "book.xlsx"]
    assert "labs, people. Choose one with --visits-sheet" in run(*both, code=2).err
    assert_expected(run(*both, "--visits-sheet", "labs", "--subjects-sheet", "people"))


def parsed(*arguments):
    return build_parser().parse_args(["fit", *arguments])


def test_every_argument_and_option_has_a_flag():
    names = {field.name for field in dataclasses.fields(js.JointModel)} - {"markers"}
    names |= inspect.signature(js.JointModel.fit).parameters.keys() - {"self"}
    assert names <= vars(parsed()).keys()


def test_flags_and_a_model_file_say_the_same():
    Path("model.toml").write_text(
        """
        time = "t"
        origin = 18
        censored = "alive"
        markers = { level = "log(y) ~ bs(t, df=4) + (1 | id)", z = "I(z == 1) ~ t + (1 | id)" }
        family = { level = "gaussian(lower=0)", z = "binomial" }
        baseline = { heart = "piecewise" }
        knots = { heart = [40, 60.5] }
        [event]
        heart = "Surv(exit, s) ~ value(level, lag=1)"
        "other cause" = "Surv(exit, s) ~ 1"
        [fit]
        drop = ["unknown_ids", "missing_times"]
        max_steps = 5
        """,
        encoding="utf-8-sig",
    )
    flags = parsed(
        *("--time", "t", "--origin", "18", "--censored", "alive", "--max-steps", "5"),
        *(
            "--marker",
            "level=log(y) ~ bs(t, df=4) + (1 | id)",
            "--marker",
            "I(z == 1) ~ t + (1 | id)",
        ),
        *("--family", "level=gaussian(lower=0)", "--family", "z=binomial"),
        *("--baseline", "heart=piecewise", "--knots", "heart=40,60.5"),
        *("--event", "heart=Surv(exit, s) ~ value(level, lag=1)"),
        *("--event", "other cause = Surv(exit, s) ~ 1", "--drop", "unknown_ids", "missing_times"),
    )
    file = parsed("--model", "model.toml")
    assert (build_model(flags), fit_options(flags)) == (build_model(file), fit_options(file))
    overridden = parsed("--model", "model.toml", "--origin", "0", "--max-steps", "0")
    assert (build_model(overridden).origin, fit_options(overridden)["max_steps"]) == (0, 0)


def test_a_stored_fit_can_drop_what_new_data_need(run):
    run(*FIT, "--save", "fit.json")
    tables()[1][1:].to_csv("fewer.csv")
    command = ["diagnose", "fit.json", "--visits", "visits.csv", "--subjects", "fewer.csv"]
    command += ["--table", "entry-survival"]
    assert "pass --drop unknown_ids" in run(*command, code=2).err
    assert run(*command, "--drop", "unknown_ids").out.count("\n") == len(tables()[1])


def test_held_values_and_a_start(run):
    run(*FIT, "--save", "first.json")
    printed = run(*FIT, "--json", "--start", "first.json", "--fixed", "2", "x", "-0.25")
    assert json.loads(printed.out)["params"]["2"]["x"] == -0.25


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("marker = 'y ~ t'", "unknown key 'marker'"),
        ("[fit]\nsteps = 3", "unknown key 'steps'"),
        ("[fit]\nmax_steps = 'many'", "'max_steps'"),
        ("[fit.fixed]\nx = 1", "Parameters must be"),
        ("fit = 1", "must be a table"),
        ("origin = 2020-01-01", "origin must be"),
        ("time = ", "not valid TOML"),
    ],
)
def test_mistakes_in_a_model_file(run, toml, message):
    Path("model.toml").write_text(toml)
    assert message in run(*FIT, "--model", "model.toml", code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--visits", "absent.csv"], "absent.csv"),
        (["--visits", "absent.xlsx"], "absent.xlsx"),
        (["--visits", "."], "Cannot read"),
        (["--time", "tt"], "no column 'tt' in visits. Did you mean 't'?"),
        (["--marker", "z ~ t + (1 | id"], "Cannot read 't + (1 | id'"),
        (["--baseline", "spline"], "--baseline once"),
        (["--knots", "soon"], "knots must be"),
        (["--origin", "3"], "pass --drop entry_before_origin"),
        (["--drop", "everything"], "Choose from"),
        (["--threads", "0"], "at least 1"),
        (["--tolerance", "nan"], "tolerance"),
        (["--backend", "gpu"], "gpu"),
        (["--weights", "n"], "no column 'n'"),
        (["--scheduler", "unused", "--missing", "999"], "takes no --missing"),
        (["--start", "visits.csv"], "not a stored fit"),
        (["--fixed", "1", "x", "one"], "must be numbers"),
        (["--save", "absent/fit.json"], "no folder"),
        (["--save", "."], "not an ordinary file"),
        (["--save", "./visits.csv"], "overwrite an input"),
        (["--checkpoint", "subjects.csv"], "overwrite an input"),
        (["--save", "a.csv", "-o", "a.csv"], "overwrite another output"),
    ],
)
def test_a_mistake_gets_one_line_and_costs_no_file(run, arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = run(*FIT, *arguments, code=2)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_input_is_known_under_another_name(run):
    os.link("visits.csv", "alias.csv")
    assert "overwrite an input" in run(*FIT, "-o", "alias.csv", code=2).err
    os.mkdir("parts")
    assert "overwrite an input" in run(*FIT, "--visits", "parts", "-o", "parts/0.pq", code=2).err


def test_a_missing_extra_says_how_to_install_it(run, monkeypatch):
    tables()[0].to_stata("visits.dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert "jointsurv[files]" in run(*FIT, "--visits", "visits.dta", code=2).err


def test_a_fit_that_does_not_converge_says_so_everywhere(run):
    printed = run(*FIT, "--max-steps", "0", "--json", "--save", "f.json", "-o", "t.csv", code=3)
    assert json.loads(printed.out, parse_constant=pytest.fail)["converged"] is False
    assert "did not converge" in printed.err
    assert not js.load("f.json").converged
    assert not Path("t.csv").exists()


def test_a_fit_is_kept_when_its_folder_goes_meanwhile(run, monkeypatch, tmp_path):
    def fit_slowly(*tables, **options):
        os.rmdir("out")
        return fit

    fit = expected()
    os.mkdir("out")
    monkeypatch.setattr(js.JointModel, "fit", fit_slowly)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    printed = run(*FIT, "--json", "--save", "out/fit.json", code=2)
    assert_expected(printed)
    [spare] = tmp_path.glob("jointsurv-*/fit.json")
    assert str(spare) in printed.err
    assert js.load(spare).loglik == fit.loglik


def test_an_interrupt_is_quiet(run, monkeypatch):
    def interrupt(*tables, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(js.JointModel, "fit", interrupt)
    assert run(*FIT, code=130).err == "jointsurv: interrupted\n"


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe differently")
def test_a_closed_pipe_is_quiet_and_the_fit_is_saved():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "jointsurv", *FIT, "--save", "fit.json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert js.load("fit.json").converged


def test_help_needs_no_numerical_library():
    code = "import sys, jointsurv.cli as c; c.build_parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


COMMANDS = re.findall(r"^ {4}(\S+)", build_parser().format_help(), re.MULTILINE)


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    assert capsys.readouterr().out.startswith(" ".join(["usage: jointsurv", *command]))


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"jointsurv {js.__version__}\n"


def test_messages_name_flags_and_leave_the_users_text_alone():
    message = """'bs(t, knots=3)' won't do: pass drop="a_b", allow_early_visits=True or lag=1."""
    assert in_flags(message, vars(argparse.Namespace(knots=0, drop=0, allow_early_visits=0))) == (
        "'bs(t, knots=3)' won't do: pass --drop a_b, --allow-early-visits or lag=1."
    )


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_users_text_cannot_become_a_spreadsheet_formula(kind):
    text = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1", "plain"]
    table = pd.DataFrame({"=name": pd.Series(text, dtype=kind), "risk": -0.5})
    write_table(table, "out.csv")
    written = pd.read_csv("out.csv")
    assert written["'=name"].tolist() == [*(f"'{cell}" for cell in text[:6]), "-1", "plain"]
    assert written.risk.eq(-0.5).all()
    write_table(table, "out.parquet")
    assert pd.read_parquet("out.parquet")["=name"].tolist() == table["=name"].tolist() == text


def test_the_demo_recovers_the_truth_and_shows_the_bias(run):
    lines = run("demo", "--threads", "1").out.splitlines()
    rows = [line.split() for line in lines if line[-1:].isdigit() and line.count(".") >= 6]
    assert len(rows) == 14
    assert max(abs(float(row[-3])) for row in rows) < 3
    assert max(abs(float(row[-1])) for row in rows) > 5
