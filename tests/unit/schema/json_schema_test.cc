// What tests/e2e/test_json_schema.py cannot compare with Python: messages, formats and limits.
#include "text/schema/json_schema.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Json Parsed(std::string_view text) {
  return ParseJson(text, INT64_MAX, LongIntegers::kKept).value();
}

std::string Refusal(const Json& schema) {
  return std::string(JsonSchema::Compile(schema).status().message());
}

// Empty if `text` is valid.
std::string ErrorOf(std::string_view schema, std::string_view text) {
  return std::string(JsonSchema::Compile(Parsed(schema)).value()->Read(text).status().message());
}

// The definitions 0 to `count`, where each is `link` with NEXT for a reference to the next.
Json Chain(int count, std::string_view link, std::string_view last) {
  std::string text = R"({"$ref": "#/$defs/0", "$defs": {)";
  for (int i = 0; i < count; ++i) {
    std::string schema(link);
    for (size_t at = 0; (at = schema.find("NEXT")) != std::string::npos;)
      schema.replace(at, 4, absl::StrCat(R"({"$ref": "#/$defs/)", i + 1, "\"}"));
    absl::StrAppend(&text, "\"", i, "\": ", schema, ", ");
  }
  return Parsed(absl::StrCat(text, "\"", count, "\": ", last, "}}"));
}

TEST(JsonSchema, NamesThePlaceAndTheKeyword) {
  const std::string_view schema = R"({"required": ["a/b"], "additionalProperties": false,
      "properties": {"a/b": {"items": {"anyOf": [{"type": "integer", "maximum": 3},
                                                 {"type": "null"}]}}}})";
  EXPECT_EQ(ErrorOf(schema, R"({"a/b": [null, 3]})"), "");
  EXPECT_EQ(ErrorOf(schema, R"({"a/b": [1, 4]})"),
            "the value at /a~1b/1 breaks maximum 3: it is 4");
  EXPECT_THAT(ErrorOf(schema, R"({"a/b": ["x"]})"), HasSubstr("/a~1b/0 breaks anyOf"));
  EXPECT_EQ(ErrorOf(schema, "{}"), R"(the value breaks required: it lacks "a/b")");
  EXPECT_THAT(ErrorOf(schema, R"({"a/b": [], "c": 1})"),
              HasSubstr("/c breaks additionalProperties"));
}

TEST(JsonSchema, ReadsOnlyStrictJson) {
  for (const char* text : {"NaN", "[-Infinity]", "1e999", "\"\\ud800\"", "\"\t\"", "1 2", "",
                           "\xEF\xBB\xBF[]", "\"\xFF\""})
    EXPECT_THAT(ErrorOf("true", text), HasSubstr("not valid JSON")) << text;
  EXPECT_EQ(ErrorOf(R"({"const": [{"a": 2}]})", R"([{"a": 1, "\u0061": 2}])"), "");
  EXPECT_EQ(ErrorOf("true", R"({"a": {"a": "NaN"}, "b": {"a": 1}})"), "");
  const std::string_view digits = "123456789012345678901234567890";
  EXPECT_EQ(DumpJson(JsonSchema::Compile(true).value()->Read(digits).value()), digits);
}

TEST(JsonSchema, WantsAValueToBeValidByTheSpecificationAndInPython) {
  // The first of each pair passes only in Python, and the second only by the specification.
  EXPECT_NE(ErrorOf(R"({"pattern": "^\\d$"})", R"("٣")"), "");
  EXPECT_NE(ErrorOf(R"({"pattern": "^\\D$"})", R"("٣")"), "");
  EXPECT_NE(ErrorOf(R"({"pattern": "^a$"})", R"("a\n")"), "");
  EXPECT_NE(ErrorOf(R"({"not": {"pattern": "^a$"}})", R"("a\n")"), "");
  EXPECT_NE(ErrorOf(R"({"multipleOf": 0.3})", "1e20"), "");
  EXPECT_THAT(ErrorOf(R"({"multipleOf": 0.1})", "0.3"), HasSubstr("by Python's arithmetic"));
  EXPECT_EQ(ErrorOf(R"({"multipleOf": 0.1})", "0.5"), "");
}

