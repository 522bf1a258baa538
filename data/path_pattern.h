// Matches paths against globs.
#pragma once

#include <string_view>

namespace chorus {

inline bool HasWildcard(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

// As in a shell, where `**` stands for any number of folders.
bool MatchesPattern(std::string_view pattern, std::string_view path);

}  // namespace chorus
