// Matrix products on packed weights, from one token to thousands.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/cpu/thread_pool.h"
#include "runtime/ops.h"

namespace chorus::cpu {

size_t LinearScratchFloats(int64_t tokens, int64_t inputs);

void Linear(const LinearOp& op, std::span<float> scratch, ThreadPool& pool);

}  // namespace chorus::cpu
