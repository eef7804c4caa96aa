"""The HTML report: self-contained, safe with any label, and honest about failure."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import case, fitted, pbc, simulated

import jointsurv as js

HOSTILE = '<script>alert("$x$")</script>{{7*7}}\x0b'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.attributes, self.text = path.read_text("utf-8"), set(), [], ""
        self.feed(self.source)
        sources = [value for name, value in self.attributes if name == "src"]
        assert all(source.startswith("data:image/svg+xml;base64,") for source in sources)
        self.images = [ElementTree.fromstring(base64.b64decode(s.split(",")[1])) for s in sources]
        self.drawn = " ".join(text for image in self.images for text in image.itertext())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def reported(fit, folder, *tables):
    fit.report(folder / "report.html", *tables)
    return Page(folder / "report.html")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    visits, subjects = simulated("age-scale", 500)
    subjects = subjects.assign(
        status=subjects.status.map({0: "alive", 1: HOSTILE, 2: "死亡"}),
        x=subjects.x.map({0: "&amp;", 1: "<img src=x>"}),
    )
    tables = [table.assign(id="patient-" + table.id.astype(str)) for table in (visits, subjects)]
    fit = case("age-scale").model.replace(censored="alive").fit(*tables)
    return fit, reported(fit, tmp_path_factory.mktemp("page"))


def test_the_page_has_no_script_and_refers_to_nothing_outside(hostile):
    _, page = hostile
    assert not page.tags & {"script", "link", "a", "iframe", "object"}
    assert not re.search(r"https?:|url\(|@import", page.source)
    assert not any(name.startswith("on") for name, _ in page.attributes)
    for element in (each for image in page.images for each in image.iter()):
        assert not element.tag.endswith("script")
        assert all(v.startswith("#") for k, v in element.attrib.items() if k.endswith("href"))


def test_labels_stay_text(hostile):
    _, page = hostile
    for label in (HOSTILE.strip(), "死亡", "x[T.<img src=x>]"):
        assert label in page.text
        assert label in page.drawn


def test_the_page_shows_the_estimates_and_checks_and_no_id(hostile):
    fit, page = hostile
    assert f"{fit.params['y', 'sigma']:#.4g}" in page.text
    assert "share extrapolated" in page.text
    assert len(page.images) == 9
    assert "patient-" not in page.source + page.drawn
    assert "not the fitted cohort" not in page.text


def test_a_fit_that_did_not_converge_shows_no_estimates(tmp_path):
    subjects = pbc()[1].assign(flag=lambda rows: rows.death)
    with pytest.warns(js.ConvergenceWarning):
        fit = js.JointModel(None, "Surv(exit, death) ~ age + flag", time="t").fit(None, subjects)
    page = reported(fit, tmp_path)
    assert "NOT CONVERGED" in page.text
    assert fit.failure in page.text
    assert "table" not in page.tags
    assert len(page.images) == 1


def test_a_stratified_weighted_model_without_markers_on_dates(tmp_path):
    rows = pbc()[1].assign(start=pd.Timestamp("1980-01-01"), weight=lambda d: 1 + d.id % 2)
    rows = rows.assign(
        born=rows.start - pd.to_timedelta(rows.age * 365.25, "D"),
        end=rows.start + pd.to_timedelta(rows.exit * 365.25, "D"),
    )
    model = js.JointModel(
        None, "Surv(start, end, death) ~ strata(sex)", time="t", origin="born", time_unit="years"
    )
    page = reported(model.fit(None, rows, weights="weight"), tmp_path)
    assert "Time since born (years)" in page.drawn
    assert "Cause 1, sex[m]" in page.drawn


def test_checks_of_other_data_are_marked_as_such(tmp_path):
    page = reported(fitted("cohort"), tmp_path, *simulated("cohort", 40, seed=5))
    assert "40 subjects, who are not the fitted cohort" in page.text


def test_a_report_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "report.html").write_text("kept")
    visits, subjects = simulated("cohort", 40)
    with pytest.raises(js.DataError):
        fitted("cohort").report(path, visits, subjects.drop(columns="exit"))
    assert path.read_text() == "kept"
    assert list(tmp_path.iterdir()) == [path]
