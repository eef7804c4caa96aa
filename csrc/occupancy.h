// The posterior mean of how people flow among states, one cell of time after another.
//
// Each future channel is a move between two states, with a row for each cell. Given the factors,
// a state's entrants arrive evenly over a cell, and may move on within it. The error is of second
// order in the cells' widths. On any cells, the chances add to 1.
#pragma once

#include "line.h"

namespace jointsurv::JOINTSURV_ISA {

class Occupancy {
 public:
  explicit Occupancy(const Task& task)
      : task_(task), flow_(*task.flow), size_(flow_.size), exits_(size_), linked_(size_ * size_) {
    const Index* move = flow_.moves;
    for (const Channel& channel : task.structure.channels) {
      if (!channel.future) continue;
      table_ = channel.table;
      exits_[move[0]].push_back({&channel, static_cast<int>(move[1]), static_cast<int>(move[2])});
      linked_[move[0] * size_ + move[1]] = 1;
      move += 3;
    }
    for (int s = 0; s < size_; ++s) {
      if (!exits_[s].empty()) sources_.push_back(s);
      for (int from = s + 1; from < size_; ++from) {
        for (int to = 0; to < size_; ++to) {
          if (links(from, s) && is_ahead(s, to)) linked_[from * size_ + to] = 1;
        }
      }
    }
    for (Matrix* by_state : {&start_, &level_, &excess_, &entrants_, &rest_, &stays_}) {
      by_state->zero(1, size_);
    }
    onward_.zero(size_, size_);
    pivots_.zero(2, size_);
    hazards_.shape(1, static_cast<Index>(task.structure.channels.size()));
  }

  void start(const Batch& batch) {
    n_cells_ = batch.tables[table_].n_rows;
    sums_.zero(n_cells_, size_);
    cohorts_.shape(size_, 1 + 2 * n_cells_);
    scratch_.shape(2, 1 + 2 * n_cells_ + flow_.n_arrivals);
    for (int l = 0; l < kLanes; ++l) {
      const double* start = flow_.start + batch.subjects[l] * size_;
      for (int s = 0; s < size_; ++s) set_lane(start_[0][s], l, start[s]);
    }
  }

  void add(const Batch& batch, const Line& line) {
    for (int node = 0; node < line.length; ++node) {
      if (any(line.mass()[node] > 0.0)) follow(batch, line, node);
    }
  }

  void store(const Batch& batch, Vec inverse_mass) const {
    const Index* offsets = task_.subjects.tables[table_].offsets;
    for (int l = 0; l < batch.count; ++l) {
      const Index begin = offsets[batch.subjects[l]] * size_;
      const Index end = offsets[batch.subjects[l] + 1] * size_;
      for (Index k = begin; k < end; ++k) {
        task_.outputs.panel_risks[k] = lane(sums_[0][k - begin], l) * lane(inverse_mass, l);
      }
    }
  }

 private:
  struct Exit {
    const Channel* channel;
    int target, column;
  };

  // After a cumulative hazard x: exp(-x); (1 - exp(-x)) / x; and 1 less that, over x. A truncated
  // series for exp(x) keeps all three positive, with no division by x.
  struct Fates {
    explicit Fates(Vec x) {
      const Vec second = fma(fma(x, Vec(1.0 / 24), Vec(1.0 / 6)), x, Vec(0.5));
      const Vec first = fma(second, x, Vec(1.0));
      survives = 1.0 / fma(first, x, Vec(1.0));
      leaves = first * survives;
      passes = (first - second) * survives;
    }
    Vec survives, leaves, passes;
  };

  // With baselines under this too, the fourth power of their product is finite.
  static constexpr double kLargestHazard = 1e35;

  static Vec flushed(Vec chance) { return select(chance < 1e-100, Vec(0.0), chance); }
  bool links(int from, int to) const { return linked_[from * size_ + to]; }
  bool resets(int s) const { return exits_[s][0].column >= 0; }

