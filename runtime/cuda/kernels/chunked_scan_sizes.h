// Which recurrences the chunked scan takes, and the memory that it needs. It needs no toolkit, so
// that any build can plan for a GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/recurrence_op.h"

namespace chorus::cuda {

inline constexpr int kScanTokens = 64;  // in a chunk
// Shorter runs would leave most of a chunk empty, and go token by token.
inline constexpr int kShortestChunkedRun = 16;
inline constexpr int kMaxScanKeyDim = 128;
inline constexpr int kMaxScanConvWidth = 4;
inline constexpr int kScanValueMultiple = 32;

// A state needs bf16's range as an operand, whose rounding would be too coarse for an fp16 job.
constexpr bool FitsChunkedScan(const RecurrentShape& shape, DType dtype) {
  return dtype == DType::kBF16 &&
         (shape.key_dim == 32 || shape.key_dim == 64 || shape.key_dim == kMaxScanKeyDim) &&
         shape.value_dim % kScanValueMultiple == 0 && shape.conv_width <= kMaxScanConvWidth;
}

// For each head, a token has a row of one matrix over its chunk's tokens, or of two in the delta
// rule. This is how many 16-bit values that makes.
constexpr int MixingValuesPerHead(const RecurrentShape& shape) {
  return (shape.rule == RecurrenceRule::kGatedDelta ? 2 : 1) * kScanTokens;
}

// The scan keeps a token's channels in 16 bits, which leaves half of their room in the op's own
// scratch free. Only matrices that don't fit there need more.
constexpr size_t ChunkedScanScratchBytes(const RecurrentShape& shape, int64_t tokens) {
  const int64_t values = int64_t{shape.heads} * MixingValuesPerHead(shape);
  return values <= shape.channels() ? 0 : tokens * values * sizeof(uint16_t);
}

}  // namespace chorus::cuda
