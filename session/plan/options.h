// What a plan is asked about.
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
  ParallelSizes pinned{0, 0, 0, 0};  // 0 is for the plan to choose
};

struct PlannedSession : SessionOptions {
  PlanOptions plan;
  RequestLimits limits;
};

}  // namespace chorus::plan
