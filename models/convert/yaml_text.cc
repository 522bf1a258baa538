#include "models/convert/yaml_text.h"

#include <yaml-cpp/yaml.h>

#include <charconv>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace chorus::convert {
namespace {

void EmitYaml(const Json& value, YAML::Emitter& yaml) {
  if (value.is_object()) {
    yaml << YAML::BeginMap;
    for (const auto& [key, member] : value.items()) {
      yaml << YAML::Key << key << YAML::Value;
      EmitYaml(member, yaml);
    }
    yaml << YAML::EndMap;
  } else if (value.is_array()) {
    yaml << YAML::Flow << YAML::BeginSeq;
    for (const Json& item : value) EmitYaml(item, yaml);
    yaml << YAML::EndSeq;
  } else if (value.is_string()) {
    yaml << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_null()) {
    yaml << YAML::Null;
  } else {
    std::string text = DumpJson(value);
    // PyYAML takes 1e-06 for text.
    if (value.is_number_float() && !absl::StrContains(text, '.')) text.insert(text.find('e'), ".0");
    yaml << text;
  }
}

}  // namespace

std::string YamlText(const Json& value) {
  YAML::Emitter yaml;
  EmitYaml(value, yaml);
  return absl::StrCat(yaml.c_str(), "\n");
}

double Shortest(float value) {
  char text[32];
  double number = 0;
  std::from_chars(text, std::to_chars(text, std::end(text), value).ptr, number);
  return number;
}

std::string InBridge(std::string_view name) { return absl::StrCat("megatron.bridge.", name); }

}  // namespace chorus::convert
