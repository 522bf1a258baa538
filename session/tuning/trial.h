// A trial checks candidates against our portable kernel for one op at one size, and times them.
// Trials run in a worker process, as a kernel that faults spoils its process's CUDA context.
#pragma once

#include <bitset>
#include <string_view>

#include "runtime/cuda/candidates.h"

namespace chorus::tuning {

using KernelSet = std::bitset<32>;  // by cuda::Kernel

inline size_t BitOf(cuda::Kernel kernel) { return static_cast<size_t>(kernel); }

struct Trial {
  cuda::OpShape shape;
  int64_t size = 0;
  KernelSet candidates;
  bool timed = true;
};

// The program is a worker if this is its only argument. It reads a WorkerSetting and then trials
// from standard input, as bytes, and writes a line of JSON for each event to standard output:
//
//   {"kernel": NAME}     it begins with that kernel; a trial's first is the portable one
//   {"seconds": X}       the kernel is right; X is 0 if it was not to be timed
//   {"wrong": WHY}       its results are not those of the portable one
//   {"failed": WHY}      it caused an error, and the worker ends
//   {"ended": WHOLE}     the trial is over; false if its operands do not fit in memory
//   {"error": WHY}       the worker ends, and no candidate is to blame
//
// A candidate that leaves the op to our kernel gets no verdict.
inline constexpr std::string_view kWorkerArgument = "--run-kernel-trials";

struct WorkerSetting {
  int gpu_index = 0;
  DType dtype = DType::kBF16;
  int block_size = 16;
};

// The worker's main function. Says whether it has run all trials.
bool RunWorker();

}  // namespace chorus::tuning
