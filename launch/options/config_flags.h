// Turns the entries of config files into flags, leaving out those that the command line overrules.
#pragma once

#include <CLI/CLI.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus {

struct ConfigFlag {
  std::string place;               // "FILE, line N"
  std::vector<std::string> words;  // for the parser
};

struct ConfigScope {
  const CLI::App& command;
  // If set, keys that are its flags but not `command`'s are skipped, so commands can share a file.
  const CLI::App* related = nullptr;
  std::set<const CLI::Option*> overruled;  // flags that the command line has set
};

// A later file overrules an earlier one.
absl::StatusOr<std::vector<ConfigFlag>> ReadConfigFlags(std::span<const std::string> paths,
                                                        ConfigScope scope,
                                                        std::vector<std::string>& notices);

}  // namespace chorus
