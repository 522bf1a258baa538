#include "models/decoder/blocks/attention.h"

#include "util/status.h"

namespace chorus {
namespace {

// The rows may lie within one of the module's tensors. The request names the others too, so that
// the loader counts them as used, and chooses the format that it would for all.
void RequestPart(const Module& module, Range rows, WeightLoader& loader, Projection& target) {
  const auto naming_all = [&](const Weight& weight) {
    WeightSpec spec = weight.Share({rows});
    for (const Segment& segment : weight.segments)
      spec.segments.push_back({segment.tensor, segment.rows});
    return spec;
  };
  loader.Request(naming_all(module.weight), target.weight);
  if (module.bias) loader.Request(naming_all(module.bias), target.bias);
}

}  // namespace

SelfAttention::SelfAttention(const BlockContext& context, const AttentionConfig& config)
    : Block(context), config_(config), share_(config.heads, config.kv_heads, parallel_) {
  const Range keys{0, share_.keys.size() * config.head_dim};
  columns_.queries = {0, share_.heads.size() * config.head_dim};
  columns_.keys = keys + columns_.queries.end;
  columns_.values = keys + columns_.keys.end;
  columns_.gates = (config.gated ? columns_.queries : Range()) + columns_.values.end;
  if (!config.keys_from && !config.lends_keys) return;

  const int source = config.keys_from.value_or(context.layer);
  const auto [entry, is_first] = context.lent_caches.try_emplace({source, context.stage});
  lent_cache_ = &entry->second;
  holds_cache_ = is_first;
  const std::string name = absl::StrCat("keys of layer ", source);
  if (config.lends_keys) {
    carried_keys_ =
        &context.carried.Write(name, 2 * keys.size(), backend_.activation_dtype(), context.stage);
  } else if (holds_cache_) {
    carried_keys_ = &context.carried.Read(name, context.stage);
  }
}

void SelfAttention::Request(const WeightScope& scope, WeightLoader& loader) {
  const AttentionWeights weights = config_.Declare(scope);
  const Range queries = share_.heads * config_.head_dim;
  const Range keys = share_.keys * config_.head_dim + config_.query_size();
  const Range values = keys + config_.key_size();
  if (gathers_heads()) {
    RequestPart(weights.qkv, parallel_.Mine(queries_and_keys()), loader, gathered_share_);
    RequestPart(weights.qkv, values, loader, qkv_);
  } else {
    // Runs that lie past the weight's rows pick nothing.
    const Range gates = queries + (config_.query_size() + 2 * config_.key_size());
    qkv_.Request(weights.qkv, {queries, keys, values, gates}, loader);
  }
  query_norm_.Request(weights.query_norm, config_.query_norm.epsilon, loader);
  key_norm_.Request(weights.key_norm, config_.key_norm.epsilon, loader);
  if (weights.sinks) loader.Request(weights.sinks.Share({share_.heads}), sinks_);
  output_.RequestOutput(weights.output, parallel_, axis(), loader);
}

absl::Status SelfAttention::Reserve(Workspace& space) {
  space.ExpectProducts({&qkv_.weight, &gathered_share_.weight, &output_.weight});
  space.ExpectAttention(share_.head_count(), cache());
  projected_ = space.Take(columns_.gates.end);
  if (gathers_heads()) {
    ASSIGN_OR_RETURN(gathered_, TakeJoined(space, queries_and_keys()));
  }
  ASSIGN_OR_RETURN(attended_, TakeJoined(space, axis()));
  return absl::OkStatus();
}

KvCacheView SelfAttention::cache() const {
  return {.dtype = context_.dtype,
          .heads = share_.key_count(),
          .head_dim = config_.head_dim,
          .code = context_.cache_code,
          .window = config_.window};
}

std::vector<KvCacheView> SelfAttention::CacheSpecs() const {
  if (!holds_cache_) return {};
  return {cache()};
}

absl::Status SelfAttention::Forward(const BlockStep& step) const {
  const Tensor projected = projected_.FirstRows(step.tokens());
  const Tensor attended = attended_.FirstRows(step.tokens());
  RETURN_IF_ERROR(Project(step.input, projected));
  if (holds_cache_) PrepareKeys(projected);
  if (holds_cache_ && lent_cache_ != nullptr) *lent_cache_ = step.caches[0];
  if (config_.query_growth != 0) {
    backend_.Rescale({.values = projected.Columns(columns_.queries),
                      .tokens = step.batch.tokens,
                      .growth = config_.query_growth,
                      .period = config_.growth_period});
  }

  const Tensor mine = parallel_.Part(attended, axis());
  const bool norms_queries = !config_.norms_span_heads;
  const bool norms_keys = norms_queries && !config_.lends_keys;
  backend_.Attention(
      step.batch,
      {.qkv = projected.Columns({0, holds_cache_ ? columns_.values.end : columns_.queries.end}),
       .heads = share_.head_count(),
       .heads_per_kv = share_.heads_per_key,
       .head_offset = share_.head_offset(),
       .query_norm = norms_queries ? query_norm_.weights() : NormWeights(),
       .key_norm = norms_keys ? key_norm_.weights() : NormWeights(),
       .rope_table = context_.ropes.Of(config_.rope, step.tokens()),
       .scale = config_.scale,
       .window = config_.window,
       .cache = holds_cache_ ? step.caches[0] : *lent_cache_,
       .output = mine,
       .sinks = sinks_,
       .queries_only = !holds_cache_});
  if (config_.gated) {
    backend_.GatedNorm({.values = mine,
                        .gate = projected.Columns(columns_.gates),
                        .silu_gate = false,
                        .output = mine});
  }
  return parallel_.Project(output_.Op(attended, step.output), axis());
}

absl::Status SelfAttention::Project(const Tensor& input, const Tensor& projected) const {
  if (gathers_heads()) return ProjectGathering(input, projected);
  backend_.Linear(qkv_.Op(input, projected.Columns({0, qkv_.weight.rows})));
  if (!config_.norms_span_heads) return absl::OkStatus();
  const Tensor queries = projected.Columns(columns_.queries);
  const Tensor keys = projected.Columns(columns_.keys);
  query_norm_.Apply(backend_, queries, queries);
  key_norm_.Apply(backend_, keys, keys);
  return absl::OkStatus();
}

absl::Status SelfAttention::ProjectGathering(const Tensor& input, const Tensor& projected) const {
  const Tensor gathered = gathered_.FirstRows(input.rows);
  const Tensor queries = gathered.Columns({0, config_.query_size()});
  const Tensor keys = gathered.Columns({queries.columns, gathered.columns});
  backend_.Linear(qkv_.Op(input, projected.Columns(columns_.values)));
  backend_.Linear(gathered_share_.Op(input, parallel_.Part(gathered, queries_and_keys())));
  RETURN_IF_ERROR(parallel_.Gather(gathered, queries_and_keys()));
  query_norm_.Apply(backend_, queries, queries);
  key_norm_.Apply(backend_, keys, keys);
  Copy(queries.Columns(share_.heads * config_.head_dim), projected.Columns(columns_.queries));
  Copy(keys.Columns(share_.keys * config_.head_dim), projected.Columns(columns_.keys));
  return absl::OkStatus();
}

void SelfAttention::PrepareKeys(const Tensor& projected) const {
  const Tensor both = projected.Columns({columns_.keys.begin, columns_.values.end});
  const Tensor carried = carried_keys_ != nullptr ? carried_keys_->Rows(projected.rows) : Tensor();
  if (config_.keys_from) return Copy(carried, both);
  const auto normalize_heads = [&](Range columns, const NormWeights& norm) {
    const Tensor heads = projected.Columns(columns);
    backend_.GatedNorm({.values = heads, .norm = norm, .group = config_.head_dim, .output = heads});
  };
  if (config_.normalizes_values)
    normalize_heads(columns_.values, {.epsilon = config_.query_norm.epsilon, .weightless = true});
  // Here and not in the attention op, so that a later stage needs no weights for its copy.
  if (config_.lends_keys && key_norm_) normalize_heads(columns_.keys, key_norm_.weights());
  if (carried) Copy(both, carried);
}

void SelfAttention::Copy(const Tensor& from, const Tensor& to) const {
  backend_.CopyHeads({1, from.columns, from, 0, to, 0});
}

}  // namespace chorus
