// Walks a tensor grid. A line runs along axis 0, with the other axes fixed.
//
// Sums are factorised: they are taken over one axis at a time, and an axis's powers are multiplied
// in only when the axes below it are finished. So a node's cost does not grow with the rank.
#pragma once

#include <utility>

#include "line.h"
#include "orders.h"
#include "sums.h"

namespace jointsurv::JOINTSURV_ISA {

class Grid {
 public:
  // Calls visit() once for each line, after weighing it. visit() adds to `all`, by calling add.
  template <class Visitor>
  void sweep(const Batch& batch, const Mode& mode, const Axis* axes, Line& line,
             const std::vector<Sums*>& all, Visitor&& visit) {
    const int top = std::max(mode.rank, 1);
    prepare(batch, mode, axes, line);
    for (Sums* sums : all) {
      sums->partial.resize(std::max(top - 2, 0));
      for (int j = 2; j < top; ++j) sums->partial[j - 2].zero(sums->size(j), sums->count);
    }
    int position[kMaxGridRank + 1] = {};
    for (int changed = top - 1; changed < top;) {
      for (int j = changed; j > 0; --j) descend(batch, mode, axes[j], line, j, position[j]);
      line.weigh(
          batch, mode,
          {length_, bases_[1], tables_[0][0], height_[1], weight_[1], fall_[0], axes[0].weights()});
      visit();
      for (changed = 1; changed < top && ++position[changed] == axes[changed].count;) {
        position[changed++] = 0;
        if (changed == top) break;
        for (Sums* sums : all) carry(*sums, changed);
      }
    }
  }

  // Adds this line to `count` of the sums, from `first`. At node i, function f of them is
  // weights[i] * scales[f] * values[f * length + i].
  void add(Sums& sums, int first, int count, const Vec* weights, const Vec* scales,
           const Vec* values) const {
    Vec* target = (sums.partial.empty() ? sums.total : sums.partial[0])[0] + first;
    with_constant<kMaxDegree>(sums.degree, [&](auto degree) {
      constexpr int kWidth = degree <= 2 ? (kLanes == 8 ? 4 : 3) : 2;
      in_chunks<kWidth>(count, [&](int f, auto width) {
        add_chunk<degree, width>(target + f, sums.count, weights, scales + f,
                                 values + Index{f} * length_);
      });
    });
  }

 private:
  template <int kDegree, int kWidth>
  void add_chunk(Vec* target, Index stride, const Vec* weights, const Vec* scales,
                 const Vec* values) const {
    const int n = length_;
    const Vec *nodes = nodes_, y = point_[1];
    Vec sum[kDegree + 1][kWidth];
    for (auto& powers : sum) {
      for (Vec& each : powers) each = 0.0;
    }
    for (int i = 0; i < n; ++i) {
      Vec value[kWidth], power = weights[i];
      for (int f = 0; f < kWidth; ++f) value[f] = values[f * n + i];
      for (int p = 0; p <= kDegree; ++p) {
        for (int f = 0; f < kWidth; ++f) sum[p][f] = fma(power, value[f], sum[p][f]);
        power *= nodes[i];
      }
    }
    Vec scale[kWidth];
    for (int f = 0; f < kWidth; ++f) scale[f] = scales[f];
    for (int q = 0; q <= kDegree; ++q) {
      for (int p = 0; p + q <= kDegree; ++p, target += stride) {
        for (int f = 0; f < kWidth; ++f) target[f] = fma(scale[f], sum[p][f], target[f]);
      }
      for (Vec& each : scale) each *= y;
    }
  }

