// Refusals, limits and damaged input. tests/e2e/test_tokenizer.py compares results with Python's.
#include <random>

#include "tests/unit/tokenizer/toy_tokenizer.h"
#include "text/tokenizer/pattern.h"
#include "util/utf8.h"

namespace chorus {
namespace {

using tokenization::Pattern;

absl::Status LoadWith(std::string_view members) {
  return LoadJson(ToyJson({"a"}, absl::StrCat(members, ","))).status();
}

absl::Status LoadModel(std::string_view members) {
  return LoadJson(ToyJson({"a", "aa"}, "", absl::StrCat(members, ","))).status();
}

TEST(Tokenizer, RefusesComponentsByName) {
  EXPECT_ERROR(LoadWith(R"("normalizer": {"type": "Precompiled"})"),
               R"(tokenizer.json: normalizer has the type "Precompiled")");
  EXPECT_ERROR(
      LoadWith(R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "X"}]})"),
      R"(pre_tokenizer.pretokenizers[0] has the type "X")");
  EXPECT_ERROR(LoadWith(R"("post_processor": {"type": "BertProcessing"})"), "BertProcessing");
  EXPECT_ERROR(LoadWith(R"("decoder": {"type": "CTC"})"), "CTC");
  EXPECT_ERROR(LoadWith(R"("decoder": {"type": "Replace", "pattern": {"Regex": "a"}})"), "Regex");
  EXPECT_ERROR(LoadModel(R"("merges": [], "dropout": 0.1)"), "dropout");
  EXPECT_ERROR(LoadModel(R"("merges": [], "end_of_word_suffix": "</w>")"), "end_of_word_suffix");
}

