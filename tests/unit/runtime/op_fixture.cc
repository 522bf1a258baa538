#include "tests/unit/runtime/op_fixture.h"

#include <cmath>
#include <cstdlib>

#include "runtime/cpu/instruction_set.h"

namespace chorus::check {

void ExpectNear(const Values& actual, const Expected& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.values.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const double value = expected.values[i];
    ASSERT_NEAR(actual[i], value, tolerance * (1 + std::abs(value)) + expected.roundings[i])
        << "at " << i << " of " << actual.size();
  }
}

Values Solve(const Problem& problem, Backend& backend) {
  absl::StatusOr<Values> result = problem.Solve(backend);
  EXPECT_OK(result) << problem.Describe();
  return std::move(result).value_or(Values());
}

std::vector<std::string> InstructionSetsAndAuto() {
  std::vector<std::string> sets = cpu::InstructionSets();
  sets.emplace_back("auto");
  return sets;
}

std::ostream& operator<<(std::ostream& stream, const Target& target) {
  return stream << NameOf(target.dtype);
}

void OpTest::SetUp() {
  if (!on_cuda()) return;
  const absl::StatusOr<std::vector<cuda::Gpu>> gpus = cuda::FindGpus();
  if (!gpus.ok()) GTEST_SKIP() << "needs a GPU: " << gpus.status().message();
  gpu_ = gpus->front();
}

void OpTest::SetUpFor(cuda::KernelSource source) {
  OpTest::SetUp();
  if (IsSkipped()) return;
  const absl::Status status = cuda::CheckSource(source, gpu_);
  if (!status.ok()) GTEST_SKIP() << "needs other kernels: " << status.message();
}

bool OpTest::HasRealSizes() const {
  return gpu_.memory_bytes >= int64_t{20} << 30 || std::getenv("CHORUS_TEST_REAL_SIZES") != nullptr;
}

void OpTest::Use(Kernels kernels) {
  kernels_ = kernels;
  *choices_ = {};
  backend_.reset();
}

void OpTest::Choose(const cuda::OpShape& shape, cuda::Kernel kernel) {
  choices_->Set(shape, 1, kernel);
  Insist();
}

std::unique_ptr<Backend> OpTest::NewCpu(int threads, const std::string& instruction_set) const {
  return MakeCpuBackend({.threads = threads,
                         .instruction_set = instruction_set,
                         .plain_attention = kernels_.plain_attention,
                         .bf16_products = GetParam().bf16_products})
      .value();
}

Backend& OpTest::backend() {
  if (backend_ != nullptr) return *backend_;
  choices_->trusts_blas = std::getenv("CHORUS_TEST_NO_CUBLASLT") == nullptr;
  backend_ =
      on_cuda()
          ? MakeCudaBackend({.share = {gpu_},
                             .dtype = GetParam().dtype,
                             .deterministic = kernels_.deterministic,
                             .portable = kernels_.portable,
                             .plain_attention = kernels_.plain_attention,
                             .graphs = kernels_.graphs,
                             .choices = choices_,
                             .on_candidate = [this](cuda::Kernel kernel) { ++uses_[kernel]; }})
                .value()
          : NewCpu(2, "auto");
  return *backend_;
}

void OpTest::ForEachBackend(absl::FunctionRef<void(Backend&)> visit,
                            std::initializer_list<int> thread_counts) {
  if (on_cuda()) return visit(backend());
  backend_.reset();  // the instruction set is the whole process's
  for (const std::string& instruction_set :
       GetParam().bf16_products ? InstructionSetsAndAuto() : cpu::InstructionSets()) {
    for (const int threads : thread_counts) {
      const auto cpu = NewCpu(threads, instruction_set);
      SCOPED_TRACE(cpu->Describe());
      visit(*cpu);
    }
  }
}

void OpTest::CheckEverywhere(const Problem& problem, const Expected& expected, double tolerance) {
  constexpr const char* kLayoutNames[] = {"dense", "padded", "unaligned"};
  SCOPED_TRACE(absl::StrCat(
      problem.Describe(), ", ", kLayoutNames[static_cast<int>(problem.layout)],
      kernels_.deterministic ? ", deterministic" : "", kernels_.plain_attention ? ", plain" : ""));
  Values first;
  ForEachBackend(
      [&](Backend& backend) {
        const Values actual = Solve(problem, backend);
        ExpectNear(actual, expected, tolerance);
        if (first.empty()) first = actual;
        // SSE2 has no fused multiply-add, and so rounds differently.
        if (backend.Describe().find("sse2") != std::string::npos) return;
        EXPECT_OK(Compare(actual, first, 0));
      },
      {1, 3});
}

}  // namespace chorus::check
