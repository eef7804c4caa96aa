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


def separable(rank, count=9, gaussian=False):
    """Markers with an effect each, mixed by a rotation that leaves the integral a product."""
    rng = np.random.default_rng(rank)
    offsets = np.append(0, np.cumsum(rng.integers(2, 7, count)))
    tables = [Table(offsets, np.ones(offsets[-1]), rng.choice([-1.0, 1], (1, offsets[-1])))]
    linear = rng.normal(0, 0.5, (count, rank))

    def of(effects, loadings):
        channels = tuple(Channel("exp" if j % 3 else "softplus", 0, (0,)) for j in effects)
        size = len(effects)
        entries = [Entry(j, effect=j) for j in range(size)]
        entries += [Entry(size + j, effect=j) for j in range(size * gaussian)]
        pairs = tuple(Loading(j, k + 1) for j in range(size) for k in range(size))
        structure = Structure(0, pairs, tuple(entries), channels, (1,) * size * gaussian)
        roots = np.full((count, size), 2.0) if gaussian else None
        given = Problem(structure, np.empty((count, 0)), tables, linear[:, effects], roots)
        return given, loadings.ravel()

    rotation = np.linalg.qr(rng.normal(size=(rank, rank)))[0]
    parts = [of([j], np.array(0.8)) for j in range(rank)]
    exact = [kernel.integrate(*part, ["scores", "hessian"], tolerance=1e-10) for part in parts]
    return *of(list(range(rank)), 0.8 * rotation), rotation, exact


@pytest.mark.parametrize(("rank", "gaussian"), [(7, False), (7, True), (13, False)])
def test_spheres_match_a_product_of_exact_integrals(rank, gaussian):
    given, parameters, rotation, exact = separable(rank, gaussian=gaussian)
    found = kernel.integrate(given, parameters, ["scores", "hessian"], max_nodes=200)
    errors = found.log_integral - sum(part.log_integral for part in exact)
    assert (found.error > 0).all()
    assert np.abs(errors).max() < 0.005
    assert 0.2 < np.median(np.abs(errors) / found.error) < 2
    # Lengthening one row of the loadings is what each part's one parameter does.
    along = (np.eye(rank)[:, :, None] * rotation).reshape(rank, -1)
    scores = np.hstack([part.scores for part in exact])
    np.testing.assert_allclose(found.scores @ along.T, scores, atol=0.01)
    hessian = np.diag([part.hessian.item() for part in exact])
    np.testing.assert_allclose(along @ found.hessian @ along.T, hessian, atol=0.15)


def test_spheres_reach_the_highest_rank():
    given, parameters, _, exact = separable(kernel.MAX_RANK, count=2)
    found = kernel.integrate(given, parameters, tolerance=1e-3)
    np.testing.assert_allclose(found.log_integral, sum(p.log_integral for p in exact), atol=0.01)


def test_a_subject_takes_its_own_rule_whatever_its_neighbours():
    given, parameters, *_ = separable(6, count=10)
    most = kernel.integrate(given, parameters, tolerance=1e-4).nodes.min() / 8
    options = {"outputs": ["scores", "factors", "row_means"], "tolerance": 1e-4, "max_nodes": most}
    together = kernel.integrate(given, parameters, **options)
    assert 0 < np.count_nonzero(together.error) < 10
    offsets, weights, columns = given.tables[0]
    for i in range(0, 10, 3):
        rows = slice(*offsets[i : i + 2])
        table = Table(offsets[i : i + 2] - offsets[i], weights[rows], columns[:, rows])
        alone = Problem(given.structure, given.constants[:1], [table], given.linear[i : i + 1])
        found = kernel.integrate(alone, parameters, **options)
        np.testing.assert_allclose(found.log_integral[0], together.log_integral[i], atol=1e-11)
        np.testing.assert_allclose(found.scores[0], together.scores[i], atol=1e-10)


def test_spheres_are_repeated_until_their_error_is_small_enough():
    given, parameters, *_ = separable(13, count=4)
    once, more = (kernel.integrate(given, 4 * parameters, max_nodes=n) for n in (1, 1e6))
    assert (once.nodes < 0).any()
    assert (more.nodes > 0).all()
    assert more.error.max() < np.sqrt(1e-5) < 2 * once.error.max()


def test_a_known_rank_changes_no_result():
    given = problem()
    entries = (Entry(0, effect=0), Entry(1, 0, ONE, 1), Entry(2, effect=0), Entry(3))
    given = replace(given, structure=given.structure._replace(entries=entries))
    collinear = PARAMETERS * [1, 1, 1, 1, 1, 0]
    promised = replace(given, structure=given.structure._replace(known_rank=1))
    assert (given.structure.rank, promised.structure.rank) == (2, 1)
    full, less = (kernel.integrate(p, collinear, tolerance=1e-10) for p in (given, promised))
    np.testing.assert_allclose(less.log_integral, full.log_integral, atol=1e-9)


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
    with_structure(known_rank=-1),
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
