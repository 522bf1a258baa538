#include "models/decoder/blocks/latent_attention.h"

#include "runtime/sparse_ops.h"
#include "util/status.h"

namespace chorus {
namespace {

Tensor From(const Tensor& tensor, int64_t column) {
  return tensor.Columns({column, tensor.columns});
}

}  // namespace

void LatentAttention::Request(const WeightScope& scope, WeightLoader& loader) {
  const LatentWeights weights = latent_.Declare(scope);
  Module down = weights.latent_down;
  down.weight.segments = Joined({weights.query_down.weight.segments, down.weight.segments});
  down.bias.segments = Joined({weights.query_down.bias.segments, down.bias.segments});
  query_norm_.Request(weights.query_norm, latent_.norm_epsilon, loader);
  down_.RequestWhole(down, loader);
  latent_norm_.Request(weights.latent_norm, latent_.norm_epsilon, loader);
  query_up_.Request(weights.query_up, {heads_ * latent_.head_dim}, loader);
  RequestUpProjections(weights.latent_up.weight, loader);
  output_.RequestOutput(weights.output, parallel_, axis(), loader);
  if (chooser_) chooser_->Request(weights, loader);
}

void LatentAttention::RequestUpProjections(const Weight& up, WeightLoader& loader) {
  const int64_t dim = latent_.plain_dim() + latent_.value_dim;
  std::vector<Range> keys;
  std::vector<Range> values;
  for (int64_t head = heads_.begin; head < heads_.end; ++head) {
    keys.push_back(Range{0, latent_.plain_dim()} + head * dim);
    values.push_back(Range{latent_.plain_dim(), dim} + head * dim);
  }
  if (!absorbed_) {
    loader.Request(up.Share(keys), key_up_.weight);
    loader.Request(up.Share(values), value_up_.weight);
    return;
  }
  std::vector<WeightSpec> key_parts;
  std::vector<WeightSpec> value_parts;
  for (int64_t head = 0; head < heads_.size(); ++head) {
    key_parts.push_back({.segments = {Whole(up.segments[0].tensor, up.columns)},
                         .columns = up.rows(),
                         .column_share = keys[head],
                         .transposed = true,
                         .role = up.role});
    value_parts.push_back(up.Share({values[head]}));
  }
  loader.RequestParts(std::move(key_parts), {0, heads_.size()}, key_up_.weight);
  loader.RequestParts(std::move(value_parts), {0, heads_.size()}, value_up_.weight);
}

KvCacheView LatentAttention::cache() const {
  if (absorbed_) {
    return {.dtype = context_.dtype,
            .heads = 1,
            .head_dim = absorbed_dim(),
            .value_dim = latent_.latent_rank,
            .kind = CacheKind::kLatents,
            .code = context_.cache_code};
  }
  return {.dtype = context_.dtype,
          .heads = static_cast<int>(heads_.size()),
          .head_dim = latent_.head_dim,
          .value_dim = latent_.value_dim,
          .code = context_.cache_code};
}

std::vector<KvCacheView> LatentAttention::CacheSpecs() const {
  if (!chooser_) return {cache()};
  std::vector<KvCacheView> specs = {entries().RoomSpec()};
  if (const std::optional<KvCacheView> keys = chooser_->CacheSpec()) specs.push_back(*keys);
  return specs;
}

absl::Status LatentAttention::Reserve(Workspace& space) {
  const KvCacheView spec = cache();
  const int64_t heads = heads_.size();
  space.ExpectProducts(
      {&down_.weight, &query_up_.weight, &key_up_.weight, &value_up_.weight, &output_.weight});
  if (chooser_) {
    space.ExpectSparseAttention();
    chooser_->Reserve(space);
  } else {
    space.ExpectAttention(heads, spec);
    if (absorbed_) space.ExpectExpansion(latent_.head_dim, latent_.value_dim);
  }
  compressed_ = space.Take(down_.weight.rows);
  qkv_ = space.Take((heads + spec.heads) * spec.head_dim +
                    int64_t{spec.heads} * spec.stored_value_dim());
  unplaced_ = space.Take(heads * (absorbed_ ? latent_.head_dim : latent_.plain_dim()));
  if (absorbed_) attended_latents_ = space.Take(heads * latent_.latent_rank);
  ASSIGN_OR_RETURN(attended_, TakeJoined(space, axis()));
  return absl::OkStatus();
}

absl::Status LatentAttention::Forward(const BlockStep& step) const {
  const Tensor compressed = compressed_.FirstRows(step.tokens());
  const Tensor attended = attended_.FirstRows(step.tokens());
  const Range latent = Range{0, latent_.latent_rank} + latent_.query_rank;
  Inputs inputs{step.input, compressed.Columns(latent), From(compressed, latent.end)};
  backend_.Linear(down_.Op(step.input, compressed));
  if (latent_.query_rank > 0) {
    const Tensor source = inputs.query_source = compressed.Columns({0, latent.begin});
    backend_.AddNorm({.residual = source, .norm = query_norm_.weights(), .output = source});
  }
  if (absorbed_) {
    AttendToLatents(step, inputs, parallel_.Part(attended, axis()));
  } else {
    AttendToHeads(step, inputs, parallel_.Part(attended, axis()));
  }
  return parallel_.Project(output_.Op(attended, step.output), axis());
}

void LatentAttention::AttendToLatents(const BlockStep& step, const Inputs& inputs,
                                      const Tensor& output) const {
  const int64_t heads = heads_.size();
  const int64_t rank = latent_.latent_rank;
  const int64_t dim = latent_.head_dim;
  const Tensor queries = unplaced_.FirstRows(step.tokens());
  const Tensor qkv = qkv_.FirstRows(step.tokens());
  const Tensor key = From(qkv, heads * absorbed_dim());
  const Tensor attended = attended_latents_.FirstRows(step.tokens());

  backend_.Linear(query_up_.Op(inputs.query_source, queries));
  // The back end expands the latents for the other tokens, and takes their queries as they are.
  const int64_t absorbing = step.tokens() - step.batch.expanded_tokens;
  if (absorbing > 0) {
    const Tensor from = queries.FirstRows(absorbing);
    const Tensor to = qkv.FirstRows(absorbing);
    backend_.HeadLinear({from, dim, &key_up_.weight, to, absorbed_dim()});
    backend_.CopyHeads({heads, latent_.rope_dim, From(from, latent_.plain_dim()), dim,
                        From(to, rank), absorbed_dim()});
  }
  backend_.AddNorm({.residual = inputs.latent,
                    .norm = latent_norm_.weights(),
                    .output = key.Columns({0, rank})});
  backend_.CopyHeads({1, latent_.rope_dim, inputs.rotated_key, 0, From(key, rank), 0});
  if (chooser_) {
    AttendToChosen(step, chooser_->Choose(step, inputs.query_source), attended);
  } else {
    Attend(step, attended, {&key_up_.weight, &value_up_.weight, queries, output});
  }
  if (absorbing > 0) {
    backend_.HeadLinear({attended.FirstRows(absorbing), rank, &value_up_.weight,
                         output.FirstRows(absorbing), latent_.value_dim});
  }
}

void LatentAttention::AttendToHeads(const BlockStep& step, const Inputs& inputs,
                                    const Tensor& output) const {
  const int64_t heads = heads_.size();
  const int64_t dim = latent_.head_dim;
  const Tensor plain_keys = unplaced_.FirstRows(step.tokens());
  const Tensor qkv = qkv_.FirstRows(step.tokens());
  const Tensor keys = From(qkv, heads * dim);

  backend_.Linear(query_up_.Op(inputs.query_source, qkv.Columns({0, heads * dim})));
  backend_.AddNorm(
      {.residual = inputs.latent, .norm = latent_norm_.weights(), .output = inputs.latent});
  backend_.Linear(key_up_.Op(inputs.latent, plain_keys));
  backend_.CopyHeads({heads, latent_.plain_dim(), plain_keys, latent_.plain_dim(), keys, dim});
  backend_.CopyHeads(
      {heads, latent_.rope_dim, inputs.rotated_key, 0, From(keys, latent_.plain_dim()), dim});
  backend_.Linear(value_up_.Op(inputs.latent, From(keys, heads * dim)));
  Attend(step, output);
}

void LatentAttention::Attend(const BlockStep& step, const Tensor& output,
                             const LatentExpansion& expansion) const {
  const auto heads = static_cast<int>(heads_.size());
  backend_.Attention(step.batch, {.qkv = qkv_.FirstRows(step.tokens()),
                                  .heads = heads,
                                  .heads_per_kv = heads / step.caches[0].heads,
                                  .rope_table = context_.ropes.Of(latent_.rope, step.tokens()),
                                  .rope_offset = step.caches[0].head_dim - latent_.rope_dim,
                                  .rope_interleaved = latent_.rope_interleaved,
                                  .scale = latent_.scale,
                                  .cache = step.caches[0],
                                  .output = output,
                                  .expansion = expansion});
}

void LatentAttention::AttendToChosen(const BlockStep& step, const Tensor& chosen,
                                     const Tensor& output) const {
  const auto heads = static_cast<int>(heads_.size());
  const Tensor qkv = qkv_.FirstRows(step.tokens());
  const Tensor queries = qkv.Columns({0, int64_t{heads} * absorbed_dim()});
  const Tensor rope_table = context_.ropes.Of(latent_.rope, step.tokens());
  const EntryCache cache = entries().In(step.caches[0]);
  // The key follows the queries, like one more head.
  backend_.Rotate({From(qkv, latent_.latent_rank), heads + 1, absorbed_dim(), rope_table,
                   latent_.rope_interleaved});
  backend_.StoreEntries(step.batch, {From(qkv, queries.columns), cache});
  backend_.SparseAttention(step.batch, {.queries = queries,
                                        .heads = heads,
                                        .entries = cache,
                                        .chosen = chosen,
                                        .count = static_cast<int>(chosen.columns),
                                        .scale = latent_.scale,
                                        .output = output});
}

}  // namespace chorus
