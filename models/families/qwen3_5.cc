#include "models/families/blocks.h"
#include "models/families/common.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {
namespace {

DecoderConfig ReadHybrid(ConfigReader& config, int kv_heads, bool dense_mlp) {
  DecoderConfig decoder = ReadLlamaShape(config, {.max_positions = 32768,
                                                  .head_dim = 256,
                                                  .kv_heads = kv_heads,
                                                  .rope = {.partial_factor = 0.25},
                                                  .dense_mlp = dense_mlp});
  config.Require("attn_output_gate", true);
  decoder.attention_gate = decoder.zero_centered_norms = true;
  decoder.qkv_bias = decoder.attention_output_bias = config.Flag("attention_bias", false);
  decoder.names.query_norm = "self_attn.q_norm";
  decoder.names.key_norm = "self_attn.k_norm";

  if (!ReadRecurrentLayers(config, config.Count("full_attention_interval", 4), decoder))
    return decoder;
  if (ReadActivation(config, "output_gate_type", "silu") != Activation::kSilu) {
    config.Refuse("output_gate_type");
  }
  const RecurrentSettings settings{.rule = RecurrenceRule::kGatedDelta,
                                   .heads = {"linear_num_value_heads", 32},
                                   .key_heads = {"linear_num_key_heads", 16},
                                   .key_dim = {"linear_key_head_dim", 128},
                                   .conv_width = {"linear_conv_kernel_dim", 4}};
  const int value_dim = config.Count("linear_value_head_dim", 128);
  CheckWidth(config, "linear_value_head_dim", value_dim);
  decoder.recurrent = RecurrentConfig{.shape = ReadRecurrentShape(config, settings, value_dim)};
  return decoder;
}

}  // namespace

DecoderConfig ReadQwen35(ConfigReader& config) {
  return ReadHybrid(config, /*kv_heads=*/4, /*dense_mlp=*/true);
}

DecoderConfig ReadQwen35Moe(ConfigReader& config) {
  DecoderConfig decoder = ReadHybrid(config, /*kv_heads=*/2, /*dense_mlp=*/false);
  config.Require("norm_topk_prob", true);
  config.Require("decoder_sparse_step", 1);
  config.Require("mlp_only_layers", Json::array());
  ExpertsConfig experts = ReadExperts(
      config, {.count = {"num_experts", 256}, .size = {"moe_intermediate_size", 512}, .top_k = 8});
  experts.shared_size = config.Count("shared_expert_intermediate_size", 512);
  CheckWidth(config, "shared_expert_intermediate_size", experts.shared_size);
  AddExperts(experts, decoder);
  decoder.names.experts = {.stacked_gate_up = "mlp.experts.gate_up_proj",
                           .stacked_down = "mlp.experts.down_proj",
                           .shared_gate = "mlp.shared_expert.gate_proj",
                           .shared_up = "mlp.shared_expert.up_proj",
                           .shared_down = "mlp.shared_expert.down_proj",
                           .shared_switch = "mlp.shared_expert_gate"};
  return decoder;
}

}  // namespace chorus
