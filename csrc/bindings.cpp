// The only file that knows pybind11. It checks shapes; problem.cpp checks contents.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <tuple>

#include "driver.h"

namespace py = pybind11;

namespace jointsurv {
namespace {

using Doubles = py::array_t<double, py::array::c_style>;
using Indices = py::array_t<Index, py::array::c_style>;
using ChannelTuple = std::tuple<std::string, int, std::vector<int>, bool, bool>;
using TableTuple = std::tuple<Indices, Doubles, Doubles>;
using RulesTuple = std::tuple<Indices, Indices, Doubles, Doubles>;
using SpheresTuple = std::tuple<Doubles, Doubles, Indices, Indices, Index>;
using FlowTuple = std::tuple<int, Indices, Doubles, int, Doubles>;

constexpr Index kAnySize = -1;

template <class Array>
auto checked(const Array& array, const std::string& name, const std::vector<Index>& shape) {
  bool fits = array.ndim() == static_cast<Index>(shape.size());
  std::string wanted;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    fits = fits && (shape[k] == kAnySize || shape[k] == array.shape(k));
    wanted += (k ? ", " : "") + (shape[k] == kAnySize ? "any" : std::to_string(shape[k]));
  }
  if (!fits) throw py::value_error(name + " must have shape (" + wanted + ")");
  return array.data();
}

const double* checked(const std::optional<Doubles>& array, const std::string& name,
                      const std::vector<Index>& shape) {
  return array ? checked(*array, name, shape) : nullptr;
}

RowFunction row_function(const std::string& name) {
  if (name == "exp") return RowFunction::kExp;
  if (name == "softplus") return RowFunction::kSoftplus;
  if (name == "probit") return RowFunction::kProbit;
  if (name == "beta") return RowFunction::kBeta;
  throw py::value_error("unknown row function '" + name + "'");
}

Structure make_structure(int n_multipliers, const std::vector<std::array<int, 2>>& loadings,
                         const std::vector<std::array<int, 4>>& entries,
                         const std::vector<ChannelTuple>& channels, std::vector<int> sizes,
                         std::optional<int> known_rank) {
  std::vector<Loading> all_loadings;
  std::vector<Entry> all_entries;
  std::vector<Channel> all_channels;
  for (const auto& l : loadings) all_loadings.push_back({l[0], l[1]});
  for (const auto& e : entries) all_entries.push_back({e[0], e[1], e[2], e[3]});
  for (const auto& [function, table, columns, scaled, future] : channels) {
    all_channels.push_back({row_function(function), table, columns, scaled, future});
  }
  return {n_multipliers, all_loadings, all_entries,
          all_channels,  sizes,        known_rank.value_or(kMaxIndex)};
}

Table make_table(const TableTuple& arrays, Index n_subjects) {
  const auto& [offsets, weights, columns] = arrays;
  Table table{};
  table.offsets = checked(offsets, "a table's offsets", {n_subjects + 1});
  table.weights = checked(weights, "a table's weights", {kAnySize});
  table.n_rows = weights.shape(0);
  table.columns = checked(columns, "a table's columns", {kAnySize, table.n_rows});
  if (columns.shape(0) > kMaxIndex) throw py::value_error("a table has too many columns");
  table.n_columns = static_cast<int>(columns.shape(0));
  return table;
}

HermiteRules make_rules(const RulesTuple& arrays) {
  const auto& [orders, offsets, nodes, weights] = arrays;
  HermiteRules rules{};
  rules.orders = checked(orders, "orders", {kAnySize});
  rules.count = static_cast<int>(orders.shape(0));
  rules.offsets = checked(offsets, "the rules' offsets", {rules.count + 1});
  rules.nodes = checked(nodes, "nodes", {rules.offsets[rules.count]});
  rules.weights = checked(weights, "the rules' weights", {rules.offsets[rules.count]});
  return rules;
}

SphereRule make_spheres(const std::optional<SpheresTuple>& arrays, int rank) {
  SphereRule rule{};
  if (!arrays) return rule;
  const auto& [radii, weights, copies, generators, n_corners] = *arrays;
  rule.radii = checked(radii, "radii", {kAnySize});
  rule.count = static_cast<int>(radii.shape(0));
  rule.weights = checked(weights, "the spheres' weights", {rule.count});
  rule.copies = checked(copies, "copies", {rule.count});
  rule.generators = checked(generators, "generators", {rank});
  rule.n_corners = n_corners;
  return rule;
}

Flow make_flow(const FlowTuple& parts, const Structure& structure, Index n_subjects) {
  const auto& [n_states, moves, start, table, arrival_weights] = parts;
  const auto& channels = structure.channels;
  const Index n_moves =
      std::count_if(channels.begin(), channels.end(), [](const Channel& c) { return c.future; });
  Flow flow{};
  flow.n_states = n_states;
  flow.moves = checked(moves, "a flow's moves", {n_moves, 3});
  flow.start = checked(start, "a flow's start", {n_subjects, kAnySize});
  flow.size = static_cast<int>(std::min<Index>(start.shape(1), kMaxIndex));
  flow.table = table;
  flow.arrival_weights = checked(arrival_weights, "a flow's arrival weights", {kAnySize});
  flow.n_arrivals = static_cast<int>(std::min<Index>(arrival_weights.shape(0), kMaxIndex));
  return flow;
}

py::dict integrate(const Structure& structure, const Doubles& parameters, const Doubles& constants,
                   const std::optional<Doubles>& linear, const std::optional<Doubles>& roots,
                   const std::vector<TableTuple>& tables, const std::optional<Doubles>& weights,
                   const RulesTuple& rules, const std::optional<SpheresTuple>& spheres,
                   const std::optional<Doubles>& panel_integrals,
                   const std::optional<FlowTuple>& flows, double tolerance, double max_nodes,
                   bool gradient, bool hessian, bool scores, bool factors, bool row_means,
                   const std::string& instruction_set, int threads, const py::function& poll) {
  const Index p = structure.n_parameters, q = structure.n_factors;
  Subjects subjects{};
  subjects.constants = checked(constants, "constants", {kAnySize, kAnySize});
  const Index n = subjects.count = constants.shape(0);
  subjects.n_constants = static_cast<int>(std::min<Index>(constants.shape(1), 1 << 30));
  subjects.linear = checked(linear, "linear", {n, structure.n_row_slots});
  subjects.roots = checked(roots, "roots", {n, structure.n_root_values});
  subjects.weights = checked(weights, "weights", {n});
  for (const TableTuple& table : tables) subjects.tables.push_back(make_table(table, n));

  Settings settings{tolerance, max_nodes, make_rules(rules), make_spheres(spheres, structure.rank),
                    nullptr,   0};
  if (panel_integrals) {
    const Index size = panel_integrals->ndim() ? panel_integrals->shape(0) : 0;
    settings.panel_integrals = checked(panel_integrals, "panel_integrals", {size, size});
    settings.panel_size = static_cast<int>(size);
  }

  Outputs outputs{};
  outputs.gradient = gradient || hessian || scores;
  outputs.hessian = hessian;
  const Flow flow = flows ? make_flow(*flows, structure, n) : Flow{};
  const double* values = checked(parameters, "parameters", {p});
  const Task task{structure, subjects, settings, outputs, values, flows ? &flow : nullptr};
  validate(task);

  py::dict result;
  const auto output = [&](bool wanted, const char* name, const std::vector<Index>& shape) {
    if (!wanted) return static_cast<double*>(nullptr);
    Doubles array(shape);
    result[name] = array;
    return array.mutable_data();
  };
  outputs.log_integral = output(true, "log_integral", {n});
  outputs.nodes = output(true, "nodes", {n});
  outputs.error = output(true, "error", {n});
  outputs.scores = output(scores, "scores", {n, p});
  outputs.factor_mean = output(factors, "factor_mean", {n, q});
  outputs.factor_covariance = output(factors, "factor_covariance", {n, q, q});
  double* gradient_sum = output(outputs.gradient, "gradient", {p});
  double* hessian_sum = output(hessian, "hessian", {p, p});
  Index n_future = 0, n_panels = 0;
  py::list means;
  for (const Channel& channel : structure.channels) {
    const Index n_rows = subjects.tables[channel.table].n_rows;
    if (channel.future) {
      ++n_future;
      n_panels = n_rows / settings.panel_size;
    }
    if (!row_means) continue;
    Doubles array(n_rows);
    outputs.row_means.push_back(array.mutable_data());
    means.append(array);
  }
  if (row_means) result["row_means"] = means;
  outputs.panel_risks =
      output(n_future > 0, "panel_risks", {n_panels, flows ? flow.size : n_future});

  {
    const py::gil_scoped_release released;
    run(task, instruction_set, threads, gradient_sum, hessian_sum, [&] {
      const py::gil_scoped_acquire held;
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      poll();
    });
  }
  return result;
}

}  // namespace
}  // namespace jointsurv

PYBIND11_MODULE(_kernel, module) {
  using namespace jointsurv;
  using namespace pybind11::literals;
  py::class_<Structure>(module, "Structure")
      .def(py::init(&make_structure))
      .def_readonly("n_parameters", &Structure::n_parameters)
      .def_readonly("n_row_slots", &Structure::n_row_slots)
      .def_readonly("rank", &Structure::rank);
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_GRID_RANK") = kMaxGridRank;
  module.attr("MIN_SPHERE_RANK") = kMinSphereRank;
  module.def("instruction_sets", &instruction_sets);
  module.def("integrate", &integrate, "structure"_a, "parameters"_a, "constants"_a, "linear"_a,
             "roots"_a, "tables"_a, "weights"_a, "rules"_a, "spheres"_a, "panel_integrals"_a,
             "flow"_a, "tolerance"_a, "max_nodes"_a, "gradient"_a, "hessian"_a, "scores"_a,
             "factors"_a, "row_means"_a, "instruction_set"_a, "threads"_a, "poll"_a);
}
