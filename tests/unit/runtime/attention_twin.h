// Attention in double precision, with the rounding that a back end may add.
#pragma once

#include "runtime/check/attention_problem.h"
#include "tests/unit/runtime/op_fixture.h"

namespace chorus::check {

inline constexpr double kAttentionTolerance = 2e-5;

Expected ScalarTwin(const AttentionProblem& problem, DType activations);

}  // namespace chorus::check
