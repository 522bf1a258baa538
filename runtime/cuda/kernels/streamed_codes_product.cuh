// The product of quantised experts, or of a quantised weight and up to 128 tokens, where the order
// of a sum may change with the batch.
#pragma once

#include "runtime/cuda/kernels/kernels.h"

namespace chorus::cuda {

// For 16-bit inputs.
bool FitsStreamedCodesProduct(const LinearOp& op, const Grouping& grouping);
cudaError_t StreamedCodesProduct(Queue queue, const LinearOp& op, const Grouping& grouping);

}  // namespace chorus::cuda
