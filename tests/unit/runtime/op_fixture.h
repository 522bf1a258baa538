// A back end for each instruction set and dtype, and random operands for its operations.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "runtime/cpu/cpu_backend.h"
#include "runtime/cpu/instruction_set.h"
#include "tests/support/matchers.h"

namespace chorus {

using Values = std::vector<float>;

inline Values RandomValues(size_t count, std::mt19937& random, float deviation = 1) {
  std::normal_distribution<float> normal(0, deviation);
  Values values(count);
  for (float& value : values) value = normal(random);
  return values;
}

inline Values RoundedTo(DType dtype, Values values) {
  Values narrow(values.size());
  ConvertValues(values.data(), DType::kF32, narrow.data(), dtype, values.size());
  ConvertValues(narrow.data(), dtype, values.data(), DType::kF32, values.size());
  return values;
}

inline Tensor View(Values& values, int64_t rows) {
  return {reinterpret_cast<std::byte*>(values.data()), DType::kF32, rows,
          std::ssize(values) / rows};
}

inline std::unique_ptr<Backend> MakeBackend(const CpuOptions& options, int64_t vocab_size = 1) {
  std::unique_ptr<Backend> backend = *MakeCpuBackend(options);
  EXPECT_OK(backend->Reserve(
      {.tokens = 700, .linear_inputs = 2000, .head_dim = 256, .vocab_size = vocab_size}));
  return backend;
}

// SSE2 has no fused multiply-add, and so rounds differently.
inline bool HasFma(const std::string& instruction_set) { return instruction_set != "sse2"; }

inline void ExpectNear(const Values& actual, const std::vector<double>& expected,
                       double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "at " << i;
  }
}

// Runs `compute` on every instruction set with 1 and 3 threads. All results must be near
// `expected`, and those with FMA equal to the bit.
template <typename Compute>
void CheckEverywhere(const std::vector<double>& expected, double tolerance, Compute compute) {
  Values first;
  for (const std::string& instruction_set : cpu::InstructionSets()) {
    for (const int threads : {1, 3}) {
      SCOPED_TRACE(instruction_set + " with threads: " + std::to_string(threads));
      const Values actual =
          compute(*MakeBackend({.threads = threads, .instruction_set = instruction_set}));
      ExpectNear(actual, expected, tolerance);
      if (first.empty()) first = actual;
      ASSERT_TRUE(!HasFma(instruction_set) || actual == first);
    }
  }
}

inline auto AllDTypes() { return ::testing::Values(DType::kBF16, DType::kF16, DType::kF32); }

inline std::string DTypeName(const ::testing::TestParamInfo<DType>& info) {
  return std::string(NameOf(info.param));
}

}  // namespace chorus
