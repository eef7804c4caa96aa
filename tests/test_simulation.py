"""The simulator against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import case, coin_and_normal, fitted, simulated, z_scores

import jointsurv as js


def test_event_times_follow_the_truncated_weibull_law():
    model = js.JointModel(
        None, "Surv(entry, exit, status) ~ 1", time="t", baseline="weibull", origin=10
    )
    shape = {"log_shape": np.log(0.6)}
    params = {"1": {"log_rate": np.log(0.3)} | shape, "2": {"log_rate": np.log(0.1)} | shape}
    _, subjects = model.simulate(
        params, 20_000, entry=(10, 15), follow_up=(1e5, 1e5), gap=1e5, from_origin=0.3, seed=0
    )
    gained = 0.4 * ((subjects.exit - 10) ** 0.6 - (subjects.entry - 10) ** 0.6)
    assert stats.kstest(gained, "expon").pvalue > 1e-3
    assert stats.binomtest((subjects.status == 1).sum(), 20_000, 0.75).pvalue > 1e-3


def test_entrants_are_selected_on_their_random_effects():
    model = js.JointModel(
        "y ~ 1 + (1 | id)",
        "Surv(entry, exit, status) ~ value(y)",
        time="t",
        baseline="exponential",
        mass_points={"points": [0, 1], "probabilities": [0.5, 0.5]},
    )
    params = {
        "y": {"Intercept": 0, "sigma": 1e-3},
        "1": {"log_rate": np.log(0.05), "value(y)": np.log(4)},
    }
    visits, _ = model.simulate(params, 20_000, entry=(5, 5), follow_up=(1, 1), gap=5, seed=0)
    assert stats.binomtest((visits.y < 0.5).sum(), 20_000, 0.6791787).pvalue > 1e-3


def test_tables_are_whole_and_repeatable():
    visits, subjects = simulated("age-scale", 500)
    assert subjects.id.tolist() == list(range(1, 501))
    rows = visits.merge(subjects)
    assert rows.t.between(rows.entry, rows.exit).all()
    pd.testing.assert_frame_equal(visits, simulated("age-scale", 500)[0])


def test_reset_clocks_are_simulated_and_recovered():
    model, params, design, *_ = case("cohort")
    model = model.replace(entry_handling="reset")
    fit = model.fit(*model.simulate(params, 5000, covariates=coin_and_normal, seed=0, **design))
    assert z_scores(fit, params).abs().max() < 4


def test_a_fit_simulates_with_its_own_spline():
    model, _, design, *_ = case("cohort")
    fit = model.replace(baseline="spline").fit(*simulated("cohort", 3000))
    visits, subjects = fit.simulate(3000, covariates=simulated("cohort", 3000)[1], seed=0, **design)
    again = fit.model.fit(visits, subjects)
    names = [name for name in fit.params.index if not name[1].startswith(("spline", "log_rate"))]
    assert ((again.params - fit.params) / again.std_errors)[names].abs().max() < 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gap": 0}, "gap"),
        ({"entry": (-1, 2)}, "entry"),
        ({"follow_up": (3, 1)}, "follow_up"),
        ({"entry": (3000, 3001)}, "survive"),
    ],
)
def test_impossible_designs_are_refused(changes, message):
    with pytest.raises(js.ModelError, match=message):
        fitted("cohort").simulate(10, covariates=coin_and_normal, **case("cohort").design | changes)
