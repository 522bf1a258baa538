// Reads and writes a token's several residual streams.
#pragma once

#include "runtime/cpu/thread_pool.h"
#include "runtime/hyper_ops.h"

namespace chorus::cpu {

void ReadStreams(const ReadStreamsOp& op, ThreadPool& pool);
void WriteStreams(const WriteStreamsOp& op, ThreadPool& pool);

}  // namespace chorus::cpu
