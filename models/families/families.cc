#include "models/families/families.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

struct Family {
  std::string_view model_type;
  DecoderConfig (*read)(ConfigReader&);
};

constexpr std::array kFamilies = {
    Family{"deepseek_v3", ReadDeepseekV3},
    Family{"gpt2", ReadGpt2},
    Family{"granite", ReadGranite},
    Family{"granitemoe", ReadGraniteMoe},
    Family{"granitemoehybrid", ReadGraniteHybrid},
    Family{"llama", ReadLlama},
    Family{"mistral", ReadMistral},
    Family{"mixtral", ReadMixtral},
    Family{"qwen2", ReadQwen2},
    Family{"qwen3", ReadQwen3},
    Family{"qwen3_5", ReadQwen35},
    Family{"qwen3_5_moe", ReadQwen35Moe},
    Family{"qwen3_5_moe_text", ReadQwen35Moe},
    Family{"qwen3_5_text", ReadQwen35},
    Family{"qwen3_moe", ReadQwen3Moe},
};

// Settings that forks of these families add, and that change the maths.
void RefuseExtensions(ConfigReader& config) {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping",
                          "dual_chunk_attention_config", "per_layer_config", "clip_qkv"}) {
    if (config.Has(key)) config.Refuse(key);
  }
  for (const char* key : {"add_cross_attention", "rope_interleaved", "alibi"}) {
    if (config.Flag(key, false)) config.Refuse(key);
  }
  if (!config.Flag("is_causal", true)) config.Refuse("is_causal");
  // It makes transformers read the weights from that file.
  const std::string weights = config.Text("transformers_weights", "model.safetensors");
  if (weights != "model.safetensors" && weights != "model.safetensors.index.json") {
    config.Refuse("transformers_weights", "chorus reads weights only under their usual names");
  }
}

}  // namespace

bool HasTextModel(std::string_view model_type) {
  return std::ranges::count(kFamilies, absl::StrCat(model_type, "_text"), &Family::model_type) > 0;
}

DecoderConfig ReadDecoderConfig(ConfigReader& config) {
  const std::string model_type = config.Text("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      RefuseExtensions(config);
      return family.read(config);
    }
    absl::StrAppend(&known, known.empty() ? "" : ", ", family.model_type);
  }
  config.Refuse("model_type", "chorus runs " + known);
  return {};
}

}  // namespace chorus
