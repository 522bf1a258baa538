#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>

#include "tests/unit/runtime/attention_twin.h"

namespace chorus::check {
namespace {

// Heads, heads per key head, their size, the offset and the window. A GPU's tensor cores take the
// sizes 64, 96, 128, 256 and 512.
constexpr AttentionShape kShapes[] = {{3, 3, 64},        {2, 1, 24},      {4, 3, 128, 2, 100},
                                      {7, 7, 80, 0, 24}, {1, 1, 6, 0, 1}, {1, 4, 16, 3, 3}};

class AttentionTest : public OpTest {
 protected:
  DType factor_dtype() const {
    return GetParam().bf16_products ? DType::kBF16 : formats().activations;
  }

  void Check(const AttentionProblem& problem) {
    CheckEverywhere(problem, ScalarTwin(problem, factor_dtype()), kAttentionTolerance);
  }

  // A GPU's plain kernel takes 128 keys at a time instead, and is slow to emulate.
  bool HasSpans(const AttentionShape& shape) const {
    return !on_cuda() ||
           (GetParam().dtype != DType::kF32 && shape.head_dim % 32 == 0 && shape.head_dim >= 64);
  }
  int LengthFor(const AttentionShape& shape) const { return HasSpans(shape) ? 300 : 135; }
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(AttentionTest);
INSTANTIATE_TEST_SUITE_P(CpuWithBf16Products, AttentionTest,
                         ::testing::Values(Target{false, DType::kBF16, true}),
                         ::testing::PrintToStringParamName());

TEST_P(AttentionTest, APrefillMatchesItsScalarTwin) {
  for (const AttentionShape& shape : kShapes) {
    Check(AttentionProblem(shape, {{LengthFor(shape)}}, formats()));
  }
}

TEST_P(AttentionTest, ThePlainKernelMatchesItsScalarTwin) {
  Use({.plain_attention = true});
  for (const AttentionShape& shape : kShapes) {
    AttentionProblem problem(shape, {{on_cuda() ? 135 : 300, 50}}, formats());
    problem.block_size = 7;
    SCOPED_TRACE(problem.Describe());
    ExpectNear(Solve(problem, backend()), ScalarTwin(problem, formats().activations),
               kAttentionTolerance);
  }
}

TEST_P(AttentionTest, NormsAndRotatesInAnyLayout) {
  int turn = 0;
  for (const int dim : {2, 10, 64, 96, 128, 256}) {
    for (const auto [normed, rotated] : {std::pair{true, false}, {false, true}, {true, true}}) {
      AttentionProblem problem(
          {.heads = 3, .heads_per_kv = 2, .head_dim = dim, .normed = normed, .rotated = rotated},
          {{7, 5, 1}, {2}}, formats());
      problem.layout = kLayouts[(turn + turn / 3) % std::size(kLayouts)];
      ++turn;
      Check(problem);
    }
  }
}

TEST_P(AttentionTest, MixesPrefillAndDecodeForAnyGrouping) {
  constexpr AttentionShape kGroupings[] = {{2, 1, 256},      {4, 2, 64, 0, 17},  {6, 5, 128, 3},
                                           {8, 8, 64},       {16, 16, 64},       {19, 19, 64, 0, 9},
                                           {35, 40, 64, 21}, {3, 3, 256, 0, 20}, {18, 17, 12, 5}};
  for (const AttentionShape& shape : kGroupings) {
    const int longest = HasSpans(shape) && shape.heads < 10 ? 70 : 19;
    AttentionProblem problem(shape, {{longest, longest - 4, 1}, {1}, {18, 2, 13}, {5, 1}},
                             formats());
    problem.block_size = shape.heads % 2 == 0 ? 16 : 5;
    Check(problem);
  }
}

// The last tokens come alone, so a GPU gives their spans to different blocks.
TEST_P(AttentionTest, MergesTheSpansOfALongContext) {
  for (const auto& [shape, length] : {std::pair{AttentionShape{1, 1, 64}, 771},
                                      {{2, 2, 128, 0, 258}, 516},
                                      {{1, 1, 256}, 259},
                                      {{1, 1, 64, 0, 2}, 515}}) {
    if (!HasSpans(shape) && shape.head_dim > 64) continue;
    Check(AttentionProblem(shape, {{length, length - 6, 1}, {3, 1}}, formats()));
  }
}

// A GPU's warps take a decoding token's keys in turn. Up to eight rows, the same kernel then merges
// a row's pieces. Beyond that, a second one does.
TEST_P(AttentionTest, DecodesAtEveryEndOfATile) {
  if (GetParam().dtype != DType::kBF16) return;
  for (const AttentionShape shape : {AttentionShape{8, 8, 64}, {5, 4, 128, 1, 150}, {2, 2, 256}}) {
    std::vector<Chunking> sequences;
    for (const int length : {200, 2, 3, 17, 18, 33, 34, 65, 66, 129, 130}) {
      sequences.push_back({length, length - 1, 1});
    }
    Check(AttentionProblem(shape, sequences, formats()));
    sequences.erase(sequences.begin() + 2, sequences.end());
    Check(AttentionProblem(shape, sequences, formats()));
  }
}

// A GPU splits a chunk of several tokens only in a much longer context. One of the small chunks
// lies across the end of a span. For the large one, a small GPU lacks room for a result from each
// span.
TEST_P(AttentionTest, MergesTheSpansOfChunksLateInAContext) {
  Use({.deterministic = true});
  const AttentionShape shape{1, 1, 64, 0, /*window=*/GetParam().dtype == DType::kF16 ? 700 : 0};
  AttentionProblem problem(shape, {{1300, 1266, 9}}, formats());
  const Values chunked = Solve(problem, backend());
  ExpectNear(chunked, ScalarTwin(problem, factor_dtype()), kAttentionTolerance);
  for (const Chunking chunking : {Chunking{1300}, Chunking{1300, 1044, 256}}) {
    problem.sequences = {chunking};
    EXPECT_OK(Compare(Solve(problem, backend()), chunked, 0));
  }
}

// Unless it is deterministic, a busy GPU gives several spans to each task of a long context. The
// window begins in the middle of such a piece.
TEST_P(AttentionTest, MergesPiecesOfSeveralSpans) {
  const AttentionShape shape{1, 1, 64, 0, /*window=*/GetParam().dtype == DType::kF16 ? 400 : 0};
  if (!HasSpans(shape)) return;
  std::vector<Chunking> sequences = {{1300, 1298, 1}, {1290, 1270, 10}};
  sequences.resize(13 * multiprocessors() + 2, {3, 1});
  Check(AttentionProblem(shape, sequences, formats()));
}

TEST_P(AttentionTest, BitsDependOnNeitherChunksNorBlocks) {
  Use({.deterministic = true});
  for (const AttentionShape& shape : kShapes) {
    const int length = LengthFor(shape);
    // A GPU decodes only the end, around the start of the second span.
    AttentionProblem problem(shape, {{length, on_cuda() ? length * 5 / 6 : 1, 1}}, formats());
    const Values decoded = Solve(problem, backend());
    for (const auto [chunk, block_size] : {std::pair{300, 16}, {37, 1}, {100, 24}, {5, 512}}) {
      problem.sequences = {{length, chunk}};
      problem.block_size = block_size;
      EXPECT_OK(Compare(Solve(problem, backend()), decoded, 0))
          << problem.Describe() << " in chunks of " << chunk << " and blocks of " << block_size;
    }
  }
}

// Alone, a GPU splits the long sequence's spans over blocks. With a full batch it doesn't.
TEST_P(AttentionTest, BitsDependOnNeitherBatchMatesNorGraphs) {
  for (const int window : {0, 300}) {
    const AttentionShape shape{.heads = 2,
                               .heads_per_kv = 2,
                               .head_dim = 64,
                               .window = window,
                               .normed = true,
                               .rotated = true};
    const int length = HasSpans(shape) ? 515 : 40;
    std::vector<Chunking> sequences = {{length, length - 4, 1}};
    Use({.deterministic = true});
    const Values alone = Solve(AttentionProblem(shape, sequences, formats()), backend());
    sequences.push_back({30, 10, 20});
    sequences.resize(HasSpans(shape) ? 18 * multiprocessors() + 5 : 5, {5, 1});
    Use({.deterministic = true, .graphs = window == 0});
    Values with_mates = Solve(AttentionProblem(shape, sequences, formats()), backend());
    with_mates.resize(alone.size());
    EXPECT_OK(Compare(with_mates, alone, 0)) << window;
  }
}

// The first three share two spans, and all five share one. A GPU gives few groups a task for each
// span, and many groups one for all.
TEST_P(AttentionTest, SharingSpansChangesNoBit) {
  Use({.deterministic = true});
  for (const int window : {0, 270}) {
    const AttentionShape shape{.heads = 2, .heads_per_kv = 2, .head_dim = 64, .window = window};
    if (!HasSpans(shape)) continue;
    AttentionProblem problem(
        shape,
        {{518, 515, 1}, {515, 512, 1, 2}, {523, 520, 1, 2}, {259, 256, 1, 1}, {265, 260, 2, 1}},
        formats());
    const Values shared = Solve(problem, backend());
    for (Chunking& sequence : problem.sequences) sequence.shared_spans = 0;
    EXPECT_OK(Compare(shared, Solve(problem, backend()), 0)) << window;
  }
}

// Questions about one document, and then drafts: runs of several tokens share tiles too.
TEST_P(AttentionTest, SharingSpansAmongPromptsChangesNoBit) {
  Use({.deterministic = true});
  for (const int window : {0, 100}) {
    const AttentionShape shape{.heads = 1, .heads_per_kv = 1, .head_dim = 64, .window = window};
    if (!HasSpans(shape)) continue;
    AttentionProblem problem(
        shape,
        {{281, 258, 20}, {290, 256, 17, 1}, {280, 260, 18, 1}, {262, 256, 3, 1}, {265, 257, 4, 1}},
        formats());
    const Values shared = Solve(problem, backend());
    ExpectNear(shared, ScalarTwin(problem, factor_dtype()), kAttentionTolerance);
    for (Chunking& sequence : problem.sequences) sequence.shared_spans = 0;
    EXPECT_OK(Compare(shared, Solve(problem, backend()), 0)) << window;
  }
}

// Unless it is deterministic, the emulator's GPU cuts these five shared spans into pieces of one,
// two and two. The window begins in the last.
TEST_P(AttentionTest, MergesSharedPiecesOfSeveralSpans) {
  const int window = GetParam().dtype == DType::kF16 ? 400 : 0;
  const AttentionShape shape{.heads = 8, .heads_per_kv = 1, .head_dim = 64, .window = window};
  if (!on_cuda() || !HasSpans(shape)) return;
  Check(AttentionProblem(shape, {{1283, 1281, 1}, {1284, 1282, 1, 5}}, formats()));
}

// The plan claims that two sequences share a span, though their values differ.
TEST_P(AttentionTest, ASharedSpanIsReadFromTheFirstSequenceAlone) {
  const AttentionShape shape{.heads = 2, .heads_per_kv = 2, .head_dim = 64};
  if (!HasSpans(shape)) return;
  // The sequences take turns to come first, and the short ones give every thread a task.
  std::vector<Chunking> sequences(24, {2, 1});
  sequences[2] = {257, 256};
  sequences[3] = {257, 256, 256, 1};
  AttentionProblem problem(shape, sequences, formats());
  const auto last_token = [&] {
    const Values all = Solve(problem, backend());
    const auto end = all.begin() + (2 * 2 + 2 * 257) * 2 * 64;
    return Values(end - 2 * 64, end);
  };
  const Values expected = last_token();
  std::fill_n(problem.qkv[3].begin(), 256 * shape.qkv_columns(), 1.0F);
  EXPECT_OK(Compare(last_token(), expected, 0));
}

// In some steps a sequence shares a span with one before it, which has freed more of that span.
TEST_P(AttentionTest, ACacheAmongOthersGivesTheSameBitsAndReadsNoFreedBlock) {
  const AttentionShape shape{.heads = 2, .heads_per_kv = 2, .head_dim = 64, .window = 45};
  std::vector<Chunking> sequences(12, {4, 1});
  sequences[5] = {HasSpans(shape) ? 293 : 63, HasSpans(shape) ? 290 : 60, 1};
  if (HasSpans(shape)) sequences[6] = {261, 258, 1, 1};
  AttentionProblem problem(shape, sequences, formats());
  for (const auto& [block_size, code] :
       {std::pair{16, CodeType::kNone}, {5, CodeType::kNone}, {7, CodeType::kInt8}}) {
    problem.block_size = block_size;
    problem.cache_code = code;
    problem.shares_memory = false;
    const Values alone = Solve(problem, backend());
    problem.shares_memory = true;
    EXPECT_OK(Compare(Solve(problem, backend()), alone, 0)) << block_size;
  }
}

TEST_P(AttentionTest, ANonFiniteValueSpoilsOnlyTokensThatSeeIt) {
  constexpr int kPoisoned = 99;
  for (const int dim : {16, 64}) {
    for (const bool in_key : {false, true}) {
      // Of the tokens that see it, the last three are decoded.
      AttentionProblem problem({2, 1, dim, 0, /*window=*/10}, {{120, kPoisoned + 7, 1}, {20}},
                               formats());
      const Values clean = Solve(problem, backend());
      // The last dimension of the second head.
      const int column = (in_key ? 4 : 6) * dim - 1;
      problem.qkv[0][kPoisoned * problem.shape.qkv_columns() + column] = in_key ? NAN : INFINITY;
      Values output = Solve(problem, backend());
      ASSERT_EQ(output.size(), 140 * 2 * dim);
      for (int token = kPoisoned; token < kPoisoned + 10; ++token) {
        const int end = (token + 1) * 2 * dim;
        EXPECT_FALSE(std::isfinite(output[end - 1])) << dim << " " << in_key << " " << token;
        const int spoiled = in_key || on_cuda() ? dim : 1;
        std::copy_n(&clean[end - spoiled], spoiled, &output[end - spoiled]);
      }
      EXPECT_OK(Compare(output, clean, kAttentionTolerance)) << dim << " " << in_key;
    }
  }
}

TEST_P(AttentionTest, RotatesPartOfAHeadAndShiftsTheNormsWeights) {
  int turn = 0;
  for (const auto [dim, offset, rotated] :
       {std::array{64, 0, 16}, {256, 0, 64}, {64, 48, 16}, {64, 3, 38}, {11, 1, 6}}) {
    for (const bool interleaved : {false, true}) {
      AttentionProblem problem({.heads = 3,
                                .heads_per_kv = 2,
                                .head_dim = dim,
                                .normed = true,
                                .rotated = true,
                                .rope_offset = offset,
                                .rope_dim = rotated,
                                .rope_interleaved = interleaved,
                                .weight_shift = 1},
                               {{7, 5, 1}, {2}}, formats());
      problem.layout = kLayouts[turn++ % std::size(kLayouts)];
      Check(problem);
    }
  }
}

// The windows keep the work small, and still lie across two spans.
TEST_P(AttentionTest, HeadsOf96And512HaveTheSameBitsInAnyChunks) {
  Use({.deterministic = true});
  for (const AttentionShape& shape : {AttentionShape{2, 1, 96, 0, 70}, {1, 1, 512, 0, 20}}) {
    AttentionProblem problem(shape, {{HasSpans(shape) ? 260 : 12, HasSpans(shape) ? 254 : 9, 1}},
                             formats());
    const Values decoded = Solve(problem, backend());
    ExpectNear(decoded, ScalarTwin(problem, factor_dtype()), kAttentionTolerance);
    problem.sequences = {{problem.sequences[0].length, 100}};
    problem.block_size = 7;
    EXPECT_OK(Compare(Solve(problem, backend()), decoded, 0)) << problem.Describe();
  }
}

// The heads of Gemma 4's global layers, of Phi-3, of Phi-4-mini and of GLM-4.
TEST_P(AttentionTest, TakesTheHeadsOfPublishedModels) {
  for (AttentionShape shape :
       {AttentionShape{.heads = 18, .heads_per_kv = 17, .head_dim = 512, .scale = 0.1F},
        {.heads = 3, .heads_per_kv = 1, .head_dim = 96},
        {.heads = 3, .heads_per_kv = 3, .head_dim = 128, .rope_dim = 96},
        {.heads = 2,
         .heads_per_kv = 2,
         .head_dim = 128,
         .rope_dim = 64,
         .rope_interleaved = true}}) {
    shape.rotated = true;
    Check(AttentionProblem(shape, {{shape.heads > 3 ? 5 : 19, shape.heads > 3 ? 3 : 17, 1}, {2, 1}},
                           formats()));
  }
}

// A GPU merges the long context's pieces in the same kernel for two rows, and in another for nine.
TEST_P(AttentionTest, ASinkJoinsEachHeadsSoftmax) {
  for (const auto& [shape, rows] : {std::pair{AttentionShape{3, 2, 64, 1}, 2},
                                    {{2, 2, 64, 0, 128}, 9},
                                    {{3, 3, 24}, 2},
                                    {AbsorbedShape(2, 32, 16), 2}}) {
    AttentionShape with_sinks = shape;
    with_sinks.sinks = true;
    const int length = shape.head_dim == 64 && HasSpans(shape) ? 260 : 9;
    std::vector<Chunking> sequences = {{length, length - 2, 1}};
    sequences.resize(rows, {3, 1});
    AttentionProblem problem(with_sinks, sequences, formats());
    Use({});
    Check(problem);
    Use({.deterministic = true});
    const Values decoded = Solve(problem, backend());
    problem.sequences[0] = {length};
    EXPECT_OK(Compare(Solve(problem, backend()), decoded, 0)) << problem.Describe();
  }
}

TEST_P(AttentionTest, ASinkMayBeFarAboveOrBelowAllScores) {
  AttentionProblem problem({.heads = 3, .heads_per_kv = 3, .head_dim = 64, .sinks = true},
                           {{5, 3, 1}}, formats());
  problem.sinks = {300, -300, 1};
  for (const bool plain : {false, true}) {
    Use({.plain_attention = plain});
    Check(problem);
  }
}

TEST_P(AttentionTest, TakesOnlyQueriesAndNormsWithoutWeights) {
  for (const int dim : {10, 64}) {
    for (const bool weightless : {false, true}) {
      AttentionProblem problem({.heads = 3,
                                .heads_per_kv = 2,
                                .head_dim = dim,
                                .normed = true,
                                .rotated = true,
                                .weightless = weightless,
                                .queries_only = true},
                               {{7, 4, 1}, {2}}, formats());
      Check(problem);
    }
  }
}

TEST_P(AttentionTest, ACacheStoresALatentOnce) {
  const size_t slot_bytes = 64 * SizeOf(GetParam().dtype);
  const auto bytes = [&](const AttentionShape& shape) {
    return backend().KvCacheBytes(shape.Cache(GetParam().dtype), 64);
  };
  EXPECT_EQ(bytes(AbsorbedShape(128, 512, 64)), 576 * slot_bytes);
  EXPECT_EQ(bytes(AbsorbedShape(4, 21, 6)), 27 * slot_bytes);
  EXPECT_EQ(bytes(ExpandedShape(3, 128, 64, 128)), 3 * (192 + 128) * slot_bytes);
}

TEST_P(AttentionTest, BothFormsOfLatentAttentionMatchTheirScalarTwin) {
  int turn = 0;
  for (const bool plain : {false, true}) {
    Use({.plain_attention = plain});
    for (const AttentionShape& shape : {AbsorbedShape(3, 512, 64), AbsorbedShape(4, 32, 16),
                                        AbsorbedShape(7, 21, 6), ExpandedShape(2, 128, 64, 128),
                                        ExpandedShape(4, 16, 16, 16), ExpandedShape(3, 9, 4, 5)}) {
      AttentionProblem problem(shape, {{plain ? 9 : 37, plain ? 6 : 34, 1}, {3, 1}}, formats());
      problem.layout = kLayouts[(turn + turn / 3) % std::size(kLayouts)];
      problem.block_size = ++turn % 2 == 0 ? 16 : 5;
      Check(problem);
    }
  }
}

// The window keeps the work small, and still lies across two spans.
TEST_P(AttentionTest, LatentBitsDependOnNeitherChunksNorBlocks) {
  Use({.deterministic = true});
  for (AttentionShape shape :
       {AbsorbedShape(1, 512, 64), AbsorbedShape(9, 21, 6), ExpandedShape(1, 128, 64, 128)}) {
    if (!HasSpans(shape)) continue;
    shape.window = on_cuda() ? 20 : 0;
    AttentionProblem problem(shape, {{270, 254, 1}}, formats());
    const Values decoded = Solve(problem, backend());
    ExpectNear(decoded, ScalarTwin(problem, factor_dtype()), kAttentionTolerance);
    problem.sequences = {{270, 100}};
    problem.block_size = 7;
    EXPECT_OK(Compare(Solve(problem, backend()), decoded, 0)) << problem.Describe();
  }
}

TEST_P(AttentionTest, LatentBitsDoNotDependOnTheShareOfHeads) {
  constexpr int kLength = 4;
  const AttentionProblem whole(AbsorbedShape(128, 512, 64), {{kLength, 2, 1}}, formats());
  Check(whole);
  const Values all = Solve(whole, backend());
  for (const auto [first, heads] : {std::pair{127, 1}, {5, 16}, {40, 43}}) {
    AttentionProblem share(AbsorbedShape(heads, 512, 64), whole.sequences, formats());
    Values expected;
    for (int token = 0; token < kLength; ++token) {
      const float* from = &whole.qkv[0][token * whole.shape.qkv_columns()];
      float* to = &share.qkv[0][token * share.shape.qkv_columns()];
      std::copy_n(from + 128 * 576, 576, std::copy_n(from + first * 576, heads * 576, to));
      std::copy_n(&all[(token * 128 + first) * 512], heads * 512, std::back_inserter(expected));
    }
    EXPECT_OK(Compare(Solve(share, backend()), expected, 0)) << heads;
  }
}

TEST_P(AttentionTest, ANonFiniteLatentSpoilsOnlyTokensThatSeeIt) {
  constexpr int kPoisoned = 9;
  for (const int column : {300, 570}) {
    AttentionProblem problem(AbsorbedShape(1, 512, 64), {{kPoisoned + 2}}, formats());
    Values clean = Solve(problem, backend());
    problem.qkv[0][(2 * kPoisoned + 1) * 576 + column] = NAN;
    Values output = Solve(problem, backend());
    ASSERT_EQ(output.size(), (kPoisoned + 2) * 512);
    EXPECT_TRUE(std::isnan(output[kPoisoned * 512]) && std::isnan(output.back())) << column;
    clean.resize(kPoisoned * 512);
    output.resize(kPoisoned * 512);
    EXPECT_OK(Compare(output, clean, 0)) << column;
  }
}

}  // namespace
}  // namespace chorus::check
