#include "launch/output/json_row.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

namespace chorus {
namespace {

// The offset of the first of `stops` that is outside strings and brackets, in valid JSON.
size_t FindOutside(std::string_view text, std::string_view stops) {
  int depth = 0;
  bool in_string = false;
  size_t at = 0;
  for (; at < text.size(); ++at) {
    const char next = text[at];
    if (in_string) {
      if (next == '\\') ++at;
      in_string = next != '"';
    } else if (depth == 0 && stops.find(next) != std::string_view::npos) {
      break;
    } else {
      in_string = next == '"';
      depth += static_cast<int>(next == '{' || next == '[') -
               static_cast<int>(next == '}' || next == ']');
    }
  }
  return at;
}

}  // namespace

JsonObjectText::JsonObjectText(const InputRow& row, std::span<const std::string> replaced) {
  std::string_view members =
      absl::StripAsciiWhitespace(std::string_view(row.text).substr(1, row.text.size() - 2));
  if (std::ranges::none_of(replaced,
                           [&](const std::string& name) { return row.columns.contains(name); })) {
    text_ += members;
    return;
  }
  while (!members.empty()) {
    const std::string_view member = members.substr(0, FindOutside(members, ","));
    members.remove_prefix(std::min(member.size() + 1, members.size()));
    const Json key = ParseJson(member.substr(0, FindOutside(member, ":"))).value_or(Json());
    if (std::ranges::any_of(replaced, [&](const std::string& name) { return key == name; }))
      continue;
    absl::StrAppend(&text_, text_.size() > 1 ? "," : "", member);
  }
}

void JsonObjectText::AddRaw(std::string_view key, const absl::AlphaNum& value) {
  absl::StrAppend(&text_, text_.size() > 1 ? "," : "", QuoteJson(key), ":", value);
}

std::string FloatText(float value) {
  std::array<char, 32> digits{};
  std::string text(digits.data(),
                   std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

std::string IdListText(std::span<const TokenId> ids) { return "[" + absl::StrJoin(ids, ",") + "]"; }

}  // namespace chorus
