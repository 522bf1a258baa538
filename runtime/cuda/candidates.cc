#include "runtime/cuda/candidates.h"

#include <algorithm>

#include "runtime/cuda/kernels/attention_work.h"
#include "runtime/cuda/kernels/chunked_scan_sizes.h"
#include "runtime/cuda/vendor/work_lists.h"

namespace chorus::cuda {
namespace {

// cuBLASLt leaves an activation to a second kernel.
const ProductShape* AsBlasProduct(const OpShape& any, int64_t tokens) {
  const auto* shape = std::get_if<ProductShape>(&any);
  const bool fits = shape != nullptr && (tokens > kFewTokens ||
                                         (!shape->gated && shape->activation == Activation::kNone));
  return fits ? shape : nullptr;
}

// A quantised weight is first widened. That moves several times its bytes, which a few tokens
// cannot make up for.
bool BlasSupports(const OpShape& any, int64_t tokens) {
  constexpr int64_t kMostTokensOnCodes = 32;
  const ProductShape* shape = AsBlasProduct(any, tokens);
  return shape != nullptr &&
         (shape->weight.code == CodeType::kNone ||
          (tokens > kMostTokensOnCodes && shape->dtype != DType::kF32 && shape->inputs % 8 == 0));
}

// All rows must be multiples of 16 bytes.
bool Fp8BlasSupports(const OpShape& any, int64_t tokens) {
  const ProductShape* shape = AsBlasProduct(any, tokens);
  return shape != nullptr && shape->weight.fp8_inputs && shape->dtype != DType::kF32 &&
         shape->inputs % kFp8Alignment == 0 && shape->rows % 8 == 0 &&
         (shape->weight.group_size == 0 || tokens >= kBlockScaledTokens);
}

const AttentionShape* AsVendorAttention(const OpShape& any, bool decoding, CacheKind kind) {
  const auto* shape = std::get_if<AttentionShape>(&any);
  const bool fits = shape != nullptr && shape->decoding == decoding && shape->kind == kind &&
                    shape->dtype == DType::kBF16;
  return fits ? shape : nullptr;
}

// FlashInfer gives each key head equally many query heads.
bool FitsPagedKernels(const AttentionShape& shape) {
  const bool even_groups =
      shape.kv_heads == 1 ||
      (shape.head_offset == 0 && shape.heads == shape.kv_heads * shape.heads_per_kv);
  return even_groups && HasUsualHeadSize(shape.cache());
}

// An 8-bit cache is first widened.
bool PrefillSupports(const OpShape& any, int64_t /*tokens*/) {
  const AttentionShape* shape = AsVendorAttention(any, false, CacheKind::kKeysAndValues);
  return shape != nullptr && FitsPagedKernels(*shape);
}

// It reads expanded keys and values, which have 16 bits whatever the cache has.
bool RaggedSupports(const OpShape& any, int64_t /*tokens*/) {
  const AttentionShape* shape = AsVendorAttention(any, false, CacheKind::kLatents);
  return shape != nullptr && shape->expanded_key_dim == 192 && shape->expanded_value_dim == 128 &&
         shape->window == 0 && !shape->sinks;
}

// Its pieces take a second kernel to merge.
bool DecodeSupports(const OpShape& any, int64_t tokens) {
  const AttentionShape* shape = AsVendorAttention(any, true, CacheKind::kKeysAndValues);
  return shape != nullptr && FitsPagedKernels(*shape) && shape->code == CodeType::kNone &&
         shape->heads <= shape->kv_heads * kDecodeTileHeads && tokens > kFewTokens;
}

bool LatentSupports(const OpShape& any, int64_t /*tokens*/) {
  const AttentionShape* shape = AsVendorAttention(any, true, CacheKind::kLatents);
  return shape != nullptr && shape->value_dim == kLatentDim &&
         shape->head_dim == kLatentDim + kLatentRopeDim && shape->kv_heads == 1 &&
         shape->window == 0 && shape->code == CodeType::kNone && !shape->sinks;
}

// Its loads and stores move 16 bytes.
const ExpertsShape* AsCutlassProduct(const OpShape& any) {
  const auto* shape = std::get_if<ExpertsShape>(&any);
  const bool fits = shape != nullptr && shape->dtype == DType::kBF16 && shape->experts > 0 &&
                    shape->inputs % 8 == 0 && shape->rows % (shape->gated ? 16 : 8) == 0;
  return fits ? shape : nullptr;
}

bool CutlassSupports(const OpShape& any, int64_t /*routes*/) {
  const ExpertsShape* shape = AsCutlassProduct(any);
  return shape != nullptr && shape->weight.code == CodeType::kNone;
}

bool Fp8CutlassSupports(const OpShape& any, int64_t /*routes*/) {
  const ExpertsShape* shape = AsCutlassProduct(any);
  return shape != nullptr && shape->weight.fp8_inputs && shape->inputs % kFp8Alignment == 0;
}

// Its copies and stores move 16 bytes, and it takes a scale for at least 32 columns.
bool FitsWarpGroups(const auto& shape, bool fp32_output) {
  const bool whole_stores = fp32_output ? !shape.gated : shape.rows % (shape.gated ? 16 : 8) == 0;
  return shape.dtype == DType::kBF16 && shape.inputs > 0 && shape.inputs % 8 == 0 &&
         shape.rows > 0 && whole_stores && shape.weight.group_size % 32 == 0;
}

bool WarpGroupsSupport(const OpShape& any, int64_t size) {
  if (const auto* shape = std::get_if<ExpertsShape>(&any))
    return shape->experts > 0 && FitsWarpGroups(*shape, /*fp32_output=*/false);
  const auto* shape = std::get_if<ProductShape>(&any);
  return shape != nullptr && size > kFewTokens && FitsWarpGroups(*shape, shape->fp32_output);
}

bool Fp8WarpGroupsSupport(const OpShape& any, int64_t size) {
  const auto allows = [](const auto* shape) {
    return shape != nullptr && shape->weight.fp8_inputs && shape->inputs % kFp8Alignment == 0;
  };
  return WarpGroupsSupport(any, size) &&
         (allows(std::get_if<ProductShape>(&any)) || allows(std::get_if<ExpertsShape>(&any)));
}

// A small dense product leaves most multiprocessors without one of its large tiles.
bool PaysForWarpGroups(const OpShape& any, int64_t size) {
  const auto* shape = std::get_if<ProductShape>(&any);
  return shape == nullptr || size * shape->rows >= 1 << 17;
}

bool ChunkedScanSupports(const OpShape& any, int64_t tokens) {
  const auto* shape = std::get_if<ScanShape>(&any);
  return shape != nullptr && FitsChunkedScan(shape->sizes(), shape->dtype) && tokens >= kLongRun;
}

constexpr Candidate BlasCandidate(int index, std::string_view name) {
  return {static_cast<Kernel>(static_cast<int>(Kernel::kFirstBlas) + index), name,
          KernelSource::kCublasLt, BlasSupports};
}

constexpr Candidate Fp8BlasCandidate(int index, std::string_view name) {
  return {static_cast<Kernel>(static_cast<int>(Kernel::kFirstFp8Blas) + index), name,
          KernelSource::kCublasLtFp8, Fp8BlasSupports};
}

constexpr KernelSource kVendor = KernelSource::kVendorLibrary;

constexpr Candidate kKernels[] = {
    {Kernel::kPortable, "portable", KernelSource::kOurs,
     [](const OpShape&, int64_t) { return true; }},
    Fp8BlasCandidate(0, "cublaslt-fp8-1"),
    Fp8BlasCandidate(1, "cublaslt-fp8-2"),
    Fp8BlasCandidate(2, "cublaslt-fp8-3"),
    Fp8BlasCandidate(3, "cublaslt-fp8-4"),
    BlasCandidate(0, "cublaslt-1"),
    BlasCandidate(1, "cublaslt-2"),
    BlasCandidate(2, "cublaslt-3"),
    BlasCandidate(3, "cublaslt-4"),
    BlasCandidate(4, "cublaslt-5"),
    BlasCandidate(5, "cublaslt-6"),
    BlasCandidate(6, "cublaslt-7"),
    BlasCandidate(7, "cublaslt-8"),
    {Kernel::kFlashInferPrefill, "flashinfer-prefill", kVendor, PrefillSupports},
    {Kernel::kFlashInferRagged, "flashinfer-ragged", kVendor, RaggedSupports},
    {Kernel::kFlashInferDecode, "flashinfer-decode", kVendor, DecodeSupports},
    {Kernel::kFlashInferLatent, "flashinfer-latent", kVendor, LatentSupports},
    {Kernel::kCutlassBy128, "cutlass-128", kVendor, CutlassSupports},
    {Kernel::kCutlassBy32, "cutlass-32", kVendor, CutlassSupports},
    {Kernel::kCutlassFp8, "cutlass-fp8", kVendor, Fp8CutlassSupports},
    {Kernel::kWarpGroups, "warp-groups", KernelSource::kOursForHopper, WarpGroupsSupport},
    {Kernel::kFp8WarpGroups, "warp-groups-fp8", KernelSource::kOursForHopper, Fp8WarpGroupsSupport},
    {Kernel::kChunkedScan, "chunked-scan", KernelSource::kOurs, ChunkedScanSupports},
};

static_assert(std::ranges::all_of(kKernels, [](const Candidate& candidate) {
  return &candidate == &kKernels[static_cast<int>(candidate.kernel)];
}));

// The size at which `known` has as much work as `shape` has at `size`, if they are the same op.
// Where tokens are sent only to their experts' ranks, the share of the routes that end here changes
// with each step.
std::optional<int64_t> SizeAs(const OpShape& known, const OpShape& shape, int64_t size) {
  const auto* tried = std::get_if<ExpertsShape>(&known);
  const auto* experts = std::get_if<ExpertsShape>(&shape);
  if (tried == nullptr || experts == nullptr)
    return known == shape ? std::optional(size) : std::nullopt;
  ExpertsShape respread = *experts;
  respread.all_experts = tried->all_experts;
  respread.routes_per_input = tried->routes_per_input;
  if (respread != *tried) return std::nullopt;
  return size * tried->all_experts / std::max<int64_t>(experts->all_experts, 1);
}

}  // namespace

std::span<const Candidate> AllKernels() { return kKernels; }

std::optional<Kernel> FindKernel(std::string_view name) {
  const Candidate* found = std::ranges::find(kKernels, name, &Candidate::name);
  return found != std::end(kKernels) ? std::optional(found->kernel) : std::nullopt;
}

void KernelChoices::Set(const OpShape& shape, int64_t size, Kernel kernel) {
  const auto found = std::ranges::find(entries_, shape, &Entry::shape);
  (found != entries_.end() ? *found : entries_.emplace_back(shape)).by_size[size] = kernel;
}

Kernel KernelChoices::For(const OpShape& shape, int64_t size) const {
  const auto untried = [&](bool fp8) {
    if (takes_warp_groups && (insists || PaysForWarpGroups(shape, size)))
      return Kernel::kWarpGroups;
    if (!trusts_blas) return Kernel::kPortable;
    return fp8 && trusts_fp8_blas ? Kernel::kFirstFp8Blas : Kernel::kFirstBlas;
  };
  Kernel kernel = untried(Fp8BlasSupports(shape, size));
  for (const Entry& entry : entries_) {
    const std::optional<int64_t> like_size = SizeAs(entry.shape, shape, size);
    if (!like_size) continue;
    auto nearest = entry.by_size.lower_bound(*like_size);
    if (nearest == entry.by_size.end()) --nearest;
    kernel = nearest->second;
    const KernelSource source = CandidateOf(kernel).source;
    const bool fp8 = source == KernelSource::kCublasLtFp8;
    if (nearest->first != size && (fp8 || source == KernelSource::kCublasLt)) kernel = untried(fp8);
    break;
  }
  return CandidateOf(kernel).supports(shape, size) ? kernel : Kernel::kPortable;
}

}  // namespace chorus::cuda
