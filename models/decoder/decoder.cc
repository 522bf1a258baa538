#include "models/decoder/decoder.h"

#include <algorithm>

#include "models/decoder/layout.h"
#include "models/decoder/residual.h"
#include "models/decoder/unused_tensors.h"
#include "models/decoder/vocabulary.h"
#include "util/status.h"

namespace chorus {
namespace {

class Decoder final : public LoadedModel {
 public:
  Decoder(DecoderConfig config, const DecoderOptions& options, Backend& backend,
          Communicator& tensor_group)
      : config_(std::move(config)),
        options_(options),
        backend_(backend),
        parallel_(backend, tensor_group, options_.deterministic, options_.sequence_parallel,
                  options_.tensor_links),
        experts_(backend, options_.expert_groups, options_.deterministic,
                 options_.register_expert_buffers),
        ropes_(config_.ropes, backend),
        stream_(MakeResidualStream(config_, backend, parallel_, options_.sequence_parallel)),
        workspace_(backend,
                   {.tokens = options_.max_batch_tokens,
                    .linear_inputs = config_.hidden_size,
                    .vocab_size = config_.vocab_size,
                    .logits_rows = is_last() ? logits_rows() : 0},
                   parallel_.PaddedTokens(options_.max_batch_tokens)) {
    for (int stage = 0; stage < options_.stages; ++stage) AddStage(stage);
  }

  absl::StatusOr<std::unique_ptr<WeightLoader>> RequestWeights(
      const Checkpoint& checkpoint) override {
    const OuterWeights outer = config_.Declare();
    WeightLoader loader(
        checkpoint, config_.names.base, weights_,
        {options_.dtype, options_.quantize, config_.quantization.get(), options_.loading_threads});
    RETURN_IF_ERROR(
        tables_.Request(config_, {parallel_.Mine(vocabulary()), is_first(), is_last()}, loader));
    loader.SetLoading(is_first());
    if (outer.positions) {
      WeightSpec positions = outer.positions.Whole();
      positions.may_be_padded = true;
      loader.Request(std::move(positions), positions_);
    }
    for (int stage = 0; stage < options_.stages; ++stage) {
      if (stage != options_.stage && !checkpoint.has_values()) continue;
      loader.SetLoading(stage == options_.stage);
      for (Entry& entry : stages_[stage]) Request(entry, loader);
    }
    loader.SetLoading(is_last());
    final_.gates.Request(config_.final_gates, {config_.names.base, config_.hidden_size}, loader);
    final_.before.Request(outer.final_norm, config_.final_norm.epsilon, loader);
    RETURN_IF_ERROR(loader.CheckRequests());
    RETURN_IF_ERROR(RefuseUnusedTensors(checkpoint, config_, loader.Unrequested()));
    return std::make_unique<WeightLoader>(std::move(loader));
  }

  WeightStore& weights() override { return weights_; }

  void FreeWorkspace() override {
    workspace_.Free();
    parallel_.FreeMemory();
    experts_.FreeMemory();
    stream_->Free();
    ropes_.Free();
    carried_.Free();
    logits_ = {};
    routes_ = {};
    handover_ = {};
  }

