#include "text/reply/structural_tags.h"

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace chorus::reply {

Json Listing(std::string_view type, Json elements) {
  return {{"type", type}, {"elements", std::move(elements)}};
}

Json Repeated(std::string_view type, Json content) {
  return {{"type", type}, {"content", std::move(content)}};
}

Json Literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }

Json PatternFormat(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }

Json JsonFormat(const Json& schema, const Json& root) {
  Json whole = schema.is_object() ? schema : Json::object();
  if (root.contains("$defs") && absl::StrContains(DumpJson(whole), R"("$ref")"))
    whole["$defs"] = root["$defs"];
  return {{"type", "json_schema"}, {"json_schema", std::move(whole)}, {"max_whitespace_cnt", 1}};
}

Json ResolveReference(const Json& schema, const Json& root) {
  const Json* reference = FindMember(schema, "$ref");
  const Json* definitions = FindMember(root, "$defs");
  if (reference == nullptr || definitions == nullptr) return schema;
  const Json* target = FindMember(
      *definitions, absl::StripPrefix(reference->get_ref<const std::string&>(), "#/$defs/"));
  return target != nullptr ? *target : schema;
}

}  // namespace chorus::reply
