// Walks the tensor grid one line at a time. A line runs along axis 0 with the other axes fixed.
//
// exp factorises over the grid, so an exp or softplus row needs one table for each axis and no exp
// at a node.
#pragma once

#include <type_traits>

#include "rule.h"

namespace jointsurv::JOINTSURV_ISA {

class Grid {
 public:
  // Calls visit() once for each line, with the members below describing it.
  template <class Visitor>
  void sweep(const Batch& batch, const Mode& mode, const Rule& rule, Visitor&& visit) {
    const int d = mode.rank, top = std::max(d, 1);
    prepare(batch, mode, rule);
    int position[kMaxRank + 1] = {};
    for (int changed = top - 1; changed < top;) {
      for (int j = changed; j > 0; --j) descend(batch, mode, rule.axes[j], j, position[j]);
      weigh_line(batch, mode, rule.axes[0]);
      visit();
      for (changed = 1; changed < top && ++position[changed] == rule.axes[changed].count;) {
        position[changed++] = 0;
      }
    }
  }

  // At node i of the line, a row's weighted f, f' and f'' are scale times these arrays' element i.
  struct RowLine {
    Vec scale;
    const Vec *value, *slope, *curvature;
  };
  RowLine row(const Channel& channel, int r) const {
    if (channel.function == RowFunction::kExp) {
      return {partial_[1][r], tables_[0][r], tables_[0][r], tables_[0][r]};
    }
    return {Vec(1.0), terms_[3 * r], terms_[3 * r + 1], terms_[3 * r + 2]};
  }
  const Vec* nodes() const { return nodes_; }
  // Each node's part of the integral, relative to exp(log_peak).
  const Vec* mass() const { return line_[0]; }

  int length = 0;
  Vec point[kMaxRank];  // The line's y, from axis 1 on.

 private:
  // How a channel's rows are carried over the axes: as eta, or as a product that is exp(eta).
  enum class Form { kAdded, kExp, kSoftplus, kUnitSoftplus };
  // Odds are held under this, so that a product of kOddsAtOnce of them is finite.
  static constexpr double kLargestOdds = 1e37;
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

  Form form(const Batch& batch, const Channel& channel) const {
    return forms_[&channel - batch.structure.channels.data()];
  }

