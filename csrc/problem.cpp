#include "problem.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

namespace jointsurv {
namespace {

constexpr Index kMaxRowsEach = 1000000;
constexpr int kMaxFactors = 200, kMaxFlowSize = 1000;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

bool in_range(Index value, Index lowest, Index end) { return value >= lowest && value < end; }

bool augment(int slot, const std::vector<std::vector<int>>& effects_of, std::vector<int>& owner,
             std::vector<char>& seen) {
  for (int effect : effects_of[slot]) {
    if (std::exchange(seen[effect], 1)) continue;
    if (owner[effect] < 0 || augment(owner[effect], effects_of, owner, seen)) {
      owner[effect] = slot;
      return true;
    }
  }
  return false;
}

// The largest rank that the slot-by-effect matrix can have is the size of a maximum matching.
int structural_rank(const std::vector<std::vector<int>>& effects_of, int n_effects) {
  std::vector<int> owner(n_effects, -1);
  int rank = 0;
  for (std::size_t slot = 0; slot < effects_of.size(); ++slot) {
    std::vector<char> seen(n_effects);
    rank += augment(static_cast<int>(slot), effects_of, owner, seen);
  }
  return rank;
}

// The future channels must have been checked.
void validate_flow(const Task& task, int future_table) {
  const Flow& flow = *task.flow;
  const std::vector<Table>& tables = task.subjects.tables;
  require(future_table >= 0 && task.settings.panel_size == 1,
          "a flow needs future channels, in panels of one row");
  require(in_range(flow.size, 1, kMaxFlowSize) && in_range(flow.n_states, 1, flow.size + 1),
          "a flow's number of states is out of range");
  require(in_range(flow.table, 0, static_cast<Index>(tables.size())), "a flow's table is missing");
  const Table& table = tables[flow.table];
  std::vector<int> resets(flow.size, -1);
  const Index* move = flow.moves;
  for (const Channel& channel : task.structure.channels) {
    if (!channel.future) continue;
    require(in_range(move[0], 0, flow.size) && in_range(move[1], 0, flow.size) &&
                in_range(move[2], kOne, table.n_columns),
            "a move is out of range");
    require(std::exchange(resets[move[0]], move[2] >= 0) != (move[2] < 0),
            "all of a state's moves must have columns, or none");
    move += 3;
  }
  const Index* offsets = tables[future_table].offsets;
  for (Index i = 0; i < task.subjects.count && table.n_columns > 0; ++i) {
    const Index cells = offsets[i + 1] - offsets[i];
    require(table.offsets[i + 1] - table.offsets[i] == cells * (cells + 2 + flow.n_arrivals),
            "a flow's table has the wrong number of rows");
  }
}

}  // namespace

Structure::Structure(int multipliers, std::vector<Loading> loadings_, std::vector<Entry> entries_,
                     std::vector<Channel> channels_, std::vector<int> sizes, int known_rank)
    : n_multipliers(multipliers),
      loadings(std::move(loadings_)),
      entries(std::move(entries_)),
      channels(std::move(channels_)),
      gaussian_sizes(std::move(sizes)) {
  require(in_range(n_multipliers, 0, kMaxIndex) && loadings.size() < kMaxIndex,
          "the number of parameters is out of range");
  n_parameters = n_multipliers + static_cast<int>(loadings.size());
  for (const Loading& loading : loadings) {
    require(in_range(loading.effect, std::max(n_effects - 1, 0), kMaxIndex),
            "loadings must be sorted by a non-negative effect");
    require(in_range(loading.factor, 0, kMaxFactors), "a loading's factor is out of range");
    n_effects = loading.effect + 1;
    n_factors = std::max(n_factors, loading.factor);
  }
  first_loading.assign(n_effects + 1, 0);
  std::vector<char> random(n_effects);
  for (const Loading& loading : loadings) {
    ++first_loading[loading.effect + 1];
    if (loading.factor > 0) random[loading.effect] = 1;
  }
  for (int j = 0; j < n_effects; ++j) first_loading[j + 1] += first_loading[j];

  for (Channel& channel : channels) {
    require(channel.table >= 0, "a channel's table is negative");
    require(!channel.future || (channel.function == RowFunction::kExp && !channel.scaled),
            "a future channel must be an unscaled hazard");
    if (channel.function == RowFunction::kBeta) {
      require(channel.scaled, "a beta channel needs a scale, for its precision");
      has_beta = true;
    }
    require(n_row_slots + channel.columns.size() < kMaxIndex, "there are too many slots");
    channel.index = static_cast<int>(&channel - channels.data());
    channel.first_slot = n_row_slots;
    n_row_slots += static_cast<int>(channel.columns.size()) + channel.scaled;
  }
  n_slots = n_row_slots;
  for (int size : gaussian_sizes) {
    require(in_range(size, 1, kMaxIndex - n_slots), "a Gaussian block's size is out of range");
    n_slots += size;
    n_root_values += size * (size + 1) / 2;
  }

  std::vector<std::vector<int>> random_effects_of(n_row_slots);
  for (const Entry& entry : entries) {
    require(in_range(entry.slot, 0, n_slots), "an entry's slot is out of range");
    require(in_range(entry.constant, kOne, kMaxIndex), "an entry's constant is out of range");
    require(in_range(entry.multiplier, kOne, n_multipliers),
            "an entry's multiplier is out of range");
    require(in_range(entry.effect, kOne, n_effects), "an entry's effect is out of range");
    n_constants = std::max(n_constants, entry.constant + 1);
    if (entry.slot < n_row_slots && entry.effect != kOne && random[entry.effect]) {
      random_effects_of[entry.slot].push_back(entry.effect);
    }
  }
  active_index.assign(n_slots, -1);
  for (int slot = 0; slot < n_row_slots; ++slot) {
    if (random_effects_of[slot].empty()) continue;
    active_index[slot] = static_cast<int>(active_slots.size());
    active_slots.push_back(slot);
  }
  for (const Channel& channel : channels) {
    require(!channel.scaled || active_index[channel.first_slot + channel.columns.size()] < 0,
            "a channel's scale cannot depend on the factors");
  }
  require(known_rank >= 0, "known_rank is negative");
  rank = std::min({n_factors, known_rank, structural_rank(random_effects_of, n_effects)});
}

void validate(const Task& task) {
  const Structure& structure = task.structure;
  const Subjects& subjects = task.subjects;
  const Settings& settings = task.settings;
  require(structure.rank <= kMaxRank, "the rows touch more than 30 directions of the factors");
  require(settings.tolerance > 0 && settings.tolerance < 1, "tolerance must be between 0 and 1");
  require(settings.max_nodes >= 1 && settings.max_nodes <= 1e9, "max_nodes must be 1 to 1e9");
  require(subjects.n_constants >= structure.n_constants, "constants has too few columns");
  require(subjects.roots || structure.n_root_values == 0, "Gaussian blocks need roots");
  for (const Table& table : subjects.tables) {
    require(table.offsets[0] == 0 && table.offsets[subjects.count] == table.n_rows &&
                std::is_sorted(table.offsets, table.offsets + subjects.count + 1),
            "offsets must rise from 0 to the number of rows");
    require(std::adjacent_find(table.offsets, table.offsets + subjects.count + 1,
                               [](Index a, Index b) { return b - a > kMaxRowsEach; }) ==
                table.offsets + subjects.count + 1,
            "a subject has over a million rows in one table");
    require(std::all_of(table.weights, table.weights + table.n_rows,
                        [](double weight) { return weight >= 0 && std::isfinite(weight); }),
            "row weights must be finite and non-negative");
  }
  int future_table = -1;
  for (const Channel& channel : structure.channels) {
    require(in_range(channel.table, 0, static_cast<Index>(subjects.tables.size())),
            "a channel's table is missing");
    const Table& table = subjects.tables[channel.table];
    for (int column : channel.columns) {
      require(in_range(column, kOne, table.n_columns), "a channel's column is missing");
    }
    if (!channel.future) continue;
    require(future_table < 0 || std::equal(table.offsets, table.offsets + subjects.count + 1,
                                           subjects.tables[future_table].offsets),
            "future channels must share one table's offsets");
    future_table = channel.table;
    require(settings.panel_size > 0, "future channels need panel_integrals");
    require(!task.outputs.gradient && !task.outputs.hessian,
            "a forecast has no gradient or Hessian");
    for (Index i = 0; i <= subjects.count; ++i) {
      require(table.offsets[i] % settings.panel_size == 0, "future rows must fill whole panels");
    }
  }
  if (task.flow) validate_flow(task, future_table);
  const SphereRule& spheres = settings.spheres;
  if (spheres.count > 0 || structure.rank > kMaxGridRank) {
    require(spheres.count > 0 && structure.rank >= kMinSphereRank,
            "the spheres do not suit the rank");
    require(in_range(spheres.n_corners, SphereRule::kFewestCorners, SphereRule::kMostCorners) &&
                spheres.n_corners % SphereRule::kFewestCorners == 0,
            "the number of corners is out of range");
    require(*std::min_element(spheres.copies, spheres.copies + spheres.count) > 0 &&
                *std::max_element(spheres.copies, spheres.copies + spheres.count) > 1,
            "each radius needs a sphere, and one needs two");
    require(std::all_of(spheres.generators, spheres.generators + structure.rank,
                        [&](Index bits) { return in_range(bits, 0, spheres.n_corners); }),
            "a generator is out of range");
  }
  const HermiteRules& rules = settings.rules;
  require(rules.count > 0 && rules.offsets[0] == 0, "there is no Gauss-Hermite rule");
  for (int k = 0; k < rules.count; ++k) {
    require(rules.offsets[k + 1] > rules.offsets[k] + rules.orders[k] % 2 && rules.orders[k] > 1,
            "a Gauss-Hermite rule has no pair of nodes");
  }
}

}  // namespace jointsurv
