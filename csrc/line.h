// The integrand at a run of nodes. Either rule is walked one such line at a time.
//
// exp(eta) factorises over the axes, so an exp or softplus row needs no exp at a node. The rule
// hands over each row's `base`, which the line's nodes share, and a `table` of what each node adds.
#pragma once

#include "mode.h"

namespace jointsurv::JOINTSURV_ISA {

// Up to its rows, the log integrand at node i is height - fall[i]. The node weighs
// weight * weights[i].
struct LineNodes {
  int length;
  const Vec *base, *table;  // By row; and row by node.
  Vec height, weight;
  const Vec *fall, *weights;
};

// A row's table at two opposite nodes, which add `step` to its eta and take it away.
inline std::pair<Vec, Vec> opposites(bool multiplies, Vec step, double bound) {
  return multiplies ? bounded_exps(step, bound) : std::pair<Vec, Vec>(step, -step);
}

class Line {
 public:
  // At node i, row r's weighted f, f' and f'' are scale[r] times element r * length + i of these.
  // `value` is read only as the derivative by a scale, and for a beta row it holds that.
  struct Rows {
    const Vec *scale, *value, *slope, *curvature;
  };

  explicit Line(bool needs_curvature) : needs_curvature_(needs_curvature) {}

  void start(const Batch& batch, const Mode& mode, int longest) {
    centre_.shape(1, batch.n_rows);
    mass_.shape(2, longest);
    const int most = std::max({longest, batch.n_rows, batch.structure.n_row_slots});
    if (static_cast<int>(ones_.size()) < most) ones_.resize(most, Vec(1.0));
    terms_.shape(batch.structure.has_beta ? 5 : 3, Index{batch.n_rows} * longest);
    forms_.clear();
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const Form form = forms_.emplace_back(form_of(channel, range, mode));
      Vec* centre = centre_[0];
      for (int r = range.begin; r < range.end; ++r) {
        const Vec eta = mode.rows[r][0];
        if (form == Form::kExp) {
          centre[r] = at_most(mode.terms[r][0], Vec(1e50));
        } else if (form == Form::kAdded) {
          centre[r] = eta;
        } else {
          centre[r] = select(mode.weights[0][r] > 0.0, bounded_exp(eta, 200), Vec(0.0));
        }
      }
    });
  }

  // Whether the channel's base and table are factors of exp(eta), and not terms of eta.
  bool multiplies(const Channel& channel) const { return forms_[channel.index] != Form::kAdded; }
  // Each row's base at y = 0.
  const Vec* centre() const { return centre_[0]; }
  const Vec* ones() const { return ones_.data(); }
  // Each node's part of the integral, relative to exp(log_peak).
  const Vec* mass() const { return mass_[0]; }

  Rows rows(const Channel& channel, int first) const {
    const Index offset = Index{first} * length;
    if (channel.function == RowFunction::kExp) {
      return {base_ + first, table_ + offset, table_ + offset, table_ + offset};
    }
    return {ones(), terms_[0] + offset, terms_[1] + offset, terms_[2] + offset};
  }

  // For beta rows, laid out in the same way: the scale's bend if k is 0, and the cross bend if 1.
  const Vec* bends(int k, int first) const { return terms_[3 + k] + Index{first} * length; }

  void weigh(const Batch& batch, const Mode& mode, const LineNodes& nodes) {
    const int n = length = nodes.length;
    base_ = nodes.base;
    table_ = nodes.table;
    Vec *cost = mass_[0], *chance = mass_[1];
    for (int i = 0; i < n; ++i) {
      cost[i] = nodes.fall[i];
      chance[i] = 1.0;
    }
    unlogged_ = 0;
    batch.for_channels([&](const Channel& channel, RowRange range) {
      if (channel.future) return;
      switch (forms_[channel.index]) {
        case Form::kExp:
          return add_combination(cost, base_ + range.begin, table_ + Index{range.begin} * n,
                                 range.size(), n);
        case Form::kUnitSoftplus:
          return add_chances(range);
        case Form::kSoftplus:
          return add_odds(mode, range);
        case Form::kAdded:
          if (channel.function == RowFunction::kBeta) return add_betas(mode, range);
          return add_plainly(channel, mode, range);
      }
    });
    // An exact zero, far out, keeps an enormous hazard from counting in any moment.
    const Vec height = nodes.height, weight = nodes.weight;
    const Vec* weights = nodes.weights;
    for (int i = 0; i < n; ++i) {
      const Vec exponent = height - cost[i];
      const Vec mass = weight * weights[i] * chance[i] * bounded_exp(exponent);
      cost[i] = select(exponent < -100.0, Vec(0.0), mass);
    }
  }

  int length = 0;

 private:
  enum class Form { kAdded, kExp, kSoftplus, kUnitSoftplus };
  // Odds are held under this, so that a product of kOddsAtOnce of them is in range.
  static constexpr double kLargestOdds = 1e33;
  static constexpr int kOddsAtOnce = 8;

  static Form form_of(const Channel& channel, RowRange range, const Mode& mode) {
    if (channel.function == RowFunction::kExp) return Form::kExp;
    if (channel.function != RowFunction::kSoftplus) return Form::kAdded;
    bool unit = !channel.scaled;
    for (int r = range.begin; r < range.end; ++r) {
      if (any(mode.rows[r][0] > 25.0)) return Form::kAdded;
      unit = unit && !any(mode.weights[0][r] != 0.0 && mode.weights[0][r] != 1.0);
    }
    return unit ? Form::kUnitSoftplus : Form::kSoftplus;
  }

  void add_plainly(const Channel& channel, const Mode& mode, RowRange range) {
    const int n = length;
    Vec *cost = mass_[0], *value = terms_[0], *slope = terms_[1], *curvature = terms_[2];
    with_function(channel.function, [&](auto function) {
      for (Index r = range.begin; r < range.end; ++r) {
        for (Index i = 0, k = r * n; i < n; ++i, ++k) {
          const RowTerms row = function.terms(base_[r] + table_[k], mode.weights[0][r]);
          cost[i] += value[k] = row.value;
          slope[k] = row.slope;
          curvature[k] = row.curvature;
        }
      }
    });
  }

  void add_betas(const Mode& mode, RowRange range) {
    const int n = length;
    for (Index r = range.begin; r < range.end; ++r) {
      for (Index i = 0, k = r * n; i < n; ++i, ++k) {
        const BetaTerms row = mode.beta_rows[r].terms(base_[r] + table_[k]);
        mass_[0][i] += row.value;
        terms_[0][k] = row.by_scale;
        terms_[1][k] = row.slope;
        terms_[2][k] = row.curvature;
        terms_[3][k] = row.scale_bend;
        terms_[4][k] = row.cross_bend;
      }
    }
  }

  void add_odds(const Mode& mode, RowRange range) {
    const int n = length;
    const Vec* table = table_;
    Vec *cost = mass_[0], *value = terms_[0], *slope = terms_[1], *curvature = terms_[2];
    for (Index r = range.begin; r < range.end; ++r) {
      const Vec base = base_[r], weight = mode.weights[0][r];
      for (Index i = 0, k = r * n; i < n; ++i, ++k) {
        const Vec odds = at_most(base * table[k], Vec(kLargestOdds)), inverse = 1.0 / (1.0 + odds);
        cost[i] += value[k] = weight * log1p(odds);
        slope[k] = weight * odds * inverse;
        curvature[k] = slope[k] * inverse;
      }
    }
  }

  // With a weight of 1, a row multiplies the integrand by 1 / (1 + odds). Such a product needs a
  // logarithm only before it could underflow, and the rows' own values are not kept.
  void add_chances(RowRange range) {
    const int n = length;
    const bool needs_curvature = needs_curvature_;
    const Vec* table = table_;
    Vec *cost = mass_[0], *chance = mass_[1], *slope = terms_[1], *curvature = terms_[2];
    for (Index r = range.begin; r < range.end; ++r, ++unlogged_) {
      if (unlogged_ == kOddsAtOnce) {
        for (int i = 0; i < n; ++i) {
          cost[i] -= log(chance[i]);
          chance[i] = 1.0;
        }
        unlogged_ = 0;
      }
      const Vec base = base_[r];
      for (Index i = 0, k = r * n; i < n; ++i, ++k) {
        const Vec odds = at_most(base * table[k], Vec(kLargestOdds)), inverse = 1.0 / (1.0 + odds);
        const Vec share = odds * inverse;
        chance[i] *= inverse;
        slope[k] = share;
        if (needs_curvature) curvature[k] = share * inverse;
      }
    }
  }

  const bool needs_curvature_;
  std::vector<Form> forms_;
  const Vec *base_ = nullptr, *table_ = nullptr;
  int unlogged_ = 0;  // Rows in the running product of chances.
  std::vector<Vec> ones_;
  Matrix centre_, terms_, mass_;
};

}  // namespace jointsurv::JOINTSURV_ISA
