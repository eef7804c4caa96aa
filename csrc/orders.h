// Each subject's own Gauss-Hermite rule on each principal axis, chosen from the tolerance.
#pragma once

#include "mode.h"

namespace jointsurv::JOINTSURV_ISA {

// The order that integrates exp(-y^2 / 2) times the non-quadratic part of exp(-e exp(a y)) to the
// tolerance, where a is `steepness` and `share`, at most 1, is the row's share e a^2 of the
// curvature. The term in (digits a)^2 is the known rate for a strip of analyticity of width
// pi / 2a. bench/orders.py fits the constants, as an envelope of exact orders for a from 0.03 to 4.
inline Vec order_needed(Vec steepness, Vec share, Vec tolerance) {
  const Vec digits = log(at_least(share / tolerance, Vec(1.0)));
  const Vec skew = share * steepness;
  return 0.329 + digits * (0.21 + 0.476 * sqrt(skew)) +
         digits * digits * (0.055 * skew + 0.052 * steepness * steepness);
}

// Nodes come in pairs +x, -x, and an odd one at the end is 0. Where a neighbour has a pair, a
// lane's centre is split into one. Lanes with fewer nodes are padded with zero weights.
struct Axis {
  int count = 0;
  Vec own_count = 0.0;  // Without padding.
  Matrix values;
  Mask two_point = Mask(false);

  const Vec* nodes() const { return values[0]; }
  const Vec* weights() const { return values[1]; }
};

class Orders {
 public:
  Orders(const Settings& settings, int rank, bool for_hessian)
      : settings_(settings),
        rank_(rank),
        for_hessian_(for_hessian),
        axis_tolerance_(settings.tolerance / (kMargin * std::max(rank, 1))),
        reach_(std::sqrt(2 * (2 - std::log(axis_tolerance_)))) {
    const HermiteRules& rules = settings.rules;
    Index most = 0;
    for (int k = 0; k < rules.count; ++k) {
      most = std::max(most, rules.offsets[k + 1] - rules.offsets[k]);
    }
    for (int j = 0; j < std::clamp(rank, 1, kMaxGridRank); ++j) axes[j].values.zero(2, 2 * most);
    too_large = Mask(rank > kMaxGridRank);
    axes[0].count = 1;  // A grid with no axes has one node.
    axes[0].values[1][0] = 1.0;
  }

  void choose(const Batch& batch, const Mode& mode) {
    if (rank_ == 0 || rank_ > kMaxGridRank) return;
    with_rank(rank_, [&](auto d) { find_orders(batch, mode, orders_, d); });
    has_long_tail_ = Mask(false);
    for (int j = 0; j < rank_; ++j) {
      floors_[j] = mode.prior[j];
      if (batch.structure.has_beta) cover_tails(batch, mode, j, orders_[j], floors_[j]);
      // A lane that has failed gets the smallest grid.
      const Mask sound = abs(mode.log_peak) < 1e308 && orders_[j] == orders_[j];
      orders_[j] = select(sound, at_most(orders_[j], Vec(1e6)), Vec(0.0));
    }
    lay_out(settings_.spheres.count > 0);
  }

  // Lanes whose beta rows may bend the integrand between the axes, where no walk goes: rows that
  // pull hard against each other, whose eta ranges widely, or that left an axis a long tail.
  Mask doubtful(const Batch& batch, const Mode& mode) const {
    Vec bend(0.0), widest(0.0);
    batch.for_channels([&](const Channel& channel, RowRange range) {
      for (int r = range.begin; r < range.end && channel.function == RowFunction::kBeta; ++r) {
        const Vec variance = dot(mode.rows[r] + 1, mode.rows[r] + 1, rank_);
        bend = fma(abs(mode.terms_at(channel, r, mode.rows[r][0]).slope), variance, bend);
        widest = at_least(widest, select(mode.weights[0][r] > 0.0, variance, Vec(0.0)));
      }
    });
    return Mask(rank_ > 1) && nodes > 0.0 &&
           (bend > kMostBend || widest > kWidest || has_long_tail_);
  }

  // Gives some lanes finer grids that reach further.
  void grow(Mask lanes) {
    for (int j = 0; j < rank_; ++j) {
      orders_[j] = select(lanes, 1.4 * orders_[j] + 2.0, orders_[j]);
      floors_[j] = select(lanes, floors_[j] / 1.4, floors_[j]);
    }
    lay_out(false);
  }

