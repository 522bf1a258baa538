#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/check/seating.h"
#include "runtime/hyper_ops.h"
#include "runtime/sparse_ops.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

class ScriptedProblem final : public Problem {
 public:
  using Script = std::function<absl::StatusOr<Values>(Workbench&)>;
  ScriptedProblem(std::string name, Script script)
      : name_(std::move(name)), script_(std::move(script)) {}
  std::string Describe() const override { return name_; }

 private:
  WorkLimits Limits() const override { return {.tokens = 256, .sparse_attention = true}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override { return script_(bench); }

  std::string name_;
  Script script_;
};

// One step with all the tokens of two sequences, in scattered blocks.
class TwoSequences {
 public:
  TwoSequences(int length, int block_size)
      : block_size_(block_size), seating_(std::vector{9, length}, block_size) {
    for (int at = 0; at < 9; ++at) seating_.AddToken(0, at, 0, plan_);
    for (int at = 0; at < length; ++at) seating_.AddToken(1, at, 0, plan_);
  }

  int tokens() const { return static_cast<int>(plan_.tokens.size()); }
  int position(int token) const { return plan_.tokens[token].position; }
  // The token that ends an entry of the sequence of `token`.
  int EndOf(int token, int entry, int rate) const {
    return token - position(token) + (entry + 1) * rate - 1;
  }

  absl::StatusOr<Batch> Begin(Workbench& bench) const {
    ASSIGN_OR_RETURN(const SeatState seats, seating_.NewState(bench));
    return bench.backend().BeginStep(plan_, seats);
  }

  // Gives `cache` memory, and stores a row of `values` for each token.
  absl::StatusOr<EntryCache> Fill(EntryCache cache, const Values& values, const Batch& batch,
                                  Workbench& bench) const {
    cache.block_size = block_size_;
    cache.room = cache.RoomSpec();
    ASSIGN_OR_RETURN(const auto memory, bench.NewArray<std::byte>(bench.backend().KvCacheBytes(
                                            cache.room, seating_.slots())));
    cache.room.data = memory.data();
    ASSIGN_OR_RETURN(const Tensor rows, bench.Put(values, tokens(), Layout::kPadded));
    bench.backend().StoreEntries(batch, {rows, cache});
    return cache;
  }

 private:
  int block_size_;
  Seating seating_;
  StepPlan plan_;
};

absl::StatusOr<Tensor> PutFloats(Workbench& bench, const Values& values, int64_t rows) {
  ASSIGN_OR_RETURN(const Tensor tensor,
                   bench.NewTensor(rows, std::ssize(values) / rows, DType::kF32));
  bench.Write(values, tensor);
  return tensor;
}

double Dot(const float* a, const float* b, int count) {
  return std::inner_product(a, a + count, b, 0.0, std::plus(), std::multiplies<double>());
}

class SparseTest : public OpTest {
 protected:
  Values Random(int64_t count) { return RandomValues(count, GetParam().dtype, random_); }
  double narrowing() const { return NarrowingError(formats().activations); }
  absl::StatusOr<Tensor> Output(Workbench& bench, int64_t rows, int64_t columns) const {
    return bench.NewTensor(rows, columns, formats().activations, Layout::kPadded);
  }

