// Follows the lists as FlashInfer's kernels do, on seeded random steps.
#include "runtime/cuda/vendor_plans.h"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

namespace chorus::cuda {
namespace {

// The "device" is the host here, so the lists can be read.
class VendorPlans : public ::testing::TestWithParam<int> {
 protected:
  static constexpr int kBlocksPerSeat = 1 << 13;

  VendorPlans() : random_(GetParam()), multiprocessors_(1 + random_() % 132) {
    const int longest = GetParam() % 3 == 0 ? 1 : GetParam() % 3 == 1 ? 40 : 700;
    for (int seat = 0, count = 1 + random_() % 30, tokens = 0; seat < count; ++seat) {
      const int length = 1 + random_() % longest;
      const int context = random_() % (1 << random_() % 17);
      const int cached = seat == 0 ? 0 : std::min(context, runs_.back().keys) / kAttentionSpan;
      runs_.push_back({tokens, length, context + length, seat, std::min(cached, 3)});
      tokens += length;
    }
    step_ = {runs_, {.blocks_per_seat = kBlocksPerSeat, .block_size = 16}};
  }

  Packer NewPacker(int heads) {
    memory_.assign(MostVendorPlanBytes(step_.tokens(), heads, multiprocessors_), std::byte{0xFF});
    return {memory_, memory_.data()};
  }

