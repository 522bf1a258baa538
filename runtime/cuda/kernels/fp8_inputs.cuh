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

// The largest in a chunk of 16-bit values, which are compared two at a time.
template <typename T>
__device__ __forceinline__ uint32_t LargestMagnitudeBits(uint4 words) {
  const auto largest = [&](uint32_t mask) {
    return max(max(words.x & mask, words.y & mask), max(words.z & mask, words.w & mask));
  };
  return __float_as_uint(UnpackPair<T>(max(largest(0x7FFF0000) >> 16, largest(0x7FFF))).x);
}

// The whole block calls it, with the largest magnitude that each thread has seen of a row.
__device__ __forceinline__ float Fp8ScaleOfRow(uint32_t largest_bits) {
  largest_bits = ReduceBlock(largest_bits, Maximum(), SharedMemory<uint32_t[kMaxBlockWarps]>());
  return CacheScale(CodeType::kFp8, __uint_as_float(largest_bits));
}

template <typename T>
__device__ __forceinline__ uint2 ToFp8Codes(const Chunk<T, 8>& values, float reciprocal_of_scale) {
  const auto pair = [&](int i) {
    return ToFp8Pair(values[i] * reciprocal_of_scale, values[i + 1] * reciprocal_of_scale);
  };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// The whole block calls it for one row, whose size is a multiple of 16. A thread reads only every
// blockDim.x-th chunk from its own on, so it needs no barrier after writing those. Gives the scale.
template <typename T>
__device__ __forceinline__ float QuantizeRow(const T* row, int columns, uint8_t* codes) {
  const int first = threadIdx.x * Chunk<T>::kSize;
  const int step = blockDim.x * Chunk<T>::kSize;
  uint32_t largest = 0;
#pragma unroll 2
  for (int at = first; at < columns; at += step) {
    largest = max(largest, LargestMagnitudeBits<T>(WordsOf(Chunk<T>::Load(row + at))));
  }
  const float scale = Fp8ScaleOfRow(largest);
  const float reciprocal = 1 / scale;
#pragma unroll 2
  for (int at = first; at < columns; at += step) {
    *reinterpret_cast<uint2*>(codes + at) = ToFp8Codes(Chunk<T>::Load(row + at), reciprocal);
  }
  return scale;
}

inline constexpr size_t kQuantizeRowSharedBytes = sizeof(uint32_t[kMaxBlockWarps]);

}  // namespace chorus::cuda
