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
    Family{"arcee", ReadArcee},
    Family{"deepseek_v3", ReadDeepseekV3},
    Family{"deepseek_v32", ReadDeepseekV32},
    Family{"deepseek_v4", ReadDeepseekV4},
    Family{"gemma3", ReadGemma3},
    Family{"gemma3_text", ReadGemma3},
    Family{"gemma4", ReadGemma4},
    Family{"gemma4_text", ReadGemma4},
    Family{"glm4_moe", ReadGlm4Moe},
    Family{"glm4_moe_lite", ReadGlm4MoeLite},
    Family{"glm_moe_dsa", ReadGlmMoeDsa},
    Family{"gpt2", ReadGpt2},
    Family{"gpt_oss", ReadGptOss},
    Family{"granite", ReadGranite},
    Family{"granitemoe", ReadGraniteMoe},
    Family{"granitemoehybrid", ReadGraniteHybrid},
    Family{"kimi_k2", ReadDeepseekV3},
    Family{"llama", ReadLlama},
    Family{"minimax_m2", ReadMiniMaxM2},
    Family{"ministral3", ReadMinistral3},
    Family{"mistral", ReadMistral},
    Family{"mixtral", ReadMixtral},
    Family{"nemotron", ReadNemotron},
    Family{"nemotron_h", ReadNemotronH},
    Family{"olmo2", ReadOlmo2},
    Family{"olmo3", ReadOlmo3},
    Family{"phi3", ReadPhi3},
    Family{"qwen2", ReadQwen2},
    Family{"qwen3", ReadQwen3},
    Family{"qwen3_5", ReadQwen35},
    Family{"qwen3_5_moe", ReadQwen35Moe},
    Family{"qwen3_5_moe_text", ReadQwen35Moe},
    Family{"qwen3_5_text", ReadQwen35},
    Family{"qwen3_moe", ReadQwen3Moe},
    Family{"qwen3_next", ReadQwen3Next},
    Family{"smollm3", ReadSmolLm3},
    Family{"stablelm", ReadStableLm},
    Family{"starcoder2", ReadStarcoder2},
};

constexpr std::array kWrappers = {
    Wrapper{"gemma3", "gemma3_text"},
    Wrapper{"gemma4", "gemma4_text"},
    Wrapper{"kimi_k25", "kimi_k2"},
    Wrapper{"mistral3", "mistral", /*names_its_text_model=*/true, /*ties_by_default=*/true},
    Wrapper{"qwen3_5", "qwen3_5_text"},
    Wrapper{"qwen3_5_moe", "qwen3_5_moe_text"},
};

// Settings that forks add, and that change the maths, unless the family has read them.
void RefuseExtensions(ConfigReader& config) {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping",
                          "dual_chunk_attention_config", "per_layer_config", "clip_qkv"}) {
    if (!config.WasRead(key) && config.Has(key)) config.Refuse(key);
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

const Wrapper* FindWrapper(std::string_view model_type) {
  const auto* found = std::ranges::find(kWrappers, model_type, &Wrapper::model_type);
  return found == kWrappers.end() ? nullptr : found;
}

bool MayBeWrapped(std::string_view model_type) {
  return model_type == "ministral3" ||
         std::ranges::count(kWrappers, model_type, &Wrapper::text_model) > 0;
}

DecoderConfig ReadDecoderConfig(ConfigReader& config) {
  const std::string model_type = config.Text("model_type");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      DecoderConfig decoder = family.read(config);
      RefuseExtensions(config);
      return decoder;
    }
    absl::StrAppend(&known, known.empty() ? "" : ", ", family.model_type);
  }
  config.Refuse("model_type", "chorus runs " + known);
  return {};
}

}  // namespace chorus
