#include "runtime/cuda/sizes.h"

#include <algorithm>

#include "runtime/cuda/attention_planner.h"
#include "runtime/cuda/expansion_plan.h"
#include "runtime/cuda/kernels/chunked_scan_sizes.h"
#include "runtime/cuda/kernels/coded_cache.h"
#include "runtime/cuda/vendor/expert_scratch.h"
#include "runtime/cuda/vendor_plans.h"
#include "runtime/quantized_rows.h"

namespace chorus::cuda {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kSections = 16;

bool ExpandsLatents(const WorkLimits& limits, const CudaOptions& options) {
  return !options.deterministic && !options.plain_attention &&
         ExpansionBytes(limits, options.dtype) > 0;
}

// For the contexts of a step's prompts. A step with longer ones takes the portable kernel.
int64_t WidenedKeysBytes(const WorkLimits& limits) {
  constexpr int64_t kKeysForToken = 8;
  constexpr int64_t kLeastKeys = 2048;
  if (!limits.quantized_keys) return 0;
  const int64_t keys = std::max(kKeysForToken * limits.tokens, kLeastKeys);
  return std::min(keys * WidenedKeyBytes(limits.kv_heads, limits.head_dim), kGiB / 4);
}

// For the pieces of FlashInfer's attention, or the operands of CUTLASS's product.
int64_t VendorScratchBytes(const WorkLimits& limits, int multiprocessors) {
  const bool latents = limits.head_dim == kLatentDim + kLatentRopeDim;
  const int64_t pieces = PieceBytes(MostPieces(limits.tokens, multiprocessors, latents),
                                    limits.heads, limits.head_dim);
  const int64_t route_values = limits.expert_inputs + limits.expert_outputs;
  const int64_t ones =
      limits.quantized_inputs
          ? UnitScaleBytes(limits.routes, limits.expert_outputs, limits.expert_inputs)
          : 0;
  return std::max(pieces + WidenedKeysBytes(limits),
                  limits.routes > 0 ? ExpertScratchBytes(limits.routes, route_values) + ones : 0);
}

}  // namespace

// A step's buffers grow with these, and should leave nearly all of the memory to the cache.
BackendDefaults DefaultsFor(int64_t memory_bytes) {
  const int rows = memory_bytes >= 32 * kGiB ? 512 : memory_bytes >= 12 * kGiB ? 256 : 64;
  return {.max_batch_size = rows,
          .max_batch_tokens = 16 * rows,
          .block_size = 16,
          .plans_in_flight = kPlansInFlight,
          .logits_rows = rows,
          .dedicated_memory = true,
          .full_step_tokens = 2 * rows,
          // The host does not work ahead of a step with drafts.
          .drafts = {.step_tokens = rows / 4,
                     .least_chance = 0.15F,
                     .overhead = 0.5F,
                     .forced_step_tokens = rows / 2}};
}

int64_t HeadroomBytes(int64_t memory_bytes) { return std::min(memory_bytes / 16, 2 * kGiB); }

bool HasFp8Products(const CudaOptions& options) {
  return options.takes_candidates() && options.dtype != DType::kF32 &&
         options.share.gpu.capability == kVendorCapability;
}

size_t BlasWorkspaceBytes(int capability) {
  return size_t{capability >= 90 ? 32U : 4U} << 20;  // as NVIDIA advises
}

size_t MatrixBytes(const MatrixShape& shape) {
  if (shape.format.is_quantized()) return QuantizedPlanes(shape).bytes;
  return shape.parts * shape.rows * RoundUp(shape.columns * SizeOf(shape.dtype), kMatrixAlignment);
}

size_t KvBytes(const KvCacheView& layer, int64_t slots) {
  if (layer.code != CodeType::kNone) return slots * CodedCache(layer).slot_bytes();
  return slots * layer.heads * (layer.head_dim + layer.stored_value_dim()) * SizeOf(layer.dtype);
}

