#include "util/json_text.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/ascii.h"
#include "util/json.h"

namespace chorus {
namespace {

// The offset of the quote that ends the string at `start`.
size_t FindStringEnd(std::string_view text, size_t start) {
  for (size_t at = start; (at = text.find('"', at + 1)) != std::string_view::npos;) {
    if ((at - text.find_last_not_of('\\', at - 1)) % 2 == 1) return at;
  }
  return text.size();
}

// The offset of the first `stop` that is outside strings and brackets, or the size.
size_t FindOutside(std::string_view text, char stop) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (depth == 0 && next == stop) return at;
    if (next == '"') at = FindStringEnd(text, at);
    if (next == '{' || next == '[') ++depth;
    if (next == '}' || next == ']') --depth;
  }
  return text.size();
}

std::vector<std::string_view> SplitAtCommas(std::string_view container) {
  std::string_view rest = absl::StripAsciiWhitespace(container.substr(1, container.size() - 2));
  std::vector<std::string_view> parts;
  while (!rest.empty()) {
    parts.push_back(rest.substr(0, FindOutside(rest, ',')));
    rest.remove_prefix(std::min(parts.back().size() + 1, rest.size()));
  }
  return parts;
}

}  // namespace

std::vector<JsonMember> SplitJsonObject(std::string_view object) {
  std::vector<JsonMember> members;
  for (const std::string_view member : SplitAtCommas(object)) {
    const size_t colon = FindOutside(member, ':');
    if (colon == member.size()) continue;
    members.push_back({UnquoteJson(absl::StripAsciiWhitespace(member.substr(0, colon))),
                       absl::StripAsciiWhitespace(member.substr(colon + 1)), member});
  }
  return members;
}

std::vector<std::string_view> SplitJsonArray(std::string_view array) {
  std::vector<std::string_view> elements = SplitAtCommas(array);
  for (std::string_view& element : elements) element = absl::StripAsciiWhitespace(element);
  return elements;
}

std::string UnquoteJson(std::string_view string) {
  if (string.size() >= 2 && string.find('\\') == std::string_view::npos) {
    return std::string(string.substr(1, string.size() - 2));
  }
  Json value = ParseJson(string).value_or(Json());
  return value.is_string() ? std::move(value.get_ref<std::string&>()) : "";
}

void AppendQuotedJson(std::string_view text, std::string& json) {
  const auto needs_escape = [](unsigned char byte) {
    return byte < 0x20 || byte == '"' || byte == '\\';
  };
  constexpr std::string_view kNamed = "\"\\\b\f\n\r\t";
  constexpr std::string_view kNames = "\"\\bfnrt";
  json += '"';
  for (;;) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    json += text.substr(0, plain);
    if (plain == text.size()) break;
    const char byte = text[plain];
    if (const size_t named = kNamed.find(byte); named != std::string_view::npos) {
      json += {'\\', kNames[named]};
    } else {
      json += {'\\', 'u', '0', '0', byte < 16 ? '0' : '1', "0123456789abcdef"[byte % 16]};
    }
    text.remove_prefix(plain + 1);
  }
  json += '"';
}

std::string JsonOnOneLine(std::string_view json) {
  std::string line;
  for (size_t at = 0, end = 0; at < json.size(); at = end) {
    if (json[at] == '\n' || json[at] == '\r') {
      end = json.find_first_not_of(" \t\r\n", at);
      line += ' ';
    } else {
      end = (json[at] == '"' ? FindStringEnd(json, at) : at) + 1;
      line += json.substr(at, end - at);
    }
  }
  return line;
}

std::string FloatText(float value) {
  std::array<char, 32> digits{};
  std::string text(digits.data(),
                   std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

}  // namespace chorus
