"""Beta rows, whose integrand need not be log-concave, against a dense grid."""

import numpy as np
import pytest
from scipy.special import betaln, expit, logsumexp

from jointsurv import kernel
from jointsurv.kernel import Channel, Entry, Loading, Problem, Structure, Table

VISITS = 4


def problem(y, times, counts, rank):
    """Parameters: the log precision, the mean and the sd of an intercept, and any slope's sd."""
    loadings = (Loading(0, 0), Loading(0, 1), Loading(1, 2))[: rank + 1]
    entries = (*(Entry(k, effect=k) for k in range(rank)), Entry(rank, multiplier=0))
    channel = Channel("beta", 0, (kernel.ONE, 0)[:rank], scaled=True)
    seen = np.arange(VISITS) < counts[:, None]
    table = Table(np.append(0, np.cumsum(counts)), (y / (1 - y))[seen], times[seen][None])
    return Problem(Structure(1, loadings, entries, (channel,)), np.empty((len(y), 0)), [table])


def dense(y, times, parameters, rank, reach=12, points=161):
    """By trapezoids, in two passes: the second covers only where the first found any mass."""
    precision, mean, *sds = np.exp(parameters[0]), *parameters[1:]
    boxes = [(-reach, reach)] * rank
    for _ in range(2):
        axes = [np.linspace(*box, 4001 if rank == 1 else points) for box in boxes]
        z = np.array(np.meshgrid(*axes, indexing="ij")).reshape(rank, -1)
        eta = mean + (times[:, None] ** np.arange(rank) * sds) @ z
        a, b = precision * expit(eta), precision * expit(-eta)
        rows = (a - 1) * np.log(y)[:, None] + (b - 1) * np.log1p(-y)[:, None] - betaln(a, b)
        logs = rows.sum(axis=0) - (z**2).sum(axis=0) / 2 - rank * np.log(2 * np.pi) / 2
        steps = [axis[1] - axis[0] for axis in axes]
        kept = z[:, logs > logs.max() - 30]
        boxes = [(w.min() - h, w.max() + h) for w, h in zip(kept, steps, strict=True)]
    return logsumexp(logs) + np.log(steps).sum()


def drawn(seed, parameters, rank, count):
    """Subjects of the model, but that every third has one value from nowhere near it."""
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 2, (count, VISITS))
    effects = rng.normal(size=(count, 1, rank)) * parameters[2:]
    eta = parameters[1] + (times[..., None] ** np.arange(rank) * effects).sum(axis=2)
    eta[::3, 0] = rng.uniform(-6, 6, len(eta[::3]))
    y = rng.beta(*np.exp(parameters[0]) * expit([eta, -eta]))
    return np.clip(y, 1e-12, 1 - 1e-12), times, rng.integers(1, VISITS + 1, count)


def errors(seed, parameters, rank, tolerance, count):
    y, times, counts = drawn(seed, parameters, rank, count)
    found = kernel.integrate(problem(y, times, counts, rank), parameters, tolerance=tolerance)
    reach = 12 if rank > 1 else 60
    exact = [dense(y[i, :n], times[i, :n], parameters, rank, reach) for i, n in enumerate(counts)]
    return found.log_integral - exact, found.nodes


@pytest.mark.parametrize("precision", [0.5, 5, 40, 1000])
@pytest.mark.parametrize(("mean", "sd"), [(0, 0.3), (0, 2), (-3, 1), (5, 0.4), (4, 3)])
def test_a_random_intercept_meets_the_tolerance(precision, mean, sd):
    gaps, nodes = errors(0, np.array([np.log(precision), mean, sd]), 1, 1e-6, 12)
    assert np.abs(gaps).max() < 1e-6
    assert (nodes > 0).all()


@pytest.mark.parametrize(("precision", "mean"), [(2, 0), (15, -2), (60, 1)])
def test_a_random_line_meets_the_tolerance(precision, mean):
    gaps, _ = errors(1, np.array([np.log(precision), mean, 1.5, 0.7]), 2, 1e-5, 6)
    assert np.abs(gaps).max() < 1e-5


def test_the_higher_of_two_distant_peaks_is_found():
    y, times = np.full((1, VISITS), 0.999), np.zeros((1, VISITS))
    parameters = np.array([np.log(200), -7, 0.3])
    found = kernel.integrate(problem(y, times, np.array([1]), 1), parameters)
    assert found.log_integral[0] == pytest.approx(dense(y[0, :1], times[0, :1], parameters, 1, 60))


