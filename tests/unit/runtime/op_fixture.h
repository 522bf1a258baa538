// Runs a test of an operation on the CPU and on CUDA, in each dtype, and judges its results.
#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/check/problem.h"
#include "runtime/cpu/cpu_backend.h"
#include "runtime/cuda/cuda_backend.h"
#include "tests/support/matchers.h"

namespace chorus::check {

inline constexpr Layout kLayouts[] = {Layout::kDense, Layout::kPadded, Layout::kUnaligned};

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// What a scalar twin computes.
struct Expected {
  // `rounding` is how far the back end's narrow formats may move this value.
  void Add(double value, double rounding = 0) {
    values.push_back(value);
    roundings.push_back(rounding);
  }

  std::vector<double> values;
  std::vector<double> roundings;
};

// What rounding to `dtype` adds to a tolerance that already allows for fp32.
constexpr double NarrowingError(DType dtype) {
  return dtype == DType::kF32 ? 0 : RoundingError(dtype);
}

// Each value may be off by tolerance * (1 + its size), and by its rounding.
void ExpectNear(const Values& actual, const Expected& expected, double tolerance);

// Fails the test, and has no values, if the back end reports an error.
Values Solve(const Problem& problem, Backend& backend);

// "auto" takes AMX, where there is one.
std::vector<std::string> InstructionSetsAndAuto();

struct Target {
  bool cuda;
  DType dtype;                 // of weights and caches, and on CUDA of activations
  bool bf16_products = false;  // on the CPU
};

std::ostream& operator<<(std::ostream& stream, const Target& target);

// The kernels to use, where a back end has a choice.
struct Kernels {
  bool deterministic = false;
  bool portable = false;
  bool plain_attention = false;
  bool graphs = true;
};

// Skips on CUDA if there is no GPU.
class OpTest : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  bool on_cuda() const { return GetParam().cuda; }
  int multiprocessors() const { return gpu_.multiprocessors; }
  Formats formats() const { return {GetParam().dtype, on_cuda() ? GetParam().dtype : DType::kF32}; }

  // A size for a test with RealSize in its name: `real` on a GPU of 24 GB or more, and anywhere
  // with CHORUS_TEST_REAL_SIZES set. Elsewhere the same test runs at the `small` size.
  template <typename T>
  T RealOr(T real, T small) const {
    return HasRealSizes() ? real : small;
  }

  void Use(Kernels kernels);
  // Gives such ops to a candidate, until the next Use.
  void Choose(const cuda::OpShape& shape, cuda::Kernel kernel);
  // Until the next Use, a kernel also gets the ops that are too small for it to pay.
  void Insist() { choices_->insists = true; }
  int UsesOf(cuda::Kernel kernel) { return uses_[kernel]; }
  // In place of SetUp: it also skips the test where such kernels cannot run.
  void SetUpFor(cuda::KernelSource source);
  // The GPU, or the CPU at its best.
  Backend& backend();
  // Visits the GPU, or each instruction set of the CPU with each number of threads.
  void ForEachBackend(absl::FunctionRef<void(Backend&)> visit,
                      std::initializer_list<int> thread_counts = {2});
  // All back ends must come near `expected`, and the instruction sets with FMA be equal to the bit.
  void CheckEverywhere(const Problem& problem, const Expected& expected, double tolerance);

 private:
  bool HasRealSizes() const;
  std::unique_ptr<Backend> NewCpu(int threads, const std::string& instruction_set) const;

  cuda::Gpu gpu_;
  Kernels kernels_;
  std::shared_ptr<cuda::KernelChoices> choices_ = std::make_shared<cuda::KernelChoices>();
  std::map<cuda::Kernel, int> uses_;
  std::unique_ptr<Backend> backend_;
};

// The names of the tests start with Cpu/ or Cuda/. The arguments after `suite` are dtypes.
#define INSTANTIATE_OP_TEST(suite, ...)                               \
  INSTANTIATE_TEST_SUITE_P(Cpu, suite, Targets(false, {__VA_ARGS__}), \
                           ::testing::PrintToStringParamName());      \
  INSTANTIATE_TEST_SUITE_P(Cuda, suite, Targets(true, {__VA_ARGS__}), \
                           ::testing::PrintToStringParamName())
#define INSTANTIATE_OP_TEST_IN_ALL_DTYPES(suite) \
  INSTANTIATE_OP_TEST(suite, DType::kBF16, DType::kF16, DType::kF32)

inline auto Targets(bool cuda, std::initializer_list<DType> dtypes) {
  std::vector<Target> targets;
  for (const DType dtype : dtypes) targets.push_back({cuda, dtype});
  return ::testing::ValuesIn(targets);
}

}  // namespace chorus::check
