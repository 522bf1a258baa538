#include "data/path_pattern.h"

#include <fnmatch.h>

#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace chorus {

bool MatchesPattern(std::string_view pattern, std::string_view path) {
  const std::vector<std::string> names = absl::StrSplit(path, '/', absl::SkipEmpty());
  // Whether the pattern's parts so far match the first i names.
  std::vector<bool> matches(names.size() + 1);
  matches[0] = true;
  for (const std::string_view part : absl::StrSplit(pattern, '/', absl::SkipEmpty())) {
    if (part == ".") continue;
    if (part == "**") {
      for (size_t i = 1; i < matches.size(); ++i) matches[i] = matches[i] || matches[i - 1];
      continue;
    }
    const std::string glob(part);
    for (size_t i = names.size(); i > 0; --i)
      matches[i] = matches[i - 1] && fnmatch(glob.c_str(), names[i - 1].c_str(), 0) == 0;
    matches[0] = false;
  }
  return matches.back();
}

}  // namespace chorus
