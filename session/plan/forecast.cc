#include "session/plan/forecast.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "models/checkpoint/no_weights.h"
#include "session/plan/counting_backend.h"
#include "session/plan/counting_group.h"
#include "session/plan/nccl_memory.h"
#include "session/session.h"
#include "session/sizes.h"
#include "util/status.h"

namespace chorus::plan {
namespace {

std::shared_ptr<SessionSetup> CountingSetup(const Hardware& hardware, const Mesh& mesh, int rank) {
  auto setup = std::make_shared<SessionSetup>();
  setup->mesh = mesh;
  setup->rank = rank;
  auto backend = std::make_unique<CountingBackend>(hardware);
  AddCountingGroups(hardware, backend.get(), *setup);
  setup->experts.hosts = std::make_unique<MirroredHosts>(hardware, mesh, Axis::kAllExperts, rank);
  setup->device = {.backend = std::move(backend), .deterministic = hardware.deterministic};
  return setup;
}

// One rank's session, on a back end and groups that only count.
class PlannedRank {
 public:
  PlannedRank(const Hardware& hardware, const Mesh& mesh, int rank)
      : memory_{.rank = rank},
        setup_(CountingSetup(hardware, mesh, rank)),
        backend_(static_cast<CountingBackend&>(*setup_->device.backend)),
        tensor_(static_cast<CountingGroup&>(*setup_->tensor.devices)),
        pipeline_(static_cast<CountingGroup&>(*setup_->pipeline.devices)),
        experts_(static_cast<CountingGroup&>(*setup_->experts.devices)),
        expert_tensor_(static_cast<CountingGroup&>(*setup_->expert_tensor.devices)) {}

  int stage() const { return pipeline_.rank(); }
  const RankMemory& memory() const { return memory_; }

  // As in a job, NCCL takes its memory before the weights and the cache do.
  absl::Status Connect(const PlannedSession& options, const Hardware& hardware) {
    if (!hardware.footprint.defaults.dedicated_memory) return absl::OkStatus();
    const bool all_to_all = options.engine.sequence_parallel && hardware.deterministic;
    const auto bytes_of = [&](const CountingGroup& group, int direct_peers) {
      return NcclGroupBytes(group.size(), direct_peers, hardware.has_nvlink);
    };
    // Peers on other nodes share one set of buffers. A stage receives from only one rank.
    const int64_t estimate =
        bytes_of(tensor_, all_to_all ? tensor_.RanksOnMyNode() - 1 : 0) + bytes_of(pipeline_, 1) +
        bytes_of(experts_, experts_.RanksOnMyNode() - 1) + bytes_of(expert_tensor_, 0);
    const std::optional<double> given_gb = options.plan.nccl_gb;
    memory_.nccl_bytes =
        estimate > 0 && given_gb ? static_cast<int64_t>(*given_gb * kGiB) : estimate;
    ASSIGN_OR_RETURN(nccl_, Annotate(backend_.Allocate(memory_.nccl_bytes), "for NCCL"));
    return absl::OkStatus();
  }

  absl::Status Load(const DecoderConfig& config, const SessionSizes& sizes) {
    setup_->config.decoder = config;
    setup_->sizes = sizes;
    if (backend_.defaults().dedicated_memory && tensor_.size() > 1) {
      setup_->sizes.decoder.tensor_links.overlap_rows = OverlapRows(backend_.defaults());
    }
    ASSIGN_OR_RETURN(session_, Session::LoadWeights(setup_, NoWeights()));
    memory_.weight_bytes = backend_.matrix_bytes();
    memory_.buffer_bytes = backend_.taken_bytes() - memory_.weight_bytes - memory_.nccl_bytes;
    return absl::OkStatus();
  }

  std::vector<CacheNeed> CacheNeeds() const { return session_->CacheNeeds(); }

  // Lowers `executor` to what this rank alone has room for.
  absl::Status FitCache(std::optional<double> asked_gb, Console& console,
                        ExecutorOptions& executor) const {
    return session_->FitCache(asked_gb, console, executor);
  }

  absl::Status AllocateCache(const ExecutorOptions& executor) {
    const int64_t before = backend_.taken_bytes();
    RETURN_IF_ERROR(session_->AllocateCache(executor));
    memory_.cache_bytes = backend_.taken_bytes() - before;
    return absl::OkStatus();
  }

