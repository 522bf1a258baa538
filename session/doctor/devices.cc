#include "session/doctor/devices.h"

#include "runtime/cpu/cpu_backend.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cuda/cuda_backend.h"
#include "session/self_check/checks.h"

namespace chorus::doctor {
namespace {

constexpr DType kDTypes[] = {DType::kBF16, DType::kF16, DType::kF32};

absl::Status SolveOnCpu(std::span<Check> checks, const CpuOptions& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeCpuBackend(options));
  return SolveOnReference(checks, *cpu);
}

// Reports a line for each failed check, or one line if all pass.
void RunChecks(std::span<const Check> checks, absl::StatusOr<std::unique_ptr<Backend>> backend,
               bool deterministic, const std::string& subject, Findings& findings) {
  if (!backend.ok()) return findings.Result(subject, backend.status());
  bool passed = true;
  for (const Check& check : checks) {
    const absl::Status status = RunCheck(check, **backend, deterministic);
    if (status.ok()) continue;
    passed = false;
    findings.Result(subject, status);
    // After a device error (not just wrong values), every further check would fail the same way.
    if (!absl::IsDataLoss(status)) break;
  }
  if (passed) findings.Result(subject, absl::OkStatus());
}

}  // namespace

void CheckGpu(const cuda::GpuShare& share, Findings& findings) {
  for (const DType dtype : kDTypes) {
    const std::string subject = absl::StrCat("GPU ", share.gpu.index, ", ", NameOf(dtype));
    std::vector<Check> checks = FullChecks(dtype, share.gpu.multiprocessors);
    if (const absl::Status solved = SolveOnCpu(checks, {}); !solved.ok()) {
      return findings.Result(subject, solved);
    }
    for (const bool deterministic : {false, true}) {
      RunChecks(checks,
                MakeCudaBackend({.share = share, .dtype = dtype, .deterministic = deterministic}),
                deterministic, subject + (deterministic ? ", deterministic" : ""), findings);
    }
  }
}

void CheckCpu(Findings& findings) {
  const std::vector<std::string> sets = cpu::InstructionSets();
  for (const DType dtype : kDTypes) {
    std::vector<Check> near = FullChecks(dtype, /*multiprocessors=*/1);
    std::vector<Check> exact = FullChecks(dtype, /*multiprocessors=*/1);
    for (Check& check : exact) check.tolerance = 0;
    absl::Status solved =
        SolveOnCpu(near, {.instruction_set = sets.back(), .plain_attention = true});
    solved.Update(SolveOnCpu(exact, {.instruction_set = sets.front()}));
    if (!solved.ok()) return findings.Result(absl::StrCat("CPU, ", NameOf(dtype)), solved);
    for (const std::string& set : sets) {
      // SSE2 has no fused multiply-add, and so rounds differently.
      const bool same_bits = set != sets.front() && set != "sse2";
      RunChecks(same_bits ? exact : near, MakeCpuBackend({.threads = 2, .instruction_set = set}),
                /*deterministic=*/true, absl::StrCat("CPU ", set, ", ", NameOf(dtype)), findings);
    }
  }
}

}  // namespace chorus::doctor
