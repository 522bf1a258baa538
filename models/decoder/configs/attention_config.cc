#include "models/decoder/configs/attention_config.h"

namespace chorus {
namespace {

std::vector<Segment> QkvSegments(const AttentionConfig& config, const WeightScope& scope) {
  const AttentionNames& names = config.names;
  const int64_t dim = config.head_dim;
  std::vector<Segment> parts = {scope.Rows(names.query, config.query_size())};
  if (config.keys_from) return parts;
  parts.push_back(scope.Rows(names.key, config.key_size()));
  if (names.value.empty()) return {parts[0], parts[1], parts[1]};
  parts.push_back(scope.Rows(names.value, config.key_size()));
  if (!config.gated) return Stacked(std::move(parts));
  const auto of_each_head = [&](Range within) {
    return OfEachHead(parts[0].tensor, {config.heads, 2 * dim}, {0, config.heads}, within);
  };
  return Joined({of_each_head({0, dim}), {parts[1], parts[2]}, of_each_head({dim, 2 * dim})});
}

// Megatron has, for each key head in turn: its queries, their gates, the key and the value. It
// keeps rows for keys and values even where a layer takes them from elsewhere.
std::vector<MegatronRun> ByKeyHead(const AttentionConfig& config) {
  const int64_t queries = config.query_size();
  const int64_t keys = config.key_size();
  std::vector<MegatronRun> order;
  for (int head = 0; head < config.kv_heads; ++head) {
    const Range its_queries = Share(queries, head, config.kv_heads);
    const Range its_key = Share(keys, head, config.kv_heads) + queries;
    order.push_back({its_queries});
    if (config.keys_from) {
      order.insert(order.end(), 2, {.rows = {0, config.head_dim}, .unread = true});
      continue;
    }
    if (config.gated) order.push_back({its_queries + (queries + 2 * keys)});
    order.push_back({its_key});
    order.push_back({.rows = its_key + keys, .unread = config.names.value.empty()});
  }
  return order;
}

}  // namespace

AttentionWeights AttentionConfig::Declare(const WeightScope& scope) const {
  return {.qkv = scope.Linear({.segments = QkvSegments(*this, scope),
                               .columns = scope.hidden,
                               .megatron = {.name = names.megatron + "linear_qkv", .split_axis = 0},
                               .megatron_order = ByKeyHead(*this)},
                              qkv_bias),
          .query_norm = scope.Norm(query_norm, norms_span_heads ? query_size() : head_dim,
                                   {names.megatron + "q_layernorm"}),
          .key_norm = scope.Norm(key_norm, norms_span_heads ? key_size() : head_dim,
                                 {names.megatron + "k_layernorm"}),
          .sinks = scope.Vector(
              names.sinks, heads,
              {.name = names.megatron + "core_attention.softmax_offset", .split_axis = 0}),
          .output = scope.Output(names.output, query_size(), output_bias,
                                 names.megatron + "linear_proj")};
}

void AttentionConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [qkv, of_queries, of_keys, sinks, output] = Declare(scope);
  list.Add(qkv, of_queries, of_keys, sinks, output);
  if (!keys_from) return;
  // Megatron keeps a norm for the keys that the layer does not compute.
  Module spare = scope.Norm(query_norm, head_dim, {names.megatron + "k_layernorm"});
  spare.weight.megatron.unread = true;
  list.Add(spare);
}

}  // namespace chorus
