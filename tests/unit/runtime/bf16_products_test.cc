#include <bit>
#include <cmath>
#include <fstream>
#include <iterator>
#include <set>

#include "runtime/check/grouped_problems.h"
#include "runtime/check/linear_problem.h"
#include "runtime/cpu/amx.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/linear.h"
#include "runtime/cpu/memory.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {
namespace {

constexpr Formats kUnroundedInputs = {DType::kBF16, DType::kF32};

float Flushed(float value) { return std::isnormal(value) ? value : std::copysign(0.0F, value); }

float ToEightDigits(float value) {
  if (value == 0) return value;
  const int last_digit = std::max(std::ilogb(value), -126) - 7;
  return std::ldexp(std::nearbyint(std::ldexp(value, -last_digit)), last_digit);
}

// In runs of 16, as Intel's manual defines TDPBF16PS, and in the order of its VDPBF16PS.
float SumOfPairs(const float* inputs, const float* weights, int64_t count) {
  float total = 0;
  for (int64_t group = 0; group < count; group += 32) {
    float runs[2] = {};
    for (int64_t step = 0; step < 32; ++step) {
      const int64_t i = group + (step ^ 1);
      const float input = i < count ? Flushed(ToEightDigits(inputs[i])) : 0;
      float& sum = runs[step / 16];
      sum = Flushed(std::fma(input, i < count ? Flushed(weights[i]) : 0, sum));
    }
    total = Flushed(total + Flushed(runs[0] + runs[1]));
  }
  return total;
}

void ExpectOnEveryBackend(const Problem& problem, const Values& expected) {
  for (const std::string& instruction_set : InstructionSetsAndAuto()) {
    for (const int threads : {1, 3}) {
      const auto cpu =
          MakeCpuBackend(
              {.threads = threads, .instruction_set = instruction_set, .bf16_products = true})
              .value();
      const bool flushes_alike = cpu->Describe().starts_with("cpu (avx");
      EXPECT_OK(Compare(Solve(problem, *cpu), expected, flushes_alike ? 0 : 1e-6))
          << problem.Describe() << " on " << cpu->Describe();
    }
  }
}

Values TwinOf(const LinearProblem& problem) {
  const int64_t inputs = problem.shape.inputs;
  Values expected;
  for (int64_t token = 0; token < problem.shape.tokens; ++token) {
    for (int64_t row = 0; row < problem.shape.outputs; ++row) {
      expected.push_back(
          SumOfPairs(&problem.input[token * inputs], &problem.weights[row * inputs], inputs));
    }
  }
  return expected;
}

void ExpectTwin(const LinearProblem& problem) { ExpectOnEveryBackend(problem, TwinOf(problem)); }

TEST(Bf16Products, HaveTheInstructionsBitsOnAwkwardShapes) {
  for (const int tokens : {1, 2, 3, 5, 6, 7, 13, 16, 17, 32, 45, 150, 301}) {
    for (const auto [outputs, inputs] : {std::pair{1, 1}, {17, 33}, {161, 70}, {40, 3101}}) {
      LinearProblem problem({tokens, inputs, outputs}, kUnroundedInputs);
      problem.layout = kLayouts[tokens % std::size(kLayouts)];
      ExpectTwin(problem);
    }
  }
}

// It takes no AMX instruction, so any processor with AVX-512 can check it.
TEST(Bf16Products, HaveTheSameBitsForOneTokenInAmxsLayout) {
  if (!cpu::UseInstructionSet("avx512").ok()) GTEST_SKIP() << "needs AVX-512";
  for (const auto [outputs, inputs] : {std::pair{1, 1}, {17, 33}, {161, 70}, {600, 3101}}) {
    for (const auto [threads, scale] : {std::pair{1, 1.0F}, {3, 1.0F}, {2, 0x1p-62F}}) {
      LinearProblem problem({1, inputs, outputs}, kUnroundedInputs);
      for (float& value : problem.input) value *= scale;
      for (float& value : problem.weights) value *= scale;
      std::vector<cpu::BF16> rows;
      for (const float value : problem.weights) rows.push_back(hwy::BF16FromF32(value));
      const auto view = [](auto& values, DType dtype, int64_t columns) {
        return Tensor{reinterpret_cast<std::byte*>(values.data()), dtype,
                      std::ssize(values) / columns, columns};
      };

      cpu::ThreadPool pool(threads);
      Matrix matrix{{outputs, inputs, DType::kBF16}};
      matrix.memory = cpu::MapPages(cpu::PackedBytes(matrix)).value();
      cpu::PackRows(view(rows, DType::kBF16, inputs), 0, matrix, cpu::Bf16Products::kByAmx, pool);
      auto scratch = cpu::LinearScratch::For({.tokens = 1, .linear_inputs = inputs}, threads);
      scratch->bf16_products = cpu::Bf16Products::kByAmx;
      Values actual(outputs);
      cpu::Linear({.input = view(problem.input, DType::kF32, inputs),
                   .weight = &matrix,
                   .output = view(actual, DType::kF32, outputs)},
                  *scratch, pool);
      EXPECT_OK(Compare(actual, TwinOf(problem), 0)) << problem.Describe();
    }
  }
}

TEST(Bf16Products, RoundTiesToEvenAndFlushSubnormals) {
  for (const auto [input_scale, weight_scale] :
       {std::pair{1.0F, 1.0F}, {0x1p-62F, 0x1p-62F}, {0x1p-126F, 0x1p60F}}) {
    LinearProblem problem({9, 50, 40}, kUnroundedInputs);
    for (float& value : problem.input) {
      const uint32_t tie = (std::bit_cast<uint32_t>(value) & 0xFFFF0000) | 0x8000;
      value = std::bit_cast<float>(tie) * input_scale;
    }
    for (float& value : problem.weights) value *= weight_scale;
    ExpectTwin(problem);
  }
}

TEST(Bf16Products, UseTheInstructionsThatLinuxReports) {
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> flags{std::istream_iterator<std::string>(file), {}};
  const std::string unit = flags.contains("amx_bf16") && cpu::EnableAmx() ? "by AMX"
                           : flags.contains("avx512_bf16")                ? "by AVX512-BF16"
                                                                          : "by FMA";
  const std::string description = MakeCpuBackend({.bf16_products = true}).value()->Describe();
  EXPECT_NE(description.find(unit), std::string::npos) << description;
}

TEST(Bf16Products, KeepANanToItsToken) {
  LinearProblem problem({2, 5, 3}, kUnroundedInputs);
  problem.input[4] = std::bit_cast<float>(0x7FFFFFFF);
  for (const std::string& instruction_set : InstructionSetsAndAuto()) {
    const auto cpu = MakeCpuBackend({.instruction_set = instruction_set, .bf16_products = true});
    const Values outputs = Solve(problem, **cpu);
    ASSERT_EQ(outputs.size(), 6);
    for (size_t i = 0; i < outputs.size(); ++i) EXPECT_EQ(std::isnan(outputs[i]), i < 3);
  }
}

TEST(Bf16Products, HaveTheSameBitsForEachHead) {
  for (const int tokens : {2, 20}) {
    const HeadLinearShape shape{
        .tokens = tokens, .heads = 3, .inputs = 21, .outputs = 40, .input_step = 24};
    const HeadLinearProblem problem(shape, kUnroundedInputs);
    Values expected;
    for (int64_t at = 0; at < tokens * shape.heads; ++at) {
      for (int64_t row = 0; row < shape.outputs; ++row) {
        const int64_t weights = (at % shape.heads * shape.outputs + row) * shape.inputs;
        expected.push_back(SumOfPairs(&problem.input[at * shape.input_step],
                                      &problem.weights[weights], shape.inputs));
      }
    }
    ExpectOnEveryBackend(problem, expected);
  }
}

}  // namespace
}  // namespace chorus::check
