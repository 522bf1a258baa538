#include "session/sizes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "util/status.h"

namespace chorus {
namespace {

// There are far fewer shared prefixes, each needing a snapshot, than running rows.
constexpr int kSeatsPerSnapshot = 4;
constexpr int kFewestSnapshots = 8;
// How many rows of a recurrent model can draft at once.
constexpr int kRollbackStates = 4;
// The window of waiting rows holds several batches, so that rows with a common prefix meet in it.
constexpr int kBatchesInWindow = 8;
constexpr int kSmallestWindow = 1024;
// A KV cache that grows in host memory keeps at least this many tokens of finished rows for reuse.
constexpr int64_t kIdleTokens = 32768;
constexpr int64_t kAllBlocks = INT64_MAX;

DraftCosts DraftCostsFor(const DecoderConfig& model, DraftCosts costs) {
  // Each drafted token makes the step read the weights of more experts.
  if (model.Has<ExpertsConfig>()) costs.least_chance = std::max(costs.least_chance, 0.6F);
  // A draft costs a copy of the state, and after a rejection the accepted tokens are recomputed.
  if (model.Has<RecurrentConfig>()) costs.overhead += 0.3F;
  return costs;
}

}  // namespace

void SessionSizes::TakeCacheSizes(const ExecutorOptions& fitting) {
  executor = fitting;
  // If memory limits the recurrent states, prefix snapshots take priority over draft rollback.
  scheduling.rollback_states = std::max(fitting.snapshots - scheduling.snapshots, 0);
  if (fitting.snapshots == 0 && scheduling.snapshots > 0) scheduling.prefix_cache = false;
  scheduling.max_batch_size = fitting.seats;
  scheduling.snapshots = fitting.snapshots - scheduling.rollback_states;
  scheduling.blocks = fitting.blocks;
  scheduling.tables = fitting.tables;
  scheduling.id_blocks = fitting.id_blocks();
  if (scheduling.idle_block_allowance == kAllBlocks)
    scheduling.idle_block_allowance = fitting.id_blocks();
}

absl::Status CheckLimits(const RequestLimits& limits, const ModelConfig& config) {
  const DecoderConfig& model = config.decoder;
  if (limits.routed_experts && !model.Has<ExpertsConfig>())
    return Invalid("--return-routed-experts needs a model with experts, and this one has none");
  return absl::OkStatus();
}

SessionSizes ChooseSizes(const SessionOptions& options, const RequestLimits& limits,
                         const ModelConfig& config, int stages, const BackendDefaults& defaults) {
  const EngineOptions& engine = options.engine;
  const int length =
      std::min(engine.max_sequence_length.value_or(INT32_MAX), config.context_length);
  const int rows = engine.max_batch_size.value_or(stages * defaults.max_batch_size);
  const int tokens = engine.max_batch_tokens.value_or(
      std::max({defaults.max_batch_tokens, static_cast<int>(CeilDiv(rows, stages)),
                engine.scheduling.chunked_prefill ? 0 : length}));
  const int block_size = engine.block_size.value_or(defaults.block_size);
  const bool recurrent = config.decoder.Has<RecurrentConfig>();
  const int snapshots = recurrent && engine.scheduling.prefix_cache
                            ? std::max(rows / kSeatsPerSnapshot, kFewestSnapshots)
                            : 0;
  const int rollback_states = recurrent && engine.speculate ? std::min(rows, kRollbackStates) : 0;

  SchedulerOptions scheduling = engine.scheduling;
  scheduling.max_batch_size = rows;
  scheduling.max_batch_tokens = tokens;
  scheduling.block_size = block_size;
  scheduling.idle_block_allowance =
      engine.cache_gb || defaults.dedicated_memory ? kAllBlocks : CeilDiv(kIdleTokens, block_size);
  for (const Rope& rope : config.decoder.ropes) {
    if (rope.usual_length == 0) continue;
    (rope.switches ? scheduling.longest_short_sequence : scheduling.longest_shared_prompt) =
        rope.usual_length;
  }
  scheduling.micro_batches = stages;
  scheduling.snapshots = snapshots;
  scheduling.recurrent = recurrent;
  scheduling.rollback_states = rollback_states;
  if (engine.speculate) scheduling.drafts = DraftCostsFor(config.decoder, defaults.drafts);
  scheduling.full_step_tokens = defaults.full_step_tokens;
  const int draft_tokens =
      std::max(scheduling.drafts.step_tokens, scheduling.drafts.forced_step_tokens);
  return {.scheduling = scheduling,
          .executor = {.seats = rows,
                       .max_batch_tokens = tokens,
                       .max_sequence_length = length,
                       .block_size = block_size,
                       .max_alternatives = limits.max_alternatives,
                       .plans_in_flight = std::max(stages, defaults.plans_in_flight),
                       .snapshots = snapshots + rollback_states,
                       .max_bans = limits.max_bans,
                       .max_biases = limits.max_biases,
                       .max_masks = limits.guides ? std::min(tokens, rows + draft_tokens) : 0,
                       .mask_words = static_cast<int>(MaskWordsFor(config.decoder.vocab_size))},
          .decoder = {.dtype = options.model.dtype,
                      .quantize = options.model.quantize,
                      .max_batch_tokens = tokens,
                      .max_sequence_length = length,
                      .block_size = block_size,
                      .logits_rows = defaults.logits_rows,
                      .sequence_parallel = engine.sequence_parallel,
                      .stages = stages,
                      .register_expert_buffers = engine.nvls_dispatcher.value_or(false),
                      .cache_latents = engine.cache_latents.value_or(true),
                      .records_routes = limits.routed_experts}};
}

int WindowRows(const SchedulerOptions& scheduling) {
  return std::max(kBatchesInWindow * scheduling.max_batch_size, kSmallestWindow);
}

std::string FlagsOf(const ParallelSizes& sizes) {
  std::string flags = absl::StrCat("--tp ", sizes.tensor, " --pp ", sizes.pipeline);
  if (sizes.expert > 1) absl::StrAppend(&flags, " --ep ", sizes.expert);
  if (sizes.expert_tensor > 1) absl::StrAppend(&flags, " --etp ", sizes.expert_tensor);
  return flags;
}

}  // namespace chorus
