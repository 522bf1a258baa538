#include "models/decoder/layers.h"

namespace chorus {
namespace {

WeightSpec WithSuffix(WeightSpec spec, const char* suffix) {
  for (Segment& segment : spec.segments) segment.tensor += suffix;
  return spec;
}

// A projection back to the hidden size, from inputs that ranks computed in shares.
WeightSpec OutputSpec(const LayerContext& context, const std::string& name, SplitAxis inputs) {
  const int hidden = context.config.hidden_size;
  const MatrixShare share = context.parallel.ProjectionShare(hidden, inputs);
  return {.segments = {{name, hidden, share.rows}},
          .columns = inputs.size(),
          .column_share = share.columns,
          .transposed = context.config.names.transposed};
}

}  // namespace

void Norm::Request(const DecoderConfig& config, const std::string& name, int size,
                   WeightLoader& loader) {
  const WeightSpec spec{.segments = {{name, size, {0, size}}}};
  loader.Request(WithSuffix(spec, ".weight"), weight);
  if (config.layer_norm) loader.Request(WithSuffix(spec, ".bias"), bias);
  epsilon = config.norm_epsilon;
}

void Projection::Request(const WeightSpec& spec, bool with_bias, WeightLoader& loader) {
  loader.Request(WithSuffix(spec, ".weight"), weight);
  if (with_bias) loader.Request(WithSuffix({.segments = spec.segments}, ".bias"), bias);
}

HeadShare::HeadShare(const DecoderConfig& config, const TensorParallel& parallel)
    : queries(parallel.Mine({config.heads})) {
  const int group = config.heads / config.kv_heads;
  keys = {queries.begin / group, CeilDiv(queries.end, group)};
}

void SelfAttention::Request(const LayerContext& context, const std::string& prefix,
                            WeightLoader& loader) {
  const DecoderConfig& config = context.config;
  const TensorNames& names = config.names;
  const HeadShare share(config, context.parallel);
  const int64_t dim = config.head_dim;
  qkv_.Request({.segments = {{prefix + names.query, config.heads * dim, share.queries * dim},
                             {prefix + names.key, config.kv_heads * dim, share.keys * dim},
                             {prefix + names.value, config.kv_heads * dim, share.keys * dim}},
                .columns = config.hidden_size,
                .transposed = names.transposed},
               config.qkv_bias, loader);
  if (!names.query_norm.empty()) {
    query_norm_.Request(config, prefix + names.query_norm, config.head_dim, loader);
    key_norm_.Request(config, prefix + names.key_norm, config.head_dim, loader);
  }
  output_.Request(OutputSpec(context, prefix + names.attention_output, HeadAxis(config)),
                  config.attention_output_bias, loader);
}

absl::Status SelfAttention::Forward(const LayerContext& context, const LayerConfig& layer,
                                    const Batch& batch, const KvCacheView& cache,
                                    const LayerBuffers& buffers) const {
  const DecoderConfig& config = context.config;
  const HeadShare share(config, context.parallel);
  const int group = config.heads / config.kv_heads;
  context.backend.Linear(qkv_.Op(buffers.input, buffers.qkv));
  context.backend.Attention(batch,
                            {.qkv = buffers.qkv,
                             .heads = static_cast<int>(share.queries.size()),
                             .heads_per_kv = group,
                             .head_offset = static_cast<int>(share.queries.begin % group),
                             .query_norm = query_norm_.weights(),
                             .key_norm = key_norm_.weights(),
                             .rope_table = buffers.rope_table,
                             .scale = layer.attention_scale,
                             .window = layer.window,
                             .cache = cache,
                             .output = context.parallel.Part(buffers.attended, HeadAxis(config))});
  return context.parallel.Project(output_.Op(buffers.attended, buffers.output), HeadAxis(config));
}

void Mlp::Request(const LayerContext& context, const std::string& prefix, WeightLoader& loader) {
  const DecoderConfig& config = context.config;
  const TensorNames& names = config.names;
  const Range share = context.parallel.Mine({config.mlp_size});
  WeightSpec up{
      .columns = config.hidden_size, .transposed = names.transposed, .gated = !names.gate.empty()};
  if (up.gated) up.segments.push_back({prefix + names.gate, config.mlp_size, share});
  up.segments.push_back({prefix + names.up, config.mlp_size, share});
  up_.Request(up, config.mlp_bias, loader);
  down_.Request(OutputSpec(context, prefix + names.down, {config.mlp_size}), config.mlp_bias,
                loader);
}

absl::Status Mlp::Forward(const LayerContext& context, const LayerBuffers& buffers) const {
  const SplitAxis axis{context.config.mlp_size};
  LinearOp up = up_.Op(buffers.input, context.parallel.Part(buffers.activated, axis));
  up.activation = context.config.activation;
  context.backend.Linear(up);
  return context.parallel.Project(down_.Op(buffers.activated, buffers.output), axis);
}

}  // namespace chorus
