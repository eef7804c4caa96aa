"""The Cython layer, against plain NumPy and on input that is wrong."""

import numpy as np
import pytest

from jointsurv.data import _marshal
from jointsurv.design.time_rule import legendre

OFFSETS = np.array([0, 2, 2, 5])
NO_CUTS = np.empty(0), np.zeros(2, dtype=np.int64), np.empty(0)


@pytest.mark.parametrize("seed", range(5))
def test_grouping_taking_and_locating(seed):
    rng = np.random.default_rng(seed)
    subject, time = rng.integers(9, size=40), rng.integers(6, size=40).astype(float)
    offsets, order = _marshal.group_rows(subject, time, 10)
    np.testing.assert_array_equal(order, np.lexsort((time, subject)))
    np.testing.assert_array_equal(np.diff(offsets), np.bincount(subject, minlength=10))
    chosen, times = rng.integers(10, size=30), rng.integers(-1, 8, size=30).astype(float)
    groups = [np.arange(offsets[i], offsets[i + 1]) for i in chosen]
    np.testing.assert_array_equal(_marshal.take_groups(offsets, chosen)[1], np.concatenate(groups))
    expected = [
        max([*rows[:1], *rows[time[order][rows] < t]], default=-1)
        for rows, t in zip(groups, times, strict=True)
    ]
    np.testing.assert_array_equal(_marshal.locate(offsets, time[order], chosen, times), expected)


def test_roots_keep_the_residuals_of_uncentred_data():
    t = 1e6 + np.arange(6.0)
    noise = np.array([1, -1, 0, 0, -1, 1]) * 1e-3
    root = np.zeros((3, 3))
    columns = np.array([np.ones(6), t, 2 * t + noise])
    root[np.triu_indices(3)] = _marshal.cross_product_roots(np.array([0, 6]), columns)[0]
    np.testing.assert_allclose(root.T @ root, columns @ columns.T, rtol=1e-12)
    assert root[2, 2] == pytest.approx(np.linalg.norm(noise), rel=1e-5)


@pytest.mark.parametrize("power", [1, 2, 6])
def test_panels_integrate_a_polynomial_with_jumps(power):
    lower, upper = np.array([0.0, 3.0, 1.0]), np.array([5.0, 3.0, 2.5])
    panels, starts, stops = _marshal.cut_ranges(
        lower, upper, np.array([2.0, 9.0]), OFFSETS, np.array([1.0, 2, 0.5, 1.5, 7])
    )
    assert stops.tolist() == [1, 2, 5, 1.5, 2, 2.5]
    tables = np.zeros((2, 13, 12))
    tables[:, 12] = legendre(12)
    rows, times, weights = _marshal.fill_panels(starts, stops, *tables, power, 5, 12)
    totals = np.append(0, np.cumsum(weights * times * (times > 2)))[rows[panels]]
    np.testing.assert_allclose(np.diff(totals), [10.5, 0, 1.125])


@pytest.mark.parametrize(
    "call",
    [
        lambda: _marshal.group_rows(np.array([0, 3]), np.zeros(2), 3),
        lambda: _marshal.group_rows(np.array([-1]), np.zeros(1), 3),
        lambda: _marshal.group_rows(np.array([0, 1]), np.zeros(1), 3),
        lambda: _marshal.group_rows(np.zeros(2), np.zeros(2), 3),
        lambda: _marshal.take_groups(OFFSETS, np.array([3])),
        lambda: _marshal.take_groups(np.array([0, 4, 2]), np.array([1])),
        lambda: _marshal.take_groups(OFFSETS[:0], OFFSETS[:0]),
        lambda: _marshal.locate(OFFSETS, np.zeros(4), np.array([0]), np.zeros(1)),
        lambda: _marshal.locate(OFFSETS, np.zeros(5), np.array([5]), np.zeros(1)),
        lambda: _marshal.cross_product_roots(OFFSETS, np.zeros((2, 4))),
        lambda: _marshal.cross_product_roots(OFFSETS[:0], np.zeros((2, 0))),
        lambda: _marshal.cut_ranges(np.zeros(1), np.ones(2), *NO_CUTS),
        lambda: _marshal.cut_ranges(np.zeros(2), np.ones(2), *NO_CUTS),
        lambda: _marshal.fill_panels(
            np.zeros(1), np.ones(1), np.zeros((4, 2)), np.zeros((4, 2)), 1, 1, 1
        ),
        lambda: _marshal.fill_panels(
            np.zeros(1), np.ones(1), np.zeros((3, 2)), np.zeros((2, 2)), 1, 1, 1
        ),
    ],
)
def test_wrong_shapes_and_offsets_are_refused(call):
    with pytest.raises(ValueError, match=r"."):
        call()


@pytest.mark.parametrize(("variants", "subjects"), [(0, 3), (1, 1), (7, 2048), (9, 4100)])
def test_tallies_are_sums_by_call(variants, subjects):
    rng = np.random.default_rng(0)
    calls = rng.choice(np.array([0, 1, 2, -9, -127], np.int8), (variants, subjects))
    rows = rng.standard_normal((subjects, 5))
    expected = np.stack([(calls == 0), (calls == 1), (calls == 2), (calls < 0)], axis=1) @ rows
    np.testing.assert_allclose(_marshal.tally_calls(calls, rows), expected, atol=1e-10)
