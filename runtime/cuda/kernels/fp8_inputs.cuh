// Rounds a product's inputs to E4M3, with a scale for each token, by the rule of the 8-bit cache.
#pragma once

#include "runtime/cache_codes.h"
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {

// Magnitudes are compared as integers, since fmaxf would pass over a NaN.
__device__ __forceinline__ uint32_t MagnitudeBits(float value) {
  return __float_as_uint(value) & 0x7FFFFFFF;
}

// The whole block calls it for one row, whose size is a multiple of 16. A thread reads only every
// blockDim.x-th chunk from its own on, so it needs no barrier after writing those. Gives the scale.
template <typename T>
__device__ __forceinline__ float QuantizeRow(const T* row, int columns, uint8_t* codes) {
  constexpr int kSize = Chunk<T>::kSize;
  const int first = threadIdx.x * kSize;
  const int step = blockDim.x * kSize;
  uint32_t largest = 0;
  for (int at = first; at < columns; at += step) {
    const auto values = Chunk<T>::Load(row + at);
#pragma unroll
    for (int i = 0; i < kSize; ++i) largest = max(largest, MagnitudeBits(values[i]));
  }
  largest = ReduceBlock(largest, Maximum(), SharedMemory<uint32_t[kMaxBlockWarps]>());
  const float scale = CacheScale(CodeType::kFp8, __uint_as_float(largest));
  const float reciprocal = 1 / scale;
  for (int at = first; at < columns; at += step) {
    const auto values = Chunk<T>::Load(row + at);
    Chunk<uint8_t, kSize> rounded;
#pragma unroll
    for (int i = 0; i < kSize; ++i) rounded.values[i] = ToFp8(values[i] * reciprocal);
    *reinterpret_cast<Chunk<uint8_t, kSize>*>(codes + at) = rounded;
  }
  return scale;
}

inline constexpr size_t kQuantizeRowSharedBytes = sizeof(uint32_t[kMaxBlockWarps]);

}  // namespace chorus::cuda
