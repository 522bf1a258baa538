#include "runtime/cuda/blas.h"

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "runtime/cuda/candidates.h"
#include "runtime/cuda/shared_library.h"
#include "util/status.h"

namespace chorus::cuda {
namespace {

// The first version with scales for rows and for blocks.
#define CHORUS_FP8_BLAS_VERSION 120900

struct BlasApi {
  SharedLibrary library{kCublasLtPaths};
  CHORUS_LIBRARY_FUNCTION(cublasLtGetVersion);
  CHORUS_LIBRARY_FUNCTION(cublasLtGetStatusString);
  CHORUS_LIBRARY_FUNCTION(cublasLtCreate);
  CHORUS_LIBRARY_FUNCTION(cublasLtDestroy);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulDescCreate);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulDescDestroy);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulDescSetAttribute);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatrixLayoutCreate);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatrixLayoutDestroy);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulPreferenceCreate);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulPreferenceDestroy);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  CHORUS_LIBRARY_FUNCTION(cublasLtMatmul);
};

template <typename Handle>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t BlasTypeOf(DType dtype) {
  return dtype == DType::kBF16 ? CUDA_R_16BF : dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_32F;
}

// All that an algorithm depends on of one tensor.
struct Operand {
  Operand(const Tensor& tensor, bool fp8, const std::byte* bias = nullptr)
      : rows(tensor.rows),
        columns(tensor.columns),
        stride(tensor.stride),
        type(fp8 ? CUDA_R_8F_E4M3 : BlasTypeOf(tensor.dtype)) {
    const uint64_t bits = reinterpret_cast<uintptr_t>(tensor.data) |
                          reinterpret_cast<uintptr_t>(bias) |
                          (fp8 ? stride : stride * SizeOf(tensor.dtype));
    alignment = uint32_t{1} << std::countr_zero(bits | 256);
  }

  auto Key() const { return std::tuple(rows, columns, stride, type, alignment); }

  int64_t rows;
  int64_t columns;
  int64_t stride;
  cudaDataType_t type;
  uint32_t alignment;  // of every row, in bytes, up to the 256 that cuBLASLt assumes unless told
};

struct BlasOperands {
  explicit BlasOperands(const BlasProduct& product)
      : input(product.input, product.scaling != Fp8Scaling::kNone),
        weight(product.weight, product.scaling != Fp8Scaling::kNone),
        output(product.output, /*fp8=*/false, product.bias.data) {}

  Operand input;
  Operand weight;
  Operand output;
};

// cuBLASLt is column-major, so it sees each of our tensors transposed, and computes
// output^T = weight * input^T.
class CublasLt final : public Blas {
 public:
  explicit CublasLt(Buffer workspace) : workspace_(std::move(workspace)) {}

  absl::Status Start() {
    RETURN_IF_ERROR(api_.library.status());
    cublasLtHandle_t handle = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtCreate(&handle)));
    handle_.reset(handle);
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Multiply(cudaStream_t stream, const BlasProduct& product,
                                size_t algorithm) override {
    const BlasOperands operands(product);
    const Key key{operands.input.Key(), operands.weight.Key(), operands.output.Key(),
                  static_cast<bool>(product.bias), product.scaling};
    auto found = plans_.find(key);
    if (found == plans_.end()) {
      absl::StatusOr<Plan> plan = MakePlan(product);
      if (!plan.ok()) {
        return Annotate(
            plan.status(),
            absl::StrFormat("multiplying %d x %d by %d x %d in %s (--kernels portable "
                            "needs no cuBLASLt)",
                            product.input.rows, product.input.columns, product.weight.columns,
                            product.weight.rows, NameOf(product.weight.dtype)));
      }
      if (plans_.size() == kMostPlans) plans_.clear();
      found = plans_.emplace(key, *std::move(plan)).first;
    }
    const Plan& plan = found->second;
    if (algorithm >= plan.algorithms.size()) return false;
    RETURN_IF_ERROR(SetPointers(plan, product));
    const float beta = 0;
    const cublasStatus_t status = api_.cublasLtMatmul(
        handle_.get(), plan.operation.get(), &product.scale, product.weight.data, plan.weight.get(),
        product.input.data, plan.input.get(), &beta, product.output.data, plan.output.get(),
        product.output.data, plan.output.get(), &plan.algorithms[algorithm], workspace_.data(),
        workspace_.size(), stream);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    RETURN_IF_ERROR(Check(status));
    return true;
  }

 private:
  // Expanded latents give products of almost any size.
  static constexpr size_t kMostPlans = 1 << 16;

  using Shape = std::tuple<int64_t, int64_t, int64_t, cudaDataType_t, uint32_t>;
  using Key = std::tuple<Shape, Shape, Shape, bool, Fp8Scaling>;

  struct Plan {
    Owner<cublasLtMatmulDesc_t> operation;
    Owner<cublasLtMatrixLayout_t> weight;
    Owner<cublasLtMatrixLayout_t> input;
    Owner<cublasLtMatrixLayout_t> output;
    std::vector<cublasLtMatmulAlgo_t> algorithms;
  };

  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("cuBLASLt failed: ", api_.cublasLtGetStatusString(status)));
  }

  template <typename T>
  absl::Status Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, T value) const {
    return Check(api_.cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute,
                                                     static_cast<const void*>(&value), sizeof(T)));
  }

  absl::Status SetPointers(const Plan& plan, const BlasProduct& product) const {
    if (product.bias)
      RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data));
    if (product.scaling == Fp8Scaling::kNone) return absl::OkStatus();
    RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.weight_scales));
    return Set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.input_scales);
  }

  absl::Status SetScaling([[maybe_unused]] const Plan& plan, Fp8Scaling scaling) const {
    if (scaling == Fp8Scaling::kNone) return absl::OkStatus();
#if CUBLAS_VERSION >= CHORUS_FP8_BLAS_VERSION
    const int32_t mode = scaling == Fp8Scaling::kRows ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
                                                      : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode));
    return Set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
