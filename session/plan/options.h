// The inputs of chorus plan.
#pragma once

#include <optional>
#include <string>

#include "session/options.h"

namespace chorus::plan {

// The machines, and which layouts to try on them.
struct PlanOptions {
  std::string gpu;
  int ranks = 1;
  std::optional<int> ranks_per_node;
  std::optional<double> memory_gb;
  std::optional<double> nccl_gb;
  std::optional<double> network_gbps;
  ParallelSizes pinned{0, 0, 0, 0};  // a size of 0 lets the plan choose
};

struct PlannedSession : SessionOptions {
  PlanOptions plan;
  RequestLimits limits;
};

}  // namespace chorus::plan