  void prepare(const Batch& batch, const Mode& mode, const Rule& rule) {
    const int d = mode.rank, top = std::max(d, 1);
    const double bound = 500.0 / top;  // Keeps a product over the axes finite.
    length = rule.axes[0].count;
    nodes_ = rule.axes[0].nodes();
    partial_.shape(top + 1, batch.n_rows);
    terms_.shape(3 * batch.n_rows, length);
    line_.shape(3, length);
    for (int j = 0; j < top; ++j) tables_[j].shape(batch.n_rows, rule.axes[j].count);
    forms_.clear();
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const Form form = forms_.emplace_back(form_of(channel, range, mode));
      const bool factorises = form != Form::kAdded;
      for (int r = range.begin; r < range.end; ++r) {
        const Vec eta = mode.rows[r][0];
        partial_[top][r] = form == Form::kExp ? at_most(mode.terms[r][0], Vec(1e50))
                           : factorises
                               ? select(mode.weights[0][r] > 0.0, bounded_exp(eta, 200), Vec(0.0))
                               : eta;
      }
      for (int j = 0; j < top; ++j) {
        const int first = rule.axes[j].first_pair, count = rule.axes[j].count;
        const Vec* x = rule.axes[j].nodes();
        for (int r = range.begin; r < range.end; ++r) {
          const Vec loading = d > 0 ? mode.rows[r][j + 1] : Vec(0.0);
          Vec* table = tables_[j][r];
          table[0] = factorises ? 1.0 : 0.0;
          for (int i = first; i < count; i += 2) {
            table[i] = factorises ? bounded_exp(loading * x[i], bound) : loading * x[i];
            table[i + 1] = factorises ? 1.0 / table[i] : -table[i];
          }
        }
      }
    });
    for (int i = 0; i < length; ++i) line_[1][i] = d > 0 ? fall(mode, 0, nodes_[i]) : Vec(0.0);
    weight_[top] = 1.0;
    height_[top] = mode.row_total;
  }

  static Vec fall(const Mode& mode, int j, Vec y) {
    return y * fma(0.5 * mode.prior[j], y, mode.pull[j]);
  }

  // Fixes axis j at its node i, given the axes above it.
  void descend(const Batch& batch, const Mode& mode, const Axis& axis, int j, int i) {
    point[j] = axis.nodes()[i];
    weight_[j] = weight_[j + 1] * axis.weights()[i];
    height_[j] = height_[j + 1] - fall(mode, j, point[j]);
    const Vec *above = partial_[j + 1], *table = tables_[j][0] + i;
    Vec* here = partial_[j];
    const Index stride = axis.count;
    batch.for_channels([&](const Channel& channel, RowRange range) {
      if (form(batch, channel) != Form::kAdded) {
        for (int r = range.begin; r < range.end; ++r) here[r] = above[r] * table[r * stride];
      } else {
        for (int r = range.begin; r < range.end; ++r) here[r] = above[r] + table[r * stride];
      }
    });
  }

  void weigh_line(const Batch& batch, const Mode& mode, const Axis& axis) {
    const int n = length;
    Vec* cost = line_[0];
    const Vec *base = partial_[1], *table = tables_[0][0];
    for (int i = 0; i < n; ++i) cost[i] = line_[1][i];
    batch.for_channels([&](const Channel& channel, RowRange range) {
      if (channel.future) return;
      if (form(batch, channel) == Form::kUnitSoftplus) return add_odds<true>(mode, range);
      if (form(batch, channel) == Form::kSoftplus) return add_odds<false>(mode, range);
      with_function(channel.function, [&](auto function) {
        if constexpr (std::is_same_v<decltype(function), Exp>) {
          for (int i = 0; i < n; ++i) {
            Vec sum = cost[i];
            for (Index r = range.begin; r < range.end; ++r)
              sum = fma(base[r], table[r * n + i], sum);
            cost[i] = sum;
          }
        } else {
          for (Index r = range.begin; r < range.end; ++r) {
            Vec* terms = terms_[3 * r];
            for (int i = 0; i < n; ++i) {
              const RowTerms row = function.terms(base[r] + table[r * n + i], mode.weights[0][r]);
              cost[i] += terms[i] = row.value;
              terms[n + i] = row.slope;
              terms[2 * n + i] = row.curvature;
            }
          }
        }
      });
    });
    // An exact zero, far out, keeps an enormous hazard from counting in any moment.
    const Vec height = height_[1], weight = weight_[1];
    const Vec* weights = axis.weights();
    for (int i = 0; i < n; ++i) {
      const Vec exponent = height - cost[i];
      cost[i] = select(exponent < -100.0, Vec(0.0), weight * weights[i] * bounded_exp(exponent));
    }
  }

  // With weights of 1, one logarithm serves many rows, and their own values are not kept.
  template <bool kUnit>
  void add_odds(const Mode& mode, RowRange range) {
    const int n = length;
    const Vec *base = partial_[1], *table = tables_[0][0];
    Vec *cost = line_[0], *product = line_[2];
    for (int first = range.begin; first < range.end; first += kOddsAtOnce) {
      if constexpr (kUnit) std::fill_n(product, n, Vec(1.0));
      for (Index r = first; r < std::min(first + kOddsAtOnce, range.end); ++r) {
        const Vec scale = base[r], weight = mode.weights[0][r];
        Vec* terms = terms_[3 * r];
        for (int i = 0; i < n; ++i) {
          const Vec odds = at_most(scale * table[r * n + i], Vec(kLargestOdds));
          const Vec inverse = 1.0 / (1.0 + odds), slope = (kUnit ? odds : weight * odds) * inverse;
          terms[n + i] = slope;
          terms[2 * n + i] = slope * inverse;
          if constexpr (kUnit) {
            product[i] *= 1.0 + odds;
          } else {
            cost[i] += terms[i] = weight * log1p(odds);
          }
        }
      }
      for (int i = 0; i < n && kUnit; ++i) cost[i] += log(product[i]);
    }
  }

  std::vector<Form> forms_;
  const Vec* nodes_ = nullptr;
  Matrix tables_[kMaxRank];  // By axis: row by node.
  Matrix partial_;           // Row j holds each row's product, or sum, over axes j and above.
  Matrix terms_, line_;
  Vec weight_[kMaxRank + 1], height_[kMaxRank + 1];
};

}  // namespace jointsurv::JOINTSURV_ISA
