#include "runtime/cpu/instruction_set.h"

#include "runtime/cpu/targets.h"
// After targets.h.
#include <hwy/targets.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "util/status.h"

namespace chorus::cpu {
namespace {

std::string TargetName(int64_t target) {
  if (target == HWY_AVX3) return "avx512";
  if (target == HWY_NEON_WITHOUT_AES) return "neon";
  return absl::AsciiStrToLower(hwy::TargetName(target));
}

}  // namespace

std::vector<std::string> InstructionSets() {
  hwy::DisableTargets(0);
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    names.push_back(TargetName(target));
  }
  return names;
}

absl::StatusOr<std::string> UseInstructionSet(std::string_view name) {
  hwy::DisableTargets(0);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (name != "auto" && name != TargetName(target)) continue;
    hwy::DisableTargets(target - 1);  // better targets have lower bits
    return TargetName(target);
  }
  return Invalid("--instruction-set ", name, ": this machine has ",
                 absl::StrJoin(InstructionSets(), ", "));
}

bool HasVnni([[maybe_unused]] std::string_view instruction_set) {
#ifdef __x86_64__
  if (instruction_set == "avx512") return __builtin_cpu_supports("avx512vnni") != 0;
  if (instruction_set == "avx2") return __builtin_cpu_supports("avxvnni") != 0;
#endif
  return false;
}

}  // namespace chorus::cpu
