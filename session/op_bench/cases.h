// The models and steps whose ops are timed.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/decoder/decoder_config.h"
#include "session/op_bench/bench.h"
#include "session/op_timing/step_shape.h"

namespace chorus::bench {

struct Case {
  std::string model;
  DecoderConfig config;
  ParallelSizes layout;  // the ops are those of its first rank
  std::vector<StepShape> steps;
};

absl::StatusOr<std::vector<Case>> ChooseCases(const BenchOptions& options, bool on_gpu);

}  // namespace chorus::bench
