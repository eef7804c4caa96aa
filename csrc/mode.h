// Finds the integrand's mode over w, and moves to coordinates y in which the mode is at 0 and the
// curvature there is the identity, along its principal axes.
#pragma once

#include <limits>

#include "gaussian.h"
#include "row_functions.h"

namespace jointsurv::JOINTSURV_ISA {

class Mode {
 public:
  Mode(const Structure& structure, double tolerance)
      : rank(structure.rank),
        factors(structure.n_factors + 1, rank + 1),
        slots(structure.n_row_slots, rank + 1),
        close_enough_(0.1 * std::sqrt(tolerance)) {}

  void find(const Batch& batch, const Gaussian& gaussian) {
    express_rows(batch, gaussian);
    const Mask failed = descend(batch);
    align(batch, gaussian);
    log_peak = select(failed, Vec(std::numeric_limits<double>::quiet_NaN()), log_peak);
  }

  const int rank;
  // These three hold coefficients on (1, y): of (1, z) but for its untouched part, of the row
  // slots, and of each row's eta.
  Matrix factors, slots, rows;
  Matrix weights;  // By row, with any scale applied.
  Matrix terms;    // By row, at the mode: weight times f, then f''.
  // Up to its rows, the log integrand falls by pull[j] y + prior[j] y^2 / 2 along axis j.
  Vec pull[kMaxRank], prior[kMaxRank];
  Vec row_total;  // The rows' values at the mode, summed.
  Vec log_peak;   // The log integrand at the mode, with the Jacobian of y.

 private:
  static constexpr int kMostSteps = 500;

