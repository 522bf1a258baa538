#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "runtime/check/recurrence_problem.h"
#include "runtime/cuda/kernels/chunked_scan_sizes.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr RecurrenceRule kMamba2 = RecurrenceRule::kMamba2;
constexpr RecurrenceRule kGatedDelta = RecurrenceRule::kGatedDelta;
constexpr double kRecurrenceTolerance = 5e-5;

using Doubles = std::vector<double>;

Doubles Convolved(const RecurrenceProblem& problem, const Values& product, int position) {
  const RecurrentShape& shape = problem.shape;
  Doubles channels(shape.channels());
  for (int64_t i = 0; i < shape.channels(); ++i) {
    double sum = problem.conv_bias.empty() ? 0 : problem.conv_bias[i];
    for (int tap = 0; tap < shape.conv_width; ++tap) {
      const int from = position - (shape.conv_width - 1) + tap;
      if (from < 0) continue;
      sum += double{problem.conv_weight[tap * shape.channels() + i]} *
             product[from * problem.product_columns() + i];
    }
    channels[i] = sum * Sigmoid(sum);
  }
  return channels;
}

Doubles Normalized(Doubles values, double divisor) {
  double squares = 1e-6;
  for (const double value : values) squares += value * value;
  for (double& value : values) value /= std::sqrt(squares) * divisor;
  return values;
}

// Takes a head's state, [value_dim, key_dim], over one token, and returns its output.
Doubles Advance(const RecurrenceProblem& problem, int head, const Doubles& channels,
                const float* product, Doubles& state) {
  const RecurrentShape& shape = problem.shape;
  const auto key_head = channels.begin() + head / problem.heads_per_key() * shape.key_dim;
  Doubles query(key_head, key_head + shape.key_dim);
  Doubles key(key_head + shape.key_size(), key_head + shape.key_size() + shape.key_dim);
  if (shape.rule == kGatedDelta) {
    query = Normalized(query, std::sqrt(shape.key_dim));
    key = Normalized(key, 1);
  }
  const double raw = double{product[shape.channels() + head]} + problem.step_bias[head];
  const double step = std::clamp<double>(raw > 20 ? raw : std::log1p(std::exp(raw)),
                                         problem.least_step, problem.most_step);
  const double beta = Sigmoid(product[shape.channels() + shape.heads + head]);
  const double decay = std::exp(-std::exp(double{problem.log_rates[head]}) * step);
  for (double& value : state) value *= decay;

  Doubles output(shape.value_dim);
  for (int v = 0; v < shape.value_dim; ++v) {
    double* column = &state[v * shape.key_dim];
    const double value = channels[2 * shape.key_size() + head * shape.value_dim + v];
    double recalled = 0;
    for (int k = 0; k < shape.key_dim; ++k) recalled += column[k] * key[k];
    const double change = shape.rule == kMamba2 ? step * value : beta * (value - recalled);
    for (int k = 0; k < shape.key_dim; ++k) {
      column[k] += key[k] * change;
      output[v] += column[k] * query[k];
    }
    if (shape.rule == kMamba2) output[v] += problem.skip[head] * value;
  }
  return output;
}

