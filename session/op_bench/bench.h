// chorus doctor --bench: times each op of a model alone, on one device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "parallel/world.h"
#include "session/options.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

// An empty list stands for its default.
struct BenchOptions {
  bool enabled = false;
  std::vector<std::string> models;
  std::vector<std::string> steps;
  std::vector<std::string> ops;
  std::optional<int> tensor_ranks;  // by default, each model's own layout
  std::optional<int> expert_ranks;
  double seconds_per_op = 0.05;
  std::optional<double> peak_tflops;  // else measured
  std::optional<double> peak_gbps;
  bool json = false;
};

ExitCode BenchOps(const SessionOptions& options, const BenchOptions& flags, World& world,
                  Console& console);

}  // namespace chorus
