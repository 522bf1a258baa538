// Ops at sizes whose operands are too large to keep on the host. The device makes them as random
// fields, and the references compute a sample of the results from the same fields.
#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/check/attention_problem.h"
#include "runtime/check/routing_problems.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr int64_t kPastInt32 = int64_t{3} << 30;

// The first, the last, and up to `more` others below `end`.
std::set<int64_t> SampleBelow(int64_t end, int more) {
  std::set<int64_t> sample = {0, end - 1};
  for (int i = 0; i < more; ++i) sample.insert(static_cast<int64_t>(MixKey(end, i) % end));
  return sample;
}

Values Rounded(Values values, DType dtype) {
  Values narrow(values.size());
  ConvertValues(values.data(), DType::kF32, narrow.data(), dtype, values.size());
  ConvertValues(narrow.data(), dtype, values.data(), DType::kF32, values.size());
  return values;
}

Values RowOf(const RandomField& field, int64_t row, int64_t columns, DType dtype) {
  Values values(columns);
  for (int64_t i = 0; i < columns; ++i) values[i] = field.At(row, i);
  return Rounded(std::move(values), dtype);
}

double InnerProduct(std::span<const float> left, const float* right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += double{left[i]} * right[i];
  return sum;
}

// The queries, keys and values of one sequence. Over a long context, random values would average
// out to less than any tolerance. So they are faint, except that each span of positions has a 1 in
// a dimension of its own. A span that is lost or counted twice then shows in that dimension.
class LongSequence {
 public:
  LongSequence(const AttentionShape& shape, int row)
      : shape_(shape),
        strong_{.key = MixKey(1, row), .spread = 1.7F},
        faint_{.key = MixKey(2, row), .spread = 1.0F / 64} {}

  // Fills `qkv` for the positions from `first` on.
  void Write(Backend& backend, int first, const Tensor& qkv, bool with_queries) const {
    const int64_t begin = with_queries ? 0 : KeyColumn(0);
    backend.FillRandom(strong_.From(first, begin), qkv.Columns({begin, qkv.columns}));
    for (int head = 0; head < shape_.kv_heads(); ++head) {
      const Tensor values = qkv.Columns(Range{0, shape_.value_dim} + ValueColumn(head));
      backend.FillRandom(faint_.From(first, ValueColumn(head)), values);
      for (int64_t at = first, end = 0; at < first + qkv.rows; at = end) {
        end = std::min(RoundUp(at + 1, kAttentionSpan), first + qkv.rows);
        backend.FillRandom({.spread = 0, .center = 1},
                           values.Rows(Range{at, end} + -first).Columns(Range{0, 1} + Mark(at)));
      }
    }
  }

  // One head's result at each of `positions`, one after the other. As in attention_test.cc, a back
  // end may round the weights and the result to its activations.
  Expected Attend(int head, const std::vector<int>& positions, Formats formats) const {
    const int kv_head = head / shape_.heads_per_kv;
    const int dim = shape_.value_dim;
    std::vector<Values> queries(positions.size());
    std::ranges::transform(positions, queries.begin(), [&](int at) {
      return RowOf(strong_.From(0, head * shape_.head_dim), at, shape_.head_dim,
                   formats.activations);
    });
    std::vector<double> totals(positions.size());
    std::vector<double> sums(positions.size() * dim);
    std::vector<double> sizes(sums.size());
    for (int at = 0; at <= std::ranges::max(positions); ++at) {
      Values key = RowOf(strong_.From(0, KeyColumn(kv_head)), at, shape_.head_dim, formats.weights);
      Values value = RowOf(faint_.From(0, ValueColumn(kv_head)), at, dim, formats.weights);
      value[Mark(at)] = 1;
      if (shape_.kind == CacheKind::kLatents) std::ranges::copy(value, key.begin());
      for (size_t query = 0; query < positions.size(); ++query) {
        if (at > positions[query]) continue;
        const double weight = std::exp(shape_.scale * InnerProduct(queries[query], key.data()));
        totals[query] += weight;
        for (int i = 0; i < dim; ++i) {
          sums[query * dim + i] += weight * value[i];
          sizes[query * dim + i] += weight * std::abs(value[i]);
        }
      }
    }
    Expected expected;
    for (size_t i = 0; i < sums.size(); ++i) {
      const double total = totals[i / dim];
      expected.Add(sums[i] / total, NarrowingError(formats.activations) *
                                        (sizes[i] + 2 * std::abs(sums[i])) / total);
    }
    return expected;
  }

