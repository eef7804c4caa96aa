// A vector of subjects' data, and their slots at the task's parameters.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "matrix.h"

namespace jointsurv::JOINTSURV_ISA {

// Where a channel's rows lie among all the rows of a batch.
struct RowRange {
  int begin, end;

  int size() const { return end - begin; }
};

struct TableLanes {
  int n_rows = 0;
  Matrix values;  // Column by row. Short subjects are padded with zeros, so with zero weight.

  const Vec* weights() const { return values[0]; }
  const Vec* column(int index) const { return values[index + 2]; }  // kOne is a column of ones.
};

class Batch {
 public:
  explicit Batch(const Task& task)
      : structure(task.structure),
        tables(task.subjects.tables.size()),
        ranges(structure.channels.size()),
        constants(1, structure.n_constants),
        linear(1, structure.n_row_slots),
        roots(1, structure.n_root_values),
        slots(structure.n_slots, structure.n_factors + 1),
        task_(task) {}

  // Spare lanes repeat the last subject, with zero weight.
  void load(const Index* indices, int n_indices) {
    const Subjects& data = task_.subjects;
    count = n_indices;
    for (int l = 0; l < kLanes; ++l) {
      const Index i = subjects[l] = indices[std::min(l, count - 1)];
      set_lane(weight, l, l >= count ? 0 : data.weights ? data.weights[i] : 1);
    }
    gather(constants[0], data.constants, data.n_constants, structure.n_constants);
    if (data.linear) gather(linear[0], data.linear, structure.n_row_slots, structure.n_row_slots);
    gather(roots[0], data.roots, structure.n_root_values, structure.n_root_values);
    for (std::size_t t = 0; t < tables.size(); ++t) load_table(data.tables[t], tables[t]);
    n_rows = 0;
    for (std::size_t c = 0; c < ranges.size(); ++c) {
      ranges[c] = {n_rows, n_rows + tables[structure.channels[c].table].n_rows};
      n_rows = ranges[c].end;
    }
    fill_slots();
  }

  Vec constant(const Entry& entry) const {
    return entry.constant == kOne ? Vec(1.0) : constants[0][entry.constant];
  }
  // What multiplies the entry's effect.
  Vec coefficient(const Entry& entry) const {
    return constant(entry) * (entry.multiplier == kOne ? 1 : task_.parameters[entry.multiplier]);
  }
  // Calls action(parameter, factor, value) for each loading of the effect.
  template <class Action>
  void for_loadings(int effect, Action&& action) const {
    if (effect == kOne) return action(kOne, 0, 1.0);
    const int end = structure.first_loading[effect + 1];
    for (int k = structure.first_loading[effect]; k < end; ++k) {
      const int parameter = structure.n_multipliers + k;
      action(parameter, structure.loadings[k].factor, task_.parameters[parameter]);
    }
  }
  // Calls action(slot, column) for each of the channel's slots but its scale.
  template <class Action>
  void for_columns(const Channel& channel, Action&& action) const {
    int slot = channel.first_slot;
    for (int column : channel.columns) action(slot++, tables[channel.table].column(column));
  }
  // Calls action(channel, range) for each channel.
  template <class Action>
  void for_channels(Action&& action) const {
    for (std::size_t c = 0; c < ranges.size(); ++c) action(structure.channels[c], ranges[c]);
  }
  // Calls action(row) for each row of the channels that have this function.
  template <class Action>
  void for_rows(RowFunction function, Action&& action) const {
    for_channels([&](const Channel& channel, RowRange range) {
      for (int r = range.begin; r < range.end && channel.function == function; ++r) action(r);
    });
  }
  // Calls action(row, slot, value) for each element of the Gaussian blocks' triangles. Rows are
  // numbered from 0 through the blocks.
  template <class Action>
  void for_roots(Action&& action) const {
    const Vec* value = roots[0];
    int first = 0;
    for (int size : structure.gaussian_sizes) {
      for (int i = first; i < first + size; ++i) {
        for (int j = i; j < first + size; ++j) action(i, structure.n_row_slots + j, *value++);
      }
      first += size;
    }
  }

  // A hash of one subject's data, which the choice of time nodes leaves alone.
  std::uint64_t fingerprint(int l) const {
    std::uint64_t hash = 0;
    const auto add = [&](const Vec* values, int size) {
      for (int k = 0; k < size; ++k) {
        int exponent = 0;
        const double value = lane(values[k], l);
        if (value == 0 || !std::isfinite(value)) continue;
        const auto digits = std::lround(1001 * std::frexp(value, &exponent));
        hash = (hash ^ static_cast<std::uint64_t>(digits + 4096 * exponent)) * 0x9E3779B97F4A7C15;
        hash ^= hash >> 32;
      }
    };
    add(constants[0], structure.n_constants);
    add(linear[0], structure.n_row_slots);
    add(roots[0], structure.n_root_values);
    for (const Channel& channel : structure.channels) {
      const TableLanes& table = tables[channel.table];
      if (channel.future) continue;
      const Vec total = dot(table.weights(), table.column(kOne), table.n_rows);
      add(&total, 1);
      if (channel.function == RowFunction::kExp) continue;
      for (int column : channel.columns) add(table.column(column), column < 0 ? 0 : table.n_rows);
    }
    return hash;
  }

  const Structure& structure;
  Index subjects[kLanes] = {};
  int count = 0, n_rows = 0;
  Vec weight = 0.0;
  std::vector<TableLanes> tables;
  std::vector<RowRange> ranges;
  Matrix constants, linear, roots;
  Matrix slots;  // Each slot's coefficients on (1, z).

 private:
  void gather(Vec* target, const double* source, Index stride, int size) {
    for (int l = 0; l < kLanes && size > 0; ++l) {
      const double* values = source + subjects[l] * stride;
      for (int k = 0; k < size; ++k) set_lane(target[k], l, values[k]);
    }
  }

  void load_table(const Table& table, TableLanes& lanes) {
    Index longest = 0;
    for (Index i : subjects) longest = std::max(longest, table.offsets[i + 1] - table.offsets[i]);
    lanes.n_rows = static_cast<int>(longest);
    lanes.values.zero(table.n_columns + 2, longest);
    std::fill_n(lanes.values[1], longest, Vec(1.0));
    for (int c = -1; c < table.n_columns; ++c) {
      const double* source = c < 0 ? table.weights : table.columns + c * table.n_rows;
      Vec* target = lanes.values[c < 0 ? 0 : c + 2];
      for (int l = 0; l < kLanes; ++l) {
        const Index begin = table.offsets[subjects[l]], end = table.offsets[subjects[l] + 1];
        for (Index r = begin; r < end; ++r) set_lane(target[r - begin], l, source[r]);
      }
    }
  }

  void fill_slots() {
    slots.zero();
    for (const Entry& entry : structure.entries) {
      const Vec scale = coefficient(entry);
      Vec* slot = slots[entry.slot];
      for_loadings(entry.effect, [&](int, int factor, double value) {
        slot[factor] = fma(scale, Vec(value), slot[factor]);
      });
    }
  }

  const Task& task_;
};

inline int scale_slot(const Channel& channel) {
  return channel.first_slot + static_cast<int>(channel.columns.size());
}

}  // namespace jointsurv::JOINTSURV_ISA
