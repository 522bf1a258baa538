#include <algorithm>
#include <map>
#include <numeric>

#include "runtime/check/linear_problem.h"
#include "runtime/check/seating.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int kUnwritten = -1;

class StepTest : public OpTest {};
INSTANTIATE_OP_TEST(StepTest, DType::kBF16);

TEST_P(StepTest, BeginStepResolvesLastSampledAndRecordsIds) {
  ASSERT_OK(backend().Reserve({.tokens = 5}));
  Workbench bench(backend());
  Seating seating(std::vector{9, 3, 6}, /*block_size=*/4);
  const SeatState seats = seating.NewState(bench).value();
  const std::vector<TokenId> last_sampled = {70, 71, 72};
  backend().Upload(std::as_bytes(std::span(last_sampled)),
                   std::as_writable_bytes(seats.last_sampled).data());
  StepPlan plan;
  seating.AddToken(2, 5, kLastSampled, plan);
  RequestLogits({.random_stream = 1ULL << 60, .sampling = {.min_p = 0.5F}}, plan);
  for (int at = 0; at < 3; ++at) seating.AddToken(1, at, 10 + at, plan);
  seating.AddToken(0, 8, kLastSampled, plan);
  RequestLogits({.target = 3}, plan);
  const StepPlan sent = plan;
  const Batch batch = backend().BeginStep(plan, seats);
  std::ranges::fill(plan.tokens, PlannedToken{});  // it is done with the plan

  const std::vector<PlannedToken> tokens = bench.ReadArray(batch.tokens).value();
  ASSERT_EQ(tokens.size(), 5);
  const std::vector<TokenId> ids = {72, 10, 11, 12, 70};
  std::vector<TokenId> cached(seating.slots(), kUnwritten);
  for (size_t i = 0; i < tokens.size(); ++i) {
    const PlannedToken& token = sent.tokens[i];
    EXPECT_THAT(tokens[i],
                ::testing::FieldsAre(ids[i], token.position, token.seat, token.cache_slot,
                                     token.shared_spans, token.prompt_length));
    cached[token.cache_slot] = ids[i];
  }
  EXPECT_EQ(bench.ReadArray(batch.cached_ids).value(), cached);
  EXPECT_EQ(bench.ReadArray(batch.last_sampled).value(), last_sampled);
  const std::vector<LogitsRequest> requests = bench.ReadArray(batch.requests).value();
  ASSERT_EQ(requests.size(), 2);
  EXPECT_EQ(requests[0].random_stream, 1ULL << 60);
  EXPECT_EQ(requests[0].sampling.min_p, 0.5F);
  EXPECT_EQ(requests[1].token_index, 4);
  EXPECT_EQ(requests[1].target, 3);
}

// A cached prefix brings all its blocks at once, however few tokens the step has.
TEST_P(StepTest, BeginStepAppliesAnyNumberOfBlockUpdates) {
  ASSERT_OK(backend().Reserve({.tokens = 2}));
  for (const int length : {1, 8192, 8193, 20000}) {
    Workbench bench(backend());
    Seating seating(std::vector{length, 2, length}, /*block_size=*/1);
    const SeatState seats = seating.NewState(bench).value();
    StepPlan plan;
    for (const int seat : {0, 2}) seating.AddToken(seat, length - 1, 5, plan);
    const Batch batch = backend().BeginStep(plan, seats);

    std::vector<int32_t> tables(seats.block_tables.size(), kUnwritten);
    for (const auto [seat, index, block] : plan.block_updates) {
      tables[seat * seats.blocks_per_seat + index] = block;
    }
    EXPECT_TRUE(bench.ReadArray(batch.block_tables).value() == tables) << length;
    EXPECT_EQ(std::ranges::count(bench.ReadArray(batch.cached_ids).value(), 5), 2) << length;
  }
}

TEST_P(StepTest, APlanMayHaveNoTokens) {
  ASSERT_OK(backend().Reserve({.tokens = 1}));
  Workbench bench(backend());
  const SeatState seats = Seating(std::vector{8}, /*block_size=*/4).NewState(bench).value();
  const Batch batch = backend().BeginStep({}, seats);
  EXPECT_TRUE(batch.tokens.empty());
  EXPECT_TRUE(batch.requests.empty());
  EXPECT_THAT(bench.ReadArray(seats.block_tables).value(), Each(kUnwritten));
  backend().BeginStep({.block_updates = {{0, 1, 7}}}, seats);
  EXPECT_THAT(bench.ReadArray(seats.block_tables).value(), ElementsAre(kUnwritten, 7));
  EXPECT_THAT(bench.ReadArray(seats.cached_ids).value(), Each(kUnwritten));
}

