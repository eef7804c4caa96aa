// The functions of y in which every score is linear, and their covariance over the rule.
//
// With g_s the log integrand's derivative by row slot s, the features are 1, y_j, g_s and, for
// slots that depend on z, g_s y_j. Gaussian blocks add y_j y_k. Their number does not grow with the
// number of covariates. A product of two is a monomial times 1, g_s or g_s g_t, so only those
// functions are summed.
#pragma once

#include "moments.h"
#include "orders.h"

namespace jointsurv::JOINTSURV_ISA {

class Features {
 public:
  // The degree of the features that are monomials.
  static int degree(const Structure& structure) { return structure.gaussian_sizes.empty() ? 1 : 2; }

  Features(const Structure& structure, const Sums& mass)
      : structure_(structure),
        rank_(structure.rank),
        n_slots_(structure.n_row_slots),
        n_active_(static_cast<int>(structure.active_slots.size())),
        n_fixed_(n_slots_ - n_active_),
        quadratic_(degree(structure) == 2),
        active_(rank_, degree(structure) + 1, n_active_),
        fixed_(rank_, degree(structure), n_fixed_),
        both_active_(rank_, 2, triangle(n_active_)),
        one_active_(rank_, 1, Index{n_fixed_} * n_active_),
        none_active_(rank_, 0, triangle(n_fixed_)),
        row_curvatures_(rank_, 2),
        row_bends_(rank_, 1),
        curvature_(n_active_, n_active_) {
    for (int s = 0, next = n_active_; s < n_slots_; ++s) {
      places_.push_back(structure.active_index[s] < 0 ? next++ : structure.active_index[s]);
    }
    for (int j = 0; j <= rank_; ++j) first_degree_.push_back(row_curvatures_.place({j}));
    list_moments(mass);
    covariance.zero(count, count);
  }

  // The feature that is the product of elements j and k of (1, y).
  int of_coordinates(int j, int k) const {
    return quadratic_ ? triangle(std::max(j, k)) + std::min(j, k) : j + k;
  }
  // The feature g_s times element j of (1, y).
  int of_slot(int s, int j) const {
    const int first = of_coordinates(rank_, quadratic_ ? rank_ : 0) + 1;
    return j == 0 ? first + s : first + n_slots_ + places_[s] * rank_ + j - 1;
  }

  std::array<Sums*, 7> sums() {
    return {&active_,      &fixed_,          &both_active_, &one_active_,
            &none_active_, &row_curvatures_, &row_bends_};
  }

  void start(const Batch& batch) {
    row_curvatures_.count = batch.n_rows;
    row_bends_.count = structure_.has_beta ? 2 * batch.n_rows : 0;
    for (Sums* each : sums()) each->start(each->count);
  }

