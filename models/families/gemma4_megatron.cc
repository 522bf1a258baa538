#include "models/families/gemma.h"

namespace chorus {

// Bridge has separate code for the models with and without experts, and each has its own names.
void NameGemma4InMegatron(LayerConfig& layer) {
  BlockConfig& mixer = layer.blocks[0];
  BlockConfig& mlp = layer.blocks[1];
  auto& attention = std::get<AttentionConfig>(mixer.kind);
  attention.names.megatron =
      attention.window > 0 ? "self_attention_sliding." : "self_attention_global.";
  if (std::holds_alternative<ExpertsConfig>(mlp.kind)) {
    mixer.norm_after.megatron_name = attention.names.megatron + "linear_proj.post_layernorm";
    mlp.norm_after.megatron_name = "post_ffn_layernorm";
    return;
  }
  mixer.norm_before.megatron_name = "input_layernorm";
  mixer.norm_after.megatron_name = "post_self_attn_layernorm";
  mlp.norm_before.megatron_name = "pre_mlp_layernorm";
  mlp.norm_after.megatron_name = "post_mlp_layernorm";
}

}  // namespace chorus
