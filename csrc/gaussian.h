// The part of the integral that is exact: the prior, the Gaussian blocks, and every direction of z
// that no row touches. What is left is a standard normal w, of the structure's rank, with
//
//   z = mean + directions' w + untouched v,    v standard normal and independent of the rows.
#pragma once

#include "batch.h"

namespace jointsurv::JOINTSURV_ISA {

class Gaussian {
 public:
  explicit Gaussian(const Structure& structure)
      : n_factors(structure.n_factors),
        rank(structure.rank),
        n_residuals(structure.n_slots - structure.n_row_slots),
        residuals(n_residuals, n_factors + 1),
        mean(1, n_factors),
        directions(rank, n_factors),
        untouched(n_factors, n_factors) {}

  bool has_untouched() const { return rank < n_factors; }

  void condition(const Batch& batch) {
    const int q = n_factors;
    residuals.zero();
    batch.for_roots([&](int row, int slot, Vec value) {
      add_scaled(residuals[row], value, batch.slots[slot], q + 1);
    });
    precision_.identity(q);
    mean.zero();
    for (int i = 0; i < n_residuals; ++i) {
      const Vec* slopes = residuals[i] + 1;
      for (int k = 0; k < q; ++k) add_scaled(precision_[k], slopes[k], slopes, k + 1);
      add_scaled(mean[0], -residuals[i][0], slopes, q);
    }
    cholesky(precision_, q);
    cholesky_solve(precision_, mean[0], q);

    // Summing squared residuals, not expanding the square, keeps uncentred data from cancelling.
    Vec squares = dot(mean[0], mean[0], q);
    for (int i = 0; i < n_residuals; ++i) {
      const Vec residual = residuals[i][0] + dot(residuals[i] + 1, mean[0], q);
      squares = fma(residual, residual, squares);
    }
    log_integral = -0.5 * squares;
    for (int k = 0; k < q; k += 4) {
      Vec product(1.0);
      for (int l = k; l < std::min(k + 4, q); ++l) product *= precision_[l][l];
      log_integral += log(product);
    }
    invert(precision_, root_, q);
    split(batch);
  }

  const int n_factors, rank, n_residuals;
  Matrix residuals;  // Each row of R c, as coefficients on (1, z).
  Matrix mean, directions, untouched;
  Vec log_integral = 0.0;

 private:
  void split(const Batch& batch) {
    const int q = n_factors;
    if (!has_untouched()) {
      std::copy_n(root_[0], q * q, directions[0]);
      return;
    }
    const int n_active = static_cast<int>(batch.structure.active_slots.size());
    touched_.shape(n_active, q);
    for (int a = 0; a < n_active; ++a) {
      const Vec* slot = batch.slots[batch.structure.active_slots[a]] + 1;
      for (int k = 0; k < q; ++k) touched_[a][k] = dot(root_[k], slot, k + 1);
    }
    span(touched_, n_active, q, basis_, rank);
    directions.zero();
    for (int j = 0; j < rank; ++j) {
      for (int k = 0; k < q; ++k) add_scaled(directions[j], basis_[j][k], root_[k], k + 1);
    }
    for (int l = 0; l < q; ++l) {
      for (int k = 0; k < q; ++k) untouched[l][k] = root_[k][l];
      for (int j = 0; j < rank; ++j) add_scaled(untouched[l], -directions[j][l], basis_[j], q);
    }
  }

  Matrix root_;  // root' root is the covariance of z.
  Matrix precision_, touched_, basis_;
};

}  // namespace jointsurv::JOINTSURV_ISA
