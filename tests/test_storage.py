"""Stored fits come back exactly, hold no one's data, and cannot be made to do harm."""

import copy
import hashlib
import json
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import simulated

import jointsurv as js

FIXTURES = Path(__file__).parent / "stored"
EVENT = "Surv(entry, exit, status) ~ "


@cache
def tables():
    visits, subjects = simulated("cohort", 300, seed=2)
    rng = np.random.default_rng(2)
    visits = visits.assign(
        id=visits.id.map("person-{}".format),
        grade=pd.cut(visits.y + rng.logistic(size=len(visits)), 3, labels=["low", "mid", "high"]),
    )
    return visits, subjects.assign(
        id=subjects.id.map("person-{}".format),
        w=rng.normal(60, 3, 300),
        g=rng.choice(["é", "NA", '"'], 300),
        site=rng.integers(30, size=300),
        n=rng.uniform(1, 2, 300),
        named=subjects.status.map({0: "alive", 1: "cancer", 2: "other"}),
    )


def history(fit, visits, subjects):
    early = subjects.assign(landmark=subjects.entry + 0.5)
    return fit.predict_risk(visits, early, landmark="landmark", after=[1, 3], level=0.9, draws=3)


KINDS = {
    "transforms": (
        {
            "markers": "y ~ bs(t, df=4) + g + (1 | id)",
            "event": EVENT + "poly(w, 2) + strata(x) + slope(y)",
        },
        {},
    ),
    "weights and held values": (
        {"event": "Surv(entry, exit, named) ~ w + value(y)", "censored": "alive"},
        {"weights": "n", "cluster": "site", "fixed": {"other": {"w": 0.01}}},
    ),
    "mass points": ({"mass_points": 2, "entry_handling": "reset"}, {"n_starts": 1}),
    "ordinal": ({"markers": {"y": "grade ~ t + (1 | id)"}, "family": "ordinal"}, {}),
    "no markers": ({"markers": None, "event": EVENT + "g", "baseline": "spline"}, {}),
}
DEFAULTS = {"markers": "y ~ t + (1 | id)", "event": EVENT + "x + value(y)", "baseline": "weibull"}


def fitted(arguments, options):
    return js.JointModel(time="t", **DEFAULTS | arguments).fit(*tables(), threads=1, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_restored_exactly_and_names_no_one(tmp_path, kind):
    fit = fitted(*KINDS[kind])
    fit.save(tmp_path / "fit.json")
    loaded = js.load(tmp_path / "fit.json")
    assert (loaded.model, loaded.counts, loaded.summary()) == (fit.model, fit.counts, fit.summary())
    assert (loaded.params.equals(fit.params), loaded.cov.equals(fit.cov)) == (True, True)
    few = [table[table.id.isin(tables()[1].id[:8])] for table in tables()]
    assert history(loaded, *few).equals(history(fit, *few))
    loaded.save(tmp_path / "again.json")
    text = (tmp_path / "fit.json").read_text()
    assert (tmp_path / "again.json").read_text() == text
    assert "person-" not in text


def test_a_fit_that_did_not_converge_is_still_marked(tmp_path):
    with pytest.warns(js.ConvergenceWarning):
        fitted({}, {"max_steps": 0}).save(tmp_path / "fit.json")
    assert not js.load(tmp_path / "fit.json").converged


def test_a_loaded_fit_reads_tables_as_they_were_fitted(tmp_path):
    visits, subjects = tables()
    visits = pd.concat([visits, visits[:1].assign(t=99)])
    model = js.JointModel(time="t", **DEFAULTS)
    fit = model.fit(visits, subjects, drop="visits_after_exit", threads=1)
    fit.save(tmp_path / "fit.json")
    assert (
        js.load(tmp_path / "fit.json").random_effects(visits, subjects).equals(fit.random_effects())
    )


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file):
        raise OSError("No space left on device")

    (path := tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        js.load(FIXTURES / "version-1.json").save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("fit.json", "old")]


def recorded(name):
    return pd.read_csv(FIXTURES / f"version-1-{name}.csv", dtype={"cause": str})


def predict(fit):
    return fit.predict_risk(recorded("visits"), recorded("subjects"), landmark=4, times=[5, 8])


def test_a_version_1_file_gives_the_predictions_recorded_with_it():
    fit = js.load(FIXTURES / "version-1.json")
    pd.testing.assert_frame_equal(predict(fit), recorded("risks"), atol=1e-5, rtol=0)
    assert "Cause cancer" in fit.summary()
    stated = stored()["fit"]["std_errors"]
    np.testing.assert_allclose(fit.std_errors, [stated[p][t] for p, t in fit.params.index])


def stored():
    return json.loads((FIXTURES / "version-1.json").read_text())


def resigned(content):
    """As anyone who edits a file on purpose can do."""
    text = json.dumps(content["fit"], separators=(",", ":"))
    return json.dumps(content | {"sha256": hashlib.sha256(text.encode()).hexdigest()})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[1]", "not a stored"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3.*upgrade"),
        (lambda text: text.replace('"loglik": -', '"loglik": '), "checksum"),
        (lambda text: text.replace('"sha256"', '"md5"'), "lacks 'sha256'"),
    ],
)
def test_damaged_and_newer_files(tmp_path, spoil, message):
    (tmp_path / "fit.json").write_text(spoil(json.dumps(stored())))
    with pytest.raises(js.DataError, match=f"fit.json.*{message}"):
        js.load(tmp_path / "fit.json")


def places(value, path=()):
    """The path to every value, but to only the first two items of a list."""
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


def at(content, path):
    for key in path:
        content = content[key]
    return content


def replaced(content, path, value):
    content = copy.deepcopy(content)
    at(content["fit"], path[:-1])[path[-1]] = value
    return resigned(content)


def test_code_in_any_formula_is_refused_and_not_run(tmp_path):
    content, code = stored(), f"open({str(tmp_path / 'made')!r}, 'w')"
    found = [path for path in places(content["fit"]) if path[-1:] == ("expression",)]
    edits = [(path, code) for path in found]
    edits += [
        (("model", "markers", 0), f"{left} ~ {right} + (1 | id)")
        for left, right in [(code, "t"), ("bili", code)]
    ]
    edits += [(("model", "event"), EVENT + code), (("model", "event"), f"Surv({code}, status) ~ 1")]
    edits += [(("model", "family", "grade"), f"gaussian(lower={code})")]
    assert found
    for path, text in edits:
        (tmp_path / "fit.json").write_text(replaced(content, path, text))
        with pytest.raises(js.DataError, match="not allowed"):
            js.load(tmp_path / "fit.json")
    assert not (tmp_path / "made").exists()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    data=st.data(),
    value=st.sampled_from(
        [None, True, -1, 0, 10**400, 1e300, np.nan, "", "t", [], [0], [[0, 0]], {}]
    ),
)
def test_any_edit_is_refused_or_leaves_a_usable_fit(tmp_path_factory, data, value):
    content, file = stored(), tmp_path_factory.getbasetemp() / "edited.json"
    paths = [path for path in places(content["fit"]) if path and path[0] != "std_errors"]
    file.write_text(replaced(content, data.draw(st.sampled_from(paths)), value))
    with suppress(js.DataError, js.ModelError), warnings.catch_warnings(action="ignore"):
        fit = js.load(file)
        assert fit.summary()
        assert predict(fit).risk.between(0, 1).all()
