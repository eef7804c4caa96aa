# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Loops over rows: ragged visits and time ranges into flat arrays, and genotypes into tallies."""

import numpy as np

from libc.math cimport fabs, pow, rint, sqrt
from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.string cimport memset


cdef check_subjects(const int64_t[::1] subject, Py_ssize_t count):
    cdef Py_ssize_t k
    for k in range(subject.shape[0]):
        if not 0 <= subject[k] < count:
            raise ValueError("a subject index is out of range")


cdef check_offsets(const int64_t[::1] offsets, Py_ssize_t count, Py_ssize_t total):
    if offsets.shape[0] != count + 1 or offsets[0] != 0 or offsets[count] != total:
        raise ValueError("offsets must run from 0 to the number of rows")
    cdef Py_ssize_t i
    for i in range(count):
        if offsets[i + 1] < offsets[i]:
            raise ValueError("offsets must not fall")


def snap(double[:] values, const double[:] marks, const double[:] within, const int64_t[::1] group):
    """In place, make each value that is within a distance of its group's mark equal to it."""
    if group.shape[0] != values.shape[0] or within.shape[0] != marks.shape[0]:
        raise ValueError("each value needs a group, and each mark a distance")
    check_subjects(group, marks.shape[0])
    cdef Py_ssize_t row
    cdef double gap
    with nogil:
        for row in range(values.shape[0]):
            gap = fabs(values[row] - marks[group[row]])
            if gap <= within[group[row]]:
                values[row] = marks[group[row]]


def near_decimals(const double[:] values, double scale, double share, double cap, double least):
    """The values, with those near a multiple of 1 / scale made equal to it.

    Near is within `least`, plus a `share` of the value's size or of `cap`, whichever is less.
    """
    result_array = np.empty(values.shape[0])
    cdef double[::1] result = result_array
    cdef Py_ssize_t row
    cdef double value, decimal
    with nogil:
        for row in range(values.shape[0]):
            value = values[row]
            decimal = rint(value * scale) / scale
            if fabs(value - decimal) <= share * min(fabs(value), cap) + least:
                value = decimal
            result[row] = value
    return result_array


def single_fractions(const double[:] values):
    """Where values that are not whole numbers lose nothing in single precision."""
    found_array = np.empty(values.shape[0], dtype=bool)
    cdef uint8_t[::1] found = found_array.view(np.uint8)
    cdef Py_ssize_t row
    cdef double value
    with nogil:
        for row in range(values.shape[0]):
            value = values[row]
            found[row] = fabs(value) < 2**23 and <float>value == value and <int64_t>value != value
    return found_array


def group_rows(const int64_t[::1] subject, const double[::1] time, Py_ssize_t count):
    """Return (offsets, order): the rows by subject, then by time, then as given."""
    if time.shape[0] != subject.shape[0]:
        raise ValueError("subject and time differ in length")
    check_subjects(subject, count)
    offsets_array = np.zeros(count + 1, dtype=np.int64)
    order_array = np.empty(subject.shape[0], dtype=np.int64)
    cdef int64_t[::1] offsets = offsets_array, order = order_array
    cdef int64_t[::1] filled = np.zeros(count, dtype=np.int64)
    cdef Py_ssize_t row, i, place
    with nogil:
        for row in range(subject.shape[0]):
            offsets[subject[row] + 1] += 1
        for i in range(count):
            offsets[i + 1] += offsets[i]
        for row in range(subject.shape[0]):
            i = subject[row]
            place = offsets[i] + filled[i]
            filled[i] += 1
            while place > offsets[i] and time[order[place - 1]] > time[row]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = row
    return offsets_array, order_array


def take_groups(const int64_t[::1] offsets, const int64_t[::1] chosen):
    """Return (offsets, rows) of the chosen subjects' rows."""
    if not offsets.shape[0]:
        raise ValueError("there are no offsets")
    check_subjects(chosen, offsets.shape[0] - 1)
    new_array = np.zeros(chosen.shape[0] + 1, dtype=np.int64)
    cdef int64_t[::1] new = new_array
    cdef Py_ssize_t i, k
    with nogil:
        for i in range(chosen.shape[0]):
            new[i + 1] = new[i] + offsets[chosen[i] + 1] - offsets[chosen[i]]
            if new[i + 1] < new[i]:
                raise ValueError("offsets must not fall")
    rows_array = np.empty(new[chosen.shape[0]], dtype=np.int64)
    cdef int64_t[::1] rows = rows_array
    with nogil:
        for i in range(chosen.shape[0]):
            for k in range(new[i + 1] - new[i]):
                rows[new[i] + k] = offsets[chosen[i]] + k
    return new_array, rows_array