double Length(std::span<const double> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

// For each of a head's outputs, the most that the terms of its sum can add up to.
Doubles SizesOfTerms(const RecurrenceProblem& problem, int head, std::span<const double> channels,
                     std::span<const double> state) {
  const RecurrentShape& shape = problem.shape;
  const double query =
      Length(channels.subspan(head / problem.heads_per_key() * shape.key_dim, shape.key_dim));
  // The delta rule subtracts, so a column can be short while its terms are as large as usual.
  const double usual_column = Length(state) / std::sqrt(shape.value_dim);
  Doubles sizes(shape.value_dim);
  for (int v = 0; v < shape.value_dim; ++v) {
    const double column = Length(state.subspan(v * shape.key_dim, shape.key_dim));
    const double value = channels[2 * shape.key_size() + head * shape.value_dim + v];
    sizes[v] = shape.rule == kMamba2 ? query * column + std::abs(problem.skip[head] * value)
                                     : std::max(column, usual_column) / std::sqrt(shape.key_dim);
  }
  return sizes;
}

// Each term of an output's sum may be off by `term_error` of its size.
Expected ScalarTwin(const RecurrenceProblem& problem, DType activations, double term_error = 0) {
  const RecurrentShape& shape = problem.shape;
  Expected expected;
  for (size_t sequence = 0; sequence < problem.sequences.size(); ++sequence) {
    const Values& product = problem.products[sequence];
    std::vector states(shape.heads, Doubles(shape.key_dim * shape.value_dim));
    for (int position = 0; position < problem.sequences[sequence].length; ++position) {
      const Doubles channels = Convolved(problem, product, position);
      const float* row = &product[position * problem.product_columns()];
      for (auto head = static_cast<int>(problem.share.begin); head < problem.share.end; ++head) {
        const Doubles output = Advance(problem, head, channels, row, states[head]);
        const Doubles terms = SizesOfTerms(problem, head, channels, states[head]);
        for (int v = 0; v < shape.value_dim; ++v) {
          expected.Add(output[v],
                       NarrowingError(activations) * std::abs(output[v]) + term_error * terms[v]);
        }
      }
    }
  }
  return expected;
}

class RecurrenceTest : public OpTest {
 protected:
  void Check(const RecurrenceProblem& problem) {
    CheckEverywhere(problem, ScalarTwin(problem, formats().activations), kRecurrenceTolerance);
  }
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(RecurrenceTest);

// The dtype only sets how inputs are read and outputs are written.
class WideRecurrenceTest : public RecurrenceTest {};
INSTANTIATE_OP_TEST(WideRecurrenceTest, DType::kF32);

TEST_P(RecurrenceTest, MatchesItsScalarTwinInEachLayout) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 4, 2, 16, 8, 4}, {{9, 6, 1}, {5, 2}}, formats());
    for (const Layout layout : kLayouts) {
      problem.layout = layout;
      Check(problem);
    }
  }
}

TEST_P(WideRecurrenceTest, MatchesItsScalarTwinInPublishedShapes) {
  const RecurrentShape shapes[] = {
      {kGatedDelta, 2, 1, 128, 128, 4}, {kMamba2, 3, 1, 128, 64, 4}, {kMamba2, 2, 1, 128, 32, 4}};
  for (const RecurrentShape& shape : shapes) Check({shape, {{13, 11, 1}, {3, 1}}, formats()});
}

// Few heads, as the twin must follow every token.
TEST_P(WideRecurrenceTest, RealSizePromptOfAFullStep) {
  const int tokens = RealOr(8192, 5);
  const int dim = RealOr(128, 8);
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    const RecurrenceProblem problem({rule, 2, 1, dim, dim, 4}, {{tokens + 2, tokens, 1}},
                                    formats());
    ExpectNear(Solve(problem, backend()), ScalarTwin(problem, formats().activations),
               kRecurrenceTolerance);
  }
}

TEST_P(WideRecurrenceTest, MatchesItsScalarTwinInOddShapes) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    const RecurrentShape shapes[] = {
        {rule, 1, 1, 1, 1, 1},   {rule, 3, 3, 7, 37, 2},
        {rule, 35, 5, 5, 3, 3},  {rule, 2, 1, 65, 70, 5},
        {rule, 2, 2, 130, 6, 4}, {rule, 1, 1, kMaxStateKeyDim, 20, kMaxConvWidth}};
    for (const RecurrentShape& shape : shapes) {
      RecurrenceProblem problem(shape, {{10, 3, 6}, {2, 1}}, formats());
      problem.layout = Layout::kUnaligned;
      Check(problem);
    }
  }
}