 private:
  int64_t Mark(int64_t position) const { return position / kAttentionSpan % shape_.value_dim; }
  int KeyColumn(int kv_head) const { return (shape_.heads + kv_head) * shape_.head_dim; }
  int ValueColumn(int kv_head) const {
    if (shape_.kind == CacheKind::kLatents) return KeyColumn(kv_head);
    return KeyColumn(shape_.kv_heads()) + kv_head * shape_.value_dim;
  }

  AttentionShape shape_;
  RandomField strong_;
  RandomField faint_;
};

// The last `tokens` of `rows` sequences of `length`, in one step.
struct LongStep {
  int rows;
  int length;
  int tokens = 1;
  int64_t idle_cache_values = 0;  // the sequences' blocks lie scattered among so many others
};

class RealSizeTest : public OpTest {
 protected:
  int step_tokens() { return RealOr(8192, 70); }
  int context() { return RealOr(131072, 300); }

  AttentionShape Grouped(int heads, int kv_heads) {
    return {.heads = RealOr(heads, 2 * std::min(kv_heads, 2)),
            .heads_per_kv = RealOr(heads / kv_heads, 2),
            .head_dim = RealOr(128, 64),
            .scale = 0.09F};
  }

  void CheckAttention(const AttentionShape& shape, const LongStep& step) {
    Backend& device = backend();
    const int64_t most_tokens = std::max(step_tokens(), step.rows * step.tokens);
    ASSERT_OK(device.Reserve({.tokens = most_tokens,
                              .heads = shape.heads,
                              .kv_heads = shape.kv_heads(),
                              .head_dim = shape.head_dim}));
    const int64_t slot_values = shape.qkv_columns() - shape.heads * shape.head_dim;
    std::vector<int> lengths(step.rows, step.length);
    lengths.push_back(static_cast<int>(step.idle_cache_values / slot_values));
    Seating seating(lengths, 16);
    const OwnedTensor qkv = device.AllocateActivations(most_tokens, shape.qkv_columns()).value();
    const OwnedTensor output =
        device.AllocateActivations(most_tokens, shape.heads * shape.value_dim).value();
    KvCacheView cache = shape.Cache(formats().weights);
    const Buffer memory = device.Allocate(device.KvCacheBytes(cache, seating.slots())).value();
    cache.data = memory.data();
    Workbench bench(device);
    const SeatState seats = seating.NewState(bench).value();
    device.Zero(qkv.bytes());

    int64_t furthest_slot = 0;
    const auto run = [&](Range rows, Range positions, bool checked) {
      StepPlan plan;
      for (int row = rows.begin; row < rows.end; ++row) {
        const Tensor mine = qkv.Rows(Range{0, positions.size()} + std::ssize(plan.tokens));
        LongSequence(shape, row).Write(device, positions.begin, mine, checked);
        for (int at = positions.begin; at < positions.end; ++at) {
          seating.AddToken(row, at, 0, plan);
          furthest_slot = std::max<int64_t>(furthest_slot, plan.tokens.back().cache_slot);
        }
        RequestLogits({}, plan);
      }
      const int64_t count = std::ssize(plan.tokens);
      // With a window of one, a step that only fills the cache costs little.
      device.Attention(device.BeginStep(plan, seats), {.qkv = qkv.FirstRows(count),
                                                       .heads = shape.heads,
                                                       .heads_per_kv = shape.heads_per_kv,
                                                       .scale = shape.scale,
                                                       .window = checked ? 0 : 1,
                                                       .cache = cache,
                                                       .output = output.FirstRows(count)});
    };
    const int cached = step.length - step.tokens;
    for (int row = 0; row < step.rows; ++row) {
      for (int first = 0; first < cached; first += step_tokens()) {
        run({row, row + 1}, {first, std::min(first + step_tokens(), cached)}, /*checked=*/false);
      }
    }
    run({0, step.rows}, {cached, step.length}, /*checked=*/true);
    if (step.idle_cache_values >= kPastInt32) {
      EXPECT_GT(furthest_slot * slot_values, INT32_MAX);
    }

    // Each sequence is checked, as a planner may treat them differently.
    for (int row = 0; row < step.rows; ++row) {
      for (const int64_t head :
           step.rows > 2 ? std::set<int64_t>{row % shape.heads} : SampleBelow(shape.heads, 1)) {
        std::vector<int> positions;
        Values actual;
        for (const int64_t token : SampleBelow(step.tokens, 4)) {
          positions.push_back(cached + token);
          const Values all =
              bench.Read(output.Rows(Range{0, 1} + (row * step.tokens + token))).value();
          const auto mine = std::span(all).subspan(head * shape.value_dim, shape.value_dim);
          actual.insert(actual.end(), mine.begin(), mine.end());
        }
        SCOPED_TRACE(absl::StrCat("sequence ", row, ", head ", head));
        ExpectNear(actual, LongSequence(shape, row).Attend(head, positions, formats()), 2e-5);
      }
    }
  }

