"""What only large cohorts, high ranks and singular covariances bring into play."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import assert_same_fit, case, simulated, z_scores

import jointsurv as js
from jointsurv.estimation import cost, pivoting, solver

SEVEN = "high-rank/seven-discrete"


def test_fourteen_directions_match_brute_force():
    model, params, _, visits, subjects, expected = case(SEVEN)
    found = model.likelihood(visits, subjects).contributions(params)
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=0.01)


def test_a_fit_on_spheres_matches_one_on_grids(monkeypatch):
    names = [f"y{k}" for k in range(6)]
    model = js.JointModel(
        [f"{y} ~ 1 + (1 | id)" for y in names],
        "Surv(exit, status) ~ value(y0)",
        time="t",
        family="poisson",
        baseline="exponential",
    )
    random = {f"sd({y}:Intercept)": 0.4 for y in names}
    random |= {f"cor({a}:Intercept, {b}:Intercept)": 0.2 for a in names for b in names if a < b}
    truth = {y: {"Intercept": 1} for y in names}
    truth |= {"random": random, "1": {"log_rate": -3, "value(y0)": 0.7}}
    data = model.simulate(truth, 150, follow_up=(3, 6), gap=1, seed=0)
    monkeypatch.setattr(solver, "first_node_limit", lambda rank, tolerance: 1)
    on_spheres = model.fit(*data)
    monkeypatch.setattr(solver, "first_node_limit", lambda rank, tolerance: 1e6)
    on_grids = model.fit(*data, start=on_spheres.params, tolerance=1e-4)
    assert on_spheres.loglik != on_grids.loglik
    assert_same_fit(on_grids, on_spheres, within=0.02)
    assert z_scores(on_spheres, truth).abs().max() < 4


@pytest.mark.parametrize("name", ["cohort", "late-entry"])
def test_a_coarse_search_ends_where_a_fine_one_does(name, monkeypatch):
    data = simulated(name, 6000)
    searched = case(name).model.fit(*data)
    monkeypatch.setattr(solver, "coarse_tolerances", lambda tolerance: [])
    direct = case(name).model.fit(*data)
    assert searched.loglik != direct.loglik
    assert searched.loglik == pytest.approx(direct.loglik, abs=0.01)
    assert_same_fit(direct, searched, within=0.01)


@cache
def two_markers():
    data = simulated("two-markers", 300)
    return data, case("two-markers").model.fit(*data)


def test_the_order_of_the_factorisation_changes_no_result(monkeypatch):
    data, usual = two_markers()
    maximum = solver.Solver.maximum

    def reordered(self, parameters):
        with monkeypatch.context() as patch:
            patch.setattr(pivoting, "better_order", lambda *_: np.array([3, 0, 2, 1]))
            self._pivot(parameters)
        found = maximum(self, parameters)
        assert found.surface.layout.distribution.rows[4:].tolist() != [1, 2, 3, 2, 3, 3]
        return found

    monkeypatch.setattr(solver.Solver, "maximum", reordered)
    fit = case("two-markers").model.fit(*data)
    assert_same_fit(usual, fit)
    pd.testing.assert_frame_equal(fit.random_effects(), usual.random_effects(), atol=1e-3)


def test_a_long_fit_says_so(monkeypatch, capsys):
    data, _ = two_markers()
    model = case("two-markers").model
    model.fit(*data)
    monkeypatch.setattr(cost, "LONG", 0)
    model.fit(*data, progress=False)
    assert not capsys.readouterr().err
    model.fit(*data)
    notice = capsys.readouterr().err
    assert notice.startswith("This fit will take about")
    assert "300 subjects, and each subject needs an integral over 4 directions" in notice