TEST_P(WideRecurrenceTest, TakesManySequencesAndLongOnes) {
  std::vector<Chunking> sequences(70, {2, 1});
  sequences[3] = {150, 140};
  sequences[40] = {40, 7, 33};
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    Check({{rule, 1, 1, 8, 4, 4}, sequences, formats()});
  }
}

TEST_P(WideRecurrenceTest, ClampsTheStep) {
  RecurrenceProblem problem({kMamba2, 4, 1, 8, 8, 4}, {{9}}, formats());
  problem.least_step = 0.4F;
  problem.most_step = 0.9F;
  Check(problem);
}

// With one token, one key dimension and no skip, an output is a multiple of the step.
TEST_P(WideRecurrenceTest, TinyAndHugeStepsKeepTheirPrecision) {
  const Values steps = {-60, -30, -17, -9, -1, 0, 0.01F, 3, 15, 19.9F, 20.1F, 100, 1e4F};
  const auto heads = static_cast<int>(steps.size());
  RecurrenceProblem problem({kMamba2, heads, 1, 1, 1, 1}, {{1}}, formats());
  problem.conv_bias.clear();
  std::ranges::fill(problem.skip, 0);
  std::ranges::fill(problem.step_bias, 0);
  std::ranges::copy(steps, problem.products[0].begin() + problem.shape.channels());
  Expected expected = ScalarTwin(problem, DType::kF32);
  for (int i = 0; i < heads; ++i) expected.roundings[i] = 2e-6 * std::abs(expected.values[i]);
  CheckEverywhere(problem, expected, 0);
}

TEST_P(WideRecurrenceTest, AStateMayDecayToNothing) {
  RecurrenceProblem problem({kMamba2, 1, 1, 8, 32, 1}, {{40}}, formats());
  problem.conv_bias.clear();
  problem.log_rates = {1};
  problem.least_step = problem.most_step = 1.25F;
  for (int position = 1; position < 40; ++position) {
    std::fill_n(&problem.products[0][position * problem.product_columns() + 16], 32, 0.0F);
  }
  Check(problem);
  ForEachBackend(
      [&](Backend& backend) {
        RecurrenceProblem recut = problem;
        recut.sequences = {{40, 26, 1}};
        EXPECT_OK(Compare(Solve(recut, backend), Solve(problem, backend), 0));
        const volatile float smallest_normal = std::numeric_limits<float>::min();
        EXPECT_GT(smallest_normal / 2, 0) << "this thread has lost its subnormals";
      },
      {1});
}

TEST_P(RecurrenceTest, BitsDoNotDependOnChunksOrBatchMates) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    const RecurrentShape shape{rule, 2, 1, 19, 36, 4};
    ForEachBackend([&](Backend& backend) {
      const Values alone = Solve(RecurrenceProblem(shape, {{11}}, formats()), backend);
      for (const Chunking chunking : {Chunking{11, 1}, Chunking{11, 2}, Chunking{11, 1, 7}}) {
        RecurrenceProblem problem(shape, {chunking, {6, 4, 1}, {3, 1}}, formats());
        problem.decode_padding = 3;
        problem.layout = Layout::kUnaligned;
        Values together = Solve(problem, backend);
        together.resize(alone.size());
        EXPECT_OK(Compare(together, alone, 0)) << problem.Describe();
      }
    });
  }
}

TEST_P(WideRecurrenceTest, BitsDoNotDependOnTheShareOfHeads) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 9, 3, 21, 10, 4}, {{7, 5, 1}}, formats());
    ForEachBackend([&](Backend& backend) {
      problem.share = {0, 9};
      const Values whole = Solve(problem, backend);
      for (const Range share : {Range{0, 2}, Range{2, 7}, Range{7, 9}}) {
        problem.share = share;
        Values expected;
        for (size_t i = 0; i < whole.size(); ++i) {
          const auto head = static_cast<int>(i / 10 % 9);
          if (head >= share.begin && head < share.end) expected.push_back(whole[i]);
        }
        EXPECT_OK(Compare(Solve(problem, backend), expected, 0)) << problem.Describe();
      }
    });
  }
}

