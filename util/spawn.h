// Starts another program.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus {

struct ChildCommand {
  std::vector<std::string> words;  // the first is looked up on PATH
  // For each descriptor of the child, the one of ours that it gets, or kNoInput.
  std::map<int, int> descriptors;
  std::map<std::string, std::string> variables;  // on top of our environment

  static constexpr int kNoInput = -1;
};

// The caller must wait for it.
absl::StatusOr<pid_t> Spawn(ChildCommand command);

}  // namespace chorus
