// The operations that treat each token on its own: norms, rotary positions and the cache write.
#pragma once

#include "runtime/cpu/thread_pool.h"
#include "runtime/ops.h"

namespace chorus::cpu {

void AddNorm(const AddNormOp& op, ThreadPool& pool);
void Rescale(const RescaleOp& op, ThreadPool& pool);

// The first half of an AttentionOp: leaves the finished queries in `op.qkv`, and the step's keys
// and values in the cache.
void PrepareAttention(const Batch& batch, const AttentionOp& op, ThreadPool& pool);

// Calls `work` for each of `count` tokens, on several threads if that pays.
template <typename Work>
void ForEachToken(int64_t count, ThreadPool& pool, Work work) {
  constexpr int64_t kTokensPerTask = 8;
  const int64_t tasks = CeilDiv(count, kTokensPerTask);
  pool.Run(tasks, [&](int64_t task, int) {
    const Range tokens = Share(count, task, tasks);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) work(token);
  });
}

}  // namespace chorus::cpu
