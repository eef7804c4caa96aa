// What the kernel integrates, in terms that know nothing of formulas, causes or baselines.
// README.md gives the integrand, and defines effects, slots, rows and the other words used here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace jointsurv {

using Index = std::int64_t;

// In place of a column, multiplier or effect: the number 1.
constexpr int kOne = -1;
// A grid has at least two nodes an axis, so its cost is exponential in the rank.
constexpr int kMaxGridRank = 12;
// The ranks that spheres can take.
constexpr int kMinSphereRank = 6, kMaxRank = 30;
// The most slots, columns, multipliers or loadings.
constexpr int kMaxIndex = 20000;

struct Entry {
  int slot, constant, multiplier, effect;
};

struct Loading {
  int effect, factor;
};

enum class RowFunction { kExp, kSoftplus, kProbit, kBeta };

struct Channel {
  RowFunction function;
  int table;
  std::vector<int> columns;  // One for each slot, in order.
  bool scaled;               // One more slot, free of z, holds the log of a factor on the weights.
  bool future;               // Not part of the integrand: its hazards are forecast.
  int index = 0, first_slot = 0;
};

// Slots are numbered through the channels, then through the Gaussian blocks. Parameters are the
// multipliers, then the loadings. `known_rank` is the caller's promise that the rank is no higher.
// The constructor throws std::invalid_argument on a bad index.
struct Structure {
  Structure(int n_multipliers, std::vector<Loading> loadings, std::vector<Entry> entries,
            std::vector<Channel> channels, std::vector<int> gaussian_sizes, int known_rank);

  int n_multipliers;
  std::vector<Loading> loadings;  // Sorted by effect.
  std::vector<Entry> entries;
  std::vector<Channel> channels;
  std::vector<int> gaussian_sizes;

  int n_parameters = 0, n_effects = 0, n_factors = 0, n_constants = 0;
  int n_row_slots = 0, n_slots = 0, n_root_values = 0;
  std::vector<int> first_loading;  // By effect, with one more at the end.
  std::vector<int> active_slots;   // Row slots that depend on z.
  std::vector<int> active_index;   // By slot: its place in active_slots, or -1.
  int rank = 0;                    // Directions of z that rows can touch.
  bool has_beta = false;           // If so, the integrand may not be log-concave.
};

// Ragged rows: subject i owns offsets[i] up to offsets[i + 1].
struct Table {
  const Index* offsets;
  const double* weights;
  const double* columns;  // n_columns by n_rows.
  Index n_rows;
  int n_columns;
};

struct Subjects {
  Index count;
  const double* constants;  // count by n_constants.
  int n_constants;
  const double* linear;   // count by n_row_slots, or null.
  const double* roots;    // count by n_root_values: each block's upper triangle, by rows; or null.
  const double* weights;  // Applied to the summed gradient and Hessian only; or null.
  std::vector<Table> tables;
};

// Gauss-Hermite rules in increasing order, each as its non-negative nodes in increasing order.
// Weights include the factor exp(x^2 / 2).
struct HermiteRules {
  const Index *orders, *offsets;
  const double *nodes, *weights;
  int count;
};

// Spheres of some radii. Weights include the factor exp(radius^2 / 2). At corner i of the cube,
// coordinate j is negative if i and generators[j] share an odd number of bits.
struct SphereRule {
  static constexpr int kFewestCorners = 64, kMostCorners = 1 << 16;
  const double *radii, *weights;
  const Index* copies;  // The number of spheres at each radius.
  int count;            // 0 if only grids may be used.
  const Index* generators;
  Index n_corners;
};

struct Settings {
  double tolerance;
  double max_nodes;
  HermiteRules rules;
  SphereRule spheres;
  // Future rows come in panels of panel_size. Row j of this square matrix turns a panel's weighted
  // hazards into their integral up to its node j.
  const double* panel_integrals;
  int panel_size;
};

// With a flow, the future channels are moves between states, and their rows are cells of time.
// States from n_states on each count one recurrent event, as a move from that state to itself.
struct Flow {
  int size, n_states;
  // By future channel: its source, its target, and its column of `table`, or kOne if no move from
  // that source depends on the time spent there.
  const Index* moves;
  const double* start;  // Subjects by size: each state's chance at first.
  // Factors on the moves' cumulative hazards. Cell i has a row for those in the source at first,
  // two for those who enter it in each cell up to i, and one for each time of arrival in cell i.
  int table;
  const double* arrival_weights;
  int n_arrivals;
};

// Null pointers are not computed. Arrays are by subject, unless they are per row or panel.
struct Outputs {
  double* log_integral;
  double* nodes;  // Negative where a limit kept the rule from the tolerance.
  double* error;  // On spheres, the standard error of log_integral. On a grid, 0.
  double* scores;
  double* factor_mean;
  double* factor_covariance;
  std::vector<double*> row_means;  // By channel: the expectation of weight * f'(eta).
  double* panel_risks;             // Panels by future channels, or by a flow's states.
  bool gradient, hessian;
};

struct Task {
  const Structure& structure;
  const Subjects& subjects;
  const Settings& settings;
  const Outputs& outputs;
  const double* parameters;
  const Flow* flow;  // Or null.
};

// Throws std::invalid_argument unless every read that the task implies is in bounds.
void validate(const Task& task);

}  // namespace jointsurv
