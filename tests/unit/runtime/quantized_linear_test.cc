#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/cpu/instruction_set.h"
#include "runtime/quantized_rows.h"
#include "tests/unit/runtime/op_fixture.h"
#include "tests/unit/runtime/small_float_twins.h"

namespace chorus::check {
namespace {

// A group size of -1 stands for no groups, and one of 0 for a map.
struct Scheme {
  CodeType code;
  int group_size = -1;
  ScaleType scale = ScaleType::kF32;
  bool has_zeros = false;
};

constexpr Scheme kSchemes[] = {{CodeType::kInt8},
                               {CodeType::kInt8, 64, ScaleType::kF16, true},
                               {CodeType::kInt4},
                               {CodeType::kInt4, 32, ScaleType::kInt8, true},
                               {CodeType::kInt4, 128, ScaleType::kBF16},
                               {CodeType::kInt4, 48, ScaleType::kF32, true},
                               {CodeType::kInt4, 0, ScaleType::kF16, true},
                               {CodeType::kFp8},
                               {CodeType::kFp8, 128},
                               {CodeType::kFp8, 0, ScaleType::kE8M0},
                               {CodeType::kFp4, 32, ScaleType::kE8M0},
                               {CodeType::kFp4, 16, ScaleType::kE4M3}};

// Random codes and scales, and beside them the numbers that they stand for.
struct RandomMatrix {
  RandomMatrix(const Scheme& scheme, MatrixShape sizes, std::mt19937& random) : shape(sizes) {
    const int size = std::max(scheme.group_size, 0);
    groups = scheme.group_size < 0 ? 0 : size == 0 ? 5 : CeilDiv(shape.columns, size);
    shape.format = {
        scheme.code, scheme.scale, scheme.has_zeros, false, static_cast<int32_t>(groups), size};
    bytes.resize(QuantizedPlanes(shape).bytes);
    for (int64_t part = 0; part < shape.parts; ++part) {
      const QuantizedRows rows = Part(part);
      for (int64_t column = 0; column < rows.map_pitch(); ++column)
        rows.group_map[column] = random() % groups;
      for (int64_t row = 0; row < shape.rows; ++row) AddRow(rows.Rows({row, row + 1}), random);
    }
  }

  QuantizedRows Part(int64_t part) { return QuantizedPlanes(shape).In(bytes.data()).Part(part); }

  float NewScale(std::byte* to, std::mt19937& random) const {
    const ScaleType type = shape.format.scale;
    if (SizeOf(type) > 1) {
      const DType dtype = type == ScaleType::kF32   ? DType::kF32
                          : type == ScaleType::kF16 ? DType::kF16
                                                    : DType::kBF16;
      const float value = RandomValues(1, dtype, random)[0];
      ConvertValues(&value, DType::kF32, to, dtype, 1);
      return value;
    }
    const int byte =
        static_cast<int>(type == ScaleType::kE8M0 ? 124 + random() % 6 : random() % 80);
    *to = static_cast<std::byte>(byte);
    if (type == ScaleType::kE8M0) return std::ldexp(1.0F, byte - 127);
    return type == ScaleType::kE4M3 ? MinifloatValue(byte, 4, 3) : static_cast<float>(byte);
  }

  void AddRow(const QuantizedRows& row, std::mt19937& random) {
    const CodeType code = shape.format.code;
    const unsigned codes = 1U << BitsOf(code);
    row.row_scales[0] = RandomValues(1, DType::kF32, random, 0.1F / static_cast<float>(codes))[0];
    row_scales.push_back(row.row_scales[0]);
    Values scales;
    for (int64_t group = 0; group < groups; ++group) {
      scales.push_back(NewScale(row.group_scales + group * SizeOf(shape.format.scale), random));
      if (shape.format.has_zeros) row.zeros[group] = random() % codes;
    }
    for (int64_t column = 0; column < shape.columns; ++column) {
      unsigned stored = random() % codes;
      if (code == CodeType::kFp8 && stored % 128 == 127) stored = 0;  // a NaN
      row.SetCode(0, column, stored);
      const int64_t group = groups > 0 ? row.GroupOf(column) : 0;
      const int zero = shape.format.has_zeros ? row.zeros[group] : static_cast<int>(codes / 2);
      levels.push_back(code == CodeType::kFp8 ? MinifloatValue(stored, 4, 3)
                       : code == CodeType::kFp4
                           ? MinifloatValue(stored, 2, 1)
                           : static_cast<float>(static_cast<int>(stored) - zero));
      group_scales.push_back(groups > 0 ? scales[group] : 1);
      widened.push_back(
          RoundedTo(shape.dtype, levels.back() * (group_scales.back() * row_scales.back())));
    }
  }

