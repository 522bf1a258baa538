#include "tasks/inline_values.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "util/file.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Such as "turn.jinja" or "turns/2", and unlike "Go on." or "Why?".
bool LooksLikePath(const std::string& given) {
  const std::string extension = std::filesystem::path(given).extension();
  if (extension == ".jinja" || extension == ".j2") return true;
  return std::ranges::none_of(given, absl::ascii_isspace) &&
         given.find_first_of("?!") == std::string::npos &&
         (absl::StrContains(given, '/') ||
          (extension.size() > 1 && absl::ascii_isalpha(extension[1])));
}

bool LooksLikeValue(std::string_view flag, const std::string& given) {
  if (absl::StrContains(given, "{{") || absl::StrContains(given, "{%")) return true;
  if (flag == "--user-turn") return !LooksLikePath(given);
  if (flag == "--grammar")
    return absl::StrContains(given, "::=") || absl::StrContains(given, "start:");
  const std::string_view text = absl::StripLeadingAsciiWhitespace(given);
  return (flag == "--json-schema" || flag == "--tools" || flag == "--response-template") &&
         (text.starts_with('{') || text.starts_with('['));
}

}  // namespace

bool IsInlineValue(std::string_view flag, const std::string& given) {
  return LooksLikeValue(flag, given) && !PathExists(given) &&
         FindInvalidUtf8(given) == std::string::npos;
}

absl::StatusOr<std::string> ReadFlagText(std::string_view flag, const std::string& given) {
  if (IsInlineValue(flag, given)) return given;
  return ReadTextFile(given);
}

}  // namespace chorus
