#include <algorithm>
#include <cmath>

#include "runtime/check/recurrence_problem.h"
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

Expected ScalarTwin(const RecurrenceProblem& problem, DType activations) {
  const RecurrentShape& shape = problem.shape;
  Expected expected;
  for (size_t sequence = 0; sequence < problem.sequences.size(); ++sequence) {
    const Values& product = problem.products[sequence];
    std::vector states(shape.heads, Doubles(shape.key_dim * shape.value_dim));
    for (int position = 0; position < problem.sequences[sequence].length; ++position) {
      const Doubles channels = Convolved(problem, product, position);
      const float* row = &product[position * problem.product_columns()];
      for (int head = 0; head < shape.heads; ++head) {
        for (const double value : Advance(problem, head, channels, row, states[head])) {
          expected.Add(value, NarrowingError(activations) * std::abs(value));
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

}  // namespace
}  // namespace chorus::check
