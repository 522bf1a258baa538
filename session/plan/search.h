// Finds the layouts on which a model fits, and ranks them.
#pragma once

#include <vector>

#include "session/plan/forecast.h"

namespace chorus::plan {

struct LayoutSearch {
  const PlannedSession& options;
  const ModelConfig& config;
  const Hardware& hardware;
  Workload workload;
  std::vector<Forecast> layouts;  // the best first
  int too_large = 0;              // how many layouts did not fit
};

// Fills in `layouts` and `too_large`. If none fits, the error says why, and how many ranks or
// what quantisation would help.
absl::Status FindLayouts(LayoutSearch& search);

}  // namespace chorus::plan
