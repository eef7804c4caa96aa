"""Formulas stored in format 1 keep their meaning."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jointsurv as js
from jointsurv.spec.format_1 import upgraded_model

STORED = Path(__file__).parents[1] / "stored" / "version-1-precedence.json"


def test_a_fit_whose_text_reads_differently_today_predicts_as_it_did(tmp_path):
    people = {"id": [1, 2], "t": 1.0, "y": [0.5, -1], "a": [0, 1], "b": 0, "TRUE": 2.0, "pi": 1.0}
    js.load(STORED).save(tmp_path / "again.json")
    for fit in (js.load(STORED), js.load(tmp_path / "again.json")):
        risks = fit.predict_risk(pd.DataFrame(people), landmark=1, times=[4]).risk
        np.testing.assert_allclose(risks, [0.3215237069, 0.3740378330], atol=1e-6)
        assert fit.model.outcome.status == "code == I(I(2) | b)"


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("Surv(T,d)~a*b + I((a>1)&(b<2)) + value(y, lag=1)", None),
        ("Surv(T, d == a | b) ~ x", "Surv(T, d == I(a | b)) ~ x"),
        ("Surv(T, d) ~ x^2 + x:x - z + strata()", "Surv(T, d) ~ 1 + x"),
        ("~ x %in% `a b` + (0 + x**2 | id) - 1", " ~ 0 + `a b` + `a b`:x + (0 + x | id)"),
        ("Surv(T, d) ~ {NA * Inf}", "Surv(T, d) ~ 1 + {Q('NA') * Q('Inf')}"),
    ],
)
def test_only_text_whose_meaning_changed_is_rewritten(then, now):
    model = upgraded_model({"markers": None, "event": {"1": then}, "family": None})
    assert model["event"] == {"1": now or then}
