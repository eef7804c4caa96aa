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

  // Restates the sums in the coordinates `rotation` y. Each function's are spread into a full
  // tensor, whose last index is turned and then made the first, once for each degree.
  void turn(const Matrix& rotation, int rank) {
    const Index n = rank + 1;
    if (places_.empty()) list_places(n);
    const Index size = static_cast<Index>(places_.size()), fibres = size / n;
    tensors_.shape(2, size);
    for (int f = 0; f < count; ++f) {
      Vec *from = tensors_[0], *to = tensors_[1];
      for (Index k = 0; k < size; ++k) from[k] = total[places_[k]][f];
      for (int pass = 0; pass < degree; ++pass, std::swap(from, to)) {
        for (Index i = 0; i < fibres; ++i) {
          transform(rotation, from + i * n + 1, rank);
          for (Index j = 0; j < n; ++j) to[j * fibres + i] = from[i * n + j];
        }
      }
      for (Index k = 0; k < size; ++k) total[places_[k]][f] = from[k];
    }
  }

  const int degree;
  int count = 0;
  std::vector<Step> steps;
  Matrix total;                 // Monomial by function.
  std::vector<Matrix> partial;  // A grid's unfinished sums: over 2 axes, over 3, and so on.

 private:
  void list_places(Index n) {
    Index size = 1;
    for (int k = 0; k < degree; ++k) size *= n;
    for (Index element = 0; element < size; ++element) {
      Monomial monomial{};
      for (Index k = 0, rest = element; k < degree; ++k, rest /= n) {
        monomial[k] = static_cast<int>(rest % n);
      }
      places_.push_back(place(monomial));
    }
  }

  std::vector<int> places_;  // Of the full tensor's elements.
  Matrix tensors_;
};

}  // namespace jointsurv::JOINTSURV_ISA