  // Moves the sums over the axes below j into those that include j, at its present node.
  void carry(Sums& sums, int j) const {
    Matrix& source = sums.partial[j - 2];
    Vec* target =
        (j - 1 < static_cast<int>(sums.partial.size()) ? sums.partial[j - 1] : sums.total)[0];
    const Index count = sums.count;
    const int kept = sums.size(j), size = sums.size(j + 1);
    Vec powers[kMaxDegree + 1] = {Vec(1.0)};
    for (int p = 1; p <= kMaxDegree; ++p) powers[p] = powers[p - 1] * point_[j];
    Vec* finished = source[0];
    for (int m = kept; m < size; ++m) {
      const Sums::Step step = sums.steps[m];
      add_scaled(target + m * count, powers[step.power], finished + step.rest * count, count);
    }
    for (Index k = 0; k < kept * count; ++k) target[k] += std::exchange(finished[k], Vec(0.0));
  }

  void prepare(const Batch& batch, const Mode& mode, const Axis* axes, Line& line) {
    const int d = mode.rank, top = std::max(d, 1);
    length_ = axes[0].count;
    nodes_ = axes[0].nodes();
    line.start(batch, mode, length_);
    bases_.shape(top + 1, batch.n_rows);
    std::copy_n(line.centre(), batch.n_rows, bases_[top]);
    for (int j = 0; j < top; ++j) tabulate(batch, mode, axes[j], line, j);
    fall_.shape(1, length_);
    for (int i = 0; i < length_; ++i) fall_[0][i] = d > 0 ? fall(mode, 0, nodes_[i]) : Vec(0.0);
    point_[1] = 0.0;
    weight_[top] = 1.0;
    height_[top] = mode.row_total;
  }

  // Axis 0's table is row by node, and the others' are node by row.
  void tabulate(const Batch& batch, const Mode& mode, const Axis& axis, const Line& line, int j) {
    const double bound = 500.0 / std::max(mode.rank, 1);  // Keeps a product over the axes finite.
    const int count = axis.count;
    const Index by_row = j == 0 ? count : 1, by_node = j == 0 ? 1 : batch.n_rows;
    const Index stride = mode.rank + 1;
    tables_[j].shape(count, batch.n_rows);
    const Vec* loadings = mode.rows[0] + j + 1;
    batch.for_channels([&](const Channel& channel, RowRange range) {
      const bool multiplies = line.multiplies(channel);
      Vec* table = tables_[j][0];
      for (int i = 0; i + 1 < count; i += 2, table += 2 * by_node) {
        const Vec x = axis.nodes()[i];
        for (Index r = range.begin; r < range.end; ++r) {
          const auto [up, down] = opposites(multiplies, loadings[r * stride] * x, bound);
          table[r * by_row] = up;
          table[r * by_row + by_node] = down;
        }
      }
      for (Index r = range.begin; r < range.end && count % 2; ++r) {
        table[r * by_row] = multiplies ? 1.0 : 0.0;
      }
    });
  }

  static Vec fall(const Mode& mode, int j, Vec y) {
    return y * fma(0.5 * mode.prior[j], y, mode.pull[j]);
  }

  // Fixes axis j at its node i, given the axes above it.
  void descend(const Batch& batch, const Mode& mode, const Axis& axis, const Line& line, int j,
               int i) {
    point_[j] = axis.nodes()[i];
    weight_[j] = weight_[j + 1] * axis.weights()[i];
    height_[j] = height_[j + 1] - fall(mode, j, point_[j]);
    const Vec *above = bases_[j + 1], *table = tables_[j][i];
    Vec* here = bases_[j];
    batch.for_channels([&](const Channel& channel, RowRange range) {
      if (line.multiplies(channel)) {
        for (int r = range.begin; r < range.end; ++r) here[r] = above[r] * table[r];
      } else {
        for (int r = range.begin; r < range.end; ++r) here[r] = above[r] + table[r];
      }
    });
  }

  int length_ = 0;
  const Vec* nodes_ = nullptr;
  Matrix tables_[kMaxGridRank], fall_;
  Matrix bases_;  // Row j holds each row's product, or sum, over axes j and above.
  Vec point_[kMaxGridRank], weight_[kMaxGridRank + 1], height_[kMaxGridRank + 1];
};

}  // namespace jointsurv::JOINTSURV_ISA
