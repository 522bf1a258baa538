#include <random>
#include <thread>

#include "tests/unit/grammar/toy_grammars.h"

namespace chorus {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;
using ::testing::UnorderedElementsAre;

TEST(GrammarMatcher, StepsForwardAndBack) {
  GrammarMatcher matcher(MustCompile(Kind::kRegex, "(ab)+c?"));
  EXPECT_THAT(AllowedTexts(matcher), UnorderedElementsAre("a", "ab", "abab", "abc"));
  EXPECT_FALSE(matcher.Accept(ToyId("aab")));
  EXPECT_FALSE(matcher.AcceptText("abb"));
  ASSERT_TRUE(matcher.AcceptText("aba"));
  EXPECT_FALSE(matcher.IsComplete());
  EXPECT_THAT(AllowedTexts(matcher), UnorderedElementsAre("b", "ba"));
  ASSERT_TRUE(matcher.Accept(ToyId("b")));
  ASSERT_TRUE(matcher.Accept(ToyId("c")));
  EXPECT_TRUE(matcher.IsComplete());
  EXPECT_THAT(AllowedTexts(matcher), ElementsAre());
  matcher.Rollback(2);
  EXPECT_THAT(AllowedTexts(matcher), UnorderedElementsAre("b", "ba"));
  matcher.Rollback(5);
  EXPECT_THAT(AllowedTexts(matcher), UnorderedElementsAre("a", "ab", "abab", "abc"));
}

TEST(GrammarMatcher, AllowsAllTextTokensThatStartUtf8AndNoOthers) {
  GrammarMatcher matcher(MustCompile(Kind::kRegex, R"([\s\S]*)"));
  std::vector<TokenId> expected;
  for (TokenId id = 1; id < std::ssize(ToyTexts()); ++id) {
    for (const char* rest : {"", "\x80", "\x80\x80", "\xA0\x80", "\x80\x80\x80", "\x90\x80\x80"}) {
      if (FindInvalidUtf8(ToyTexts()[id] + rest) != std::string::npos) continue;
      expected.push_back(id);
      break;
    }
  }
  EXPECT_EQ(AllowedIds(matcher), expected);
  EXPECT_EQ(AcceptedIds(matcher), expected);

  ASSERT_TRUE(matcher.Accept(ToyId("\xED")));
  EXPECT_FALSE(matcher.IsComplete());
  EXPECT_THAT(AllowedTexts(matcher), ::testing::AllOf(Contains("\x9F"), Not(Contains("\xA0"))));
}

TEST(GrammarMatcher, KnowsOnlyTheIdsThatTheModelHas) {
  const int width = ToyId("ab") + 1;
  GrammarMatcher matcher(*GrammarCompiler(ToyTokenizer(), width).Compile({Kind::kRegex, "abab"}));
  EXPECT_THAT(AllowedIds(matcher, width), ElementsAre(ToyId("a"), ToyId("ab")));
  EXPECT_FALSE(matcher.Accept(ToyId("abab")));
}

TEST(GrammarMatcher, TakesTokensWithTheSameTextAndNoEmptyOne) {
  const auto tokenizer =
      LoadJson(ToyJson({"<0x61>", "a", "ab", "", "b"}, R"("decoder": {"type": "Sequence",
          "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},)"));
  ASSERT_OK(tokenizer);
  GrammarMatcher matcher(*GrammarCompiler(**tokenizer, 5).Compile({Kind::kRegex, "ab"}));
  EXPECT_THAT(AllowedIds(matcher, 5), ElementsAre(0, 1, 2));
  EXPECT_FALSE(matcher.Accept(3));
}

TEST(GrammarMatcher, CountsCharactersAgainstLongTokens) {
  for (const std::string character : {"[a-zA-Z]", "[a-zA-Z ]", "[^\\n]"}) {
    GrammarMatcher matcher(MustCompile(Kind::kRegex, character + "{0,45}"));
    for (size_t left = 45; left > 0; --left) {
      const std::vector<std::string> allowed = AllowedTexts(matcher);
      for (const size_t length : {1, 2, 32, 33, 40})
        EXPECT_EQ(std::ranges::count(allowed, std::string(length, 'a')), length <= left) << left;
      EXPECT_EQ(AllowedIds(matcher), AcceptedIds(matcher));
      ASSERT_TRUE(matcher.AcceptText("b"));
    }
  }
}

TEST(GrammarMatcher, ForcesWholeCharactersUpToALimit) {
  const auto forced = [](Kind kind, const char* source, std::string_view start) {
    GrammarMatcher matcher(MustCompile(kind, source));
    EXPECT_TRUE(matcher.AcceptText(start));
    return matcher.ForcedText();
  };
  const char* schema = R"({"type": "object", "required": ["name", "âge"],
      "properties": {"name": {"type": "string"}, "âge": {"type": "integer"}}})";
  EXPECT_EQ(forced(Kind::kJsonSchema, schema, ""), R"({"name": ")");
  EXPECT_EQ(forced(Kind::kJsonSchema, schema, R"({"name": ")"), "");
  EXPECT_EQ(forced(Kind::kJsonSchema, schema, R"({"name": "x")"), R"(, "âge": )");
  EXPECT_EQ(forced(Kind::kRegex, "ab(cd)?", ""), "ab");
  EXPECT_EQ(forced(Kind::kRegex, "caf(é|è)", ""), "caf");
  EXPECT_EQ(forced(Kind::kRegex, "éa", "\xC3"), "");
  EXPECT_EQ(forced(Kind::kRegex, "a{90000}", ""), std::string(256, 'a'));
}

