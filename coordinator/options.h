// How the ranks reach rank 0.
#pragma once

#include <optional>
#include <string>

namespace chorus {

struct CoordinatorOptions {
  bool forced = false;  // use TCP even with one replica
  std::string host;
  std::optional<int> port;
  double heartbeat_timeout_seconds = 120;
};

}  // namespace chorus
