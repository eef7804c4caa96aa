// The Hessian of log I by Louis' identity: the posterior covariance of the log integrand's
// gradient, plus the posterior mean of its Hessian.
//
// A parameter's element of that gradient is a sum of products X Y. X combines the slots'
// derivatives g_s, and Y is affine in z. Given y, both are affine in the untouched directions, so
// those are integrated by Isserlis' theorem, and the rest through the features.
#pragma once

#include <map>
#include <utility>

#include "score_features.h"

namespace jointsurv::JOINTSURV_ISA {

class Hessian {
 public:
  Hessian(const Structure& structure, int n_features)
      : structure_(structure),
        n_parameters_(structure.n_parameters),
        n_features_(n_features),
        sum_(tiled(n_parameters_), tiled(n_parameters_)),
        design_(tiled(n_parameters_), tiled(n_features)),
        spread_(tiled(n_parameters_), tiled(n_features)) {
    list_products();
  }

  void add(const Batch& batch, const Gaussian& gaussian, const Mode& mode, const Moments& moments,
           const Features& features) {
    express(batch, gaussian, mode);
    add_over_grid(batch, features);
    add_gaussian_curvature(batch, moments);
    if (gaussian.has_untouched()) add_untouched(batch, moments, features);
    add_mixed_derivatives(batch, moments);
  }

  void flush(double* hessian) {
    for (Index a = 0; a < n_parameters_; ++a) {
      for (Index b = 0; b <= a; ++b) {
        hessian[a * n_parameters_ + b] = hessian[b * n_parameters_ + a] = sum_lanes(sum_[a][b]);
      }
    }
    sum_.zero();
  }

 private:
  // An X: the entries that share an effect, or that share a multiplier and an effect.
  struct Combination {
    std::vector<const Entry*> entries;
    bool by_multiplier = false, gaussian = false;
  };
  // The Y's are numbered through (1, z), then through the effects that have a multiplier.
  struct Product {
    int parameter, x, y;
  };

  void list_products() {
    const int first_effect = structure_.n_factors + 1;
    std::map<std::pair<int, int>, Combination> found;  // By multiplier and effect.
    for (const Entry& entry : structure_.entries) {
      if (entry.effect != kOne) found[{kOne, entry.effect}].entries.push_back(&entry);
      if (entry.multiplier != kOne)
        found[{entry.multiplier, entry.effect}].entries.push_back(&entry);
    }
    for (auto& [key, combination] : found) {
      const auto [multiplier, effect] = key;
      const int x = static_cast<int>(combinations_.size());
      combination.by_multiplier = multiplier != kOne;
      for (const Entry* entry : combination.entries) {
        combination.gaussian |= entry->slot >= structure_.n_row_slots;
      }
      if (combination.by_multiplier) {
        auto known = std::find(effects_.begin(), effects_.end(), effect);
        if (known == effects_.end()) known = effects_.insert(known, effect);
        products_.push_back(
            {multiplier, x, first_effect + static_cast<int>(known - effects_.begin())});
      } else {
        for (int k = structure_.first_loading[effect]; k < structure_.first_loading[effect + 1];
             ++k) {
          products_.push_back({structure_.n_multipliers + k, x, structure_.loadings[k].factor});
        }
      }
      combinations_.push_back(std::move(combination));
    }
    std::stable_sort(products_.begin(), products_.end(),
                     [](const Product& a, const Product& b) { return a.parameter < b.parameter; });
    for (const Product& product : products_) {
      if (combinations_[product.x].gaussian) gaussian_products_.push_back(product);
    }
    n_x_ = static_cast<int>(combinations_.size());
    n_y_ = first_effect + static_cast<int>(effects_.size());
  }

  // Writes every X and Y, in that order, as coefficients on (1, z) and on (1, y). An X also has a
  // part in the row slots' g, which stays apart.
  void express(const Batch& batch, const Gaussian& gaussian, const Mode& mode) {
    const int q = structure_.n_factors, size = structure_.rank + 1, n = gaussian.n_residuals;
    root_columns_.zero(n, n);
    batch.for_roots([&](int row, int slot, Vec value) {
      root_columns_[slot - structure_.n_row_slots][row] = value;
    });
    on_rows_.zero(n_x_, structure_.n_row_slots);
    on_residuals_.zero(n_x_, n);
    on_factors_.zero(n_x_ + n_y_, q + 1);
    for (int x = 0; x < n_x_; ++x) {
      const Combination& combination = combinations_[x];
      for (const Entry* entry : combination.entries) {
        const Vec scale =
            combination.by_multiplier ? batch.constant(*entry) : batch.coefficient(*entry);
        const int column = entry->slot - structure_.n_row_slots;
        if (column < 0) {
          on_rows_[x][entry->slot] += scale;
        } else {
          add_scaled(on_residuals_[x], scale, root_columns_[column], column + 1);
        }
      }
      for (int i = 0; i < n && combination.gaussian; ++i) {
        if (!any(on_residuals_[x][i] != 0.0)) continue;
        add_scaled(on_factors_[x], -on_residuals_[x][i], gaussian.residuals[i], q + 1);
      }
    }
    for (int l = 0; l <= q; ++l) on_factors_[n_x_ + l][l] = 1.0;
    int index = n_x_ + q + 1;
    for (int effect : effects_) {
      batch.for_loadings(effect, [&](int, int l, double value) { on_factors_[index][l] += value; });
      ++index;
    }
    on_coordinates_.zero(n_x_ + n_y_, size);
    for (int a = 0; a < n_x_ + n_y_; ++a) {
      if (a < n_x_ && !combinations_[a].gaussian) continue;
      for (int l = 0; l <= q; ++l)
        add_scaled(on_coordinates_[a], on_factors_[a][l], mode.factors[l], size);
    }
  }

