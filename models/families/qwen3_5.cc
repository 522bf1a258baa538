#include "models/families/blocks.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {
namespace {

LlamaParts ReadHybrid(ConfigReader& config, int kv_heads, bool dense_mlp) {
  LlamaParts parts = ReadLlamaShape(config, {.max_positions = 32768,
                                             .head_dim = 256,
                                             .kv_heads = kv_heads,
                                             .rope = RopeDefaults{.partial_factor = 0.25},
                                             .dense_mlp = dense_mlp,
                                             .zero_centered_norms = true});
  config.Require("attn_output_gate", true);
  parts.attention.gated = true;
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  parts.NormalizeQueriesAndKeys();

  if (!ReadRecurrentLayers(config, config.Count("full_attention_interval", 4), parts)) return parts;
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
  parts.recurrent = {.shape = ReadRecurrentShape(config, settings, value_dim),
                     .norm_epsilon = parts.decoder.final_norm.epsilon};
  return parts;
}

void ReadSwitchedExperts(ConfigReader& config, int count, int top_k, ExpertsConfig& experts) {
  ReadExperts(
      config,
      {.count = {"num_experts", count}, .size = {"moe_intermediate_size", 512}, .top_k = top_k},
      experts);
  experts.shared.size = config.Count("shared_expert_intermediate_size", 512);
  CheckWidth(config, "shared_expert_intermediate_size", experts.shared.size);
  experts.shared.names = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj",
                          "mlp.shared_expert.down_proj"};
  experts.names.shared_switch = "mlp.shared_expert_gate";
}

}  // namespace

DecoderConfig ReadQwen35(ConfigReader& config) {
  return ReadHybrid(config, /*kv_heads=*/4, /*dense_mlp=*/true).Stack();
}

DecoderConfig ReadQwen35Moe(ConfigReader& config) {
  LlamaParts parts = ReadHybrid(config, /*kv_heads=*/2, /*dense_mlp=*/false);
  config.Require("norm_topk_prob", true);
  config.Require("decoder_sparse_step", 1);
  config.Require("mlp_only_layers", Json::array());
  ReadSwitchedExperts(config, /*count=*/256, /*top_k=*/8, parts.experts);
  PlaceExperts(parts);
  parts.experts.names.stacked_gate_up = "mlp.experts.gate_up_proj";
  parts.experts.names.stacked_down = "mlp.experts.down_proj";
  return parts.Stack();
}

DecoderConfig ReadQwen3Next(ConfigReader& config) {
  LlamaParts parts = ReadHybrid(config, /*kv_heads=*/2, /*dense_mlp=*/true);
  parts.recurrent.inputs_by_key_head = true;
  ReadSwitchedExperts(config, /*count=*/512, /*top_k=*/10, parts.experts);
  parts.experts.routing.normalize = config.Flag("norm_topk_prob", true);
  PlaceExpertsByStep(config, parts);
  return parts.Stack();
}

}  // namespace chorus
