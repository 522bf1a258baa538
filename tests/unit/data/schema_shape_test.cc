#include "data/tables/schema_shape.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "tests/unit/data/shape_text.h"

namespace chorus {
namespace {

using testing::EndsWith;
using testing::StartsWith;

std::string TypeOf(const Json& schema) { return ShapeText(ShapeOfSchema(schema)); }

void ExpectTypes(std::initializer_list<std::pair<const char*, const char*>> cases) {
  for (const auto& [schema, type] : cases) EXPECT_EQ(TypeOf(Json::parse(schema)), type) << schema;
}

Json RefTo(int number) { return {{"$ref", absl::StrCat("#/$defs/", number)}}; }

// An object of a `name` and of `deep`, which is the first of `count` definitions, each made by
// `define` from a reference to the next.
template <typename Define>
Json ChainOf(int count, Define define) {
  Json::object_t definitions;
  for (int i = 0; i < count; ++i) definitions.emplace_back(absl::StrCat(i), define(RefTo(i + 1)));
  definitions.emplace_back(absl::StrCat(count), Json{{"type", "integer"}});
  return {{"$defs", definitions},
          {"properties", {{"deep", RefTo(0)}, {"name", {{"type", "string"}}}}}};
}

TEST(SchemaShape, Scalars) {
  ExpectTypes({
      {R"({"type":"boolean"})", "bool"},
      {R"({"type":"integer","minimum":0})", "int"},
      {R"({"type":"number"})", "real"},
      {R"({"type":"string","format":"date"})", "text"},
      {R"({"type":"null"})", "null"},
      {R"({"type":["string","null"]})", "text"},
      {R"({"type":"string","nullable":true})", "text"},
      {R"({"anyOf":[{"type":"integer"},{"type":"null"}],"default":null})", "int"},
      {R"({"oneOf":[{"type":"integer"},{"type":"number"}]})", "real"},
      {R"({"allOf":[{"type":"number"},{"type":["integer","string"]}]})", "int"},
      {R"({"enum":["a","b",null]})", "text"},
      {R"({"enum":[1,2.5]})", "real"},
      {R"({"enum":[1,2],"type":"number"})", "real"},
      {R"({"const":3})", "int"},
      {"false", "null"},
  });
}

TEST(SchemaShape, WhatHasNoSingleTypeIsJson) {
  for (const char* schema : {
           "{}",
           "true",
           R"({"description":"anything"})",
           R"({"type":["string","integer"]})",
           R"({"enum":["a",1]})",
           R"({"not":{"type":"string"}})",
           R"({"type":"object"})",
           R"({"type":"object","properties":{},"additionalProperties":false})",
           R"({"type":"object","additionalProperties":{"type":"integer"}})",
           R"({"properties":{"a":{}},"additionalProperties":true})",
           R"({"properties":{"a":{}},"patternProperties":{"^x":{}},"additionalProperties":false})",
           R"({"anyOf":[{"properties":{"a":{}}},{"type":"object"}]})",
           R"({"$ref":"#/nowhere/0"})",
           R"({"$ref":"#"})",
           R"({"type":7,"properties":[],"anyOf":{},"enum":1,"$ref":2,"required":true})",
       }) {
    EXPECT_EQ(TypeOf(Json::parse(schema)), "json") << schema;
  }
}

TEST(SchemaShape, Objects) {
  ExpectTypes({
      {R"({"type":"object","properties":{"z":{"type":"string"},"a":{},"type":{"type":"number"}}})",
       "{z:text,a:json,type:real}"},
      {R"({"properties":{"a":{"type":"string"}},"required":["b","a"]})", "{a:text,b:json}"},
      {R"({"allOf":[{"properties":{"b":{"type":"number"}}}],
           "properties":{"a":{"type":"string"},"b":{"minimum":0}}})",
       "{b:real,a:text}"},
      {R"({"oneOf":[{"properties":{"kind":{"const":"cat"},"age":{"type":"integer"}}},
                    {"properties":{"kind":{"const":"dog"},"age":{"type":"string"},
                                   "barks":{"type":"boolean"}}},
                    {"type":"null"}]})",
       "{kind:text,age:json,barks:bool}"},
      {R"({"properties":{"a":{"type":"number"},"b":{"type":"string"}},
           "anyOf":[{"properties":{"a":{"const":1}}},{"required":["b"]}]})",
       "{a:real,b:text}"},
      {R"({"properties":{"a":{"type":"string"}},"if":{"properties":{"a":{"const":"x"}}},
           "then":{"properties":{"b":{"type":"integer"}}},
           "dependentSchemas":{"a":{"properties":{"c":{"type":"boolean"}}}}})",
       "{a:text,b:int,c:bool}"},
      {R"({"enum":[{"a":1,"b":["x"]},{"a":2.5,"b":[]}]})", "{a:real,b:[text]}"},
  });
}

