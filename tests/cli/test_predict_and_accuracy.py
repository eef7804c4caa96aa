"""jointsurv predict and jointsurv accuracy."""

import io

import pandas as pd
import pytest
from support import case, simulated

import jointsurv as js
from jointsurv.cli import accuracy, contrast, diagnose, main, predict

REQUESTS = [
    ("predict", "risk", {"landmark": 10, "times": [12, 15], "level": 0.8, "draws": 20, "seed": 3}),
    ("predict", "survival", {"landmark": "review", "after": [1, 5]}),
    ("predict", "markers", {"landmark": 10, "after": [2]}),
    ("predict", "random-effects", {"landmark": 10}),
    ("predict", "mass-point-weights", {"given": "entry"}),
    ("predict", "incidence", {"times": [10, 20], "start": 5}),
    ("predict", "incidence", {"times": [10], "level": 0.9}),
    ("predict", "mean-trajectory", {"times": [0, 10]}),
    ("predict", "hazard-ratios", {"per": "sd"}),
    ("accuracy", "scores", {"landmark": "review", "after": [5]}),
    ("accuracy", "roc", {"landmark": "entry+2", "after": 5, "cutoffs": [0.1, 0.2]}),
    ("accuracy", "scores", {"landmark": [10, 15], "after": [5], "entry_groups": 2}),
    ("accuracy", "calibration", {"landmark": 10, "horizon": 15, "groups": 3}),
    ("accuracy", "cross-validation", {"landmark": 10, "horizon": 15, "folds": 3, "seed": 1}),
]
MENUS = {"predict": predict.MENU, "accuracy": accuracy.MENU}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The folder of a stored fit and its data, the fit, and the data."""
    folder, (visits, subjects) = tmp_path_factory.mktemp("stored"), simulated("cohort", 400)
    subjects["review"] = subjects.entry + 1
    fit = case("cohort").model.replace(mass_points=2).fit(visits, subjects, n_starts=2)
    fit.save(folder / "fit.json")
    visits.to_csv(folder / "visits.csv", index=False)
    subjects.to_csv(folder / "subjects.csv", index=False)
    visits.merge(subjects).to_csv(folder / "long.csv", index=False)
    return folder, fit, {"visits": visits, "subjects": subjects}


@pytest.fixture
def run(stored, monkeypatch, capsys):
    monkeypatch.chdir(stored[0])

    def run(command, flags, data="--visits visits.csv --subjects subjects.csv"):
        code = main(f"{command} fit.json {data} {flags}".split())
        out, err = capsys.readouterr()
        return (code, err) if code else pd.read_csv(io.StringIO(out), dtype={"cause": str})

    return run


def assert_table(found, expected):
    pair = (table.drop(columns="note", errors="ignore") for table in (found, expected))
    pd.testing.assert_frame_equal(*pair, check_dtype=False, atol=1e-6)


def test_every_method_is_a_table_of_a_command():
    files = ("predictions", "futures", "classes", "effects", "validation", "diagnostics")
    topics = {f"jointsurv.fit.{name}" for name in files}
    methods = {name for name, f in vars(js.Fit).items() if getattr(f, "__module__", "") in topics}
    menus = (predict.MENU, contrast.MENU, accuracy.MENU, diagnose._MENU)
    assert {choice.method for menu in menus for choice in menu.tables.values()} == methods - {
        "report"
    }


@pytest.mark.parametrize(("command", "table", "options"), REQUESTS)
def test_each_table_is_the_methods(command, table, options, stored, run):
    _, fit, data = stored
    flags = [
        f"--{k.replace('_', '-')} {' '.join(map(str, pd.Series(v)))}" for k, v in options.items()
    ]
    expected = getattr(fit, MENUS[command].tables[table].method)(**data, **options)
    assert_table(run(command, f"--table {table} {' '.join(flags)}"), expected)


def test_incidence_needs_only_the_covariates_that_are_not_set(stored, run):
    fit, flags = stored[1], "--table incidence --times 10 --at x=1"
    for data in ("--subjects subjects.csv", "--visits long.csv"):
        assert_table(run("predict", flags, data), fit.cumulative_incidence(10, at={"x": 1}))
    expected = fit.cumulative_incidence(10, at={"x": 1, "w": 0.5})
    assert_table(run("predict", f"{flags} --at w=0.5", ""), expected)
    assert "Pass --subjects to average over w" in run("predict", flags, "")[1]


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("predict", "--times 5", "needs --landmark"),
        ("predict", "--landmark 5", "either --times"),
        ("predict", "--landmark 5 --times 4", "pass --after"),
        ("predict", "--landmark reveiw --after 1", "no column 'reveiw'"),
        ("predict", "--landmark 5 --after 1 --start 1", "does not take --start"),
        ("predict", "--landmark 5 --after 1 --level 0.9 --seed -1", "seed"),
        ("predict", "--table incidence --times 5 --at x=0 --at x=1", "twice for 'x'"),
        ("predict", "--landmark 5 6 --after 1", "landmark must be a number"),
        ("accuracy", "--landmark 5 --after 1 --folds 3", "does not take --folds"),
        ("accuracy", "--landmark 5 --after 1 --table cross-validation --seed -1", "seed"),
        ("accuracy", "--landmark 5 --horizon 99", "past the last exit"),
        ("accuracy", "--landmark 5 6 --after 1 --table calibration", "one landmark"),
    ],
)
def test_mistakes_get_a_message(command, flags, message, run):
    code, error = run(command, flags)
    assert code == 2
    assert message in error