class ChunkedScanTest : public OpTest {
 protected:
  // On its way through the state, a term is rounded to bf16 five times, whatever the activations
  // are: as a query, a key, a value, a decayed update and a state.
  static constexpr double kTermError = 5 * RoundingError(DType::kBF16);

  Values Solve(const RecurrenceProblem& problem, Backend& backend) {
    const RecurrentShape& shape = problem.shape;
    const int group = problem.heads_per_key();
    const auto key_heads = CeilDiv(problem.share.end, group) - problem.share.begin / group;
    Choose(
        cuda::ScanShape{formats().activations, shape.rule, static_cast<int>(problem.share.size()),
                        static_cast<int>(key_heads), shape.key_dim, shape.value_dim,
                        shape.conv_width, group, static_cast<int>(problem.share.begin % group)},
        cuda::Kernel::kChunkedScan);
    const int earlier_uses = UsesOf(cuda::Kernel::kChunkedScan);
    Values values = check::Solve(problem, backend);
    EXPECT_GT(UsesOf(cuda::Kernel::kChunkedScan), earlier_uses);
    return values;
  }

  void Check(const RecurrenceProblem& problem) {
    SCOPED_TRACE(problem.Describe());
    ASSERT_TRUE(cuda::FitsChunkedScan(problem.shape, formats().activations));
    const Values actual = Solve(problem, backend());
    const Expected expected = ScalarTwin(problem, formats().activations, kTermError);
    ASSERT_NO_FATAL_FAILURE(ExpectNear(actual, expected, kRecurrenceTolerance));
    // That allows for the worst case in every output. Taken together they must do far better.
    Doubles errors = expected.values;
    for (size_t i = 0; i < errors.size(); ++i) errors[i] -= actual[i];
    EXPECT_LT(Length(errors), kTermError * Length(expected.values));
  }

  // Gives every token the same value in these columns of its product.
  static void Fill(RecurrenceProblem& problem, int sequence, Range columns, float value) {
    Values& product = problem.products[sequence];
    for (size_t row = 0; row < product.size(); row += problem.product_columns()) {
      std::fill_n(&product[row + columns.begin], columns.size(), value);
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Cuda, ChunkedScanTest, Targets(true, {DType::kBF16}),
                         ::testing::PrintToStringParamName());

// The first sequence goes from chunks to single tokens, the second the other way.
TEST_P(ChunkedScanTest, RecurrenceAlternatesWithTheTokenByTokenKernelInEachLayout) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 2, 1, 32, 32, 4}, {{84, 81, 1}, {45, 2, 20}}, formats());
    for (const Layout layout : kLayouts) {
      problem.layout = layout;
      Check(problem);
    }
  }
}

TEST_P(ChunkedScanTest, RecurrenceMatchesItsScalarTwinInEachShape) {
  const RecurrentShape shapes[] = {{kGatedDelta, 2, 1, 128, 128, 4}, {kMamba2, 5, 1, 128, 64, 4},
                                   {kGatedDelta, 3, 3, 64, 96, 3},   {kMamba2, 2, 2, 64, 32, 2},
                                   {kGatedDelta, 5, 1, 32, 64, 1},   {kMamba2, 11, 1, 32, 32, 4}};
  for (const RecurrentShape& shape : shapes) Check({shape, {{87, 70, 17}}, formats()});
}

TEST_P(ChunkedScanTest, RealSizeRecurrenceOfAFullStep) {
  const int tokens = RealOr(8192, 200);
  const int dim = RealOr(128, 32);
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 2, 1, dim, dim, 4}, {{tokens + 2, tokens, 1}}, formats());
    problem.log_rates[0] = -7;  // this head remembers many chunks
    Check(problem);
  }
}

