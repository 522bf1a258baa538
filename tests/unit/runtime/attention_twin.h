// Attention in double precision, with the rounding that a back end may add.
#pragma once

#include "runtime/check/attention_problem.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {

inline constexpr double kAttentionTolerance = 2e-5;

Expected ScalarTwin(const AttentionProblem& problem, DType activations);

// Visits each vector that has a scale of its own in an 8-bit cache.
void ForEachCachedVector(AttentionProblem& problem,
                         absl::FunctionRef<void(std::span<float>)> visit);
// The problem with a plain cache that holds what the 8-bit one would.
AttentionProblem WithRoundedKeysAndValues(AttentionProblem problem);

}  // namespace chorus::check
