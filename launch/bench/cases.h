// The models and steps whose ops are timed.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launch/options/options.h"
#include "models/decoder/decoder_config.h"

namespace chorus::bench {

// Each of `rows` sequences has `context` tokens in the cache, and gets `tokens` more.
struct StepShape {
  int rows;
  int tokens;
  int context = 0;

  // As --steps takes it: "256x1@1024".
  std::string Name() const;
};

struct Case {
  std::string model;
  DecoderConfig config;
  ParallelSizes layout;  // the ops are those of its first rank
  std::vector<StepShape> steps;
};

absl::StatusOr<std::vector<Case>> ChooseCases(const BenchOptions& options, bool on_gpu);

}  // namespace chorus::bench
