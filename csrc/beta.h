// Minus the log of the beta density, as a row function. Its mean is mu = 1 / (1 + exp(-eta)).
//
// It is the one row function that is not convex: far from the measurement it flattens. It is also
// the one that a channel's scale does not simply multiply, for that is the log of its precision.
// A row's weight holds its measurement, as the odds y / (1 - y). Odds of 0 are padding.
#pragma once

#include "row_functions.h"

namespace jointsurv::JOINTSURV_ISA {

// log Gamma(x) is stirling - log(x product). The slopes are its first two by log x.
struct LogGamma {
  Vec stirling, product, slope, curvature;

  // Stirling's series at x + 8, where seven terms reach rounding. Recurrence leads back to x.
  explicit LogGamma(Vec x) : product(x + 1.0) {
    Vec first(1.0), half_second(0.0);  // The product's derivatives.
    for (double k = 2; k < 8; ++k) {
      const Vec factor = x + k;
      half_second = fma(half_second, factor, first);
      first = fma(first, factor, product);
      product *= factor;
    }
    const Vec z = x + 8.0, log_z = log(z), both = 1.0 / (z * product);
    const Vec inverse = both * product, u = inverse * inverse;
    Vec series[3] = {Vec(0.0), Vec(0.0), Vec(0.0)};
    constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                     5.0 / 66, -691.0 / 2730, 7.0 / 6};
    for (int k = 7; k > 0; --k) {
      series[0] = fma(series[0], u, Vec(kBernoulli[k - 1] / (2 * k * (2 * k - 1))));
      series[1] = fma(series[1], u, Vec(kBernoulli[k - 1] / (2 * k)));
      series[2] = fma(series[2], u, Vec(kBernoulli[k - 1]));
    }
    const Vec reciprocals = first * both * z;
    const Vec squares = reciprocals * reciprocals - 2.0 * half_second * both * z;
    const Vec digamma = log_z - 0.5 * inverse - u * series[1] - reciprocals;  // Of x + 1.
    const Vec trigamma = inverse + 0.5 * u + inverse * u * series[2] + squares;
    stirling = (z - 0.5) * log_z - z + kLogRootTwoPi + inverse * series[0];
    slope = x * digamma - 1.0;
    curvature = x * (digamma + x * trigamma);
  }
};

// With s the log of the precision: f's derivative by s, and then what its derivatives by (s, s)
// and by (s, eta) have beyond those of a row that exp(s) multiplies.
struct BetaTerms : RowTerms {
  Vec by_scale, scale_bend, cross_bend;
};

class BetaRow {
 public:
  // Relative to exp, as in row_functions.h.
  static constexpr double kSteepness = 1.6;

  // What a channel's rows share.
  struct Precision {
    explicit Precision(Vec scale)
        : value(bounded_exp(scale, 35)),
          gamma(value),
          constant(-gamma.stirling - log(value / gamma.product)) {}
    Vec value;
    LogGamma gamma;
    Vec constant;
  };

  BetaRow() = default;
  BetaRow(Vec odds, const Precision& precision)
      : present_(select(odds > 0.0, Vec(1.0), Vec(0.0))),
        precision_(precision.value),
        log_rest_(-log1p(odds)),
        log_y_(log(select(odds > 0.0, odds, Vec(1.0))) + log_rest_),
        constant_(precision.constant + log_y_ + log_rest_),
        slope_(precision.gamma.slope),
        bend_(precision.gamma.curvature - precision.gamma.slope) {
    // Each shape is about its share of the precision, or 1 / -log y if that is more.
    const auto shape = [&](Vec log_share) {
      return precision_ * bounded_exp(log_share) + 1.0 / (1.0 - log_share);
    };
    const Vec a = shape(log_y_), b = shape(log_rest_);
    best_ = log(a / b);
    information_ = present_ * (1.0 + a * b / (a + b));
  }

  BetaTerms terms(Vec eta) const {
    const Vec tail = bounded_exp(-abs(eta)), larger = 1.0 / (1.0 + tail), smaller = tail * larger;
    const Vec mean = select(eta > 0.0, larger, smaller), rest = select(eta > 0.0, smaller, larger);
    const Vec a = precision_ * mean, b = precision_ * rest;
    const LogGamma of_a(a), of_b(b);
    const Vec gammas = of_a.stirling + of_b.stirling + abs(eta) -
                       log(of_a.product * of_b.product * larger * larger);
    // By log a and by log b: the slopes, and what the curvatures have beyond them.
    const Vec by_a = of_a.slope - a * log_y_, by_b = of_b.slope - b * log_rest_;
    const Vec bend_a = of_a.curvature - of_a.slope, bend_b = of_b.curvature - of_b.slope;
    const Vec slope = rest * by_a - mean * by_b;
    const Vec curvature = rest * rest * bend_a + mean * mean * bend_b + (rest - mean) * slope;
    return {{present_ * (gammas + constant_ - a * log_y_ - b * log_rest_), present_ * slope,
             present_ * curvature},
            present_ * (by_a + by_b - slope_),
            present_ * (bend_a + bend_b - bend_),
            present_ * (rest * bend_a - mean * bend_b)};
  }

  // A parabola about the eta that suits the measurement best. It pulls from any distance, and
  // is steeper than the row.
  RowTerms guide(Vec eta, Vec weight) const {
    const Vec curvature = weight * present_ * (1.0 + precision_), slope = curvature * (eta - best_);
    return {0.5 * slope * (eta - best_), slope, curvature};
  }

  // Near the least that f can be.
  Vec least() const { return terms(best_).value; }
  // 1 for a measurement, and 0 for padding.
  Vec present() const { return present_; }

  // As in row_functions.h. The curvature at one point may vanish by chance.
  Vec reach(Vec curvature, Vec variance) const {
    return at_least(abs(curvature), information_) * bounded_exp(0.36 * variance, 100);
  }

 private:
  Vec present_, precision_, log_rest_, log_y_, constant_, slope_, bend_, best_, information_;
};

}  // namespace jointsurv::JOINTSURV_ISA
