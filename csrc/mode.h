// Finds the integrand's mode over w, and moves to coordinates y in which the mode is at 0 and the
// curvature there is the identity. For a grid, they lie along its principal axes.
#pragma once

#include <limits>

#include "beta.h"
#include "gaussian.h"

namespace jointsurv::JOINTSURV_ISA {

class Mode {
 public:
  Mode(const Structure& structure, double tolerance)
      : rank(structure.rank),
        factors(structure.n_factors + 1, rank + 1),
        slots(structure.n_row_slots, rank + 1),
        close_enough_(0.1 * std::sqrt(tolerance)) {}

  void find(const Batch& batch, const Gaussian& gaussian) {
    with_rank(rank, [&](auto d) {
      express_rows(batch, gaussian, d);
      for (int j = 0; j < d; ++j) point_[j] = 0.0;
      if (batch.structure.has_beta) choose_start(batch, d);
      failed_ = descend<false>(batch, d);
      d > kMaxGridRank ? find_triangular_axes() : find_principal_axes(d);
      move(batch, gaussian, d);
    });
  }

  // Follows find. Moves y = 0 from the mode to near the posterior mean, and takes the curvature as
  // a mean too, by blurring each row over its eta's spread. That is one step of Gaussian
  // variational inference, and it halves the spheres' error. The axes are a Cholesky factor's,
  // which unlike principal axes move smoothly with the parameters.
  void recentre(const Batch& batch, const Gaussian& gaussian) {
    blur_.shape(1, batch.n_rows);
    for (int r = 0; r < batch.n_rows; ++r) blur_[0][r] = sqrt(dot(rows[r] + 1, rows[r] + 1, rank));
    express_rows(batch, gaussian, rank);
    failed_ = descend<true>(batch, rank) || failed_;
    find_triangular_axes();
    Vec gradient[kMaxRank];
    log_peak = linear_[0] - evaluate<false>(batch, gradient, rank);
    move(batch, gaussian, rank);
  }

  // Changes to the coordinates `rotation` y.
  void turn(const Matrix& rotation) {
    for (Matrix* affine : {&factors, &slots, &rows}) {
      for (Index k = 0; k < affine->n_rows(); ++k) transform(rotation, (*affine)[k] + 1, rank);
    }
    transform(rotation, pull, rank);
    factor_.zero(rank, rank);
    for (int j = 0; j < rank; ++j) add_combination(factor_[j], rotation[j], axes_[0], rank, rank);
    std::swap(factor_, axes_);
  }

  // The lower triangle of the matrix whose diagonal, on principal axes, is `prior`.
  void prior_curvature(Matrix& target) const {
    target.shape(rank, rank);
    for (int j = 0; j < rank; ++j) {
      for (int k = 0; k <= j; ++k) target[j][k] = dot(axes_[j], axes_[k], rank);
    }
  }

  // A row's terms, with any weight.
  RowTerms terms_at(const Channel& channel, Index r, Vec eta) const {
    if (channel.function != RowFunction::kBeta) {
      return row_terms(channel.function, eta, weights[0][r]);
    }
    return guided_ ? beta_rows[r].guide(eta, guides_[0][r]) : beta_rows[r].terms(eta);
  }

  // Follows find, where there are beta rows. Widens each axis's extent to hold every other peak
  // that is within `depth` of the mode's log height. Returns the lanes that have one.
  Mask cover_peaks(double depth, Vec* extents) const {
    Mask found(false);
    for (int k = 0; k < n_peaks_; ++k) {
      const Peak& peak = peaks_[k];
      Vec y[kMaxRank] = {};
      for (int j = 0; j < rank; ++j) y[j] = peak.point[j] - point_[j];
      transform(axes_, y, rank);
      for (int j = 0; j < rank; ++j) y[j] /= prior[j];
      const Vec left = depth - (highest_ - peak.height);
      const Mask matters = left > 0.0 && dot(y, y, rank) > 1.0;
      found = found || matters;
      for (int j = 0; j < rank && any(matters); ++j) {
        Vec solved[kMaxRank];
        std::copy_n(axes_[j], rank, solved);
        cholesky_solve(peak.factor, solved, rank);
        const Vec width = sqrt(2.0 * left * dot(axes_[j], solved, rank)) / prior[j];
        extents[j] = select(matters, at_least(abs(y[j]) + width, extents[j]), extents[j]);
      }
    }
    return found;
  }

