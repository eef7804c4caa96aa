// Each subject's own Gauss-Hermite rule on each principal axis, chosen from the tolerance. Where
// none is fine enough or reaches far enough, the nodes are evenly spaced.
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
  int count = 0, room = 0;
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
        reach_(std::sqrt(2 * (2 - std::log(axis_tolerance_)))),
        most_pairs_(std::floor(350 + 1.5 * std::sqrt(std::min(settings.max_nodes, 1e7)))) {
    const HermiteRules& rules = settings.rules;
    Index most = 0;
    for (int k = 0; k < rules.count; ++k) {
      most = std::max(most, rules.offsets[k + 1] - rules.offsets[k]);
    }
    for (int j = 0; j < std::clamp(rank, 1, kMaxGridRank); ++j) {
      axes[j].room = static_cast<int>(2 * most);
      axes[j].values.zero(2, axes[j].room);
    }
    too_large = Mask(rank > kMaxGridRank);
    axes[0].count = 1;  // A grid with no axes has one node.
    axes[0].values[1][0] = 1.0;
  }

  void choose(const Batch& batch, const Mode& mode) {
    if (rank_ == 0 || rank_ > kMaxGridRank) return;
    with_rank(rank_, [&](auto d) { find_orders(batch, mode, orders_, d); });
    std::copy_n(mode.prior, rank_, floors_);
    if (batch.structure.has_beta && !is_fixed()) cover_tails(batch, mode);
    for (int j = 0; j < rank_; ++j) {
      // A lane that has failed gets the smallest grid.
      const Mask sound = abs(mode.log_peak) < 1e308 && orders_[j] == orders_[j];
      is_wide_ = is_wide_ && sound;
      orders_[j] = select(sound, at_most(orders_[j], Vec(1e6)), Vec(0.0));
    }
    lay_out(settings_.spheres.count > 0);
  }

  // Lanes whose orders may be too low, since the integrand changes shape away from the mode.
  Mask doubtful(const Batch& batch, const Mode& mode) const {
    if (rank_ == 0 || is_fixed()) return Mask(false);
    const Mask bent = batch.structure.has_beta && rank_ > 1 ? is_bent(batch, mode) : Mask(false);
    return nodes > 0.0 &&
           (bent || is_wide_ || is_walled(batch, mode, RowFunction::kProbit, kProbitWall));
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

  // For beta rows. Gauss-Hermite nodes end near 33, and a wider extent needs even ones.
  static constexpr double kFurthest = 70, kDeepestValley = 12, kNodesForTails = 0.3;
  static constexpr double kMostBend = 0.8, kWidest = 0.3, kLongTail = 1.6;
  static constexpr double kWide = 30, kLowestWideOrder = 16, kWidePeak = 4;
  // Under a limit as low as a search's, a rough rule for one peak beats a wild one for all.
  static constexpr double kSearchNodes = 1 << 19, kLowestSearchOrder = 4;
  static constexpr double kProbitWall = 9, kBetaWall = 4;  // Variances of eta.
  static constexpr double kPi = 3.141592653589793;

  // Whether the caller has set the order.
  bool is_fixed() const { return settings_.rules.count == 1; }
  double highest() const {
    return static_cast<double>(settings_.rules.orders[settings_.rules.count - 1]);
  }

  // Lanes whose beta rows may bend the integrand between the axes, where no walk goes: rows that
  // pull hard against each other, whose eta ranges widely, that left an axis a long tail, or that
  // are walls.
  Mask is_bent(const Batch& batch, const Mode& mode) const {
    Vec bend(0.0), widest(0.0);
    batch.for_rows(RowFunction::kBeta, [&](int r) {
      const Vec variance = dot(mode.rows[r] + 1, mode.rows[r] + 1, rank_);
      bend = fma(abs(mode.beta_rows[r].terms(mode.rows[r][0]).slope), variance, bend);
      widest = at_least(widest, select(mode.weights[0][r] > 0.0, variance, Vec(0.0)));
    });
    return bend > kMostBend || widest > kWidest || has_long_tail_ ||
           is_walled(batch, mode, RowFunction::kBeta, kBetaWall);
  }

  // Lanes in which a row's eta has a variance above the bound, before any row is seen. Rows then
  // stand as walls: the mode is narrow, but along a wall or away from it the tail is the prior's.
  Mask is_walled(const Batch& batch, const Mode& mode, RowFunction function, double bound) const {
    Mask walled(false);
    batch.for_rows(function, [&](int r) {
      const Vec* loading = mode.rows[r] + 1;
      Vec variance(0.0);
      for (int j = 0; j < rank_; ++j) variance += loading[j] * loading[j] / mode.prior[j];
      walled = walled || (mode.weights[0][r] > 0.0 && variance > bound);
    });
    return walled;
  }

  // Fills the axes, as near their orders as the limits allow.
  void lay_out(bool has_spheres) {
    Vec orders[kMaxGridRank];
    std::copy_n(orders_, rank_, orders);
    Mask capped(false), wide = is_wide_;
    for (int attempt = 0; attempt < 200; ++attempt) {
      nodes = 1.0;
      for (int j = 0; j < rank_; ++j) {
        const Mask beyond = orders[j] > highest(), even = wide || (beyond && Mask(!is_fixed()));
        Axis& axis = axes[j];
        axis.count = 0;
        axis.own_count = 0.0;
        if (any(even)) capped = fill_evenly(axis, even, orders[j], floors_[j]) || capped;
        capped = capped || (beyond && !even);
        nodes *= fill(axis, !even, orders[j], floors_[j]);
      }
      if (attempt == 0 && has_spheres) too_large = nodes > kMostShrinkage * settings_.max_nodes;
      const Mask over = nodes > settings_.max_nodes && !too_large;
      if (!any(over)) break;
      capped = capped || over;
      Mask wild(false);
      for (int j = 0; j < rank_; ++j) {
        orders[j] = select(over, 0.85 * orders[j], orders[j]);
        wild = wild || orders[j] < kLowestSearchOrder;
      }
      wild = wild && wide && over && Mask(settings_.max_nodes < kSearchNodes);
      for (int j = 0; j < rank_; ++j) orders[j] = select(wild, orders_[j], orders[j]);
      wide = wide && !wild;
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
  // foretells. This adds the nodes that it takes to get there: n of them reach about 2 sqrt(n).
  void cover_tails(const Batch& batch, const Mode& mode) {
    const double digits = -std::log(axis_tolerance_), normal = std::sqrt(2 * digits);
    Vec extents[kMaxGridRank];
    for (int j = 0; j < rank_; ++j) extents[j] = walk(batch, mode, j, digits);
    is_wide_ = mode.cover_peaks(digits + kWidePeak, extents);
    has_long_tail_ = mode.strained;
    for (int j = 0; j < rank_; ++j) {
      is_wide_ = is_wide_ || extents[j] > kWide;
      has_long_tail_ = has_long_tail_ || extents[j] > kLongTail * normal;
    }
    for (int j = 0; j < rank_; ++j) {
      const Vec square = extents[j] * extents[j], floor = reach_ * reach_ / (1.5 * square);
      orders_[j] = select(is_wide_, at_least(orders_[j], Vec(kLowestWideOrder)),
                          orders_[j] + kNodesForTails * (square - normal * normal));
      floors_[j] = select(is_wide_, floor, at_most(floors_[j], floor));
    }
  }

  // The distance along axis j to the last place that matters.
  static Vec walk(const Batch& batch, const Mode& mode, int j, double digits) {
    const double normal = std::sqrt(2 * digits);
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
    return extent;
  }

  // The midpoint rule, spaced as the middle of a Gauss-Hermite rule of that order would be.
  // Returns the lanes that have too few nodes for it.
  Mask fill_evenly(Axis& axis, Mask lanes, Vec order, Vec prior) const {
    const Vec extent = reach_ / sqrt(prior), wanted = kPi / sqrt(order);
    const Vec step = at_least(wanted, at_most(extent / most_pairs_, Vec(kPi / sqrt(highest()))));
    if (axis.room < 2 * most_pairs_) {
      axis.room = static_cast<int>(2 * most_pairs_);
      axis.values.zero(2, axis.room);
    }
    Mask open = lanes;
    for (double p = 0; p < most_pairs_ && any(open); ++p, axis.count += 2) {
      axis.values[0][axis.count] = select(open, (p + 0.5) * step, Vec(0.0));
      axis.values[1][axis.count] = select(open, step / std::sqrt(2 * kPi), Vec(0.0));
      axis.own_count += select(open, Vec(2.0), Vec(0.0));
      open = open && (p + 1) * step < extent;
    }
    return lanes && extent > most_pairs_ * wanted;
  }

  // Gives each waiting lane the first rule of at least its order, and returns all lanes' numbers
  // of nodes. The integrand falls at least as fast as `prior`, so nodes beyond its reach are left
  // out.
  Vec fill(Axis& axis, Mask waiting, Vec order, Vec prior) const {
    const HermiteRules& rules = settings_.rules;
    Vec *x = axis.values[0], *w = axis.values[1], own = axis.own_count;
    int count = axis.count;
    axis.two_point = Mask(false);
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
  const double most_pairs_;  // On an even axis. It follows max_nodes, so that a lower limit shows.
  Mask has_long_tail_ = Mask(false);
  Mask is_wide_ = Mask(false);  // Where even nodes must reach a far tail or another peak.
  Vec orders_[kMaxGridRank];
  Vec floors_[kMaxGridRank];  // Curvatures that the log integrand falls at least as fast as.
};

}  // namespace jointsurv::JOINTSURV_ISA
