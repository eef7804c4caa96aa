"""jointsurv diagnose and jointsurv report."""

import io

import pandas as pd
import pytest
from support import case, simulated

import jointsurv as js
from jointsurv.cli import main
from jointsurv.cli.diagnose import _MENU

OPTIONS = {
    "at-risk": {"times": [50, 60]},
    "selection": {"groups": 3},
    "extrapolation": {"before": 50},
    "origin-sensitivity": {"origins": [30]},
    "baseline-hazards": {"level": 0.5},
    "incidence-check": {"start": 55, "times": [60, 70], "level": 0.8},
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The fit, and the arguments that name it and its data."""
    folder, (visits, subjects) = tmp_path_factory.mktemp("stored"), simulated("age-scale", 300)
    subjects["status"] = subjects.status.map({0: "alive", 1: "=1+1", 2: "death"})
    fit = case("age-scale").model.replace(censored="alive").fit(visits, subjects)
    fit.save(folder / "fit.json")
    visits.to_parquet(folder / "v.parquet")
    subjects.to_parquet(folder / "s.parquet")
    files = ["fit.json", "--visits", "v.parquet", "--subjects", "s.parquet"]
    return fit, [word if word.startswith("-") else str(folder / word) for word in files]


def test_a_table_that_the_model_lacks_is_refused(stored, capsys):
    assert main(["diagnose", *stored[1], "--table", "transformation"]) == 2
    assert "transformed" in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in _MENU.tables if name != "transformation"])
def test_each_table_is_the_methods(name, stored, tmp_path):
    (fit, arguments), options = stored, OPTIONS.get(name, {})
    flags = [str(w) for key, v in options.items() for w in (f"--{key}", *pd.Series(v))]
    output = tmp_path / "table.parquet"
    assert main(["diagnose", *arguments, "--table", name, *flags, "-o", str(output)]) == 0
    expected = getattr(fit, name.replace("-", "_"))(**options)
    expected = expected.reset_index(drop=not any(expected.index.names))
    found = pd.read_parquet(output)
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected)


def test_baselines_need_no_data_and_a_cause_is_not_a_formula(stored, capsys):
    assert main(["diagnose", stored[1][0], "--table", "baseline-hazards", "--times", "60"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out)).cause.tolist() == ["'=1+1", "death"]


def test_an_option_that_a_table_does_not_take_is_refused(stored, capsys):
    assert main(["diagnose", *stored[1], "--groups", "3"]) == 2
    assert "does not take --groups" in capsys.readouterr().err


def test_the_report_is_the_methods(stored, tmp_path):
    fit, arguments = stored
    assert main(["report", *arguments, "--level", "0.9", "-o", str(tmp_path / "a.html")]) == 0
    fit.report(tmp_path / "b.html", level=0.9)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_the_report_never_overwrites_an_input(stored, capsys):
    assert main(["report", *stored[1], "-o", stored[1][0]]) == 2
    assert "overwrite" in capsys.readouterr().err
    assert js.load(stored[1][0]).converged


def test_a_fit_that_did_not_converge_exits_with_3(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subjects = simulated("cohort", 100)[1].assign(flag=lambda rows: 1 * (rows.status > 0))
    subjects.to_csv("s.csv", index=False)
    with pytest.warns(js.ConvergenceWarning):
        js.JointModel(None, "Surv(exit, status) ~ flag", time="t").fit(None, subjects).save(
            "f.json"
        )
    assert main(["diagnose", "f.json", "--subjects", "s.csv"]) == 3
    assert "not converged" in capsys.readouterr().out
    assert main(["report", "f.json", "--subjects", "s.csv", "-o", "r.html"]) == 3
    assert "NOT CONVERGED" in (tmp_path / "r.html").read_text()