  void follow(const Batch& batch, const Line& line, int node) {
    const Vec mass = line.mass()[node];
    Vec *level = level_[0], *entrants = entrants_[0];
    for (int s : sources_) {
      cohorts_[s][0] = level[s] = start_[0][s];
      excess_[0][s] = 0.0;
    }
    Vec alive = living();
    for (int cell = 0, first = 0; cell < n_cells_; first += 1 + 2 * ++cell + flow_.n_arrivals) {
      std::fill_n(entrants, size_, Vec(0.0));
      for (int s : sources_) {
        std::fill_n(onward_[s], size_, Vec(0.0));
        for (std::size_t k = 0; k < exits_[s].size(); ++k) {
          const Channel& channel = *exits_[s][k].channel;
          const Line::Rows rows = line.rows(channel, batch.ranges[channel.index].begin + cell);
          hazards_[0][k] = at_most(rows.scale[0] * rows.value[node], Vec(kLargestHazard));
        }
        resets(s) ? leave_by_duration(batch, s, cell, first) : leave(s);
      }
      pass_on();
      Vec* sums = sums_[cell];
      for (int s = 0; s < size_; ++s) {
        const Vec change = exits_[s].empty() ? entrants[s] : settle(s, cell);
        if (s < flow_.n_states) sums[s] = fma(mass, change, sums[s]);
      }
      if (size_ == flow_.n_states) continue;
      const Vec before = std::exchange(alive, living());
      const Vec weight = mass * logarithmic_mean(before, alive);
      for (int s = flow_.n_states; s < size_; ++s) sums[s] = fma(weight, entrants[s], sums[s]);
    }
  }

  // The chance of being in a state that can be left, or in the only state.
  Vec living() const {
    if (flow_.n_states == 1) return Vec(1.0);
    Vec total(0.0);
    for (int s : sources_) {
      if (s < flow_.n_states) total += level_[0][s];
    }
    return total;
  }

  // The mean over a cell of what falls exponentially from one end to the other.
  static Vec logarithmic_mean(Vec first, Vec last) {
    const Vec fall = log((first + 1e-100) / (last + 1e-100));
    return select(fall < 1e-5, 0.5 * (first + last), (first - last) / at_least(fall, Vec(1e-5)));
  }

  // Both ways to leave add those who were in the state to others' entrants, keep the rest in
  // `rest_`, and say what becomes of the state's own entrants: `stays_` and `onward_`.
  void leave(int s) {
    const std::vector<Exit>& exits = exits_[s];
    const Vec* hazards = hazards_[0];
    Vec total(0.0);
    for (std::size_t k = 0; k < exits.size(); ++k) total += hazards[k];
    const Fates fates(total);
    const Vec held = level_[0][s];
    for (std::size_t k = 0; k < exits.size(); ++k) {
      entrants_[0][exits[k].target] += held * fates.leaves * hazards[k];
      onward_[s][exits[k].target] += fates.passes * hazards[k];
    }
    rest_[0][s] = held * fates.survives;
    stays_[0][s] = fates.leaves;
  }

