// Reads the command line.
#pragma once

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "launch/options/options.h"

namespace chorus {

// `arguments` lacks the program's name.
absl::StatusOr<Options> ParseCommandLine(std::span<const std::string> arguments);

// Each name of a job's flag whose value is a file or a folder, with that flag's first name.
std::map<std::string, std::string> FlagsThatTakePaths();

}  // namespace chorus