  // The time of one step. Call it only once, as the counters are never reset.
  absl::StatusOr<double> Time(const StepPlan& plan) {
    Model& model = session_->model();
    const double clearing_the_cache = backend_.seconds();
    const std::vector<KvCacheView> caches = model.CacheSpecs();
    ASSIGN_OR_RETURN(const OwnedTensor states,
                     backend_.AllocateTensor(0, model.StateFloats(), DType::kF32));
    const Batch batch = backend_.BeginStep(plan, {});
    const bool replayed = backend_.defaults().dedicated_memory && plan.Kind() != StepKind::kHeavy;
    RETURN_IF_ERROR(
        model.Forward({.batch = batch, .caches = caches, .states = states, .replayed = replayed}));
    if (stage() + 1 < pipeline_.size()) {
      RETURN_IF_ERROR(pipeline_.Send(model.HiddenStates(std::ssize(plan.tokens)), stage() + 1));
    } else {
      const int64_t count = std::ssize(batch.requests);
      for (int64_t first = 0; first < count; first += model.logits_rows()) {
        const Range rows{first, std::min(first + model.logits_rows(), count)};
        ASSIGN_OR_RETURN(const Tensor logits, model.Logits(batch, rows));
        backend_.Sample(batch, {logits, batch.requests.subspan(first, rows.size())});
      }
    }
    return backend_.seconds() - clearing_the_cache + tensor_.seconds() + pipeline_.seconds() +
           experts_.seconds() + expert_tensor_.seconds();
  }

