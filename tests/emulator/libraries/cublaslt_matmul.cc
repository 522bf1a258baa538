// The stand-in's heuristic and cublasLtMatmul, which holds its buffers to what was promised.
#include <cublasLt.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <format>
#include <span>

#include "tests/emulator/libraries/cublaslt_objects.h"
#include "tests/emulator/libraries/cublaslt_problem.h"
#include "tests/emulator/libraries/matrix_product.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator::cublaslt {
namespace {

constexpr uint32_t kWorkspaceAlignment = 256;

uintptr_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

StoredMatrix Stored(const void* data, const Layout& layout) {
  return {static_cast<const std::byte*>(data), DTypeOf(layout), layout.rows, layout.columns,
          static_cast<size_t>(layout.leading), layout.is_fp8()};
}

// `operand` is 0 for A and 1 for B. Block scales lie side by side along M, or along N.
BlockScales ScalesOf(const Problem& problem, int operand) {
  const bool blocks = problem.operation.scale_modes[operand] == kScalesOf128;
  const size_t outers = operand == 0 ? problem.d.rows : problem.d.columns;
  const BlockScales scales{.data = problem.operation.scales[operand],
                           .inner_block = 128,
                           .outer_stride = 1,
                           .inner_stride = blocks ? outers : 0};
  if (scales.data && !IsDeviceMemory(scales.data, scales.Bytes(outers, problem.k()))) {
    Fault("cublasLtMatmul: the scales are not within device memory");
  }
  return scales;
}

bool Touches(const StoredMatrix& matrix, const void* data, size_t bytes) {
  const uintptr_t first = Address(matrix.data);
  const uintptr_t begin = Address(data);
  if (bytes == 0 || begin + bytes <= first || begin >= first + matrix.bytes()) return false;
  if (begin < first || matrix.leading == 0) return true;
  // Matrices may interleave, each in the gaps between the other's columns.
  const size_t pitch = matrix.Offset(0, 1);
  const size_t offset = (begin - first) % pitch;
  return offset < matrix.Offset(matrix.rows, 0) || offset + bytes > pitch;
}

bool Overlap(const StoredMatrix& left, const StoredMatrix& right) {
  for (size_t j = 0; j < left.columns; ++j) {
    if (Touches(right, left.data + left.Offset(0, j), left.Offset(left.rows, 0))) return true;
  }
  return false;
}

// Hardware may fail later, give wrong numbers or get away with these, so none is a status.
void CheckBuffers(const MatrixProduct& product, const Algorithm& algorithm,
                  std::span<const std::byte> workspace) {
  const StoredMatrix& d = product.d;
  const auto check_alignment = [](const char* name, const void* data, uint32_t alignment) {
    if (Address(data) % alignment == 0) return;
    Fault(
        std::format("cublasLtMatmul: {} is not aligned to the {} bytes that its algorithm assumes",
                    name, alignment));
  };
  const auto check_memory = [&](const char* name, const StoredMatrix& matrix, bool may_be_d) {
    if (!IsDeviceMemory(matrix.data, matrix.bytes())) {
      Fault(std::format("cublasLtMatmul: {} is not within device memory", name));
    }
    if (!(may_be_d && matrix.data == d.data) && Overlap(d, matrix)) {
      Fault(std::format("cublasLtMatmul: {} overlaps D", name));
    }
    if (Touches(matrix, workspace.data(), workspace.size())) {
      Fault(std::format("cublasLtMatmul: {} overlaps the workspace", name));
    }
  };
  check_alignment("A", product.a.data, algorithm.alignments[0]);
  check_alignment("B", product.b.data, algorithm.alignments[1]);
  check_alignment("C", product.c.data, algorithm.alignments[2]);
  check_alignment("D", d.data, algorithm.alignments[3]);
  check_alignment("the bias", product.bias, algorithm.bias_alignment);
  check_memory("D", d, true);
  check_memory("A", product.a, false);
  check_memory("B", product.b, false);
  if (product.beta != 0) check_memory("C", product.c, true);
  if (product.bias) check_memory("the bias", {product.bias, d.dtype, d.rows, 1, d.rows}, false);
  if (!workspace.empty() && !IsDeviceMemory(workspace.data(), workspace.size())) {
    Fault("cublasLtMatmul: the workspace is not within device memory");
  }
}

cublasStatus_t CheckHandle(cublasLtHandle_t handle) {
  if (!handle) return Refuse(CUBLAS_STATUS_NOT_INITIALIZED, "the handle is null");
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (Get(handle).device != device) Fault("this cublasLtHandle_t belongs to another device");
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t ReadProblem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                           cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                           cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, Problem& problem) {
  if (const cublasStatus_t status = CheckHandle(handle)) return status;
  if (!operation || !a || !b || !d) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "a descriptor is null");
  }
  problem = {Get(operation), Get(a), Get(b), Get(c ? c : d), Get(d)};
  return Validate(problem);
}

