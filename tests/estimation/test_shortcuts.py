"""What a large cohort's fit leaves out must change nothing, and what it holds must be freed."""

import gc
import weakref

import numpy as np
import pytest
from support import case, simulated

from jointsurv.estimation import entry_check, rough_fit, solver
from jointsurv.likelihood.objective import Objective

MODEL = case("cohort").model


@pytest.fixture
def hessians(monkeypatch):
    """The number of shards in each pass that takes a Hessian."""
    found, sums = [], Objective.sums

    def counted(objective, parameters, quadrature, wanted=(), once=False):
        found.extend([len(objective.shards.pieces)] * ("hessian" in wanted))
        return sums(objective, parameters, quadrature, wanted, once)

    monkeypatch.setattr(Objective, "sums", counted)
    return found


def assert_as_plain_newton(fit, data, monkeypatch):
    monkeypatch.setattr(solver, "_LARGE_COHORT", np.inf)
    plain = fit.model.fit(*data, start=fit, tolerance=1e-7)
    assert fit.converged
    assert plain.converged
    assert np.abs((fit.params - plain.params) / plain.std_errors).max() < 0.01
    np.testing.assert_allclose(fit.std_errors, plain.std_errors, rtol=5e-3)
    assert fit.loglik == pytest.approx(plain.loglik, abs=0.02)


def test_one_hessian_is_carried_to_the_maximum(hessians, monkeypatch):
    data = simulated("cohort", 60_000)
    fit = MODEL.fit(*data)
    assert sum(shards > 1 for shards in hessians) == 1
    assert_as_plain_newton(fit, data, monkeypatch)


@pytest.mark.parametrize("seed", range(3))
def test_a_group_too_rare_for_the_subsample_has_its_own_standard_error(seed, monkeypatch):
    visits, subjects = simulated("cohort", 20_000, seed)
    rare = subjects.groupby("status").head(3).index
    data = visits, subjects.assign(rare=subjects.index.isin(rare))
    fit = MODEL.replace(event=MODEL.event + " + rare").fit(*data)
    assert_as_plain_newton(fit, data, monkeypatch)


def test_a_weak_direction_gets_a_sharp_hessian(monkeypatch):
    data = simulated("late-entry", 12_000)
    assert_as_plain_newton(case("late-entry").model.fit(*data), data, monkeypatch)


def test_a_loose_subsample_is_followed_by_a_larger_one(monkeypatch):
    sizes, drawn = [], rough_fit._drawn
    monkeypatch.setattr(rough_fit, "_drawn", lambda w, n: sizes.append(n) or drawn(w, n))
    visits, subjects = simulated("cohort", 30_000)
    data = visits, subjects.assign(centre=subjects.index % 12)
    fit = MODEL.replace(event=MODEL.event + " + C(centre)").fit(*data)
    assert len(sizes) == 2
    assert sizes[1] > 3 * sizes[0]
    assert_as_plain_newton(fit, data, monkeypatch)


def test_the_hessian_of_many_covariates_is_the_slope_of_the_gradient():
    """Its sum waits for 16 vectors of subjects, and is then taken in tiles."""
    visits, subjects = simulated("cohort", 700)
    names = [f"v{k}" for k in range(37)]
    rng = np.random.default_rng(0)
    subjects = subjects.assign(**{name: rng.standard_normal(700) for name in names})
    model = MODEL.replace(event=" + ".join([MODEL.event, *names]))
    objective = model.likelihood(visits, subjects)._objective
    params = case("cohort").params
    params = params | {cause: params[cause] | dict.fromkeys(names, 0.05) for cause in "12"}
    at = objective.layout.parameters.to_kernel(params)
    quadrature = objective.probe.choose(at, 1e-10)
    step = 1e-6 * rng.standard_normal(len(at))
    ends = [objective.sums(at + h, quadrature, ["gradient"]).gradient for h in (step, -step)]
    hessian = objective.sums(at, quadrature, ["hessian"]).hessian
    np.testing.assert_allclose(hessian @ step, (ends[0] - ends[1]) / 2, rtol=1e-4)


@pytest.mark.parametrize("shift", [0.8, 1.4, 2.0])
def test_the_screen_passes_nothing_that_the_entry_check_would_reject(shift, monkeypatch):
    model, params, design, *_ = case("cohort")
    names = [f"v{k}" for k in range(15)]
    params = params | {"y": params["y"] | {"x": shift}, "1": params["1"] | {"value(y)": 0.9}}

    def covariates(rng, n):
        return {"x": rng.integers(2, size=n)} | {v: rng.standard_normal(n) for v in ["w", *names]}

    found, screen = [], entry_check.may_reject

    def both(maximum):
        rejects = entry_check.p_value(*entry_check.test(maximum)) < entry_check.LEVEL
        found.append((screen(maximum), rejects))

    monkeypatch.setattr(entry_check, "may_reject", both)
    neglectful = model.replace(
        markers="y ~ t + (1 + t | id)", event=" + ".join([model.event, *names])
    )
    for seed in range(3):
        neglectful.fit(*model.simulate(params, 1200, covariates=covariates, seed=seed, **design))
    assert found
    assert all(fires for fires, rejects in found if rejects)
    assert shift < 1 or any(rejects for _, rejects in found)


def test_a_fit_frees_its_shards_without_the_garbage_collector(monkeypatch):
    held, start = [], Objective.__init__

    def noted(objective, layout, cohorts, backend):
        held.extend(map(weakref.ref, (objective, cohorts)))
        start(objective, layout, cohorts, backend)

    monkeypatch.setattr(Objective, "__init__", noted)
    data = simulated("cohort", 2000)
    gc.disable()
    try:
        assert MODEL.fit(*data).converged
        assert held
        assert not any(each() for each in held)
    finally:
        gc.enable()
