#include "models/decoder/configs/compressed_config.h"

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

CompressorWeights DeclareCompressor(const CompressedConfig& config, const WeightScope& owner,
                                    std::string_view megatron_owner, int dim) {
  const WeightScope scope{owner.prefix + "compressor.", owner.hidden};
  const std::string megatron = absl::StrCat(megatron_owner, "compressor.");
  const int64_t width = int64_t{config.indexer ? 2 : 1} * dim;
  // Published checkpoints leave these two in 16 bits.
  constexpr MatrixRole kRole = MatrixRole::kDelicate;
  return {ReplicatedLinear(scope, "wkv", width, scope.hidden, megatron + "linear_wkv", kRole),
          ReplicatedLinear(scope, "wgate", width, scope.hidden, megatron + "linear_wgate", kRole),
          {.segments = {scope.Rows("ape", width)},
           .columns = config.rate,
           .transposed = true,
           .fp32 = true,
           .megatron = {.name = megatron + "ape"}},
          scope.Norm({"norm"}, dim, {megatron + "norm"})};
}

}  // namespace

CompressedWeights CompressedConfig::Declare(const WeightScope& layer) const {
  const WeightScope scope{layer.prefix + "attn.", layer.hidden};
  const auto linear = [&](const char* name, int64_t rows, int64_t columns, const char* megatron) {
    return ReplicatedLinear(scope, name, rows, columns, absl::StrCat("self_attention.", megatron));
  };
  constexpr std::string_view kCore = "self_attention.core_attention.";
  const int64_t all_ranks = int64_t{groups} * group_rank;
  CompressedWeights weights{
      .query_down = linear("wq_a", query_rank, scope.hidden, "linear_q_down_proj"),
      .query_norm = scope.Norm({"q_norm"}, query_rank, {"self_attention.q_layernorm"}),
      .query_up = linear("wq_b", int64_t{heads} * head_dim, query_rank, "linear_q_up_proj"),
      .key = linear("wkv", head_dim, scope.hidden, "linear_kv_proj"),
      .key_norm = scope.Norm({"kv_norm"}, head_dim, {"self_attention.kv_layernorm"}),
      .sinks = scope.Vector("attn_sink", heads, {.name = absl::StrCat(kCore, "attn_sink")}),
      .group_outputs = linear("wo_a", all_ranks, group_inputs(), "linear_o_group_proj"),
      .output = scope.Output("wo_b", all_ranks, /*with_bias=*/false, "self_attention.linear_proj")};
  weights.group_outputs.weight.role = MatrixRole::kWide;
  weights.group_outputs.weight.megatron = {.name = "self_attention.linear_o_group_proj"};
  if (rate > 0) weights.compressor = DeclareCompressor(*this, scope, kCore, head_dim);
  if (indexer) {
    const WeightScope within{scope.prefix + "indexer.", scope.hidden};
    weights.index_compressor =
        DeclareCompressor(*this, within, kMegatronIndexer, indexer->head_dim);
    weights.indexer = indexer->Declare(within, query_rank);
  }
  return weights;
}

void CompressedConfig::List(const WeightScope& scope, WeightList& list) const {
  const CompressedWeights all = Declare(scope);
  list.Add(all.query_down, all.query_norm, all.query_up, all.key, all.key_norm, all.sinks);
  for (auto [values, logits, logit_bias, norm] : {all.compressor, all.index_compressor}) {
    // Both formats store the biases by position. Only the op wants them the other way round.
    if (logit_bias) {
      logit_bias.columns = logit_bias.rows();
      logit_bias.segments = {Whole(logit_bias.segments[0].tensor, rate)};
      logit_bias.transposed = false;
      logit_bias.role = MatrixRole::kDelicate;
    }
    list.Add(values, logits, logit_bias, norm);
  }
  list.Add(all.indexer.queries, all.indexer.head_weights, all.group_outputs, all.output);
}

}  // namespace chorus
