#include "models/megatron/hf_gemma.h"

#include <algorithm>
#include <cmath>

#include "models/megatron/hf_families.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/saved_rope.h"

namespace chorus {
namespace {

void BecomeGemma3(ConfigReader& saved, Json& config) {
  config.update(NameFamily("gemma3_text", "Gemma3ForCausalLM"));
  // transformers takes only a whole number. Any other scale is refused once the two are compared.
  const double scale = saved.Positive("softmax_scale", 1.0 / 16);
  config["query_pre_attn_scalar"] = std::lround(std::clamp(1 / (scale * scale), 1.0, 1e9));
}

void BecomeGemma4(ConfigReader& saved, Json& config) {
  config.update(NameFamily("gemma4_text", "Gemma4ForCausalLM"));
  const bool values_are_keys = saved.Flag("attention_k_eq_v", false);
  const char* groups_key = Either(saved, "num_global_query_groups", "num_global_key_value_heads");
  const int groups = saved.Count(groups_key, config["num_key_value_heads"].get<int>());
  if (!values_are_keys && groups != config["num_key_value_heads"]) {
    saved.Refuse(groups_key, "gemma4 has that only with attention_k_eq_v");
  }
  config.update(
      {{"attention_k_eq_v", values_are_keys},
       {"global_head_dim", saved.Count(Either(saved, "global_kv_channels", "global_head_dim"))},
       {"num_global_key_value_heads", groups},
       {"num_kv_shared_layers", saved.Count("num_kv_shared_layers", 0, /*least=*/0)},
       {"use_double_wide_mlp", saved.Flag("use_double_wide_mlp", false)},
       {"hidden_size_per_layer_input", saved.Count("per_layer_embed_dim", 0, /*least=*/0)}});
  if (IsOn(saved.Find("per_layer_embed_dim")))
    config["vocab_size_per_layer_input"] = saved.Count("per_layer_embed_vocab_size");
  if (IsOn(saved.Find("final_logit_softcapping")))
    config["final_logit_softcapping"] = saved.Positive("final_logit_softcapping");
  if (!IsOn(saved.Find("num_moe_experts"))) return;
  config.update({{"enable_moe_block", true},
                 {"num_experts", saved.Count("num_moe_experts")},
                 {"top_k_experts", saved.Count("moe_router_topk")},
                 {"moe_intermediate_size", saved.Count("moe_ffn_hidden_size")},
                 {"intermediate_size", saved.Count("moe_shared_expert_intermediate_size")}});
}

}  // namespace

void BecomeGemma(ConfigReader& saved, Json& config) {
  config["sliding_window"] = ReadSavedWindow(saved);
  config["layer_types"] = ListSavedWindows(saved);
  const auto rope = [&](bool sliding) {
    return ReadSavedRope(saved, /*from_arguments=*/false, sliding);
  };
  config["rope_parameters"] = {{"sliding_attention", rope(true)}, {"full_attention", rope(false)}};
  ReadSavedCode(saved) == SavedCode::kGemma3 ? BecomeGemma3(saved, config)
                                             : BecomeGemma4(saved, config);
}

}  // namespace chorus