 private:
  RankMemory memory_;
  std::shared_ptr<SessionSetup> setup_;
  // Owned by `setup_`.
  CountingBackend& backend_;
  CountingGroup& tensor_;
  CountingGroup& pipeline_;
  CountingGroup& experts_;
  CountingGroup& expert_tensor_;
  Buffer nccl_;
  std::unique_ptr<Session> session_;
};

// The last rank of a tensor group has the largest shards, so it is enough to try that one. If the
// heads don't divide evenly, any rank may need an extra KV head, and all are tried.
int TensorRanksToTry(const DecoderConfig& model, int ranks) {
  std::vector<int> heads;
  for (const auto* block : model.All<AttentionConfig>())
    heads.insert(heads.end(), {block->heads, block->kv_heads});
  for (const auto* block : model.All<LatentConfig>()) heads.push_back(block->heads);
  for (const auto* block : model.All<RecurrentConfig>())
    heads.insert(heads.end(), {block->shape.heads, block->shape.key_heads});
  const auto even = [ranks](int count) { return count % ranks == 0 || ranks % count == 0; };
  return std::ranges::all_of(heads, even) ? 1 : ranks;
}

// As in a real session, takes the minimum over the ranks of the states, and then of the blocks.
absl::Status FitCache(const std::deque<PlannedRank>& ranks, std::optional<double> asked_gb,
                      std::vector<std::string>& notices, ExecutorOptions& executor) {
  std::vector<std::vector<CacheNeed>> needs;
  needs.reserve(ranks.size());
  for (const PlannedRank& rank : ranks) needs.push_back(rank.CacheNeeds());
  executor.tables = ChooseTables(
      std::move(needs), {executor.block_size, executor.max_sequence_length, executor.seats});
  const ExecutorOptions wanted = executor;
  Console silent;
  for (const PlannedRank& rank : ranks) {
    ExecutorOptions mine = wanted;
    RETURN_IF_ERROR(rank.FitCache(asked_gb, silent, mine));
    if (mine.seats + mine.snapshots < executor.seats + executor.snapshots) executor = mine;
  }
  if (executor.seats < wanted.seats) {
    notices.push_back(absl::StrCat("recurrent states lower --max-batch-size to ", executor.seats));
  }
  Console console([&](std::string_view notice) { notices.emplace_back(notice); });
  int64_t blocks = INT64_MAX;
  for (const PlannedRank& rank : ranks) {
    ExecutorOptions mine = executor;
    RETURN_IF_ERROR(rank.FitCache(asked_gb, console, mine));
    blocks = std::min(blocks, mine.blocks);
  }
  executor.blocks = blocks;
  return absl::OkStatus();
}

// A steady-state step: `rows` are halfway through their responses, and prefill of new prompts keeps
// pace with the rows that finish.
StepPlan TypicalStep(const Workload& workload, int64_t rows, int max_batch_tokens) {
  const double tokens_per_row = 1.0 * workload.tokens() / workload.new_tokens;
  const auto tokens = std::min<int64_t>(std::llround(rows * tokens_per_row), max_batch_tokens);
  const auto decoding = std::max<int64_t>(std::llround(tokens / tokens_per_row), 1);
  StepPlan plan;
  for (int32_t seat = 0; seat < decoding; ++seat) {
    plan.tokens.push_back({0, workload.prompt_tokens + workload.new_tokens / 2, seat, 0});
    plan.logits.push_back({.token_index = seat});
  }
  for (auto seat = static_cast<int32_t>(decoding); std::ssize(plan.tokens) < tokens; ++seat) {
    const auto count = static_cast<int32_t>(
        std::min<int64_t>(workload.prompt_tokens, tokens - std::ssize(plan.tokens)));
    const int32_t first = (workload.prompt_tokens - count) / 2;
    for (int32_t i = 0; i < count; ++i) plan.tokens.push_back({0, first + i, seat, 0});
  }
  return plan;
}

// Each stage works on a micro-batch of its own, and the slowest sets the pace.
absl::StatusOr<Roofline> Estimate(std::deque<PlannedRank>& ranks, const Forecast& forecast,
                                  const Workload& workload, int max_batch_tokens) {
  const int stages = forecast.sizes.pipeline;
  const StepPlan plan = TypicalStep(workload, CeilDiv(forecast.rows, stages), max_batch_tokens);
  double slowest = 0;
  for (PlannedRank& rank : ranks) {
    ASSIGN_OR_RETURN(const double seconds, rank.Time(plan));
    slowest = std::max(slowest, seconds);
  }
  // Unlike TypicalStep, this does not round to whole rows.
  const double most = 1.0 * max_batch_tokens * workload.new_tokens / workload.tokens();
  const double decoding = std::min(1.0 * forecast.rows / stages, most);
  return Roofline{forecast.replicas * decoding / slowest, stages * slowest};
}

}  // namespace

const RankMemory& Forecast::fullest() const {
  return *std::ranges::max_element(ranks, {}, &RankMemory::total_bytes);
}

absl::StatusOr<Forecast> ForecastLayout(const PlannedSession& options, const ModelConfig& config,
                                        const Hardware& hardware, const Workload& workload,
                                        const ParallelSizes& sizes) {
  ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create(hardware.ranks, sizes));
  const SessionSizes wanted =
      ChooseSizes(options, options.limits, config, sizes.pipeline, hardware.footprint.defaults);
  std::deque<PlannedRank> ranks;
  for (int stage = 0; stage < sizes.pipeline; ++stage) {
    const int end = (stage + 1) * (hardware.ranks / sizes.pipeline);
    for (int rank = end - TensorRanksToTry(config.decoder, sizes.tensor); rank < end; ++rank) {
      PlannedRank& planned = ranks.emplace_back(hardware, mesh, rank);
      RETURN_IF_ERROR(planned.Connect(options, hardware));
      RETURN_IF_ERROR(planned.Load(config.decoder, wanted));
    }
  }

  Forecast forecast{.sizes = sizes, .replicas = mesh.Size(Axis::kData)};
  ExecutorOptions executor = wanted.executor;
  RETURN_IF_ERROR(FitCache(ranks, options.engine.cache_gb, forecast.notices, executor));
  forecast.cache_tokens = executor.cache_tokens();
  forecast.rows = std::min<int64_t>(
      executor.seats,
      executor.blocks / executor.tables.BlocksFor(workload.tokens(), executor.block_size));
  if (forecast.rows == 0) {
    const int64_t longest = executor.tables.LongestSequence(executor.blocks, executor.block_size);
    return absl::ResourceExhaustedError(
        absl::StrCat("the cache holds ", longest, " tokens, and a row has ", workload.tokens()));
  }

  forecast.ranks.resize(sizes.pipeline);
  for (PlannedRank& rank : ranks) {
    RETURN_IF_ERROR(rank.AllocateCache(executor));
    RankMemory& fullest = forecast.ranks[rank.stage()];
    if (rank.memory().total_bytes() >= fullest.total_bytes()) fullest = rank.memory();
  }
  if (hardware.speeds) {
    ASSIGN_OR_RETURN(forecast.roofline,
                     Estimate(ranks, forecast, workload, executor.max_batch_tokens));
  }
  return forecast;
}

}  // namespace chorus::plan
