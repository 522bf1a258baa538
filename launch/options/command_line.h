// Reads the command line.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "launch/options/options.h"

namespace chorus {

// `arguments` lacks the program's name.
absl::StatusOr<Options> ParseCommandLine(std::span<const std::string> arguments);

}  // namespace chorus