TEST(Tokenizer, NamesWhatIsDamaged) {
  EXPECT_ERROR(Tokenizer::Load("missing/tokenizer.json"), "missing/tokenizer.json");
  EXPECT_ERROR(LoadJson(R"({"model": {"vocab": {"a")"), "not valid JSON");
  EXPECT_ERROR(LoadJson("[]"), "expected a JSON object");
  EXPECT_ERROR(LoadJson("{}"), "model is missing");
  EXPECT_ERROR(LoadJson(std::string(100'000, '[')), "levels deep");
  EXPECT_ERROR(LoadJson(R"({"model": {"vocab": {"a": 4000000000}}})"), R"(the id of "a")");
  EXPECT_ERROR(LoadModel(R"("merges": ["a a", ["a"]])"), "merges[1] is not a pair");
  EXPECT_ERROR(LoadModel(R"("merges": ["a aa"])"), R"(needs the token "aaa")");
  EXPECT_ERROR(LoadWith(R"("post_processor": {"type": "RobertaProcessing", "cls": ["x", 5]})"),
               "no id 5");
}

TEST(Tokenizer, RefusesTextThatItCannotEncode) {
  const auto tokenizer = LoadJson(ToyJson({"a"}, "", R"("merges": [], "unk_token": "?",)"));
  ASSERT_OK(tokenizer);
  EXPECT_ERROR((*tokenizer)->Encode("a\xFF", false), "not UTF-8 at byte 1");
  EXPECT_ERROR((*tokenizer)->Encode("b", false), "unk_token");
}

TEST(Tokenizer, StopsANormalizerThatExplodes) {
  std::string steps = R"({"type": "NFC"})";
  for (int i = 0; i < 50; ++i) {
    steps += R"(,{"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  }
  const auto tokenizer = LoadJson(
      ToyJson({"a"}, R"("normalizer": {"type": "Sequence", "normalizers": [)" + steps + "]},"));
  ASSERT_OK(tokenizer);
  EXPECT_ERROR((*tokenizer)->Encode("a", false), "times longer");
}

TEST(Tokenizer, MergesAWordOfAMillionLetters) {
  const auto tokenizer = LoadJson(ToyJson({"a", "aa"}, "", R"("merges": ["a a"],)"));
  ASSERT_OK(tokenizer);
  std::vector<TokenId> expected(500'000, 1);
  expected.push_back(0);
  EXPECT_TRUE((*tokenizer)->Encode(std::string(1'000'001, 'a'), false).value() == expected);
}

TEST(Tokenizer, SurvivesDamagedFiles) {
  const std::string good = ToyJson({"<s>", "a", "b", "ab", "▁", "▁ab", "<0xC3>", "<0xA9>"},
                                   absl::StrCat(kSpecialToken, R"(
      "normalizer":{"type":"Sequence","normalizers":[{"type":"NFKC"},{"type":"Prepend","prepend":"b"},
        {"type":"Replace","pattern":{"Regex":"\\s+$|[c-e]{1,2}"},"content":" "}]},
      "pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first"},
      "post_processor":{"type":"TemplateProcessing","special_tokens":{"s":{"ids":[0]}},
        "single":[{"SpecialToken":{"id":"s"}},{"Sequence":{"id":"A"}}]},
      "decoder":{"type":"Sequence","decoders":[{"type":"Strip","content":"a","start":1,"stop":2},
        {"type":"ByteFallback"}]},)"),
                                   R"("merges":["a b",["▁","ab"]],"byte_fallback":true,)");
  ASSERT_OK(LoadJson(good));
  const std::vector<std::string> splices = {"",  "0",  "-1", "9",  "null", "[]",   "{}",
                                            "[", "\"", ",",  "\\", " ",    "\xFF", "1e9"};
  std::mt19937 random(1);
  int loaded = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::string json = good;
    size_t at = random() % json.size();
    size_t length = random() % 3;
    if (trial % 2 == 0) {  // a whole value, which often leaves the syntax sound
      at = json.rfind(':', at) + 1;
      length = json.find_first_of(",}", at) - at;
    }
    json.replace(at, length, splices[random() % splices.size()]);
    const auto tokenizer = LoadJson(json);
    if (!tokenizer.ok()) continue;
    ++loaded;
    std::vector<TokenId> ids =
        (*tokenizer)->Encode("<s>ab é cd a \n", true).value_or(std::vector<TokenId>());
    for (const TokenId id : ids) ASSERT_LT(id, (*tokenizer)->vocab_size()) << json;
    ids.insert(ids.end(), {-1, 6, 1 << 30});
    ASSERT_EQ(FindInvalidUtf8((*tokenizer)->Decode(ids, false)), std::string::npos) << json;
  }
  EXPECT_GT(loaded, 100);
}

TEST(Pattern, RefusesSyntaxThatTheDialectsReadDifferently) {
  for (const char* expression : {"[a&&b]", "[[:alpha:]]", R"(\h)", R"(\b)", R"(\xE9)", "(?m:.)",
                                 "a(?i)b", "a{1,3}+", "a{2}?", "(*ACCEPT)"}) {
    EXPECT_ERROR(Pattern::Regex(expression), "not supported") << expression;
  }
}

TEST(Pattern, RepeatsAGroupAMillionTimes) {
  const auto matches = Pattern::Regex("(?:a|bc)+")->FindAll(std::string(1'000'000, 'a'));
  ASSERT_OK(matches);
  ASSERT_EQ(matches->size(), 1U);
  EXPECT_EQ(matches->front().end, 1'000'000U);
}

TEST(Pattern, GivesUpOnExponentialBacktracking) {
  EXPECT_ERROR(Pattern::Regex("(?:a|aa)+$")->FindAll(std::string(100, 'a') + "b"), "gave up");
}

TEST(Pattern, SurvivesRandomExpressions) {
  const std::vector<std::string> parts = {"\\", "[", "]", "(", ")", "{",   "}", "^",
                                          "$",  "?", "*", "|", "p", "s",   "x", "u",
                                          "w",  "1", ",", "é", ".", "(?<="};
  const std::string text = "é p1 \n{x}";
  std::mt19937 random(2);
  int compiled = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string expression;
    for (size_t n = random() % 8; n > 0; --n) expression += parts[random() % parts.size()];
    const auto pattern = Pattern::Regex(expression);
    if (!pattern.ok()) continue;
    ++compiled;
    const auto matches = pattern->FindAll(text);
    ASSERT_OK(matches);
    size_t done = 0;
    for (const auto [begin, end] : *matches) {
      ASSERT_TRUE(done <= begin && begin <= end && end <= text.size()) << expression;
      ASSERT_EQ(FindInvalidUtf8(text.substr(begin, end - begin)), std::string::npos) << expression;
      done = end;
    }
  }
  EXPECT_GT(compiled, 1000);
}

}  // namespace
}  // namespace chorus