  // In pieces, as weights are loaded.
  Matrix Put(Backend& backend) {
    Matrix matrix = backend.AllocateMatrix(shape).value();
    for (int64_t part = 0; part < shape.parts; ++part) {
      for (const Range piece : {Range{0, shape.rows / 3}, Range{shape.rows / 3, shape.rows}})
        backend.WriteQuantizedRows(Part(part).Rows(piece), part * shape.rows + piece.begin, matrix);
    }
    return matrix;
  }

  Matrix PutWidened(Workbench& bench) const {
    MatrixShape plain = shape;
    plain.format = {};
    return bench.PutMatrix(widened, plain).value();
  }

  MatrixShape shape;
  int64_t groups;
  std::vector<std::byte> bytes;
  Values row_scales;
  Values levels;  // these three have a number for each weight
  Values group_scales;
  Values widened;
};

template <typename T>
std::span<T> PutArray(Workbench& bench, const std::vector<T>& items) {
  const std::span<T> array = bench.NewArray<T>(std::ssize(items)).value();
  bench.backend().Upload(std::as_bytes(std::span(items)), std::as_writable_bytes(array).data());
  return array;
}

// A matrix of several parts holds experts: the first has one token, and the last all the others.
Values Multiply(Workbench& bench, const Matrix& weight, const Values& input, Layout layout) {
  Backend& backend = bench.backend();
  const int64_t tokens = std::ssize(input) / weight.columns;
  const Tensor inputs = bench.Put(input, tokens, layout).value();
  const Tensor output =
      bench.NewTensor(tokens, weight.outputs(), backend.activation_dtype(), layout).value();
  const Activation activation = weight.gated ? Activation::kSilu : Activation::kNone;
  if (weight.parts == 1) {
    backend.Linear(
        {.input = inputs, .weight = &weight, .activation = activation, .output = output});
  } else {
    std::vector<int32_t> offsets(weight.parts + 1, 1);
    offsets.front() = 0;
    offsets.back() = static_cast<int32_t>(tokens);
    std::vector<int32_t> order(tokens);
    std::iota(order.begin(), order.end(), 0);
    backend.ExpertLinear({.input = inputs,
                          .weight = &weight,
                          .sorted = {PutArray(bench, offsets), PutArray(bench, order)},
                          .activation = activation,
                          .output = output});
  }
  Values result = bench.Read(output).value();
  EXPECT_OK(bench.CheckGaps());
  return result;
}

void ReserveFor(Backend& backend, const MatrixShape& shape, int64_t tokens) {
  ASSERT_OK(backend.Reserve({.tokens = tokens,
                             .linear_inputs = shape.columns,
                             .linear_outputs = shape.rows,
                             .routes = tokens,
                             .expert_inputs = shape.columns,
                             .expert_outputs = shape.rows,
                             .quantized_values = shape.rows * shape.columns}));
}

std::string TraceOf(const MatrixShape& shape, int tokens) {
  const WeightFormat& format = shape.format;
  return absl::StrCat(NameOf(format.code), " in ", format.groups, " groups of ", format.group_size,
                      ": ", tokens, " x ", shape.columns, " -> ", shape.parts, " x ", shape.rows,
                      shape.gated ? ", gated" : "");
}

class QuantizedLinearTest : public OpTest {};
INSTANTIATE_OP_TEST_IN_ALL_DTYPES(QuantizedLinearTest);
INSTANTIATE_TEST_SUITE_P(CpuWithBf16Products, QuantizedLinearTest,
                         ::testing::Values(Target{false, DType::kBF16, true}),
                         ::testing::PrintToStringParamName());

TEST_P(QuantizedLinearTest, GivesTheBitsOfTheWidenedMatrix) {
  Use({.deterministic = true});
  std::mt19937 random(1);
  const int long_rows = on_cuda() ? 333 : 1601;
  const int many = on_cuda() ? 70 : 150;
  int turn = 0;
  for (const Scheme& scheme : kSchemes) {
    for (const auto [tokens, outputs, inputs] : {std::array{1, 1, 1},
                                                 {1, 150, 256},
                                                 {3, 40, long_rows},
                                                 {6, 17, 48},
                                                 {19, 33, long_rows},
                                                 {many, 72, 141}}) {
      const bool gated = random() % 2 == 0;
      RandomMatrix weights(scheme,
                           {(gated ? 2 : 1) * int64_t{outputs}, inputs, GetParam().dtype, gated,
                            random() % 3 == 0 ? 3 : 1},
                           random);
      SCOPED_TRACE(TraceOf(weights.shape, tokens));
      const Values input = RandomValues(int64_t{tokens} * inputs, formats().activations, random);
      const Layout layout = kLayouts[turn++ % 5 % std::size(kLayouts)];
      ForEachBackend([&](Backend& backend) {
        ReserveFor(backend, weights.shape, tokens);
        Workbench bench(backend);
        EXPECT_OK(Compare(Multiply(bench, weights.Put(backend), input, layout),
                          Multiply(bench, weights.PutWidened(bench), input, layout), 0));
      });
    }
  }
}

// Unless it is deterministic, a GPU sums in another order. That may tip the rounding of a result.
TEST_P(QuantizedLinearTest, InAnyOrderOfSumsComesNearTheWidenedMatrix) {
  if (!on_cuda() || GetParam().dtype == DType::kF32) return;
  Use({.portable = true});
  std::mt19937 random(1);
  for (const Scheme& scheme : kSchemes) {
    for (const auto [tokens, outputs, inputs, parts] :
         {std::array{1, 17, 1280, 1}, {19, 33, 384, 3}, {70, 72, 128, 3}}) {
      const bool gated = random() % 2 == 0;
      RandomMatrix weights(
          scheme, {(gated ? 2 : 1) * int64_t{outputs}, inputs, GetParam().dtype, gated, parts},
          random);
      SCOPED_TRACE(TraceOf(weights.shape, tokens));
      const Values input = RandomValues(int64_t{tokens} * inputs, formats().activations, random);
      ReserveFor(backend(), weights.shape, tokens);
      Workbench bench(backend());
      EXPECT_OK(Compare(Multiply(bench, weights.Put(backend()), input, Layout::kPadded),
                        Multiply(bench, weights.PutWidened(bench), input, Layout::kPadded),
                        2 * RoundingError(GetParam().dtype)));
    }
  }
}

TEST_P(QuantizedLinearTest, EmbedsTheWidenedRows) {
  std::mt19937 random(2);
  for (const Scheme& scheme : kSchemes) {
    RandomMatrix table(scheme, {40, 141, GetParam().dtype}, random);
    SCOPED_TRACE(TraceOf(table.shape, 3));
    Workbench bench(backend());
    const Matrix matrix = table.Put(backend());
    const Tensor output = bench.NewTensor(3, 141, formats().activations).value();
    Batch batch;
    batch.tokens = PutArray(bench, std::vector<PlannedToken>{{.id = 49}, {.id = 9}, {.id = 27}});
    backend().Embed(batch, {.table = &matrix, .first_row = 10, .output = output});
    Values expected;
    AppendRow(table.widened, 39, 141, expected);
    expected.resize(2 * expected.size());  // another rank has that token
    AppendRow(table.widened, 17, 141, expected);
    EXPECT_EQ(bench.Read(output).value(), expected);
  }
}

// The arithmetic that cpu/integer_tiles-inl.h describes.
float IntegerTwin(const RandomMatrix& weights, int64_t row, std::span<const float> input) {
  const WeightFormat& format = weights.shape.format;
  const bool plain_bytes = format.code == CodeType::kInt8 && format.groups == 0;
  const size_t run = plain_bytes ? 64 : format.group_size % 32 == 0 ? 32 : 16;
  const size_t start = row * input.size();
  float total = 0;
  for (size_t first = 0; first < input.size(); first += run) {
    const size_t end = std::min(first + run, input.size());
    float largest = 0;
    for (size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(input[i]));
    float sum = 0;  // exact
    for (size_t i = first; i < end; ++i)
      sum += std::nearbyint(input[i] * (127 / largest)) * weights.levels[start + i];
    total = std::fma(sum, largest * (1.0F / 127) * weights.group_scales[start + first], total);
  }
  return total * weights.row_scales[row];
}

// Every instruction set with and without VNNI, and whatever else "auto" takes.
void ForEachIntegerKernel(absl::FunctionRef<void(Backend&)> visit) {
  int threads = 1;
  for (const std::string& set : InstructionSetsAndAuto()) {
    for (const bool vnni : {false, true}) {
      threads = threads % 3 + 1;
      const auto cpu =
          MakeCpuBackend({.threads = threads, .instruction_set = set, .vnni = vnni}).value();
      SCOPED_TRACE(absl::StrCat(cpu->Describe(), vnni ? ", VNNI" : ""));
      visit(*cpu);
    }
  }
}

TEST(CpuIntegerProducts, GiveTheBitsOfTheirScalarTwinOnEveryInstructionSet) {
  std::mt19937 random(3);
  for (const Scheme& scheme : kSchemes) {
    if (scheme.code == CodeType::kFp8 || scheme.group_size == 0) continue;
    for (const auto [tokens, outputs, inputs] : {std::array{1, 1, 1},
                                                 {1, 150, 256},
                                                 {2, 33, 70},
                                                 {5, 40, 2100},
                                                 {7, 17, 48},
                                                 {8, 32, 32},
                                                 {9, 8, 16},
                                                 {10, 8, 17},
                                                 {11, 64, 96},
                                                 {12, 5, 200},
                                                 {27, 70, 4200},
                                                 {150, 40, 141}}) {
      RandomMatrix weights(
          scheme, {outputs, inputs, DType::kBF16, false, random() % 3 == 0 ? 3 : 1}, random);
      weights.shape.format.quantized_inputs = true;
      SCOPED_TRACE(TraceOf(weights.shape, tokens));
      const Values input = RandomValues(int64_t{tokens} * inputs, DType::kF32, random);
      Values expected;
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t part = token == 0 ? 0 : weights.shape.parts - 1;
        for (int64_t row = part * outputs; row < (part + 1) * outputs; ++row)
          expected.push_back(
              IntegerTwin(weights, row, std::span(input).subspan(token * inputs, inputs)));
      }
      ForEachIntegerKernel([&](Backend& backend) {
        ReserveFor(backend, weights.shape, tokens);
        Workbench bench(backend);
        const Values actual = Multiply(bench, weights.Put(backend), input, Layout::kUnaligned);
        // SSE2 has no fused multiply-add, and so rounds differently.
        if (backend.Describe().find("sse2") != std::string::npos) {
          EXPECT_OK(Compare(actual, expected, 1e-4));
        } else {
          EXPECT_EQ(actual, expected);
        }
      });
    }
  }
}

// Sums of 16 bits would saturate here, if any could.
TEST(CpuIntegerProducts, AreExactForTheLargestCodes) {
  std::mt19937 random(4);
  for (const auto [code, stored, level] : {std::tuple{CodeType::kInt8, 0, -128},
                                           {CodeType::kInt8, 255, 127},
                                           {CodeType::kInt4, 15, 7},
                                           {CodeType::kFp4, 7, 6}}) {
    RandomMatrix weights({code}, {1, 64, DType::kBF16}, random);
    weights.shape.format.quantized_inputs = true;
    weights.Part(0).row_scales[0] = 1;
    for (int column = 0; column < 64; ++column) weights.Part(0).SetCode(0, column, stored);
    // Many tokens have a kernel of their own.
    for (const int tokens : {2, 40}) {
      Values input;
      Values sums;
      for (int token = 0; token < tokens; ++token) {
        const int value = token % 2 == 0 ? 127 : -127;
        input.resize(input.size() + 64, static_cast<float>(value));
        sums.push_back(static_cast<float>(64 * value * level));
      }
      ForEachIntegerKernel([&](Backend& backend) {
        ReserveFor(backend, weights.shape, tokens);
        Workbench bench(backend);
        EXPECT_EQ(Multiply(bench, weights.Put(backend), input, Layout::kDense), sums);
      });
    }
  }
}

TEST(CpuIntegerProducts, SpoilOnlyTheTokenWhoseInputIsNotFinite) {
  std::mt19937 random(5);
  RandomMatrix weights({CodeType::kInt8}, {1, 40, DType::kBF16}, random);
  weights.shape.format.quantized_inputs = true;
  Values input(int64_t{3} * 40, 0);
  input[3] = NAN;
  input[40 + 37] = -INFINITY;
  ForEachIntegerKernel([&](Backend& backend) {
    ReserveFor(backend, weights.shape, 3);
    Workbench bench(backend);
    const Values result = Multiply(bench, weights.Put(backend), input, Layout::kDense);
    EXPECT_FALSE(std::isfinite(result[0]));
    EXPECT_FALSE(std::isfinite(result[1]));
    EXPECT_EQ(result[2], 0);
  });
}

}  // namespace
}  // namespace chorus::check
