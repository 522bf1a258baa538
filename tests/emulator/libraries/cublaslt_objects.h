// The handles and descriptors of the cuBLASLt stand-in.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace chorus::emulator::cublaslt {

// The values of cublasLtMatmulMatrixScale_t, which older headers lack.
inline constexpr int32_t kOuterVectorScales = 3;
inline constexpr int32_t kScalesOf128 = 4;

struct Context {
  int device = 0;
};

// As in the real library, descriptors take any values, and are checked when they are used.
struct Operation {
  int32_t compute_type = 0;
  int32_t scale_type = 0;
  int32_t transform_a = CUBLAS_OP_N;
  int32_t transform_b = CUBLAS_OP_N;
  int32_t transform_c = CUBLAS_OP_N;
  int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int32_t bias_type = -1;  // That of D.
  const void* bias = nullptr;
  // Of A and B. Mode 0 is one scale for the whole matrix.
  std::array<int32_t, 2> scale_modes = {};
  std::array<const float*, 2> scales = {};
};

struct Layout {
  uint32_t type = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  int64_t leading = 0;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batch_count = 1;

  bool is_fp8() const { return type == CUDA_R_8F_E4M3; }
  bool operator==(const Layout&) const = default;
};

struct Preference {
  uint32_t search_mode = CUBLASLT_SEARCH_BEST_FIT;
  uint64_t workspace_bytes = 0;
  uint32_t reduction_mask = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // Of A, B, C and D, in bytes.
};

// Each faults unless the handle is live.
Context Get(cublasLtHandle_t handle);
Operation Get(cublasLtMatmulDesc_t handle);
Layout Get(cublasLtMatrixLayout_t handle);
Preference Get(cublasLtMatmulPreference_t handle);

// Prints the reason, which a status cannot carry, and returns `status`.
cublasStatus_t Refuse(cublasStatus_t status, std::string_view reason);

[[noreturn]] void Unimplemented(std::string_view feature);

}  // namespace chorus::emulator::cublaslt
