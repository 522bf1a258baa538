#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "runtime/cuda/attention_planner.h"
#include "runtime/cuda/graph_sizes.h"

namespace chorus::cuda {
namespace {

constexpr WorkLimits kQwen3{.heads = 32, .kv_heads = 8, .head_dim = 128};
constexpr int kH100 = 132;

void Append(std::vector<PlannedToken>& tokens, int first_position, int count) {
  const int seat = tokens.empty() ? 0 : tokens.back().seat + 1;
  for (int i = 0; i < count; ++i) tokens.push_back({0, first_position + i, seat, 0});
}

std::vector<TokenRun> RunsOf(std::span<const PlannedToken> tokens) {
  std::vector<TokenRun> runs;
  FindRuns(tokens, runs);
  return runs;
}

// Follows a plan as the kernels do, and gives each token's pieces in the order of merging.
std::vector<std::vector<Range>> PiecesByToken(const AttentionPlanner& planner,
                                              std::span<const PlannedToken> tokens) {
  std::vector<std::vector<Range>> pieces(tokens.size());
  std::map<int, std::pair<int, Range>> partials;
  const auto run = [&](const AttentionTask& task) {
    for (int i = 0; i < task.tokens; ++i) {
      const int token = task.first_token + i;
      const Range spans{task.first_span,
                        std::min(task.end_span, SpansUpTo(tokens[token].position))};
      if (task.partial == kNoPartial) {
        pieces[token].push_back(spans);
        continue;
      }
      const int partial = task.partial + i * task.partial_stride;
      EXPECT_TRUE(partial >= 0 && partial < planner.partial_capacity());
      EXPECT_TRUE(partials.emplace(partial, std::pair(token, spans)).second);
    }
  };
  std::ranges::for_each(planner.single(), run);
  std::ranges::for_each(planner.tiled(), run);
  std::ranges::for_each(planner.shared(), run);
  for (const MergeTask& merge : planner.merges()) {
    EXPECT_TRUE(pieces[merge.token].empty());
    const int count = merge.cut.PiecesIn(SpansUpTo(tokens[merge.token].position));
    for (int piece = 0; piece < count; ++piece) {
      const auto [token, spans] = partials.at(merge.first_partial + piece);
      EXPECT_EQ(token, merge.token);
      EXPECT_EQ(merge.cut.PieceOf(spans.begin), piece);
      pieces[token].push_back(spans);
    }
  }
  return pieces;
}

int64_t LongestPiece(std::span<const Range> pieces) {
  return std::ranges::max(pieces, {}, &Range::size).size();
}

TEST(AttentionPlanner, CoversEverySpanOfEveryTokenOnce) {
  std::mt19937 random(1);
  int tasks_of_one_span = 0;
  int tasks_of_several = 0;
  int long_first_pieces = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    SCOPED_TRACE(trial);
    const bool deterministic = trial % 4 < 2;
    AttentionPlanner planner(kQwen3, 1 + random() % kH100, deterministic);
    std::vector<PlannedToken> tokens;
    for (int sequences = random() % 20; sequences > 0; --sequences) {
      const size_t first = tokens.size();
      Append(tokens, random() % (1 << random() % 18),
             random() % 4 > 0 && trial % 5 > 0 ? 1 : 1 + random() % (trial % 5 > 0 ? 150 : 6));
      if (first == 0 || trial % 2 == 0) continue;
      const int cached = std::min(tokens[first - 1].position, tokens[first].position) / kSpan;
      tokens[first].shared_spans = std::min<int>(cached, random() % (1 << random() % 8));
    }
    const bool light = trial % 3 == 0;
    planner.Plan(RunsOf(tokens), light);
    if (light) {
      ASSERT_LE(planner.tiled().size(), planner.MostLightTasks(std::ssize(tokens)));
    }

    const std::vector<std::vector<Range>> pieces = PiecesByToken(planner, tokens);
    for (size_t token = 0; token < tokens.size(); ++token) {
      int64_t covered = 0;
      for (const Range piece : pieces[token]) {
        ASSERT_EQ(piece.begin, covered);
        ASSERT_GT(piece.size(), 0);
        // The same bytes need the spans merged one by one, from left to right.
        ASSERT_TRUE(!deterministic || piece.begin == 0 || piece.size() == 1);
        covered = piece.end;
      }
      ASSERT_EQ(covered, SpansUpTo(tokens[token].position));
      if (deterministic && pieces[token].size() > 1 && pieces[token][0].size() > 1)
        ++long_first_pieces;
    }
    for (const auto [tasks, most] :
         {std::pair{planner.single(), 1}, {planner.tiled(), planner.tiled_task_tokens()}}) {
      for (const AttentionTask& task : tasks) {
        ASSERT_LE(task.tokens, most);
        ASSERT_EQ(tokens[task.first_token].seat, tokens[task.first_token + task.tokens - 1].seat);
      }
    }
    for (const SharedTask& task : planner.shared()) {
      ASSERT_LE(task.tokens, planner.shared_task_tokens());
      for (int i = 1; i < task.tokens; ++i) {
        if (!EndsRun(tokens, task.first_token + i - 1)) continue;
        ASSERT_GE(tokens[task.first_token + i].shared_spans, task.end_span);
      }
      ++(task.end_span == task.first_span + 1 ? tasks_of_one_span : tasks_of_several);
    }
    ASSERT_LE(planner.single().size() + planner.tiled().size(),
              tokens.size() + planner.partial_capacity());
    ASSERT_LE(planner.shared().size(), planner.MostSharedTasks(std::ssize(tokens)));
  }
  EXPECT_GT(tasks_of_one_span, 10);
  EXPECT_GT(tasks_of_several, 0);
  EXPECT_GT(long_first_pieces, 0);
}

class EitherPlanner : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Deterministic, EitherPlanner, ::testing::Bool());

