// The functions of y in which every score is linear, and their second moments over the grid.
//
// With g_s the log integrand's derivative by row slot s, the features are 1, y_j, y_j y_k, g_s and,
// for slots that depend on z, g_s y_j. Their number does not grow with the number of covariates.
#pragma once

#include "moments.h"

namespace jointsurv::JOINTSURV_ISA {

class Features {
 public:
  explicit Features(const Structure& structure)
      : count((structure.rank + 1) * (structure.rank + 2) / 2 + structure.n_row_slots +
              static_cast<int>(structure.active_slots.size()) * structure.rank),
        covariance(tiled(count), tiled(count)),
        curvature(structure.n_row_slots, structure.n_row_slots),
        structure_(structure),
        rank_(structure.rank),
        first_slot_((rank_ + 1) * (rank_ + 2) / 2),
        buffer_(tiled(count), kBuffered) {}

  // The feature that is the product of elements j and k of (1, y).
  static int of_coordinates(int j, int k) {
    return j < k ? of_coordinates(k, j) : j * (j + 1) / 2 + k;
  }
  // The feature g_s times element j of (1, y).
  int of_slot(int s, int j) const {
    if (j == 0) return first_slot_ + s;
    return first_slot_ + structure_.n_row_slots + structure_.active_index[s] * rank_ + j - 1;
  }
  // How many elements of (1, y) the slot has features for.
  int width(int s) const { return structure_.active_index[s] < 0 ? 1 : rank_ + 1; }

  void start(const Batch& batch) {
    covariance.zero();
    row_curvatures_.zero(batch.n_rows, (rank_ + 1) * (rank_ + 1));
  }

  void add(const Batch& batch, const Grid& grid) {
    add_rows(batch, grid);
    const int d = rank_;
    Vec y[kMaxRank + 1];
    y[0] = 1.0;
    for (int j = 1; j < d; ++j) y[j + 1] = grid.point[j];
    for (int i = 0; i < grid.length; ++i) {
      const Vec root = sqrt(grid.mass()[i]);
      y[1] = grid.nodes()[i];
      Vec* feature = buffer_[0] + buffered_;
      const auto emit = [&](Vec value) {
        *feature = value;
        feature += kBuffered;
      };
      for (int j = 0; j <= d; ++j) {
        for (int k = 0; k <= j; ++k) emit(root * y[j] * y[k]);
      }
      for (int s = 0; s < structure_.n_row_slots; ++s) emit(root * slopes_[s][i]);
      for (int s : structure_.active_slots) {
        for (int j = 1; j <= d; ++j) emit(root * slopes_[s][i] * y[j]);
      }
      if (++buffered_ == kBuffered) empty_buffer();
    }
  }

  void finish(const Batch& batch, const Mode& mode, const Rule& rule, const Moments& moments) {
    empty_buffer();
    for (int a = count - 1; a >= 0; --a) {  // Feature 0 is 1, so column 0 holds the sums.
      const Vec mean = covariance[a][0] * moments.inverse_mass;
      for (int b = a; b >= 0; --b) {
        covariance[a][b] = (covariance[a][b] - mean * covariance[b][0]) * moments.inverse_mass;
      }
    }
    mirror_lower(covariance, count);
    add_curvatures(batch, moments);
    for (int j = 0; j < rank_; ++j) {
      if (any(rule.axes[j].two_point)) add_fourth_moment(mode, j + 1, rule.axes[j].two_point);
    }
  }

  const int count;
  // The features' covariance. Between g_s y_j and g_t y_k it also holds E h_st y_j y_k, where h is
  // the log integrand's second derivative, because the Hessian needs only their sum.
  Matrix covariance;
  Matrix curvature;  // E h_st.

 private:
  static constexpr int kBuffered = 25;

