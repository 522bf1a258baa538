#include "runtime/cuda/blas.h"

#include <cublasLt.h>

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

// Of every row, in bytes, up to the 256 that cuBLASLt assumes unless it is told.
uint32_t AlignmentOf(const Tensor& tensor, const std::byte* also = nullptr) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(tensor.data) |
                        reinterpret_cast<uintptr_t>(also) | tensor.stride * SizeOf(tensor.dtype);
  return uint32_t{1} << std::countr_zero(bits | 256);
}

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
    const Key key{LayoutOf(product.input), LayoutOf(product.weight),
                  LayoutOf(product.output, product.bias.data), static_cast<bool>(product.bias)};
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
    if (product.bias)
      RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data));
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

  using Shape = std::tuple<int64_t, int64_t, int64_t, DType, uint32_t>;
  using Key = std::tuple<Shape, Shape, Shape, bool>;

  struct Plan {
    Owner<cublasLtMatmulDesc_t> operation;
    Owner<cublasLtMatrixLayout_t> weight;
    Owner<cublasLtMatrixLayout_t> input;
    Owner<cublasLtMatrixLayout_t> output;
    std::vector<cublasLtMatmulAlgo_t> algorithms;
  };

  static Shape LayoutOf(const Tensor& tensor, const std::byte* bias = nullptr) {
    return {tensor.rows, tensor.columns, tensor.stride, tensor.dtype, AlignmentOf(tensor, bias)};
  }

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

  absl::StatusOr<Owner<cublasLtMatrixLayout_t>> MakeLayout(const Tensor& tensor) const {
    cublasLtMatrixLayout_t layout = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtMatrixLayoutCreate(
        &layout, BlasTypeOf(tensor.dtype), tensor.columns, tensor.rows, tensor.stride)));
    return Owner<cublasLtMatrixLayout_t>(layout, api_.cublasLtMatrixLayoutDestroy);
  }

  absl::StatusOr<Plan> MakePlan(const BlasProduct& product) const {
    cublasLtMatmulDesc_t raw = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtMatmulDescCreate(&raw, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    Owner<cublasLtMatmulDesc_t> operation(raw, api_.cublasLtMatmulDescDestroy);
    ASSIGN_OR_RETURN(auto weight, MakeLayout(product.weight));
    ASSIGN_OR_RETURN(auto input, MakeLayout(product.input));
    ASSIGN_OR_RETURN(auto output, MakeLayout(product.output));
    Plan plan{std::move(operation), std::move(weight), std::move(input), std::move(output)};
    RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{CUBLAS_OP_T}));
    if (product.bias) {
      RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS}));
      RETURN_IF_ERROR(Set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data));
    }
    RETURN_IF_ERROR(FindAlgorithms(product, plan));
    return plan;
  }

  absl::Status FindAlgorithms(const BlasProduct& product, Plan& plan) const {
    cublasLtMatmulPreference_t raw = nullptr;
    RETURN_IF_ERROR(Check(api_.cublasLtMatmulPreferenceCreate(&raw)));
    const Owner<cublasLtMatmulPreference_t> preference(raw, api_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      return Check(
          api_.cublasLtMatmulPreferenceSetAttribute(raw, attribute, &value, sizeof(value)));
    };
    const uint32_t output_alignment = AlignmentOf(product.output, product.bias.data);
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_.size()}));
    RETURN_IF_ERROR(
        prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(product.weight)));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(product.input)));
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

std::string Blas::DescribeLibrary() {
  const BlasApi api;
  if (!api.library.status().ok()) return "no cuBLASLt";
  const size_t version = api.cublasLtGetVersion();
  return absl::StrFormat("cuBLASLt %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace chorus::cuda