  static RandomField WeightsOf(const MatrixShape& shape) {
    return {.key = 3, .spread = 3 / std::sqrt(static_cast<float>(shape.columns))};
  }
  static RandomField Inputs() { return {.key = 4, .spread = 1.7F}; }

  Matrix NewMatrix(const MatrixShape& shape) {
    Matrix matrix = backend().AllocateMatrix(shape).value();
    for (int64_t first = 0; first < shape.parts * shape.rows; first += shape.rows) {
      backend().RandomizeMatrixRows(WeightsOf(shape).From(first), Range{0, shape.rows} + first,
                                    matrix);
    }
    return matrix;
  }

  OwnedTensor NewInputs(int64_t rows, int64_t columns) {
    OwnedTensor tensor = backend().AllocateActivations(rows, columns).value();
    backend().FillRandom(Inputs(), tensor);
    return tensor;
  }

  // Checks a sample of `row`, the product of one input and one part. A gate has SiLU, and as in
  // linear_test.cc both of its sums may be rounded first.
  void ExpectProduct(const Tensor& row, int64_t input, const MatrixShape& shape, int64_t part) {
    const Values all = Workbench(backend()).Read(row).value();
    const Values inputs = RowOf(Inputs(), input, shape.columns, formats().activations);
    const auto sum_of = [&](int64_t output) {
      return InnerProduct(
          inputs,
          RowOf(WeightsOf(shape), part * shape.rows + output, shape.columns, shape.dtype).data());
    };
    const double error = NarrowingError(row.dtype);
    Values actual;
    Expected expected;
    for (const int64_t output : SampleBelow(shape.outputs(), 100)) {
      actual.push_back(all[output]);
      const double sum = sum_of(output);
      const double up = shape.gated ? sum_of(shape.outputs() + output) : 1;
      const double value = shape.gated ? sum * Sigmoid(sum) * up : sum;
      const double moved = shape.gated ? error * (1.11 * std::abs(sum * up) + std::abs(value)) : 0;
      expected.Add(value, moved + error * (std::abs(value) + moved));
    }
    ExpectNear(actual, expected, 1e-4);
  }

  // On CUDA with cuBLASLt, then with our own product.
  void CheckLinear(int64_t tokens, const MatrixShape& shape, DType output_dtype) {
    for (const bool deterministic : {false, true}) {
      if (!deterministic && !on_cuda()) continue;
      Use({.deterministic = deterministic});
      ASSERT_OK(backend().Reserve({.tokens = tokens,
                                   .linear_inputs = shape.columns,
                                   .linear_outputs = shape.gated ? shape.rows : 0}));
      const Matrix weight = NewMatrix(shape);
      const OwnedTensor input = NewInputs(tokens, shape.columns);
      const OwnedTensor output =
          backend().AllocateTensor(tokens, shape.outputs(), output_dtype).value();
      backend().Zero(output.bytes());  // it may be the last round's memory
      backend().Linear({.input = input,
                        .weight = &weight,
                        .activation = shape.gated ? Activation::kSilu : Activation::kNone,
                        .output = output});
      for (const int64_t token : SampleBelow(tokens, 14)) {
        SCOPED_TRACE(absl::StrCat("token ", token, deterministic ? ", deterministic" : ""));
        ExpectProduct(output.Rows({token, token + 1}), token, shape, 0);
      }
    }
  }
};
INSTANTIATE_OP_TEST(RealSizeTest, DType::kBF16);

// Llama-70B at --tp 8.
TEST_P(RealSizeTest, DecodesTenSequencesOf128k) {
  CheckAttention(Grouped(8, 1), {.rows = RealOr(10, 3), .length = context()});
}

// Qwen3-4B.
TEST_P(RealSizeTest, AttendsToTheLastChunkOf128k) {
  CheckAttention(Grouped(32, 8), {.rows = 1, .length = context(), .tokens = step_tokens()});
}

// DeepSeek-V3.
TEST_P(RealSizeTest, DecodesLatentsOf128k) {
  AttentionShape shape = AbsorbedShape(RealOr(128, 2), 512, 64);
  shape.scale = 0.125F;
  CheckAttention(shape, {.rows = RealOr(2, 1), .length = RealOr(context(), 80)});
}