  void add_over_grid(const Batch& batch, const Features& features) {
    const int size = structure_.rank + 1;
    design_.zero();
    for (const Product& product : products_) {
      Vec* row = design_[product.parameter];
      const Vec *x = on_coordinates_[product.x], *y = on_coordinates_[n_x_ + product.y];
      for (int j = 0; j < size && combinations_[product.x].gaussian; ++j) {
        for (int k = 0; k < size; ++k) row[Features::of_coordinates(j, k)] += x[j] * y[k];
      }
      const Vec* on_rows = on_rows_[product.x];
      for (int s = 0; s < structure_.n_row_slots; ++s) {
        if (!any(on_rows[s] != 0.0)) continue;
        for (int j = 0; j < features.width(s); ++j)
          row[features.of_slot(s, j)] += on_rows[s] * y[j];
      }
    }
    spread_.zero();
    add_products(spread_, design_, n_parameters_, features.covariance, n_features_, n_features_,
                 false);
    for (int a = 0; a < n_parameters_; ++a) {
      for (int f = 0; f < n_features_; ++f) spread_[a][f] *= batch.weight;
    }
    add_products(sum_, spread_, n_parameters_, design_, n_parameters_, n_features_, true);
  }

  // Adds term(a, b) over all pairs of products, which are sorted by parameter.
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

  // target = rows middle rows', for `count` rows from `first` and a symmetric middle.
  void sandwich(Matrix& target, const Matrix& rows, int first, int count, const Matrix& middle,
                int size) {
    left_.zero(tiled(count), size);
    right_.zero(tiled(count), size);
    for (int a = 0; a < count; ++a) {
      for (int l = 0; l < size; ++l) {
        const Vec value = right_[a][l] = rows[first + a][l];
        if (any(value != 0.0)) add_scaled(left_[a], value, middle[l], size);
      }
    }
    target.zero(tiled(count), tiled(count));
    add_products(target, left_, count, right_, count, size, true);
    mirror_lower(target, count);
  }

  void add_gaussian_curvature(const Batch& batch, const Moments& moments) {
    if (gaussian_products_.empty()) return;
    const int n = structure_.n_slots - structure_.n_row_slots;
    sandwich(second_, on_factors_, n_x_, n_y_, moments.factors, structure_.n_factors + 1);
    first_.shape(n_x_, n_x_);
    for (int a = 0; a < n_x_; ++a) {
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
  // moments over the grid plus V / 2, two products' expected covariance is four terms N V.
  void add_untouched(const Batch& batch, const Moments& moments, const Features& features) {
    const int count = n_x_ + n_y_, size = structure_.rank + 1, n_slots = structure_.n_row_slots;
    Matrix &v = first_, &n = second_;
    sandwich(v, on_factors_, 0, count, moments.untouched, structure_.n_factors + 1);

    // Over the grid, each is linear in (1, y, g).
    joint_.zero(count, size + n_slots);
    for (int a = 0; a < count; ++a) {
      std::copy_n(on_coordinates_[a], size, joint_[a]);
      if (a < n_x_) std::copy_n(on_rows_[a], n_slots, joint_[a] + size);
    }
    const auto feature = [&](int k) {
      return k < size ? Features::of_coordinates(k, 0) : features.of_slot(k - size, 0);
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
    sandwich(n, joint_, 0, count, middle_, size + n_slots);
    for (int a = 0; a < count; ++a) add_scaled(n[a], Vec(0.5), v[a], count);

    add_pairs(products_, batch.weight, [&](const Product& a, const Product& b) {
      const Vec *nx = n[a.x], *vx = v[a.x], *ny = n[n_x_ + a.y], *vy = v[n_x_ + a.y];
      const int x = b.x, y = n_x_ + b.y;
      return fma(nx[x], vy[y], nx[y] * vy[x]) + fma(ny[x], vx[y], ny[y] * vx[x]);
    });
  }

  // Slots are bilinear in multipliers and loadings.
  void add_mixed_derivatives(const Batch& batch, const Moments& moments) {
    for (const Entry& entry : structure_.entries) {
      if (entry.multiplier == kOne || entry.effect == kOne) continue;
      const Vec scale = batch.weight * batch.constant(entry);
      batch.for_loadings(entry.effect, [&](int parameter, int factor, double) {
        sum_[parameter][entry.multiplier] += scale * moments.slopes[entry.slot][factor];
      });
    }
  }

  const Structure& structure_;
  const int n_parameters_, n_features_;
  std::vector<Combination> combinations_;
  std::vector<Product> products_, gaussian_products_;
  std::vector<int> effects_;
  int n_x_ = 0, n_y_ = 0;
  Matrix sum_;     // Its lower triangle is the running sum.
  Matrix design_;  // Each parameter's score, as coefficients on the features.
  Matrix spread_;
  Matrix on_rows_, on_residuals_, on_factors_, on_coordinates_;
  Matrix root_columns_, first_, second_, left_, right_, joint_, middle_;
};

}  // namespace jointsurv::JOINTSURV_ISA
