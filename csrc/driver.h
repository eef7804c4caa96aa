// Chooses an instruction set and shares subjects among threads.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "problem.h"

namespace jointsurv {

// The builds that this processor can run, fastest first.
std::vector<std::string> instruction_sets();

// Runs a validated task, and fills `gradient` and `hessian` where it asks for them. Fixed blocks of
// subjects are summed in order, so `threads` cannot change a result. `poll` is called now and then
// on the calling thread; if it throws, the work stops and the exception is passed on.
void run(const Task& task, const std::string& instruction_set, int threads, double* gradient,
         double* hessian, const std::function<void()>& poll);

}  // namespace jointsurv
