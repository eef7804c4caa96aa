"""jointsurv contrast, compare and plot."""

import io
from pathlib import Path

import pandas as pd
import pytest
from support import pbc

import jointsurv as js
from jointsurv import plots
from jointsurv.cli import main, plot

DATA = "--visits visits.csv --subjects subjects.csv"
FIGURES = {
    "incidence": "--by sex f m --at age=50 --times 0 5",
    "mean-trajectory": "--by sex f m",
    "contrast": "--between sex f m --what log_hazard",
    "forest": "--per sd",
    "subject": "--id 2 --landmark 3 --horizon 8",
    "calibration": "--landmark 2 --after 4",
    "roc": "--landmark entry+2 --after 4 --cutoffs 0.2",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    fits = {}
    for name, terms in [("small", "sex"), ("large", "sex + age + value(bili)")]:
        marker = "log(bili) ~ year + sex + (1 | id)"
        model = js.JointModel(
            marker, f"Surv(exit, death) ~ {terms}", time="year", baseline="weibull"
        )
        fits[name] = model.fit(*pbc())
        fits[name].save(folder / f"{name}.json")
    for name, table in zip(("visits", "subjects"), pbc(), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder, fits


@pytest.fixture
def run(stored, monkeypatch, capsys):
    monkeypatch.chdir(stored[0])

    def run(command, code=0):
        assert main(command.split()) == code
        out, err = capsys.readouterr()
        return err if code else out

    return run


def assert_table(text, expected):
    numbers = expected.select_dtypes("number").reset_index(drop=True)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(text))[numbers.columns], numbers, atol=1e-6
    )


@pytest.mark.parametrize("what", ["incidence", "time_lost", "marker", "log_hazard"])
def test_contrast(what, stored, run):
    text = run(f"contrast large.json {DATA} --what {what} --between sex f m --times 2 --times 5")
    assert_table(text, stored[1]["large"].contrast(what, [2, 5], between={"sex": ["f", "m"]}))


def test_compare(stored, run):
    fits = stored[1]
    assert_table(run("compare small.json large.json"), js.compare(fits))
    test = pd.DataFrame([js.likelihood_ratio_test(*fits.values())])
    assert_table(run("compare small.json large.json --table test"), test)
    text = run(f"compare small.json large.json --table accuracy {DATA} --landmark 2 --after 4")
    assert_table(text, js.compare_accuracy(fits, landmark=2, after=4))
    run("compare small.json large.json --table results --per age=10 -o table.md")
    assert Path("table.md").read_text() == js.format_table(js.results_table(fits, per={"age": 10}))
    assert "overwrite" in run("compare small.json visits.csv -o visits.csv", 2)


def test_every_plot_of_a_fit_is_a_kind():
    of_a_fit = {
        n
        for n, f in vars(plots).items()
        if "fit" in getattr(f, "__annotations__", ()) and f.__module__ == plots.__name__
    }
    assert {c.method for c in plot.MENU.tables.values()} == {n for n in of_a_fit if n[0] != "_"}


@pytest.mark.parametrize(
    "kind",
    [k for k in plot.MENU.tables if not any(map(k.count, ("class", "recurrences", "transform")))],
)
def test_plot(kind, run):
    flags = FIGURES.get("subject" if kind == "states" else kind, "")
    run(f"plot large.json {DATA} --kind {kind} {flags} -o {kind}.svg")
    assert "<path" in Path(f"{kind}.svg").read_text()


def test_visits_whose_headers_differ_are_refused(stored, run):
    pbc()[0].rename(columns=str.upper).to_csv("upper.csv", index=False)
    error = run(
        "predict large.json --visits upper.csv --subjects subjects.csv --landmark 2 --after 1", 2
    )
    assert "no column" in error


def test_a_flag_is_never_given_twice(run, capsys):
    with pytest.raises(SystemExit):
        run(f"contrast large.json {DATA} --between sex f m --times 2 --level 0.9 --level 0.8")
    assert "--level is given twice" in capsys.readouterr().err


def test_a_refusal_suggests_the_flag_that_drops(run):
    subjects = pbc()[1]
    subjects.assign(age=subjects.age.mask(subjects.id == 3)).to_csv("gap.csv", index=False)
    command = "accuracy large.json --visits visits.csv --subjects gap.csv --landmark 2 --after 4"
    assert "pass --drop missing_covariates" in run(command, 2)
    assert "auc" in run(f"{command} --drop missing_covariates")
