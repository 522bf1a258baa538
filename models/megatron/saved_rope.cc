#include "models/megatron/saved_rope.h"

#include <algorithm>
#include <cmath>

#include "models/megatron/saved_maths.h"

namespace chorus {
namespace {

// transformers reads `mscale` only beside an `mscale_all_dim`, and Megatron also beside a 0.
void AddYarnGain(ConfigReader& saved, const char* mscale_key, const char* all_key, Json& rope) {
  const double mscale = saved.Positive(mscale_key, 1);
  if (IsOn(saved.Find(all_key))) {
    rope.update({{"mscale", mscale}, {"mscale_all_dim", saved.Positive(all_key)}});
  } else if (mscale != 1) {
    rope["attention_factor"] =
        1 + 0.1 * mscale * std::log(std::max(rope["factor"].get<double>(), 1.0));
  }
}

// Latent attention has its own rope settings, and ignores the model's.
void ScaleLatentRope(ConfigReader& saved, bool from_arguments, Json& rope) {
  const std::string type = saved.Text("rope_type", "yarn");
  const double factor = saved.Positive("rotary_scaling_factor", from_arguments ? 1 : 40);
  if (type != "yarn" && type != "rope") saved.Refuse("rope_type");
  if (type == "rope" && factor > 1 && IsOn(saved.Find("mscale_all_dim"))) {
    saved.Refuse("mscale_all_dim", "chorus has that only with YaRN");
  }
  if (type == "rope" || factor == 1) return;
  rope.update(
      {{"rope_type", "yarn"},
       {"factor", factor},
       {"original_max_position_embeddings", saved.Count("original_max_position_embeddings", 4096)},
       {"beta_fast", saved.Positive("beta_fast", 32)},
       {"beta_slow", saved.Positive("beta_slow", 1)}});
  AddYarnGain(saved, "mscale", "mscale_all_dim", rope);
}

void ScaleRope(ConfigReader& saved, bool from_arguments, Json& rope) {
  const auto scale = [&](const char* key, const char* type, double factor) {
    if (rope["rope_type"] != "default") saved.Refuse(key, "chorus applies only one scaling");
    rope.update({{"rope_type", type}, {"factor", factor}});
  };
  if (saved.Text("position_embedding_type", "") == "yarn") {
    scale("position_embedding_type", "yarn", saved.Positive("yarn_rotary_scaling_factor"));
    rope.update(
        {{"original_max_position_embeddings", saved.Count("yarn_original_max_position_embeddings")},
         {"beta_fast", saved.Positive("yarn_beta_fast", 32)},
         {"beta_slow", saved.Positive("yarn_beta_slow", 1)},
         {"truncate", saved.Flag("yarn_correction_range_round_to_int", true)}});
    if (saved.Has("yarn_mscale") && saved.Has("yarn_mscale_all_dim")) {
      AddYarnGain(saved, "yarn_mscale", "yarn_mscale_all_dim", rope);
    }
  }
  const char* linear =
      Either(saved, "rotary_seq_len_interpolation_factor", "seq_len_interpolation_factor");
  if (saved.Has(linear)) scale(linear, "linear", saved.Positive(linear));
  // Core fixes the other three numbers. Bridge's earlier Llama 3.1 provider records all four.
  const char* llama3 = from_arguments ? "use_rope_scaling" : "rope_scaling";
  if (saved.Flag(llama3, false) || saved.Has("old_context_len")) {
    const char* factor = saved.Has("old_context_len") ? "scale_factor" : "rope_scaling_factor";
    scale(llama3, "llama3", saved.Positive(factor, 8));
    rope.update({{"low_freq_factor", saved.Positive("low_freq_factor", 1)},
                 {"high_freq_factor", saved.Positive("high_freq_factor", 4)},
                 {"original_max_position_embeddings", saved.Count("old_context_len", 8192)}});
  }
}

Json ReadGemmaRope(ConfigReader& saved, SavedCode code, bool sliding) {
  if (saved.Has("seq_len_interpolation_factor")) saved.Refuse("seq_len_interpolation_factor");
  Json rope = {{"rope_type", "default"},
               {"rope_theta",
                saved.Positive(sliding ? "sliding_window_rope_base" : "full_attention_rope_base")}};
  if (sliding) return rope;
  if (code == SavedCode::kGemma4) {
    const char* share =
        Either(saved, "full_attention_rope_partial_factor", "global_rotary_percent");
    rope.update({{"rope_type", "proportional"}, {"partial_rotary_factor", saved.Positive(share)}});
  } else if (const double factor = saved.Positive("rope_scaling_factor", 1); factor != 1) {
    rope.update({{"rope_type", "linear"}, {"factor", factor}});
  }
  return rope;
}

}  // namespace

bool HasSavedRope(ConfigReader& saved) {
  const std::string positions = saved.Text("position_embedding_type", "");
  // Text has the same position on all of mrope's axes, which makes it rope.
  return positions == "rope" || positions == "mrope" || positions == "yarn" ||
         saved.Flag("multi_latent_attention", false);
}

double ReadSavedRotaryShare(ConfigReader& saved) {
  // Core's YaRN rotates whole heads, whatever rotary_percent says.
  if (saved.Text("position_embedding_type", "") == "yarn") return 1;
  return std::min(saved.Positive("rotary_percent", 1), 1.0);
}

Json ReadSavedRope(ConfigReader& saved, bool from_arguments, bool sliding) {
  if (const SavedCode code = ReadSavedCode(saved); IsGemmaCode(code))
    return ReadGemmaRope(saved, code, sliding);
  Json rope = {{"rope_type", "default"}, {"rope_theta", saved.Positive("rotary_base", 10000)}};
  if (HasSavedCompression(saved)) {
    if (sliding) return rope;
    rope["rope_theta"] = saved.Positive("csa_compress_rotary_base");
    saved.Require("rope_type", "yarn");
  }
  if (saved.Flag("multi_latent_attention", false)) {
    ScaleLatentRope(saved, from_arguments, rope);
  } else {
    ScaleRope(saved, from_arguments, rope);
  }
  return rope;
}

bool SkipsRope(ConfigReader& saved, size_t layer, size_t layers) {
  constexpr const char* kKey = "no_rope_freq";
  const Json* skips = saved.Find(kKey);
  if (!IsOn(skips)) return false;
  if (!skips->is_array()) return (layer + 1) % saved.Count(kKey) == 0;
  if (skips->size() == layers) return IsOn(&(*skips)[layer]);
  saved.Refuse(kKey, "it needs one entry for each layer");
  return false;
}

QueryGrowth ReadSavedQueryGrowth(ConfigReader& saved) {
  if (ReadSavedCode(saved) != SavedCode::kMinistral3 || !saved.Has("hf_config")) return {};
  const Json* text = FindMember(*saved.Find("hf_config"), "text_config");
  const Json* found = text != nullptr ? FindMember(*text, "rope_parameters") : nullptr;
  const Json settings = found != nullptr ? *found : Json::object();
  ConfigReader rope(settings, "hf_config's rope setting ");
  QueryGrowth growth{.period = rope.Count("original_max_position_embeddings")};
  if (IsOn(rope.Find("llama_4_scaling_beta")))
    growth.growth = rope.Positive("llama_4_scaling_beta");
  saved.Merge(rope.status());
  return growth;
}

}  // namespace chorus