  const int rank;
  // These three hold coefficients on (1, y): of (1, z) but for its untouched part, of the row
  // slots, and of each row's eta.
  Matrix factors, slots, rows;
  Matrix weights;                  // By row, with any scale applied.
  Matrix terms;                    // By row, at the mode: weight times f, then f''.
  std::vector<BetaRow> beta_rows;  // By row, where it is one.
  // Up to its rows, the log integrand falls by pull[j] y + prior[j] y^2 / 2 along axis j.
  Vec pull[kMaxRank], prior[kMaxRank];
  Vec row_total;                // The rows' values at the mode, summed.
  Vec log_peak;                 // The log integrand at the mode, with the Jacobian of y.
  Mask strained = Mask(false);  // Where beta rows are far at odds with each other or the prior.

 private:
  static constexpr int kMostSteps = 500;
  // The most runs that beta rows are cut into, and the misfit beyond 1 a row that is a strain.
  static constexpr double kMostRuns = 8, kMostMisfit = 8;
  static constexpr double kLongestStep = 2;  // In a beta row's eta.

  struct Peak {
    Vec point[kMaxRank], height;
    Matrix factor;  // The Cholesky factor of the curvature.
  };

  // Fills `slots` and `rows` with coefficients on (1, w).
  template <class Rank>
  void express_rows(const Batch& batch, const Gaussian& gaussian, Rank d) {
    const int q = gaussian.n_factors;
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
      const int count = range.size();
      Vec* first = rows[range.begin];
      batch.for_columns(channel, [&](int s, const Vec* column) {
        Vec slot[kMaxRank + 1];
        for (int j = 0; j <= d; ++j) slot[j] = slots[s][j];
        Vec* row = first;
        if (batch.structure.active_index[s] < 0) {
          for (int r = 0; r < count; ++r, row += d + 1) row[0] = fma(column[r], slot[0], row[0]);
        } else {
          for (int r = 0; r < count; ++r, row += d + 1) add_scaled(row, column[r], slot, d + 1);
        }
      });
      const Vec scale = channel.scaled ? bounded_exp(slots[scale_slot(channel)][0]) : Vec(1.0);
      const Vec* given = batch.tables[channel.table].weights();
      for (int r = 0; r < count; ++r) weights[0][range.begin + r] = scale * given[r];
      if (channel.function != RowFunction::kBeta) return;
      beta_rows.resize(batch.n_rows);
      const BetaRow::Precision precision(slots[scale_slot(channel)][0]);
      for (int r = 0; r < count; ++r) beta_rows[range.begin + r] = BetaRow(given[r], precision);
    });
  }

  // A beta row hardly pulls on an eta far from its measurement. So each set of rows that could be
  // given up may have its own peak. This descends from the prior's mode and from the measurements'
  // own. Under strain it also heeds each run of rows alone, and all but that run.
  template <class Rank>
  void choose_start(const Batch& batch, Rank d) {
    n_peaks_ = 0;
    highest_ = -std::numeric_limits<double>::infinity();
    std::fill_n(summit_, d, Vec(0.0));
    add_peak(batch, Mask(true), d);
    // The higher peak may be elsewhere, but then this one is under more strain still.
    Vec misfit = 0.5 * dot(point_, point_, d), count(0.0);
    guides_.shape(1, batch.n_rows);
    batch.for_rows(RowFunction::kBeta, [&](int r) {
      misfit += terms[r][0] - beta_rows[r].least();
      count += beta_rows[r].present();
      guides_[0][r] = 1.0;
    });
    strained = misfit > kMostMisfit + count;
    follow_guides(batch, Mask(true), d);
    const Vec runs = select(strained && count > 1.0, at_most(count, Vec(kMostRuns)), Vec(0.0));
    for (double run = 0; any(runs > run); ++run) {
      for (double heed : {0.0, 1.0}) {
        Vec place(0.0);
        batch.for_rows(RowFunction::kBeta, [&](int r) {
          const Mask within = place >= run * count && place < (run + 1) * count;
          guides_[0][r] = select(within, Vec(heed), Vec(1 - heed));
          place += runs * beta_rows[r].present();
        });
        follow_guides(batch, runs > run, d);
      }
    }
    std::copy_n(summit_, d, point_);
  }

  template <class Rank>
  void follow_guides(const Batch& batch, Mask lanes, Rank d) {
    guided_ = true;
    descend<false>(batch, d);
    guided_ = false;
    add_peak(batch, lanes, d);
  }

  // Descends from point_, and keeps what these lanes find.
  template <class Rank>
  void add_peak(const Batch& batch, Mask lanes, Rank d) {
    descend<false>(batch, d);
    if (n_peaks_ == static_cast<int>(peaks_.size())) peaks_.emplace_back();
    Peak& peak = peaks_[n_peaks_++];
    peak.height = select(lanes, log_peak, Vec(-std::numeric_limits<double>::infinity()));
    std::swap(peak.factor, factor_);
    const Mask higher = peak.height > highest_;
    highest_ = select(higher, peak.height, highest_);
    for (int j = 0; j < d; ++j) {
      peak.point[j] = point_[j];
      summit_[j] = select(higher, point_[j], summit_[j]);
    }
  }

  // Minus the log integrand at point_. Fills its gradient, and the rows' part of its curvature.
  template <bool kBlurred, class Rank>
  Vec evaluate(const Batch& batch, Vec* gradient, Rank d) {
    Vec point[kMaxRank], slope[kMaxRank], curvature[kMaxRank][kMaxRank], total(0.0);
    for (int j = 0; j < d; ++j) {
      point[j] = point_[j];
      slope[j] = point[j] - linear_[j + 1];
      for (int k = 0; k <= j; ++k) curvature[j][k] = 0.0;
    }
    const Vec* affine = rows[0];
    Vec* kept = terms[0];
    for (const Channel& channel : batch.structure.channels) {
      const RowRange range = batch.ranges[channel.index];
      for (Index r = range.begin; r < range.end; ++r) {
        const Vec* loading = affine + r * (d + 1) + 1;
        const Vec eta = loading[-1] + dot(loading, point, d);
        RowTerms row;
        if constexpr (kBlurred) {
          const RowTerms low = terms_at(channel, r, eta - blur_[0][r]);
          const RowTerms high = terms_at(channel, r, eta + blur_[0][r]);
          row = {0.5 * (low.value + high.value), 0.5 * (low.slope + high.slope),
                 0.5 * (low.curvature + high.curvature)};
        } else {
          row = terms_at(channel, r, eta);
        }
        kept[2 * r] = row.value;
        kept[2 * r + 1] = row.curvature;
        if (channel.future) continue;
        total += row.value;
        for (int j = 0; j < d; ++j) {
          slope[j] = fma(row.slope, loading[j], slope[j]);
          const Vec scaled = row.curvature * loading[j];
          for (int k = 0; k <= j; ++k) curvature[j][k] = fma(scaled, loading[k], curvature[j][k]);
        }
      }
    }
    curvature_.shape(d, d);
    for (int j = 0; j < d; ++j) {
      gradient[j] = slope[j];
      for (int k = 0; k <= j; ++k) curvature_[j][k] = curvature[j][k];
    }
    row_total = total;
    return total + 0.5 * dot(point_, point_, d) - dot(linear_ + 1, point_, d);
  }

  // Where beta rows are flat, a whole step could leap the nearest peak.
  void shorten(const Batch& batch, Vec* step, int d) const {
    Vec longest(kLongestStep);
    batch.for_rows(RowFunction::kBeta, [&](int r) {
      longest = at_least(longest, beta_rows[r].present() * abs(dot(rows[r] + 1, step, d)));
    });
    for (int j = 0; j < d; ++j) step[j] *= kLongestStep / longest;
  }

  // Newton's method with backtracking. A lane that has arrived stays put. Returns those that did
  // not.
  template <bool kBlurred, class Rank>
  Mask descend(const Batch& batch, Rank d) {
    Vec best[kMaxRank], step[kMaxRank], gradient[kMaxRank], newton[kMaxRank];
    for (int j = 0; j < d; ++j) {
      best[j] = point_[j];
      step[j] = 0.0;
    }
    Vec lowest(std::numeric_limits<double>::infinity());
    Mask moving(true);
    for (int iteration = 0; iteration < kMostSteps; ++iteration) {
      const Vec cost = evaluate<kBlurred>(batch, gradient, d);
      log_peak = linear_[0] - cost;
      factor_.shape(d, d);
      for (int j = 0; j < d; ++j) {
        for (int k = 0; k <= j; ++k) factor_[j][k] = curvature_[j][k];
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
      if (batch.structure.has_beta && !guided_) shorten(batch, newton, d);
      lowest = select(better, cost, lowest);
      for (int j = 0; j < d; ++j) {
        best[j] = select(better, point_[j], best[j]);
        step[j] = select(better, newton[j], 0.25 * step[j]);
        point_[j] = select(moving, best[j] + step[j], point_[j]);
      }
    }
    return moving;
  }

  template <class Rank>
  void find_principal_axes(Rank d) {
    mirror_lower(curvature_, d);
    diagonalise(curvature_, axes_, d);
    volume_ = 1.0;
    for (int j = 0; j < d; ++j) {
      prior[j] = 1.0 / (1.0 + at_least(curvature_[j][j], Vec(0.0)));
      const Vec scale = sqrt(prior[j]);
      for (int k = 0; k < d; ++k) axes_[j][k] *= scale;
      volume_ *= scale;
    }
  }

  void find_triangular_axes() {
    invert(factor_, axes_, rank);
    volume_ = 1.0;
    for (int j = 0; j < rank; ++j) volume_ *= axes_[j][j];
  }

  // From coefficients on (1, w) to coefficients on (1, y), where w = point_ + axes_' y.
  template <class Rank>
  void move(const Batch& batch, const Gaussian& gaussian, Rank d) {
    const auto restate = [&](Vec* affine) {
      affine[0] += dot(point_, affine + 1, d);
      transform(axes_, affine + 1, d);
    };
    for (int j = 0; j < d; ++j) pull[j] = point_[j] - linear_[j + 1];
    transform(axes_, pull, d);
    if (d > 0) log_peak += log(volume_);
    log_peak = select(failed_, Vec(std::numeric_limits<double>::quiet_NaN()), log_peak);

    factors[0][0] = 1.0;
    for (int l = 0; l < gaussian.n_factors; ++l) {
      factors[l + 1][0] = gaussian.mean[0][l];
      for (int j = 0; j < d; ++j) factors[l + 1][j + 1] = gaussian.directions[j][l];
      restate(factors[l + 1]);
    }
    for (int s : batch.structure.active_slots) restate(slots[s]);
    for (int r = 0; r < batch.n_rows; ++r) restate(rows[r]);
  }

  const double close_enough_;  // In squared standard deviations from the mode.
  Vec linear_[kMaxRank + 1], point_[kMaxRank], volume_;
  Mask failed_;
  bool guided_ = false;  // Whether beta rows' guides stand in for them.
  Matrix guides_;        // By row: its guide's weight.
  std::vector<Peak> peaks_;
  int n_peaks_ = 0;
  Vec summit_[kMaxRank], highest_;  // The highest peak's point and height.
  Matrix curvature_, factor_, axes_, blur_;
};

}  // namespace jointsurv::JOINTSURV_ISA
