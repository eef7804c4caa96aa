// The Hessian of log I, by Louis' identity. README.md derives its four parts, and defines X and Y.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "score_features.h"

namespace jointsurv::JOINTSURV_ISA {

class Hessian {
 public:
  Hessian(const Structure& structure, const Features& features)
      : structure_(structure),
        n_parameters_(structure.n_parameters),
        n_features_(features.count),
        sum_(n_parameters_, n_parameters_) {
    list_products();
    on_rows_.zero(n_x_, structure.n_row_slots);
    on_coordinates_.zero(n_y_ + n_moving_, structure.rank + 1);
    list_design(features);
  }

  void add(const Batch& batch, const Gaussian& gaussian, const Mode& mode, const Moments& moments,
           const Features& features) {
    express(batch, gaussian, mode);
    add_over_rule(batch, features);
    add_gaussian_curvature(batch, moments);
    if (gaussian.has_untouched()) add_untouched(batch, moments, features);
    add_mixed_derivatives(batch, moments);
  }

  void flush(double* hessian) {
    add_waiting();
    for (Index a = 0; a < n_parameters_; ++a) {
      for (Index b = 0; b <= a; ++b) {
        hessian[a * n_parameters_ + b] = hessian[b * n_parameters_ + a] = sum_lanes(sum_[a][b]);
        sum_[a][b] = 0.0;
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
  // One term of an element of the design.
  struct Term {
    Index element;
    const Vec *x, *y;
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
    std::stable_sort(products_.begin(), products_.end(),
                     [](const Product& a, const Product& b) { return a.parameter < b.parameter; });
    for (const Product& product : products_) {
      if (combinations_[product.x].gaussian) gaussian_products_.push_back(product);
      if (combinations_[product.x].moves) moving_products_.push_back(product);
    }
    n_y_ = first_effect + static_cast<int>(effects_.size());
  }

  // Finds the features on which each parameter's score can have a coefficient.
  void list_design(const Features& features) {
    const int size = structure_.rank + 1, first_effect = structure_.n_factors + 1;
    auto product = products_.begin();
    first_element_.push_back(0);
    for (int parameter = 0; parameter < n_parameters_; ++parameter) {
      std::vector<Index> elements(n_features_, -1);
      const auto add = [&](int feature, const Vec* x, const Vec* y) {
        if (feature == 0) return;  // A constant has no covariance.
        if (elements[feature] < 0) {
          elements[feature] = static_cast<Index>(element_features_.size());
          element_features_.push_back(feature);
        }
        terms_.push_back({elements[feature], x, y});
      };
      for (; product != products_.end() && product->parameter == parameter; ++product) {
        const Combination& combination = combinations_[product->x];
        const bool varies =
            product->y < first_effect ? product->y > 0 : is_random(combination.effect);
        std::set<int> slots;
        for (const Entry* entry : combination.entries) {
          if (entry->slot < structure_.n_row_slots) slots.insert(entry->slot);
        }
        for (int k = 0; k < (varies ? size : 1); ++k) {
          const Vec* y = &on_coordinates_[product->y][k];
          for (int j = 0; j < size && combination.gaussian; ++j) {
            add(features.of_coordinates(j, k), &on_coordinates_[n_y_ + product->x][j], y);
          }
          for (int s : slots) add(features.of_slot(s, k), &on_rows_[product->x][s], y);
        }
      }
      first_element_.push_back(static_cast<Index>(element_features_.size()));
    }
    // With many covariates, reading and writing the sum would cost more than the arithmetic.
    const Index size_of_design = first_element_.back();
    most_waiting_ = n_parameters_ > 64 && size_of_design < 8 * n_parameters_ ? 8 : 1;
    design_.zero(most_waiting_, size_of_design);
    spread_.zero(Index{most_waiting_} * n_features_, n_parameters_);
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

  // sum += the parameter's row of a design, times a matrix whose rows are `stride` apart.
  template <int kWidth>
  void add_design_row(Vec (&sum)[kWidth], const Vec* design, int parameter, const Vec* matrix,
                      Index stride) const {
    for (Index k = first_element_[parameter]; k < first_element_[parameter + 1]; ++k) {
      const Vec* row = matrix + element_features_[k] * stride;
      for (int i = 0; i < kWidth; ++i) sum[i] = fma(design[k], row[i], sum[i]);
    }
  }

  // Adds design covariance design'.
  void add_over_rule(const Batch& batch, const Features& features) {
    Vec* design = design_[n_waiting_];
    std::fill_n(design, first_element_.back(), Vec(0.0));
    for (const Term& term : terms_)
      design[term.element] = fma(*term.x, *term.y, design[term.element]);
    const Index p = n_parameters_, f = n_features_;
    const Vec weight = batch.weight;
    in_chunks<kChunk>(n_features_, [&](int first, auto width) {
      const Vec* covariance = features.covariance[0] + first;
      Vec* spread = spread_[n_waiting_ * f + first];
      for (int a = 0; a < p; ++a) {
        Vec sum[width];
        for (int i = 0; i < width; ++i) sum[i] = 0.0;
        add_design_row(sum, design, a, covariance, f);
        for (int i = 0; i < width; ++i) spread[i * p + a] = weight * sum[i];
      }
    });
    if (++n_waiting_ == most_waiting_) add_waiting();
  }

  void add_waiting() {
    const Index p = n_parameters_, f = n_features_;
    const int count = std::exchange(n_waiting_, 0);
    in_chunks<kChunk>(count > 0 ? n_parameters_ : 0, [&](int first, auto width) {
      for (int a = first; a < p; ++a) {
        Vec sum[width], *target = sum_[a] + first;
        for (int i = 0; i < width; ++i) sum[i] = target[i];
        for (int k = 0; k < count; ++k)
          add_design_row(sum, design_[k], a, spread_[k * f] + first, p);
        for (int i = 0; i < width; ++i) target[i] = sum[i];
      }
    });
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
        sum_[parameter][entry.multiplier] += scale * moments.slopes[entry.slot][factor];
      });
    }
  }

  const Structure& structure_;
  const int n_parameters_, n_features_;
  std::vector<Combination> combinations_;
  std::vector<Product> products_, gaussian_products_, moving_products_;
  std::vector<int> effects_;
  int n_x_ = 0, n_moving_ = 0, n_y_ = 0;
  Matrix sum_;  // Its lower triangle is the running sum.
  // The design holds each parameter's score as coefficients on the features, in compressed rows.
  Matrix design_;
  std::vector<Index> first_element_;
  std::vector<int> element_features_;
  std::vector<Term> terms_;
  Matrix spread_;                         // The features' covariance with the scores.
  int n_waiting_ = 0, most_waiting_ = 1;  // Batches whose design and spread are not yet in the sum.
  Matrix on_rows_, on_residuals_, on_factors_, on_coordinates_;
  Matrix root_columns_, first_, second_, left_, right_, joint_, middle_;
};

}  // namespace jointsurv::JOINTSURV_ISA
