// The Hessian of log I, by Louis' identity. README.md derives its four parts, and defines X and Y.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "design.h"
#include "score_features.h"

namespace jointsurv::JOINTSURV_ISA {

class Hessian {
 public:
  Hessian(const Structure& structure, const Features& features)
      : structure_(structure),
        n_parameters_(structure.n_parameters),
        sum_(n_parameters_, n_parameters_) {
    list_products();
    on_rows_.zero(n_x_, structure.n_row_slots);
    on_coordinates_.zero(n_y_ + n_moving_, structure.rank + 1);
    design_.emplace(design_terms(features), n_parameters_, features.count);
    place_products();
  }

  void add(const Batch& batch, const Gaussian& gaussian, const Mode& mode, const Moments& moments,
           const Features& features) {
    express(batch, gaussian, mode);
    design_->add(sum_, batch.weight, features.covariance);
    add_gaussian_curvature(batch, moments);
    if (gaussian.has_untouched()) add_untouched(batch, moments, features);
    add_mixed_derivatives(batch, moments);
  }

  void flush(double* hessian) {
    design_->settle(sum_);
    for (Index a = 0; a < n_parameters_; ++a) {
      for (Index b = 0; b <= a; ++b) {
        const auto [column, row] = std::minmax(design_->places[a], design_->places[b]);
        hessian[a * n_parameters_ + b] = sum_lanes(std::exchange(sum_[row][column], Vec(0.0)));
      }
    }
  }

 private:
  // An X: the entries that share an effect, or that share a multiplier and an effect.
  struct Combination {
    std::vector<const Entry*> entries;
    int multiplier = kOne, effect = kOne;
    bool gaussian = false;
    bool moves = false;  // Whether it or its Y can depend on the untouched directions.
  };
  // The Y's are numbered through (1, z), then through the effects that have a multiplier.
  struct Product {
    int parameter, x, y;
  };

  bool is_random(int effect) const {
    if (effect == kOne) return false;
    const Loading* loadings = structure_.loadings.data();
    return std::any_of(loadings + structure_.first_loading[effect],
                       loadings + structure_.first_loading[effect + 1],
                       [](const Loading& loading) { return loading.factor > 0; });
  }

  // The X's that move come first.
  void list_combinations() {
    std::map<std::pair<int, int>, Combination> found;
    for (const Entry& entry : structure_.entries) {
      if (entry.effect != kOne) found[{kOne, entry.effect}].entries.push_back(&entry);
      if (entry.multiplier != kOne) {
        found[{entry.multiplier, entry.effect}].entries.push_back(&entry);
      }
    }
    for (auto& [key, combination] : found) {
      std::tie(combination.multiplier, combination.effect) = key;
      for (const Entry* entry : combination.entries) {
        combination.gaussian |= entry->slot >= structure_.n_row_slots;
      }
      combination.moves = combination.gaussian || is_random(combination.effect);
      n_moving_ += combination.moves;
      combinations_.push_back(std::move(combination));
    }
    std::stable_partition(combinations_.begin(), combinations_.end(),
                          [](const Combination& combination) { return combination.moves; });
    n_x_ = static_cast<int>(combinations_.size());
  }

  void list_products() {
    list_combinations();
    const int first_effect = structure_.n_factors + 1;
    for (int x = 0; x < n_x_; ++x) {
      const int multiplier = combinations_[x].multiplier, effect = combinations_[x].effect;
      if (multiplier != kOne) {
        auto known = std::find(effects_.begin(), effects_.end(), effect);
        if (known == effects_.end()) known = effects_.insert(known, effect);
        products_.push_back(
            {multiplier, x, first_effect + static_cast<int>(known - effects_.begin())});
        continue;
      }
      for (int k = structure_.first_loading[effect]; k < structure_.first_loading[effect + 1];
           ++k) {
        products_.push_back({structure_.n_multipliers + k, x, structure_.loadings[k].factor});
      }
    }
    n_y_ = first_effect + static_cast<int>(effects_.size());
  }

