// Chooses among the SIMD instruction sets that the kernels were compiled for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace chorus::cpu {

// Those that this machine can run, best first: "avx512", "avx2", "sse2", "neon".
std::vector<std::string> InstructionSets();

// Makes all kernels of this process use `name`, or the best for "auto". Returns the choice.
absl::StatusOr<std::string> UseInstructionSet(std::string_view name);

// Whether the processor has VNNI's dot product of bytes for vectors of `instruction_set`.
bool HasVnni(std::string_view instruction_set);

inline bool IsIntel() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

}  // namespace chorus::cpu
