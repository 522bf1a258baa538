#include "util/json.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

TEST(Json, KeepsKeyOrderAndTheLastOfARepeatedKey) {
  EXPECT_EQ(DumpJson(*ParseJson(R"({"z": 1, "a": [2, {}], "z": 3})")), R"({"z":3,"a":[2,{}]})");
}

TEST(Json, ReadsPythonsNonFiniteWordsAsNull) {
  EXPECT_EQ(DumpJson(*ParseJson(R"([NaN, "\"NaN", -Infinity])")), R"([null,"\"NaN",null])");
}

TEST(Json, RefusesDeepNestingAndHiddenTails) {
  EXPECT_OK(ParseJson(std::string(200, '[') + std::string(200, ']')));
  EXPECT_ERROR(ParseJson(std::string(1'000'000, '[')), "200 levels");
  EXPECT_ERROR(ParseJson(std::string("{}\0{}", 5)), "NUL");
}

TEST(Json, ReadsWideObjects) {
  std::string text = "{\"k\":0";
  for (int i = 0; i < 200'000; ++i) absl::StrAppend(&text, ",\"", i, "\":", i);
  EXPECT_EQ(ParseJson(text + "}")->size(), 200'001);
}

TEST(Json, AgreesWithTheLibraryOnDamagedText) {
  std::mt19937 random(1);
  const std::string alphabet = "{}[]\",:\\u0-9e. tn";
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text = R"({"a":[1,-2.5e3,"x\u00e9",null],"b":{"a":true,"c":[[]]}})";
    for (int edit = 0; edit < trial % 3; ++edit) {
      text[random() % text.size()] = alphabet[random() % alphabet.size()];
    }
    const Json expected = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const absl::StatusOr<Json> actual = ParseJson(text);
    ASSERT_EQ(actual.ok(), !expected.is_discarded()) << text;
    if (actual.ok()) {
      ASSERT_EQ(*actual, expected) << text;
    }
  }
}

}  // namespace
}  // namespace chorus