  // The features on which each parameter's score can have a coefficient.
  std::vector<Design::Term> design_terms(const Features& features) const {
    const int size = structure_.rank + 1, first_effect = structure_.n_factors + 1;
    std::vector<Design::Term> terms;
    for (const Product& product : products_) {
      const auto add = [&](int feature, const Vec* x, const Vec* y) {
        // Feature 0 is a constant, which has no covariance.
        if (feature > 0) terms.push_back({product.parameter, feature, x, y});
      };
      const Combination& combination = combinations_[product.x];
      const bool varies = product.y < first_effect ? product.y > 0 : is_random(combination.effect);
      std::set<int> slots;
      for (const Entry* entry : combination.entries) {
        if (entry->slot < structure_.n_row_slots) slots.insert(entry->slot);
      }
      for (int k = 0; k < (varies ? size : 1); ++k) {
        const Vec* y = &on_coordinates_[product.y][k];
        for (int j = 0; j < size && combination.gaussian; ++j) {
          add(features.of_coordinates(j, k), &on_coordinates_[n_y_ + product.x][j], y);
        }
        for (int s : slots) add(features.of_slot(s, k), &on_rows_[product.x][s], y);
      }
    }
    return terms;
  }

  // From here on, a product's parameter is its place in the sum.
  void place_products() {
    for (Product& product : products_) product.parameter = design_->places[product.parameter];
    std::stable_sort(products_.begin(), products_.end(),
                     [](const Product& a, const Product& b) { return a.parameter < b.parameter; });
    for (const Product& product : products_) {
      if (combinations_[product.x].gaussian) gaussian_products_.push_back(product);
      if (combinations_[product.x].moves) moving_products_.push_back(product);
    }
  }

  // Writes every Y and each X that moves, in that order, as coefficients on (1, z) and on (1, y).
  // An X also has a part in the row slots' g, which stays apart.
  void express(const Batch& batch, const Gaussian& gaussian, const Mode& mode) {
    const int q = structure_.n_factors, size = structure_.rank + 1, n = gaussian.n_residuals;
    root_columns_.zero(n, n);
    batch.for_roots([&](int row, int slot, Vec value) {
      root_columns_[slot - structure_.n_row_slots][row] = value;
    });
    on_rows_.zero();
    on_residuals_.zero(n_moving_, n);
    on_factors_.zero(n_y_ + n_moving_, q + 1);
    for (int x = 0; x < n_x_; ++x) {
      const Combination& combination = combinations_[x];
      for (const Entry* entry : combination.entries) {
        const Vec scale =
            combination.multiplier != kOne ? batch.constant(*entry) : batch.coefficient(*entry);
        const int column = entry->slot - structure_.n_row_slots;
        if (column < 0) {
          on_rows_[x][entry->slot] += scale;
        } else {
          add_scaled(on_residuals_[x], scale, root_columns_[column], column + 1);
        }
      }
      for (int i = 0; i < n && combination.gaussian; ++i) {
        if (!any(on_residuals_[x][i] != 0.0)) continue;
        add_scaled(on_factors_[n_y_ + x], -on_residuals_[x][i], gaussian.residuals[i], q + 1);
      }
    }
    for (int l = 0; l <= q; ++l) on_factors_[l][l] = 1.0;
    int index = q + 1;
    for (int effect : effects_) {
      batch.for_loadings(effect, [&](int, int l, double value) { on_factors_[index][l] += value; });
      ++index;
    }
    on_coordinates_.zero();
    for (int a = 0; a < n_y_ + n_moving_; ++a) {
      if (a >= n_y_ && !combinations_[a - n_y_].gaussian) continue;
      add_combination(on_coordinates_[a], on_factors_[a], mode.factors[0], q + 1, size);
    }
  }

  // Adds term(a, b) over all pairs of products, which are sorted by their parameters' places.
  template <class Term>
  void add_pairs(const std::vector<Product>& products, Vec weight, Term&& term) {
    for (const Product& a : products) {
      Vec* row = sum_[a.parameter];
      for (const Product& b : products) {
        if (b.parameter > a.parameter) break;
        row[b.parameter] = fma(weight, term(a, b), row[b.parameter]);
      }
    }
  }

  // target = rows middle rows', for the first `count` rows and a symmetric middle.
  void sandwich(Matrix& target, const Matrix& rows, int count, const Matrix& middle, int size) {
    left_.zero(tiled(count), size);
    right_.zero(tiled(count), size);
    for (int a = 0; a < count; ++a) {
      for (int l = 0; l < size; ++l) {
        const Vec value = right_[a][l] = rows[a][l];
        if (any(value != 0.0)) add_scaled(left_[a], value, middle[l], size);
      }
    }
    target.zero(tiled(count), tiled(count));
    add_products(target, left_, right_, count, size);
    mirror_lower(target, count);
  }

