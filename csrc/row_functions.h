// The convex functions f that a row can take away from the log integrand. A new one is a struct
// here, a case in with_function, and a name in RowFunction and the bindings.
#pragma once

#include "simd.h"

namespace jointsurv::JOINTSURV_ISA {

constexpr double kLogRootTwoPi = 0.9189385332046727;

// weight times f, f' and f''.
struct RowTerms {
  Vec value, slope, curvature;
};

// Each function also says how hard it is to integrate, relative to exp. `reach` is the curvature
// that a row meets as eta varies with the given variance; `steepness` scales its loadings,
// given the channel's total weight.

// Hazards and Poisson counts.
struct Exp {
  static Vec steepness(Vec) { return 1.0; }
  static RowTerms terms(Vec eta, Vec weight) {
    const Vec value = weight * bounded_exp(eta);
    return {value, value, value};
  }
  static Vec reach(Vec, Vec, Vec curvature, Vec variance) {
    return curvature * bounded_exp(0.36 * variance, 100);
  }
};

// log(1 + exp(eta)): binary, ordinal and negative binomial measurements.
struct Softplus {
  static Vec steepness(Vec) { return 0.85; }
  static RowTerms terms(Vec eta, Vec weight) {
    const Vec tail = bounded_exp(-abs(eta), 200);
    const Vec inverse = 1.0 / (1.0 + tail), larger = weight * inverse;
    return {weight * (at_least(eta, Vec(0.0)) + log1p(tail)),
            select(eta > 0.0, larger, larger * tail), larger * tail * inverse};
  }
  static Vec reach(Vec eta, Vec weight, Vec curvature, Vec variance) {
    return at_most(Exp::reach(eta, weight, curvature, variance), 0.25 * weight);
  }
};

// -log P(N(0, 1) > eta): measurements beyond a detection limit.
struct Probit {
  // Many rows make a wall, which stands further out in the normal tail, where that is steeper.
  static Vec steepness(Vec total) { return sqrt(1.0 + 1.6 * log(at_least(total, Vec(1.0)))); }
  static RowTerms terms(Vec eta, Vec weight) {
    constexpr double kFar = 30;
    const Vec near = at_most(eta, Vec(kFar));
    const Vec survival = 0.5 * erfc(near * 0.7071067811865476);
    Vec value = -log(survival);
    Vec hazard = bounded_exp(-0.5 * near * near - kLogRootTwoPi) / survival;
    if (any(eta > kFar)) {  // Mills' ratio, by its asymptotic series.
      const Vec far = at_least(eta, Vec(kFar)), u = 1.0 / (far * far);
      const Vec far_hazard = far / (1.0 - u * (1.0 - u * (3.0 - u * (15.0 - 105.0 * u))));
      value = select(eta > kFar, 0.5 * far * far + kLogRootTwoPi + log(far_hazard), value);
      hazard = select(eta > kFar, far_hazard, hazard);
    }
    return {weight * value, weight * hazard, weight * at_most(hazard * (hazard - eta), Vec(1.0))};
  }
  static Vec reach(Vec eta, Vec weight, Vec, Vec variance) {
    return weight * bounded_exp(-0.5 * eta * eta / (1.0 + variance));
  }
};

template <class Action>
inline void with_function(RowFunction function, Action&& action) {
  switch (function) {
    case RowFunction::kExp:
      return action(Exp{});
    case RowFunction::kSoftplus:
      return action(Softplus{});
    case RowFunction::kProbit:
      return action(Probit{});
    case RowFunction::kBeta:  // It is not convex, and has beta.h to itself.
      return;
  }
}

inline RowTerms any_row_terms(RowFunction function, Vec eta, Vec weight) {
  RowTerms terms{};
  with_function(function, [&](auto each) { terms = each.terms(eta, weight); });
  return terms;
}

inline RowTerms row_terms(RowFunction function, Vec eta, Vec weight) {
  if (function == RowFunction::kExp) return Exp::terms(eta, weight);  // Worth having inline.
  return any_row_terms(function, eta, weight);
}

}  // namespace jointsurv::JOINTSURV_ISA