TEST(JsonSchema, AssertsFormats) {
  struct Example {
    const char *format, *valid, *invalid;
  };
  for (const auto& [format, valid, invalid] : std::initializer_list<Example>{
           {"date", "2000-02-29", "1900-02-29"},
           {"date", "0001-01-01", "0000-01-01"},
           {"time", "23:59:59.5+01:00", "23:59:60Z"},
           {"date-time", "2024-02-29t00:00:00z", "2024-02-30T00:00:00Z"},
           {"duration", "P1Y2M3DT4H", "PT"},
           {"email", "a.b+c@d.org", "a..b@d.org"},
           {"hostname", "a-b.c", "-a.c"},
           {"ipv4", "255.0.10.1", "1.02.3.4"},
           {"ipv6", "::ffff:1.2.3.4", "1::2::3"},
           {"uuid", "00000000-0000-0000-0000-00000000000A", "00000000-0000-0000-0000-0"},
           {"uri", "http://[::1]:80/a%20b?c#d", "/a"},
           {"uri-reference", "../a?b", "a b"},
           {"json-pointer", "/a~1b/", "/a~2"},
           {"regex", "(?:a|b)+", "(a"},
           {"base64", "YQ==", "YQ"}}) {
    const std::string schema = DumpJson({{"format", format}});
    EXPECT_EQ(ErrorOf(schema, QuoteJson(valid)), "") << format;
    EXPECT_THAT(ErrorOf(schema, QuoteJson(invalid)), HasSubstr("breaks format")) << format;
  }
}

TEST(JsonSchema, TakesOlderSpellingsIfNoDraftIsNamed) {
  const std::string_view schema =
      R"({"definitions": {"n": {"minimum": 1, "exclusiveMinimum": true}},
      "items": [{"$ref": "#/definitions/n"}, {"type": "string", "enum": ["a"], "nullable": true},
                {"dependencies": {"a": ["b"]}}], "additionalItems": false})";
  EXPECT_EQ(ErrorOf(schema, R"([2, "a", {"a": 1, "b": 1}])"), "");
  EXPECT_THAT(ErrorOf(schema, "[2, null]"), HasSubstr("type"));
  EXPECT_THAT(ErrorOf(schema, "[1]"), HasSubstr("exclusiveMinimum"));
  EXPECT_THAT(ErrorOf(schema, R"([2, "b"])"), HasSubstr("enum"));
  EXPECT_THAT(ErrorOf(schema, R"([2, "a", {"a": 1}])"), HasSubstr("dependencies"));
  EXPECT_THAT(ErrorOf(schema, R"([2, "a", {}, 4])"), HasSubstr("/3 breaks items"));
}

TEST(JsonSchema, FollowsIdsAndAnchors) {
  const std::string_view schema = R"({"$id": "https://example.com/a/root", "$dynamicAnchor": "node",
      "type": ["array", "null"], "prefixItems": [{"$ref": "../b/x#small"}, {"$ref": "/b/x"}],
      "$defs": {"x": {"$id": "/b/x", "$dynamicAnchor": "node", "items": {"$dynamicRef": "#node"},
                      "$defs": {"y": {"$anchor": "small", "maximum": 1}}}}})";
  EXPECT_EQ(ErrorOf(schema, "[1, [null]]"), "");
  EXPECT_THAT(ErrorOf(schema, "[2]"), HasSubstr("/0 breaks maximum"));
  EXPECT_THAT(ErrorOf(schema, "[1, [5]]"), HasSubstr("/1/0 breaks type"));
}

TEST(JsonSchema, RefusesWhatItCannotCheck) {
  for (const auto& [schema, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"3", "must be an object, true or false"},
           {R"({"items": {"type": "str"}})", R"(type at #/items has "str")"},
           {R"({"required": true})", "required at # must be a list"},
           {R"({"minLength": -1})", "minLength at # must be a whole number"},
           {R"({"multipleOf": 0})", "multipleOf at # must be a number above 0"},
           {R"({"anyOf": []})", "anyOf at # must be a list of at least one"},
           {R"({"pattern": "a)(b"})", "pattern at # has the unusable regular expression"},
           {R"({"$ref": "other.json"})", "points to another document"},
           {R"({"$ref": "#/$defs/a"})", "points to nothing"},
           {R"({"anyOf": [{"type": "null"}, {"$ref": "#"}]})", "leads back to itself"},
           {R"({"$schema": "http://json-schema.org/draft-03/schema#"})", "is not supported"},
           {R"({"$ref": "a", "$defs": {"b": {"$id": "b", "$dynamicAnchor": "x"},
                "a": {"$id": "a", "$dynamicAnchor": "x", "items": {"$dynamicRef": "#x"}}}})",
            "$dynamicRef at #/$defs/a/items"},
           {"false", "no value satisfies"},
           {R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})",
            "no value satisfies"}})
    EXPECT_THAT(Refusal(Parsed(schema)), HasSubstr(message)) << schema;
}