  void add_rows(const Batch& batch, const Grid& grid) {
    const int n = grid.length;
    const Vec *mass = grid.mass(), *x = grid.nodes();
    slopes_.shape(structure_.n_row_slots, n);
    for (int s = 0; s < structure_.n_row_slots; ++s) std::fill_n(slopes_[s], n, batch.linear[0][s]);
    batch.for_channels([&](const Channel& channel, RowRange range) {
      for (int r = range.begin; r < range.end; ++r) {
        const Grid::RowLine row = grid.row(channel, r);
        batch.for_columns(channel, [&](int s, const Vec* column) {
          add_scaled(slopes_[s], -row.scale * column[r - range.begin], row.slope, n);
        });
        if (channel.scaled) add_scaled(slopes_[scale_slot(channel)], -row.scale, row.value, n);
        Vec zeroth(0.0), first(0.0), second(0.0);
        for (int i = 0; i < n; ++i) {
          const Vec part = mass[i] * row.curvature[i], moved = part * x[i];
          zeroth += part;
          first += moved;
          second = fma(moved, x[i], second);
        }
        add_line_products(row_curvatures_[r], grid, rank_, zeroth * row.scale, first * row.scale,
                          second * row.scale);
      }
    });
  }

  void empty_buffer() {
    add_products(covariance, buffer_, count, buffer_, count, buffered_, true);
    buffered_ = 0;
  }

  void add_curvatures(const Batch& batch, const Moments& moments) {
    const int size = rank_ + 1;
    const auto add = [&](int s, int j, int t, int k, Vec value) {
      covariance[of_slot(s, j)][of_slot(t, k)] += value;
      if (s != t) covariance[of_slot(t, k)][of_slot(s, j)] += value;
      if (j == 0 && k == 0) curvature[s][t] = curvature[t][s] = value;
    };
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const int n = range.end - range.begin;
      products_.shape(1, n);
      const auto over_rows = [&](const Vec* by_row, const Matrix& sums, int element) {
        Vec sum(0.0);
        for (int r = 0; r < n; ++r) sum = fma(by_row[r], sums[range.begin + r][element], sum);
        return sum;
      };
      batch.for_columns(channel, [&](int s, const Vec* left) {
        batch.for_columns(channel, [&](int t, const Vec* right) {
          if (t > s) return;
          for (int r = 0; r < n; ++r) products_[0][r] = -left[r] * right[r] * moments.inverse_mass;
          for (int j = 0; j < width(s); ++j) {
            for (int k = 0; k < width(t); ++k) {
              const int element = std::max(j, k) * size + std::min(j, k);
              add(s, j, t, k, over_rows(products_[0], row_curvatures_, element));
            }
          }
        });
        for (int j = 0; j < width(s) && channel.scaled; ++j) {
          add(s, j, scale_slot(channel), 0, -over_rows(left, moments.rows, j));
        }
      });
      if (channel.scaled) {
        const int s = scale_slot(channel);
        add(s, 0, s, 0, moments.slopes[s][0] - batch.linear[0][s]);
      }
    });
  }

  // Two nodes give y^2 no variance in place of 2. An axis gets two only where the integrand is all
  // but Gaussian along it, so each feature's coefficient on y^2 restores what is missing.
  void add_fourth_moment(const Mode& mode, int j, Mask lanes) {
    products_.zero(1, count);
    Vec* coefficient = products_[0];
    coefficient[of_coordinates(j, j)] = 1.0;
    for (int s : structure_.active_slots) {
      for (int t : structure_.active_slots) {
        coefficient[of_slot(s, j)] += curvature[s][t] * mode.slots[t][j];
      }
    }
    const Vec variance = select(lanes, Vec(2.0), Vec(0.0));
    const auto add_row = [&](int a) {
      add_scaled(covariance[a], variance * coefficient[a], coefficient, count);
    };
    add_row(of_coordinates(j, j));
    for (int s : structure_.active_slots) add_row(of_slot(s, j));
  }

  const Structure& structure_;
  const int rank_, first_slot_;
  Matrix buffer_;  // Feature by node, each times the root of the node's mass.
  int buffered_ = 0;
  Matrix slopes_, row_curvatures_, products_;
};

}  // namespace jointsurv::JOINTSURV_ISA