  std::mt19937 random_{5};
};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(SparseTest);

TEST_P(SparseTest, AttentionReadsTheWindowAndTheListedEntries) {
  struct Shape {
    int length, heads, dim, value_dim, window, rate, count;
    bool sinks = false;
    CodeType code = CodeType::kNone;
  };
  const Shape shapes[] = {{53, 2, 576, 512, 0, 1, 50},
                          {19, 3, 512, 512, 5, 4, 0, /*sinks=*/true},
                          {22, 19, 24, 16, 3, 2, 4, /*sinks=*/true, CodeType::kInt8},
                          {12, 67, 5, 3, 4, 0, 0}};
  for (const Shape& shape : shapes) {
    const TwoSequences step(shape.length, /*block_size=*/6);
    const int tokens = step.tokens();
    const int dim = shape.dim;
    const float scale = 1 / std::sqrt(static_cast<float>(dim));
    const Values queries = Random(tokens * shape.heads * dim);
    const Values recent = Random(tokens * dim);
    const Values entries = Random(tokens * dim);
    const Values sinks = Random(shape.heads);
    std::vector<int32_t> lists(tokens * shape.count, -1);

    Expected expected;
    for (int token = 0; token < tokens; ++token) {
      std::vector<const float*> keys;
      for (int back = 0; back < std::min(shape.window, step.position(token) + 1); ++back)
        keys.push_back(&recent[(token - back) * dim]);
      std::vector<int32_t> listed(shape.rate > 0 ? (step.position(token) + 1) / shape.rate : 0);
      std::iota(listed.begin(), listed.end(), 0);
      if (shape.count > 0) {
        std::ranges::shuffle(listed, random_);
        listed.resize(std::min<size_t>(listed.size(), shape.count));
        std::ranges::copy(listed, &lists[token * shape.count]);
      }
      for (const int entry : listed)
        keys.push_back(&entries[step.EndOf(token, entry, shape.rate) * dim]);
      for (int head = 0; head < shape.heads; ++head) {
        double total = shape.sinks ? std::exp(sinks[head]) : 0;
        std::vector<double> sums(shape.value_dim);
        for (const float* key : keys) {
          const double weight =
              std::exp(scale * Dot(&queries[(token * shape.heads + head) * dim], key, dim));
          total += weight;
          for (int i = 0; i < shape.value_dim; ++i) sums[i] += weight * key[i];
        }
        // Values reach about 4. Their weights are rounded too, and 8 bits are off by 1 in 254.
        const double rounding = 8 * narrowing() + (shape.code != CodeType::kNone ? 0.05 : 0);
        for (const double sum : sums) expected.Add(sum / total, rounding);
      }
    }

    const ScriptedProblem problem(
        absl::StrCat("dim ", dim), [&](Workbench& bench) -> absl::StatusOr<Values> {
          ASSIGN_OR_RETURN(const Batch batch, step.Begin(bench));
          SparseAttentionOp op{
              .heads = shape.heads, .window = shape.window, .count = shape.count, .scale = scale};
          EntryCache format{GetParam().dtype, dim, shape.code, /*rotated_from=*/16};
          if (shape.window > 0) {
            ASSIGN_OR_RETURN(op.recent, step.Fill(format, recent, batch, bench));
          }
          if (format.rate = shape.rate; shape.rate > 0) {
            ASSIGN_OR_RETURN(op.entries, step.Fill(format, entries, batch, bench));
          }
          if (shape.count > 0) {
            ASSIGN_OR_RETURN(op.chosen, bench.NewTensor(tokens, shape.count, DType::kF32));
            bench.backend().Upload(std::as_bytes(std::span(lists)), op.chosen.data);
          }
          if (shape.sinks) {
            ASSIGN_OR_RETURN(op.sinks, PutFloats(bench, sinks, 1));
          }
          ASSIGN_OR_RETURN(op.queries, bench.Put(queries, tokens, Layout::kPadded));
          ASSIGN_OR_RETURN(op.output, Output(bench, tokens, shape.heads * shape.value_dim));
          bench.backend().SparseAttention(batch, op);
          return bench.Read(op.output);
        });
    CheckEverywhere(problem, expected, 1e-5);
  }
}

// Small integers make every score exact, and many of them equal.
TEST_P(SparseTest, TheIndexerListsTheBestEntriesAndTheEarlierOfEqualOnes) {
  struct Shape {
    int length, heads, dim, rate, count;
  };
  for (const Shape shape : {Shape{75, 20, 128, 1, 66}, {60, 3, 8, 4, 5}, {40, 2, 3, 1, 7}}) {
    const TwoSequences step(shape.length, /*block_size=*/16);
    const int tokens = step.tokens();
    const auto integers = [&](int count) {
      Values values(count);
      for (float& value : values) value = static_cast<float>(random_() % 5) - 2;
      return values;
    };
    const Values queries = integers(tokens * shape.heads * shape.dim);
    const Values keys = integers(tokens * shape.dim);
    const Values weights = integers(tokens * shape.heads);

    Expected expected;
    for (int token = 0; token < tokens; ++token) {
      std::vector<double> scores((step.position(token) + 1) / shape.rate);
      std::vector<int> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      for (const int entry : order) {
        for (int at = token * shape.heads; at < (token + 1) * shape.heads; ++at) {
          const float* key = &keys[step.EndOf(token, entry, shape.rate) * shape.dim];
          scores[entry] +=
              weights[at] * std::max(Dot(&queries[at * shape.dim], key, shape.dim), 0.0);
        }
      }
      std::ranges::stable_sort(order, std::greater(), [&](int entry) { return scores[entry]; });
      order.resize(std::min<size_t>(order.size(), shape.count));
      std::ranges::sort(order);
      order.resize(shape.count, -1);  // what memory starts as
      for (const int entry : order) expected.Add(entry);
    }

    const ScriptedProblem problem(
        absl::StrCat("dim ", shape.dim), [&](Workbench& bench) -> absl::StatusOr<Values> {
          ASSIGN_OR_RETURN(const Batch batch, step.Begin(bench));
          ChooseEntriesOp op{.count = shape.count};
          ASSIGN_OR_RETURN(
              op.keys, step.Fill({.dtype = GetParam().dtype, .dim = shape.dim, .rate = shape.rate},
                                 keys, batch, bench));
          ASSIGN_OR_RETURN(op.queries, bench.Put(queries, tokens, Layout::kPadded));
          ASSIGN_OR_RETURN(op.head_weights, PutFloats(bench, weights, tokens));
          ASSIGN_OR_RETURN(op.scores, bench.NewTensor(/*rows=*/31, shape.length / shape.rate,
                                                      DType::kF32, Layout::kPadded));
          ASSIGN_OR_RETURN(const auto lists, bench.NewArray<int32_t>(tokens * shape.count));
          op.chosen = {std::as_writable_bytes(lists).data(), DType::kBF16, tokens, 2 * shape.count};
          bench.backend().ChooseEntries(batch, op);
          ASSIGN_OR_RETURN(const std::vector<int32_t> chosen, bench.ReadArray(lists));
          return Values(chosen.begin(), chosen.end());
        });
    CheckEverywhere(problem, expected, 0);
  }
}

TEST_P(SparseTest, CompressPoolsNormalisesAndRotatesEachGroup) {
  constexpr int kRate = 4;
  constexpr int kDim = 22;
  const Values frequencies = {1, 0.25F, 0.01F};
  for (const bool overlaps : {false, true}) {
    const TwoSequences step(/*length=*/14, /*block_size=*/6);
    const int width = overlaps ? 2 * kDim : kDim;
    const Values inputs = Random(step.tokens() * 2 * width);
    const Values bias = Random(kRate * width);
    const Values weight = Random(kDim);

    Expected expected;
    std::vector<int> ends;
    for (int token = 0; token < step.tokens(); ++token) {
      const int position = step.position(token);
      if (position % kRate != kRate - 1) continue;
      ends.push_back(token);
      std::vector<double> row(kDim);
      double squares = 0;
      for (int i = 0; i < kDim; ++i) {
        double total = 0;
        for (int back = 0; back < (overlaps ? 2 : 1) * kRate && back <= position; ++back) {
          const int column = (overlaps && back < kRate ? kDim : 0) + i;
          const float* input = &inputs[(token - back) * 2 * width + column];
          const double share =
              std::exp(double{input[width]} + bias[(position - back) % kRate * width + column]);
          total += share;
          row[i] += share * *input;
        }
        squares += std::pow(row[i] /= total, 2);
      }
      for (int i = 0; i < kDim; ++i) row[i] *= weight[i] / std::sqrt(squares / kDim + 0.01);
      for (int pair = 0; pair < 3; ++pair) {
        const double angle = (position + 1.0 - kRate) * frequencies[pair];
        const double x = row[kDim - 6 + 2 * pair];
        const double y = row[kDim - 5 + 2 * pair];
        row[kDim - 6 + 2 * pair] = 1.5 * (x * std::cos(angle) - y * std::sin(angle));
        row[kDim - 5 + 2 * pair] = 1.5 * (y * std::cos(angle) + x * std::sin(angle));
      }
      for (const double value : row) expected.Add(value, narrowing() * std::abs(value));
    }

    const ScriptedProblem problem(
        overlaps ? "overlapping" : "apart", [&](Workbench& bench) -> absl::StatusOr<Values> {
          ASSIGN_OR_RETURN(const Batch batch, step.Begin(bench));
          CompressOp op{
              .rate = kRate, .overlaps = overlaps, .norm = {.epsilon = 0.01F}, .rope_scale = 1.5F};
          ASSIGN_OR_RETURN(op.inputs,
                           step.Fill({GetParam().dtype, 2 * width}, inputs, batch, bench));
          ASSIGN_OR_RETURN(op.logit_bias, PutFloats(bench, bias, kRate));
          ASSIGN_OR_RETURN(op.norm.weight, bench.Put(weight, 1));
          ASSIGN_OR_RETURN(op.frequencies, PutFloats(bench, frequencies, 1));
          ASSIGN_OR_RETURN(op.output, Output(bench, step.tokens(), kDim));
          bench.backend().Compress(batch, op);
          ASSIGN_OR_RETURN(const Values all, bench.Read(op.output));
          Values rows;
          for (const int token : ends) AppendRow(all, token, kDim, rows);
          return rows;
        });
    CheckEverywhere(problem, expected, 1e-5);
  }
}

TEST_P(SparseTest, RotateTurnsOnlyItsPartOfEachHead) {
  constexpr int kTokens = 3;
  constexpr int kHeads = 5;
  constexpr int kDim = 11;
  constexpr int kPairs = 3;
  const Values values = Random(kTokens * kHeads * kDim);
  const Values table = RopeTableFor(kTokens, 2 * kPairs);
  for (const bool other_way : {false, true}) {  // interleaved and backwards
    Expected expected{{values.begin(), values.end()}, std::vector(values.size(), 6 * narrowing())};
    for (int head = 0; head < kTokens * kHeads; ++head) {
      for (int pair = 0; pair < kPairs; ++pair) {
        const int x = head * kDim + 2 + (other_way ? 2 * pair : pair);
        const int y = x + (other_way ? 1 : kPairs);
        const float* cos = &table[head / kHeads * 2 * kPairs + pair];
        const double sin = other_way ? -cos[kPairs] : cos[kPairs];
        expected.values[x] = double{values[x]} * *cos - values[y] * sin;
        expected.values[y] = double{values[y]} * *cos + values[x] * sin;
      }
    }
    const ScriptedProblem problem("rotation", [&](Workbench& bench) -> absl::StatusOr<Values> {
      ASSIGN_OR_RETURN(const Tensor all, bench.Put(values, kTokens, Layout::kUnaligned));
      ASSIGN_OR_RETURN(const Tensor angles, PutFloats(bench, table, kTokens));
      bench.backend().Rotate(
          {all.Columns({2, all.columns}), kHeads, kDim, angles, other_way, other_way});
      return bench.Read(all);
    });
    CheckEverywhere(problem, expected, 1e-6);
  }
}

// ReadStreamsOp's matrix, from its logits.
void BalanceTwin(std::span<double> matrix, int count, int column_rounds, double epsilon) {
  const auto divide = [&](bool columns, double more) {
    for (int line = 0; line < count; ++line) {
      const auto at = [&](int i) { return &matrix[columns ? i * count + line : line * count + i]; };
      double sum = more;
      for (int i = 0; i < count; ++i) sum += *at(i);
      for (int i = 0; i < count; ++i) *at(i) /= sum;
    }
  };
  for (double& value : matrix) value = std::exp(value);
  divide(/*columns=*/false, 0);
  for (double& value : matrix) value += epsilon;
  for (int turn = 0; turn < 2 * column_rounds - 1; ++turn) divide(turn % 2 == 0, epsilon);
}

// The block between the two ops returns what it has read.
TEST_P(SparseTest, StreamsAreReadAndWrittenThroughTheirGates) {
  constexpr int kTokens = 3;
  constexpr int kSize = 41;
  constexpr float kEpsilon = 0.01F;
  for (const int count : {3, kMostStreams}) {
    const int gates = AllGates(count);
    const Values streams = Random(kTokens * count * kSize);
    const Values logits = Random(kTokens * gates);
    const Values scales = Random(3);
    const Values bias = Random(gates);

    Expected expected;
    for (int token = 0; token < kTokens; ++token) {
      const float* before = &streams[token * count * kSize];
      const double rms = std::sqrt(Dot(before, before, count * kSize) / (count * kSize) + 0.5);
      std::vector<double> x(gates);
      for (int i = 0; i < gates; ++i)
        x[i] = logits[token * gates + i] / rms * scales[std::min(i / count, 2)] + bias[i];
      const std::span<double> matrix = std::span(x).subspan(2 * count);
      BalanceTwin(matrix, count, /*column_rounds=*/3, kEpsilon);
      for (int at = 0; at < count * kSize; ++at) {
        const int to = at / kSize;
        double read = 0;
        double kept = 0;
        for (int from = 0; from < count; ++from) {
          read += (Sigmoid(x[from]) + kEpsilon) * before[from * kSize + at % kSize];
          kept += matrix[from * count + to] * before[from * kSize + at % kSize];
        }
        const double value = kept + 2 * Sigmoid(x[count + to]) * read;
        expected.Add(value, narrowing() * (std::abs(value) + 2 * std::abs(read)));
      }
    }

    const ScriptedProblem problem(
        absl::StrCat(count, " streams"), [&](Workbench& bench) -> absl::StatusOr<Values> {
          ReadStreamsOp op{
              .count = count, .norm_epsilon = 0.5F, .epsilon = kEpsilon, .column_rounds = 3};
          ASSIGN_OR_RETURN(op.streams, bench.Put(streams, kTokens, Layout::kPadded));
          ASSIGN_OR_RETURN(op.logits, PutFloats(bench, logits, kTokens));
          ASSIGN_OR_RETURN(op.scales, PutFloats(bench, scales, 1));
          ASSIGN_OR_RETURN(op.bias, PutFloats(bench, bias, 1));
          ASSIGN_OR_RETURN(op.write_gates, bench.NewTensor(kTokens, WriteGates(count), DType::kF32,
                                                           Layout::kPadded));
          ASSIGN_OR_RETURN(op.output, Output(bench, kTokens, kSize));
          bench.backend().ReadStreams(op);
          bench.backend().WriteStreams({op.streams, count, op.write_gates, op.output});
          return bench.Read(op.streams);
        });
    CheckEverywhere(problem, expected, 1e-5);
  }
}

}  // namespace
}  // namespace chorus::check
