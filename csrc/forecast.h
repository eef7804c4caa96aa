// The posterior mean of each future channel's chance of being the first event, panel by panel.
#pragma once

#include "line.h"

namespace jointsurv::JOINTSURV_ISA {

class Forecast {
 public:
  explicit Forecast(const Task& task) : task_(task), size_(task.settings.panel_size) {
    const auto& channels = task.structure.channels;
    for (std::size_t c = 0; c < channels.size(); ++c) {
      if (channels[c].future) causes_.push_back({&channels[c], c});
    }
  }

  void start(const Batch& batch) {
    n_panels_ = batch.tables[causes_[0].channel->table].n_rows / size_;
    risks_.zero(n_panels_, static_cast<Index>(causes_.size()));
  }

  // A panel's fall in survival is shared among the causes in proportion to their integrals of
  // hazard times survival. So risks are never negative, and sum with survival to 1, on any rule.
  void add(const Batch& batch, const Line& line) {
    const int n_causes = static_cast<int>(causes_.size()), m = size_, n = line.length;
    hazards_.shape(n_causes + 3, m);
    survivors_.shape(1, n);
    Vec *total = hazards_[n_causes], *so_far = hazards_[n_causes + 1];
    Vec *survival = hazards_[n_causes + 2], *survivors = survivors_[0];
    std::copy_n(line.mass(), n, survivors);
    for (int panel = 0; panel < n_panels_; ++panel) {
      for (int i = 0; i < n; ++i) {
        std::fill_n(total, m, Vec(0.0));
        for (int k = 0; k < n_causes; ++k) {
          const int first = batch.ranges[causes_[k].index].begin + panel * m;
          const Line::Rows rows = line.rows(*causes_[k].channel, first);
          for (int j = 0; j < m; ++j)
            total[j] += hazards_[k][j] = rows.scale[j] * rows.value[j * n + i];
        }
        Vec cumulative(0.0);
        for (int j = 0; j < m; ++j) {
          const double* integral = task_.settings.panel_integrals + j * m;
          Vec sum(0.0);
          for (int r = 0; r < m; ++r) sum = fma(Vec(integral[r]), total[r], sum);
          so_far[j] = sum;
          cumulative += total[j];
        }
        survival[0] = 1.0;
        for (int j = 1; j < m; ++j) survival[j] = bounded_exp(so_far[0] - so_far[j], 50);
        const Vec left = survivors[i] * bounded_exp(-cumulative, 100);
        const Vec share = (survivors[i] - left) / (dot(total, survival, m) + 1e-280);
        survivors[i] = select(left < 1e-100, Vec(0.0), left);
        for (int k = 0; k < n_causes; ++k)
          risks_[panel][k] += share * dot(hazards_[k], survival, m);
      }
    }
  }

  void store(const Batch& batch, Vec inverse_mass) const {
    const Index* offsets = task_.subjects.tables[causes_[0].channel->table].offsets;
    const Index n_causes = static_cast<Index>(causes_.size());
    for (int l = 0; l < batch.count; ++l) {
      const Index begin = offsets[batch.subjects[l]] / size_ * n_causes;
      const Index end = offsets[batch.subjects[l] + 1] / size_ * n_causes;
      for (Index k = begin; k < end; ++k) {
        task_.outputs.panel_risks[k] = lane(risks_[0][k - begin], l) * lane(inverse_mass, l);
      }
    }
  }

 private:
  struct Cause {
    const Channel* channel;
    std::size_t index;
  };

  const Task& task_;
  const int size_;
  std::vector<Cause> causes_;
  int n_panels_ = 0;
  Matrix risks_, hazards_, survivors_;
};

}  // namespace jointsurv::JOINTSURV_ISA
