// The design D, which holds each parameter's score as coefficients on the features, and the
// running sum of D C D' over subjects, where C is the features' covariance.
//
// Most of a large model's parameters are covariates' coefficients, each with a single feature. They
// come last, in runs that share it, so that the bulk of the sum is a blocked matrix product.
#pragma once

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "matrix.h"

namespace jointsurv::JOINTSURV_ISA {

class Design {
 public:
  // One term of an element of D: the product of two numbers that each batch writes anew.
  struct Term {
    int parameter, feature;
    const Vec *x, *y;
  };

  Design(const std::vector<Term>& terms, int n_parameters, int n_features)
      : places(n_parameters), n_parameters_(n_parameters), n_features_(n_features) {
    std::vector<std::set<int>> used(n_parameters);
    for (const Term& term : terms) used[term.parameter].insert(term.feature);
    list_runs(used);
    for (const Term& term : terms) {
      const std::set<int>& own = used[term.parameter];
      const Index element = std::distance(own.begin(), own.find(term.feature));
      products_.push_back({first_element_[places[term.parameter]] + element, term.x, term.y});
    }
    // With many covariates, reading and writing the sum would cost more than the arithmetic.
    const Index size = first_element_.back();
    most_waiting_ = n_parameters > 64 && size < 8 * n_parameters ? 16 : 1;
    elements_.zero(most_waiting_, size);
    spread_.zero(Index{most_waiting_} * n_features, n_parameters);
  }

  // Adds weight D C D' to the lower triangle of `sum`, now or when settle() is next called.
  void add(Matrix& sum, Vec weight, const Matrix& covariance) {
    Vec* elements = elements_[n_waiting_];
    std::fill_n(elements, first_element_.back(), Vec(0.0));
    for (const Product& term : products_) {
      elements[term.element] = fma(*term.x, *term.y, elements[term.element]);
    }
    spread(elements, weight, covariance);
    if (++n_waiting_ == most_waiting_) settle(sum);
  }

  void settle(Matrix& sum) {
    const int count = std::exchange(n_waiting_, 0);
    if (count == 0) return;
    for (const Run& run : runs_) {
      in_chunks<kHeight>(run.end - run.begin, [&](int first, auto height) {
        const int row = run.begin + first;
        in_chunks<kWidth>(row + height, [&](int column, auto width) {
          add_tile<height, width>(sum, row, column, count);
        });
      });
    }
  }

  std::vector<int> places;  // By parameter: its row and column in the sum.

 private:
  // A tile that fills the registers.
  static constexpr int kHeight = kLanes >= 8 ? 4 : 3, kWidth = kLanes >= 8 ? 6 : 4;

  struct Product {
    Index element;
    const Vec *x, *y;
  };
  // Places whose parameters have the same features.
  struct Run {
    int begin, end;
  };

  void list_runs(const std::vector<std::set<int>>& used) {
    std::vector<int> order(n_parameters_);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
      return used[a].size() == used[b].size() ? used[a] < used[b] : used[a].size() > used[b].size();
    });
    first_element_.push_back(0);
    for (int place = 0; place < n_parameters_; ++place) {
      const std::set<int>& own = used[order[place]];
      places[order[place]] = place;
      features_.insert(features_.end(), own.begin(), own.end());
      first_element_.push_back(static_cast<Index>(features_.size()));
      if (own.size() > 1) n_several_ = place + 1;
      if (own.empty()) continue;
      if (place == 0 || own != used[order[place - 1]]) runs_.push_back({place, place});
      ++runs_.back().end;
    }
  }

  // Writes weight C D', as far as the lower triangle needs it.
  void spread(const Vec* elements, Vec weight, const Matrix& covariance) {
    const Index p = n_parameters_;
    Vec* spread = spread_[Index{n_waiting_} * n_features_];
    in_chunks<kChunk>(n_features_, [&](int first, auto width) {
      for (int a = 0; a < n_several_; ++a) {
        Vec sum[width];
        for (int i = 0; i < width; ++i) sum[i] = 0.0;
        for (Index k = first_element_[a]; k < first_element_[a + 1]; ++k) {
          const Vec* row = covariance[features_[k]] + first;
          for (int i = 0; i < width; ++i) sum[i] = fma(elements[k], row[i], sum[i]);
        }
        for (int i = 0; i < width; ++i) spread[(first + i) * p + a] = weight * sum[i];
      }
    });
    for (auto run = runs_.begin(); run != runs_.end(); ++run) {
      if (run->begin < n_several_) continue;
      const Index first = first_element_[run->begin];
      for (auto later = run; later != runs_.end(); ++later) {
        const int feature = features_[first_element_[later->begin]];
        const Vec scale = weight * covariance[features_[first]][feature];
        Vec* target = spread + feature * p + run->begin;
        for (int a = 0; a < run->end - run->begin; ++a) target[a] = scale * elements[first + a];
      }
    }
  }

  // Rows of one run by some columns, over `count` waiting batches.
  template <int kRows, int kColumns>
  void add_tile(Matrix& target, int row, int column, int count) const {
    const Index first = first_element_[row], size = first_element_[row + 1] - first;
    const Index n_elements = first_element_.back(), n_spread = Index{n_features_} * n_parameters_;
    Vec sum[kRows][kColumns];
    for (int m = 0; m < kRows; ++m) {
      for (int n = 0; n < kColumns; ++n) sum[m][n] = target[row + m][column + n];
    }
    for (Index k = first; k < first + size; ++k) {
      const Vec *left = elements_[0] + k, *right = spread_[features_[k]] + column;
      for (int batch = 0; batch < count; ++batch, left += n_elements, right += n_spread) {
        for (int m = 0; m < kRows; ++m) {
          for (int n = 0; n < kColumns; ++n) sum[m][n] = fma(left[m * size], right[n], sum[m][n]);
        }
      }
    }
    for (int m = 0; m < kRows; ++m) {
      for (int n = 0; n < kColumns; ++n) target[row + m][column + n] = sum[m][n];
    }
  }

  const int n_parameters_, n_features_;
  int n_several_ = 0;  // The places whose parameters have several features.
  std::vector<Run> runs_;
  std::vector<Product> products_;
  // D is in compressed rows, by place.
  std::vector<Index> first_element_;
  std::vector<int> features_;
  Matrix elements_, spread_;  // For each waiting batch: D's elements, and weight C D'.
  int n_waiting_ = 0, most_waiting_ = 1;
};

}  // namespace jointsurv::JOINTSURV_ISA