#else
    return CheckFp8();
#endif
  }

  absl::StatusOr<Owner<cublasLtMatrixLayout_t>> MakeLayout(const Operand& tensor) const {
    cublasLtMatrixLayout_t layout = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtMatrixLayoutCreate(&layout, tensor.type, tensor.columns,
                                                          tensor.rows, tensor.stride)));
    return Owner<cublasLtMatrixLayout_t>(layout, api_.cublasLtMatrixLayoutDestroy);
  }

  absl::StatusOr<Plan> MakePlan(const BlasProduct& product) const {
    cublasLtMatmulDesc_t raw = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtMatmulDescCreate(&raw, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    Owner<cublasLtMatmulDesc_t> operation(raw, api_.cublasLtMatmulDescDestroy);
    const BlasOperands operands(product);
    ASSIGN_OR_RETURN(auto weight, MakeLayout(operands.weight));
    ASSIGN_OR_RETURN(auto input, MakeLayout(operands.input));
    ASSIGN_OR_RETURN(auto output, MakeLayout(operands.output));
    Plan plan{std::move(operation), std::move(weight), std::move(input), std::move(output)};
    RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T}));
    if (product.bias) {
      RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS}));
    }
    RETURN_IF_ERROR(SetScaling(plan, product.scaling));
    RETURN_IF_ERROR(SetPointers(plan, product));  // the heuristic looks at them
    RETURN_IF_ERROR(FindAlgorithms(operands, plan));
    return plan;
  }

  absl::Status FindAlgorithms(const BlasOperands& operands, Plan& plan) const {
    cublasLtMatmulPreference_t raw = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtMatmulPreferenceCreate(&raw)));
    const Owner<cublasLtMatmulPreference_t> preference(raw, api_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      return Check(
          api_.cublasLtMatmulPreferenceSetAttribute(raw, attribute, &value, sizeof(value)));
    };
    const uint32_t output_alignment = operands.output.alignment;
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_.size()}));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, operands.weight.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, operands.input.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output_alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output_alignment));
    // The other ways to split a sum round its parts to the output's dtype.
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));

    cublasLtMatmulHeuristicResult_t best[kBlasAlgorithms] = {};
    int found = 0;
    const cublasStatus_t status = api_.cublasLtMatmulAlgoGetHeuristic(
        handle_.get(), plan.operation.get(), plan.weight.get(), plan.input.get(), plan.output.get(),
        plan.output.get(), raw, kBlasAlgorithms, best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return absl::OkStatus();
    RETURN_IF_ERROR(Check(status));
    for (const cublasLtMatmulHeuristicResult_t& result : std::span(best, found)) {
      if (result.state == CUBLAS_STATUS_SUCCESS) plan.algorithms.push_back(result.algo);
    }
    return absl::OkStatus();
  }

  const BlasApi api_;
  Buffer workspace_;
  Owner<cublasLtHandle_t> handle_{nullptr, api_.cublasLtDestroy};
  absl::flat_hash_map<Key, Plan> plans_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Blas>> Blas::Create(Buffer workspace) {
  auto blas = std::make_unique<CublasLt>(std::move(workspace));
  RETURN_IF_ERROR(blas->Start());
  return blas;
}

absl::Status Blas::CheckLibrary() { return BlasApi().library.status(); }

absl::Status Blas::CheckFp8() {
  const BlasApi api;
  RETURN_IF_ERROR(api.library.status());
  if (std::min<size_t>(CUBLAS_VERSION, api.cublasLtGetVersion()) >= CHORUS_FP8_BLAS_VERSION)
    return absl::OkStatus();
  return Unsupported("they need cuBLASLt 12.9 or later, also when chorus is built");
}

std::string Blas::DescribeLibrary() {
  const BlasApi api;
  if (!api.library.status().ok()) return "no cuBLASLt";
  const size_t version = api.cublasLtGetVersion();
  return absl::StrFormat("cuBLASLt %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace chorus::cuda
