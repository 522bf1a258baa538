// A response's guide, and the cache of the constraints that it follows.
#include <random>

#include "tasks/generate/response_guide.h"
#include "tests/unit/tokenizer/toy_tokenizer.h"

namespace chorus {
namespace {

using Mask = std::vector<MaskWord>;
using ::testing::ElementsAre;

enum Token : TokenId { kEnd, kA, kB, kAb, kOpen, kClose, kLess, kMore, kSlash, kMoreA, kCount };

class GuideTest : public testing::Test {
 protected:
  static ConstraintSpec Regex(const std::string& pattern) {
    return {.answer = *Constraint::Read(Constraint::Kind::kRegex, pattern)};
  }

  std::unique_ptr<Guide> NewGuide(GuideRules rules, const std::string& pattern) {
    rules.end_tokens = {kEnd};
    auto guide = std::make_unique<ResponseGuide>(
        *tokenizer, kCount, rules, pattern.empty() ? nullptr : cache.Get(Regex(pattern), nullptr));
    std::optional<absl::Status> status;
    while (!status) status = guide->Prepare(std::chrono::seconds(1));
    EXPECT_OK(*status);
    return guide;
  }

  // The tokens that may follow `generated`, and then each token of `draft`.
  static std::vector<std::vector<TokenId>> Allowed(Guide& guide, std::vector<TokenId> generated,
                                                   std::vector<TokenId> draft = {}) {
    std::vector<std::vector<TokenId>> lists(draft.size() + 1);
    Mask scratch(MaskWordsFor(kCount));
    guide.MakeMasks(generated, draft, scratch, [&](size_t drafted, std::span<const MaskWord> mask) {
      for (TokenId id = 0; id < kCount; ++id) {
        if (mask.empty() || MaskAllows(mask.data(), id)) lists[drafted].push_back(id);
      }
    });
    return lists;
  }

  const std::unique_ptr<Tokenizer> tokenizer =
      *LoadJson(ToyJson({"<s>", "a", "b", "ab", "[", "]", "<", ">", "/", ">a"},
                        absl::StrCat(kSpecialToken, R"("decoder": {"type": "Fuse"},)"),
                        R"("merges": [["a", "b"]],)"));
  ConstraintCache cache{*tokenizer, kCount};
};

TEST_F(GuideTest, LeadsThroughTheThinkingToTheAnswer) {
  const auto guide = NewGuide({Thinking::kPossible, {"[", "]"}, /*thinking_budget=*/2}, "ab?");
  const auto lists = Allowed(*guide, {}, {kOpen, kB, kB, kClose, kA, kB});
  EXPECT_THAT(lists[0], ElementsAre(kA, kAb, kOpen));
  EXPECT_EQ(lists[1].size(), kCount - 1);
  EXPECT_THAT(lists[2], testing::Not(testing::Contains(kEnd)));
  EXPECT_THAT(lists[3], ElementsAre(kClose));
  EXPECT_THAT(lists[4], ElementsAre(kA, kAb));
  EXPECT_THAT(lists[5], ElementsAre(kEnd, kB));
  EXPECT_THAT(lists[6], ElementsAre(kEnd));
}

TEST_F(GuideTest, ATagMayTakeSeveralTokensAndEndInsideOne) {
  const auto guide = NewGuide({Thinking::kPossible, {"<>", "</>"}}, "abab");
  EXPECT_THAT(Allowed(*guide, {kLess})[0], ElementsAre(kMore));
  const std::vector<TokenId> thought = {kLess, kMore, kB, kLess, kSlash, kMoreA};
  EXPECT_THAT(Allowed(*guide, thought)[0], ElementsAre(kB));
  EXPECT_THAT(guide->ForcedTokens(thought), ElementsAre(kB, kAb));
}

TEST_F(GuideTest, ADraftLeavesNoTrace) {
  std::mt19937 random(0);
  for (int round = 0; round < 300; ++round) {
    const GuideRules rules{static_cast<Thinking>(round % 3),
                           round % 2 == 0 ? ThinkingTags{"[", "]"} : ThinkingTags{"<>", "</>"},
                           round % 5 > 0 ? std::optional(round % 7) : std::nullopt};
    const std::string pattern = round % 4 > 0 ? "(ab|b<)*a" : "";
    const auto guide = NewGuide(rules, pattern);
    for (std::vector<TokenId> generated; generated.size() < 12;) {
      std::vector<TokenId> draft(random() % 4);
      for (TokenId& token : draft) token = static_cast<TokenId>(1 + random() % (kCount - 1));
      const auto lists = Allowed(*guide, generated, draft);
      std::vector<TokenId> tokens = generated;
      for (size_t i = 0; i < lists.size(); ++i) {
        ASSERT_EQ(lists[i], Allowed(*NewGuide(rules, pattern), tokens)[0]) << round;
        ASSERT_FALSE(lists[i].empty());
        if (i < draft.size()) tokens.push_back(draft[i]);
      }
      generated.push_back(lists[0][random() % lists[0].size()]);
      if (generated.back() == kEnd) break;
    }
  }
  EXPECT_EQ(cache.compilations(), 1);
}

TEST_F(GuideTest, TheCacheForgetsOnlyWhatNobodyHolds) {
  ConstraintCache small(*tokenizer, kCount, /*max_bytes=*/1);
  auto held = small.Get(Regex("a"), nullptr);
  ASSERT_OK(held->get().status());
  EXPECT_TRUE(small.is_full());
  EXPECT_EQ(small.Get(Regex("a"), nullptr), held);
  held.reset();
  EXPECT_FALSE(small.is_full());
  EXPECT_OK(small.Get(Regex("a"), nullptr)->get().status());
  EXPECT_EQ(small.compilations(), 2);
}

}  // namespace
}  // namespace chorus