  std::mt19937 random_;
  int multiprocessors_;
  std::vector<TokenRun> runs_;
  AttentionStep step_;
  std::vector<std::byte> memory_;
};
INSTANTIATE_TEST_SUITE_P(Seeds, VendorPlans, ::testing::Range(0, 60));

TEST_P(VendorPlans, WithSinksEachTokenOfAPromptIsMergedOnce) {
  const AttentionShape shape{
      .heads = 6, .kv_heads = 2, .value_dim = 64, .window = GetParam() % 2 * 128, .sinks = true};
  std::map<int, int> merges;  // by token
  for (const PieceRange& range : FindCascade(step_, shape).merges) ++merges[range.token];
  for (const TokenRun& run : runs_) {
    for (int token = run.first_token; token < run.end_token(); ++token)
      ASSERT_EQ(merges[token], run.tokens < kLongRun ? 0 : 1);
  }
}

TEST_P(VendorPlans, EachHeadOfAPromptsTokenSeesItsKeysOnce) {
  const AttentionShape shape{
      .heads = 6, .kv_heads = 2, .value_dim = GetParam() % 2 == 0 ? 64 : 128};
  const int tile = shape.value_dim == 64 ? 192 : 128;
  Packer packer = NewPacker(shape.heads);
  const Cascade cascade = FindCascade(step_, shape);
  std::map<std::pair<int, int>, int> seen;  // by token and head
  for (const bool causal : {false, true}) {
    const PrefillLists lists = PlanPrefill(causal ? cascade.rests : cascade.prefixes, shape, causal,
                                           multiprocessors_, packer)
                                   .lists;
    ASSERT_FALSE(packer.overflowed());
    for (int work = 0; work < lists.block_starts[multiprocessors_]; ++work) {
      if (causal) {
        ASSERT_GE(lists.keys[work], lists.tokens[work]);
      }
      const int end = std::min((lists.tiles[work] + 1) * tile, lists.tokens[work]);
      for (int at = lists.tiles[work] * tile; at < end; ++at) {
        int& keys = seen[{lists.first_tokens[work] + at, lists.heads[work]}];
        ASSERT_EQ(lists.first_keys[work] % kBlocksPerSeat * 16, keys);
        keys += causal ? lists.keys[work] - (lists.tokens[work] - 1 - at) : lists.keys[work];
      }
    }
  }
  for (const TokenRun& run : runs_) {
    for (int at = 0; at < run.tokens * shape.heads; ++at) {
      const int token = at / shape.heads;
      ASSERT_EQ((seen[{run.first_token + token, at % shape.heads}]),
                run.tokens < kLongRun ? 0 : run.keys - run.tokens + token + 1);
    }
  }
}

TEST_P(VendorPlans, ADecodingRowsPiecesCoverWhatItSees) {
  const AttentionShape shape{.heads = 8, .kv_heads = 2, .window = GetParam() % 2 * 1000};
  Packer packer = NewPacker(shape.heads);
  const auto [lists, merges] = PlanPagedDecode(step_, shape, multiprocessors_, packer);
  ASSERT_FALSE(packer.overflowed());
  std::map<int, int> token_of_piece;
  for (int block = 0; block < lists.width; ++block) {
    if (!lists.used[block]) continue;
    const int piece = lists.first_pieces[lists.rows[block]] + lists.pieces[block];
    ASSERT_LT(piece, MostPieces(step_.tokens(), multiprocessors_, /*latents=*/false));
    ASSERT_TRUE(token_of_piece.emplace(piece, lists.tokens[lists.rows[block]]).second);
  }
  ASSERT_EQ(*merges.count, std::ranges::count(runs_, 1, &TokenRun::tokens));
  for (const PieceRange range : std::span(merges.ranges, *merges.count)) {
    const int keys = std::ranges::find(runs_, range.token, &TokenRun::first_token)->keys;
    ASSERT_EQ(range.count,
              CeilDiv(shape.window > 0 ? std::min(keys, 1000) : keys, *lists.piece_keys));
    for (int i = 0; i < range.count; ++i)
      ASSERT_EQ(token_of_piece.at(range.first + i), range.token);
  }
}

TEST_P(VendorPlans, ALatentTokensPiecesCoverItsContext) {
  const AttentionShape shape{.heads = GetParam() % 2 == 0 ? 16 : 130, .kv_heads = 1};
  Packer packer = NewPacker(shape.heads);
  const auto [lists, merges] = PlanLatentDecode(step_, shape, multiprocessors_, packer);
  ASSERT_FALSE(packer.overflowed());
  ASSERT_LE(lists.clusters * lists.cluster_blocks, multiprocessors_);
  ASSERT_LE(*merges.count, merges.launch_width);
  std::vector<int64_t> pairs(step_.tokens());  // of a head and a key
  std::set<int> partials;
  for (int work = 0; work < lists.cluster_starts[lists.clusters]; ++work) {
    const int heads = std::min(64 * lists.cluster_blocks, shape.heads - lists.first_heads[work]);
    ASSERT_EQ(lists.begins[work] % 64, 0);
    pairs[lists.tokens[work]] += int64_t{heads} * (lists.ends[work] - lists.begins[work]);
    const int partial = lists.partials[work];
    ASSERT_EQ(partial < 0, lists.ends[work] - lists.begins[work] == lists.keys[work]);
    ASSERT_TRUE(partial < 0 || partials.insert(partial).second);
    ASSERT_LE(partial + heads, MostPieces(0, multiprocessors_, /*latents=*/true) * shape.heads);
  }
  for (const TokenRun& run : runs_) {
    for (int at = 0; at < run.tokens; ++at)
      ASSERT_EQ(pairs[run.first_token + at], shape.heads * (run.keys - run.tokens + at + 1));
  }
}

TEST(PrefillPlan, AShortChunkOfALongPromptIsLeftToOurKernel) {
  std::vector<std::byte> memory(1 << 20);
  Packer packer(memory, memory.data());
  const auto is_lopsided = [&](int tokens, int keys) {
    const PrefillRun run{0, tokens, 0, keys};
    return PlanPrefill({&run, 1}, {.heads = 8, .kv_heads = 1, .value_dim = 128}, true, 132, packer)
        .is_lopsided;
  };
  EXPECT_TRUE(is_lopsided(100, 100000));
  EXPECT_FALSE(is_lopsided(8192, 100000));
  EXPECT_FALSE(is_lopsided(100, 1000));
}

}  // namespace
}  // namespace chorus::cuda
