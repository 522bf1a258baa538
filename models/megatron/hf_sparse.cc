#include "models/megatron/hf_sparse.h"

#include <algorithm>

#include "models/families/common.h"
#include "models/megatron/hf_families.h"
#include "models/megatron/saved_maths.h"
#include "models/megatron/saved_rope.h"

namespace chorus {
namespace {

void AddIndexerSizes(ConfigReader& saved, Json& config) {
  config.update({{"index_n_heads", saved.Count("dsa_indexer_n_heads")},
                 {"index_head_dim", saved.Count("dsa_indexer_head_dim")},
                 {"index_topk", saved.Count("dsa_indexer_topk")}});
}

}  // namespace

void AddSavedIndexer(ConfigReader& saved, Json& config) {
  AddIndexerSizes(saved, config);
  constexpr const char* kPeriod = "dsa_indexer_topk_freq";
  const int period = saved.Count(kPeriod, 1);
  if (!saved.Flag("dsa_indexer_rope_interleaved", false)) {
    if (period > 1) saved.Refuse(kPeriod, "chorus has that only with dsa_indexer_rope_interleaved");
    return config.update(NameFamily("deepseek_v32", "DeepseekV32ForCausalLM"));
  }
  config.update(NameFamily("glm_moe_dsa", "GlmMoeDsaForCausalLM"));
  const int offset = std::max(saved.Count("dsa_indexer_skip_topk_offset", 0, /*least=*/0), 1);
  const int layers = std::min(config["num_hidden_layers"].get<int>(), kMaxLayers);
  for (int number = 1; number <= layers; ++number)
    config["indexer_types"].push_back(std::max(number - offset, 0) % period == 0 ? "full"
                                                                                 : "shared");
}

void AddSavedCompression(ConfigReader& saved, Json& config) {
  AddIndexerSizes(saved, config);
  const int head_dim = saved.Count("v_head_dim");
  const double share = 1.0 * saved.Count("qk_pos_emb_head_dim") / head_dim;
  const auto rope = [&](bool sliding) {
    Json settings = ReadSavedRope(saved, /*from_arguments=*/false, sliding);
    settings["partial_rotary_factor"] = share;
    return settings;
  };
  config.erase("intermediate_size");
  config.update({{"head_dim", head_dim},
                 {"num_key_value_heads", 1},
                 {"partial_rotary_factor", share},
                 {"rope_parameters", {{"main", rope(true)}, {"compress", rope(false)}}},
                 {"q_lora_rank", saved.Count("q_lora_rank")},
                 {"o_groups", saved.Count("output_projection_groups")},
                 {"o_lora_rank", saved.Count("output_projection_lora_rank")},
                 {"sliding_window", saved.Count("csa_window_size", 128)},
                 {"hc_mult", saved.Count("mhc_num_residual_streams", 4)},
                 {"hc_sinkhorn_iters", saved.Count("mhc_sinkhorn_iterations", 20)},
                 {"swiglu_limit", saved.Positive("activation_func_clamp_value")},
                 {"num_hash_layers", saved.Count("moe_num_hash_layers", 0, /*least=*/0)},
                 {"compress_ratios", saved.CountList("csa_compress_ratios", /*least=*/0)}});
}

}  // namespace chorus
