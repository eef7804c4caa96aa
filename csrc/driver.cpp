#include "driver.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "worker.h"

namespace jointsurv {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPollInterval = std::chrono::milliseconds(100);
// Small blocks share out well among threads. Large ones hold more subjects that are alike.
constexpr Index kSmallestBlock = 64, kLargeBlock = 512;
constexpr Index kFewBlocks = 16, kMostBlocks = 128;
constexpr Index kMostPartialSums = Index{1} << 23;

std::vector<std::pair<std::string, WorkerFactory>> runnable_builds() {
  std::vector<std::pair<std::string, WorkerFactory>> builds;
#if defined(JOINTSURV_X86)
  if (__builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq")) {
    builds.emplace_back("avx512", avx512::new_worker);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    builds.emplace_back("avx2", avx2::new_worker);
  }
#elif defined(JOINTSURV_NEON)
  builds.emplace_back("neon", neon::new_worker);
#endif
  builds.emplace_back("portable", portable::new_worker);
  return builds;
}

WorkerFactory find_build(const std::string& name) {
  for (const auto& [candidate, factory] : runnable_builds()) {
    if (candidate == name) return factory;
  }
  throw std::invalid_argument("this processor cannot run the instruction set '" + name + "'");
}

// Lanes are padded to the longest subject beside them, so like is put next to like.
std::vector<Index> by_row_count(const Subjects& subjects, Index begin, Index end) {
  std::vector<Index> order(end - begin), rows(end - begin);
  std::iota(order.begin(), order.end(), begin);
  for (const Table& table : subjects.tables) {
    for (Index i = begin; i < end; ++i) rows[i - begin] += table.offsets[i + 1] - table.offsets[i];
  }
  if (!std::is_sorted(rows.begin(), rows.end())) {
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return rows[a - begin] < rows[b - begin]; });
  }
  return order;
}

void sort_by_shape(Worker& worker, Index* subjects, Index count) {
  std::vector<double> shapes(count);
  const Index lanes = worker.lanes();
  for (Index i = 0; i < count; i += lanes) {
    worker.survey(subjects + i, static_cast<int>(std::min(lanes, count - i)), &shapes[i]);
  }
  std::vector<std::pair<double, Index>> sorted;
  for (Index i = 0; i < count; ++i) sorted.emplace_back(shapes[i], subjects[i]);
  std::stable_sort(sorted.begin(), sorted.end(), [](auto a, auto b) { return a.first < b.first; });
  for (Index i = 0; i < count; ++i) subjects[i] = sorted[i].second;
}

class Blocks {
 public:
  Blocks(const Task& task, WorkerFactory factory)
      : task_(task),
        factory_(factory),
        n_gradient_(task.outputs.gradient ? task.structure.n_parameters : 0),
        n_sums_(n_gradient_ * (task.outputs.hessian ? n_gradient_ + 1 : 1)) {
    const Index most = std::clamp(kMostPartialSums / (n_sums_ + 1), Index{2}, kMostBlocks);
    // Writing out a block's Hessian costs about as much as a subject for each parameter.
    const Index wanted =
        std::max({std::min(task.subjects.count / kFewBlocks, kLargeBlock),
                  task.subjects.count / most, task.outputs.hessian ? 3 * n_gradient_ : 0});
    size_ = kSmallestBlock * (wanted / kSmallestBlock + 1);
    count_ = (task.subjects.count + size_ - 1) / size_;
    sums_.resize(count_ * n_sums_);
  }

  Index count() const { return count_; }
  void stop() { stopped_ = true; }

  template <class Callback>
  void work(Callback&& after_each_vector) {
    const std::unique_ptr<Worker> worker(factory_(task_));
    const Index lanes = worker->lanes();
    for (Index block = next_++; block < count_; block = next_++) {
      const Index begin = block * size_, end = std::min(begin + size_, task_.subjects.count);
      std::vector<Index> order = by_row_count(task_.subjects, begin, end);
      bool surveyed = false;
      for (Index i = 0; i < end - begin; i += lanes) {
        if (stopped_) return;
        if (!surveyed && worker->is_wasteful()) {
          sort_by_shape(*worker, &order[i], end - begin - i);
          surveyed = true;
        }
        worker->integrate(&order[i], static_cast<int>(std::min(lanes, end - begin - i)));
        after_each_vector();
      }
      double* sums = sums_.data() + block * n_sums_;
      worker->flush(sums, sums + n_gradient_);
    }
  }

  void total(double* gradient, double* hessian) const {
    std::vector<double> sum(n_sums_);
    for (Index block = 0; block < count_; ++block) {
      for (Index k = 0; k < n_sums_; ++k) sum[k] += sums_[block * n_sums_ + k];
    }
    std::copy(sum.begin(), sum.begin() + n_gradient_, gradient);
    const double* lower = sum.data() + n_gradient_;
    for (Index a = 0; a < n_gradient_ && task_.outputs.hessian; ++a) {
      for (Index b = 0; b <= a; ++b) {
        hessian[a * n_gradient_ + b] = hessian[b * n_gradient_ + a] = lower[a * n_gradient_ + b];
      }
    }
  }

 private:
  const Task& task_;
  WorkerFactory factory_;
  Index n_gradient_, n_sums_, size_, count_;
  std::vector<double> sums_;
  std::atomic<Index> next_{0};
  std::atomic<bool> stopped_{false};
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& build : runnable_builds()) names.push_back(build.first);
  return names;
}

void run(const Task& task, const std::string& instruction_set, int threads, double* gradient,
         double* hessian, const std::function<void()>& poll) {
  if (threads < 1) throw std::invalid_argument("threads must be at least 1");
  Blocks blocks(task, find_build(instruction_set));
  std::vector<std::future<void>> helpers;
  try {
    for (Index k = 1; k < std::min<Index>(threads, blocks.count()); ++k) {
      helpers.push_back(std::async(std::launch::async, [&] { blocks.work([] {}); }));
    }
    auto due = Clock::now() + kPollInterval;
    blocks.work([&] {
      if (Clock::now() < due) return;
      poll();
      due = Clock::now() + kPollInterval;
    });
    for (auto& helper : helpers) {
      while (helper.wait_for(kPollInterval) != std::future_status::ready) poll();
      helper.get();
    }
  } catch (...) {
    blocks.stop();
    throw;  // Destroying the futures joins their threads.
  }
  blocks.total(gradient, hessian);
}

}  // namespace jointsurv
