// Small dense linear algebra, on kLanes independent problems at once.
#pragma once

#include <memory>
#include <type_traits>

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
  Index n_rows() const { return size_ / columns_; }
  Vec* operator[](Index row) { return data_.get() + row * columns_; }
  const Vec* operator[](Index row) const { return data_.get() + row * columns_; }

 private:
  std::unique_ptr<Vec[]> data_;
  Index size_ = 0, capacity_ = 0, columns_ = 0;
};

// Calls action with a number from 0 to kMost as a constant, so that loops up to it are unrolled.
template <int kMost, class Action>
inline void with_constant(int value, Action&& action) {
  if constexpr (kMost > 0) {
    if (value < kMost) return with_constant<kMost - 1>(value, action);
  }
  action(std::integral_constant<int, kMost>{});
}

// Calls action(rank), with a constant for the low ranks, where the loops' own cost would dominate.
template <class Action>
inline void with_rank(int rank, Action&& action) {
  constexpr int kMostUnrolled = 4;
  if (rank > kMostUnrolled) return action(rank);
  with_constant<kMostUnrolled>(rank, action);
}

// Calls action(first, width) on chunks that cover 0 up to `count`, with each width a constant.
template <int kWidth, class Action>
inline void in_chunks(int count, Action&& action) {
  int first = 0;
  for (; first + kWidth <= count; first += kWidth) {
    action(first, std::integral_constant<int, kWidth>{});
  }
  with_constant<kWidth - 1>(count - first, [&](auto width) {
    if constexpr (width > 0) action(first, width);
  });
}

// Enough independent sums to keep the processor busy, and few enough to stay in its registers.
constexpr int kChunk = 8;

inline Vec dot(const Vec* a, const Vec* b, Index size) {
  Vec sum(0.0);
  for (Index i = 0; i < size; ++i) sum = fma(a[i], b[i], sum);
  return sum;
}

inline void add_scaled(Vec* target, Vec scale, const Vec* source, Index size) {
  for (Index i = 0; i < size; ++i) target[i] = fma(scale, source[i], target[i]);
}

// target += the sum over `count` rows, each of this size, of scale times row.
inline void add_combination(Vec* target, const Vec* scales, const Vec* rows, int count, int size) {
  in_chunks<kChunk>(size, [&](int first, auto width) {
    Vec sum[width];
    for (int i = 0; i < width; ++i) sum[i] = target[first + i];
    const Vec* row = rows + first;
    for (int r = 0; r < count; ++r, row += size) {
      for (int i = 0; i < width; ++i) sum[i] = fma(scales[r], row[i], sum[i]);
    }
    for (int i = 0; i < width; ++i) target[first + i] = sum[i];
  });
}

// x = matrix x.
template <class Size>
inline void transform(const Matrix& matrix, Vec* x, Size size) {
  Vec result[kMaxRank];
  const Vec* rows = matrix[0];
  for (int j = 0; j < size; ++j) result[j] = dot(rows + j * size, x, size);
  for (int j = 0; j < size; ++j) x[j] = result[j];
}

inline void mirror_lower(Matrix& matrix, int size) {
  for (int i = 0; i < size; ++i) {
    for (int j = 0; j < i; ++j) matrix[j][i] = matrix[i][j];
  }
}

// Row counts of add_products' arguments are rounded up to a multiple of kTile.
constexpr int kTile = 4;
constexpr int tiled(int size) { return (size + kTile - 1) / kTile * kTile; }

// target += a b', over the first `depth` columns. Tiles above the diagonal are skipped.
inline void add_products(Matrix& target, const Matrix& a, const Matrix& b, int rows, int depth) {
  constexpr int kWidth = kLanes == 8 ? 4 : 2;  // What fits in the registers.
  for (int i = 0; i < rows; i += kTile) {
    for (int j = 0; j < i + kTile; j += kWidth) {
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
template <class Size>
inline void cholesky(Matrix& matrix, Size size) {
  for (int i = 0; i < size; ++i) {
    Vec* row = matrix[i];
    for (int j = 0; j < i; ++j) row[j] = (row[j] - dot(row, matrix[j], j)) * matrix[j][j];
    row[i] = 1.0 / sqrt(at_least(row[i] - dot(row, row, i), Vec(1.0)));
  }
}

// From the output of cholesky, the lower triangular root for which root' root is the inverse.
inline void invert(const Matrix& factor, Matrix& root, int size) {
  root.zero(size, size);
  for (int i = 0; i < size; ++i) {
    Vec* row = root[i];
    row[i] = factor[i][i];
    for (int k = 0; k < i; ++k) add_scaled(row, -factor[i][k] * row[i], root[k], k + 1);
  }
}

// Solves in place with the output of cholesky.
template <class Size>
inline void cholesky_solve(const Matrix& factor, Vec* x, Size size) {
  for (int i = 0; i < size; ++i) x[i] = (x[i] - dot(factor[i], x, i)) * factor[i][i];
  for (int i = size - 1; i >= 0; --i) {
    x[i] *= factor[i][i];
    add_scaled(x, -x[i], factor[i], i);
  }
}

// Jacobi's method. Leaves eigenvalues on the diagonal, largest first, and eigenvectors in rows.
template <class Size>
inline void diagonalise(Matrix& matrix, Matrix& vectors, Size size) {
  const auto rotate = [](Vec& a, Vec& b, Vec cosine, Vec sine) {
    const Vec first = a;
    a = cosine * first + sine * b;
    b = cosine * b - sine * first;
  };
  vectors.identity(size);
  for (int sweep = 0; sweep < (size < 3 ? 1 : 3 + size / 5); ++sweep) {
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

// Makes row j orthogonal to the orthonormal rows before it, and of length 1 unless it is zero.
inline void orthonormalise(Matrix& rows, int j, int size) {
  Vec* row = rows[j];
  for (int i = 0; i < j; ++i) add_scaled(row, -dot(row, rows[i], size), rows[i], size);
  const Vec scale = 1.0 / sqrt(dot(row, row, size) + 1e-280);
  for (int k = 0; k < size; ++k) row[k] *= scale;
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
    orthonormalise(basis, j, size);
    for (int i = 0; i < count; ++i) add_scaled(rows[i], -dot(rows[i], axis, size), axis, size);
  }
}

}  // namespace jointsurv::JOINTSURV_ISA
