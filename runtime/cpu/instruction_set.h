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

}  // namespace chorus::cpu
