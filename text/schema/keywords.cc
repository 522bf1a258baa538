#include "text/schema/keywords.h"

#include <algorithm>
#include <vector>

#include "util/suggestion.h"

namespace chorus::schema {
namespace {

constexpr Keyword kKeywords[] = {
    {"type", Keyword::kAssertion},
    {"enum", Keyword::kAssertion},
    {"const", Keyword::kAssertion, Draft::k6},
    {"nullable", Keyword::kNothingToCheck},
    {"minimum", Keyword::kAssertion},
    {"maximum", Keyword::kAssertion},
    {"exclusiveMinimum", Keyword::kAssertion},
    {"exclusiveMaximum", Keyword::kAssertion},
    {"multipleOf", Keyword::kAssertion},
    {"minLength", Keyword::kAssertion},
    {"maxLength", Keyword::kAssertion},
    {"pattern", Keyword::kAssertion},
    {"format", Keyword::kAssertion},
    {"items", Keyword::kSchemas},
    {"prefixItems", Keyword::kSchemas, Draft::k2020},
    {"additionalItems", Keyword::kSchemas},
    {"unevaluatedItems", Keyword::kSchemas, Draft::k2019},
    {"minItems", Keyword::kAssertion},
    {"maxItems", Keyword::kAssertion},
    {"uniqueItems", Keyword::kAssertion},
    {"contains", Keyword::kSchemas, Draft::k6},
    {"minContains", Keyword::kAssertion, Draft::k2019},
    {"maxContains", Keyword::kAssertion, Draft::k2019},
    {"properties", Keyword::kSchemasByName},
    {"patternProperties", Keyword::kSchemasByName},
    {"additionalProperties", Keyword::kSchemas},
    {"unevaluatedProperties", Keyword::kSchemas, Draft::k2019},
    {"propertyNames", Keyword::kSchemas, Draft::k6},
    {"required", Keyword::kAssertion},
    {"minProperties", Keyword::kAssertion},
    {"maxProperties", Keyword::kAssertion},
    {"dependencies", Keyword::kSchemasByName},
    {"dependentRequired", Keyword::kAssertion, Draft::k2019},
    {"dependentSchemas", Keyword::kSchemasByName, Draft::k2019},
    {"allOf", Keyword::kSchemas},
    {"anyOf", Keyword::kSchemas},
    {"oneOf", Keyword::kSchemas},
    {"not", Keyword::kSchemas},
    {"if", Keyword::kSchemas, Draft::k7},
    {"then", Keyword::kSchemas, Draft::k7},
    {"else", Keyword::kSchemas, Draft::k7},
    {"$ref", Keyword::kAssertion},
    {"$recursiveRef", Keyword::kAssertion, Draft::k2019},
    {"$dynamicRef", Keyword::kAssertion, Draft::k2020},
    {"$defs", Keyword::kSchemasByName},
    {"definitions", Keyword::kSchemasByName},
    // Not all annotations: only those that are close to the name of another keyword.
    {"id", Keyword::kNothingToCheck},
    {"$id", Keyword::kNothingToCheck},
    {"$dynamicAnchor", Keyword::kNothingToCheck},
    {"$recursiveAnchor", Keyword::kNothingToCheck},
};

}  // namespace

const Keyword* FindKeyword(std::string_view name) {
  const Keyword* found = std::ranges::find(kKeywords, name, &Keyword::name);
  return found == std::end(kKeywords) ? nullptr : found;
}

std::string SuggestKeyword(std::string_view name) {
  // These mark a keyword that is private, or is switched off on purpose.
  if (name.starts_with("x-") || name.starts_with('_')) return "";
  // Any short word is within two letters of a short keyword: "name" of "type", "note" of "not".
  constexpr size_t kLongEnough = 6;
  for (const Keyword& keyword : kKeywords) {
    const std::string_view real = keyword.name;
    const bool is_plural =
        name.size() == real.size() + 1 && name.starts_with(real) && name.ends_with('s');
    const bool is_start = name.size() >= 3 && real.starts_with(name);
    const bool is_jumbled = name.size() >= 4 && std::ranges::is_permutation(name, real);
    const auto lower = [](char c) { return c | 0x20; };
    if (is_plural || is_jumbled || (is_start && name.size() < kLongEnough) ||
        (real.starts_with('$') && real.substr(1) == name) ||
        std::ranges::equal(name, real, {}, lower, lower))
      return "; did you mean " + std::string(real) + "?";
  }
  if (name.size() < kLongEnough) return "";
  std::vector<std::string> names;
  for (const Keyword& keyword : kKeywords) {
    if (keyword.holds != Keyword::kNothingToCheck) names.emplace_back(keyword.name);
  }
  return Suggest(name, names);
}

}  // namespace chorus::schema
