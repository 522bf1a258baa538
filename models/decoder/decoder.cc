#include "models/decoder/decoder.h"

#include <algorithm>

#include "models/decoder/blocks/attention.h"
#include "models/decoder/blocks/latent_attention.h"
#include "models/decoder/blocks/mixture_of_experts.h"
#include "models/decoder/blocks/recurrent.h"
#include "models/decoder/layout.h"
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
        context_{config_, options_.dtype, options_.quantize.cache, backend, parallel_, experts_},
        workspace_(backend,
                   {.tokens = options_.max_batch_tokens,
                    .linear_inputs = config_.hidden_size,
                    .vocab_size = config_.vocab_size,
                    .logits_rows = is_last() ? logits_rows() : 0},
                   parallel_.PaddedTokens(options_.max_batch_tokens)),
        my_layers_(StageLayers(config_, options_.stage, options_.stages)) {
    for (const LayerConfig& layer : config_.layers) {
      halves_.push_back({.block = MakeMixer(layer)});
      halves_.push_back(
          {.block = MakeMlp(layer), .records_routes = options_.records_routes && layer.sparse});
    }
  }

  absl::StatusOr<std::unique_ptr<WeightLoader>> RequestWeights(
      const Checkpoint& checkpoint) override {
    const TensorNames& names = config_.names;
    const int hidden = config_.hidden_size;
    WeightLoader loader(
        checkpoint, names.base, weights_,
        {options_.dtype, options_.quantize, config_.quantization.get(), options_.loading_threads});
    RETURN_IF_ERROR(
        tables_.Request(config_, {parallel_.Mine(vocabulary()), is_first(), is_last()}, loader));
    loader.SetLoading(is_first());
    if (!names.positions.empty()) {
      loader.Request(TableSpec(config_, names.base + names.positions, config_.max_positions,
                               {0, config_.max_positions}, MatrixRole::kDelicate),
                     positions_);
    }
    for (size_t i = 0; i < halves_.size(); ++i) {
      if (!my_layers_.contains(i / 2) && !checkpoint.has_values()) continue;
      loader.SetLoading(my_layers_.contains(i / 2));
      const std::string prefix = absl::StrCat(names.base, names.layers, i / 2, ".");
      const std::string& norm = i % 2 == 0 ? names.attention_norm : names.mlp_norm;
      halves_[i].norm.Request(config_, prefix + norm, hidden, loader);
      halves_[i].block->Request(prefix, loader);
    }
    loader.SetLoading(is_last());
    final_norm_.Request(config_, names.base + names.final_norm, hidden, loader);
    RETURN_IF_ERROR(loader.CheckRequests());
    RETURN_IF_ERROR(RefuseUnusedTensors(checkpoint, config_, loader.Unrequested()));
    return std::make_unique<WeightLoader>(std::move(loader));
  }

  WeightStore& weights() override { return weights_; }

  void FreeWorkspace() override {
    workspace_.Free();
    parallel_.FreeMemory();
    experts_.FreeMemory();
    for (OwnedTensor* tensor :
         {&frequencies_, &residual_, &normed_, &delta_, &rope_table_, &logits_})
      *tensor = {};
    routes_ = {};
  }

  absl::Status AllocateWorkspace() override {
    const int64_t tokens = parallel_.PaddedTokens(options_.max_batch_tokens);
    const int64_t hidden = config_.hidden_size;
    const int64_t logit_count = is_last() ? logits_rows() : 0;
    RETURN_IF_ERROR(ReserveBlocks());
    RETURN_IF_ERROR(workspace_.Allocate());
    RETURN_IF_ERROR(ReserveBlocks());
    ASSIGN_OR_RETURN(residual_, parallel_.AllocateSums(tokens, hidden));
    ASSIGN_OR_RETURN(normed_, backend_.AllocateActivations(tokens, hidden));
    ASSIGN_OR_RETURN(delta_, parallel_.AllocateSums(tokens, hidden));
    // Aligned rows let a GPU use its fastest products, whatever the vocabulary's size.
    ASSIGN_OR_RETURN(logits_, backend_.AllocateTensor(logit_count, RoundUp(config_.vocab_size, 16),
                                                      DType::kF32));
    if (const int64_t routes = RecordedLayers(my_halves()) * RoutesInLayer(tokens); routes > 0) {
      ASSIGN_OR_RETURN(routes_, backend_.Allocate(routes * sizeof(Route)));
    }
    if (config_.rope) {
      ASSIGN_OR_RETURN(frequencies_,
                       backend_.UploadVector(FrequenciesByLength(*config_.rope), DType::kF32));
      const int64_t pairs = std::ssize(config_.rope->frequencies);
      frequencies_.rows = frequencies_.columns / pairs;
      frequencies_.columns = frequencies_.stride = pairs;
      ASSIGN_OR_RETURN(rope_table_,
                       backend_.AllocateTensor(tokens, 2 * frequencies_.columns, DType::kF32));
    }
    RETURN_IF_ERROR(parallel_.Reserve(tokens, {hidden}, backend_.activation_dtype()));
    return parallel_.Reserve(logit_count, vocabulary(), DType::kF32);
  }

  std::vector<KvCacheView> CacheSpecs() const override {
    std::vector<KvCacheView> specs;
    for (const HalfLayer& half : my_halves()) {
      if (const auto spec = half.block->CacheSpec()) specs.push_back(*spec);
    }
    return specs;
  }

  int64_t StateFloats() const override {
    int64_t floats = 0;
    for (const HalfLayer& half : my_halves()) floats += half.block->StateFloats();
    return floats;
  }

  std::span<std::byte> HiddenStates(int64_t tokens) const override {
    return residual_.Rows(parallel_.MyTokens(tokens)).bytes();
  }

  absl::Status Forward(const ModelStep& model_step) override {
    const Batch& batch = model_step.batch;
    const int64_t tokens = std::ssize(batch.tokens);
    BlockStep step{batch, model_step.cohort_tokens, normed_.FirstRows(tokens),
                   delta_.FirstRows(tokens), rope_table_.FirstRows(tokens)};
    step.replayed = model_step.replayed;
    parallel_.BeginStep(step.replayed);
    if (tokens == 0) return ServeOtherRanks(step);

    if (is_first()) RETURN_IF_ERROR(Embed(batch, residual_.FirstRows(tokens)));
    if (config_.rope) {
      backend_.RopeTable(
          batch, {frequencies_, config_.rope->scale, step.rope_table, config_.rope->usual_length});
    }

    // Each norm first adds the output of the block before it.
    AddNormOp add{.residual = residual_.Rows(parallel_.MyTokens(tokens)),
                  .delta_scale = config_.residual_scale};
    const auto add_and_normalize = [&](const Norm& norm, const WeightFormat& next) {
      parallel_.AwaitSums();
      backend_.AddNorm({add.residual, add.delta, add.delta_scale, norm.weights(),
                        parallel_.TokenPart(step.input),
                        options_.sequence_parallel ? WeightFormat() : next});
      add.delta = step.output.Rows(parallel_.MyTokens(step.tokens()));
      return parallel_.GatherTokens(step.input);
    };
    auto cache = model_step.caches.begin();
    Range state;
    const int64_t routes_in_layer = RoutesInLayer(model_step.cohort_tokens);
    int64_t recorded_layers = 0;
    for (const HalfLayer& half : my_halves()) {
      // The last MLP feeds no cache, only logits.
      if (KeepsOnlyRequested(batch) && &half == &halves_.back()) {
        RETURN_IF_ERROR(KeepRequested(add, step));
        if (step.tokens() == 0) {
          return half.block->serves_other_ranks() ? half.block->Forward(step) : absl::OkStatus();
        }
      }
      if (half.block->CacheSpec()) step.cache = *cache++;
      if (half.records_routes)
        step.routes =
            routes_.as<Route>().subspan(recorded_layers++ * routes_in_layer, routes_in_layer);
      state = Range{0, half.block->StateFloats()} + state.end;
      step.states = model_step.states.Columns(state);
      if (half.block->takes_tokens_apart() && parallel_.Staggers(step.tokens())) {
        RETURN_IF_ERROR(ForwardStaggered(half, add, step));
        continue;
      }
      RETURN_IF_ERROR(add_and_normalize(half.norm, half.block->input_format()));
      RETURN_IF_ERROR(half.block->Forward(step));
    }
    if (is_last()) return add_and_normalize(final_norm_, {});
    parallel_.AwaitSums();
    backend_.AddNorm(add);
    return absl::OkStatus();
  }

  bool waits_within_steps() const override { return experts_.plans_on_host(); }

  RouteShape route_shape() const override {
    if (!options_.records_routes) return {};
    RouteShape shape{.top_k = top_k()};
    for (int stage = 0; stage < options_.stages; ++stage)
      shape.layers_by_stage.push_back(
          RecordedLayers(HalvesOf(StageLayers(config_, stage, options_.stages))));
    return shape;
  }

  std::span<Route> RecordedRoutes(int64_t cohort_tokens) const override {
    return routes_.as<Route>().first(RecordedLayers(my_halves()) * RoutesInLayer(cohort_tokens));
  }

  int64_t logits_rows() const override {
    return std::min(options_.logits_rows, options_.max_batch_tokens);
  }

  absl::StatusOr<Tensor> Logits(const Batch& batch, Range rows) override {
    const Tensor selected =
        KeepsOnlyRequested(batch) ? normed_.Rows(rows) : delta_.FirstRows(rows.size());
    const Tensor logits = logits_.FirstRows(rows.size()).Columns({0, config_.vocab_size});
    if (!KeepsOnlyRequested(batch))
      backend_.GatherRows(normed_, batch.requests.subspan(rows.begin, rows.size()), selected);
    backend_.Linear({.input = selected,
                     .weight = &tables_.head(),
                     .scale = config_.logits_scale,
                     .output = parallel_.Part(logits, vocabulary())});
    RETURN_IF_ERROR(parallel_.Gather(logits, vocabulary()));
    return logits;
  }

 private:
  struct HalfLayer {
    Norm norm;
    std::unique_ptr<Block> block;
    bool records_routes = false;
  };

  // Whether `normed_` ends up with a row for each request, and not for each token. A last layer
  // whose routes are recorded must see every token.
  bool KeepsOnlyRequested(const Batch& batch) const {
    return is_last() && batch.requests.size() < batch.tokens.size() &&
           !halves_.back().records_routes;
  }

  int top_k() const { return config_.experts ? config_.experts->routing.top_k : 0; }
  int64_t RoutesInLayer(int64_t tokens) const { return parallel_.PieceSize(tokens) * top_k(); }
  static int RecordedLayers(std::span<const HalfLayer> halves) {
    return static_cast<int>(std::ranges::count_if(halves, &HalfLayer::records_routes));
  }

  std::unique_ptr<Block> MakeMixer(const LayerConfig& layer) const {
    if (layer.recurrent && config_.recurrent) {
      return std::make_unique<RecurrentMixer>(context_, *config_.recurrent);
    }
    if (!config_.latent) return std::make_unique<SelfAttention>(context_, layer);
    return std::make_unique<LatentAttention>(context_, layer, *config_.latent,
                                             options_.cache_latents);
  }

  std::unique_ptr<Block> MakeMlp(const LayerConfig& layer) const {
    if (layer.sparse && config_.experts) {
      return std::make_unique<MixtureOfExperts>(context_, *config_.experts);
    }
    const TensorNames& names = config_.names;
    return std::make_unique<Mlp>(context_, Mlp::Names{names.gate, names.up, names.down},
                                 config_.mlp_size, config_.mlp_bias);
  }

  std::span<const HalfLayer> HalvesOf(Range layers) const {
    return std::span(halves_).subspan(2 * layers.begin, 2 * layers.size());
  }
  std::span<const HalfLayer> my_halves() const { return HalvesOf(my_layers_); }

  absl::Status ReserveBlocks() {
    if (is_last()) workspace_.ExpectFormat(tables_.head());
    for (const HalfLayer& half : my_halves()) {
      workspace_.BeginBlock();
      RETURN_IF_ERROR(half.block->Reserve(workspace_));
    }
    return absl::OkStatus();
  }

  absl::Status ServeOtherRanks(const BlockStep& step) const {
    for (const HalfLayer& half : my_halves()) {
      if (half.block->serves_other_ranks()) RETURN_IF_ERROR(half.block->Forward(step));
    }
    return absl::OkStatus();
  }

  // The pending addition, the norm and the block, for each half of the step's tokens in turn.
  absl::Status ForwardStaggered(const HalfLayer& layer, AddNormOp& add, const BlockStep& step) {
    RETURN_IF_ERROR(parallel_.Stagger(step.output, [&](Range rows) {
      BlockStep part = step;
      part.input = step.input.Rows(rows);
      part.output = step.output.Rows(rows);
      backend_.AddNorm({add.residual.Rows(rows), add.delta ? add.delta.Rows(rows) : Tensor(),
                        add.delta_scale, layer.norm.weights(), part.input,
                        layer.block->input_format()});
      return layer.block->Forward(part);
    }));
    add.delta = step.output;
    return absl::OkStatus();
  }

  // Does the pending addition, and turns the step into one with a token for each request. The
  // residual and the blocks' output swap buffers.
  absl::Status KeepRequested(AddNormOp& add, BlockStep& step) {
    const std::span<const LogitsRequest> requests = step.batch.requests;
    const int64_t count = std::ssize(requests);
    parallel_.AwaitSums();
    if (count > 0) {
      backend_.AddNorm(add);
      ASSIGN_OR_RETURN(const Tensor whole, parallel_.AllTokens(add.residual, step.input));
      backend_.GatherRows(whole, requests, delta_.FirstRows(count));
    }
    add.residual = delta_.Rows(parallel_.MyTokens(count));
    add.delta = {};
    step.input = normed_.FirstRows(count);
    step.output = residual_.FirstRows(count);
    return absl::OkStatus();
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
  const BlockContext context_;
  Workspace workspace_;
  const Range my_layers_;

  WeightStore weights_{backend_};
  Vocabulary tables_;
  Matrix positions_;
  std::vector<HalfLayer> halves_;  // those of other stages have no weights
  Norm final_norm_;
  OwnedTensor frequencies_;

  OwnedTensor residual_;
  OwnedTensor normed_;
  OwnedTensor delta_;
  OwnedTensor rope_table_;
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
