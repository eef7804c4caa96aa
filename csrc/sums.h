// Sums over a rule's nodes of some functions, each times every monomial in y up to a degree.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "matrix.h"

namespace jointsurv::JOINTSURV_ISA {

constexpr int kMaxDegree = 4;

// A product of elements of (1, y), given by their places. So {} is 1, and {2, 2, 1} is y_2^2 y_1.
using Monomial = std::array<int, kMaxDegree>;

constexpr int binomial(int n, int k) { return k == 0 ? 1 : binomial(n - 1, k - 1) * n / k; }

class Sums {
 public:
  // A monomial is an earlier one, `rest`, times a power of the last axis that it involves.
  struct Step {
    int rest, axis, power;
  };

  // Monomials in the first axes come before any that involves a later one.
  Sums(int rank, int most, Index functions = 0) : degree(rank > 0 ? most : 0) {
    std::vector<int> degrees{0};
    steps.push_back({0, 0, 0});
    for (int axis = 0; axis < std::max(rank, 2); ++axis) {
      const int earlier = static_cast<int>(steps.size());
      for (int power = 1; power <= degree; ++power) {
        for (int rest = 0; rest < earlier; ++rest) {
          if (degrees[rest] + power > degree) continue;
          steps.push_back({rest, axis, power});
          degrees.push_back(degrees[rest] + power);
        }
      }
    }
    start(functions);
  }

  void start(Index functions) {
    count = static_cast<int>(functions);
    total.zero(static_cast<Index>(steps.size()), count);
  }

  int place(Monomial monomial) const {
    std::sort(monomial.begin(), monomial.end(), std::greater<>());
    int sum = 0;
    for (int k = 0; k < degree; ++k) sum += binomial(monomial[k] + degree - 1 - k, degree - k);
    return sum;
  }

  // The number of monomials in so many axes.
  int size(int axes) const { return binomial(axes + degree, degree); }

  // Restates sums of degree up to 2 in the coordinates `rotation` y.
  void turn(const Matrix& rotation, int rank) {
    if (degree == 0) return;
    const int n = rank + 1;
    places_.clear();
    for (int j = 0; j < (degree == 1 ? 1 : n); ++j) {
      for (int k = 0; k < n; ++k) places_.push_back(place({j, k}));
    }
    const int rows = static_cast<int>(places_.size()) / n;
    turned_.shape(rows, n);
    for (int f = 0; f < count; ++f) {
      for (int k = 0; k < rows * n; ++k) turned_[0][k] = total[places_[k]][f];
      for (int j = 0; j < rows; ++j) transform(rotation, turned_[j] + 1, rank);
      for (int j = 0; j < rows; ++j) {
        for (int k = 0; k < j; ++k) std::swap(turned_[j][k], turned_[k][j]);
      }
      for (int j = 0; j < rows && degree == 2; ++j) transform(rotation, turned_[j] + 1, rank);
      for (int k = 0; k < rows * n; ++k) total[places_[k]][f] = turned_[0][k];
    }
  }

  const int degree;
  int count = 0;
  std::vector<Step> steps;
  Matrix total;                 // Monomial by function.
  std::vector<Matrix> partial;  // A grid's unfinished sums: over 2 axes, over 3, and so on.

 private:
  std::vector<int> places_;
  Matrix turned_;
};

}  // namespace jointsurv::JOINTSURV_ISA
