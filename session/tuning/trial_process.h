// Runs trials in worker processes, so that this process survives a candidate that crashes or hangs.
#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "session/tuning/results.h"

namespace chorus::tuning {

// The candidates that support the op, and that this process can run on `gpu`.
KernelSet CandidatesFor(const cuda::OpShape& shape, int64_t size, const cuda::Gpu& gpu);

struct TrialOptions {
  WorkerSetting setting;
  // No trial or worker begins after this long.
  double seconds = std::numeric_limits<double>::infinity();
  std::function<void(double fraction)> on_progress;  // optional
};

// Adds to `results`, where a kernel that was only checked has a time of 0. After an error, or with
// kDeadlineExceeded, some trials have not been run.
absl::Status RunTrials(std::vector<Trial> trials, const TrialOptions& options, Results& results);

}  // namespace chorus::tuning