  absl::Status AllocateWorkspace() override {
    const int64_t tokens = parallel_.PaddedTokens(options_.max_batch_tokens);
    const int64_t hidden = config_.hidden_size;
    const int64_t logit_count = is_last() ? logits_rows() : 0;
    RETURN_IF_ERROR(ReserveBlocks());
    RETURN_IF_ERROR(workspace_.Allocate());
    RETURN_IF_ERROR(ReserveBlocks());
    RETURN_IF_ERROR(stream_->Allocate(tokens, hidden));
    RETURN_IF_ERROR(carried_.Allocate(backend_, tokens));
    if (const size_t carried = carried_.TravellingBytes(tokens); carried > 0) {
      ASSIGN_OR_RETURN(handover_,
                       backend_.Allocate(stream_->Passed(tokens).bytes().size() + carried));
    }
    // Aligned rows let a GPU use its fastest products, whatever the vocabulary's size.
    ASSIGN_OR_RETURN(logits_, backend_.AllocateTensor(logit_count, RoundUp(config_.vocab_size, 16),
                                                      DType::kF32));
    if (const int64_t routes = RecordedLayers(mine()) * RoutesInLayer(tokens); routes > 0) {
      ASSIGN_OR_RETURN(routes_, backend_.Allocate(routes * sizeof(Route)));
    }
    RETURN_IF_ERROR(ropes_.Allocate(tokens));
    RETURN_IF_ERROR(parallel_.Reserve(tokens, {hidden}, backend_.activation_dtype()));
    return parallel_.Reserve(logit_count, vocabulary(), DType::kF32);
  }

  std::vector<KvCacheView> CacheSpecs() const override {
    std::vector<KvCacheView> specs;
    for (const Entry& entry : mine())
      std::ranges::copy(entry.block->CacheSpecs(), std::back_inserter(specs));
    return specs;
  }

  int64_t StateFloats() const override {
    int64_t floats = 0;
    for (const Entry& entry : mine()) floats += entry.block->StateFloats();
    return floats;
  }

  std::span<std::byte> HiddenStates(int64_t tokens) const override {
    const std::span<std::byte> stream = StreamBytes(tokens);
    if (handover_.size() == 0) return stream;
    return handover_.as<std::byte>().first(stream.size() + carried_.TravellingBytes(tokens));
  }

  absl::Status Forward(const ModelStep& step) override {
    const int64_t tokens = std::ssize(step.batch.tokens);
    parallel_.BeginStep(step.replayed);
    stream_->Begin(tokens);
    if (tokens == 0) return RunBlocks(step);
    if (is_first()) {
      RETURN_IF_ERROR(Embed(step.batch, stream_->Start(tokens)));
      stream_->TakeEmbeddings();
    } else {
      TakeOver(tokens);
    }
    ropes_.Fill(step.batch);
    RETURN_IF_ERROR(RunBlocks(step));
    if (is_last()) return stream_->tokens() > 0 ? stream_->End(final_) : absl::OkStatus();
    stream_->Flush();
    HandOver(tokens);
    return absl::OkStatus();
  }

  bool waits_within_steps() const override { return experts_.plans_on_host(); }

  RouteShape route_shape() const override {
    if (!options_.records_routes) return {};
    RouteShape shape{.top_k = top_k_};
    for (const Stage& stage : stages_) shape.layers_by_stage.push_back(RecordedLayers(stage));
    return shape;
  }

  std::span<Route> RecordedRoutes(int64_t cohort_tokens) const override {
    return routes_.as<Route>().first(RecordedLayers(mine()) * RoutesInLayer(cohort_tokens));
  }

  int64_t logits_rows() const override {
    return std::min(options_.logits_rows, options_.max_batch_tokens);
  }

  absl::StatusOr<Tensor> Logits(const Batch& batch, Range rows) override {
    const Tensor selected = KeepsOnlyRequested(batch) ? stream_->normalized().Rows(rows)
                                                      : stream_->scratch().FirstRows(rows.size());
    const Tensor logits = logits_.FirstRows(rows.size()).Columns({0, config_.vocab_size});
    const Tensor share = parallel_.Part(logits, vocabulary());
    if (!KeepsOnlyRequested(batch)) {
      backend_.GatherRows(stream_->normalized(), batch.requests.subspan(rows.begin, rows.size()),
                          selected);
    }
    backend_.Linear({.input = selected,
                     .weight = &tables_.head(),
                     .scale = config_.logits_scale,
                     .output = share});
    if (config_.logits_cap > 0) backend_.Rescale({.values = share, .soft_cap = config_.logits_cap});
    RETURN_IF_ERROR(parallel_.Gather(logits, vocabulary()));
    return logits;
  }