  // The mean number of nodes that a lane walks only for its neighbours' sake.
  double padding() const {
    if (rank_ > kMaxGridRank) return 0;
    double walked = 1;
    for (int j = 0; j < rank_; ++j) walked *= axes[j].count;
    return walked - sum_lanes(select(too_large, Vec(0.0), abs(nodes))) / kLanes;
  }

  // Close for grids that are alike.
  Vec shape() const {
    Vec key(0.0);
    for (int j = std::min(rank_, kMaxGridRank) - 1; j >= 0; --j) {
      key = 32.0 * key + axes[j].own_count;
    }
    return select(too_large, Vec(-1.0), key);
  }

  Axis axes[kMaxGridRank];
  Vec nodes = 1.0;               // Negative where the limits kept the grid from the tolerance.
  Mask too_large = Mask(false);  // Where spheres are to be used.

 private:
  // Covers the spread of the true error about order_needed, and terms that mix axes.
  static constexpr double kMargin = 4;
  // In tolerances: the third derivative up to which two nodes will do.
  static constexpr double kSkew = 5;
  // A grid that must lose more of its nodes than this factor is no better than spheres.
  static constexpr double kMostShrinkage = 8;

  // For beta rows. Nodes end at 35, and an extent past that asks for more than any rule has.
  static constexpr double kFurthest = 70, kDeepestValley = 12, kNodesForTails = 0.3;
  static constexpr double kMostBend = 0.8, kWidest = 0.3, kLongTail = 1.6;

  // Fills the axes, as near their orders as the limits allow.
  void lay_out(bool has_spheres) {
    const double highest = static_cast<double>(settings_.rules.orders[settings_.rules.count - 1]);
    Vec orders[kMaxGridRank];
    Mask capped(false);
    for (int j = 0; j < rank_; ++j) {
      orders[j] = orders_[j];
      capped = capped || orders[j] > highest;
    }
    for (int attempt = 0; attempt < 100; ++attempt) {
      nodes = 1.0;
      for (int j = 0; j < rank_; ++j) nodes *= fill(axes[j], orders[j], floors_[j]);
      if (attempt == 0 && has_spheres) too_large = nodes > kMostShrinkage * settings_.max_nodes;
      const Mask over = nodes > settings_.max_nodes && !too_large;
      if (!any(over)) break;
      capped = capped || over;
      for (int j = 0; j < rank_; ++j) orders[j] = select(over, 0.85 * orders[j], orders[j]);
    }
    nodes = select(capped, -nodes, nodes);
  }

