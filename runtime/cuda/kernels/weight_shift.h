// Lets a norm's kernel do without a weight.
#pragma once

#include "runtime/ops.h"

namespace chorus::cuda {

// What a kernel adds to each weight. It reads absent ones as 0, so this makes them 1.
inline float WeightShift(const NormWeights& norm) { return norm.weight ? norm.weight_shift : 1; }

}  // namespace chorus::cuda