 private:
  // A block in its place. Those of other stages get no weights.
  struct Entry {
    const BlockConfig* config;
    int layer;
    std::unique_ptr<Block> block;
    size_t caches = 0;
    bool records_routes = false;
    BlockEdges edges;
    OwnedTensor layer_scale;  // only in a layer's last
  };
  using Stage = std::vector<Entry>;

  void AddStage(int stage) {
    const Range layers = StageLayers(config_, stage, options_.stages);
    Stage& entries = stages_.emplace_back();
    for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
      const BlockContext context{layer,
                                 stage,
                                 config_.hidden_size,
                                 options_.dtype,
                                 options_.quantize.cache,
                                 options_.cache_latents,
                                 options_.block_size,
                                 options_.max_sequence_length,
                                 backend_,
                                 parallel_,
                                 experts_,
                                 ropes_,
                                 carried_,
                                 lent_caches_};
      for (const BlockConfig& config : config_.layers[layer].blocks) {
        Entry& entry = entries.emplace_back(&config, layer, MakeBlock(config.kind, context));
        entry.caches = entry.block->CacheSpecs().size();
        entry.records_routes =
            options_.records_routes && std::holds_alternative<ExpertsConfig>(config.kind);
      }
    }
  }
  const Stage& mine() const { return stages_[options_.stage]; }

  void Request(Entry& entry, WeightLoader& loader) const {
    const BlockConfig& config = *entry.config;
    const LayerConfig& layer = config_.layers[entry.layer];
    const WeightScope scope = config_.ScopeOf(entry.layer);
    entry.edges.gates.Request(config.gates, scope, loader);
    entry.edges.before.Request(config.DeclareNormBefore(scope), config.norm_before.epsilon, loader);
    entry.block->Request(scope, loader);
    entry.edges.after.Request(config.DeclareNormAfter(scope), config.norm_after.epsilon, loader);
    if (const Weight scale = layer.DeclareScale(scope); scale && &config == &layer.blocks.back())
      loader.Request(scale.Whole(), entry.layer_scale);
  }

  absl::Status ReserveBlocks() {
    if (is_last()) workspace_.ExpectFormat(tables_.head());
    for (const Entry& entry : mine()) {
      workspace_.BeginBlock();
      workspace_.ExpectProducts({&entry.edges.gates.projection});
      RETURN_IF_ERROR(entry.block->Reserve(workspace_));
    }
    return absl::OkStatus();
  }

  absl::Status RunBlocks(const ModelStep& model_step) {
    BlockStep step{.batch = model_step.batch,
                   .cohort_tokens = model_step.cohort_tokens,
                   .replayed = model_step.replayed};
    const int64_t routes_in_layer = RoutesInLayer(step.cohort_tokens);
    Range caches;
    Range state;
    int64_t recorded_layers = 0;
    for (const Entry& entry : mine()) {
      if (&entry == &mine().back() && KeepsOnlyRequested(step.batch))
        RETURN_IF_ERROR(stream_->KeepRequested(step.batch.requests));
      caches = Range{0, static_cast<int64_t>(entry.caches)} + caches.end;
      state = Range{0, entry.block->StateFloats()} + state.end;
      step.caches = model_step.caches.subspan(caches.begin, caches.size());
      step.states = model_step.states.Columns(state);
      if (entry.records_routes)
        step.routes =
            routes_.as<Route>().subspan(recorded_layers++ * routes_in_layer, routes_in_layer);
      RETURN_IF_ERROR(stream_->Run(entry.edges, *entry.block, step));
      if (entry.layer_scale) stream_->Multiply(entry.layer_scale);
    }
    return absl::OkStatus();
  }

  // Whether the last block takes only the tokens that need logits, as it feeds no cache. One whose
  // routes are recorded must see every token.
  bool KeepsOnlyRequested(const Batch& batch) const {
    const Entry& last = mine().back();
    return is_last() && batch.requests.size() < batch.tokens.size() &&
           stream_->can_keep_requested() && last.block->reads_only_input() && !last.records_routes;
  }