// The smallest model that decodes: after token i, token i + step is the likeliest.
class Counter {
 public:
  static constexpr int kVocabulary = 32;
  static constexpr int kSeats = 5;
  static constexpr WorkLimits kLimits{.tokens = kSeats,
                                      .linear_inputs = kVocabulary,
                                      .vocab_size = kVocabulary,
                                      .logits_rows = kSeats};

  Counter(Workbench& bench, int step)
      : backend_(bench.backend()),
        embedding_(Shift(bench, 0)),
        head_(Shift(bench, step)),
        hidden_(bench.NewTensor(kSeats, kVocabulary, backend_.activation_dtype()).value()),
        logits_(bench.NewTensor(kSeats, kVocabulary, DType::kF32).value()),
        results_(bench.NewArray<ScoredToken>(kSeats).value()) {}

  // Queues a step, and the copy of its results to `host`.
  void Decode(const StepPlan& plan, const SeatState& seats, ScoredToken* host) {
    const Batch batch = backend_.BeginStep(plan, seats);
    const int64_t rows = std::ssize(plan.tokens);
    EXPECT_OK(backend_.Replay([&] {
      ++times_queued[rows];
      backend_.Embed(batch, {.table = &embedding_, .output = hidden_.FirstRows(rows)});
      backend_.Linear(
          {.input = hidden_.FirstRows(rows), .weight = &head_, .output = logits_.FirstRows(rows)});
      backend_.Sample(batch, {logits_.FirstRows(rows), batch.requests, {results_.first(rows)}});
      return absl::OkStatus();
    }));
    backend_.Download(std::as_bytes(results_.first(rows)), reinterpret_cast<std::byte*>(host));
  }

  std::map<int64_t, int> times_queued;  // by size

 private:
  static Matrix Shift(Workbench& bench, int step) {
    Values values(kVocabulary * kVocabulary);
    for (int i = 0; i < kVocabulary; ++i) values[(i + step) % kVocabulary * kVocabulary + i] = 1;
    return bench.PutMatrix(values, {kVocabulary, kVocabulary, DType::kBF16}).value();
  }

  Backend& backend_;
  Matrix embedding_;
  Matrix head_;
  Tensor hidden_;
  Tensor logits_;
  std::span<ScoredToken> results_;
};

// Queues steps of these sizes without waiting, on seats that change, and checks them all at the
// end. Returns how often the operations of each size were queued.
std::map<int64_t, int> CountBy(int step, const std::vector<int>& sizes, Backend& backend) {
  EXPECT_OK(backend.Reserve(Counter::kLimits));
  Workbench bench(backend);
  Counter counter(bench, step);
  Seating seating(std::vector(Counter::kSeats, static_cast<int>(sizes.size())), /*block_size=*/2);
  const SeatState seats = seating.NewState(bench).value();
  const Buffer host =
      backend.AllocateOnHost(std::reduce(sizes.begin(), sizes.end()) * sizeof(ScoredToken)).value();

  std::vector<int> lengths(Counter::kSeats);
  std::vector<TokenId> expected;
  for (size_t turn = 0; turn < sizes.size(); ++turn) {
    ScoredToken* results = &host.as<ScoredToken>()[expected.size()];
    StepPlan plan;
    for (int i = 0; i < sizes[turn]; ++i) {
      const auto seat = static_cast<int>((turn + i) % Counter::kSeats);
      const int position = lengths[seat]++;
      seating.AddToken(seat, position, position == 0 ? seat : kLastSampled, plan);
      RequestLogits({}, plan);
      expected.push_back((seat + step * (position + 1)) % Counter::kVocabulary);
    }
    counter.Decode(plan, seats, results);
  }
  EXPECT_OK(backend.Finish());
  std::vector<TokenId> actual(expected.size());
  std::ranges::transform(host.as<ScoredToken>(), actual.begin(), &ScoredToken::id);
  EXPECT_EQ(actual, expected);
  return counter.times_queued;
}

TEST_P(StepTest, ReplayedStepsFollowNewPlans) {
  for (const Kernels kernels : {Kernels{}, {.deterministic = true}, {.graphs = false}}) {
    Use(kernels);
    // A GPU runs a size once, records it the second time, and then replays it.
    const bool replays = on_cuda() && kernels.graphs;
    EXPECT_EQ(CountBy(3, {3, 3, 1, 3, 5, 1, 3, 1, 1, 3}, backend()),
              (std::map<int64_t, int>{{1, replays ? 2 : 4}, {3, replays ? 2 : 5}, {5, 1}}));
  }
}

