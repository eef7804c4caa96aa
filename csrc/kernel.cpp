// The steps of one integral. Compiled once for each instruction set.
#include <optional>

#include "forecast.h"
#include "grid.h"
#include "hessian.h"
#include "occupancy.h"
#include "spheres.h"
#include "worker.h"

namespace jointsurv::JOINTSURV_ISA {
namespace {

class Kernel final : public Worker {
 public:
  explicit Kernel(const Task& task)
      : task_(task),
        outputs_(task.outputs),
        batch_(task),
        gaussian_(task.structure),
        mode_(task.structure, task.settings.tolerance),
        orders_(task.settings, task.structure.rank, outputs_.hessian),
        line_(outputs_.hessian),
        sums_rows_((outputs_.gradient && !outputs_.hessian) || !outputs_.row_means.empty()),
        moments_(task.structure, mass_degree(task), outputs_.gradient ? 1 : 0),
        gradient_(1, task.structure.n_parameters),
        sums_{&moments_.mass} {
    if (task.settings.spheres.count > 0) {
      spheres_.emplace(task.settings, task.structure.rank, outputs_.hessian);
    }
    if (sums_rows_) sums_.push_back(&moments_.rows);
    if (task.flow) occupancy_.emplace(task);
    if (outputs_.panel_risks && !task.flow) forecast_.emplace(task);
    if (outputs_.hessian) {
      features_.emplace(task.structure, moments_.mass);
      hessian_.emplace(task.structure, *features_);
      for (Sums* sums : features_->sums()) sums_.push_back(sums);
    }
  }

  int lanes() const override { return kLanes; }

  void integrate(const Index* subjects, int count) override {
    choose_rule(subjects, count);
    waste_ = std::max(waste_ + orders_.padding() - survey_cost_, 0.0);
    on_spheres_ = any(orders_.too_large);
    if (on_spheres_ && any(!orders_.too_large)) return integrate_apart(subjects, count);
    if (!on_spheres_) confirm_grids();
    sweep();
    store_integrals();
    if (forecast_) forecast_->store(batch_, moments_.inverse_mass);
    if (occupancy_) occupancy_->store(batch_, moments_.inverse_mass);
    if (outputs_.gradient || outputs_.factor_mean) {
      moments_.find_coordinates();
      moments_.find_factors(gaussian_, mode_);
    }
    if (outputs_.factor_mean) store_factors();
    if (!outputs_.row_means.empty()) store_row_means();
    if (outputs_.gradient) differentiate();
  }

  bool is_wasteful() const override { return waste_ > 2 * survey_cost_; }

  void survey(const Index* subjects, int count, double* shapes) override {
    choose_rule(subjects, count);
    const Vec shape = orders_.shape();
    for (int l = 0; l < count; ++l) shapes[l] = lane(shape, l);
  }

  void flush(double* gradient, double* hessian) override {
    waste_ = 0;
    if (!outputs_.gradient) return;
    for (int k = 0; k < task_.structure.n_parameters; ++k) gradient[k] = sum_lanes(gradient_[0][k]);
    gradient_.zero();
    if (hessian_) hessian_->flush(hessian);
  }

 private:
  static int mass_degree(const Task& task) {
    if (task.outputs.hessian) return 2 * Features::degree(task.structure);
    return task.outputs.gradient || task.outputs.factor_mean ? 2 : 0;
  }

  void choose_rule(const Index* subjects, int count) {
    batch_.load(subjects, count);
    gaussian_.condition(batch_);
    mode_.find(batch_, gaussian_);
    orders_.choose(batch_, mode_);
  }

  // Those on grids, then those on spheres.
  void integrate_apart(const Index* subjects, int count) {
    const Vec kinds = select(orders_.too_large, Vec(1.0), Vec(0.0));
    for (double kind : {0.0, 1.0}) {
      Index alike[kLanes];
      int n_alike = 0;
      for (int l = 0; l < count; ++l) {
        if (lane(kinds, l) == kind) alike[n_alike++] = subjects[l];
      }
      integrate(alike, n_alike);
    }
  }

  // Grows each grid that is in doubt until its mass settles, or a limit is reached.
  void confirm_grids() {
    const auto mass = [&] {
      moments_.start(batch_);
      grid_.sweep(batch_, mode_, orders_.axes, line_, {&moments_.mass},
                  [&] { moments_.add_mass(line_, grid_); });
      return moments_.finish();
    };
    const double settled = std::max(task_.settings.tolerance / 4, 1e-13);  // Rounding is as large.
    Mask open = orders_.doubtful(batch_, mode_);
    for (Vec before = any(open) ? mass() : Vec(0.0); any(open);) {
      orders_.grow(open);
      const Vec after = mass();
      const Mask moved = abs(after - before) > settled * after;
      open = open && moved && orders_.nodes > 0.0;
      before = after;
    }
  }

