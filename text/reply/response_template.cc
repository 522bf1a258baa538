#include "text/reply/response_template.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "text/reply/python_values.h"
#include "util/status.h"

namespace chorus::reply {
namespace {

absl::Status CheckKeys(const Json& spec, const std::vector<std::string_view>& known) {
  if (!spec.is_object()) return Invalid("expected an object, not ", PreviewJson(spec));
  for (const auto& [key, value] : spec.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(known, key) == 0) return Invalid("unknown key ", PreviewJson(key));
  }
  return absl::OkStatus();
}

// `key` holds one text or a list of them, or `key`_pattern holds a regular expression.
absl::StatusOr<std::optional<Regex>> ReadDelimiter(const Json& spec, const std::string& key) {
  const std::string pattern_key = key + "_pattern";
  if (spec.contains(pattern_key)) {
    if (spec.contains(key)) return Invalid("give either ", key, " or ", pattern_key, ", not both");
    if (!spec[pattern_key].is_string()) return Invalid(pattern_key, " must be a string");
    return Annotate(Regex::Compile(spec[pattern_key].get<std::string>()), pattern_key);
  }
  if (!spec.contains(key)) return std::nullopt;
  const Json texts = spec[key].is_array() ? spec[key] : Json::array({spec[key]});
  if (texts.empty() || !std::all_of(texts.begin(), texts.end(), IsFilledString)) {
    return Invalid(key, " must be one or more strings that are not empty, not ",
                   PreviewJson(spec[key]));
  }
  return Annotate(Regex::AnyOf(texts.get<std::vector<std::string>>()), key);
}

// Checks that each string is either plain, or one placeholder such as "{content.name}", and turns
// the placeholders into binary values that hold their paths. No other part of a template is binary.
absl::Status MarkPlaceholders(Json& transform) {
  static const Regex kPlaceholder = *Regex::Compile(R"(\{\w+(?:\.\w+)*\})");
  if (transform.is_structured()) {
    for (Json& item : transform) RETURN_IF_ERROR(MarkPlaceholders(item));
    return absl::OkStatus();
  }
  if (transform.is_binary()) return Invalid("a transform has an integer of more than 64 bits");
  if (!transform.is_string()) return absl::OkStatus();
  const std::string text = transform;
  StepBudget budget(text.size());
  ASSIGN_OR_RETURN(const std::optional<Match> match, Search(kPlaceholder, text, budget).From(0));
  if (!match) return absl::OkStatus();
  if (match->end - match->begin < text.size())
    return Invalid("the transform's ", PreviewJson(transform), " mixes a placeholder with text");
  transform = Json::binary(std::vector<uint8_t>(text.begin() + 1, text.end() - 1));
  return absl::OkStatus();
}

// Replaces the placeholders in `transform`. The members of `scope` hide captures of the same name.
absl::Status FillPlaceholders(const Json& scope, const Captures& captures, StepBudget& budget,
                              Json& transform) {
  if (transform.is_structured()) {
    for (Json& item : transform) RETURN_IF_ERROR(FillPlaceholders(scope, captures, budget, item));
    return absl::OkStatus();
  }
  if (!transform.is_binary()) return absl::OkStatus();
  const std::string path(DigitsOf(transform));
  if (const auto capture = captures.find(path);
      capture != captures.end() && !scope.contains(path)) {
    if (!budget.Spend(capture->second.size())) return StepBudget::Exhausted();
    transform = capture->second;
    return absl::OkStatus();
  }
  const Json* value = &scope;
  for (const std::string_view key : absl::StrSplit(path, '.')) {
    if (!value->contains(key)) return Invalid("it has no \"", key, "\"");
    value = &(*value)[key];
  }
  transform = *value;
  return absl::OkStatus();
}

absl::Status ReadTransform(const Json& spec, Field& field) {
  if (spec.contains("transform_each") && !spec["transform_each"].is_boolean())
    return Invalid("transform_each must be true or false");
  field.transforms_each = IsSet(spec, "transform_each");
  if (const Json* transform = FindMember(spec, "transform")) {
    if (DumpJson(*transform).size() > kMaxTransformBytes)
      return Invalid("the transform is longer than the limit of ", kMaxTransformBytes, " bytes");
    field.transform = *transform;
    return MarkPlaceholders(field.transform);
  }
  if (field.transforms_each) return Invalid("transform_each needs a transform");
  if ((field.open && field.open->has_named_groups()) ||
      (field.close && field.close->has_named_groups()))
    return Invalid("a pattern has named groups, and there is no transform to use them");
  return absl::OkStatus();
}

absl::StatusOr<Field> ReadField(const std::string& name, const Json& spec, bool built_in) {
  std::vector<std::string_view> keys = {
      "open",    "open_pattern", "close",    "close_pattern", "content",       "content_args",
      "repeats", "join",         "optional", "transform",     "transform_each"};
  if (built_in) keys.emplace_back("ends_with_value");
  RETURN_IF_ERROR(CheckKeys(spec, keys));
  Field field{.name = name,
              .repeats = IsSet(spec, "repeats"),
              .required = !IsSet(spec, "optional", /*fallback=*/true),
              .ends_with_value = IsSet(spec, "ends_with_value")};
  ASSIGN_OR_RETURN(field.open, ReadDelimiter(spec, "open"));
  ASSIGN_OR_RETURN(field.close, ReadDelimiter(spec, "close"));
  ASSIGN_OR_RETURN(field.parser, ContentParser::Create(FindMember(spec, "content"),
                                                       FindMember(spec, "content_args")));
  if (const Json* join = FindMember(spec, "join")) {
    if (!join->is_string() || !field.repeats)
      return Invalid("join must be a string, in a field that repeats");
    field.join = join->get<std::string>();
  }
  RETURN_IF_ERROR(ReadTransform(spec, field));
  return field;
}

}  // namespace

