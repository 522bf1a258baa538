// Starts a kernel, for the element type that a dtype names.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/ptx.cuh"

namespace chorus::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxGridHeight = 65535;

struct Grid {
  int64_t width;
  int threads;
  size_t shared_bytes = 0;
  int64_t height = 1;
};

template <typename... Parameters, typename... Arguments>
cudaError_t LaunchBlocks(Queue queue, dim3 blocks, dim3 threads, size_t shared_bytes,
                         void (*kernel)(Parameters...), Arguments... arguments) {
  constexpr size_t kSharedBytesWithoutAsking = 48 << 10;
  if (shared_bytes >= kSharedBytesWithoutAsking) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
    if (error != cudaSuccess) return error;
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = blocks,
                                  .blockDim = threads,
                                  .dynamicSmemBytes = shared_bytes,
                                  .stream = queue.stream,
                                  .attrs = &early,
                                  .numAttrs = queue.early_launch ? 1U : 0U};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// An empty grid is no error, and starts nothing.
template <typename... Parameters, typename... Arguments>
cudaError_t Launch(Queue queue, Grid grid, void (*kernel)(Parameters...), Arguments... arguments) {
  if (grid.width == 0 || grid.height == 0) return cudaSuccess;
  if (grid.width > INT32_MAX) return cudaErrorInvalidConfiguration;
  return LaunchBlocks(queue, dim3(grid.width, grid.height), dim3(grid.threads), grid.shared_bytes,
                      kernel, arguments...);
}

// Whole warps with a thread for each item, if a block can have that many.
inline int ThreadsFor(int64_t items, int most = kMaxBlockThreads) {
  return static_cast<int>(std::clamp<int64_t>(RoundUp(items, kWarpLanes), kWarpLanes, most));
}

// Calls `launch` with a value of the dtype's type.
template <typename Function>
cudaError_t WithHalfType(DType dtype, Function launch) {
  return dtype == DType::kBF16 ? launch(__nv_bfloat16()) : launch(__half());
}

template <typename Function>
cudaError_t WithType(DType dtype, Function launch) {
  return dtype == DType::kF32 ? launch(0.0F) : WithHalfType(dtype, launch);
}

}  // namespace chorus::cuda
