#include "tests/emulator/libraries/cublaslt_problem.h"

#include <algorithm>
#include <bit>
#include <format>
#include <initializer_list>
#include <limits>

namespace chorus::emulator::cublaslt {
namespace {

constexpr uint32_t kWidestLoad = 16;

// The same on every machine and in every run, unlike the hashes of Abseil and the standard library.
uint64_t Mix(uint64_t state, std::initializer_list<uint64_t> values) {
  for (const uint64_t value : values) {
    state = (state + value + 1) * 0x9e3779b97f4a7c15;
    state ^= state >> 29;
  }
  return state;
}

size_t ElementBytes(const Layout& layout) { return layout.is_fp8() ? 1 : SizeOf(DTypeOf(layout)); }

cublasStatus_t ValidateOperation(const Operation& operation) {
  if (operation.compute_type != CUBLAS_COMPUTE_32F &&
      operation.compute_type != CUBLAS_COMPUTE_32F_PEDANTIC) {
    Unimplemented(std::format("compute type {}", operation.compute_type));
  }
  if (operation.pointer_mode != CUBLASLT_POINTER_MODE_HOST) Unimplemented("device scalars");
  if (operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
      operation.epilogue != CUBLASLT_EPILOGUE_BIAS) {
    Unimplemented(std::format("epilogue {}", operation.epilogue));
  }
  for (const int32_t transform : {operation.transform_a, operation.transform_b}) {
    if (transform != CUBLAS_OP_N && transform != CUBLAS_OP_T && transform != CUBLAS_OP_C) {
      return Refuse(CUBLAS_STATUS_INVALID_VALUE, std::format("{} is no transform", transform));
    }
  }
  if (operation.transform_c != CUBLAS_OP_N) {
    return Refuse(CUBLAS_STATUS_NOT_SUPPORTED, "C cannot be transposed");
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t ValidateLayout(char name, const Layout& layout) {
  if (layout.type != CUDA_R_16BF && layout.type != CUDA_R_16F && layout.type != CUDA_R_32F &&
      !(layout.is_fp8() && name <= 'B')) {
    Unimplemented(std::format("data type {}", layout.type));
  }
  if (layout.order != CUBLASLT_ORDER_COL) Unimplemented("any order but column-major");
  if (layout.batch_count != 1) Unimplemented("batches");
  if (layout.rows == 0 || layout.columns == 0) Unimplemented("empty matrices");
  if (std::max(layout.rows, layout.columns) > std::numeric_limits<int32_t>::max()) {
    return Refuse(CUBLAS_STATUS_NOT_SUPPORTED, std::format("{} is too large for int32", name));
  }
  const bool broadcast = name == 'C' && layout.leading == 0;
  if (layout.leading < static_cast<int64_t>(layout.rows) && !broadcast) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE,
                  std::format("{} has {} rows, and a leading dimension of {}", name, layout.rows,
                              layout.leading));
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t ValidateShapes(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  const uint64_t m = problem.transpose_a() ? a.columns : a.rows;
  const uint64_t k = problem.transpose_b() ? b.columns : b.rows;
  const uint64_t n = problem.transpose_b() ? b.rows : b.columns;
  if (k == problem.k() && d.rows == m && d.columns == n && c.rows == m && c.columns == n) {
    return CUBLAS_STATUS_SUCCESS;
  }
  return Refuse(CUBLAS_STATUS_INVALID_VALUE,
                std::format("op(A) is {}x{}, op(B) is {}x{}, C is {}x{} and D is {}x{}", m,
                            problem.k(), k, n, c.rows, c.columns, d.rows, d.columns));
}

// The rows for fp32 compute in the table under cublasLtMatmul.
cublasStatus_t ValidateTypes(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  const auto refuse = [](const char* why) { return Refuse(CUBLAS_STATUS_NOT_SUPPORTED, why); };
  if (operation.scale_type != CUDA_R_32F) return refuse("fp32 compute takes fp32 scalars");
  if (a.type != b.type) return refuse("A and B differ in type");
  if (c.type != d.type) return refuse("C and D differ in type");
  if (!a.is_fp8() && d.type != a.type && d.type != CUDA_R_32F)
    return refuse("D is neither fp32 nor of A's type");
  if (problem.has_bias() && operation.bias_type != -1 &&
      static_cast<uint32_t>(operation.bias_type) != d.type) {
    return refuse("the bias is not of D's type");
  }
  return CUBLAS_STATUS_SUCCESS;
}

bool IsHopper() {
  int device = 0;
  int major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  return major == 9;
}

// By the section on narrow precision, and the requirements of FP8 kernels under cublasLtMatmul.
cublasStatus_t ValidateScales(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  const auto refuse = [](const char* why) { return Refuse(CUBLAS_STATUS_NOT_SUPPORTED, why); };
  const auto [mode, b_mode] = operation.scale_modes;
  if (!a.is_fp8()) {
    if (mode == 0 && b_mode == 0 && !operation.scales[0] && !operation.scales[1]) {
      return CUBLAS_STATUS_SUCCESS;
    }
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "only narrow types have scales");
  }
  if (mode != kOuterVectorScales && mode != kScalesOf128) Unimplemented("that mode of scaling");
  if (mode != b_mode) return refuse("A and B differ in their modes of scaling");
  if (operation.compute_type != CUBLAS_COMPUTE_32F) return refuse("FP8 takes fp32 compute");
  if (!problem.transpose_a() || problem.transpose_b()) return refuse("FP8 takes only TN");
  if (problem.has_bias() && d.type == CUDA_R_32F) Unimplemented("a bias of another type than D");
  for (const Layout& layout : {a, b, c, d}) {
    if ((layout.rows | layout.leading) * ElementBytes(layout) % kWidestLoad != 0) {
      return refuse("FP8 takes only dimensions that are multiples of 16 bytes");
    }
  }
  if (mode == kScalesOf128 && (d.rows | d.columns) % 4 != 0) {
    return refuse("with block scales, M and N must be multiples of 4");
  }
  // Not in the manual, but NVIDIA's Transformer Engine has observed it.
  if (mode == kScalesOf128 && d.columns % 8 != 0) {
    return refuse("with block scales, N must be a multiple of 8");
  }
  for (const float* scales : operation.scales) {
    if (!scales || reinterpret_cast<uintptr_t>(scales) % kWidestLoad != 0) {
      return Refuse(CUBLAS_STATUS_INVALID_VALUE, "scales are missing, or not aligned to 16 bytes");
    }
  }
  if (!IsHopper()) return refuse("these modes of scaling are for compute capability 9.0");
  return CUBLAS_STATUS_SUCCESS;
}

// Takes the first allowed scheme that fits, from a place in the list that depends on the shape.
void ChooseReduction(const Problem& problem, const Preference& preference, uint64_t draw,
                     Algorithm& algorithm) {
  const uint64_t partials = algorithm.splits * problem.d.rows * problem.d.columns;
  const std::array<std::pair<uint32_t, uint64_t>, 4> schemes = {{
      {CUBLASLT_REDUCTION_SCHEME_INPLACE, problem.d.columns * sizeof(int32_t)},  // Counters.
      {CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE, partials * SizeOf(DTypeOf(problem.d))},
      {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, partials * sizeof(float)},
      {CUBLASLT_REDUCTION_SCHEME_NONE, 0},
  }};
  for (size_t i = draw % schemes.size(); i < schemes.size(); ++i) {
    const auto [scheme, bytes] = schemes[i];
    if ((preference.reduction_mask & scheme) != 0 && bytes <= preference.workspace_bytes) {
      algorithm.reduction = scheme;
      algorithm.workspace_bytes = bytes;
      return;
    }
  }
}

}  // namespace

cublasStatus_t Validate(const Problem& problem) {
  cublasStatus_t status = ValidateOperation(problem.operation);
  char name = 'A';
  for (const Layout& layout : {problem.a, problem.b, problem.c, problem.d}) {
    if (status == CUBLAS_STATUS_SUCCESS) status = ValidateLayout(name++, layout);
  }
  if (status == CUBLAS_STATUS_SUCCESS) status = ValidateShapes(problem);
  if (status == CUBLAS_STATUS_SUCCESS) status = ValidateTypes(problem);
  if (status == CUBLAS_STATUS_SUCCESS) status = ValidateScales(problem);
  return status;
}

DType DTypeOf(const Layout& layout) {
  if (layout.type == CUDA_R_32F) return DType::kF32;
  return layout.type == CUDA_R_16F ? DType::kF16 : DType::kBF16;
}

uint64_t Fingerprint(const Problem& problem) {
  uint64_t state = Mix(problem.operation.compute_type,
                       {problem.transpose_a(), problem.transpose_b(), problem.has_bias(),
                        static_cast<uint64_t>(problem.operation.scale_modes[0])});
  for (const Layout& layout : {problem.a, problem.b, problem.c, problem.d}) {
    state = Mix(state,
                {layout.type, layout.rows, layout.columns, static_cast<uint64_t>(layout.leading)});
  }
  return state;
}

std::optional<Algorithm> Choose(const Problem& problem, const Preference& preference, int rank) {
  if (preference.search_mode != CUBLASLT_SEARCH_BEST_FIT) Unimplemented("a limited search");
  Algorithm algorithm{.fingerprint = Fingerprint(problem)};
  const std::array layouts = {problem.a, problem.b, problem.c, problem.d};
  for (size_t i = 0; i < layouts.size(); ++i) {
    const uint32_t promised = preference.alignments[i];
    if (!std::has_single_bit(promised)) Unimplemented("alignments that are not powers of two");
    if (promised < (problem.a.is_fp8() ? kWidestLoad : ElementBytes(layouts[i])))
      return std::nullopt;
    algorithm.alignments[i] = promised;
  }
  // There is no preference for the bias: the heuristic looks at the pointer in the descriptor.
  const auto bias = reinterpret_cast<uintptr_t>(problem.operation.bias);
  algorithm.bias_alignment =
      std::max<uint32_t>(1U << std::countr_zero(bias | kWidestLoad), SizeOf(DTypeOf(problem.d)));

  // Without a reduction scheme the parts are added in fp32, as a block's warps would add theirs.
  const uint64_t draw = Mix(rank, {problem.d.rows, problem.d.columns, problem.k()});
  algorithm.splits = 1 + draw % 4;
  if (algorithm.splits > 1) ChooseReduction(problem, preference, draw / 4, algorithm);
  return algorithm;
}

}  // namespace chorus::emulator::cublaslt
