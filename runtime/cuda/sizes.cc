#include "runtime/cuda/sizes.h"

#include <algorithm>

#include "runtime/cuda/attention_planner.h"

namespace chorus::cuda {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kSections = 10;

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
          // A step with drafts is no graph, and the host does not work ahead of it.
          .drafts = {.step_tokens = rows / 4, .least_chance = 0.15F, .overhead = 0.5F}};
}

int64_t HeadroomBytes(int64_t memory_bytes) { return std::min(memory_bytes / 16, 2 * kGiB); }

size_t BlasWorkspaceBytes(int capability) {
  return size_t{capability >= 90 ? 32U : 4U} << 20;  // as NVIDIA advises
}

size_t MatrixBytes(const MatrixShape& shape) {
  return shape.parts * shape.rows * RoundUp(shape.columns * SizeOf(shape.dtype), kMatrixAlignment);
}

size_t KvBytes(const KvCacheView& layer, int64_t slots) {
  return slots * layer.heads * (layer.head_dim + layer.stored_value_dim()) * SizeOf(layer.dtype);
}

ScratchSizes::ScratchSizes(const WorkLimits& limits, const CudaOptions& options, bool with_blas) {
  const int64_t columns = std::max(limits.linear_inputs, with_blas ? limits.linear_outputs : 0);
  linear = MatrixBytes({limits.tokens, columns, options.dtype});

  constexpr size_t kTokenBytes = sizeof(PlannedToken) + sizeof(LogitsRequest) + sizeof(MergeTask) +
                                 sizeof(AttentionTask) + sizeof(int32_t);
  const AttentionPlanner planner(limits, options.share.gpu.multiprocessors, options.deterministic);
  const int64_t partials = planner.partial_capacity();
  step_inputs = (limits.tokens + 1) * kTokenBytes + partials * sizeof(AttentionTask) +
                planner.MostSharedTasks(limits.tokens) * sizeof(SharedTask) +
                kUpdatesAtOnce * sizeof(BlockUpdate) + kSections * kSectionAlignment;
  if (!options.plain_attention) {
    attention_partials = partials * limits.heads * PartialFloats(limits.head_dim) * sizeof(float);
  }
  sampler = limits.logits_rows * limits.vocab_size * sizeof(float);
}

Footprint FootprintOf(const CudaOptions& options) {
  const Gpu& gpu = options.share.gpu;
  const bool with_blas = !options.deterministic;
  return {.defaults = DefaultsFor(gpu.memory_bytes),
          .activation_dtype = options.dtype,
          .opening_bytes = with_blas ? static_cast<int64_t>(BlasWorkspaceBytes(gpu.capability)) : 0,
          .headroom_bytes = HeadroomBytes(gpu.memory_bytes),
          .matrix_bytes = MatrixBytes,
          .kv_cache_bytes = KvBytes,
          .reserved_bytes = [options, with_blas](const WorkLimits& limits) {
            const ScratchSizes sizes(limits, options, with_blas);
            return sizes.linear + sizes.step_inputs + sizes.attention_partials.value_or(0) +
                   2 * sizes.sampler;
          }};
}

}  // namespace chorus::cuda
