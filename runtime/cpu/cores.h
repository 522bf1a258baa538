// Finds how many threads a rank should run.
#pragma once

#include "absl/status/statusor.h"
#include "parallel/communicator.h"

namespace chorus::cpu {

struct CoreShare {
  int threads = 1;
  // Each rank is bound to a single core while others on the machine have no rank.
  bool bound_to_one_core = false;
};

// This rank's share of the physical cores that it may use, within its control group's quota.
// Collective on `node`, the ranks of this machine.
absl::StatusOr<CoreShare> ShareCores(Communicator& node);

}  // namespace chorus::cpu
