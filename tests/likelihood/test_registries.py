"""Every registered family and baseline, with nothing written for any one of them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from checks import assert_derivatives, assert_matches_reference
from features import MARKER, RANDOM, WEIBULL
from support import z_scores

import jointsurv as js
from jointsurv.design.parameters import nested
from jointsurv.spec import families
from jointsurv.spec.baselines import BASELINES
from jointsurv.spec.families import FAMILIES
from jointsurv.spec.families.base import Observations

MODEL = js.JointModel(
    "y ~ t + (1 + t | id)", "Surv(entry, exit, status) ~ value(y)", time="t", baseline="weibull"
)
DESIGN = {"entry": (0, 3), "follow_up": (3, 6), "gap": 1.0}
SCORES = (-20.0, -2.0, 2.0, 20.0)
LEVELS = len(SCORES)
# What a family would otherwise take from data.
STATED = {"transformed": f"transformed(knots=c{SCORES})"}
every_family = pytest.mark.parametrize("name", FAMILIES)
every_baseline = pytest.mark.parametrize("name", BASELINES)


def example(name):
    """A family, its own parameters' block, and their natural values."""
    family = families.family(STATED.get(name, name))
    family = replace(family, scores=SCORES if name in STATED else tuple(map(float, range(LEVELS))))
    return (
        family,
        family.block(LEVELS),
        family.start(0.5 if name in STATED else 1.0, 1.5, np.full(LEVELS, 1 / LEVELS)),
    )


@cache
def drawn(name, n=1500):
    family, block, own = example(name)
    marker = {term: v for term, v in MARKER.items() if family.has_intercept or term != "Intercept"}
    params = {
        "y": marker | dict(zip(block.names, own, strict=True)),
        "random": RANDOM,
        "1": WEIBULL | {"value(y)": 0.6},
    }
    model = MODEL.replace(family=STATED.get(name, name))
    return model, params, model.simulate(params, n, seed=0, **DESIGN)


def first(data, count):
    return [table[table.id <= count] for table in data]


@every_family
def test_a_familys_density_cdf_moments_and_draws_agree(name):
    family, block, own = example(name)
    eta, count = np.array(0.3), 40_000
    y = family.draw(np.random.default_rng(0), np.full(count, eta), own)
    assert family.supports(y).all()
    mean, variance = family.moments(eta[None], own)
    assert y.mean() == pytest.approx(mean[0], abs=4 * np.sqrt(variance[0] / count))
    assert y.var() == pytest.approx(variance[0], rel=0.05)
    at = np.unique(np.quantile(y, [0.1, 0.3, 0.5, 0.7, 0.9], method="nearest"))
    cdf = family.cdf(at, eta, own)
    np.testing.assert_allclose(cdf, [np.mean(y <= value) for value in at], atol=0.01)
    # A value that recurs has a mass, and any other a density.
    step = np.where([np.sum(y == value) > 1 for value in at], 1, 1e-6)
    rise = (cdf - family.cdf(at - 1e-6, eta, own)) / step
    seen, etas = Observations(at[:, None]), np.full((len(at), 1), eta)
    density = np.exp(family.log_density(seen, etas, block.from_natural(own)))
    np.testing.assert_allclose(density[:, 0], rise, rtol=1e-4)


@every_family
def test_a_familys_kernel_rows_are_its_density(name):
    model, params, data = drawn(name)
    assert_matches_reference(model, first(data, 12), params)
    assert_derivatives(model, first(data, 12), params)


@every_family
def test_a_family_recovers_its_parameters_and_is_stored(name, tmp_path):
    model, params, data = drawn(name)
    fit = model.fit(*data)
    assert z_scores(fit, params).abs().max() < 3.5
    residuals = fit.marker_residuals().residual
    assert abs(residuals.mean()) < 4 * residuals.sem()
    fit.save(tmp_path / "fit.json")
    assert js.load(tmp_path / "fit.json").params.equals(fit.params)


@every_baseline
def test_a_baseline_is_integrated_recovered_and_stored(name, tmp_path):
    data = drawn("gaussian")[2]
    model = MODEL.replace(baseline=name)
    fit = model.fit(*data)
    assert fit.converged
    visits = data[0][data[0].id <= 12]
    few = model.replace(knots=[4.0] if BASELINES[name].takes_knots else None)
    params = nested(few.fit(*data).params)
    assert_derivatives(few, (visits, data[1][data[1].id <= 12]), params)

    again = fit.simulate(4000, seed=1, **DESIGN)
    residuals = fit.martingale_residuals(*again)
    assert abs(residuals.residual.sum()) < 4 * np.sqrt(residuals.event.sum())
    fit.save(tmp_path / "fit.json")
    assert js.load(tmp_path / "fit.json").params.equals(fit.params)