@pytest.mark.parametrize(
    ("seed", "subject", "precision", "others"),
    [
        pytest.param(6, 573, 300, (-2, 1.5, 0.7), id="a higher peak that gives up a value"),
        pytest.param(6, 246, 60, (3, 3, 1.5), id="a lower peak between the axes"),
        pytest.param(6, 264, 60, (3, 3, 1.5), id="a faint, wide peak"),
        pytest.param(7, 192, 300, (-2, 1.5, 0.7), id="a peak that a whole step would leap"),
        pytest.param(7, 589, 300, (3, 3, 1.5), id="a shoulder along a wall"),
    ],
)
def test_mass_far_from_the_first_mode_is_counted(seed, subject, precision, others):
    parameters = np.array([np.log(precision), *others])
    y, times, counts = (part[[subject]] for part in drawn(seed, parameters, 2, 600))
    found = kernel.integrate(problem(y, times, counts, 2), parameters)
    exact = dense(y[0, : counts[0]], times[0, : counts[0]], parameters, 2, reach=25, points=500)
    assert found.log_integral[0] == pytest.approx(exact, rel=0, abs=1e-5)


@pytest.mark.parametrize("precision", [20, 300])
def test_no_subject_depends_on_its_neighbours(precision):
    parameters = np.array([np.log(precision), -2, 1.5, 0.7])
    y, times, counts = drawn(2, parameters, 2, 16)
    forward, backward = (
        kernel.integrate(problem(y[::way], times[::way], counts[::way], 2), parameters).log_integral
        for way in (1, -1)
    )
    np.testing.assert_allclose(forward, backward[::-1], rtol=0, atol=1e-12)


def test_a_third_direction_leaves_room_for_both_peaks():
    parameters = np.array([np.log(300), -2, 1.5, 0.7, 1])
    two = problem(*(part[[573]] for part in drawn(6, parameters[:4], 2, 600)), 2)
    # An independent binary value, whose chance is a half by symmetry.
    structure = two.structure._replace(
        loadings=(*two.structure.loadings, Loading(2, 3)),
        entries=(*two.structure.entries, Entry(3, effect=2)),
        channels=(*two.structure.channels, Channel("softplus", 1, (kernel.ONE,))),
    )
    tables = [*two.tables, Table(np.arange(2), np.ones(1), np.empty((0, 1)))]
    three = Problem(structure, two.constants, tables)
    found = kernel.integrate(three, parameters, max_nodes=kernel.MAX_NODES / 4)
    exact = kernel.integrate(two, parameters[:4]).log_integral - np.log(2)
    np.testing.assert_allclose(found.log_integral, exact, rtol=0, atol=1e-5)


def test_scores_count_both_peaks():
    parameters = np.array([np.log(300), -2, 1.5, 0.7])
    made = problem(*(part[[573]] for part in drawn(6, parameters, 2, 600)), 2)
    found = kernel.integrate(made, parameters, ["gradient"], tolerance=1e-8)
    above, below = (
        np.array(
            [kernel.integrate(made, parameters + h, tolerance=1e-8).log_integral for h in side]
        )
        for side in (1e-4 * np.eye(4), -1e-4 * np.eye(4))
    )
    np.testing.assert_allclose(found.gradient, (above - below)[:, 0] / 2e-4, rtol=1e-4)


@pytest.mark.parametrize("rank", [1, 2])
def test_the_gradient_and_hessian_match_differences(rank):
    parameters = np.array([np.log(8), -1, 1.2, 0.5])[: rank + 2]
    made = problem(*drawn(3, parameters, rank, 10), rank)

    def at(moved, output):
        return kernel.integrate(made, parameters + moved, [output], tolerance=1e-11)

    found = at(0, "hessian")
    steps = 1e-5 * np.eye(len(parameters))
    above, below = ([at(h, "gradient") for h in side] for side in (steps, -steps))
    pairs = list(zip(above, below, strict=True))
    slopes = [(a.log_integral - b.log_integral).sum() / 2e-5 for a, b in pairs]
    np.testing.assert_allclose(found.gradient, slopes, rtol=1e-5)
    bends = [(a.gradient - b.gradient) / 2e-5 for a, b in pairs]
    np.testing.assert_allclose(found.hessian, bends, rtol=1e-5, atol=1e-5)