  void sweep() {
    moments_.start(batch_);
    if (features_) features_->start(batch_);
    if (forecast_) forecast_->start(batch_);
    if (occupancy_) occupancy_->start(batch_);
    if (on_spheres_) {
      mode_.recentre(batch_, gaussian_);
      spheres_->sweep(batch_, mode_, line_, sums_, [&] { add_line(*spheres_); });
    } else {
      grid_.sweep(batch_, mode_, orders_.axes, line_, sums_, [&] { add_line(grid_); });
    }
  }

  template <class Rule>
  void add_line(Rule& rule) {
    moments_.add_mass(line_, rule);
    if (sums_rows_) moments_.add_rows(batch_, line_, rule);
    if (features_) features_->add(batch_, line_, rule);
    if (forecast_) forecast_->add(batch_, line_);
    if (occupancy_) occupancy_->add(batch_, line_);
  }

  void store_integrals() {
    const Vec mass = moments_.finish() / (on_spheres_ ? spheres_->rounds : Vec(1.0));
    const Vec log_integral = gaussian_.log_integral + mode_.log_peak + log(mass);
    const Vec error = on_spheres_ ? spheres_->error : Vec(0.0);
    store(outputs_.log_integral, &log_integral, 1);
    store(outputs_.nodes, on_spheres_ ? &spheres_->nodes : &orders_.nodes, 1);
    store(outputs_.error, &error, 1);
  }

  void differentiate() {
    const int size = task_.structure.n_parameters;
    if (features_) {
      features_->finish(batch_, mode_, on_spheres_ ? nullptr : orders_.axes, moments_);
    } else {
      moments_.find_slot_slopes(batch_);
    }
    moments_.find_scores(batch_, gaussian_, mode_);
    // The Hessian is a difference of large terms, so all of them must have the rule's own error.
    if (hessian_) hessian_->add(batch_, gaussian_, mode_, moments_, *features_);
    if (on_spheres_) {
      moments_.steady(batch_, mode_);
      moments_.find_factors(gaussian_, mode_);
      moments_.find_scores(batch_, gaussian_, mode_);
    }
    add_scaled(gradient_[0], batch_.weight, moments_.scores[0], size);
    if (outputs_.scores) store(outputs_.scores, moments_.scores[0], size);
  }

  void store(double* target, const Vec* values, Index size) const {
    for (int l = 0; l < batch_.count; ++l) {
      for (Index k = 0; k < size; ++k) target[batch_.subjects[l] * size + k] = lane(values[k], l);
    }
  }

  void store_factors() {
    const int q = task_.structure.n_factors;
    const Vec* mean = moments_.factors[0] + 1;
    covariance_.shape(q, q);
    for (int k = 0; k < q; ++k) {
      for (int l = 0; l < q; ++l)
        covariance_[k][l] = moments_.factors[k + 1][l + 1] - mean[k] * mean[l];
    }
    store(outputs_.factor_mean, mean, q);
    store(outputs_.factor_covariance, covariance_[0], q * q);
  }

  void store_row_means() const {
    for (std::size_t c = 0; c < batch_.ranges.size(); ++c) {
      const Index* offsets = task_.subjects.tables[task_.structure.channels[c].table].offsets;
      const Vec* sums = moments_.rows.total[0] + batch_.ranges[c].begin;
      for (int l = 0; l < batch_.count; ++l) {
        const Index begin = offsets[batch_.subjects[l]], end = offsets[batch_.subjects[l] + 1];
        for (Index r = begin; r < end; ++r) {
          outputs_.row_means[c][r] = lane(sums[r - begin], l) * lane(moments_.inverse_mass, l);
        }
      }
    }
  }

  const Task& task_;
  const Outputs& outputs_;
  Batch batch_;
  Gaussian gaussian_;
  Mode mode_;
  Orders orders_;
  Line line_;
  Grid grid_;
  std::optional<Spheres> spheres_;
  bool on_spheres_ = false;
  const double survey_cost_ = outputs_.hessian ? 20 : 50;  // In nodes.
  double waste_ = 0;                                       // The recent padding, beyond that.
  const bool sums_rows_;
  Moments moments_;
  std::optional<Features> features_;
  std::optional<Hessian> hessian_;
  std::optional<Forecast> forecast_;
  std::optional<Occupancy> occupancy_;
  Matrix gradient_, covariance_;
  std::vector<Sums*> sums_;  // All that the rule adds to.
};

}  // namespace

Worker* new_worker(const Task& task) { return new Kernel(task); }

}  // namespace jointsurv::JOINTSURV_ISA
