// Reads and writes values of any dtype as fp32, as widely as their alignment allows.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <numbers>
#include <type_traits>

#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/tensor.h"

namespace chorus::cuda {

// A Tensor as kernels take it.
template <typename T>
struct Rows {
  explicit Rows(const Tensor& tensor)
      : data(reinterpret_cast<T*>(tensor.data)), stride(tensor.stride) {}

  __device__ T* operator[](int64_t row) const { return data + row * stride; }

  T* data;
  int64_t stride;
};

__device__ __forceinline__ float Widen(float value) { return value; }
__device__ __forceinline__ float Widen(__half value) { return __half2float(value); }
__device__ __forceinline__ float Widen(__nv_bfloat16 value) { return __bfloat162float(value); }

// For a result in T. In 16 bits, two approximate instructions do in place of about twenty.
template <typename T = float>
__device__ __forceinline__ float Sigmoid(float x) {
  if constexpr (sizeof(T) == 2) {
    return Reciprocal(1 + Exp2(-std::numbers::log2e_v<float> * x));
  } else {
    return 1 / (1 + expf(-x));
  }
}

template <typename T>
__device__ __forceinline__ T Narrow(float value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return value;
  }
}

// Two 16-bit values in a register, the first in the low half.
template <typename T>
__device__ __forceinline__ uint32_t PackPair(float first, float second) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | uint32_t{pair.y} << 16;
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    return pair.x | uint32_t{pair.y} << 16;
  }
}

template <typename T>
__device__ __forceinline__ float2 UnpackPair(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

// Adjacent values that move in one instruction.
template <typename T, int kCount = 16 / sizeof(T)>
struct alignas(kCount * sizeof(T)) Chunk {
  static constexpr int kSize = kCount;

  // Of the values from `from` on, `available` exist. The others read as zero.
  __device__ __forceinline__ static Chunk Load(const T* from, int64_t available = kCount) {
    if (IsWhole(from, available)) return *reinterpret_cast<const Chunk*>(from);
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < kCount; ++i) chunk.values[i] = i < available ? from[i] : Narrow<T>(0);
    return chunk;
  }

  // For a chunk that is known to be whole and aligned. That takes far less code.
  __device__ __forceinline__ static Chunk& At(T* at) { return *reinterpret_cast<Chunk*>(at); }
  __device__ __forceinline__ static Chunk At(const T* at) {
    return *reinterpret_cast<const Chunk*>(at);
  }

  __device__ __forceinline__ void Store(T* to, int64_t available = kCount) const {
    if (IsWhole(to, available)) {
      *reinterpret_cast<Chunk*>(to) = *this;
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < available) to[i] = values[i];
    }
  }

  __device__ __forceinline__ float operator[](int i) const { return Widen(values[i]); }
  __device__ __forceinline__ void Set(int i, float value) { values[i] = Narrow<T>(value); }

  __device__ __forceinline__ static bool IsWhole(const T* at, int64_t available) {
    return available >= kCount && reinterpret_cast<uintptr_t>(at) % sizeof(Chunk) == 0;
  }

  T values[kCount];
};

template <typename T, int kCount>
__device__ __forceinline__ Chunk<float, kCount> Widen(const Chunk<T, kCount>& chunk) {
  Chunk<float, kCount> wide;
#pragma unroll
  for (int i = 0; i < kCount; ++i) wide.values[i] = chunk[i];
  return wide;
}

template <typename T, int kCount>
__device__ __forceinline__ Chunk<T, kCount> Narrow(const Chunk<float, kCount>& wide) {
  Chunk<T, kCount> chunk;
  if constexpr (sizeof(T) == 2) {
    auto& pairs = reinterpret_cast<Chunk<uint32_t, kCount / 2>&>(chunk).values;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = PackPair<T>(wide[2 * i], wide[2 * i + 1]);
  } else {
    chunk = wide;
  }
  return chunk;
}

// A chunk of 16-bit values that is kept for long is best kept as words. The compiler would give
// each value a register of its own.
template <typename T>
__device__ __forceinline__ uint4 WordsOf(const Chunk<T>& chunk) {
  return reinterpret_cast<const uint4&>(chunk);
}

template <typename T>
__device__ __forceinline__ Chunk<float, 8> WidenWords(uint4 words) {
  const float2 a = UnpackPair<T>(words.x);
  const float2 b = UnpackPair<T>(words.y);
  const float2 c = UnpackPair<T>(words.z);
  const float2 d = UnpackPair<T>(words.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <typename T>
__device__ __forceinline__ void StorePair(T* to, float first, float second, int64_t available = 2) {
  Chunk<T, 2>{{Narrow<T>(first), Narrow<T>(second)}}.Store(to, available);
}

}  // namespace chorus::cuda
