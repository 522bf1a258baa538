#include "models/megatron/settings_forms.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "models/families/common.h"
#include "models/megatron/saved_maths.h"

namespace chorus {
namespace {

void CopySetting(const Json& from, const char* name, Json& to, const char* new_name) {
  if (const Json* value = FindMember(from, name)) to[new_name] = *value;
}

// Megatron-LM builds its model with the padded vocabulary, and records only that.
void SetPaddedVocabularyApart(const Json& tokenizer, Json& settings) {
  const Json size = settings.value("vocab_size", Json());
  if (size.is_null() || IsOn(FindMember(settings, "should_pad_vocab"))) return;
  if (!IsMegatronLmConfig(settings) && tokenizer.value("padded_vocab_size", Json()) != size) return;
  settings["padded_vocab_size"] = size;
  settings["vocab_size"] = tokenizer.value("vocab_size", Json());
}

// From a name for each layer, or from how many layers with a window and without take turns. For
// anything else it gives an empty list, which is refused later.
Json SlidingFlags(const Json& pattern, int layers) {
  if (!pattern.is_array() || layers > kMaxLayers) return Json::array();
  const auto is_count = [](const Json& n) {
    return n.is_number_integer() && n >= 0 && n < 1 << 20;
  };
  const bool cycle = pattern.size() == 2 && is_count(pattern[0]) && is_count(pattern[1]);
  if (cycle ? pattern == Json{0, 0} : std::ssize(pattern) != layers) return Json::array();
  Json flags = Json::array();
  for (int layer = 0; layer < layers; ++layer) {
    flags.push_back(cycle ? layer % (pattern[0].get<int>() + pattern[1].get<int>()) < pattern[0]
                          : pattern[layer] == "sliding_attention");
  }
  return flags;
}

}  // namespace

bool IsMegatronLmConfig(const Json& settings) {
  const Json* target = FindMember(settings, "_target_");
  return target != nullptr && target->is_string() &&
         target->get_ref<const std::string&>().starts_with("megatron.training.");
}

Json FlattenRunConfig(Json model, const Json& tokenizer) {
  // Model configs nest what Bridge's providers keep flat.
  if (const Json* nested = FindMember(model, "transformer"); nested && nested->is_object()) {
    Json flat = *nested;
    flat.erase("_target_");
    CopySetting(*nested, "_target_", flat, kTransformerClass);
    // Latent attention reads these from the inner config alone.
    const bool latent = IsOn(FindMember(flat, "multi_latent_attention"));
    for (const auto& [key, value] : model.items()) {
      const bool inner_counts =
          value.is_null() || (latent && (key == "rotary_base" || key == "rotary_percent"));
      if (key != "transformer" && !(inner_counts && flat.contains(key))) flat[key] = value;
    }
    model = std::move(flat);
  }
  if (const Json* found = FindMember(model, "extra_checkpoint_metadata")) {
    const Json metadata = *found;
    for (const char* key : {"hf_model_id", "hf_model_revision"}) {
      CopySetting(metadata, key, model, key);
    }
  }
  for (const char* key : {"tokenizer_type", "tokenizer_model"}) {
    CopySetting(tokenizer, key, model, key);
  }
  SetPaddedVocabularyApart(tokenizer.is_object() ? tokenizer : Json::object(), model);
  return model;
}

void TakeYarnFromArguments(const Json& arguments, Json& settings) {
  if (arguments.value("position_embedding_type", Json()) != "yarn") return;
  const auto take = [&](const char* argument, const char* name, const Json& usual) {
    if (FindMember(settings, name) != nullptr) return;
    settings[name] = usual;
    CopySetting(arguments, argument, settings, name);
  };
  take("rotary_scaling_factor", "yarn_rotary_scaling_factor", 1);
  take("mscale", "yarn_mscale", 1);
  take("mscale_all_dim", "yarn_mscale_all_dim", 0);
  const auto take_as_named = [&](const char* name, const Json& usual) { take(name, name, usual); };
  take_as_named("yarn_original_max_position_embeddings", 4096);
  take_as_named("yarn_beta_fast", 32);
  take_as_named("yarn_beta_slow", 1);
  take_as_named("yarn_correction_range_round_to_int", true);
}

void PairHybridLayers(Json& settings) {
  ConfigReader saved(settings);
  const std::string pattern = ReadHybridPattern(saved);
  const bool latent = IsOn(saved.Find("multi_latent_attention"));
  const bool shares_an_expert = IsOn(saved.Find("moe_shared_expert_intermediate_size"));
  if (pattern.empty() || pattern.size() % 2 != 0 || IsOn(saved.Find("no_rope_freq")) ||
      (!latent && saved.Text("position_embedding_type", "none") == "none") ||
      (shares_an_expert && !IsOn(saved.Find("qk_layernorm")))) {
    return;
  }
  const bool compressed = HasSavedCompression(saved);
  const std::string_view mixers = compressed               ? "WCH"
                                  : HasSavedIndexer(saved) ? "D"
                                  : latent                 ? "G+"
                                                           : "G*";
  const Json* skip = saved.Find("window_attn_skip_freq");
  Json ratios = Json::array();
  Json linear = Json::array();
  Json sparse = Json::array();
  Json sliding = Json::array();
  for (size_t i = 0; i < pattern.size(); i += 2) {
    const char mixer = pattern[i];
    const char mlp = pattern[i + 1];
    if (!absl::StrContains(mixers, mixer) || (mlp != '-' && mlp != 'E')) return;
    linear.push_back(int{mixer == 'G'});
    ratios.push_back(mixer == 'C' ? 4 : mixer == 'H' ? 128 : 0);
    sparse.push_back(int{mlp == 'E'});
    if (skip != nullptr) sliding.push_back(int{IsSliding(saved, i, pattern.size())});
  }
  if (!saved.status().ok()) return;

  const bool gated = absl::StrContains(pattern, 'G') || IsOn(saved.Find("attention_output_gate"));
  if (skip != nullptr) settings["window_attn_skip_freq"] = std::move(sliding);
  if (compressed) settings["csa_compress_ratios"] = std::move(ratios);
  // Another variant stays, to be refused.
  if (gated && !saved.Has(kAttentionVariant)) settings[kAttentionVariant] = "gdn";
  settings.update({{"num_layers", pattern.size() / 2},
                   {"linear_attention_freq", std::move(linear)},
                   {"moe_layer_freq", std::move(sparse)}});
  for (const char* key : {"hybrid_layer_pattern", "hybrid_override_pattern", "is_hybrid_model"}) {
    settings.erase(key);
  }
}

void RestateGemma(Json& settings) {
  ConfigReader saved(settings);
  const SavedCode code = ReadSavedCode(saved);
  if (!IsGemmaCode(code)) return;
  if (const Json window = settings.value("window_size", Json());
      window.is_number_integer() && window > 0 && window < 1 << 30) {
    settings["window_size"] = {window.get<int>() - 1, 0};
  }
  const int layers = saved.Count("num_layers");
  if (const Json* pattern = saved.Find("interleaved_attn_pattern")) {
    settings["window_attn_skip_freq"] = SlidingFlags(*pattern, layers);
  } else if (const Json* kinds = saved.Find("window_attn_skip_freq");
             kinds != nullptr && kinds->is_array() && !kinds->empty() &&
             kinds->front().is_string()) {
    settings["window_attn_skip_freq"] = SlidingFlags(*kinds, layers);
  }
  if (const Json bases = settings.value("rotary_base", Json());
      bases.is_array() && bases.size() == 2) {
    settings.update(
        {{"sliding_window_rope_base", bases[0]}, {"full_attention_rope_base", bases[1]}});
  }
  if (code != SavedCode::kGemma4) return;
  if (!saved.Has("softmax_scale")) settings["softmax_scale"] = 1;
  settings["moe_router_pre_softmax"] = false;  // its router normalises the chosen scores anyway
}

}  // namespace chorus