TEST_P(StepTest, ReserveForgetsRecordedSteps) {
  for (const int step : {1, 7}) EXPECT_GE(CountBy(step, {2, 2, 2}, backend())[2], 2);
}

TEST_P(StepTest, ReplayPassesOnAnError) {
  ASSERT_OK(backend().Reserve({.tokens = 1}));
  Workbench bench(backend());
  Seating seating(std::vector{1}, /*block_size=*/1);
  StepPlan plan;
  seating.AddToken(0, 0, 0, plan);
  RequestLogits({}, plan);
  const SeatState seats = seating.NewState(bench).value();
  for (int time = 0; time < 3; ++time) {
    backend().BeginStep(plan, seats);
    EXPECT_ERROR(backend().Replay([] { return absl::InternalError("no luck"); }), "no luck");
  }
}

TEST_P(StepTest, ReserveReplacesEarlierLimits) {
  const LinearProblem small({1, 8, 8, /*gated=*/true}, formats());
  const LinearProblem large({90, 40, 300, /*gated=*/true}, formats());
  const Values first = Solve(large, backend());
  Use({});
  for (int time = 0; time < 2; ++time) {
    EXPECT_EQ(Solve(small, backend()).size(), 8);
    EXPECT_OK(Compare(Solve(large, backend()), first, 0));
  }
}

TEST_P(StepTest, ReplayedSizesHoldTheirSteps) {
  ASSERT_OK(backend().Reserve({.tokens = 300}));
  EXPECT_FALSE(backend().ReplaySize({5, 1, StepKind::kHeavy}));
  for (int tokens = 1; tokens <= 300; ++tokens) {
    for (const CohortStep step : {CohortStep{tokens, tokens, StepKind::kDecode},
                                  {tokens, tokens, StepKind::kLight},
                                  {tokens, tokens / 7, StepKind::kLight}}) {
      const std::optional<StepSize> size = backend().ReplaySize(step);
      ASSERT_EQ(size.has_value(), on_cuda());
      if (!size) continue;
      ASSERT_GE(size->tokens, tokens);
      ASSERT_LE(size->tokens, 300);
      ASSERT_GE(size->requests, step.requests);
      ASSERT_LE(size->requests, size->tokens);
    }
  }
}

// A GPU's uploads pass through buffers of 16 MiB, which are used in turn.
TEST_P(StepTest, UploadsOfAnySizeArriveInOrder) {
  constexpr size_t kWords = (size_t{9} << 20) + 3;
  const Buffer device = backend().Allocate(kWords * sizeof(uint32_t)).value();
  std::vector<uint32_t> words(kWords);
  std::iota(words.begin(), words.end(), 0);
  backend().Upload(std::as_bytes(std::span(words)), device.data());
  std::ranges::fill(words, 0);  // it is done with them
  for (uint32_t i = 0; i < 20; ++i) {
    const uint32_t value = ~i;
    backend().Upload(std::as_bytes(std::span(&value, 1)), device.data() + i / 2 * sizeof(value));
  }
  std::iota(words.begin(), words.end(), 0);
  for (uint32_t i = 0; i < 10; ++i) words[i] = ~(2 * i + 1);
  EXPECT_TRUE(Workbench(backend()).ReadArray(device.as<uint32_t>()).value() == words);
}

TEST_P(StepTest, AMatrixMayBeLargerThanAnUploadBuffer) {
  constexpr int kRows = 13000;
  constexpr int kColumns = 1027;  // two thirds of the rows are written at once, and take 17 MiB
  Values values(kRows * kColumns);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  ASSERT_OK(backend().Reserve({.tokens = 100}));
  Workbench bench(backend());
  const Matrix table = bench.PutMatrix(values, {kRows, kColumns, DType::kBF16}).value();
  Seating seating(std::vector{100}, /*block_size=*/16);
  StepPlan plan;
  Values expected;
  for (int i = 0; i < 100; ++i) {
    const TokenId id = kRows - 1 - 131 * i;
    seating.AddToken(0, i, id, plan);
    expected.insert(expected.end(), &values[id * kColumns], &values[id * kColumns] + kColumns);
  }
  const Tensor output = bench.NewTensor(100, kColumns, backend().activation_dtype()).value();
  backend().Embed(backend().BeginStep(plan, seating.NewState(bench).value()),
                  {.table = &table, .output = output});
  EXPECT_OK(Compare(bench.Read(output).value(), expected, 0));
}

}  // namespace
}  // namespace chorus::check