// With no algorithm, the documentation promises a query with the default preferences.
Algorithm AlgorithmFor(const Problem& problem, const cublasLtMatmulAlgo_t* given) {
  if (!given) return *Choose(problem, {});
  Algorithm algorithm;
  std::memcpy(static_cast<void*>(&algorithm), given, sizeof(algorithm));
  // The real library takes some such pairs and refuses others, by rules that it does not publish.
  if (algorithm.fingerprint != Fingerprint(problem)) {
    Fault("cublasLtMatmul: the algorithm was not chosen for these descriptors");
  }
  return algorithm;
}

}  // namespace

extern "C" {

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  if (!preference || !results || !found || wanted <= 0) {
    return Refuse(CUBLAS_STATUS_INVALID_VALUE, "no preference, or no room for a result");
  }
  *found = 0;
  Problem problem;
  if (const cublasStatus_t status = ReadProblem(handle, operation, a, b, c, d, problem)) {
    return status;
  }
  if (std::getenv("CHORUS_EMULATOR_NO_ALGORITHM") != nullptr) return CUBLAS_STATUS_SUCCESS;
  std::fill_n(results, wanted,
              cublasLtMatmulHeuristicResult_t{.state = CUBLAS_STATUS_NOT_INITIALIZED});
  // The real library too may find fewer than were wanted.
  const int available = problem.d.columns < 4 ? 3 : 8;
  for (int& rank = *found; rank < std::min(wanted, available); ++rank) {
    const std::optional<Algorithm> algorithm = Choose(problem, Get(preference), rank);
    if (!algorithm) return Refuse(CUBLAS_STATUS_NOT_SUPPORTED, "an alignment is too small");
    results[rank] = {.workspaceSize = algorithm->workspace_bytes,
                     .state = CUBLAS_STATUS_SUCCESS,
                     .wavesCount = 1};
    std::memcpy(&results[rank].algo, &*algorithm, sizeof(Algorithm));
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  Problem problem;
  if (const cublasStatus_t status =
          ReadProblem(handle, operation, a_layout, b_layout, c_layout, d_layout, problem)) {
    return status;
  }
  const auto invalid = [](const char* why) { return Refuse(CUBLAS_STATUS_INVALID_VALUE, why); };
  if (!alpha || !beta || !a || !b || !d) return invalid("a scalar or a matrix is null");
  if (IsDeviceMemory(alpha, sizeof(float)) || IsDeviceMemory(beta, sizeof(float))) {
    Fault("cublasLtMatmul: alpha or beta is on the device, and the pointer mode is host");
  }
  const Algorithm algorithm = AlgorithmFor(problem, algo);
  const bool rounds_partials = algorithm.reduction == CUBLASLT_REDUCTION_SCHEME_INPLACE ||
                               algorithm.reduction == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
  const MatrixProduct product = {
      .a = Stored(a, problem.a),
      .b = Stored(b, problem.b),
      .c = Stored(c, problem.c),
      .d = Stored(d, problem.d),
      .transpose_a = problem.transpose_a(),
      .transpose_b = problem.transpose_b(),
      .alpha = *static_cast<const float*>(alpha),
      .beta = *static_cast<const float*>(beta),
      .bias = problem.has_bias() ? static_cast<const std::byte*>(problem.operation.bias) : nullptr,
      .splits = algorithm.splits,
      .partial = rounds_partials ? DTypeOf(problem.d) : DType::kF32,
      .a_scales = ScalesOf(problem, 0),
      .b_scales = ScalesOf(problem, 1),
  };
  if (!c && product.beta != 0) return invalid("C is null, and beta is not zero");
  if (c == d && problem.c != problem.d) return invalid("C is D, and their layouts differ");
  if (problem.has_bias() && !product.bias) return invalid("the epilogue needs a bias");
  if (!workspace && workspace_bytes > 0) return invalid("the workspace is null, and has a size");
  if (Address(workspace) % kWorkspaceAlignment != 0) {
    return invalid("the workspace is not aligned to 256 bytes");
  }
  if (workspace_bytes < algorithm.workspace_bytes) {
    return invalid("the workspace is smaller than the algorithm needs");
  }
  const std::span scratch(static_cast<std::byte*>(workspace), workspace_bytes);
  CheckBuffers(product, algorithm, scratch);

  const cudaError_t error =
      Enqueue(stream, product.a.fp8 ? "cublaslt-fp8" : "cublasLtMatmul",
              [product, used = scratch.first(algorithm.workspace_bytes)] {
                std::ranges::fill(used, std::byte{0xff});  // NaN in every format.
                MatrixProduct done = product;
                if (Misbehaves(done.a.fp8 ? "cublaslt-fp8" : "cublaslt")) done.alpha /= 2;
                Multiply(done);
                return true;
              });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"

}  // namespace chorus::emulator::cublaslt