ScratchSizes::ScratchSizes(const WorkLimits& limits, const CudaOptions& options, bool with_blas) {
  const int64_t columns = std::max(limits.linear_inputs, with_blas ? limits.linear_outputs : 0);
  linear = MatrixBytes({limits.tokens, columns, options.dtype});

  constexpr size_t kTokenBytes = sizeof(PlannedToken) + sizeof(LogitsRequest) + sizeof(MergeTask) +
                                 sizeof(AttentionTask) + sizeof(int32_t);
  const AttentionPlanner planner(limits, options.share.gpu.multiprocessors, options.deterministic);
  const int64_t partials = planner.partial_capacity();
  const int64_t light_tasks = planner.MostLightTasks(kMostLightTokens);
  step_inputs = (limits.tokens + 1) * kTokenBytes +
                (partials + light_tasks) * sizeof(AttentionTask) + sizeof(planner.bounds()) +
                planner.MostSharedTasks(limits.tokens) * sizeof(SharedTask) +
                kUpdatesAtOnce * sizeof(BlockUpdate) + kSections * kSectionAlignment;
  if (!options.plain_attention) {
    attention_partials = partials * limits.heads * PartialFloats(limits.head_dim) * sizeof(float);
  }
  sampler = limits.logits_rows * limits.vocab_size * sizeof(float);

  expands_latents = ExpandsLatents(limits, options);
  if (expands_latents) {
    shared = ExpansionBytes(limits, options.dtype);
    step_inputs += limits.tokens * (sizeof(PlannedToken) + sizeof(GatheredContext));
  }
  if (!options.takes_candidates()) return;
  if (FitsChunkedScan(limits.recurrence, options.dtype))
    shared = std::max(shared, ChunkedScanScratchBytes(limits.recurrence, limits.tokens));
  if (limits.quantized_inputs && HasFp8Products(options))
    fp8_inputs = Fp8InputBytes(limits.tokens, limits.linear_inputs);
  if (with_blas && options.dtype != DType::kF32) {
    size_t bytes =
        std::min<int64_t>(limits.quantized_values * SizeOf(options.dtype), kMostWidenedBytes);
    if (limits.quantized_inputs && HasFp8Products(options)) {
      // For SpreadScales. The weight's own scales take far less than widening it does.
      bytes += limits.tokens * CeilDiv(limits.linear_inputs, kFp8Block) * sizeof(float);
    }
    shared = std::max(shared, bytes);
  }
  const Gpu& gpu = options.share.gpu;
  if (gpu.capability == kVendorCapability && options.dtype == DType::kBF16) {
    shared = std::max<size_t>(shared, VendorScratchBytes(limits, gpu.multiprocessors));
    step_inputs += kMostAttentionCandidates / 2 *
                   MostVendorPlanBytes(limits.tokens, limits.heads, gpu.multiprocessors);
  }
}

Footprint FootprintOf(const CudaOptions& options) {
  const Gpu& gpu = options.share.gpu;
  const bool with_blas = options.takes_candidates();
  return {.defaults = DefaultsFor(gpu.memory_bytes),
          .activation_dtype = options.dtype,
          .opening_bytes = with_blas ? static_cast<int64_t>(BlasWorkspaceBytes(gpu.capability)) : 0,
          .headroom_bytes = HeadroomBytes(gpu.memory_bytes),
          .matrix_bytes = MatrixBytes,
          .kv_cache_bytes = KvBytes,
          .reserved_bytes =
              [options, with_blas](const WorkLimits& limits) {
                const ScratchSizes sizes(limits, options, with_blas);
                return sizes.linear + sizes.fp8_inputs + sizes.step_inputs +
                       sizes.attention_partials.value_or(0) + sizes.shared + 2 * sizes.sampler;
              },
          .quantizes_inputs =
              [has_fp8 = HasFp8Products(options)](const WeightFormat& format) {
                return has_fp8 && FitsFp8Products(format);
              },
          .expanded_tokens = [options](const WorkLimits& limits, const StepPlan& plan) -> int64_t {
            if (!ExpandsLatents(limits, options)) return 0;
            std::vector<TokenRun> runs;
            FindRuns(plan.tokens, runs);
            return PlanExpansion(limits, runs, options.share.gpu.multiprocessors).tokens;
          }};
}

}  // namespace chorus::cuda
