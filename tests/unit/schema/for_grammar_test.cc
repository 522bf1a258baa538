// The choices that JsonSchema::for_grammar makes for XGrammar's sake.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "text/schema/json_schema.h"

namespace chorus {
namespace {

std::shared_ptr<const JsonSchema> Compiled(std::string_view schema) {
  return JsonSchema::Compile(ParseJson(schema).value()).value();
}

void ExpectRewrite(std::string_view schema, std::string_view expected,
                   const std::vector<std::string>& afterwards = {}) {
  EXPECT_EQ(DumpJson(Compiled(schema)->for_grammar()), DumpJson(ParseJson(expected).value()));
  EXPECT_EQ(Compiled(schema)->checked_afterwards(), afterwards) << schema;
}

TEST(ForGrammar, OpensOnlyTheObjectsThatListNoKeysOrSpeakOfOthers) {
  ExpectRewrite(R"({"type": "object"})", R"({"type": "object", "additionalProperties": {}})");
  ExpectRewrite(R"({"type": "array"})", R"({"type": "array", "items": {}})");
  ExpectRewrite(R"({"type": "object", "properties": {}})",
                R"({"type": "object", "additionalProperties": false})");
  ExpectRewrite(
      R"({"properties": {"a": {"minLength": 1}, "b": false}, "required": ["c"]})",
      R"({"type": "object", "properties": {"a": {"type": "string", "minLength": 1}, "c": {}},
                    "required": ["c"], "additionalProperties": false})");
}

TEST(ForGrammar, MergesAllOfAndTheSiblingsOfReferences) {
  ExpectRewrite(R"({"$ref": "#/$defs/n", "maximum": 9.5, "allOf": [{"exclusiveMinimum": 2}],
                    "$defs": {"n": {"type": "integer", "minimum": 0}}})",
                R"({"type": "integer", "minimum": 3, "maximum": 9})");
  ExpectRewrite(R"({"type": "string", "anyOf": [{"type": "null"}, {"enum": ["a", "bc", 1]}],
                    "minLength": 2})",
                R"({"enum": ["bc"]})");
}

TEST(ForGrammar, GivesEqualGrammarsEqualText) {
  const auto pair = [](std::string_view first, std::string_view second, std::string_view rest) {
    return DumpJson(
        Compiled(absl::StrCat(R"({"prefixItems": [)", first, ",", second, "]", rest, "}"))
            ->for_grammar());
  };
  EXPECT_EQ(pair(R"({"maxLength": 3})", R"({"type": "string", "maxLength": 3, "title": "t"})", ""),
            pair(R"({"$ref": "#/definitions/x"})", R"({"$ref": "#/definitions/x"})",
                 R"(, "description": "d", "definitions": {"x": {"maxLength": 3}, "unused": {}})"));
}

TEST(ForGrammar, KeepsTheRootInPlaceWhenItIsRecursive) {
  const std::string list = R"("type": "array", "items": {"$ref": "#/$defs/a"})";
  ExpectRewrite(R"({"type": "array", "items": {"$ref": "#"}})",
                absl::StrCat("{", list, R"(, "$defs": {"a": {)", list, "}}}"));
}

TEST(ForGrammar, RequiresTheTagOfAUnion) {
  const auto schema = Compiled(R"({"oneOf": [
      {"type": "object", "properties": {"kind": {"const": "cat", "default": "cat"}}},
      {"type": "object", "properties": {"kind": {"const": "dog", "default": "dog"}}}]})");
  ASSERT_EQ(schema->for_grammar().at("anyOf").size(), 2);
  for (const Json& branch : schema->for_grammar().at("anyOf"))
    EXPECT_EQ(branch.at("required"), Json::array({"kind"}));
  EXPECT_THAT(schema->checked_afterwards(), testing::IsEmpty());
}

TEST(ForGrammar, MakesOneCaseForEachConditionOnAKey) {
  std::string conditions = "true";
  for (int i = 0; i < 20; ++i) {
    absl::StrAppend(&conditions, R"(, {"if": {"properties": {"k": {"const": )", i,
                    R"(}}}, "then": {"required": ["v)", i, "\"]}}");
  }
  const auto schema =
      Compiled(R"({"type": "object", "required": ["k"], "allOf": [)" + conditions + "]}");
  EXPECT_EQ(schema->for_grammar().at("anyOf").size(), 21);
}

TEST(ForGrammar, ListsFewNumbers) {
  ExpectRewrite(R"({"type": "integer", "multipleOf": 5, "minimum": 1, "exclusiveMaximum": 20})",
                R"({"enum": [5, 10, 15]})");
  // In Python, 0.3 / 0.1 is not whole.
  ExpectRewrite(R"({"multipleOf": 0.1, "minimum": 0.1, "maximum": 0.4})",
                R"({"enum": [0.1, 0.2, 0.4]})");
  ExpectRewrite(R"({"type": "integer", "multipleOf": 5, "minimum": 0})",
                R"({"type": "integer", "multipleOf": 5})", {"minimum"});
  ExpectRewrite(
      R"({"type": "integer", "maximum": 1e30})",
      R"({"type": "integer", "minimum": -8999999999999999999, "maximum": 8999999999999999999})",
      {"maximum"});
}

TEST(ForGrammar, RewritesPatterns) {
  ExpectRewrite(R"({"pattern": "^[a-c]\\d*$", "maxLength": 4})",
                R"({"type": "string", "pattern": "é{0}[a-c][0-9]{0,3}"})");
  ExpectRewrite(R"({"pattern": "^(?!b)[ab]\"$"})",
                R"x({"type": "string", "pattern": "é{0}[a-b](\\u005c\\u0022)"})x", {"pattern"});
  ExpectRewrite(R"({"pattern": "\\S", "maxLength": 9})",
                R"({"type": "string", "minLength": 1, "maxLength": 9})", {"pattern"});
  ExpectRewrite(R"({"pattern": "a*", "maxLength": 100000})", R"({"type": "string"})",
                {"maxLength"});
}

TEST(ForGrammar, AllowsOnlyNumeralsForADecimalOfPydantic) {
  const auto schema = [](std::string_view rest) {
    return DumpJson({{"pattern", absl::StrCat(R"(^(?!^[-+.]*$)[+-]?0*)", rest)}});
  };
  ExpectRewrite(schema(R"(\d*\.?\d*$)"),
                R"({"type": "string", "pattern": "é{0}\\u002d?[0-9]+(\\u002e[0-9]+)?"})",
                {"pattern"});
  ExpectRewrite(schema(R"((?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$))"),
                R"({"type": "string", "pattern": "é{0}\\u002d?[0-9]{1,3}(\\u002e[0-9]{1,2})?"})",
                {"pattern"});
}

TEST(ForGrammar, KeepsFewValuesFromRepeating) {
  const auto set = Compiled(R"({"items": {"enum": [1, 2, 3]}, "uniqueItems": true})");
  EXPECT_EQ(set->for_grammar().at("anyOf").size(), 3 * 2 * 1);
  EXPECT_THAT(set->checked_afterwards(), testing::IsEmpty());
  ExpectRewrite(
      R"({"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"type": "null"}})",
      R"({"type": "object", "properties": {"a": {"type": "null"}, "b": {"type": "null"}},
                    "additionalProperties": false})");
  ExpectRewrite(R"({"uniqueItems": true})", R"({"type": "array", "items": {}})", {"uniqueItems"});
}

}  // namespace
}  // namespace chorus
