#include <algorithm>
#include <array>
#include <random>

#include "models/config/quantization_scheme.h"
#include "models/model_config.h"
#include "tests/support/matchers.h"

namespace chorus {
namespace {

// Has every setting that a family with experts, latents or recurrent layers reads.
constexpr const char* kConfig = R"({
    "vocab_size": 51, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8, "layer_types": null,
    "num_experts": 8, "num_local_experts": 8, "n_routed_experts": 8, "num_experts_per_tok": 2,
    "moe_intermediate_size": 8, "shared_intermediate_size": 8, "n_shared_experts": 1,
    "shared_expert_intermediate_size": null, "n_group": 2, "topk_group": 1, "norm_topk_prob": true,
    "routed_scaling_factor": 2, "first_k_dense_replace": 1, "decoder_sparse_step": 1,
    "mlp_only_layers": [], "q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 4, "v_head_dim": 4, "mamba_n_heads": 4, "mamba_n_groups": 2,
    "mamba_d_head": "auto", "mamba_d_state": 4, "mamba_d_conv": 4, "mamba_expand": 2,
    "time_step_limit": [0, 1], "full_attention_interval": 2, "linear_num_value_heads": 4,
    "linear_num_key_heads": 2, "linear_key_head_dim": 4, "linear_value_head_dim": 4,
    "linear_conv_kernel_dim": 4, "partial_rotary_factor": null, "text_config": null,
    "sliding_window": 4, "sliding_window_pattern": 2, "global_head_dim": 16, "rope_parameters": null,
    "attention_k_eq_v": true, "num_global_key_value_heads": 2, "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 4, "enable_moe_block": true, "top_k_experts": 2,
    "per_layer_config": null, "hybrid_override_pattern": "ME*-", "mamba_num_heads": 4, "n_groups": 2,
    "moe_latent_size": 8, "mlp_layer_types": null, "rotary_dim": 4, "no_rope_layers": [1, 0],
    "quantization_config": {"quant_method": "compressed-tensors", "weight_block_size": [2, 2],
        "sparsity_config": {"format": "dense"},
        "config_groups": {"first": {"weights": {"type": "float", "num_bits": 8,
            "strategy": "block", "block_structure": [2, 2]}}}}})";
constexpr const char* kOddValues = R"([null, 0, -1, 1, 2, 3, 7, 0.5, 577, 1025, 65536, 1073741824,
    1e30, true, "x", "fp8", [], [0], [1, 0], [null, null], [[1]], {}, {"type": 1}])";

// Any value, at any depth.
Json& PickPlace(Json& json, std::mt19937& random) {
  Json& member = *std::next(json.begin(), static_cast<int>(random() % json.size()));
  const bool descend = member.is_structured() && !member.empty() && random() % 4 != 0;
  return descend ? PickPlace(member, random) : member;
}

bool Within(int64_t value, int64_t most) { return value >= 1 && value <= most; }

bool CanRun(const ExpertsConfig& experts) {
  const RoutingRule& rule = experts.routing;
  return Within(experts.count, kMaxExperts) && experts.expert.size > 0 &&
         experts.shared.size >= 0 && experts.count % rule.groups == 0 &&
         Within(rule.top_groups, rule.groups) &&
         Within(rule.top_k,
                std::min(kMaxExpertsPerToken, experts.count / rule.groups * rule.top_groups));
}

bool CanRun(const RecurrentConfig& recurrent) {
  const RecurrentShape& shape = recurrent.shape;
  return shape.heads % shape.key_heads == 0 && shape.value_dim > 0 &&
         Within(shape.key_dim, kMaxStateKeyDim) && Within(shape.conv_width, kMaxConvWidth) &&
         Within(shape.state_floats(), INT32_MAX) && recurrent.least_step <= recurrent.most_step;
}

bool CanRun(const AttentionConfig& attention) {
  return attention.heads % attention.kv_heads == 0 && attention.head_dim > 0 &&
         attention.growth_period > 0;
}

bool CanRun(const LatentConfig& latent) {
  return Within(latent.latent_rank + latent.rope_dim, kMaxHeadDim);
}

bool CanRun(const MlpConfig& mlp) { return mlp.size > 0; }

bool CanRun(const auto& /*others*/) { return true; }

// What the blocks and their kernels take for granted.
bool IsSound(const ModelConfig& model) {
  const DecoderConfig& decoder = model.decoder;
  for (const LayerConfig& layer : decoder.layers) {
    for (const BlockConfig& block : layer.blocks) {
      if (!std::visit([](const auto& kind) { return CanRun(kind); }, block.kind)) return false;
    }
  }
  for (const AttentionConfig* block : decoder.All<AttentionConfig>()) {
    if (block->rope && 2 * std::ssize(decoder.ropes.at(*block->rope).frequencies) > block->head_dim)
      return false;
  }
  const auto has_area = [](const QuantizationScheme& scheme) { return scheme.block_rows > 0; };
  return !decoder.layers.empty() &&
         (!decoder.quantization || std::ranges::all_of(decoder.quantization->schemes, has_area));
}

TEST(Families, OddSettingsGiveASoundConfigOrNameTheFile) {
  const Json odd = *ParseJson(kOddValues);
  std::mt19937 random(5);
  for (const char* type :
       {"mixtral", "qwen3_moe", "granitemoe", "deepseek_v3", "granitemoehybrid", "qwen3_5",
        "qwen3_5_moe", "gemma3", "gemma4", "gpt_oss", "nemotron_h", "qwen3_next", "glm4_moe",
        "glm4_moe_lite", "minimax_m2", "ministral3", "phi3", "olmo3", "smollm3"}) {
    Json usual = *ParseJson(kConfig);
    usual["model_type"] = type;
    const auto parse = [](const Json& settings) {
      return ParseModelConfig({settings, "config.json", "no-such-folder"}, Json::object());
    };
    ASSERT_OK(parse(usual)) << type;
    for (int trial = 0; trial < 1200; ++trial) {
      Json settings = usual;
      PickPlace(trial % 8 == 0 ? settings["quantization_config"] : settings, random) =
          odd[random() % odd.size()];
      for (int more = 0; more < trial % 3; ++more) {
        PickPlace(settings, random) = odd[random() % odd.size()];
      }
      if (const auto model = parse(settings); model.ok()) {
        ASSERT_TRUE(IsSound(*model)) << DumpJson(settings);
      } else {
        EXPECT_ERROR(model, "config.json");
      }
    }
  }
}

}  // namespace
}  // namespace chorus