TEST(GrammarMatcher, NeverLeadsToADeadEnd) {
  GrammarMatcher matcher(
      MustCompile(Kind::kEbnf, "root ::= \"a\" loop | \"c\"\nloop ::= \"b\" loop"));
  EXPECT_THAT(AllowedTexts(matcher), ElementsAre("c"));
}

constexpr const char* kMixedSchema = R"({"type": "object", "required": ["a", "b", "c"],
    "properties": {"a": {"type": "string"}, "b": {"type": "string", "maxLength": 6},
                   "c": {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"type": "boolean"},
                         {"type": "string", "pattern": "^a.{1,3}$"}]}, "maxItems": 3}}})";

// Takes random allowed tokens, and mostly the longer ones, until none is left.
std::string RandomSentence(const std::shared_ptr<const Grammar>& grammar, int seed) {
  std::mt19937 random(seed);
  GrammarMatcher matcher(grammar);
  std::string text;
  while (true) {
    const std::vector<TokenId> allowed = AllowedIds(matcher);
    if (random() % 8 == 0) {
      EXPECT_EQ(allowed, AcceptedIds(matcher)) << text;
    }
    if (allowed.empty()) break;
    const size_t choices = std::min<size_t>(allowed.size(), random() % 4 == 0 ? 300 : 30);
    const TokenId token = allowed[allowed.size() - 1 - random() % choices];
    EXPECT_TRUE(matcher.Accept(token));
    text += ToyTexts()[token];
  }
  EXPECT_TRUE(matcher.IsComplete()) << text;
  return text;
}

TEST(GrammarMatcher, RandomSentencesAreJsonAndTheSameOnAnyThread) {
  const auto grammar = MustCompile(Kind::kJsonSchema, kMixedSchema);
  constexpr int kThreads = 4;
  std::vector<std::string> together(40);
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int first = 0; first < kThreads; ++first) {
      threads.emplace_back([&, first] {
        for (int seed = first; seed < std::ssize(together); seed += kThreads)
          together[seed] = RandomSentence(grammar, seed);
      });
    }
  }
  for (int seed = 0; seed < std::ssize(together); ++seed) {
    EXPECT_TRUE(Json::accept(together[seed])) << together[seed];
    EXPECT_EQ(RandomSentence(grammar, seed), together[seed]);
  }
}

TEST(GrammarMatcher, KeepsItsPlaceWhenItsTableIsFull) {
  // Each count has states of its own, and a mask looks many counts ahead. That makes about 90 MB.
  constexpr int kSteps = 1500;
  const std::string step(40, 'a');
  GrammarMatcher matcher(MustCompile(Kind::kRegex, absl::StrCat(".{0,", kSteps * 40, "}")));
  for (int done = 0; done < kSteps; ++done) {
    ASSERT_THAT(AllowedIds(matcher), Contains(ToyId(step)));
    ASSERT_TRUE(matcher.Accept(ToyId(step)));
  }
  EXPECT_THAT(AllowedIds(matcher), ElementsAre());
  matcher.Rollback(kSteps - 1);
  EXPECT_FALSE(matcher.AcceptText(std::string((kSteps - 1) * 40 + 1, 'a')));
  EXPECT_TRUE(matcher.AcceptText(std::string((kSteps - 1) * 40, 'a')));
}

TEST(GrammarMatcher, GivesUpOnAmbiguityAtTheSamePlaceWhateverCameBefore) {
  std::string ebnf = R"(root ::= "a" | "" |)";
  for (int part = 0; part < 60; ++part) ebnf += " root";
  const auto grammar = MustCompile(Kind::kEbnf, ebnf);
  const auto steps_until_it_gives_up = [](GrammarMatcher& matcher) {
    std::vector<uint32_t> mask((ToyWidth() + 31) / 32);
    int steps = 0;
    for (; matcher.FillMask(mask) && steps < 100; ++steps)
      EXPECT_TRUE(matcher.Accept(ToyId(std::string(40, 'a'))));
    EXPECT_THAT(mask, ::testing::Each(0));
    return steps;
  };
  GrammarMatcher first(grammar);
  GrammarMatcher second(grammar);
  EXPECT_EQ(steps_until_it_gives_up(first), steps_until_it_gives_up(second));
}

TEST(GrammarMatcher, TakesALongTextOfAnAmbiguousRegularGrammar) {
  const auto grammar = MustCompile(Kind::kEbnf, "root ::= (word \" \"?)+\nword ::= [a-z]+");
  EXPECT_TRUE(Matches(grammar, std::string(100'000, 'a')));
  EXPECT_TRUE(Matches(MustCompile(Kind::kRegex, R"((\w+ ?){1,90000})"), std::string(100'000, 'a')));
}

}  // namespace
}  // namespace chorus
