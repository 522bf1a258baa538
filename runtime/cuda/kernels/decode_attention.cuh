// Attention for tasks of one token, where the order of a sum may change with the batch.
#pragma once

#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/kernels.h"

namespace chorus::cuda {

bool FitsDecodeAttention(const AttentionOp& op);
// Runs `work.single`.
cudaError_t DecodeAttention(Queue queue, const Attention<__nv_bfloat16>& op,
                            const AttentionWork& work);

}  // namespace chorus::cuda
