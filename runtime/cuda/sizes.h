// How much memory the CUDA back end takes for each thing. It needs no toolkit, so that any build
// can plan for a GPU.
#pragma once

#include "runtime/cuda/cuda_backend.h"
#include "runtime/footprint.h"

namespace chorus::cuda {

inline constexpr int kPlansInFlight = 2;
inline constexpr int kMatrixAlignment = 16;  // bytes, of each row

// Only rows that join with very long cached prefixes bring more. The rest then go ahead by
// themselves.
inline constexpr size_t kUpdatesAtOnce = 16384;
// Decoding and prompts, each with and without a window. Any further shapes take our kernels.
inline constexpr size_t kMostAttentionCandidates = 4;

// For a rank that has `memory_bytes` of a GPU.
BackendDefaults DefaultsFor(int64_t memory_bytes);
// For what CUDA and its libraries take later: kernels that load on first use, graphs, and NCCL's
// connections.
int64_t HeadroomBytes(int64_t memory_bytes);
// A larger quantised matrix is widened for cuBLASLt in several slices.
inline constexpr int64_t kMostWidenedBytes = int64_t{128} << 20;
// For Fp8Rows.
constexpr size_t Fp8InputBytes(int64_t rows, int64_t columns) {
  return rows * (columns + sizeof(float));
}
// Whether such a GPU and mode have FP8 products, given their libraries.
bool HasFp8Products(const CudaOptions& options);
size_t BlasWorkspaceBytes(int capability);
size_t MatrixBytes(const MatrixShape& shape);
size_t KvBytes(const KvCacheView& layer, int64_t slots);

// What Reserve takes. It has room for any candidate, so that it does not depend on the choices.
struct ScratchSizes {
  ScratchSizes(const WorkLimits& limits, const CudaOptions& options, bool with_blas);

  size_t linear;
  size_t fp8_inputs = 0;
  size_t step_inputs;
  std::optional<size_t> attention_partials;  // none with the plain kernel
  size_t shared = 0;                         // see Selection::scratch
  bool expands_latents;
  size_t sampler;  // for each of its two arrays
};

Footprint FootprintOf(const CudaOptions& options);

}  // namespace chorus::cuda
