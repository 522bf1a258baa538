#include "models/decoder/blocks/compressed_attention.h"

#include <cmath>

#include "runtime/sparse_ops.h"
#include "util/status.h"

namespace chorus {

CompressedAttention::CompressedAttention(const BlockContext& context,
                                         const CompressedConfig& config)
    : Block(context),
      config_(config),
      pieces_(config.PiecesFor(parallel_.ranks())),
      axis_{int64_t{config.groups} * pieces_, config.group_rank / pieces_},
      recent_(AttendedEntries(context, config.head_dim, config.rope_dim)) {
  const Range mine = parallel_.Mine({axis_.units});
  heads_ = Range{mine.begin / pieces_, CeilDiv(mine.end, pieces_)} * (config.heads / config.groups);
  if (config.rate > 0) compressor_.emplace(context_, config, recent_);
  if (const std::optional<IndexerConfig>& indexer = config.indexer) {
    indexer_.emplace(context_, *indexer, config.rate, indexer->head_dim - config.rope_dim);
    index_compressor_.emplace(context_, config, indexer_->keys());
  }
  recent_.window = config.window;
}

void CompressedAttention::Request(const WeightScope& scope, WeightLoader& loader) {
  const CompressedWeights weights = config_.Declare(scope);
  Module down = weights.query_down;
  down.weight.segments = Joined({down.weight.segments, weights.key.weight.segments});
  down_.RequestWhole(down, loader);
  query_norm_.Request(weights.query_norm, config_.norm_epsilon, loader);
  key_norm_.Request(weights.key_norm, config_.norm_epsilon, loader);
  query_up_.Request(weights.query_up, {heads_ * config_.head_dim}, loader);
  loader.Request(weights.sinks.Share({heads_}), sinks_);
  if (compressor_) compressor_->Request(weights.compressor, loader);
  if (index_compressor_) index_compressor_->Request(weights.index_compressor, loader);
  if (indexer_) indexer_->Request(weights.indexer, loader);

  std::vector<WeightSpec> parts;
  parts.reserve(axis_.units);
  for (int64_t piece = 0; piece < axis_.units; ++piece)
    parts.push_back(
        weights.group_outputs.weight.Share({Range{piece, piece + 1} * axis_.unit_size}));
  loader.RequestParts(std::move(parts), parallel_.Mine({axis_.units}), group_outputs_);
  output_.RequestOutput(weights.output, parallel_, axis_, loader);
}

absl::Status CompressedAttention::Reserve(Workspace& space) {
  space.ExpectProducts({&down_.weight, &query_up_.weight, &group_outputs_, &output_.weight});
  space.ExpectSparseAttention();
  compressed_ = space.Take(down_.weight.rows);
  queries_ = space.Take(query_up_.weight.rows);
  attended_ = space.Take(query_up_.weight.rows);
  if (compressor_) compressor_->Reserve(space);
  if (index_compressor_) index_compressor_->Reserve(space);
  if (indexer_) indexer_->Reserve(space);
  ASSIGN_OR_RETURN(of_groups_, TakeJoined(space, axis_));
  return absl::OkStatus();
}

std::vector<KvCacheView> CompressedAttention::CacheSpecs() const {
  std::vector<KvCacheView> specs = {recent_.RoomSpec()};
  if (compressor_) compressor_->AddCacheSpecs(specs);
  if (index_compressor_) index_compressor_->AddCacheSpecs(specs);
  return specs;
}

absl::Status CompressedAttention::Forward(const BlockStep& step) const {
  const Tensor compressed = compressed_.FirstRows(step.tokens());
  const Tensor query_latents = compressed.Columns({0, config_.query_rank});
  const Tensor keys = compressed.Columns({config_.query_rank, compressed.columns});
  const Tensor queries = queries_.FirstRows(step.tokens());
  const Tensor of_groups = of_groups_.FirstRows(step.tokens());

  backend_.Linear(down_.Op(step.input, compressed));
  key_norm_.Apply(backend_, keys, keys);
  Rotate(keys);
  backend_.StoreEntries(step.batch, {keys, recent_.In(step.caches[0])});

  query_norm_.Apply(backend_, query_latents, query_latents);
  backend_.Linear(query_up_.Op(query_latents, queries));
  backend_.GatedNorm({.values = queries,
                      .norm = {.epsilon = config_.norm_epsilon, .weightless = true},
                      .group = config_.head_dim,
                      .output = queries});
  Rotate(queries);

  const Tensor attended = Attend(step, query_latents, queries);
  // The values are the keys, and so are rotated by their positions. Turning the result back by the
  // token's own leaves only their distances.
  Rotate(attended, /*backwards=*/true);
  // If groups are cut, a rank has one piece or two, which may be of the same group.
  const int64_t input_step = attended.columns > config_.group_inputs() ? config_.group_inputs() : 0;
  backend_.HeadLinear(
      {attended, input_step, &group_outputs_, parallel_.Part(of_groups, axis_), axis_.unit_size});
  return parallel_.Project(output_.Op(of_groups, step.output), axis_);
}

void CompressedAttention::Rotate(const Tensor& values, bool backwards) const {
  backend_.Rotate({.values = values.Columns({config_.head_dim - config_.rope_dim, values.columns}),
                   .heads = static_cast<int>(values.columns / config_.head_dim),
                   .head_step = config_.head_dim,
                   .rope_table = context_.ropes.Of(config_.rope, values.rows),
                   .interleaved = true,
                   .backwards = backwards});
}

Tensor CompressedAttention::Attend(const BlockStep& step, const Tensor& query_latents,
                                   const Tensor& queries) const {
  SparseAttentionOp op{.queries = queries,
                       .heads = static_cast<int>(heads_.size()),
                       .recent = recent_.In(step.caches[0]),
                       .window = config_.window,
                       .scale = static_cast<float>(1 / std::sqrt(config_.head_dim)),
                       .sinks = sinks_,
                       .output = attended_.FirstRows(step.tokens())};
  if (compressor_) op.entries = compressor_->Run(step, step.caches.subspan<1, 2>());
  if (config_.indexer && indexer_ && index_compressor_) {
    const EntryCache keys = index_compressor_->Run(step, step.caches.subspan<3, 2>());
    op.chosen = indexer_->Lists(step.tokens());
    op.count = config_.indexer->count;
    indexer_->Choose(step, query_latents, context_.ropes.Of(config_.rope, step.tokens()), keys.room,
                     op.chosen);
  }
  backend_.SparseAttention(step.batch, op);
  return op.output;
}

}  // namespace chorus
