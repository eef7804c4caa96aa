// The steps of one integral. Compiled once for each instruction set.
#include <optional>

#include "forecast.h"
#include "hessian.h"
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
        rule_(task.settings, task.structure.rank, task.outputs.hessian),
        moments_(task.structure),
        gradient_(1, task.structure.n_parameters) {
    if (outputs_.panel_risks) forecast_.emplace(task);
    if (outputs_.hessian) {
      features_.emplace(task.structure);
      hessian_.emplace(task.structure, features_->count);
    }
  }

  int lanes() const override { return kLanes; }

  void integrate(const Index* subjects, int count) override {
    batch_.load(subjects, count);
    gaussian_.condition(batch_);
    mode_.find(batch_, gaussian_);
    rule_.choose(batch_, mode_);
    sweep();
    const Vec mass = moments_.normalise(batch_);
    const Vec log_integral = gaussian_.log_integral + mode_.log_peak + log(mass);
    store(outputs_.log_integral, &log_integral, 1);
    for (int l = 0; l < count; ++l) outputs_.nodes[subjects[l]] = rule_.nodes[l];
    if (forecast_) forecast_->store(batch_, moments_.inverse_mass);
    if (outputs_.gradient || outputs_.factor_mean) moments_.find_factors(gaussian_, mode_);
    if (outputs_.factor_mean) store_factors();
    if (!outputs_.row_means.empty()) store_row_means();
    if (outputs_.gradient) differentiate();
  }

  void flush(double* gradient, double* hessian) override {
    if (!outputs_.gradient) return;
    for (int k = 0; k < task_.structure.n_parameters; ++k) gradient[k] = sum_lanes(gradient_[0][k]);
    gradient_.zero();
    if (hessian_) hessian_->flush(hessian);
  }

 private:
  void sweep() {
    const bool rows = outputs_.gradient || !outputs_.row_means.empty();
    moments_.start(batch_);
    if (features_) features_->start(batch_);
    if (forecast_) forecast_->start(batch_);
    grid_.sweep(batch_, mode_, rule_, [&] {
      moments_.add_mass(grid_);
      if (rows) moments_.add_rows(batch_, grid_);
      if (features_) features_->add(batch_, grid_);
      if (forecast_) forecast_->add(batch_, grid_);
    });
  }

  void differentiate() {
    const int size = task_.structure.n_parameters;
    moments_.find_scores(batch_, gaussian_, mode_);
    add_scaled(gradient_[0], batch_.weight, moments_.scores[0], size);
    if (outputs_.scores) store(outputs_.scores, moments_.scores[0], size);
    if (!hessian_) return;
    features_->finish(batch_, mode_, rule_, moments_);
    hessian_->add(batch_, gaussian_, mode_, moments_, *features_);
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
      for (int l = 0; l < batch_.count; ++l) {
        const Index begin = offsets[batch_.subjects[l]], end = offsets[batch_.subjects[l] + 1];
        for (Index r = begin; r < end; ++r) {
          outputs_.row_means[c][r] = lane(moments_.rows[batch_.ranges[c].begin + r - begin][0], l);
        }
      }
    }
  }

  const Task& task_;
  const Outputs& outputs_;
  Batch batch_;
  Gaussian gaussian_;
  Mode mode_;
  Rule rule_;
  Grid grid_;
  Moments moments_;
  std::optional<Features> features_;
  std::optional<Hessian> hessian_;
  std::optional<Forecast> forecast_;
  Matrix gradient_, covariance_;
};

}  // namespace

Worker* new_worker(const Task& task) { return new Kernel(task); }

}  // namespace jointsurv::JOINTSURV_ISA