TEST(SchemaShape, ListsAndTuples) {
  ExpectTypes({
      {R"({"type":"array"})", "[json]"},
      {R"({"items":{"type":"array","items":{"type":"number"}}})", "[[real]]"},
      {R"({"type":"array","items":{"type":"string"},"maxItems":0})", "[text]"},
      {R"({"prefixItems":[{"type":"number"},{"type":"number"}],"maxItems":2})", "[real]"},
      {R"({"prefixItems":[{"type":"string"},{"type":"integer"}],"maxItems":2})", "[json]"},
      {R"({"prefixItems":[{"type":"string"}],"items":false})", "[text]"},
      {R"({"prefixItems":[{"type":"string"}]})", "[json]"},
      {R"({"items":[{"type":"integer"}],"additionalItems":{"type":"number"}})", "[real]"},
  });
}

TEST(SchemaShape, References) {
  ExpectTypes({
      {R"({"definitions":{"P":{"properties":{"x":{"type":"number"}}}},
           "properties":{"from":{"allOf":[{"$ref":"#/definitions/P"}],"title":"From"},
                         "to":{"anyOf":[{"$ref":"#/definitions/P"},{"type":"null"}]},
                         "again":{"$ref":"#/properties/to/anyOf/0"}}})",
       "{from:{x:real},to:{x:real},again:{x:real}}"},
      {R"({"$defs":{"a/b ~":{"type":"string"}},"$ref":"#/$defs/a~1b%20~0"})", "text"},
      {R"({"$defs":{"a":{"$anchor":"here","type":"string"}},"$ref":"#here"})", "text"},
      {R"({"$id":"urn:a","$defs":{"a":{"type":"string"}},"$ref":"urn:a#/$defs/a"})", "text"},
  });
}

TEST(SchemaShape, OnlyThePartThatRecursIsJson) {
  ExpectTypes({
      {R"({"$ref":"#/$defs/Node","$defs":{"Node":{"type":"object","properties":{
             "name":{"type":"string"},
             "children":{"type":"array","items":{"$ref":"#/$defs/Node"}},
             "next":{"anyOf":[{"$ref":"#/$defs/Node"},{"type":"null"}]}}}}})",
       "{name:text,children:[json],next:json}"},
      {R"({"type":"array","items":{"$ref":"#"}})", "[json]"},
      // To share a base class with an outer object is no recursion.
      {R"({"$defs":{"Base":{"properties":{"id":{"type":"integer"}}}},
           "$ref":"#/$defs/Base","properties":{"owner":{"$ref":"#/$defs/Base"}}})",
       "{id:int,owner:{id:int}}"},
  });
}

TEST(SchemaShape, DeepNestingEndsInJson) {
  const Json lists = ChainOf(1000, [](const Json& next) { return Json{{"items", next}}; });
  const int levels = kMaxShapeDepth - 1;
  EXPECT_EQ(TypeOf(lists), absl::StrCat("{deep:", std::string(levels, '['), "json",
                                        std::string(levels, ']'), ",name:text}"));
  EXPECT_EQ(TypeOf(ChainOf(20'000, [](const Json& next) { return next; })),
            "{deep:json,name:text}");
}

TEST(SchemaShape, ExponentialSchemasKeepTheirOuterFields) {
  const std::string tree = TypeOf(ChainOf(60, [](const Json& next) {
    return Json{{"properties", {{"a", next}, {"b", next}, {"c", next}}}};
  }));
  EXPECT_THAT(tree, StartsWith("{deep:{a:{a:{a:"));
  EXPECT_THAT(tree, EndsWith(",name:text}"));
  EXPECT_LE(std::ranges::count(tree, ':'), 4096);

  for (const char* keyword : {"allOf", "anyOf"}) {
    const auto twice = [&](const Json& next) { return Json{{keyword, Json::array({next, next})}}; };
    EXPECT_EQ(TypeOf(ChainOf(40, twice)), "{deep:int,name:text}");
  }

  Json conditions = Json::parse(R"({"properties":{"a":{"type":"string"}}})");
  for (int i = 0; i < 1000; ++i)
    conditions["allOf"].push_back(Json::parse(R"({"if":{},"then":{"required":["a"]}})"));
  EXPECT_EQ(TypeOf(conditions), "{a:text}");
}

}  // namespace
}  // namespace chorus
