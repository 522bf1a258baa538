#include "text/reply/argument_types.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "text/reply/python_values.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

const Json* ParametersOf(const Json& tools, std::string_view name) {
  const Json* parameters = nullptr;
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    const Json* its_name = FindMember(function, "name");
    if (its_name != nullptr && its_name->is_string() &&
        its_name->get_ref<const std::string&>() == name)
      parameters = FindMember(function, "parameters");
  }
  return parameters;
}

// What the "$ref" of `schema` points at, if that lies in `root`.
const Json* Referent(const Json& schema, const Json& root) {
  const Json* reference = FindMember(schema, "$ref");
  if (reference == nullptr || !reference->is_string()) return nullptr;
  const std::string_view path = reference->get_ref<const std::string&>();
  if (!path.starts_with('#')) return nullptr;
  const Json* target = &root;
  for (const std::string_view key : absl::StrSplit(path.substr(1), '/', absl::SkipEmpty())) {
    target = FindMember(*target, absl::StrReplaceAll(key, {{"~1", "/"}, {"~0", "~"}}));
    if (target == nullptr) break;
  }
  return target;
}

// The types that a schema allows, in the order in which they are tried.
class AllowedTypes {
 public:
  AllowedTypes(const Json& schema, const Json& root, bool thorough)
      : root_(root), thorough_(thorough) {
    Visit(schema, 0);
  }

  const std::vector<std::string_view>& names() const { return names_; }
  bool Has(std::string_view name) const { return std::ranges::count(names_, name) > 0; }
  bool has_fixed_form() const { return has_fixed_form_; }
  bool Lists(const Json& value) const {
    return std::ranges::any_of(listed_, [&](const Json* listed) { return *listed == value; });
  }

 private:
  void Add(std::string_view name) {
    if (!Has(name)) names_.push_back(name);
  }

  void Visit(const Json& schema, int depth) {
    if (!schema.is_object() || depth > kMaxJsonDepth || !seen_.insert(&schema).second) return;
    if (const Json* declared = FindMember(schema, "type")) {
      for (const Json& name : *declared) {  // a single string iterates as itself
        if (name.is_string()) Add(name.get_ref<const std::string&>());
      }
    }
    VisitEach(FindMember(schema, "anyOf"), depth);
    VisitEach(FindMember(schema, "oneOf"), depth);
    if (IsSet(schema, "nullable")) Add("null");
    if (!thorough_) return;
    VisitEach(FindMember(schema, "allOf"), depth);
    if (const Json* target = Referent(schema, root_)) Visit(*target, depth + 1);
    for (const char* key : {"enum", "const", "pattern", "format"})
      has_fixed_form_ |= schema.contains(key);
    if (schema.contains("const")) AddListed(schema["const"]);
    if (const Json* values = FindMember(schema, "enum")) {
      for (const Json& value : *values) AddListed(value);
    }
  }
  void VisitEach(const Json* schemas, int depth) {
    if (schemas == nullptr || !schemas->is_array()) return;
    for (const Json& schema : *schemas) Visit(schema, depth + 1);
  }
  void AddListed(const Json& value) {
    listed_.push_back(&value);
    Add(value.type_name());
  }

  const Json& root_;
  bool thorough_;
  absl::flat_hash_set<const Json*> seen_;
  std::vector<std::string_view> names_;
  std::vector<const Json*> listed_;
  bool has_fixed_form_ = false;
};

std::optional<Json> CastToNumber(std::string_view text, bool integer_only) {
  if (std::optional<Json> exact = integer_only ? ReadInteger(text) : std::nullopt) return exact;
  const std::optional<double> number = ReadFloat(text);
  if (!number || !std::isfinite(*number)) return std::nullopt;
  if (*number == std::trunc(*number) && (integer_only || !absl::StrContains(text, '.')))
    return ReadInteger(absl::StrFormat("%.0f", *number));
  return integer_only ? std::nullopt : std::make_optional<Json>(*number);
}

std::optional<Json> CastTo(std::string_view type, std::string_view text) {
  if (type == "integer" || type == "number") return CastToNumber(text, type == "integer");
  if (type == "boolean") {
    const std::string word = absl::AsciiStrToLower(StripSpace(text));
    if (word == "true" || word == "1") return Json(true);
    if (word == "false" || word == "0") return Json(false);
  } else if (type == "null") {
    if (StripSpace(text) == "null" || StripSpace(text) == "None") return Json();
  } else if (type == "object" || type == "array") {
    absl::StatusOr<Json> value = LoadJsonValue(text);
    if (value.ok() && value->type_name() == type) return std::make_optional(*std::move(value));
  }
  return std::nullopt;
}

void CastString(const AllowedTypes& types, bool typed, Json& value) {
  if (!value.is_string() || types.Lists(value)) return;
  const std::string text = value;
  for (const std::string_view type : types.names()) {
    if (std::optional<Json> cast = CastTo(type, text)) {
      value = *std::move(cast);
      return;
    }
  }
  if (!typed && types.has_fixed_form()) value = StripSpace(text);
}

}  // namespace

void CastArguments(const Json& tools, std::string_view name, CastRules rules, Json& arguments) {
  const Json* root = ParametersOf(tools, name);
  if (root == nullptr || !arguments.is_object()) return;
  const Json* properties = FindMember(*root, "properties");
  if (const Json* target = Referent(*root, *root); rules.thorough && !properties && target)
    properties = FindMember(*target, "properties");
  if (properties == nullptr) return;
  for (auto& [key, value] : arguments.get_ref<Json::object_t&>()) {
    const Json* schema = FindMember(*properties, key);
    if (schema == nullptr) continue;
    const AllowedTypes types(*schema, *root, rules.thorough);
    if (rules.typed && types.Has("string")) continue;
    if (value.is_array() && !types.Has("array")) {  // the values of a repeated key
      for (Json& item : value) CastString(types, rules.typed, item);
    } else {
      CastString(types, rules.typed, value);
    }
  }
}

}  // namespace chorus::reply
