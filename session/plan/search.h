// Finds the layouts on which a model fits, and ranks them.
#pragma once

#include <vector>

#include "session/plan/forecast.h"

namespace chorus::plan {

struct Findings {
  const PlannedSession& options;
  const ModelConfig& config;
  const Hardware& hardware;
  Workload workload;
  std::vector<Forecast> layouts;  // the best first
  int too_large = 0;              // how many others were tried
};

// Fills in the last two. If no layout fits, the error says why, and how many ranks would do.
absl::Status FindLayouts(Findings& findings);

}  // namespace chorus::plan
