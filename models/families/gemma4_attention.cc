#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "models/families/gemma.h"
#include "util/json.h"

namespace chorus {
namespace {

using Layers = std::vector<AttentionConfig*>;

// transformers 5 saves them for each layer, and the published configs have them once.
Json SettingsOfFullLayers(ConfigReader& config, const Layers& layers, bool values_are_keys) {
  constexpr const char* kKey = "per_layer_config";
  const Json* by_layer = config.Find(kKey);
  if (by_layer == nullptr) {
    Json settings = {{"head_dim", config.Count("global_head_dim", 512)}};
    if (values_are_keys && config.Has("num_global_key_value_heads"))
      settings["num_key_value_heads"] = config.Count("num_global_key_value_heads");
    return settings;
  }
  std::vector<Json> given(layers.size(), Json::object());
  for (const auto& [key, settings] : by_layer->items()) {
    size_t layer = 0;
    if (!absl::SimpleAtoi(key, &layer) || !settings.is_object()) {
      config.Refuse(kKey, "expected an object of settings for each layer's number");
    } else if (layer < layers.size()) {
      given[layer] = settings;
    }
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    const size_t known = given[i].count("head_dim") + given[i].count("num_key_value_heads");
    if (known < given[i].size() ||
        given[i] != (layers[i]->window > 0 ? Json::object() : given.back()))
      config.Refuse(
          kKey, "chorus implements only one head_dim and num_key_value_heads for all full layers");
  }
  return given.back();
}

int ShareKeys(ConfigReader& config, const Layers& layers, TensorNames& names) {
  constexpr const char* kKey = "num_kv_shared_layers";
  const auto count = static_cast<int>(layers.size());
  const int first_shared = count - config.Count(kKey, 0, /*least=*/0);
  for (int i = std::max(first_shared, 0); i < count; ++i) {
    int source = first_shared - 1;
    while (source >= 0 && layers[source]->window != layers[i]->window) --source;
    if (source < 0) {
      config.Refuse(kKey, "no earlier layer of the same type has keys to share");
      break;
    }
    layers[source]->lends_keys = true;
    layers[i]->keys_from = source;
    layers[i]->key_norm = {};
    for (const char* module : {"k_proj.", "v_proj.", "k_norm."})
      names.unread.push_back(absl::StrCat(names.layers, i, ".self_attn.", module));
  }
  return first_shared;
}

}  // namespace

int ReadGemma4Attention(ConfigReader& config, DecoderConfig& decoder) {
  const Layers layers = decoder.All<AttentionConfig>();
  const AttentionConfig sliding = *layers.front();
  const bool values_are_keys = config.Flag("attention_k_eq_v", false);
  const Json settings = SettingsOfFullLayers(config, layers, values_are_keys);
  ConfigReader reader(settings, "the full layers' ");
  AttentionConfig full = *layers.back();
  ReadHeads(reader, {.head_dim = full.head_dim, .kv_heads = full.kv_heads}, decoder.hidden_size,
            full);
  config.Merge(reader.status());
  if (values_are_keys) full.names.value.clear();
  for (AttentionConfig* layer : layers) {
    if (layer->window == 0) *layer = full;
    layer->scale = 1;
    layer->normalizes_values = true;
  }

  constexpr RopeDefaults kFullRope{
      .theta = 1e6, .scaling = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})"};
  const int context = decoder.max_positions;
  decoder.ropes = {ReadRopeOfLayers(config, /*sliding=*/false, full.head_dim, context, kFullRope),
                   ReadRopeOfLayers(config, /*sliding=*/true, sliding.head_dim, context, {})};
  UseSlidingRope(decoder);
  return ShareKeys(config, layers, decoder.names);
}

}  // namespace chorus
