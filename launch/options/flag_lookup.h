// Finds a command's flag by its name, for the command line and config files alike.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "absl/status/status.h"

namespace chorus {

// Null if there is none. Also finds any switch by its --no- name, even if CLI11 doesn't know that.
const CLI::Option* FindFlag(const CLI::App& app, const std::string& name);

// Says that `app` has no such flag, and which may have been meant.
absl::Status RefuseFlag(const std::string& name, const CLI::App& app);

// --no-chat for --chat, and the reverse.
std::string OppositeOf(const std::string& name);

inline bool IsSwitch(const CLI::Option& option) { return option.get_items_expected_max() == 0; }

}  // namespace chorus