  // Fills `slots` and `rows` with coefficients on (1, w).
  void express_rows(const Batch& batch, const Gaussian& gaussian) {
    const int q = gaussian.n_factors, d = rank;
    std::fill_n(linear_, d + 1, Vec(0.0));
    for (int s = 0; s < batch.structure.n_row_slots; ++s) {
      Vec* slot = slots[s];
      slot[0] = batch.slots[s][0];
      if (batch.structure.active_index[s] >= 0) {
        slot[0] += dot(batch.slots[s] + 1, gaussian.mean[0], q);
        for (int j = 0; j < d; ++j)
          slot[j + 1] = dot(batch.slots[s] + 1, gaussian.directions[j], q);
      }
      add_scaled(linear_, batch.linear[0][s], slot, d + 1);
    }
    rows.zero(batch.n_rows, d + 1);
    weights.shape(1, batch.n_rows);
    terms.shape(batch.n_rows, 2);
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const int count = range.end - range.begin;
      Vec* first = rows[range.begin];
      batch.for_columns(channel, [&](int s, const Vec* column) {
        for (int j = 0; j <= (batch.structure.active_index[s] < 0 ? 0 : d); ++j) {
          const Vec value = slots[s][j];
          for (int r = 0; r < count; ++r) {
            first[r * (d + 1) + j] = fma(column[r], value, first[r * (d + 1) + j]);
          }
        }
      });
      const Vec scale = channel.scaled ? bounded_exp(slots[scale_slot(channel)][0]) : Vec(1.0);
      const Vec* given = batch.tables[channel.table].weights();
      for (int r = 0; r < count; ++r) weights[0][range.begin + r] = scale * given[r];
    });
  }

  // Minus the log integrand at point_. Fills its gradient, and the rows' part of its curvature.
  Vec evaluate(const Batch& batch, Vec* gradient) {
    const int d = rank;
    curvature_.zero(d, d);
    for (int j = 0; j < d; ++j) gradient[j] = point_[j] - linear_[j + 1];
    Vec total(0.0);
    batch.for_channels([&](const Channel& channel, RowRange range) {
      with_function(channel.function, [&](auto function) {
        for (int r = range.begin; r < range.end; ++r) {
          const Vec* loading = rows[r] + 1;
          const RowTerms row = function.terms(rows[r][0] + dot(loading, point_, d), weights[0][r]);
          terms[r][0] = row.value;
          terms[r][1] = row.curvature;
          if (channel.future) continue;
          total += row.value;
          add_scaled(gradient, row.slope, loading, d);
          for (int j = 0; j < d; ++j) {
            add_scaled(curvature_[j], row.curvature * loading[j], loading, j + 1);
          }
        }
      });
    });
    row_total = total;
    return total + 0.5 * dot(point_, point_, d) - dot(linear_ + 1, point_, d);
  }

  // Newton's method with backtracking. A lane that has arrived stays put. Returns those that did
  // not.
  Mask descend(const Batch& batch) {
    const int d = rank;
    Vec best[kMaxRank], step[kMaxRank], gradient[kMaxRank], newton[kMaxRank];
    for (int j = 0; j < d; ++j) point_[j] = best[j] = step[j] = 0.0;
    Vec lowest(std::numeric_limits<double>::infinity());
    Mask moving(true);
    for (int iteration = 0; iteration < kMostSteps; ++iteration) {
      const Vec cost = evaluate(batch, gradient);
      log_peak = linear_[0] - cost;
      factor_.shape(d, d);
      for (int j = 0; j < d; ++j) {
        std::copy_n(curvature_[j], j + 1, factor_[j]);
        factor_[j][j] += 1.0;
        newton[j] = -gradient[j];
      }
      cholesky(factor_, d);
      cholesky_solve(factor_, newton, d);
      const Mask better = cost <= lowest + 1e-12 * abs(lowest);
      // With precise markers even a first step of a hundredth matters to the Hessian.
      const Mask arrived = better && -dot(gradient, newton, d) <= (iteration ? close_enough_ : 0);
      moving = moving && !arrived && cost == cost;
      if (!any(moving)) break;
      lowest = select(better, cost, lowest);
      for (int j = 0; j < d; ++j) {
        best[j] = select(better, point_[j], best[j]);
        step[j] = select(better, newton[j], 0.25 * step[j]);
        point_[j] = select(moving, best[j] + step[j], point_[j]);
      }
    }
    return moving;
  }

  void align(const Batch& batch, const Gaussian& gaussian) {
    const int d = rank;
    mirror_lower(curvature_, d);
    diagonalise(curvature_, axes_, d);
    Vec volume(1.0), offset[kMaxRank];
    for (int j = 0; j < d; ++j) offset[j] = point_[j] - linear_[j + 1];
    for (int j = 0; j < d; ++j) {
      prior[j] = 1.0 / (1.0 + at_least(curvature_[j][j], Vec(0.0)));
      const Vec scale = sqrt(prior[j]);
      for (int k = 0; k < d; ++k) axes_[j][k] *= scale;
      pull[j] = dot(axes_[j], offset, d);
      volume *= scale;
    }
    log_peak += log(volume);

    factors[0][0] = 1.0;
    for (int l = 0; l < gaussian.n_factors; ++l) {
      factors[l + 1][0] = gaussian.mean[0][l];
      for (int j = 0; j < d; ++j) factors[l + 1][j + 1] = gaussian.directions[j][l];
      change_coordinates(factors[l + 1]);
    }
    for (int s : batch.structure.active_slots) change_coordinates(slots[s]);
    for (int r = 0; r < batch.n_rows; ++r) change_coordinates(rows[r]);
  }

  // From coefficients on (1, w) to coefficients on (1, y).
  void change_coordinates(Vec* affine) const {
    const int d = rank;
    Vec turned[kMaxRank];
    for (int j = 0; j < d; ++j) turned[j] = dot(axes_[j], affine + 1, d);
    affine[0] += dot(point_, affine + 1, d);
    for (int j = 0; j < d; ++j) affine[j + 1] = turned[j];
  }

  const double close_enough_;  // In squared standard deviations from the mode.
  Vec linear_[kMaxRank + 1], point_[kMaxRank];
  Matrix curvature_, factor_, axes_;
};

}  // namespace jointsurv::JOINTSURV_ISA