  void add_gaussian_curvature(const Batch& batch, const Moments& moments) {
    if (gaussian_products_.empty()) return;
    const int n = structure_.n_slots - structure_.n_row_slots;
    sandwich(second_, on_factors_, n_y_, moments.factors, structure_.n_factors + 1);
    first_.shape(n_moving_, n_moving_);
    for (int a = 0; a < n_moving_; ++a) {
      for (int b = 0; b <= a && combinations_[a].gaussian; ++b) {
        if (!combinations_[b].gaussian) continue;
        first_[a][b] = first_[b][a] = dot(on_residuals_[a], on_residuals_[b], n);
      }
    }
    add_pairs(gaussian_products_, -batch.weight, [&](const Product& a, const Product& b) {
      return first_[a.x][b.x] * second_[a.y][b.y];
    });
  }

  // With V the covariance that the untouched directions give the X's and Y's, and N their second
  // moments over the rule plus V / 2, two products' expected covariance is four terms N V.
  void add_untouched(const Batch& batch, const Moments& moments, const Features& features) {
    const int count = n_y_ + n_moving_, size = structure_.rank + 1,
              n_slots = structure_.n_row_slots;
    Matrix &v = first_, &n = second_;
    sandwich(v, on_factors_, count, moments.untouched, structure_.n_factors + 1);

    // Over the rule, each is linear in (1, y, g).
    joint_.zero(count, size + n_slots);
    for (int a = 0; a < count; ++a) {
      std::copy_n(on_coordinates_[a], size, joint_[a]);
      if (a >= n_y_) std::copy_n(on_rows_[a - n_y_], n_slots, joint_[a] + size);
    }
    const auto feature = [&](int k) {
      return k < size ? features.of_coordinates(k, 0) : features.of_slot(k - size, 0);
    };
    const auto mean = [&](int k) {
      return k < size ? moments.coordinates[0][k] : moments.slopes[k - size][0];
    };
    middle_.shape(size + n_slots, size + n_slots);
    for (int k = 0; k < size + n_slots; ++k) {
      for (int l = 0; l < size + n_slots; ++l) {
        middle_[k][l] = fma(mean(k), mean(l), features.covariance[feature(k)][feature(l)]);
      }
    }
    sandwich(n, joint_, count, middle_, size + n_slots);
    for (int a = 0; a < count; ++a) add_scaled(n[a], Vec(0.5), v[a], count);

    add_pairs(moving_products_, batch.weight, [&](const Product& a, const Product& b) {
      const Vec *nx = n[n_y_ + a.x], *vx = v[n_y_ + a.x], *ny = n[a.y], *vy = v[a.y];
      const int x = n_y_ + b.x, y = b.y;
      return fma(nx[x], vy[y], nx[y] * vy[x]) + fma(ny[x], vx[y], ny[y] * vx[x]);
    });
  }

  // Slots are bilinear in multipliers and loadings.
  void add_mixed_derivatives(const Batch& batch, const Moments& moments) {
    for (const Entry& entry : structure_.entries) {
      if (entry.multiplier == kOne || entry.effect == kOne) continue;
      const Vec scale = batch.weight * batch.constant(entry);
      batch.for_loadings(entry.effect, [&](int parameter, int factor, double) {
        const auto [b, a] =
            std::minmax(design_->places[parameter], design_->places[entry.multiplier]);
        sum_[a][b] += scale * moments.slopes[entry.slot][factor];
      });
    }
  }

  const Structure& structure_;
  const int n_parameters_;
  std::vector<Combination> combinations_;
  std::vector<Product> products_, gaussian_products_, moving_products_;
  std::vector<int> effects_;
  int n_x_ = 0, n_moving_ = 0, n_y_ = 0;
  Matrix sum_;  // Its lower triangle is the running sum, in the design's order.
  std::optional<Design> design_;
  Matrix on_rows_, on_residuals_, on_factors_, on_coordinates_;
  Matrix root_columns_, first_, second_, left_, right_, joint_, middle_;
};

}  // namespace jointsurv::JOINTSURV_ISA
