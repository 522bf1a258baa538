// Upkeep is work that all ranks do together, while no request runs.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace chorus::server {

struct UpkeepRequest {
  enum class Kind {
    kNothing,  // tells ranks that wait for upkeep that rank 0 is alive
    kReloadWeights,
    kClearPrefixCache,
    kReleaseMemory,
    kResumeMemory,
    kExit,
  };

  Kind kind = Kind::kNothing;
  // What to release or resume.
  bool weights = true;
  bool cache = true;
  // Of kReloadWeights. Both are canonical.
  std::string folder;
  std::string root;
};

// What came of a request, and the state in which it has left every rank's Session.
struct UpkeepOutcome {
  absl::Status status;
  bool can_run = true;
  bool has_weights = true;
};

}  // namespace chorus::server
