#include "models/families/families.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

struct Family {
  std::string_view model_type;
  DecoderConfig (*read)(ConfigReader&);
};

constexpr std::array kFamilies = {
    Family{"gpt2", ReadGpt2},
    Family{"granite", ReadGranite},
    Family{"granitemoehybrid", ReadGraniteHybrid},
    Family{"llama", ReadLlama},
    Family{"mistral", ReadMistral},
    Family{"qwen2", ReadQwen2},
    Family{"qwen3", ReadQwen3},
};

// Settings that forks of these families add, and that change the maths.
void RefuseExtensions(ConfigReader& config) {
  for (const char* key :
       {"quantization_config", "attn_logit_softcapping", "final_logit_softcapping",
        "dual_chunk_attention_config", "per_layer_config", "clip_qkv"}) {
    if (config.Has(key)) config.Refuse(key);
  }
  for (const char* key : {"add_cross_attention", "rope_interleaved", "alibi"}) {
    if (config.Flag(key, false)) config.Refuse(key);
  }
  if (!config.Flag("is_causal", true)) config.Refuse("is_causal");
}

}  // namespace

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
