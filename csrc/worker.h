// The boundary between portable code and the kernel's builds, one for each instruction set.
#pragma once

#include "problem.h"

namespace jointsurv {

// One thread's scratch space. Subjects are integrated side by side, one to a vector lane, and no
// subject's result depends on its neighbours.
class Worker {
 public:
  virtual ~Worker() = default;
  virtual int lanes() const = 0;
  // Integrates `count` subjects, at most lanes(), and adds them to the running sums.
  virtual void integrate(const Index* subjects, int count) = 0;
  // Whether padding has cost so much since the last flush that a survey would pay.
  virtual bool is_wasteful() const = 0;
  // Gives each subject a number. Those whose numbers are close waste the least side by side.
  virtual void survey(const Index* subjects, int count, double* shapes) = 0;
  // Writes out the running sums that the task asks for, and restarts them. Of the Hessian, it
  // writes the lower triangle.
  virtual void flush(double* gradient, double* hessian) = 0;
};

using WorkerFactory = Worker* (*)(const Task&);

namespace portable {
Worker* new_worker(const Task& task);
}
namespace neon {
Worker* new_worker(const Task& task);
}
namespace avx2 {
Worker* new_worker(const Task& task);
}
namespace avx512 {
Worker* new_worker(const Task& task);
}

}  // namespace jointsurv
