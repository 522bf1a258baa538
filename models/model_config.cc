#include "models/model_config.h"

#include <algorithm>
#include <array>

#include "models/add_ons.h"
#include "models/config/quantization.h"
#include "models/families/families.h"
#include "models/hf_weights.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::array kLooseRopeKeys = {"rope_theta", "partial_rotary_factor"};

// Rewrites transformers 4's rope_scaling and rope_theta as transformers 5's rope_parameters. Doing
// so for the config and its overrides alike lets either spelling override the other.
absl::Status ModernizeRope(Json& config) {
  const char* source = FindMember(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
  Json rope = FindMember(config, source) ? config[source] : Json::object();
  if (!rope.is_object()) return Invalid(source, " is ", PreviewJson(rope), "; expected an object");
  if (FindMember(rope, "type") && !FindMember(rope, "rope_type"))
    rope["rope_type"] = Json(rope["type"]);
  rope.erase("type");
  for (const char* key : kLooseRopeKeys) {
    if (FindMember(config, key) && !FindMember(rope, key)) rope[key] = config[key];
    config.erase(key);
  }
  config.erase("rope_scaling");
  config.erase("rope_parameters");
  if (!rope.empty()) config["rope_parameters"] = std::move(rope);
  return absl::OkStatus();
}

std::string ModelTypeOf(const Json& config) {
  const Json* type = FindMember(config, "model_type");
  return type != nullptr && type->is_string() ? type->get<std::string>() : "";
}

// Replaces a multimodal config with its text_config, and the outer settings that bear on text.
absl::Status KeepTextModel(Json& config) {
  const std::string type = ModelTypeOf(config);
  const Json* inner = FindMember(config, "text_config");
  const Wrapper* wrapper = FindWrapper(type);
  if (inner == nullptr || wrapper == nullptr) return absl::OkStatus();
  if (!inner->is_object())
    return Invalid("text_config is ", PreviewJson(*inner), "; expected an object");
  Json text = *inner;
  if (!wrapper->names_its_text_model || ModelTypeOf(text).empty())
    text["model_type"] = wrapper->text_model;
  for (const char* key : {"quantization_config", "compression_config", "transformers_weights"}) {
    if (const Json* value = FindMember(config, key)) text[key] = *value;
  }
  // Either level may ask for the tie, as each of transformers' classes looks at only one.
  const bool ties_unasked = wrapper->ties_by_default && !text.contains("tie_word_embeddings");
  if (config.value("tie_word_embeddings", Json(ties_unasked)) == true)
    text["tie_word_embeddings"] = true;
  if (FindMember(config, "eos_token_id")) {
    Json all = Json::array();
    for (const Json* level : {&config, &text}) {
      // A single id iterates as a list of one, and null as none.
      for (const Json& id : level->value("eos_token_id", Json())) all.push_back(id);
    }
    text["eos_token_id"] = std::move(all);
  }
  config = std::move(text);
  return absl::OkStatus();
}

// Overrides of a text model's settings may stand inside a text_config, or outside.
void LiftTextOverrides(Json& overrides) {
  const Json inner = overrides.value("text_config", Json());
  if (!inner.is_object()) return;
  overrides.erase("text_config");
  overrides.update(inner);
}

// With fewer layers, the settings that have an entry for each keep only their first.
void ShortenLayerLists(const Json& overrides, Json& config) {
  const Json* count = FindMember(overrides, "num_hidden_layers");
  if (count == nullptr || !count->is_number_unsigned()) return;
  const auto layers = count->get<size_t>();
  for (const char* key : {"layer_types", "layers_block_type", "mlp_layer_types", "no_rope_layers",
                          "indexer_types", "index_topk_pattern", "hybrid_override_pattern"}) {
    if (FindMember(config, key) == nullptr) continue;
    Json& list = config[key];
    if (list.is_string()) list = list.get<std::string>().substr(0, layers);
    while (list.is_array() && list.size() > layers) list.erase(list.size() - 1);
  }
}

// Another kind of scaling keeps nothing of the old kind but the base and the rotated part.
Json WithoutScaling(const Json& rope) {
  Json kept = Json::object();
  for (const Json& settings : {rope.value("full_attention", Json()), rope}) {
    for (const char* key : kLooseRopeKeys) {
      if (settings.contains(key)) kept[key] = settings[key];
    }
  }
  // With no type at all, a family such as gpt-oss would take its usual scaling.
  if (rope.contains("rope_type")) kept["rope_type"] = "default";
  if (rope.contains("sliding_attention")) kept["sliding_attention"] = rope["sliding_attention"];
  return kept;
}

absl::Status ApplyOverrides(Json& overrides, Json& config) {
  RETURN_IF_ERROR(KeepTextModel(config));
  if (!overrides.empty() && MayBeWrapped(ModelTypeOf(config))) LiftTextOverrides(overrides);
  const auto removes = [&](const char* key) {
    return overrides.contains(key) && overrides[key].is_null();
  };
  const bool removes_scaling = removes("rope_scaling") || removes("rope_parameters");
  RETURN_IF_ERROR(ModernizeRope(config));
  Json removed_rope_keys = Json::object();
  for (const char* key : kLooseRopeKeys) {
    if (removes(key)) removed_rope_keys[key] = nullptr;
  }
  RETURN_IF_ERROR(ModernizeRope(overrides));
  if (!removed_rope_keys.empty()) overrides["rope_parameters"].update(removed_rope_keys);
  // Settings that name no kind of layer win over those for full layers, so an override sets both.
  if (const Json full =
          overrides.value("rope_parameters", Json::object()).value("full_attention", Json());
      full.is_object())
    overrides["rope_parameters"].update(full);
  const Json* old_rope = FindMember(config, "rope_parameters");
  const Json* new_rope = FindMember(overrides, "rope_parameters");
  const Json* new_type = new_rope != nullptr ? FindMember(*new_rope, "rope_type") : nullptr;
  if (old_rope != nullptr &&
      (removes_scaling ||
       (new_type != nullptr && *new_type != old_rope->value("rope_type", Json())))) {
    config["rope_parameters"] = WithoutScaling(*old_rope);
  }
  ShortenLayerLists(overrides, config);
  config.merge_patch(overrides);
  return absl::OkStatus();
}

std::string NameOf(const ConfigSource& source, const Json& overrides) {
  return overrides.empty() ? source.name : source.name + " with --config-overrides";
}

void ReadEndTokens(ConfigReader& config, std::vector<TokenId>& ids) {
  const Json* value = config.Find("eos_token_id");
  if (value == nullptr) return;
  for (const Json& id : value->is_array() ? *value : Json::array({*value})) {
    if (!id.is_number_integer()) return config.Refuse("eos_token_id", "expected token ids");
    if (id >= 0 && id <= INT32_MAX) ids.push_back(id.get<TokenId>());
  }
}

// ModelOpt and AutoGPTQ may declare their quantisation only in a file of their own. That file also
// stays behind in copies whose weights were widened.
absl::Status AddQuantizationFile(ConfigSource& source) {
  const Json* text = FindMember(source.settings, "text_config");
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (FindMember(source.settings, key) || (text && FindMember(*text, key)))
      return absl::OkStatus();
  }
  for (const auto& [file, method] :
       {std::pair("hf_quant_config.json", "modelopt"), std::pair("quantize_config.json", "gptq")}) {
    if (!PathExists(source.folder / file) || HasOnlyPlainWeights(source.folder)) continue;
    ASSIGN_OR_RETURN(Json settings, ReadJsonObject(source.folder / file));
    RETURN_IF_ERROR(Annotate(CheckSettingDepth(settings), (source.folder / file).native()));
    if (!FindMember(settings, "quant_method")) settings["quant_method"] = method;
    source.settings["quantization_config"] = std::move(settings);
    absl::StrAppend(&source.name, " with ", file);
    break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ConfigSource> ReadConfigFile(const std::filesystem::path& folder) {
  RETURN_IF_ERROR(RefuseAddOnFiles(folder));
  const std::filesystem::path path = folder / "config.json";
  ASSIGN_OR_RETURN(Json settings, ReadJsonObject(path));
  ConfigSource source{std::move(settings), path, folder};
  RETURN_IF_ERROR(AddQuantizationFile(source));
  return source;
}

absl::StatusOr<Json> OverrideConfig(ConfigSource source, const Json& overrides) {
  RETURN_IF_ERROR(Annotate(KeepTextModel(source.settings), source.name));
  if (!overrides.empty()) {
    Json changes = overrides;
    RETURN_IF_ERROR(Annotate(ApplyOverrides(changes, source.settings), NameOf(source, overrides)));
  }
  return std::move(source.settings);
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder,
                                            const Json& overrides) {
  ASSIGN_OR_RETURN(ConfigSource source, ReadConfigFile(folder));
  return ParseModelConfig(std::move(source), overrides);
}

absl::StatusOr<ModelConfig> ParseModelConfig(ConfigSource source, const Json& overrides) {
  const std::string where = NameOf(source, overrides);
  Json& settings = source.settings;
  // Before a multimodal config gives way to its text model's.
  ConfigReader stated(overrides.contains("architectures") ? overrides : settings);
  RefuseHeadArchitecture(stated);
  RETURN_IF_ERROR(Annotate(stated.status(), where));
  Json changes = overrides;
  RETURN_IF_ERROR(Annotate(ApplyOverrides(changes, settings), where));

  ModelConfig model;
  ConfigReader config(settings);
  model.model_type = config.Text("model_type");
  model.decoder = ReadDecoderConfig(config);
  model.decoder.first_layers_only = changes.contains("num_hidden_layers") ||
                                    (changes.contains("n_layer") && config.WasRead("n_layer"));
  model.decoder.quantization = ReadQuantization(config);
  ReadEndTokens(config, model.end_tokens);
  RETURN_IF_ERROR(Annotate(config.status(), where));
  const DecoderConfig& decoder = model.decoder;
  model.context_length = decoder.context_length();
  for (const auto& [key, value] : changes.items()) {
    if (config.WasRead(key) || key == "architectures") continue;
    model.notices.push_back(absl::StrCat("--config-overrides: ", key, " has no effect on this ",
                                         model.model_type, " model"));
  }

  const Json rope_changes = changes.value("rope_parameters", Json());
  for (const auto& [key, value] : rope_changes.items()) {
    if (decoder.ropes.empty() || !decoder.ropes.front().ignored_keys.contains(key)) continue;
    model.notices.push_back(
        absl::StrCat("--config-overrides: ", key, " has no effect on this kind of rope"));
  }

  const std::string generation_path = source.folder / "generation_config.json";
  ASSIGN_OR_RETURN(const Json generation_settings, ReadOptionalJsonObject(generation_path));
  ConfigReader generation(generation_settings);
  ReadEndTokens(generation, model.end_tokens);
  RETURN_IF_ERROR(Annotate(generation.status(), generation_path));
  if (PathExists(generation_path)) {
    model.sampling = ReadSuggestedSampling(generation_settings, decoder.vocab_size);
    return model;
  }
  // Older models keep these settings in config.json, where transformers also used to write its own
  // defaults. Nobody chose that length.
  model.sampling = ReadSuggestedSampling(settings, decoder.vocab_size);
  if (model.sampling.max_length == 20) model.sampling.max_length.reset();
  return model;
}

}  // namespace chorus