  // Stages pass on the stream where it lies, unless carried tensors go with it.
  std::span<std::byte> StreamBytes(int64_t tokens) const {
    return stream_->Passed(tokens).Rows(parallel_.MyTokens(tokens)).bytes();
  }
  void HandOver(int64_t tokens) {
    if (handover_.size() == 0) return;
    const std::span<std::byte> stream = StreamBytes(tokens);
    if (!stream.empty()) backend_.Copy(stream, handover_.data());
    carried_.Pack(backend_, tokens, handover_.data() + stream.size());
  }
  void TakeOver(int64_t tokens) {
    if (handover_.size() == 0) return;
    const std::span<std::byte> stream = StreamBytes(tokens);
    if (!stream.empty()) backend_.Copy({handover_.data(), stream.size()}, stream.data());
    carried_.Unpack(backend_, tokens, handover_.data() + stream.size());
  }

  int64_t RoutesInLayer(int64_t tokens) const { return parallel_.PieceSize(tokens) * top_k_; }
  static int RecordedLayers(const Stage& stage) {
    return static_cast<int>(std::ranges::count_if(stage, &Entry::records_routes));
  }

  bool is_first() const { return options_.stage == 0; }
  bool is_last() const { return options_.stage + 1 == options_.stages; }
  SplitAxis vocabulary() const { return {config_.vocab_size}; }

  absl::Status Embed(const Batch& batch, const Tensor& output) {
    backend_.Embed(batch, {.table = &tables_.embedding(),
                           .first_row = parallel_.Mine(vocabulary()).begin,
                           .scale = config_.embedding_scale,
                           .output = parallel_.Addend(output)});
    RETURN_IF_ERROR(parallel_.Sum(output));
    if (positions_.rows > 0) {
      const Range rows = parallel_.MyTokens(output.rows);
      Batch mine = batch;
      mine.tokens = batch.tokens.subspan(rows.begin, rows.size());
      backend_.Embed(mine, {.table = &positions_,
                            .by_position = true,
                            .accumulate = true,
                            .output = output.Rows(rows)});
    }
    return absl::OkStatus();
  }

  const DecoderConfig config_;
  const DecoderOptions options_;
  Backend& backend_;
  TensorParallel parallel_;
  ExpertParallel experts_;
  RopeTables ropes_;
  std::unique_ptr<ResidualStream> stream_;
  Workspace workspace_;
  CarriedTensors carried_;
  LentCaches lent_caches_;
  const int top_k_ =
      config_.Has<ExpertsConfig>() ? config_.Find<ExpertsConfig>()->routing.top_k : 0;

  WeightStore weights_{backend_};
  Vocabulary tables_;
  Matrix positions_;
  std::vector<Stage> stages_;
  BlockEdges final_;

  Buffer handover_;
  OwnedTensor logits_;
  Buffer routes_;  // see RecordedRoutes
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoadedModel>> LoadDecoder(const DecoderConfig& config,
                                                         const DecoderOptions& options,
                                                         const Checkpoint& checkpoint,
                                                         Backend& backend,
                                                         Communicator& tensor_group) {
  auto decoder = std::make_unique<Decoder>(config, options, backend, tensor_group);
  ASSIGN_OR_RETURN(const auto loader, decoder->RequestWeights(checkpoint));
  RETURN_IF_ERROR(loader->LoadAll());
  absl::Status workspace = decoder->AllocateWorkspace();
  if (absl::IsResourceExhausted(workspace)) {
    workspace = absl::ResourceExhaustedError(absl::StrCat(
        "the weights fit, but not the buffers for a step of ", options.max_batch_tokens,
        " tokens (", workspace.message(), "); lower --max-batch-tokens, or raise --tp or --pp"));
  }
  RETURN_IF_ERROR(workspace);
  RETURN_IF_ERROR(backend.Finish());
  return decoder;
}

}  // namespace chorus