absl::StatusOr<Json> Field::ValueOf(std::string_view body, const Captures& captures,
                                    Leftovers leftovers, StepBudget& budget) const {
  ASSIGN_OR_RETURN(Json value, parser.Parse(body, leftovers, budget));
  if (transform.is_null()) return value;
  if (!transforms_each) {
    Json scope = Json::object();
    scope["content"] = std::move(value);
    value = transform;
    RETURN_IF_ERROR(FillPlaceholders(scope, captures, budget, value));
    return value;
  }
  if (!value.is_array()) return Invalid("expected a list, not ", PreviewJson(value));
  for (Json& item : value) {
    if (!item.is_object()) return Invalid("expected an object, not ", PreviewJson(item));
    const Json scope = std::exchange(item, transform);
    RETURN_IF_ERROR(FillPlaceholders(scope, captures, budget, item));
  }
  return value;
}

absl::StatusOr<ResponseTemplate> ResponseTemplate::Create(const Json& spec, bool built_in) {
  RETURN_IF_ERROR(
      CheckKeys(spec, {"version", "defaults", "fields", "start_anchor", "start_anchor_pattern"}));
  if (DumpJson(spec).size() > kMaxTemplateBytes)
    return Invalid("longer than the limit of ", kMaxTemplateBytes, " bytes");
  if (spec.contains("version") && spec["version"] != 1)
    return Unsupported("version ", PreviewJson(spec["version"]), " is not supported, only 1");
  Json defaults = spec.value("defaults", Json::object());
  if (!defaults.is_object()) return Invalid("\"defaults\" must be an object");
  const Json* specs = FindMember(spec, "fields");
  if (specs == nullptr || !specs->is_object() || specs->empty() ||
      specs->size() > kMaxTemplateFields)
    return Invalid("\"fields\" must be an object with 1 to ", kMaxTemplateFields, " members");

  std::vector<Field> fields;
  for (const auto& [name, field] : specs->get_ref<const Json::object_t&>()) {
    ASSIGN_OR_RETURN(fields.emplace_back(),
                     Annotate(ReadField(name, field, built_in), "the field " + PreviewJson(name)));
  }
  if (std::ranges::count_if(fields, [](const Field& field) { return !field.open; }) > 1)
    return Invalid("only one field may have neither open nor open_pattern");
  ASSIGN_OR_RETURN(std::optional<Regex> anchor, ReadDelimiter(spec, "start_anchor"));
  if (!anchor) return Invalid("start_anchor or start_anchor_pattern is missing");
  return ResponseTemplate{*std::move(anchor), std::move(fields), std::move(defaults)};
}

std::optional<std::string_view> ResponseTemplate::AfterLastAnchor(std::string_view prompt) const {
  StepBudget budget(prompt.size());
  const absl::StatusOr<std::vector<Match>> anchors = Search(start_anchor, prompt, budget).All();
  if (!anchors.ok() || anchors->empty()) return std::nullopt;
  return prompt.substr(anchors->back().end);
}

const Field* ResponseTemplate::outer_field() const {
  const auto found = std::ranges::find_if(fields, [](const Field& field) { return !field.open; });
  return found == fields.end() ? nullptr : &*found;
}

}  // namespace chorus::reply
