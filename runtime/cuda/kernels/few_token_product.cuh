// The product of a few tokens, where the order of a sum may change with the batch.
#pragma once

#include "runtime/cuda/kernels/kernels.h"

namespace chorus::cuda {

// For a 16-bit weight, and an input with aligned rows.
bool FitsFewTokenProduct(const LinearOp& op);
cudaError_t FewTokenProduct(Queue queue, const LinearOp& op);

}  // namespace chorus::cuda