TEST_P(EitherPlanner, ReadsASystemPromptOnceForSixteenRows) {
  AttentionPlanner planner(kQwen3, kH100, GetParam());
  std::vector<PlannedToken> tokens;
  for (int row = 0; row < 512; ++row) {
    Append(tokens, 30 * kSpan + row % 200, 1);
    tokens.back().shared_spans = row > 0 ? 30 : 0;
  }
  planner.Plan(RunsOf(tokens));
  EXPECT_EQ(planner.shared().size(), 512 / 16);
  EXPECT_EQ(planner.single().size(), 512);
  for (const AttentionTask& task : planner.single()) EXPECT_EQ(task.first_span, 30);
}

TEST_P(EitherPlanner, ReadsADocumentOnceForFourDrafts) {
  AttentionPlanner planner(kQwen3, kH100, GetParam());
  std::vector<PlannedToken> tokens;
  for (int row = 0; row < 128; ++row) {
    Append(tokens, 30 * kSpan + row, 4);
    tokens[tokens.size() - 4].shared_spans = row > 0 ? 30 : 0;
  }
  planner.Plan(RunsOf(tokens));
  EXPECT_EQ(planner.shared().size(), 128 / 4);
  EXPECT_EQ(planner.tiled().size(), 128);
  for (const AttentionTask& task : planner.tiled()) EXPECT_EQ(task.first_span, 30);
}

TEST_P(EitherPlanner, SplitsOnlyContextsThatWouldHoldUpTheStep) {
  AttentionPlanner planner(kQwen3, kH100, GetParam());
  std::vector<PlannedToken> tokens;
  Append(tokens, 100 * kSpan - 1, 1);
  planner.Plan(RunsOf(tokens));
  // A lone token gets a block on nearly each multiprocessor, or if deterministic one for each span.
  const int64_t blocks = std::ssize(planner.single()) * kQwen3.kv_heads;
  if (GetParam()) {
    EXPECT_EQ(planner.single().size(), 100);
  } else {
    EXPECT_GT(blocks, kH100 * 3 / 4);
    EXPECT_LT(blocks, kH100 + kQwen3.kv_heads);
  }

  for (int i = 0; i < 500; ++i) Append(tokens, 1000, 1);
  planner.Plan(RunsOf(tokens));
  ASSERT_EQ(planner.merges().size(), 1);
  EXPECT_EQ(planner.merges()[0].token, 0);
}