TEST(JsonSchema, NoticesLikelyMistakes) {
  const Json schema = Parsed(R"({"$schema": "http://json-schema.org/draft-07/schema#",
      "title": "t", "name": "n", "example": 1, "discriminator": {}, "requried": [], "prefixItems": [],
      "properties": {"a": {"format": "datetime"}, "b": {"format": "int32"},
                     "c": {"$ref": "#", "maxLength": 1}}})");
  EXPECT_THAT(JsonSchema::Compile(schema).value()->notices(),
              ElementsAre(HasSubstr("did you mean required?"), HasSubstr("prefixItems at # has no"),
                          HasSubstr("did you mean date-time?"),
                          HasSubstr("maxLength at #/properties/c has no effect beside $ref")));
}

TEST(JsonSchema, HasLimits) {
  EXPECT_THAT(Refusal({{"description", std::string(kMaxSchemaBytes, 'a')}}), HasSubstr("4 MiB"));
  Json deep = true;
  for (int i = 0; i <= kMaxJsonDepth; ++i) deep = {{"items", std::move(deep)}};
  EXPECT_THAT(Refusal(deep), HasSubstr("200 levels"));
  EXPECT_THAT(Refusal(Chain(5000, "NEXT", "true")), HasSubstr("more than 100 deep"));
  EXPECT_THAT(Refusal(Chain(5000, R"({"items": NEXT})", "true")), HasSubstr("more than 400"));
}

TEST(JsonSchema, GivesUpOnAPatternThatBacktracksWithoutEnd) {
  const auto schema = JsonSchema::Compile({{"not", {{"pattern", "^(a|a?)+$"}}}}).value();
  EXPECT_EQ(schema->Check(std::string(60, 'a') + "b").code(), absl::StatusCode::kResourceExhausted);
}

// These would not finish, or would run out of steps, in exponential or quadratic time.
TEST(JsonSchema, ChecksSharedAndRecursiveBranchesOnce) {
  const auto shared =
      JsonSchema::Compile(Chain(40, R"({"allOf": [NEXT, NEXT]})", R"({"maximum": 1})"));
  EXPECT_TRUE(shared.value()->Check(1).ok());
  EXPECT_FALSE(shared.value()->Check(2).ok());
  const std::string_view either = R"({"anyOf": [{"type": "array", "items": {"$ref": "#"}},
      {"type": "array", "items": {"$ref": "#"}, "maxItems": 1}]})";
  const auto nested = [](std::string_view core) {
    return absl::StrCat(std::string(150, '['), core, std::string(150, ']'));
  };
  EXPECT_EQ(ErrorOf(either, nested("")), "");
  EXPECT_THAT(ErrorOf(either, nested("1")), HasSubstr("breaks anyOf"));
}

TEST(JsonSchema, ChecksLargeValues) {
  std::string items, members, keys;
  for (int i = 0; i < 20'000; ++i) {
    absl::StrAppend(&items, i, ",");
    absl::StrAppend(&members, "\"", i, "\": 1,");
    absl::StrAppend(&keys, "\"", i, "\",");
  }
  EXPECT_EQ(ErrorOf(R"({"uniqueItems": true})", "[" + items + "-1]"), "");
  EXPECT_THAT(ErrorOf(R"({"uniqueItems": true})", "[" + items + "7.0]"), HasSubstr("uniqueItems"));
  EXPECT_THAT(ErrorOf(R"({"required": [)" + keys + R"("y"]})", "{" + members + R"("x": 1})"),
              HasSubstr(R"(lacks "y")"));
}

}  // namespace
}  // namespace chorus
