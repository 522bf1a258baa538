#include "launch/job/job_sizes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "launch/generate/row_settings.h"
#include "launch/output/output_files.h"
#include "launch/scoring/settings.h"

namespace chorus {
namespace {

// Rows branch from far fewer prefixes than run at once.
constexpr int kSeatsPerSnapshot = 4;
constexpr int kFewestSnapshots = 8;
// How many rows of a recurrent model can draft at once.
constexpr int kRollbackStates = 4;
// A window holds several batches, so that rows find those that share their prefix.
constexpr int kBatchesInWindow = 8;
constexpr int kSmallestWindow = 1024;

DraftCosts DraftCostsFor(const DecoderConfig& model, DraftCosts costs) {
  // A further token reads further experts.
  if (model.experts) costs.least_chance = std::max(costs.least_chance, 0.6F);
  // The state is copied, and after a miss, the accepted tokens are computed again.
  if (model.recurrent) costs.overhead += 0.3F;
  return costs;
}

}  // namespace

JobSizes ChooseSizes(const Options& options, const ModelConfig& config, int stages,
                     const BackendDefaults& defaults) {
  const EngineOptions& engine = options.engine;
  const int length =
      std::min(engine.max_sequence_length.value_or(INT32_MAX), config.context_length);
  const int rows = engine.max_batch_size.value_or(stages * defaults.max_batch_size);
  const int tokens = engine.max_batch_tokens.value_or(
      std::max({defaults.max_batch_tokens, static_cast<int>(CeilDiv(rows, stages)),
                engine.chunked_prefill ? 0 : length}));
  const int block_size = engine.block_size.value_or(defaults.block_size);
  const int snapshots = config.decoder.recurrent && engine.prefix_cache
                            ? std::max(rows / kSeatsPerSnapshot, kFewestSnapshots)
                            : 0;
  const bool recurrent = config.decoder.recurrent.has_value();
  const std::optional<Rope>& rope = config.decoder.rope;
  const int rollback_states = recurrent && engine.speculate ? std::min(rows, kRollbackStates) : 0;
  const int alternatives = IsScoring(options.command) ? AlternativesNeeded(options)
                                                      : LogprobLists::Allowed(options).alternatives;
  return {.scheduling = {.max_batch_size = rows,
                         .max_batch_tokens = tokens,
                         .block_size = block_size,
                         .static_batches = engine.static_batches,
                         .chunked_prefill = engine.chunked_prefill,
                         .prefix_cache = engine.prefix_cache,
                         .longest_shared_prompt =
                             rope && rope->usual_length > 0 ? rope->usual_length : INT32_MAX,
                         .micro_batches = stages,
                         .snapshots = snapshots,
                         .recurrent = recurrent,
                         .rollback_states = rollback_states,
                         .drafts = engine.speculate ? DraftCostsFor(config.decoder, defaults.drafts)
                                                    : DraftCosts{},
                         .full_step_tokens = defaults.full_step_tokens,
                         .long_rows_first = IsFileOutput(options.output.path)},
          .executor = {.seats = rows,
                       .max_batch_tokens = tokens,
                       .max_sequence_length = length,
                       .block_size = block_size,
                       .max_alternatives = alternatives,
                       .plans_in_flight = std::max(stages, defaults.plans_in_flight),
                       .snapshots = snapshots + rollback_states,
                       .max_bans = MaxBans(options, config)},
          .decoder = {.dtype = options.model.dtype,
                      .max_batch_tokens = tokens,
                      .logits_rows = defaults.logits_rows,
                      .sequence_parallel = engine.sequence_parallel,
                      .stages = stages,
                      .register_expert_buffers = engine.nvls_dispatcher.value_or(false),
                      .cache_latents = engine.cache_latents.value_or(true)}};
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
