"""Plots draw the numbers that the fit gives, and keep users' labels as text."""

import io
import subprocess
import sys
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import fitted, pbc, simulated

import jointsurv as js
from jointsurv import plots

AWKWARD = {1: "_hidden", 2: r"$\bad{$ and \$5"}
PLOTS = {
    "subject": {"id": 2, "landmark": 3, "horizon": 8},
    "incidence": {},
    "incidence_check": {},
    "baselines": {},
    "forest": {},
    "calibration": {"landmark": 3, "horizon": 6},
    "martingale_residuals": {},
    "marker_residuals": {},
    "cox_snell_residuals": {},
    "selection": {},
    "entry_survival": {},
    "at_risk": {},
}


@pytest.fixture
def ax():
    return Figure().add_subplot()


@cache
def awkward():
    visits, subjects = simulated("cohort", 300)
    subjects = subjects.assign(
        status=subjects.status.map({0: "alive"} | AWKWARD), g=subjects.x.map({0: "$a$", 1: "_$b^$"})
    )
    model = js.JointModel(
        {"_y": "y ~ t + (1 | id)"},
        "Surv(entry, exit, status) ~ g + value(_y)",
        time="t",
        censored="alive",
    )
    return model.fit(visits, subjects)


def as_svg(ax):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(written := io.StringIO(), format="svg")
    return written.getvalue()


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_xydata()


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_returns_its_axes_and_shows_labels_as_written(name, ax):
    assert getattr(plots, name)(awkward(), ax=ax, **PLOTS[name]) is ax
    svg = as_svg(ax)
    assert ax.get_xlabel()
    if name in list(PLOTS)[:7]:
        assert all(f"Cause {label}" in svg for label in AWKWARD.values())
    assert {"selection": "_y:Intercept", "forest": "g[T._$b^$]"}.get(name, "</svg>") in svg


def test_a_factors_levels_are_shown_as_written(ax):
    assert ">_$b^$<" in as_svg(plots.martingale_residuals(awkward(), against="g", ax=ax))


def test_a_subjects_plot_shows_their_predictions(ax):
    visits, subjects = pbc()
    model = js.JointModel(
        "log(bili) ~ year + (1 | id)", "Surv(exit, death) ~ value(bili)", time="year"
    )
    fit, people = model.fit(visits, subjects), subjects[["id"]]
    plots.subject(fit, visits, people, id=2, landmark=5, horizon=8, ax=ax)
    own, asked = visits[visits.id == 2], {"landmark": 5, "times": [8]}
    np.testing.assert_allclose(line(ax, "Measured")[:, 1], np.log(own.bili[own.year <= 5]))
    assert len(line(ax, "Measured later, not used")) == own.year.between(5, 8).sum()
    risk = fit.predict_risk(own, people[1:2], **asked).risk[0]
    assert line(ax.figure.axes[1], "Cause 1")[-1] == pytest.approx([8, risk], abs=1e-4)
    mean = fit.predict_markers(own, people[1:2], **asked)["mean"][0]
    assert line(ax, "Expected value, with its band")[-1] == pytest.approx([8, mean])


def test_the_forest_shows_hazard_ratios(ax):
    fit = fitted("cohort")
    plots.forest(fit, ax=ax)
    terms = [tick.get_text() for tick in ax.get_yticklabels()]
    np.testing.assert_allclose(line(ax, "Cause 2")[:, 0], np.exp(fit.params["2"][terms]))


def test_incidence_draws_a_set_of_curves_for_each_setting(ax):
    fit = fitted("cohort")
    plots.incidence(fit, times=[1, 4], at=[{"x": 0}, {"x": 1}], ax=ax)
    expected = fit.cumulative_incidence([1, 4], at={"x": 1}).query("cause == '2'")
    np.testing.assert_allclose(line(ax, "Cause 2, x = 1"), expected[["time", "risk"]])


def test_incidence_of_a_large_cohort_comes_from_a_sample_of_the_given_subjects(ax):
    fit, people = (
        fitted("cohort"),
        pd.DataFrame({"id": range(30_000), "x": [0, 0, 1] * 10_000, "w": 0.5}),
    )
    plots.incidence(fit, subjects=people, times=[6], ax=ax)
    expected = fit.cumulative_incidence([6], subjects=people).risk[0]
    assert line(ax, "Cause 1")[0, 1] == pytest.approx(expected, abs=2e-3)


def test_martingale_means_are_by_id_and_leave_out_missing_values(ax):
    fit, groups = fitted("cohort"), pd.Series({9: "b", 3: "a", 4: None, 5: "b", -1: "c"})
    plots.martingale_residuals(fit, against=groups, ax=ax)
    residuals = fit.martingale_residuals().query("cause == '1'").set_index("id").residual
    expected = [residuals[3], residuals[[5, 9]].mean()]
    np.testing.assert_allclose(ax.containers[0].lines[0].get_ydata(), expected)


@pytest.mark.parametrize("name", ["marker_residuals", "cox_snell_residuals", "entry_survival"])
def test_a_large_cohort_makes_no_more_marks(name, ax):
    getattr(plots, name)(fitted("cohort"), *simulated("cohort", 10_000), ax=ax)
    assert sum(len(each.get_xdata()) for each in ax.lines) < 1000


def test_a_model_without_markers_draws_risks_and_refuses_the_rest(ax):
    fit = js.JointModel(None, "Surv(exit, death) ~ 1", time="t").fit(None, pbc()[1])
    plots.subject(fit, id=2, landmark=1, horizon=5, ax=ax)
    assert ax.get_ylabel() == "Risk after the landmark"
    for plot in (plots.forest, plots.marker_residuals, plots.selection):
        with pytest.raises(js.ModelError, match="no "):
            plot(fit, ax=ax)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("subject", {"id": "P2", "landmark": 1, "horizon": 2}, "No subject has the id 'P2'"),
        ("subject", {"id": 2, "landmark": 3, "horizon": 2}, "before the horizon"),
        ("marker_residuals", {"marker": "z"}, "not a marker"),
        ("martingale_residuals", {"against": "z"}, "one of: entry"),
        ("martingale_residuals", {"against": pd.Series({"a": 1})}, "must hold their ids"),
        ("martingale_residuals", {"against": pd.Series(range(99)).astype(str)}, "levels"),
        ("calibration", {"landmark": [1, 2], "horizon": 4}, "one landmark"),
    ],
)
def test_bad_requests_are_refused(name, arguments, message, ax):
    with pytest.raises((js.DataError, js.ModelError), match=message):
        getattr(plots, name)(fitted("cohort"), ax=ax, **arguments)


def test_without_axes_a_plot_makes_its_own_figure():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = plots.baselines(fitted("cohort"))
    assert pyplot.gcf() is ax.figure
    pyplot.close(ax.figure)


def test_the_libraries_are_imported_only_to_draw(monkeypatch):
    code = (
        "import sys, jointsurv.plots; sys.exit(bool({'matplotlib', 'jinja2'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"jointsurv\[plots\]"):
        plots.baselines(fitted("cohort"))