  // Cohort 0 was in the state at the start, and each earlier cell's entrants are two more. That is
  // too few for their first cell, where the baseline may be singular or the stay short, so there
  // they are summed over times of arrival. The `excess_` that this leaves goes in the next cell.
  void leave_by_duration(const Batch& batch, int s, int cell, int first) {
    const std::vector<Exit>& exits = exits_[s];
    const int n_cohorts = 1 + 2 * cell, arrived = n_cohorts + 2, n_arrivals = flow_.n_arrivals;
    const auto baseline = [&](std::size_t k) {
      return batch.tables[flow_.table].column(exits[k].column) + first;
    };
    Vec *total = scratch_[0], *leaving = scratch_[1], *cohorts = cohorts_[s];
    std::fill_n(total, arrived + n_arrivals, Vec(0.0));
    for (std::size_t k = 0; k < exits.size(); ++k) {
      add_scaled(total, hazards_[0][k], baseline(k), arrived + n_arrivals);
    }
    Vec rest(0.0), stays(0.0);
    for (int j = 0; j < n_cohorts; ++j) {
      const Fates fates(total[j]);
      leaving[j] = cohorts[j] * fates.leaves;
      rest += cohorts[j] = flushed(cohorts[j] * fates.survives);
    }
    leaving[n_cohorts - 1] += excess_[0][s] / (total[n_cohorts - 1] + 1e-200);
    for (int j = n_cohorts; j < arrived; ++j) cohorts[j] = 0.5 * Fates(total[j]).survives;
    for (int m = 0; m < n_arrivals; ++m) {
      const Vec weight(flow_.arrival_weights[m]);
      const Fates fates(total[arrived + m]);
      leaving[arrived + m] = weight * fates.leaves;
      stays = fma(weight, fates.survives, stays);
    }
    for (std::size_t k = 0; k < exits.size(); ++k) {
      const Vec hazard = hazards_[0][k];
      entrants_[0][exits[k].target] += hazard * dot(leaving, baseline(k), n_cohorts);
      onward_[s][exits[k].target] +=
          hazard * dot(leaving + arrived, baseline(k) + arrived, n_arrivals);
    }
    rest_[0][s] = rest;
    stays_[0][s] = stays;
  }

  // Adds those who enter a state from one that they entered in the same cell, however many times.
  // This is Grassmann, Taksar and Heyman's elimination, which never subtracts.
  void pass_on() {
    Vec* entrants = entrants_[0];
    Vec *kept = pivots_[0], *inverse = pivots_[1];
    for (int s : sources_) kept[s] = stays_[0][s];
    for (int s : sources_) {
      Vec pivot = kept[s];
      for (int to = 0; to < size_; ++to) {
        if (is_ahead(s, to)) pivot += onward_[s][to];
      }
      inverse[s] = 1.0 / at_least(pivot, Vec(1e-100));
      for (int to = 0; to < size_; ++to) {
        if (is_ahead(s, to)) entrants[to] += entrants[s] * inverse[s] * onward_[s][to];
      }
      for (int from = s + 1; from < size_; ++from) {
        if (!links(from, s)) continue;
        const Vec share = onward_[from][s] * inverse[s];
        kept[from] = fma(share, kept[s], kept[from]);
        for (int to = 0; to < size_; ++to) {
          if (is_ahead(s, to)) onward_[from][to] += share * onward_[s][to];
        }
      }
    }
    for (auto s = sources_.rbegin(); s != sources_.rend(); ++s) {
      for (int from = *s + 1; from < size_; ++from) {
        if (links(from, *s)) entrants[*s] += entrants[from] * onward_[from][*s];
      }
      entrants[*s] *= inverse[*s];
    }
  }

  // Whether a move leads to a state that has not been eliminated.
  bool is_ahead(int s, int to) const { return links(s, to) && (to > s || exits_[to].empty()); }

  // Takes in a state's entrants, and returns the change in its chance.
  Vec settle(int s, int cell) {
    const Vec entrants = entrants_[0][s];
    if (resets(s)) {
      Vec* pair = cohorts_[s] + 1 + 2 * cell;
      pair[0] *= entrants;
      pair[1] *= entrants;
      excess_[0][s] = entrants * stays_[0][s] - pair[0] - pair[1];
    }
    const Vec level = flushed(fma(entrants, stays_[0][s], rest_[0][s]));
    return level - std::exchange(level_[0][s], level);
  }

  const Task& task_;
  const Flow& flow_;
  const int size_;
  std::vector<std::vector<Exit>> exits_;  // By state.
  std::vector<char> linked_;              // States by states, with what elimination fills in.
  std::vector<int> sources_;              // The states that have exits.
  int table_ = 0, n_cells_ = 0;
  Matrix start_, level_, excess_, entrants_, rest_, stays_;  // By state.
  Matrix onward_, cohorts_, hazards_, pivots_, scratch_, sums_;
};

}  // namespace jointsurv::JOINTSURV_ISA
