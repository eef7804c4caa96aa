// Posterior moments over the grid, and from them the scores, by Fisher's identity: the derivative
// of log I is the posterior mean of the derivative of the log integrand.
#pragma once

#include "grid.h"

namespace jointsurv::JOINTSURV_ISA {

// Adds one line's sums of v (1, y)(1, y)' to a lower triangle, given its sums of v, v y0, v y0^2.
inline void add_line_products(Vec* target, const Grid& grid, int rank, Vec zeroth, Vec first,
                              Vec second) {
  const int size = rank + 1;
  target[0] += zeroth;
  if (rank == 0) return;
  target[size] += first;
  target[size + 1] += second;
  for (int j = 1; j < rank; ++j) {
    Vec* row = target + (j + 1) * size;
    const Vec scaled = zeroth * grid.point[j];
    row[0] += scaled;
    row[1] = fma(first, grid.point[j], row[1]);
    add_scaled(row + 2, scaled, grid.point + 1, j);
  }
}

class Moments {
 public:
  explicit Moments(const Structure& structure)
      : coordinates(structure.rank + 1, structure.rank + 1),
        factors(structure.n_factors + 1, structure.n_factors + 1),
        untouched(structure.n_factors + 1, structure.n_factors + 1),
        slopes(structure.n_slots, structure.n_factors + 1),
        scores(1, structure.n_parameters),
        rank_(structure.rank),
        n_factors_(structure.n_factors) {}

  void start(const Batch& batch) {
    coordinates.zero();
    rows.zero(batch.n_rows, rank_ + 1);
    scales_.zero(1, batch.structure.n_row_slots);
  }

  void add_mass(const Grid& grid) {
    const Vec *mass = grid.mass(), *x = grid.nodes();
    weighted_.shape(1, grid.length);
    Vec* weighted = weighted_[0];
    Vec zeroth(0.0), first(0.0), second(0.0);
    for (int i = 0; i < grid.length; ++i) {
      zeroth += mass[i];
      first += weighted[i] = mass[i] * x[i];
      second = fma(weighted[i], x[i], second);
    }
    add_line_products(coordinates[0], grid, rank_, zeroth, first, second);
  }

  // Follows add_mass.
  void add_rows(const Batch& batch, const Grid& grid) {
    const int n = grid.length, d = rank_;
    const Vec *mass = grid.mass(), *weighted = weighted_[0];
    batch.for_channels([&](const Channel& channel, RowRange range) {
      for (int r = range.begin; r < range.end; ++r) {
        const Grid::RowLine row = grid.row(channel, r);
        Vec zeroth(0.0), first(0.0);
        for (int i = 0; i < n; ++i) {
          zeroth = fma(mass[i], row.slope[i], zeroth);
          first = fma(weighted[i], row.slope[i], first);
        }
        Vec* sums = rows[r];
        sums[0] += zeroth *= row.scale;
        if (d > 0) sums[1] = fma(first, row.scale, sums[1]);
        add_scaled(sums + 2, zeroth, grid.point + 1, d - 1);
        if (channel.scaled) scales_[0][scale_slot(channel)] += row.scale * dot(mass, row.value, n);
      }
    });
  }

  // Turns sums into expectations, and returns the grid's total mass.
  Vec normalise(const Batch& batch) {
    const Vec total = coordinates[0][0];
    inverse_mass = 1.0 / total;
    mirror_lower(coordinates, rank_ + 1);
    for (int k = 0; k < (rank_ + 1) * (rank_ + 1); ++k) coordinates[0][k] *= inverse_mass;
    for (Index k = 0; k < Index{batch.n_rows} * (rank_ + 1); ++k) rows[0][k] *= inverse_mass;
    return total;
  }

  void find_factors(const Gaussian& gaussian, const Mode& mode) {
    const int q = n_factors_, size = rank_ + 1;
    for (int l = 0; l <= q; ++l) {
      Vec row[kMaxRank + 1];
      for (int j = 0; j < size; ++j) row[j] = dot(coordinates[j], mode.factors[l], size);
      for (int k = 0; k <= l; ++k) factors[l][k] = dot(row, mode.factors[k], size);
      for (int k = 1; k <= l && gaussian.has_untouched(); ++k) {
        factors[l][k] += untouched[l][k] = untouched[k][l] =
            dot(gaussian.untouched[l - 1], gaussian.untouched[k - 1], q);
      }
    }
    mirror_lower(factors, q + 1);
  }

  // Follows find_factors.
  void find_scores(const Batch& batch, const Gaussian& gaussian, const Mode& mode) {
    find_slopes(batch, gaussian, mode);
    scores.zero();
    Vec* score = scores[0];
    for (const Entry& entry : batch.structure.entries) {
      const Vec coefficient = batch.coefficient(entry);
      const Vec* slope = slopes[entry.slot];
      Vec through_effect(0.0);
      batch.for_loadings(entry.effect, [&](int parameter, int factor, double value) {
        if (parameter != kOne) score[parameter] = fma(coefficient, slope[factor], score[parameter]);
        through_effect = fma(Vec(value), slope[factor], through_effect);
      });
      if (entry.multiplier != kOne)
        score[entry.multiplier] += batch.constant(entry) * through_effect;
    }
  }

  Matrix coordinates;  // E (1, y)(1, y)'.
  Matrix rows;         // By row: E weight f'(eta) (1, y).
  Matrix factors;      // E (1, z)(1, z)'.
  Matrix untouched;    // The untouched directions' part of that.
  Matrix slopes;  // By slot: E g (1, z), where g is the log integrand's derivative by the slot.
  Matrix scores;
  Vec inverse_mass = 0.0;

 private:
  void find_slopes(const Batch& batch, const Gaussian& gaussian, const Mode& mode) {
    const int q = n_factors_, size = rank_ + 1;
    slopes.zero();
    batch.for_channels([&](const Channel& channel, RowRange range) {
      batch.for_columns(channel, [&](int s, const Vec* column) {
        const bool active = batch.structure.active_index[s] >= 0;
        Vec slope[kMaxRank + 1];
        for (int j = 0; j < (active ? size : 1); ++j) {
          Vec sum(0.0);
          for (int r = range.begin; r < range.end; ++r) {
            sum = fma(column[r - range.begin], rows[r][j], sum);
          }
          slope[j] = batch.linear[0][s] * coordinates[0][j] - sum;
        }
        slopes[s][0] = slope[0];
        for (int l = 1; l <= q && active; ++l) slopes[s][l] = dot(slope, mode.factors[l], size);
      });
      if (channel.scaled) {
        const int s = scale_slot(channel);
        slopes[s][0] = batch.linear[0][s] - scales_[0][s] * inverse_mass;
      }
    });
    residuals_.shape(gaussian.n_residuals, q + 1);
    for (int i = 0; i < gaussian.n_residuals; ++i) {
      for (int l = 0; l <= q; ++l) residuals_[i][l] = dot(gaussian.residuals[i], factors[l], q + 1);
    }
    batch.for_roots([&](int row, int slot, Vec value) {
      add_scaled(slopes[slot], -value, residuals_[row], q + 1);
    });
  }

  const int rank_, n_factors_;
  Matrix weighted_, scales_, residuals_;
};

}  // namespace jointsurv::JOINTSURV_ISA
