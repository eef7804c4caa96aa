// Small dense linear algebra, on kLanes independent problems at once.
#pragma once

#include <memory>

#include "simd.h"

namespace jointsurv::JOINTSURV_ISA {

// Row-major scratch space that keeps its memory from one use to the next.
class Matrix {
 public:
  Matrix() = default;
  Matrix(Index rows, Index columns) { zero(rows, columns); }

  // Leaves the contents unspecified.
  void shape(Index rows, Index columns) {
    size_ = rows * columns;
    columns_ = columns;
    if (size_ < capacity_) return;
    capacity_ = size_ + size_ / 4 + 1;
    data_.reset(new Vec[capacity_]);
  }
  void zero(Index rows, Index columns) {
    shape(rows, columns);
    zero();
  }
  void zero() { std::memset(static_cast<void*>(data_.get()), 0, size_ * sizeof(Vec)); }
  void identity(Index size) {
    zero(size, size);
    for (Index i = 0; i < size; ++i) (*this)[i][i] = 1.0;
  }
  Vec* operator[](Index row) { return data_.get() + row * columns_; }
  const Vec* operator[](Index row) const { return data_.get() + row * columns_; }

 private:
  std::unique_ptr<Vec[]> data_;
  Index size_ = 0, capacity_ = 0, columns_ = 0;
};

inline Vec dot(const Vec* a, const Vec* b, int size) {
  Vec sum(0.0);
  for (int i = 0; i < size; ++i) sum = fma(a[i], b[i], sum);
  return sum;
}

inline void add_scaled(Vec* target, Vec scale, const Vec* source, int size) {
  for (int i = 0; i < size; ++i) target[i] = fma(scale, source[i], target[i]);
}

inline void mirror_lower(Matrix& matrix, int size) {
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < i; ++j) matrix[j][i] = matrix[i][j];
  }
}

// Row counts of add_products' arguments are rounded up to a multiple of kTile.
constexpr int kTile = 4;
constexpr int tiled(int size) { return (size + kTile - 1) / kTile * kTile; }

// target += a b', over the first `depth` columns. With `lower`, tiles above the diagonal are
// skipped.
inline void add_products(Matrix& target, const Matrix& a, int a_rows, const Matrix& b, int b_rows,
                         int depth, bool lower) {
  constexpr int kWidth = kLanes == 8 ? 4 : 2;  // What fits in the registers.
  for (int i = 0; i < a_rows; i += kTile) {
    for (int j = 0; j < (lower ? i + kTile : b_rows); j += kWidth) {
      Vec sum[kTile][kWidth];
      const Vec *left[kTile], *right[kWidth];
      for (int n = 0; n < kWidth; ++n) right[n] = b[j + n];
      for (int m = 0; m < kTile; ++m) {
        left[m] = a[i + m];
        for (int n = 0; n < kWidth; ++n) sum[m][n] = target[i + m][j + n];
      }
      for (int k = 0; k < depth; ++k) {
        for (int m = 0; m < kTile; ++m) {
          for (int n = 0; n < kWidth; ++n) sum[m][n] = fma(left[m][k], right[n][k], sum[m][n]);
        }
      }
      for (int m = 0; m < kTile; ++m) {
        for (int n = 0; n < kWidth; ++n) target[i + m][j + n] = sum[m][n];
      }
    }
  }
}

// Replaces the lower triangle of I + (a positive semi-definite matrix) with its Cholesky factor,
// whose diagonal is stored inverted. No pivot of such a matrix is under 1.
inline void cholesky(Matrix& matrix, int size) {
  for (int i = 0; i < size; ++i) {
    Vec* row = matrix[i];
    for (int j = 0; j < i; ++j) row[j] = (row[j] - dot(row, matrix[j], j)) * matrix[j][j];
    row[i] = 1.0 / sqrt(at_least(row[i] - dot(row, row, i), Vec(1.0)));
  }
}

// Solves in place with the output of cholesky.
inline void cholesky_solve(const Matrix& factor, Vec* x, int size) {
  for (int i = 0; i < size; ++i) x[i] = (x[i] - dot(factor[i], x, i)) * factor[i][i];
  for (int i = size - 1; i >= 0; --i) {
    x[i] *= factor[i][i];
    add_scaled(x, -x[i], factor[i], i);
  }
}

// Jacobi's method. Leaves eigenvalues on the diagonal, largest first, and eigenvectors in rows.
inline void diagonalise(Matrix& matrix, Matrix& vectors, int size) {
  const auto rotate = [](Vec& a, Vec& b, Vec cosine, Vec sine) {
    const Vec first = a;
    a = cosine * first + sine * b;
    b = cosine * b - sine * first;
  };
  vectors.identity(size);
  for (int sweep = 0; sweep < (size < 3 ? 1 : 3 + size / 3); ++sweep) {
    for (int i = 0; i < size; ++i) {
      for (int j = i + 1; j < size; ++j) {
        // Of the two angles that zero (i, j), take the one that puts the larger value first.
        const Vec gap = 0.5 * (matrix[i][i] - matrix[j][j]), off = matrix[i][j];
        const Vec major = abs(gap) + sqrt(gap * gap + off * off) + 1e-140;
        const Vec scale = 1.0 / sqrt(major * major + off * off);
        const Vec cosine = select(gap < 0.0, off, major) * scale;
        const Vec sine = select(gap < 0.0, major, off) * scale;
        for (int k = 0; k < size; ++k) rotate(matrix[i][k], matrix[j][k], cosine, sine);
        for (int k = 0; k < size; ++k) rotate(matrix[k][i], matrix[k][j], cosine, sine);
        for (int k = 0; k < size; ++k) rotate(vectors[i][k], vectors[j][k], cosine, sine);
      }
    }
  }
}

// Fills `basis` with `rank` orthonormal rows that span the rows of `rows`, which it destroys.
// Where they span fewer directions, the last rows of the basis are zero.
inline void span(Matrix& rows, int count, int size, Matrix& basis, int rank) {
  for (int i = 0; i < count; ++i) {
    const Vec scale = 1.0 / sqrt(dot(rows[i], rows[i], size) + 1e-280);
    for (int k = 0; k < size; ++k) rows[i][k] *= scale;
  }
  basis.zero(rank, size);
  for (int j = 0; j < rank; ++j) {
    Vec* axis = basis[j];
    Vec longest(1e-24);
    for (int i = 0; i < count; ++i) {
      const Vec length = dot(rows[i], rows[i], size);
      for (int k = 0; k < size; ++k) axis[k] = select(length > longest, rows[i][k], axis[k]);
      longest = at_least(longest, length);
    }
    for (int i = 0; i < j; ++i) add_scaled(axis, -dot(axis, basis[i], size), basis[i], size);
    const Vec scale = 1.0 / sqrt(dot(axis, axis, size) + 1e-280);
    for (int k = 0; k < size; ++k) axis[k] *= scale;
    for (int i = 0; i < count; ++i) add_scaled(rows[i], -dot(rows[i], axis, size), axis, size);
  }
}

}  // namespace jointsurv::JOINTSURV_ISA
