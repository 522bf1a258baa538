#include "models/decoder/blocks/attention.h"

#include "util/status.h"

namespace chorus {

void SelfAttention::Request(const std::string& prefix, WeightLoader& loader) {
  const TensorNames& names = config_.names;
  const int64_t dim = config_.head_dim;
  const std::string query = prefix + names.query;
  std::vector<Segment> segments =
      Stacked({{query, config_.heads * dim, share_.heads * dim},
               {prefix + names.key, config_.kv_heads * dim, share_.keys * dim},
               {prefix + names.value, config_.kv_heads * dim, share_.keys * dim}});
  if (config_.attention_gate) {
    const SplitAxis pairs{config_.heads, 2 * dim};
    segments = Joined({OfEachHead(query, pairs, share_.heads, {0, dim}),
                       {segments[1], segments[2]},
                       OfEachHead(query, pairs, share_.heads, {dim, 2 * dim})});
  }
  qkv_.Request(
      {.segments = segments, .columns = config_.hidden_size, .transposed = names.transposed},
      config_.qkv_bias, loader);
  if (!names.query_norm.empty()) {
    query_norm_.Request(config_, prefix + names.query_norm, dim, loader);
    key_norm_.Request(config_, prefix + names.key_norm, dim, loader);
  }
  output_.Request(OutputSpec(parallel_, prefix + names.attention_output, axis()),
                  config_.attention_output_bias, loader);
}

absl::Status SelfAttention::Reserve(Workspace& space) {
  space.ExpectProducts({&qkv_.weight, &output_.weight});
  space.ExpectAttention(share_.head_count(), *CacheSpec());
  projected_ = space.Take(qkv_.weight.rows);
  ASSIGN_OR_RETURN(attended_, TakeJoined(space, axis()));
  return absl::OkStatus();
}

std::optional<KvCacheView> SelfAttention::CacheSpec() const {
  return KvCacheView{.dtype = context_.dtype,
                     .heads = share_.key_count(),
                     .head_dim = config_.head_dim,
                     .code = context_.cache_code,
                     .window = layer_.window};
}

absl::Status SelfAttention::Forward(const BlockStep& step) const {
  const Tensor projected = projected_.FirstRows(step.tokens());
  const Tensor attended = attended_.FirstRows(step.tokens());
  const Tensor mine = parallel_.Part(attended, axis());
  const int64_t qkv_size = (share_.heads.size() + 2 * share_.keys.size()) * config_.head_dim;
  backend_.Linear(qkv_.Op(step.input, projected));
  backend_.Attention(step.batch, {.qkv = projected.Columns({0, qkv_size}),
                                  .heads = share_.head_count(),
                                  .heads_per_kv = share_.heads_per_key,
                                  .head_offset = share_.head_offset(),
                                  .query_norm = query_norm_.weights(),
                                  .key_norm = key_norm_.weights(),
                                  .rope_table = step.rope_table,
                                  .scale = layer_.attention_scale,
                                  .window = layer_.window,
                                  .cache = step.cache,
                                  .output = mine});
  if (config_.attention_gate) {
    backend_.GatedNorm({.values = mine,
                        .gate = projected.Columns({qkv_size, projected.columns}),
                        .silu_gate = false,
                        .output = mine});
  }
  return parallel_.Project(output_.Op(attended, step.output), axis());
}

}  // namespace chorus