// No task may take longer than the whole step would with its work spread evenly.
TEST_P(EitherPlanner, SpreadsManyLongContextsOverAnH100) {
  constexpr WorkLimits kLlama70bOnEight{.heads = 8, .kv_heads = 1, .head_dim = 128};
  constexpr WorkLimits kDeepSeek{.heads = 128, .kv_heads = 1, .head_dim = 576};
  struct Case {
    WorkLimits limits;
    int sequences;
    int length;
  };
  for (const auto& [limits, sequences, length] : {Case{kLlama70bOnEight, 10, 128 << 10},
                                                  {kLlama70bOnEight, 40, 32 << 10},
                                                  {kDeepSeek, 4, 128 << 10},
                                                  {kDeepSeek, 16, 32 << 10},
                                                  {kQwen3, 4, 128 << 10}}) {
    SCOPED_TRACE(::testing::Message() << limits.heads << " heads, " << sequences << " rows");
    AttentionPlanner planner(limits, kH100, GetParam());
    std::vector<PlannedToken> tokens;
    for (int i = 0; i < sequences; ++i) Append(tokens, length - 1, 1);
    planner.Plan(RunsOf(tokens));
    EXPECT_EQ(planner.merges().size(), sequences);
    // A few tokens need only one block on each multiprocessor.
    const bool few = sequences <= kFewTokens && !GetParam();
    const int spans = sequences * (length / kSpan);
    const int64_t even_share =
        few ? CeilDiv(spans, kH100 / limits.kv_heads) : spans / planner.concurrent_tasks();
    for (const auto& pieces : PiecesByToken(planner, tokens)) {
      EXPECT_LE(LongestPiece(pieces), even_share);
    }
  }
}

TEST_P(EitherPlanner, SplitsEveryContextAlikeWhenRoomIsShort) {
  AttentionPlanner planner(kQwen3, kH100, GetParam());
  std::vector<PlannedToken> tokens;
  for (int i = 0; i < 3; ++i) Append(tokens, (128 << 10) - kTaskTokens, kTaskTokens);
  planner.Plan(RunsOf(tokens));
  ASSERT_GT(std::ssize(tokens) * 512, planner.partial_capacity());
  const std::vector<std::vector<Range>> pieces = PiecesByToken(planner, tokens);
  EXPECT_GT(pieces[0].size(), 1);
  for (const auto& theirs : pieces) EXPECT_EQ(LongestPiece(theirs), LongestPiece(pieces[0]));
}

TEST_P(EitherPlanner, AChunkOfAPromptTakesNoRoomFromDecodingRows) {
  AttentionPlanner planner(kQwen3, kH100, GetParam());
  std::vector<PlannedToken> tokens;
  for (int i = 0; i < 2; ++i) Append(tokens, (128 << 10) - 1, 1);
  Append(tokens, (128 << 10) - 128, 128);
  planner.Plan(RunsOf(tokens));
  const std::vector<std::vector<Range>> pieces = PiecesByToken(planner, tokens);
  for (const int row : {0, 1}) {
    EXPECT_LE(LongestPiece(pieces[row]), 2 * 512 / planner.concurrent_tasks());
  }
}

TEST_P(EitherPlanner, SplitsALongDocumentThatFewRowsShare) {
  AttentionPlanner planner(kQwen3, kH100, GetParam());
  std::vector<PlannedToken> tokens;
  for (int row = 0; row < 16; ++row) {
    Append(tokens, 500 * kSpan + row, 1);
    tokens.back().shared_spans = row > 0 ? 500 : 0;
  }
  planner.Plan(RunsOf(tokens));
  // A deterministic cut would need too many shared tasks, so there each row reads the document.
  EXPECT_EQ(planner.shared().empty(), GetParam());
  EXPECT_LE(LongestPiece(PiecesByToken(planner, tokens)[0]), 500 / planner.concurrent_tasks());
}

TEST(GraphBucket, WastesLittleAndHasFewSizes) {
  std::set<int64_t> sizes;
  for (int64_t tokens = 1; tokens <= 512; ++tokens) {
    const int64_t bucket = GraphBucket(tokens);
    ASSERT_GE(bucket, tokens);
    ASSERT_LE(bucket - tokens, std::max<int64_t>(7, tokens / 4));
    ASSERT_EQ(GraphBucket(bucket), bucket);
    sizes.insert(bucket);
  }
  EXPECT_LE(sizes.size(), 24);
}

}  // namespace
}  // namespace chorus::cuda
