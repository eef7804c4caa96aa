// Posterior moments over the grid, and from them the scores, by Fisher's identity: the derivative
// of log I is the posterior mean of the derivative of the log integrand.
#pragma once

#include "line.h"
#include "sums.h"

namespace jointsurv::JOINTSURV_ISA {

class Moments {
 public:
  // The degrees are those of the sums that are needed of the mass, and of the rows' slopes.
  Moments(const Structure& structure, int mass_degree, int row_degree)
      : mass(structure.rank, mass_degree, 1),
        rows(structure.rank, row_degree),
        coordinates(structure.rank + 1, structure.rank + 1),
        factors(structure.n_factors + 1, structure.n_factors + 1),
        untouched(structure.n_factors + 1, structure.n_factors + 1),
        slot_slopes(structure.n_row_slots, structure.rank + 1),
        slopes(structure.n_slots, structure.n_factors + 1),
        scores(1, structure.n_parameters),
        rank_(structure.rank),
        n_factors_(structure.n_factors) {
    for (int j = 0; j <= rank_; ++j) {
      for (int k = 0; k <= rank_; ++k) places_.push_back(mass.place({j, k}));
    }
  }

  void start(const Batch& batch) {
    mass.start(1);
    rows.start(batch.n_rows);
    scales_.zero(1, batch.structure.n_row_slots);
  }

  template <class Rule>
  void add_mass(const Line& line, Rule& rule) {
    rule.add(mass, 0, 1, line.mass(), line.ones(), line.ones());
  }

  template <class Rule>
  void add_rows(const Batch& batch, const Line& line, Rule& rule) {
    const int n = line.length;
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const Line::Rows terms = line.rows(channel, range.begin);
      rule.add(rows, range.begin, range.size(), line.mass(), terms.scale, terms.slope);
      for (Index r = 0; channel.scaled && r < range.size(); ++r) {
        scales_[0][scale_slot(channel)] +=
            terms.scale[r] * dot(line.mass(), terms.value + r * n, n);
      }
    });
  }

  // Returns the rule's total mass.
  Vec finish() {
    inverse_mass = 1.0 / mass.total[0][0];
    return mass.total[0][0];
  }

  void find_coordinates() {
    for (std::size_t k = 0; k < places_.size(); ++k) {
      coordinates[0][k] = mass.total[places_[k]][0] * inverse_mass;
    }
  }

  // Follows find_coordinates.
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

  // Follows add_rows and find_factors.
  void find_slot_slopes(const Batch& batch) {
    with_rank(rank_, [&](auto d) {
      const Index stride = rows.count;
      batch.for_channels([&](const Channel& channel, RowRange range) {
        const Vec* sums = rows.total[0] + range.begin;
        batch.for_columns(channel, [&](int s, const Vec* column) {
          Vec sum[kMaxRank + 1];
          for (int j = 0; j <= d; ++j) sum[j] = 0.0;
          if (batch.structure.active_index[s] < 0) {
            sum[0] = dot(column, sums, range.size());
          } else {
            for (int r = 0; r < range.size(); ++r) {
              for (int j = 0; j <= d; ++j) sum[j] = fma(column[r], sums[j * stride + r], sum[j]);
            }
          }
          for (int j = 0; j <= d; ++j) {
            slot_slopes[s][j] = batch.linear[0][s] * coordinates[0][j] - sum[j] * inverse_mass;
          }
        });
        if (!channel.scaled) return;
        const int s = scale_slot(channel);
        slot_slopes[s][0] = batch.linear[0][s] - scales_[0][s] * inverse_mass;
      });
    });
  }

  // Lessens the random error of `coordinates` and `slot_slopes`, by control variates.
  //
  // With l the log posterior, Stein's identity says that E dl/dy (1, y)' is (0, -I). As dl/dy is
  // nearly -y, the rule's departure from that is nearly minus its error in E y (1, y)'. That in
  // turn gives most of its error in E g (1, y), because g is nearly linear.
  void steady(const Batch& batch, const Mode& mode) {
    const int d = rank_, size = d + 1;
    mode.prior_curvature(prior_);
    mirror_lower(prior_, d);
    departure_.zero(d, size);
    for (int k = 0; k < d; ++k) {
      Vec* row = departure_[k];
      row[k + 1] = 1.0;
      Vec pull = mode.pull[k];
      for (int s : batch.structure.active_slots) {
        pull = fma(batch.linear[0][s], mode.slots[s][k + 1], pull);
        add_scaled(row, mode.slots[s][k + 1], slot_slopes[s], size);
      }
      add_scaled(row, -pull, coordinates[0], size);
      for (int j = 0; j < d; ++j) add_scaled(row, -prior_[k][j], coordinates[j + 1], size);
    }
    for (int s : batch.structure.active_slots) {
      Vec *slope = slot_slopes[s], by_y[kMaxRank];
      for (int k = 0; k < d; ++k) by_y[k] = slope[k + 1] - slope[0] * coordinates[0][k + 1];
      for (int k = 0; k < d; ++k) slope[k + 1] = fma(slope[0], departure_[k][0], slope[k + 1]);
      add_combination(slope, by_y, departure_[0], d, size);
    }
    for (int k = 0; k < d; ++k) {
      coordinates[0][k + 1] = coordinates[k + 1][0] += departure_[k][0];
      for (int j = 0; j < d; ++j) {
        coordinates[k + 1][j + 1] += 0.5 * (departure_[k][j + 1] + departure_[j][k + 1]);
      }
    }
  }

  // Needs slot_slopes.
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

  Sums mass;
  Sums rows;           // Of each row's weight f'(eta).
  Matrix coordinates;  // E (1, y)(1, y)'.
  Matrix factors;      // E (1, z)(1, z)'.
  Matrix untouched;    // The untouched directions' part of that.
  Matrix slot_slopes;  // By row slot: E g (1, y), or only E g where the slot is free of z.
  Matrix slopes;       // By slot: E g (1, z).
  Matrix scores;
  Vec inverse_mass = 0.0;

 private:
  void find_slopes(const Batch& batch, const Gaussian& gaussian, const Mode& mode) {
    const int q = n_factors_, size = rank_ + 1;
    slopes.zero();
    for (int s = 0; s < batch.structure.n_row_slots; ++s) slopes[s][0] = slot_slopes[s][0];
    for (int s : batch.structure.active_slots) {
      for (int l = 1; l <= q; ++l) slopes[s][l] = dot(slot_slopes[s], mode.factors[l], size);
    }
    residuals_.shape(gaussian.n_residuals, q + 1);
    for (int i = 0; i < gaussian.n_residuals; ++i) {
      for (int l = 0; l <= q; ++l) residuals_[i][l] = dot(gaussian.residuals[i], factors[l], q + 1);
    }
    batch.for_roots([&](int row, int slot, Vec value) {
      add_scaled(slopes[slot], -value, residuals_[row], q + 1);
    });
  }

  const int rank_, n_factors_;
  std::vector<int> places_;  // Of `coordinates` among the mass's sums.
  Matrix scales_, residuals_, prior_, departure_;
};

}  // namespace jointsurv::JOINTSURV_ISA
