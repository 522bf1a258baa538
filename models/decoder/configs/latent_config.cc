#include "models/decoder/configs/latent_config.h"

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

void DeclareKeyIndexer(const IndexerConfig& indexer, int query_rank, const WeightScope& layer,
                       LatentWeights& weights) {
  const WeightScope scope{layer.prefix + "self_attn.indexer.", layer.hidden};
  weights.indexer = indexer.Declare(scope, query_rank);
  weights.index_key = ReplicatedLinear(scope, "wk", indexer.head_dim, scope.hidden,
                                       absl::StrCat(kMegatronIndexer, "linear_wk"));
  weights.index_key_norm = scope.Norm({.name = "k_norm", .layer_norm = true}, indexer.head_dim,
                                      {absl::StrCat(kMegatronIndexer, "k_norm")});
}

}  // namespace

LatentWeights LatentConfig::Declare(const WeightScope& scope) const {
  const auto down = [&](const char* name, int64_t rows, const char* megatron) {
    return scope.Linear({.segments = {scope.Rows(name, rows)},
                         .columns = scope.hidden,
                         .megatron = {.name = megatron, .may_be_split = true}},
                        biases);
  };
  const auto to_heads = [&](const char* name, int64_t inputs, int64_t dim, const char* megatron) {
    return scope.Linear({.segments = {scope.Rows(name, heads * dim)},
                         .columns = inputs,
                         .megatron = {.name = megatron, .split_axis = 0}},
                        /*with_bias=*/false);
  };
  constexpr const char* kQueryUp = "self_attention.linear_q_up_proj";
  constexpr const char* kLatentUp = "self_attention.linear_kv_up_proj";
  LatentWeights weights{
      .latent_down = down("self_attn.kv_a_proj_with_mqa", int64_t{latent_rank} + rope_dim,
                          "self_attention.linear_kv_down_proj"),
      .latent_norm = scope.Norm({"self_attn.kv_a_layernorm"}, latent_rank,
                                {"self_attention.kv_layernorm", kLatentUp, !indexer}),
      .latent_up = to_heads("self_attn.kv_b_proj", latent_rank, plain_dim() + value_dim, kLatentUp),
      .output = scope.Output("self_attn.o_proj", int64_t{heads} * value_dim, biases,
                             "self_attention.linear_proj")};
  // Absorbed into the queries and results, it cannot be quantised. So it isn't in the other form
  // either, and the two are one model.
  weights.latent_up.weight.role = MatrixRole::kWide;
  if (indexer && !borrows_choice) DeclareKeyIndexer(*indexer, query_rank, scope, weights);
  if (query_rank == 0) {
    weights.query_up =
        to_heads("self_attn.q_proj", scope.hidden, head_dim, "self_attention.linear_q_proj");
    return weights;
  }
  weights.query_down = down("self_attn.q_a_proj", query_rank, "self_attention.linear_q_down_proj");
  weights.query_norm = scope.Norm({"self_attn.q_a_layernorm"}, query_rank,
                                  {"self_attention.q_layernorm", kQueryUp, !indexer});
  weights.query_up = to_heads("self_attn.q_b_proj", query_rank, head_dim, kQueryUp);
  return weights;
}

void LatentConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [query_down, query_norm, query_up, latent_down, latent_norm, latent_up, output, index,
              index_key, index_key_norm] = Declare(scope);
  list.Add(query_down, query_norm, query_up, latent_down, latent_norm, latent_up, output);
  list.Add(index.queries, index_key, index_key_norm, index.head_weights);
}

}  // namespace chorus
