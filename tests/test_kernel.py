"""The array-level kernel: closed forms, dense grids, threads, and input that is wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_ndtr, logsumexp

from jointsurv import kernel
from jointsurv.kernel import ONE, Channel, Entry, Loading, Problem, Structure, Table

FUNCTIONS = {
    "exp": np.exp,
    "softplus": lambda x: np.logaddexp(0, x),
    "probit": lambda x: -log_ndtr(-x),
}
OUTPUTS = ["gradient", "hessian", "scores", "factors", "row_means"]
# A multiplier, then two effects that each have a mean, and load on two factors.
PARAMETERS = np.array([0.8, -0.3, 0.9, 0.2, 0.3, 0.5])


def problem(function="exp", count=11, seed=0):
    rng = np.random.default_rng(seed)
    offsets = np.append(0, np.cumsum(rng.integers(0, 12, count)))
    weights = np.ones(offsets[-1]) if seed % 2 else rng.uniform(0, 0.5, offsets[-1])
    structure = Structure(
        n_multipliers=1,
        loadings=(Loading(0, 0), Loading(0, 1), Loading(1, 0), Loading(1, 1), Loading(1, 2)),
        entries=(Entry(0, ONE, 0, 0), Entry(1, 0, ONE, 1), Entry(2, effect=0), Entry(3)),
        channels=(Channel(function, 0, (ONE, 0)),),
        gaussian_sizes=(2,),
    )
    table = Table(offsets, weights, rng.uniform(-1, 2, (1, offsets[-1])))
    arrays = (
        rng.normal(size=(count, 1)),
        [table],
        rng.normal(size=(count, 2)),
        rng.normal(size=(count, 3)),
    )
    return Problem(structure, *arrays)


def on_a_dense_grid(given, parameters):
    z = np.reshape(np.meshgrid(*[np.linspace(-9, 9, 121)] * 2), (2, -1))
    log_prior = -(z**2).sum(axis=0) / 2
    first, second = parameters[1] + parameters[2] * z[0], parameters[3] + parameters[4:] @ z
    (offsets, weights, (column,)), function = (
        given.tables[0],
        FUNCTIONS[given.structure.channels[0].function],
    )
    for i, ((constant,), linear, root) in enumerate(
        zip(given.constants, given.linear, given.roots, strict=True)
    ):
        slots, rows = (
            np.array([parameters[0] * first, constant * second]),
            slice(*offsets[i : i + 2]),
        )
        log = log_prior + linear @ slots - ((root[0] * first + root[1]) ** 2 + root[2] ** 2) / 2
        log -= weights[rows] @ function(slots[0] + column[rows, None] * slots[1])
        yield logsumexp(log) - logsumexp(log_prior), *(z @ np.exp(log - logsumexp(log)))


@pytest.fixture(params=kernel.instruction_sets(), autouse=True)
def _each_build(request, monkeypatch):
    monkeypatch.setenv("JOINTSURV_INSTRUCTION_SET", request.param)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_integrals_and_derivatives(function, seed):
    given = problem(function, seed=seed)
    expected = np.array(list(on_a_dense_grid(given, PARAMETERS)))
    np.testing.assert_allclose(
        kernel.integrate(given, PARAMETERS).log_integral, expected[:, 0], rtol=0, atol=1e-5
    )
    found = kernel.integrate(given, PARAMETERS, OUTPUTS, tolerance=1e-12)
    np.testing.assert_allclose(
        np.column_stack([found.log_integral, found.factor_mean]), expected, rtol=0, atol=1e-7
    )
    for k, step in enumerate(1e-5 * np.eye(6)):
        above, below = (
            kernel.integrate(given, PARAMETERS + h, ["gradient"], tolerance=1e-12)
            for h in (step, -step)
        )
        np.testing.assert_allclose(
            found.scores[:, k], (above.log_integral - below.log_integral) / 2e-5, atol=1e-6
        )
        np.testing.assert_allclose(
            found.hessian[k], (above.gradient - below.gradient) / 2e-5, atol=1e-4
        )


@pytest.mark.parametrize("function", FUNCTIONS)
def test_predictors_far_in_the_tails(function):
    given, far = problem(function, seed=1), PARAMETERS * [1, 0, 1, 0, 1, 1]
    given = replace(given, roots=0 * given.roots, linear=0 * given.linear)
    for mean in (-60, 60) if function == "softplus" else (-60,):
        far[1] = mean
        # Past 40, softplus is linear, so it moves the mode by too much for the dense grid.
        light = replace(
            given, tables=[given.tables[0]._replace(weights=given.tables[0].weights / 10)]
        )
        expected = [row[0] for row in on_a_dense_grid(light, far)]
        np.testing.assert_allclose(
            kernel.integrate(light, far).log_integral, expected, rtol=0, atol=1e-5
        )


def test_threads_change_no_bit():
    given, weights = problem(count=1500), np.linspace(0, 2, 1500)
    one, *more = (
        kernel.integrate(given, PARAMETERS, OUTPUTS, weights=weights, threads=n) for n in (1, 2, 5)
    )
    np.testing.assert_allclose(one.gradient, weights @ one.scores)
    for other in more:
        np.testing.assert_equal(vars(other), vars(one))


def test_no_subjects():
    found = kernel.integrate(problem(count=0), PARAMETERS, OUTPUTS)
    assert found.log_integral.shape == (0,)
    assert not found.hessian.any()


def test_a_grid_that_is_too_small_says_so():
    found = kernel.integrate(problem(), PARAMETERS, max_nodes=4, tolerance=1e-10)
    assert (found.nodes < 0).any()
    assert np.abs(found.nodes).max() == 4


def with_table(**changes):
    return lambda p: replace(
        p,
        tables=[
            p.tables[0]._replace(**{k: f(getattr(p.tables[0], k)) for k, f in changes.items()})
        ],
    )


def with_structure(**changes):
    return lambda p: replace(p, structure=p.structure._replace(**changes))


MISTAKES = [
    lambda p: replace(p, constants=p.constants[1:]),
    lambda p: replace(p, constants=p.constants[:, :0]),
    lambda p: replace(p, constants=p.constants[:, 0]),
    lambda p: replace(p, linear=p.linear[:, :1]),
    lambda p: replace(p, roots=None),
    lambda p: replace(p, roots=p.roots.T),
    lambda p: replace(p, tables=[]),
    lambda p: replace(p, panel_integrals=np.ones((2, 3))),
    with_table(offsets=lambda a: a[1:]),
    with_table(offsets=lambda a: a + 1),
    with_table(offsets=lambda a: np.append(a[:-1], 2**62)),
    with_table(offsets=lambda a: np.concatenate([[0, -5], a[2:]])),
    with_table(offsets=lambda a: np.concatenate([[0, 10**9], a[2:]])),
    with_table(offsets=lambda a: a + 0.5),
    with_table(weights=lambda a: a[1:]),
    with_table(weights=lambda a: -a),
    with_table(weights=lambda a: a * np.nan),
    with_table(columns=lambda a: a[:0]),
    with_table(columns=lambda a: a[0]),
    with_structure(n_multipliers=-1),
    with_structure(gaussian_sizes=(0,)),
    with_structure(gaussian_sizes=(2**31 - 1,)),
    with_structure(loadings=(Loading(1, 0), Loading(0, 1))),
    with_structure(loadings=(Loading(0, 10**6),)),
    with_structure(entries=(Entry(4),)),
    with_structure(entries=(Entry(0, constant=1),)),
    with_structure(entries=(Entry(0, multiplier=1),)),
    with_structure(entries=(Entry(0, effect=-2),)),
    with_structure(channels=(Channel("cosh", 0, (ONE, 0)),)),
    with_structure(channels=(Channel("exp", 1, (ONE, 0)),)),
    with_structure(channels=(Channel("exp", 0, (ONE, 1)),)),
    with_structure(channels=(Channel("exp", 0, (ONE,), scaled=True),)),
    with_structure(channels=(Channel("exp", 0, (ONE, 0), future=True),)),
]


def test_wrong_arrays_and_indices_are_refused():
    for mistake in MISTAKES:
        with pytest.raises((ValueError, TypeError)):
            kernel.integrate(mistake(problem()), PARAMETERS, OUTPUTS)


def test_wrong_settings_are_refused():
    for options in [
        {"tolerance": 0},
        {"tolerance": np.nan},
        {"threads": 0},
        {"max_nodes": 0},
        {"order": 1},
        {"weights": np.ones(3)},
        {"outputs": ["mode"]},
    ]:
        with pytest.raises(ValueError, match=r"must|Unknown"):
            kernel.integrate(problem(), PARAMETERS, **options)
    with pytest.raises(ValueError, match="parameters must have shape"):
        kernel.integrate(problem(), PARAMETERS[1:])


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300, -1e300])
def test_a_subject_with_impossible_numbers_spoils_no_other(function, bad):
    given = problem(function)
    clean = kernel.integrate(given, PARAMETERS, OUTPUTS, max_nodes=1000)
    for name in ("constants", "linear", "roots"):
        spoilt = getattr(given, name).copy()
        spoilt[3] = bad
        found = kernel.integrate(
            replace(given, **{name: spoilt}), PARAMETERS, OUTPUTS, max_nodes=1000
        )
        np.testing.assert_allclose(
            np.delete(found.scores, 3, 0), np.delete(clean.scores, 3, 0), atol=1e-12
        )