TEST_P(RealSizeTest, AttendsInACacheOfOver2To31Values) {
  // The CPU takes only the pages that are touched, so it always has room.
  const int64_t values = on_cuda() ? RealOr<int64_t>(kPastInt32, 1 << 20) : kPastInt32;
  for (const auto [plain, tokens] : {std::pair{false, 1}, {false, 20}, {true, 2}}) {
    Use({.plain_attention = plain});
    CheckAttention(
        {.heads = 2, .heads_per_kv = 1, .head_dim = 256, .scale = 0.06F},
        {.rows = 2, .length = RealOr(300, 70), .tokens = tokens, .idle_cache_values = values});
  }
}

// Llama-70B's first product of the MLP at --tp 2, and Qwen3-4B's second.
TEST_P(RealSizeTest, MultipliesAFullStep) {
  const DType dtype = formats().weights;
  CheckLinear(step_tokens(), {RealOr(28672, 48), RealOr(8192, 40), dtype, /*gated=*/true},
              formats().activations);
  CheckLinear(step_tokens(), {RealOr(2560, 24), RealOr(9728, 70), dtype}, formats().activations);
}

TEST_P(RealSizeTest, GivesLogitsForAVocabularyOf262144) {
  CheckLinear(RealOr(512, 5), {RealOr(262144, 300), RealOr(2560, 40), formats().weights},
              DType::kF32);
}

TEST_P(RealSizeTest, EmbedsFromATableOfOver2To31Values) {
  const MatrixShape shape{RealOr(262144, 300), RealOr(8448, 20), formats().weights};
  const int tokens = step_tokens();
  ASSERT_OK(backend().Reserve({.tokens = tokens}));
  const Matrix table = NewMatrix(shape);
  Workbench bench(backend());
  Seating seating(std::vector{tokens}, 16);
  StepPlan plan;
  for (int at = 0; at < tokens; ++at) {
    seating.AddToken(0, at, (shape.rows - 1) * at / (tokens - 1), plan);
  }
  const Tensor output = bench.NewTensor(tokens, shape.columns, formats().activations).value();
  backend().Embed(backend().BeginStep(plan, seating.NewState(bench).value()),
                  {.table = &table, .output = output});
  for (const int64_t token : SampleBelow(tokens, 30)) {
    const TokenId id = plan.tokens[token].id;
    EXPECT_OK(Compare(bench.Read(output.Rows({token, token + 1})).value(),
                      RowOf(WeightsOf(shape), id, shape.columns, shape.dtype), 0))
        << "id " << id;
  }
}

// Qwen3-30B-A3B's two products, and DeepSeek-V3's first with 80 experts: over 2^31 values.
TEST_P(RealSizeTest, RunsTheExpertsOfAFullStep) {
  const DType dtype = formats().weights;
  const int top_k = RealOr(8, 2);
  for (const MatrixShape& shape :
       {MatrixShape{RealOr(1536, 32), RealOr(2048, 24), dtype, /*gated=*/true, RealOr(128, 5)},
        MatrixShape{RealOr(2048, 24), RealOr(768, 16), dtype, /*gated=*/false, RealOr(128, 5)},
        MatrixShape{RealOr(4096, 16), RealOr(7168, 20), dtype, /*gated=*/true, RealOr(80, 3)}}) {
    const int count = step_tokens() * top_k;
    ASSERT_OK(backend().Reserve(
        {.tokens = step_tokens(), .routes = count, .expert_inputs = shape.columns}));
    std::vector<Route> routes(count);
    for (int i = 0; i < count; ++i) routes[i].expert = static_cast<int>(MixKey(5, i) % shape.parts);
    routes.back().expert = static_cast<int>(shape.parts) - 1;
    const int routes_per_input = shape.gated ? top_k : 1;
    const Matrix weight = NewMatrix(shape);
    const OwnedTensor input = NewInputs(count / routes_per_input, shape.columns);
    Workbench bench(backend());
    const Tensor output = bench.NewTensor(count, shape.outputs(), formats().activations).value();
    backend().ExpertLinear({.input = input,
                            .routes_per_input = routes_per_input,
                            .weight = &weight,
                            .sorted = PutSorted(bench, routes, {0, shape.parts}).value(),
                            .activation = shape.gated ? Activation::kSilu : Activation::kNone,
                            .output = output});
    for (const int64_t route : SampleBelow(count, 30)) {
      SCOPED_TRACE(absl::StrCat("route ", route, " of ", shape.columns, " inputs"));
      ExpectProduct(output.Rows({route, route + 1}), route / routes_per_input, shape,
                    routes[route].expert);
    }
  }
}

}  // namespace
}  // namespace chorus::check
