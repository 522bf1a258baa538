#include "text/reply/xml_arguments.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "text/reply/structural_tags.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

// Of references and unions. Any deeper part is written as JSON.
constexpr int kMaxValueDepth = 4;

// From `least` to `most` characters, with no space at either end, which a parser may strip, and no
// "<", which may begin the closing tag.
Json CountedText(int64_t least, int64_t most) {
  if (most == 0) return Literal("");
  std::string pattern = R"([^<\s])";
  if (most > 1) {
    absl::StrAppend(&pattern, "([^<]{", std::max<int64_t>(least - 2, 0), ",", most - 2,
                    R"(}[^<\s]))", least < 2 ? "?" : "");
  }
  return PatternFormat(least == 0 ? absl::StrCat("(", pattern, ")?") : pattern);
}

// The ways to write one argument's value.
class ValueFormats {
 public:
  ValueFormats(const Json& root, std::string_view closing_tag)
      : root_(root), closing_tag_(closing_tag) {}

  void Add(const Json& given, int depth = 0) {
    const Json schema = ResolveReference(given, root_);
    if (const Json* ways = FindMember(schema, "anyOf"); ways != nullptr && depth < kMaxValueDepth) {
      for (const Json& way : *ways) Add(way, depth + 1);
    } else if (const Json* values = FindMember(schema, "enum")) {
      for (const Json& value : *values) AddConstant(value);
    } else if (schema.contains("const")) {
      AddConstant(schema["const"]);
    } else if (const Json* type = FindMember(schema, "type");
               type != nullptr && *type == "string") {
      strings.push_back(StringFormat(schema));
    } else {
      others.push_back(JsonFormat(schema, root_));
    }
  }

  Json strings = Json::array();
  Json others = Json::array();  // written as JSON

 private:
  void AddConstant(const Json& value) {
    if (value.is_string()) return strings.push_back(Literal(value.get_ref<const std::string&>()));
    others.push_back(Literal(DumpJson(value)));
  }

  Json StringFormat(const Json& schema) const {
    if (const Json* pattern = FindMember(schema, "pattern"))
      return {{"type", "regex"}, {"pattern", *pattern}};
    const auto least = schema.value<int64_t>("minLength", 0);
    if (schema.contains("maxLength")) return CountedText(least, schema["maxLength"]);
    const Json rest = {{"type", "any_text"}, {"excludes", Json::array({closing_tag_})}};
    return Listing("sequence", Json::array({CountedText(least, least), rest}));
  }

  const Json& root_;
  std::string_view closing_tag_;
};

}  // namespace

std::optional<Json> XmlArgumentsFormat(const XmlArgumentSyntax& syntax, const Json& parameters,
                                       AppendMarkup append_markup) {
  const std::string_view closing_tag = StripSpace(syntax.after_value);
  const Json object = ResolveReference(parameters, parameters);
  const Json* properties = FindMember(object, "properties");
  if (properties == nullptr || object.value("additionalProperties", Json(false)) != false ||
      object.contains("patternProperties")) {
    return std::nullopt;
  }
  const Json required = object.value("required", Json::array());
  Json arguments = Json::array({Literal("")});
  for (const auto& [key, schema] : properties->get_ref<const Json::object_t&>()) {
    ValueFormats values(parameters, closing_tag);
    values.Add(schema);
    Json ways = Json::array();
    const auto add_way = [&](Json formats, std::string_view before_value) {
      if (formats.empty()) return;
      Json parts = Json::array();
      append_markup(syntax.before_key, parts);
      parts.push_back(Literal(key));
      append_markup(before_value, parts);
      parts.push_back(Listing("or", std::move(formats)));
      append_markup(syntax.after_value, parts);
      ways.push_back(Listing("sequence", std::move(parts)));
    };
    add_way(std::move(values.strings), syntax.before_value);
    // DeepSeek's tag says which of the two a value is.
    add_way(std::move(values.others),
            absl::StrReplaceAll(syntax.before_value, {{R"(string="true")", R"(string="false")"}}));
    if (std::find(required.begin(), required.end(), key) == required.end())
      ways.push_back(Literal(""));
    arguments.push_back(Listing("or", std::move(ways)));
  }
  return Listing("sequence", std::move(arguments));
}

}  // namespace chorus::reply