def locate(
    const int64_t[::1] offsets,
    const double[::1] starts,
    const int64_t[::1] subject,
    const double[::1] time,
):
    """For each (subject, time), its last row that starts earlier, else its first row, else -1."""
    if time.shape[0] != subject.shape[0]:
        raise ValueError("subject and time differ in length")
    check_offsets(offsets, max(offsets.shape[0] - 1, 0), starts.shape[0])
    check_subjects(subject, offsets.shape[0] - 1)
    rows_array = np.empty(subject.shape[0], dtype=np.int64)
    cdef int64_t[::1] rows = rows_array
    cdef Py_ssize_t k, low, high, middle
    with nogil:
        for k in range(subject.shape[0]):
            low, high = offsets[subject[k]], offsets[subject[k] + 1]
            while high - low > 1:
                middle = (low + high) // 2
                if starts[middle] < time[k]:
                    low = middle
                else:
                    high = middle
            rows[k] = low if high > low else -1
    return rows_array


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(size):
        total += a[k] * b[k]
    return total


def cross_product_roots(const int64_t[::1] offsets, const double[:, ::1] columns):
    """Each subject's triangular R, by rows, such that R'R is its cross-products of the columns.

    Modified Gram-Schmidt never forms the cross-products themselves, which would lose twice as many
    digits to uncentred data.
    """
    cdef Py_ssize_t count = max(offsets.shape[0] - 1, 0), size = columns.shape[0]
    check_offsets(offsets, count, columns.shape[1])
    roots_array = np.zeros((count, size * (size + 1) // 2))
    cdef double[:, ::1] roots = roots_array
    cdef double[:, ::1] left = np.empty((size, np.diff(offsets).max(initial=1)))
    cdef Py_ssize_t i, n, row, j, k, first
    cdef double square, product, length, share
    with nogil:
        for i in range(count):
            n = offsets[i + 1] - offsets[i]
            for row in range(n):
                for j in range(size):
                    left[j, row] = columns[j, offsets[i] + row]
            first = 0
            for j in range(size):
                square = dot(&left[j, 0], &left[j, 0], n)
                length = roots[i, first] = sqrt(square)
                for k in range(j + 1, size if square else 0):
                    product = dot(&left[j, 0], &left[k, 0], n)
                    roots[i, first + k - j] = product / length
                    share = product / square
                    for row in range(n):
                        left[k, row] -= share * left[j, row]
                first += size - j
    return roots_array


def combine_columns(
    const double[:, ::1] rows,
    const int64_t[::1] source,
    const int64_t[::1] target,
    const double[::1] factors,
    Py_ssize_t width,
):
    """The rows times a sparse matrix, which has each factor in its source row and target column."""
    if not source.shape[0] == target.shape[0] == factors.shape[0]:
        raise ValueError("each factor needs a source and a target")
    check_subjects(source, rows.shape[1])
    check_subjects(target, width)
    product_array = np.zeros((rows.shape[0], width))
    cdef double[:, ::1] product = product_array
    cdef Py_ssize_t i, k
    with nogil:
        for i in range(rows.shape[0]):
            for k in range(factors.shape[0]):
                product[i, target[k]] += factors[k] * rows[i, source[k]]
    return product_array


def add_shares(double[:, ::1] totals, const double[:] shares, double[:, ::1] rows):
    """Add each row's share of it to its total. A row with no share, finite or not, becomes zero."""
    if not totals.shape[0] == shares.shape[0] == rows.shape[0] or totals.shape[1] != rows.shape[1]:
        raise ValueError("each row needs a share and a total")
    cdef Py_ssize_t i, k
    cdef double share
    with nogil:
        for i in range(rows.shape[0]):
            share = shares[i]
            if share > 0:
                for k in range(rows.shape[1]):
                    totals[i, k] += share * rows[i, k]
            else:
                rows[i, :] = 0


def cut_ranges(
    const double[::1] lower,
    const double[::1] upper,
    const double[::1] cuts,
    const int64_t[::1] own_offsets,
    const double[::1] own_cuts,
):
    """Split each (lower, upper] at the common cuts and at its own, both sorted.

    Returns (offsets, starts, stops) of the panels. An empty range has none.
    """
    cdef Py_ssize_t count = lower.shape[0]
    if upper.shape[0] != count:
        raise ValueError("lower and upper differ in length")
    check_offsets(own_offsets, count, own_cuts.shape[0])
    offsets_array = np.zeros(count + 1, dtype=np.int64)
    bounds_array = np.empty((2, count * (cuts.shape[0] + 1) + own_cuts.shape[0]))
    cdef int64_t[::1] offsets = offsets_array
    cdef double[:, ::1] bounds = bounds_array
    cdef Py_ssize_t i, common, own, panel = 0
    cdef double start, stop
    with nogil:
        for i in range(count):
            start, common, own = lower[i], 0, own_offsets[i]
            while start < upper[i]:
                while common < cuts.shape[0] and not cuts[common] > start:
                    common += 1
                while own < own_offsets[i + 1] and not own_cuts[own] > start:
                    own += 1
                stop = upper[i]
                if common < cuts.shape[0]:
                    stop = min(stop, cuts[common])
                if own < own_offsets[i + 1]:
                    stop = min(stop, own_cuts[own])
                bounds[0, panel], bounds[1, panel] = start, stop
                panel += 1
                start = stop
            offsets[i + 1] = panel
    return offsets_array, bounds_array[0, :panel], bounds_array[1, :panel]


cdef inline double raised(double base, int power) noexcept nogil:
    cdef double result = 1
    while power:
        if power & 1:
            result *= base
        base *= base
        power >>= 1
    return result


def fill_panels(
    const double[::1] starts,
    const double[::1] stops,
    const double[:, ::1] unit_nodes,
    const double[:, ::1] unit_weights,
    int power,
    double span,
    int fewest,
):
    """Gauss-Legendre nodes on each panel, laid evenly in the power-th root of time.

    Row n of unit_nodes and unit_weights is the n-point rule on (0, 1). A panel as long as `span`
    gets the last of them, and a shorter one fewer nodes, down to `fewest`.
    Returns (offsets by panel, times, weights).
    """
    cdef Py_ssize_t count = starts.shape[0], most = unit_nodes.shape[0] - 1, p, k, n
    if stops.shape[0] != count or not 1 <= fewest <= most <= unit_nodes.shape[1] or power < 1:
        raise ValueError("the panels or the rules are inconsistent")
    if np.shape(unit_weights) != np.shape(unit_nodes):
        raise ValueError("unit_nodes and unit_weights differ in shape")
    offsets_array = np.zeros(count + 1, dtype=np.int64)
    cdef int64_t[::1] offsets = offsets_array
    cdef double[::1] firsts = np.empty(count)
    cdef double share, wanted, u, slope, width
    with nogil:
        for p in range(count):
            share = (stops[p] - starts[p]) / span
            firsts[p] = starts[p] / stops[p]
            if power > 1:
                firsts[p] = pow(firsts[p], 1.0 / power) if firsts[p] > 0 else 0
                share = max(share, 1 - firsts[p])
            wanted = most * sqrt(share)
            n = most if wanted >= most else <Py_ssize_t>wanted if wanted > fewest else fewest
            n += n < most and n < wanted
            offsets[p + 1] = offsets[p] + n
    times_array, weights_array = np.empty(offsets[count]), np.empty(offsets[count])
    cdef double[::1] times = times_array, weights = weights_array
    with nogil:
        for p in range(count):
            n, width = offsets[p + 1] - offsets[p], 1 - firsts[p]
            for k in range(n):
                u = firsts[p] + width * unit_nodes[n, k]
                slope = stops[p] * raised(u, power - 1)
                times[offsets[p] + k] = slope * u
                weights[offsets[p] + k] = slope * power * width * unit_weights[n, k]
    return offsets_array, times_array, weights_array


cdef enum:
    TILE = 2048  # Subjects whose rows stay in cache from one variant to the next.


cdef extern from *:
    ctypedef double* unaliased "double* __restrict"


cdef inline void add_row(unaliased total, unaliased row, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        total[j] += row[j]


cdef void tally_four(
    const int8_t[:, ::1] calls,
    const double[:, ::1] rows,
    Py_ssize_t first,
    Py_ssize_t last,
    double[:, ::1] by_pattern,
) noexcept nogil:
    """Add a tile of subjects' rows to the totals for their patterns of up to four calls."""
    cdef uint8_t patterns[TILE]
    cdef const uint8_t* own
    cdef Py_ssize_t k, i
    memset(patterns, 0, TILE)
    for k in range(calls.shape[0] - 1, -1, -1):
        own = <const uint8_t*>&calls[k, first]
        for i in range(last - first):
            patterns[i] = 4 * patterns[i] + (own[i] if own[i] < 3 else 3)
    for i in range(last - first):
        add_row(&by_pattern[patterns[i], 0], <double*>&rows[first + i, 0], rows.shape[1])


def tally_calls(const int8_t[:, ::1] calls, const double[:, ::1] rows):
    """Sum the subjects' rows by each variant's call: 0, 1, 2, or anything else for missing.

    `calls` is variants by subjects. Returns variants by calls by the rows' columns. Four variants
    share each addition, as rows are first summed by the 256 patterns of their calls.
    """
    cdef Py_ssize_t variants = calls.shape[0], subjects = calls.shape[1], size = rows.shape[1]
    if rows.shape[0] != subjects or not size:
        raise ValueError("there must be a row for each subject")
    tallies_array = np.zeros((variants, 4, size))
    cdef double[:, :, ::1] tallies = tallies_array
    cdef double[:, :, ::1] by_pattern = np.zeros(((variants + 3) // 4, 256, size))
    cdef Py_ssize_t tile, first, last, four, k, pattern, call
    with nogil:
        for tile in range((subjects + TILE - 1) // TILE):
            first = tile * TILE
            last = min(first + TILE, subjects)
            for four in range(by_pattern.shape[0]):
                tally_four(calls[4 * four : 4 * four + 4], rows, first, last, by_pattern[four])
        for k in range(variants):
            for pattern in range(256):
                call = (pattern >> 2 * (k % 4)) & 3
                add_row(&tallies[k, call, 0], &by_pattern[k // 4, pattern, 0], size)
    return tallies_array
