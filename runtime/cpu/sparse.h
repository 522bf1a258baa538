// The operations of sparse attention. All arithmetic is in fp32.
#pragma once

#include "runtime/cpu/thread_pool.h"
#include "runtime/sparse_ops.h"

namespace chorus::cpu {

// entries.cc
void Rotate(const RotateOp& op, ThreadPool& pool);
void StoreEntries(const Batch& batch, const StoreEntriesOp& op, ThreadPool& pool);
void Compress(const Batch& batch, const CompressOp& op, ThreadPool& pool);

// `scratch` has a row of this many floats for each thread.
inline constexpr int64_t kSparseScratchFloats = 112 << 10;

// choose_entries.cc
void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op, const Tensor& scratch,
                   ThreadPool& pool);
// sparse_attention.cc
void SparseAttention(const Batch& batch, const SparseAttentionOp& op, const Tensor& scratch,
                     ThreadPool& pool);

}  // namespace chorus::cpu
