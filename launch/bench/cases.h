// The models and steps whose ops are timed.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launch/op_timing/step_shape.h"
#include "launch/options/options.h"
#include "models/decoder/decoder_config.h"

namespace chorus::bench {

struct Case {
  std::string model;
  DecoderConfig config;
  ParallelSizes layout;  // the ops are those of its first rank
  std::vector<StepShape> steps;
};

absl::StatusOr<std::vector<Case>> ChooseCases(const BenchOptions& options, bool on_gpu);

}  // namespace chorus::bench
