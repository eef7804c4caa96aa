"""The left-truncated Aalen-Johansen estimate, and the fitted curve that it is compared with."""

import numpy as np
import pandas as pd
import pytest
from support import case, fitted

import jointsurv as js

TIMES = [3, 5.5, 9]
PLAIN = js.JointModel(None, "Surv(entry, exit, status) ~ 1", time="t", baseline="exponential")


def tied_subjects():
    """Times in halves, so that entries, events and censoring coincide."""
    rows = case("strong-selection").subjects
    return rows.assign(
        entry=np.floor(2 * rows.entry) / 2,
        exit=np.ceil(2 * rows.exit) / 2,
        weight=1 + rows.id % 3,
        site=rows.id // 4,
    )


# From survfit(Surv(entry, exit, factor(status)) ~ 1, id = id) in R's survival 3.8.12, at TIMES.
UNWEIGHTED = [0.145193166, 0.041501976, 0.280687613, 0.099520237, 0.459880030, 0.136610502]
SURVFIT = {
    "plain": (
        {},
        0,
        UNWEIGHTED,
        [0.066847449, 0.040643610, 0.072921049, 0.050356379, 0.074136730, 0.055256342],
    ),
    "weights": (
        {"weights": "weight"},
        0,
        [0.170342688, 0.039007092, 0.278867554, 0.078764343, 0.470406184, 0.107863213],
        [0.079597588, 0.038446395, 0.081197844, 0.045025577, 0.080529332, 0.049303492],
    ),
    "clusters": (
        {"cluster": "site"},
        0,
        UNWEIGHTED,
        [0.054884293, 0.040302977, 0.056201229, 0.040819659, 0.063629247, 0.042981956],
    ),
    "a later start": (
        {},
        2,
        [0.032258065, 0, 0.193481323, 0.069035250, 0.406700282, 0.113168522],
        [0.031733508, 0, 0.061709068, 0.038487863, 0.072056268, 0.048161674],
    ),
}


@pytest.mark.parametrize(("options", "start", "risks", "errors"), SURVFIT.values(), ids=SURVFIT)
def test_the_estimate_and_its_error_match_survfit(options, start, risks, errors):
    table = PLAIN.fit(None, tied_subjects(), **options).incidence_check(times=TIMES, start=start)
    counts = [len(tied_subjects().query(f"entry < {time} <= exit")) for time in table.time]
    assert table.at_risk.tolist() == counts
    np.testing.assert_allclose(table.observed, risks, atol=1e-9)
    np.testing.assert_allclose(table.std_error, errors, atol=1e-9)
    assert table.observed.between(table.lower, table.upper).all()


def test_weights_that_count_subjects_act_as_repeats():
    rows = tied_subjects()
    repeated = rows.loc[rows.index.repeat(rows.weight)].assign(id=lambda d: np.arange(len(d)))
    model = PLAIN.replace(event="Surv(entry, exit, status) ~ w")
    first, second = (
        fit.incidence_check(times=TIMES, start=0).drop(columns="at_risk")
        for fit in (model.fit(None, rows, weights="weight", se="model"), model.fit(None, repeated))
    )
    pd.testing.assert_frame_equal(first, second, atol=1e-5)


def test_constant_hazards_give_the_closed_form():
    fit = PLAIN.fit(None, tied_subjects())
    rates = np.exp(fit.params.to_numpy())
    expected = np.outer(-np.expm1(-rates.sum() * (np.array(TIMES) - 1)), rates / rates.sum())
    np.testing.assert_allclose(fit.incidence_check(times=TIMES, start=1).fitted, expected.ravel())


def test_without_covariates_the_fitted_curve_is_the_populations():
    model, params, _, visits, subjects, _ = case("strong-selection")
    fit = model.fit(visits, subjects, fixed=params)
    found = fit.incidence_check(visits, subjects.assign(x=1), times=TIMES, start=0)
    population = fit.cumulative_incidence(TIMES, at={"x": 1})
    np.testing.assert_allclose(found.fitted, population.risk, atol=2e-3)


def test_like_is_compared_with_like_where_late_entrants_differ():
    """Those with x = 1 have seven times the hazard, and enter only after time 4."""
    rng, n = np.random.default_rng(0), 20_000
    x = rng.integers(2, size=n)
    entry = 4 * x + rng.uniform(0, 2, n)
    event = entry + rng.exponential(1 / (0.04 * np.exp(2 * x)))
    subjects = pd.DataFrame(
        {
            "id": range(n),
            "x": x,
            "entry": entry,
            "exit": event.clip(max=9),
            "status": 1 * (event < 9),
        }
    )
    fit = PLAIN.replace(event="Surv(entry, exit, status) ~ x").fit(None, subjects)
    table = fit.incidence_check(times=[2, 4, 6, 8])
    assert ((table.fitted - table.observed) / table.std_error).abs().max() < 3
    unlike = fit.cumulative_incidence([2, 4, 6, 8], start=table.start[0]).risk
    assert ((unlike - table.observed) / table.std_error).abs().max() > 20


def test_the_default_start_passes_over_a_tiny_early_risk_set():
    rows = tied_subjects()
    lone = pd.DataFrame({"id": [0], "entry": 0.0, "exit": 0.5, "status": 1})
    subjects = pd.concat([lone, rows.assign(entry=rows.entry + 1, exit=rows.exit + 1)[list(lone)]])
    fit = PLAIN.fit(None, subjects)
    assert fit.incidence_check(start=0).query("cause == '1'").observed.iloc[-1] == 1
    table = fit.incidence_check()
    assert table.start[0] >= 1
    assert table.observed.max() < 0.8
    assert np.isfinite(fit.incidence_check(start=0).select_dtypes("number")).all(axis=None)


def test_neither_curve_moves_while_no_one_is_at_risk():
    subjects = pd.DataFrame(
        {"id": range(4), "entry": [0, 0, 5, 5], "exit": [1, 2, 6, 7], "status": [1, 0, 1, 0]}
    )
    table = PLAIN.fit(None, subjects).incidence_check(times=[2, 5, 7])
    assert table.observed.tolist() == [0.5, 0.5, 0.75]
    np.testing.assert_allclose(table.fitted, 1 - np.exp(-np.array([2, 2, 4]) / 3), atol=1e-6)


@pytest.mark.parametrize(
    "arguments",
    [{"start": -1}, {"start": np.nan}, {"start": 99}, {"times": [99]}, {"times": [1], "start": 2}],
)
def test_times_outside_the_follow_up_are_refused(arguments):
    with pytest.raises(js.ModelError, match="last exit"):
        fitted("cohort").incidence_check(**arguments)