  template <class Rank>
  void find_orders(const Batch& batch, const Mode& mode, Vec* orders, Rank d) const {
    std::fill_n(orders, d, Vec(0.0));
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const auto add = [&](Vec relative_steepness, auto reach_of) {
        Vec share[kMaxGridRank], steepest[kMaxGridRank];
        for (int j = 0; j < d; ++j) share[j] = steepest[j] = 0.0;
        for (int r = range.begin; r < range.end; ++r) {
          const Vec *loading = mode.rows[r] + 1, weight = mode.weights[0][r];
          const Vec reach = reach_of(r, dot(loading, loading, d));
          for (int j = 0; j < d; ++j) {
            const Vec square = select(weight > 0.0, loading[j] * loading[j], Vec(0.0));
            share[j] = fma(reach, square, share[j]);
            steepest[j] = at_least(steepest[j], square);
          }
        }
        for (int j = 0; j < d; ++j) {
          // The Hessian is a difference of terms 1 / prior times its own size.
          const Vec tolerance = axis_tolerance_ * (for_hessian_ ? mode.prior[j] : Vec(1.0));
          const Vec steepness = relative_steepness * sqrt(steepest[j]);
          const Vec part = at_most(share[j], Vec(1.0));
          // The integral feels skewness only through its square, but on two nodes the gradient
          // feels it directly.
          const Vec fewest =
              select(part * steepness > kSkew * settings_.tolerance, Vec(3.0), Vec(2.0));
          orders[j] =
              at_least(orders[j], at_least(order_needed(steepness, part, tolerance), fewest));
        }
      };
      if (channel.function == RowFunction::kBeta) {
        return add(Vec(BetaRow::kSteepness), [&](int r, Vec variance) {
          return mode.beta_rows[r].reach(mode.terms[r][1], variance);
        });
      }
      with_function(channel.function, [&](auto function) {
        Vec total(0.0);
        for (int r = range.begin; r < range.end; ++r) total += mode.weights[0][r];
        add(function.steepness(total), [&](int r, Vec variance) {
          return function.reach(mode.rows[r][0], mode.weights[0][r], mode.terms[r][1], variance);
        });
      });
    });
  }

  // How far the log integrand is below its peak, at y along axis j.
  static Vec fall(const Batch& batch, const Mode& mode, int j, double y) {
    Vec total = y * fma(0.5 * mode.prior[j], Vec(y), mode.pull[j]) - mode.row_total;
    batch.for_channels([&](const Channel& channel, RowRange range) {
      for (int r = range.begin; r < range.end && !channel.future; ++r) {
        total += mode.terms_at(channel, r, mode.rows[r][0] + y * mode.rows[r][j + 1]).value;
      }
    });
    return total;
  }

  // Beta rows can give the integrand a long tail, or a second peak, that nothing at the mode
  // foretells. So this walks out along the axis to the last place that matters, and adds the nodes
  // that it takes to get there: n of them reach about 2 sqrt(n).
  void cover_tails(const Batch& batch, const Mode& mode, int j, Vec& order, Vec& floor) {
    const double digits = -std::log(axis_tolerance_), normal = std::sqrt(2 * digits);
    Vec extent(normal);
    for (double side : {-1.0, 1.0}) {
      Vec before(0.0);
      Mask open(true);
      for (double inner = 0, y = normal; any(open) && inner < kFurthest; inner = y, y *= 1.25) {
        const Vec here = fall(batch, mode, j, side * y);
        const Vec share = select(here > digits, (digits - before) / (here - before), Vec(1.0));
        const Mask matters = open && (before < digits || here < digits);
        extent = select(matters, at_least(inner + (y - inner) * share, extent), extent);
        open = open && here < digits + kDeepestValley;
        before = here;
      }
    }
    has_long_tail_ = has_long_tail_ || extent > kLongTail * normal;
    order += kNodesForTails * (extent * extent - normal * normal);
    floor = at_most(floor, reach_ * reach_ / (1.5 * extent * extent));
  }

  // Gives each lane the first rule of at least its order, and returns its number of nodes. The
  // integrand falls at least as fast as `prior`, so nodes beyond its reach are left out.
  Vec fill(Axis& axis, Vec order, Vec prior) const {
    const HermiteRules& rules = settings_.rules;
    Vec *x = axis.values[0], *w = axis.values[1], own(0.0);
    int count = 0;
    axis.two_point = Mask(false);
    Mask waiting(true);
    for (int k = 0; any(waiting); ++k) {
      const bool last = k + 1 == rules.count, odd = rules.orders[k] % 2;
      Mask open = last ? waiting : waiting && order <= static_cast<double>(rules.orders[k]);
      waiting = waiting && !open;
      if (rules.orders[k] == 2) axis.two_point = open;
      const Index first = rules.offsets[k] + odd, pairs = rules.offsets[k + 1] - first;
      for (int p = 0; any(open); ++p) {
        const double node = p < pairs ? rules.nodes[first + p] : 0;
        const Mask within = p == 0 ? open : open && node * node * prior <= reach_ * reach_;
        const Mask pair = within && Mask(p < pairs), centre = open && !pair && Mask(odd);
        open = pair;
        if (!any(pair || centre)) break;
        if (2 * p == count) {
          x[count] = w[count] = 0.0;
          count += 2;
        }
        x[2 * p] = select(pair, Vec(node), x[2 * p]);
        if (p < pairs) w[2 * p] = select(pair, Vec(rules.weights[first + p]), w[2 * p]);
        if (odd) w[2 * p] = select(centre, Vec(rules.weights[first - 1] / 2), w[2 * p]);
        own += select(pair, Vec(2.0), select(centre, Vec(1.0), Vec(0.0)));
      }
    }
    for (int i = 0; i < count; i += 2) {
      x[i + 1] = -x[i];
      w[i + 1] = w[i];
    }
    if (!any(x[count - 2] != 0.0)) w[--count - 1] *= 2.0;
    axis.count = count;
    return axis.own_count = own;
  }

  const Settings& settings_;
  const int rank_;
  const bool for_hessian_;
  const double axis_tolerance_, reach_;
  Mask has_long_tail_ = Mask(false);
  Vec orders_[kMaxGridRank];
  Vec floors_[kMaxGridRank];  // Curvatures that the log integrand falls at least as fast as.
};

}  // namespace jointsurv::JOINTSURV_ISA
