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


@pytest.mark.parametrize("seed", range(5))
def test_roots_of_short_and_collinear_subjects(seed):
    rng = np.random.default_rng(seed)
    offsets = np.cumsum([0, *rng.integers(7, size=20)])
    columns = rng.integers(-2, 3, size=(4, offsets[-1])) / 3
    columns[2] = columns[0] - columns[1]
    root = np.zeros((4, 4))
    for i, values in enumerate(_marshal.cross_product_roots(offsets, columns)):
        own = columns[:, offsets[i] : offsets[i + 1]]
        root[np.triu_indices(4)] = values
        np.testing.assert_allclose(root.T @ root, own @ own.T, atol=1e-13)


def test_rounding():
    values = np.array([1 + 1e-9, 2.1, np.nan, np.inf, 5 - 1e-3])
    _marshal.snap(values, np.array([1.0, 5.0]), np.array([1e-6, 0.01]), np.array([0, 0, 0, 1, 1]))
    np.testing.assert_array_equal(values, [1, 2.1, np.nan, np.inf, 5])
    values = np.array([0.1 * 3, 0.30001, np.nan, -np.inf, 1e305])
    found = _marshal.near_decimals(values, 1e4, 1e-12, 1e6, 0)
    np.testing.assert_array_equal(found, [0.3, *values[1:]])
    values = np.array([np.float32(0.1), 0.1, 3, -0.5, np.nan, np.inf, 1e300])
    assert np.flatnonzero(_marshal.single_fractions(values)).tolist() == [0, 3]


def test_combining_columns_and_adding_shares():
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(5, 4)), rng.normal(size=(4, 3)) * rng.integers(2, size=(4, 3))
    places = [np.ascontiguousarray(each) for each in np.nonzero(matrix)]
    found = _marshal.combine_columns(rows, *places, matrix[*places], 3)
    np.testing.assert_allclose(found, rows @ matrix)
    totals, rows = np.ones((2, 2)), np.array([[2.0, 4.0], [np.nan, np.inf]])
    _marshal.add_shares(totals, np.array([0.5, 0.0]), rows)
    assert (totals.tolist(), rows.tolist()) == ([[2, 3], [1, 1]], [[2, 4], [0, 0]])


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
        lambda: _marshal.snap(np.zeros(1), np.zeros(2), np.zeros(2), np.array([2])),
        lambda: _marshal.snap(np.zeros(1), np.zeros(2), np.zeros(1), np.array([1])),
        lambda: _marshal.combine_columns(np.zeros((1, 2)), OFFSETS, OFFSETS, np.zeros(4), 6),
        lambda: _marshal.combine_columns(np.zeros((1, 6)), OFFSETS, OFFSETS, np.zeros(4), 2),
        lambda: _marshal.add_shares(np.zeros((2, 2)), np.zeros(2), np.zeros((2, 3))),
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
