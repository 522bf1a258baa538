// Combines a value from each thread, in a fixed order. Every thread gets the result.
#pragma once

#include "runtime/cuda/kernels/launch.cuh"

namespace chorus::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;
inline constexpr int kMaxBlockWarps = kMaxBlockThreads / kWarpLanes;

__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpLanes; }
__device__ __forceinline__ int Warp() { return threadIdx.x / kWarpLanes; }
__device__ __forceinline__ int Warps() { return blockDim.x / kWarpLanes; }

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Over each group of `kLanes` adjacent lanes. The whole warp calls it.
template <int kLanes = kWarpLanes, typename T, typename Combine>
__device__ __forceinline__ T ReduceLanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The same for a power of two that is known only at run time.
template <typename T, typename Combine>
__device__ __forceinline__ T ReduceLanes(T value, Combine combine, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The sum over this lane and those below it. The whole warp calls it.
template <typename T>
__device__ __forceinline__ T SumUpToLane(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpLanes; distance *= 2) {
    const T below = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += below;
  }
  return value;
}

// The whole block calls it, and it is also a barrier. `shared` is free again on return.
template <typename T, typename Combine>
__device__ __forceinline__ T ReduceBlock(T value, Combine combine, T (&shared)[kMaxBlockWarps]) {
  value = ReduceLanes(value, combine);
  if (Lane() == 0) shared[Warp()] = value;
  __syncthreads();
  value = shared[0];
  for (int warp = 1; warp < Warps(); ++warp) value = combine(value, shared[warp]);
  __syncthreads();
  return value;
}

}  // namespace chorus::cuda
