#include "models/convert/sparse_settings.h"

#include <algorithm>

#include "models/convert/yaml_text.h"
#include "models/megatron/saved_maths.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

absl::Status LacksSetting(std::string_view what) {
  return Unsupported("Megatron has no setting for ", what);
}

void NameSparseClasses(std::string_view start, Json& model) {
  model["_target_"] = InBridge(absl::StrCat(start, "ModelConfig"));
  model["_builder_"] = InBridge(absl::StrCat(start, "ModelBuilder"));
}

void StateIndexer(const IndexerConfig& indexer, Json& layers) {
  layers.update({{"dsa_indexer_n_heads", indexer.heads},
                 {"dsa_indexer_head_dim", indexer.head_dim},
                 {"dsa_indexer_topk", indexer.count}});
}

// In Megatron, the first `offset` layers choose their keys, and then every `period`-th.
absl::Status StateSchedule(const std::vector<const LatentConfig*>& blocks, Json& layers) {
  const auto borrows = [](const LatentConfig* block) { return block->borrows_choice; };
  const auto first = std::ranges::find_if(blocks, borrows);
  if (first == blocks.end()) return absl::OkStatus();
  const int64_t offset = first - blocks.begin();
  const int64_t period = std::find_if_not(first, blocks.end(), borrows) - first + 1;
  for (int64_t layer = offset; layer < std::ssize(blocks); ++layer) {
    if (borrows(blocks[layer]) != ((layer + 1 - offset) % period != 0))
      return LacksSetting("indexer_types that have no period");
  }
  layers.update({{"dsa_indexer_topk_freq", period}, {"dsa_indexer_skip_topk_offset", offset}});
  return absl::OkStatus();
}

absl::Status StateIndexedLatents(const DecoderConfig& config, Json& model, Json& layers) {
  const IndexerConfig& indexer = *config.Find<LatentConfig>()->indexer;
  NameSparseClasses("models.glm_moe_dsa.glm5_config.GLM5", model);
  model.erase("transformer_layer_spec");
  StateIndexer(indexer, layers);
  layers.update({{kAttentionVariant, "dsa"},
                 {"dsa_indexer_rope_interleaved", indexer.rope_interleaved},
                 {"dsa_indexer_rotate_activation", false},
                 {"dsa_indexer_k_norm_epsilon", Shortest(kLatentEpsilon)}});
  return StateSchedule(config.All<LatentConfig>(), layers);
}

absl::Status StateTwoRopes(const std::vector<Rope>& ropes, Json& model, Json& layers) {
  const RopeSettings& second = ropes[1].settings;
  const bool yarn = second.type == "yarn" && second.truncate;
  if (ropes[0].settings.type != "default" || !(yarn || second.type == "default") ||
      ropes[1].scale != 1 || ropes[0].frequencies.size() != ropes[1].frequencies.size()) {
    return LacksSetting("this model's two ropes");
  }
  // With latent attention, these belong to the inner level.
  model.erase("rotary_base");
  model.erase("rotary_percent");
  layers.update({{"rope_type", "yarn"},
                 {"qk_pos_emb_head_dim", 2 * ropes[0].frequencies.size()},
                 {"rotary_base", ropes[0].settings.theta},
                 {"csa_compress_rotary_base", second.theta},
                 {"rotary_scaling_factor", second.factor},
                 {"original_max_position_embeddings", second.original_context},
                 {"mscale", 1.0},
                 {"mscale_all_dim", 1.0}});
  if (yarn) layers.update({{"beta_fast", second.many_turns}, {"beta_slow", second.few_turns}});
  return absl::OkStatus();
}

absl::Status StateCompressed(const DecoderConfig& config, Json& model, Json& layers) {
  Json ratios = Json::array();
  for (const CompressedConfig* block : config.All<CompressedConfig>()) {
    if (block->rate != 0 && block->rate != (block->indexer ? 4 : 128))
      return LacksSetting("compress_rates other than 4 and 128");
    if (block->indexer) StateIndexer(*block->indexer, layers);
    ratios.insert(ratios.end(), {block->rate, 0});  // the second is for the layer of experts
  }
  const std::vector<const ExpertsConfig*> experts = config.All<ExpertsConfig>();
  const auto hashes = [](const ExpertsConfig* block) { return block->vocab_size > 0; };
  if (!std::ranges::is_partitioned(experts, hashes))
    return LacksSetting("routing by token id after the first layers");
  const StreamGatesConfig& gates = config.layers[0].blocks[0].gates;
  if (gates.epsilon != kMegatronStreamEpsilon) return LacksSetting("hc_eps");

  const CompressedConfig& attention = *config.Find<CompressedConfig>();
  constexpr std::string_view kClasses = "models.deepseek.deepseek_v4_config.DeepSeekV4";
  NameSparseClasses(kClasses, model);
  model["hybrid_stack_spec"] =
      Reference(InBridge("models.hybrid.hybrid_provider.transformer_engine_hybrid_stack_spec"));
  layers.update({{"_target_", InBridge(absl::StrCat(kClasses, "TransformerConfig"))},
                 {kAttentionVariant, "dsv4_hybrid"},
                 {"multi_latent_attention", true},
                 {"qk_layernorm", true},
                 {"num_attention_heads", attention.heads},
                 {"kv_channels", attention.head_dim},
                 {"v_head_dim", attention.head_dim},
                 {"q_lora_rank", attention.query_rank},
                 {"output_projection_groups", attention.groups},
                 {"output_projection_lora_rank", attention.group_rank},
                 {"csa_window_size", attention.window},
                 {"csa_compress_ratios", std::move(ratios)},
                 {"dsa_kernel_backend", "none"},  // the default needs a Blackwell GPU
                 {"enable_mhc_connections", true},
                 {"mhc_num_residual_streams", gates.streams},
                 {"mhc_sinkhorn_iterations", gates.column_rounds},
                 {"mhc_norm_eps_inside_sqrt", true},
                 {"moe_layer_freq", 1},
                 {"moe_router_enable_expert_bias", true},
                 {"moe_num_hash_layers", std::ranges::count_if(experts, hashes)},
                 {"hash_moe_vocab_size", config.vocab_size}});
  return StateTwoRopes(config.ropes, model, layers);
}

}  // namespace

absl::Status AddSparseAttention(const DecoderConfig& config, Json& model, Json& layers) {
  if (config.Has<CompressedConfig>()) return StateCompressed(config, model, layers);
  const LatentConfig* latent = config.Find<LatentConfig>();
  if (latent == nullptr || !latent->indexer) return absl::OkStatus();
  return StateIndexedLatents(config, model, layers);
}

}  // namespace chorus::convert
