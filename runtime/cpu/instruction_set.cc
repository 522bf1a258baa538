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

}  // namespace chorus::cpu
