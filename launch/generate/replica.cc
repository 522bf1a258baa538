#include "launch/generate/replica.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "launch/generate/row_settings.h"
#include "models/checkpoint/safetensors.h"
#include "models/decoder/decoder.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/cpu_backend.h"
#include "runtime/util/status.h"

namespace chorus {
namespace {

constexpr double kGiB = 0x1p30;
// Shares of the memory that is free once the weights are in.
constexpr double kDefaultCacheShare = 0.5;
constexpr double kLargestCacheShare = 0.9;
// A cache of the default size keeps at least this many tokens of finished rows for reuse.
constexpr int64_t kIdleTokens = 32768;

}  // namespace

absl::Status Replica::Start() {
  const EngineOptions& engine = options_.engine;
  Communicator& all = world_.all();
  ASSIGN_OR_RETURN(const Mesh mesh, Annotate(Mesh::Create(all.size(), engine.parallel),
                                             absl::StrCat("--tp ", engine.parallel.tensor)));
  if (mesh.Size(Axis::kData) > 1) {
    return Unsupported("the job has ", all.size(), " ranks and --tp ", engine.parallel.tensor,
                       ", and this release has no data-parallel replicas; give --tp ", all.size());
  }
  ASSIGN_OR_RETURN(tensor_group_, all.Split(mesh.Group(Axis::kTensor, all.rank())[0]));

  ASSIGN_OR_RETURN(const cpu::CoreShare cores, cpu::ShareCores(world_.node()));
  if (world_.uses_mpi() && cores.bound_to_one_core) {
    console_.Notice(
        "each rank is bound to one core, and the machine has more; give mpirun --bind-to none");
  }
  ASSIGN_OR_RETURN(backend_, MakeCpuBackend({.threads = engine.threads.value_or(cores.threads),
                                             .ranks_on_node = world_.node().size(),
                                             .instruction_set = engine.instruction_set,
                                             .plain_attention = engine.plain_attention}));
  return absl::OkStatus();
}

absl::Status Replica::Fit(const ModelConfig& config) {
  const EngineOptions& engine = options_.engine;
  RETURN_IF_ERROR(CheckTensorParallelSize(config.decoder, tensor_group_->size()));
  if (engine.max_sequence_length > config.context_length) {
    console_.Notice(absl::StrCat("--max-seq-length is lowered to the model's context of ",
                                 config.context_length, " tokens"));
  }
  max_sequence_length_ =
      std::min(engine.max_sequence_length.value_or(INT32_MAX), config.context_length);

  const BackendDefaults defaults = backend_->defaults();
  const int batch_size = engine.max_batch_size.value_or(defaults.max_batch_size);
  const int tokens = std::max(
      {defaults.max_batch_tokens, batch_size, engine.chunked_prefill ? 0 : max_sequence_length_});
  scheduling_ = {.max_batch_size = batch_size,
                 .max_batch_tokens = engine.max_batch_tokens.value_or(tokens),
                 .block_size = engine.block_size.value_or(defaults.block_size),
                 .static_batches = engine.static_batches,
                 .chunked_prefill = engine.chunked_prefill,
                 .prefix_cache = engine.prefix_cache};
  return absl::OkStatus();
}

absl::Status Replica::LoadWeights(const ModelConfig& config, const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const auto checkpoint, OpenSafetensors(folder));
  const DecoderOptions decoder{
      .dtype = options_.model.dtype,
      .max_batch_tokens = scheduling_.max_batch_tokens,
      .deterministic = options_.engine.deterministic,
      .on_notice = [this](std::string_view text) { console_.Notice(text); }};
  ASSIGN_OR_RETURN(model_,
                   LoadDecoder(config.decoder, decoder, *checkpoint, *backend_, *tensor_group_));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Replica::CountBlocks() {
  constexpr int64_t kMeasuredTokens = 4096;  // enough to hide a back end's rounding
  const int block_size = scheduling_.block_size;
  const double block_bytes = 1.0 * Executor::CacheBytes(*backend_, *model_, kMeasuredTokens) /
                             kMeasuredTokens * block_size;
  const auto free = static_cast<double>(backend_->FreeBytes());
  const std::optional<double> asked = options_.engine.cache_gb;
  double bytes = asked ? *asked * kGiB : kDefaultCacheShare * free;
  if (bytes > kLargestCacheShare * free) {
    bytes = kLargestCacheShare * free;
    console_.Notice(absl::StrFormat(
        "--kv-cache-buffer-size-gb is lowered to %.2f, to fit the free memory", bytes / kGiB));
  }
  // Slots are numbered in 32 bits. Ranks differ in memory and in heads, and the least one decides.
  const auto mine =
      static_cast<int64_t>(std::min(bytes / block_bytes, 1.0 * (INT32_MAX / block_size)));
  ASSIGN_OR_RETURN(const std::vector<int64_t> counts, AllGatherValue(*tensor_group_, mine));
  if (std::ranges::min(counts) > 0) return std::ranges::min(counts);
  return Invalid(
      absl::StrFormat("a cache of %.3g GiB holds no block of %d tokens, which takes %.3g GiB; "
                      "raise --kv-cache-buffer-size-gb or lower --block-size-tokens",
                      bytes / kGiB, block_size, block_bytes / kGiB));
}

absl::Status Replica::AllocateCache() {
  ASSIGN_OR_RETURN(scheduling_.blocks, CountBlocks());
  scheduling_.idle_block_allowance =
      options_.engine.cache_gb ? scheduling_.blocks : CeilDiv(kIdleTokens, scheduling_.block_size);
  const ExecutorOptions executor{.seats = scheduling_.max_batch_size,
                                 .max_batch_tokens = scheduling_.max_batch_tokens,
                                 .max_sequence_length = max_sequence_length_,
                                 .block_size = scheduling_.block_size,
                                 .blocks = scheduling_.blocks,
                                 .max_alternatives = LogprobLists(options_.sampling).alternatives,
                                 .plans_in_flight = backend_->defaults().plans_in_flight};
  ASSIGN_OR_RETURN(executor_, Executor::Create(executor, *backend_, *model_, *tensor_group_));
  return absl::OkStatus();
}

}  // namespace chorus
