// Launches the kernels of sparse attention and of hyper-connections, as kernels.h does the others.
// Their grids follow from the number of tokens alone, so a graph can replay them at any context.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/hyper_ops.h"
#include "runtime/sparse_ops.h"

namespace chorus::cuda {

// entries.cu
cudaError_t Rotate(Queue queue, const RotateOp& op);
cudaError_t StoreEntries(Queue queue, const Batch& batch, const StoreEntriesOp& op);
cudaError_t Compress(Queue queue, const Batch& batch, const CompressOp& op);

// choose_entries.cu and sparse_attention.cu. They use the tensor cores, unless `plain` is set or
// the dtype or the head size doesn't suit them.
cudaError_t ChooseEntries(Queue queue, const Batch& batch, const ChooseEntriesOp& op, bool plain);
cudaError_t SparseAttention(Queue queue, const Batch& batch, const SparseAttentionOp& op,
                            bool plain);

// hyper_connections.cu
cudaError_t ReadStreams(Queue queue, const ReadStreamsOp& op);
cudaError_t WriteStreams(Queue queue, const WriteStreamsOp& op);

}  // namespace chorus::cuda
