#include "tasks/constraint.h"

#include <algorithm>

#include "tasks/row.h"
#include "text/schema/keywords.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using SharedConstraint = std::shared_ptr<const Constraint>;

bool IsUtf8Text(const Json& value) {
  return value.is_string() &&
         FindInvalidUtf8(value.get_ref<const std::string&>()) == std::string::npos;
}

// Whether it has keys, and none that constrains anything, as an example of a value has.
bool LacksKeywords(const Json& object) {
  constexpr auto kAnnotations = std::to_array<std::string_view>(
      {"$schema", "$comment", "title", "description", "default", "examples"});
  bool has_unknown = false;
  for (const auto& [key, member] : object.get_ref<const Json::object_t&>()) {
    const schema::Keyword* keyword = schema::FindKeyword(key);
    if (keyword != nullptr && keyword->holds != schema::Keyword::kNothingToCheck) return false;
    has_unknown |= keyword == nullptr && std::ranges::count(kAnnotations, key) == 0;
  }
  return has_unknown;
}

absl::StatusOr<std::string> SchemaText(const Json& value) {
  // OpenAI's response_format, or the json_schema in it.
  if (const Json* inner = FindMember(value, "json_schema");
      inner != nullptr && value.value("type", Json()) == "json_schema")
    return SchemaText(*inner);
  if (value.is_object() && LacksKeywords(value)) {
    if (const Json* inner = FindMember(value, "schema")) return SchemaText(*inner);
    return Invalid(
        R"(it has no keyword of JSON Schema; an object's is {"type": "object", "properties": {...}})");
  }
  RETURN_IF_ERROR(CheckSettingDepth(value));
  if (value.is_object() || value.is_boolean()) return DumpJson(value);
  if (!value.is_string()) return Invalid("expected a JSON Schema, which is an object");
  ASSIGN_OR_RETURN(const Json parsed, ParseRowJson(value.get_ref<const std::string&>()));
  return SchemaText(parsed.is_string() ? Json() : parsed);
}

absl::StatusOr<std::string> ChoicesText(const Json& value) {
  const Json choices = Unpacked(value);
  if (!choices.is_array() || choices.empty() ||
      !std::all_of(choices.begin(), choices.end(), IsUtf8Text)) {
    return Invalid("expected a list of UTF-8 strings that is not empty");
  }
  return DumpJson(choices);
}

absl::StatusOr<std::string> ConstraintText(Constraint::Kind kind, const Json& value) {
  using enum Constraint::Kind;
  if (kind == kJsonSchema) return SchemaText(value);
  if (kind == kOneOf) return ChoicesText(value);
  if (kind == kJsonObject) {
    if (value != true) return Invalid("expected true or false");
    return R"({"type":"object"})";
  }
  if (!IsUtf8Text(value) || value == Json(""))
    return Invalid("expected UTF-8 text that is not empty");
  return value.get<std::string>();
}

// vLLM's options that ask for what chorus does anyway.
bool IsIdleOption(std::string_view name, const Json& value) {
  return value == false || name == "disable_fallback" || name == "disable_any_whitespace" ||
         name == "disable_additional_properties";
}

}  // namespace

absl::StatusOr<SharedConstraint> Constraint::Read(Kind kind, const Json& value) {
  if (kind == Kind::kJsonObject && value == false) return nullptr;
  ASSIGN_OR_RETURN(std::string text, ConstraintText(kind, value));
  if (text.size() > kMaxConstraintBytes)
    return Invalid("it has ", text.size(), " bytes, and the limit is ", kMaxConstraintBytes);
  return std::make_shared<const Constraint>(kind, std::move(text));
}

absl::StatusOr<SharedConstraint> Constraint::ReadStructuredOutputs(const Json& value) {
  constexpr std::array<std::string_view, 5> kVllmNames = {"json", "json_object", "regex", "choice",
                                                          "grammar"};
  if (!value.is_object()) return Invalid("expected an object");
  SharedConstraint found;
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    if (member.is_null() || (name != "json" && IsIdleOption(name, member))) continue;
    const auto* known = std::ranges::find(kVllmNames, name);
    if (known == kVllmNames.end()) return Unsupported("chorus cannot honour ", PreviewJson(name));
    if (found != nullptr)
      return Invalid("expected only one of json, json_object, regex, choice and grammar");
    ASSIGN_OR_RETURN(found,
                     Annotate(Read(static_cast<Kind>(known - kVllmNames.begin()), member), name));
  }
  return found;
}

absl::StatusOr<SharedConstraint> Constraint::ReadResponseFormat(const Json& value) {
  const Json* type = FindMember(value, "type");
  if (type != nullptr && *type == "text") return nullptr;
  if (type != nullptr && *type == "json_object") return Read(Kind::kJsonObject, true);
  if (type == nullptr || *type != "json_schema")
    return Invalid("expected the type text, json_object or json_schema");
  const Json* wrapper = FindMember(value, "json_schema");
  const Json* schema = wrapper != nullptr ? FindMember(*wrapper, "schema") : nullptr;
  if (schema == nullptr) return Invalid("expected the schema in json_schema.schema");
  return Read(Kind::kJsonSchema, *schema);
}

absl::StatusOr<ToolChoice> ToolChoice::Read(const Json& value) {
  if (value == "auto") return ToolChoice();
  if (value == "none") return ToolChoice{Kind::kNone, "none"};
  if (value == "required") return ToolChoice{Kind::kRequired, "required"};
  const Json* function = FindMember(value, "function");
  const Json* name = function != nullptr ? FindMember(*function, "name") : &value;
  if (name == nullptr || !IsUtf8Text(*name) || *name == Json(""))
    return Invalid("expected auto, none, required or the name of a tool");
  return ToolChoice{Kind::kNamed, name->get<std::string>()};
}

}  // namespace chorus