  template <class Rule>
  void add(const Batch& batch, const Line& line, Rule& rule) {
    const int n = line.length;
    const Vec *mass = line.mass(), *ones = line.ones();
    find_slopes(batch, line);
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const Line::Rows rows = line.rows(channel, range.begin);
      rule.add(row_curvatures_, range.begin, range.size(), mass, rows.scale, rows.curvature);
      for (int k = 0; k < 2 && channel.function == RowFunction::kBeta; ++k) {
        const Vec* bends = line.bends(k, range.begin);
        rule.add(row_bends_, k * batch.n_rows + range.begin, range.size(), mass, ones, bends);
      }
    });
    const Vec *active = slopes_[0], *fixed = slopes_[n_active_];
    rule.add(active_, 0, n_active_, mass, ones, active);
    rule.add(fixed_, 0, n_fixed_, mass, ones, fixed);
    Vec* weighted = slopes_[n_slots_];
    for (int a = 0; a < n_slots_; ++a) {
      for (int i = 0; i < n; ++i) weighted[i] = mass[i] * active[a * n + i];
      if (const int b = a - n_active_; b < 0) {
        rule.add(both_active_, triangle(a), a + 1, weighted, ones, active);
      } else {
        rule.add(one_active_, b * n_active_, n_active_, weighted, ones, active);
        rule.add(none_active_, triangle(b), b + 1, weighted, ones, fixed);
      }
    }
  }

  // Follows find_factors, and fills the moments' slot_slopes. `axes` is null unless the rule was a
  // grid.
  void finish(const Batch& batch, const Mode& mode, const Axis* axes, Moments& moments) {
    const Vec inverse_mass = moments.inverse_mass;
    means_.shape(1, count);
    Vec* means = means_[0];
    for (int a = 0; a < count; ++a) means[a] = *products_[triangle(a)] * inverse_mass;
    for (int s = 0; s < n_slots_; ++s) {
      for (int j = 0; j < width(s); ++j) moments.slot_slopes[s][j] = means[of_slot(s, j)];
    }
    add_curvatures(batch, moments);
    const Vec* const* product = products_.data();
    for (int a = 0; a < count; ++a) {
      Vec *row = covariance[a], *column = covariance[0] + a;
      for (Index b = 0, size = count; b <= a; ++b) {
        row[b] = column[b * size] = **product++ * inverse_mass - means[a] * means[b];
      }
    }
    for (int j = 0; axes && j < rank_; ++j) {
      if (any(axes[j].two_point)) add_fourth_moment(mode, j + 1, axes[j].two_point);
    }
  }

  int count = 0;
  // The features' covariance. Between g_s y_j and g_t y_k it also holds E h_st y_j y_k, where h is
  // the log integrand's second derivative, because the Hessian needs only their sum.
  Matrix covariance;

 private:
  static constexpr int kNoSlot = -1;

  static int triangle(int size) { return size * (size + 1) / 2; }
  // How many elements of (1, y) the slot has features for.
  int width(int s) const { return places_[s] < n_active_ ? rank_ + 1 : 1; }

  // Where the sums of g_s g_t are: which set, and which of its functions.
  std::pair<Sums*, int> pair(int s, int t) {
    const int a = std::max(places_[s], places_[t]), b = std::min(places_[s], places_[t]);
    if (a < n_active_) return {&both_active_, triangle(a) + b};
    if (b < n_active_) return {&one_active_, (a - n_active_) * n_active_ + b};
    return {&none_active_, triangle(a - n_active_) + b - n_active_};
  }

  void list_moments(const Sums& mass) {
    struct Feature {
      int slot, j, k;
    };
    std::vector<Feature> features;
    for (int j = 0; j <= rank_; ++j) {
      for (int k = 0; k <= (quadratic_ ? j : 0); ++k) features.push_back({kNoSlot, j, k});
    }
    for (int s = 0; s < n_slots_; ++s) features.push_back({s, 0, 0});
    for (int s : structure_.active_slots) {
      for (int j = 1; j <= rank_; ++j) features.push_back({s, j, 0});
    }
    count = static_cast<int>(features.size());
    const auto sum_of = [&](const Feature& a, const Feature& b) -> std::pair<const Sums*, int> {
      if (a.slot == kNoSlot) return {&mass, 0};
      if (b.slot != kNoSlot) return pair(a.slot, b.slot);
      const int place = places_[a.slot];
      return {place < n_active_ ? &active_ : &fixed_,
              place < n_active_ ? place : place - n_active_};
    };
    for (int a = 0; a < count; ++a) {
      for (int b = 0; b <= a; ++b) {
        const auto [sums, function] = sum_of(features[a], features[b]);
        const Monomial monomial{features[a].j, features[a].k, features[b].j, features[b].k};
        products_.push_back(&sums->total[sums->place(monomial)][function]);
      }
    }
  }

  // Each g_s at each node of the line.
  void find_slopes(const Batch& batch, const Line& line) {
    const int n = line.length;
    slopes_.shape(n_slots_ + 1, n);
    by_row_.shape(1, batch.n_rows);
    Vec* scales = by_row_[0];
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const Line::Rows rows = line.rows(channel, range.begin);
      const auto find = [&](int s, const Vec* column, const Vec* terms) {
        Vec* slope = slopes_[places_[s]];
        std::fill_n(slope, n, batch.linear[0][s]);
        for (int r = 0; r < range.size(); ++r) scales[r] = -rows.scale[r] * column[r];
        add_combination(slope, scales, terms, range.size(), n);
      };
      batch.for_columns(channel, [&](int s, const Vec* column) { find(s, column, rows.slope); });
      if (channel.scaled) find(scale_slot(channel), line.ones(), rows.value);
    });
  }

  // Adds the sums of h_st to those of g_s g_t.
  void add_curvatures(const Batch& batch, const Moments& moments) {
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const int n = range.size();
      Vec* products = by_row_[0];
      batch.for_columns(channel, [&](int s, const Vec* left) {
        batch.for_columns(channel, [&](int t, const Vec* right) {
          if (t > s) return;
          for (int r = 0; r < n; ++r) products[r] = -left[r] * right[r];
          const auto [sums, function] = pair(s, t);
          for (int m = 0; m < sums->size(rank_); ++m) {
            const int place = sums->degree == 2 ? m : first_degree_[m];
            const Vec sum = dot(products, row_curvatures_.total[place] + range.begin, n);
            sums->total[m][function] += sum;
            if (m > 0 || sums != &both_active_) continue;
            curvature_[places_[s]][places_[t]] = sum * moments.inverse_mass;
            curvature_[places_[t]][places_[s]] = sum * moments.inverse_mass;
          }
        });
      });
      if (!channel.scaled) return;
      // By a scale, the derivative of g_s is its part from the rows.
      for (int s = channel.first_slot; s <= scale_slot(channel); ++s) {
        const auto [sums, function] = pair(s, scale_slot(channel));
        for (int j = 0; j < width(s); ++j) {
          const Vec mean =
              moments.slot_slopes[s][j] - batch.linear[0][s] * moments.coordinates[0][j];
          sums->total[j][function] += mean * moments.mass.total[0][0];
        }
      }
      if (channel.function == RowFunction::kBeta) add_bends(batch, channel, range);
    });
  }

  // What a beta channel's second derivatives by its scale have beyond those of any other.
  void add_bends(const Batch& batch, const Channel& channel, RowRange range) {
    const auto add = [&](int s, const Vec* column, int first) {
      const auto [sums, function] = pair(s, scale_slot(channel));
      for (int j = 0; j < width(s); ++j) {
        sums->total[j][function] -= dot(column, row_bends_.total[j] + first, range.size());
      }
    };
    add(scale_slot(channel), batch.tables[channel.table].column(kOne), range.begin);
    batch.for_columns(
        channel, [&](int s, const Vec* column) { add(s, column, batch.n_rows + range.begin); });
  }

  // Two nodes give y^2 no variance in place of 2. An axis gets two only where the integrand is all
  // but Gaussian along it, so each feature's coefficient on y^2 restores what is missing.
  void add_fourth_moment(const Mode& mode, int j, Mask lanes) {
    std::vector<int>& features = with_square_;
    features.clear();
    Vec* coefficient = means_[0];
    for (int s : structure_.active_slots) {
      Vec sum(0.0);
      for (int t : structure_.active_slots) {
        sum = fma(curvature_[places_[s]][places_[t]], mode.slots[t][j], sum);
      }
      coefficient[features.emplace_back(of_slot(s, j))] = sum;
    }
    if (quadratic_) coefficient[features.emplace_back(of_coordinates(j, j))] = 1.0;
    for (int a : features) {
      const Vec scale = select(lanes, 2.0 * coefficient[a], Vec(0.0));
      for (int b : features) covariance[a][b] = fma(scale, coefficient[b], covariance[a][b]);
    }
  }

  const Structure& structure_;
  const int rank_, n_slots_, n_active_, n_fixed_;
  const bool quadratic_;
  Sums active_, fixed_;                          // Of g_s, for slots that depend on z and the rest.
  Sums both_active_, one_active_, none_active_;  // Of g_s g_t.
  Sums row_curvatures_, row_bends_;
  Matrix curvature_;         // E h_st, between active slots.
  std::vector<int> places_;  // By slot: its place in slopes_, where the active ones come first.
  std::vector<int> first_degree_;     // The places of (1, y) among sums of degree 2.
  std::vector<const Vec*> products_;  // The sum of each product of two features: a lower triangle.
  std::vector<int> with_square_;
  Matrix slopes_, by_row_, means_;
};

}  // namespace jointsurv::JOINTSURV_ISA
