#include "data/output/card_metadata.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "util/status.h"

namespace chorus {
namespace {

// YAML aliases could expand a small card to any number of values.
constexpr int64_t kMaxCardValues = 2'000'000;

// Whether every YAML parser reads `text` as a string when it is unquoted.
bool IsPlainText(std::string_view text) {
  constexpr auto kOtherWords = std::to_array<std::string_view>(
      {"y", "n", "yes", "no", "on", "off", "true", "false", "null"});
  return !text.empty() && absl::ascii_isalpha(text[0]) &&
         std::ranges::count(kOtherWords, absl::AsciiStrToLower(text)) == 0;
}

absl::StatusOr<Json> FromYaml(const YAML::Node& node, int depth, int64_t& values) {
  if (depth > kMaxJsonDepth || ++values > kMaxCardValues) return Invalid("its YAML is too large");
  if (node.IsScalar()) {
    const std::string& text = node.Scalar();
    // The tag of a scalar without quotes is "?".
    if (node.Tag() != "?" || IsPlainText(text)) return Json(text);
    return Json::binary({text.begin(), text.end()});
  }
  Json json = node.IsMap() ? Json::object() : node.IsSequence() ? Json::array() : Json();
  for (const auto& item : node) {
    ASSIGN_OR_RETURN(
        Json value,
        FromYaml(node.IsMap() ? item.second : static_cast<YAML::Node>(item), depth + 1, values));
    if (node.IsMap()) {
      json[item.first.Scalar()] = std::move(value);
    } else {
      json.push_back(std::move(value));
    }
  }
  return json;
}

std::string YamlScalar(const Json& value) {
  if (value.is_binary()) return ScalarText(value);
  if (!value.is_string()) return DumpJson(value);
  const auto& text = value.get_ref<const std::string&>();
  const bool needs_no_quotes = IsPlainText(text) && std::ranges::all_of(text, [](char c) {
                                 return absl::ascii_isalnum(c) || absl::StrContains("-_./*<", c);
                               });
  if (needs_no_quotes) return text;
  YAML::Emitter quoted;
  quoted << YAML::DoubleQuoted << text;
  return quoted.c_str();
}

// In the layout of PyYAML, which wrote most cards, so that an upload changes few lines. The first
// line goes on from where `yaml` ends.
void AppendYaml(const Json& block, size_t indent, std::string& yaml) {
  for (auto item = block.begin(); item != block.end(); ++item) {
    if (item != block.begin()) yaml.append(indent, ' ');
    yaml += block.is_array() ? "-" : YamlScalar(item.key()) + ":";
    if (!item->is_structured() || item->empty()) {
      absl::StrAppend(&yaml, " ", YamlScalar(*item), "\n");
      continue;
    }
    const size_t inner = block.is_object() && item->is_array() ? indent : indent + 2;
    yaml += block.is_array() ? " " : "\n" + std::string(inner, ' ');
    AppendYaml(*item, inner, yaml);
  }
}

}  // namespace

absl::StatusOr<Card> ParseCard(std::string_view content) {
  const std::string_view top = absl::StripLeadingAsciiWhitespace(content);
  const size_t end = top.find("\n---");
  if (!(top.starts_with("---\n") || top.starts_with("---\r\n")) || end == top.npos)
    return Card{.text = std::string(content)};
  const size_t last_break = top.find('\n', end + 1);
  Card card{.text = std::string(last_break == top.npos ? "" : top.substr(last_break + 1))};
  try {
    int64_t values = 0;
    ASSIGN_OR_RETURN(Json metadata,
                     FromYaml(YAML::Load(std::string(top.substr(0, end + 1))), 0, values));
    if (metadata.is_null()) return card;
    if (!metadata.is_object()) return Invalid("its YAML is no mapping");
    card.metadata = std::move(metadata);
  } catch (const YAML::Exception& error) {
    return Invalid(error.what());
  }
  return card;
}

std::string FormatCard(const Card& card) {
  std::string yaml;
  AppendYaml(card.metadata, 0, yaml);
  return absl::StrCat("---\n", yaml, "---\n", card.text);
}

std::string ScalarOf(const Json& object, std::string_view key, std::string_view fallback) {
  const Json* value = FindMember(object, key);
  return value != nullptr ? ScalarText(*value) : std::string(fallback);
}

std::string ScalarText(const Json& value) {
  if (value.is_binary()) return {value.get_binary().begin(), value.get_binary().end()};
  return value.is_string() ? value.get<std::string>() : DumpJson(value);
}

}  // namespace chorus
