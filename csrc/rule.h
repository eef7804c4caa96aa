// Each subject's own Gauss-Hermite rule on each principal axis, chosen from the tolerance.
#pragma once

#include "mode.h"

namespace jointsurv::JOINTSURV_ISA {

// The order that integrates exp(-y^2 / 2) times the non-quadratic part of exp(-e exp(a y)) to the
// tolerance, where a is `steepness` and `share`, at most 1, is the row's share e a^2 of the
// curvature. The term in (digits a)^2 is the known rate for a strip of analyticity of width
// pi / 2a. The constants are an upper envelope fitted to exact orders for a from 0.03 to 4.
inline Vec order_needed(Vec steepness, Vec share, Vec tolerance) {
  const Vec digits = log(at_least(share / tolerance, Vec(1.0)));
  const Vec root = sqrt(sqrt(share)), width = digits * steepness;
  return 0.92 + digits * (0.115 + 0.692 * root * sqrt(steepness)) +
         width * width * (0.027 + 0.053 * root);
}

// Node 0 is the centre, if any lane has one; the rest come in pairs +x, -x. Lanes with fewer nodes
// than their neighbours are padded with zero weights.
struct Axis {
  int count = 0, first_pair = 0;
  Matrix values;
  Mask two_point = Mask(false);

  const Vec* nodes() const { return values[0]; }
  const Vec* weights() const { return values[1]; }
};

class Rule {
 public:
  Rule(const Settings& settings, int rank, bool for_hessian)
      : settings_(settings),
        rank_(rank),
        for_hessian_(for_hessian),
        axis_tolerance_(settings.tolerance / (kMargin * std::max(rank, 1))),
        reach_(std::sqrt(2 * (2 - std::log(axis_tolerance_)))) {}

  void choose(const Batch& batch, const Mode& mode) {
    Vec orders[kMaxRank];
    find_orders(batch, mode, orders);
    Choice choices[kMaxRank][kLanes];
    for (int l = 0; l < kLanes; ++l) {
      // A lane that has failed gets the smallest grid.
      double shrink = std::isfinite(lane(mode.log_peak, l)) ? 1 : 0, total = 1;
      bool capped = false;
      for (int attempt = 0; attempt < 100; ++attempt, shrink *= 0.85, capped = true) {
        total = 1;
        for (int j = 0; j < rank_; ++j) {
          const double order = std::min(lane(orders[j], l), 1e6) * shrink;
          choices[j][l] = pick(order, lane(mode.prior[j], l));
          capped = capped || choices[j][l].order < order;
          total *= choices[j][l].order % 2 + 2 * choices[j][l].pairs;
        }
        if (total <= settings_.max_nodes) break;
      }
      nodes[l] = capped ? -total : total;
    }
    for (int j = 0; j < rank_; ++j) fill(axes[j], choices[j]);
    if (rank_ == 0) {  // A grid with no axes has one node.
      axes[0].count = axes[0].first_pair = 1;
      axes[0].values.zero(2, 1);
      axes[0].values[1][0] = 1.0;
    }
  }

  Axis axes[kMaxRank];
  double nodes[kLanes] = {};  // Negative where the limits kept the grid from the tolerance.

 private:
  // Covers the spread of the true error about order_needed, and terms that mix axes.
  static constexpr double kMargin = 4;
  // In tolerances: the third derivative up to which two nodes will do.
  static constexpr double kSkew = 5;

  struct Choice {
    Index order, first;
    int pairs;
  };

  void find_orders(const Batch& batch, const Mode& mode, Vec* orders) const {
    const int d = rank_;
    std::fill_n(orders, d, Vec(0.0));
    batch.for_channels([&](const Channel& channel, RowRange range) {
      with_function(channel.function, [&](auto function) {
        Vec share[kMaxRank], steepest[kMaxRank];
        for (int j = 0; j < d; ++j) share[j] = steepest[j] = 0.0;
        for (int r = range.begin; r < range.end; ++r) {
          const Vec *loading = mode.rows[r] + 1, weight = mode.weights[0][r];
          const Vec reach =
              function.reach(mode.rows[r][0], weight, mode.terms[r][1], dot(loading, loading, d));
          for (int j = 0; j < d; ++j) {
            const Vec square = select(weight > 0.0, loading[j] * loading[j], Vec(0.0));
            share[j] = fma(reach, square, share[j]);
            steepest[j] = at_least(steepest[j], square);
          }
        }
        for (int j = 0; j < d; ++j) {
          // The Hessian is a difference of terms 1 / prior times its own size.
          const Vec tolerance = axis_tolerance_ * (for_hessian_ ? mode.prior[j] : Vec(1.0));
          const Vec steepness = function.kSteepness * sqrt(steepest[j]);
          const Vec part = at_most(share[j], Vec(1.0));
          // The integral feels skewness only through its square, but on two nodes the gradient
          // feels it directly.
          const Vec fewest =
              select(part * steepness > kSkew * settings_.tolerance, Vec(3.0), Vec(2.0));
          orders[j] =
              at_least(orders[j], at_least(order_needed(steepness, part, tolerance), fewest));
        }
      });
    });
  }

  // The integrand falls at least as fast as the prior, so nodes beyond its reach are left out.
  Choice pick(double order, double prior) const {
    const HermiteRules& rules = settings_.rules;
    int k = 0;
    while (k + 1 < rules.count && rules.orders[k] < order) ++k;
    const Index first = rules.offsets[k] + rules.orders[k] % 2;
    Index end = rules.offsets[k + 1];
    while (end > first + 1 &&
           rules.nodes[end - 1] * rules.nodes[end - 1] * prior > reach_ * reach_) {
      --end;
    }
    return {rules.orders[k], first, static_cast<int>(end - first)};
  }

  void fill(Axis& axis, const Choice* choices) const {
    const HermiteRules& rules = settings_.rules;
    int pairs = 0;
    axis.first_pair = 0;
    Vec order(0.0);
    for (int l = 0; l < kLanes; ++l) {
      pairs = std::max(pairs, choices[l].pairs);
      axis.first_pair |= static_cast<int>(choices[l].order % 2);
      set_lane(order, l, static_cast<double>(choices[l].order));
    }
    axis.two_point = order == 2.0;
    axis.count = axis.first_pair + 2 * pairs;
    axis.values.zero(2, axis.count);
    Vec *x = axis.values[0], *w = axis.values[1];
    for (int l = 0; l < kLanes; ++l) {
      const Choice choice = choices[l];
      if (choice.order % 2) set_lane(w[0], l, rules.weights[choice.first - 1]);
      for (int k = 0; k < choice.pairs; ++k) {
        set_lane(x[axis.first_pair + 2 * k], l, rules.nodes[choice.first + k]);
        set_lane(w[axis.first_pair + 2 * k], l, rules.weights[choice.first + k]);
      }
    }
    for (int i = axis.first_pair; i < axis.count; i += 2) {
      x[i + 1] = -x[i];
      w[i + 1] = w[i];
    }
  }

  const Settings& settings_;
  const int rank_;
  const bool for_hessian_;
  const double axis_tolerance_, reach_;
};

}  // namespace jointsurv::JOINTSURV_ISA