TEST_P(ChunkedScanTest, RecurrenceTakesRunsOfAnyLengthAmongDecodingAndPadding) {
  std::vector<Chunking> sequences(40, {2, 1});
  for (const int length : {15, 16, 17, 63, 64, 65}) sequences.push_back({length + 1, length});
  sequences[3] = sequences[4] = sequences[31] = {33, 16, 17};
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 1, 1, 32, 32, 4}, sequences, formats());
    problem.decode_padding = 70;
    problem.pads_all_steps = true;
    Check(problem);
  }
}

// On a small GPU such as the emulator's, each block has to take several runs.
TEST_P(ChunkedScanTest, RecurrenceTakesMoreRunsThanItsGridsHaveRoomFor) {
  std::vector<Chunking> sequences(26, {1});
  std::fill_n(sequences.begin(), 7, Chunking{16});
  Check({{kMamba2, 4, 1, 32, 96, 4}, sequences, formats()});
}

TEST_P(ChunkedScanTest, RecurrenceTakesAShareOfHeads) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 20, 2, 32, 32, 4}, {{21, 20}}, formats());
    for (const Range share : {Range{1, 11}, Range{8, 13}}) {
      problem.share = share;
      Check(problem);
    }
  }
}

TEST_P(ChunkedScanTest, RecurrenceRoundsDifferentlyOnlyInLongRuns) {
  const RecurrentShape shape{kGatedDelta, 1, 1, 32, 32, 4};
  const int length = cuda::kShortestChunkedRun;
  const RecurrenceProblem problem(shape, {{length - 1}, {length}}, formats());
  const Values chunked = Solve(problem, backend());
  Use({});
  const Values by_token = check::Solve(problem, backend());
  ASSERT_EQ(chunked.size(), by_token.size());
  const auto first_difference = std::ranges::mismatch(chunked, by_token).in1;
  EXPECT_GE(first_difference - chunked.begin(), (length - 1) * shape.value_size());
  EXPECT_NE(first_difference, chunked.end());
}

TEST_P(ChunkedScanTest, RecurrenceKeepsItsBitsBesideSequencesThatAreNotFinite) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    const RecurrentShape shape{rule, 1, 1, 32, 32, 4};
    const Chunking healthy{61, 21, 20};
    const Values alone = Solve(RecurrenceProblem(shape, {healthy}, formats()), backend());
    RecurrenceProblem problem(shape, {healthy, {54, 18}, {3, 1}}, formats());
    Fill(problem, 1, {0, problem.product_columns()}, std::numeric_limits<float>::infinity());
    Fill(problem, 2, {0, problem.product_columns()}, std::numeric_limits<float>::infinity());
    Values together = Solve(problem, backend());
    ASSERT_GT(together.size(), alone.size());
    EXPECT_FALSE(std::isfinite(together[alone.size()]));
    together.resize(alone.size());
    EXPECT_OK(Compare(together, alone, 0)) << problem.Describe();
  }
}

// The tokens after it must still decay by their own small steps.
TEST_P(ChunkedScanTest, RecurrenceForgetsAllAtAHugeStep) {
  for (const RecurrenceRule rule : {kMamba2, kGatedDelta}) {
    RecurrenceProblem problem({rule, 1, 1, 32, 32, 4}, {{90}}, formats());
    problem.products[0][5 * problem.product_columns() + problem.shape.channels()] = 0x1p40F;
    Check(problem);
  }
}

// Each update then depends as much as it can on the earlier ones.
TEST_P(ChunkedScanTest, DeltaRecurrenceTakesARepeatedKeyThatNeverDecays) {
  RecurrenceProblem problem({kGatedDelta, 1, 1, 32, 32, 4}, {{130}}, formats());
  Fill(problem, 0, {0, 2 * problem.shape.key_size()}, 1);
  problem.log_rates = {-30};
  Check(problem);
}

}  // namespace
}  // namespace chorus::check
