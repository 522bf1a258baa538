// The passes over a whole vocabulary that sampling needs, in SIMD.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "runtime/sampling.h"

namespace chorus::cpu {

// The greatest value; none if any value is infinite or NaN.
std::optional<float> FiniteMaximum(std::span<const float> values);

// The first index from `start` on whose value is at least `bound`, else the size.
size_t FindAtLeast(std::span<const float> values, size_t start, float bound);

// Copies the logits, with kBannedLogit for each token that `mask` rules out, and gives the
// greatest. The two spans may be the same.
float ApplyMask(std::span<const float> logits, const MaskWord* mask, std::span<float> masked);

// weights[i] = exp((logits[i] - maximum) * scale)
void SoftmaxWeights(std::span<const float> logits, float maximum, float scale,
                    std::span<float> weights);

// Sets the weights of logits below `bound` to zero. The two spans may be the same.
void DropBelow(std::span<const float> logits, float bound, std::span<float> weights);

inline constexpr size_t kSumBlock = 256;

// Adds each block of kSumBlock values in fp32, and the blocks in fp64, in a fixed order.
double SumWeights(std::span<const float> weights);

}  // namespace chorus::cpu
