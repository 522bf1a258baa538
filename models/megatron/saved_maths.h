// Reads what a save's settings compute, and refuses what no family of ours can.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "models/config/config_reader.h"
#include "models/decoder/decoder_config.h"
#include "models/megatron/settings.h"

namespace chorus {

// Refuses, by name, settings that change the maths in a way that no family of ours has. They hold
// whichever config is used.
absl::Status CheckMegatronSettings(const MegatronSettings& settings);

inline constexpr const char* kAttentionVariant = "experimental_attention_variant";
// The class of the config that a run_config.yaml nests in its model's.
inline constexpr const char* kTransformerClass = "transformer._target_";
// Each lists the functions and classes from outside Megatron Core that make up the layers.
inline constexpr std::array kLayerSpecKeys = {"transformer_layer_spec", "hybrid_stack_spec",
                                              "mamba_stack_spec"};

// "torch.nn.functional.silu" gives "silu".
std::string TargetName(const Json* value);

// Bridge's classes and layer specs whose code adds maths that their settings do not state.
enum class SavedCode : uint8_t { kCore, kGemma3, kGemma4, kMinimaxM2, kMinistral3 };
SavedCode ReadSavedCode(ConfigReader& saved);
inline bool IsGemmaCode(SavedCode code) {
  return code == SavedCode::kGemma3 || code == SavedCode::kGemma4;
}

// The two kinds of attention in which a token chooses its keys: DeepSeek-V3.2's and DeepSeek-V4's.
inline bool HasSavedIndexer(ConfigReader& saved) {
  return saved.Text(kAttentionVariant, "") == "dsa";
}
inline bool HasSavedCompression(ConfigReader& saved) {
  return saved.Text(kAttentionVariant, "") == "dsv4_hybrid";
}

// Not null, false, 0 or an empty list.
bool IsOn(const Json* value);

// Bridge and Megatron-LM name some settings differently.
inline const char* Either(ConfigReader& saved, const char* first, const char* second) {
  return saved.Has(first) ? first : second;
}

inline const char* ExpertCountKey(ConfigReader& saved) {
  return Either(saved, "num_moe_experts", "num_experts");
}

inline double ReadSavedEpsilon(ConfigReader& saved) {
  return saved.Positive(Either(saved, "norm_epsilon", "layernorm_epsilon"), 1e-5);
}

inline constexpr double kMegatronMambaEpsilon = 1e-5;  // whatever the settings say
// Likewise for a norm that Bridge puts inside a linear, after its product, as it does in Gemma.
inline constexpr float kMegatronPostNormEpsilon = 1e-5F;
inline bool IsInsideLinear(const NormConfig& norm) {
  return norm.megatron_name.ends_with(".post_layernorm");
}
// And for the values of a Gemma 4 without experts.
inline constexpr float kMegatronValueEpsilon = 1e-6F;
inline constexpr float kMegatronStreamEpsilon = 1e-6F;  // and for StreamGatesConfig::epsilon

inline const char* PatternKey(ConfigReader& saved) {
  return Either(saved, "hybrid_layer_pattern", "hybrid_override_pattern");
}

// The symbols of a hybrid stack's own layers, as in "M-*E"; empty for any other stack.
std::string ReadHybridPattern(ConfigReader& saved);

// As Hugging Face names it. One that the families don't know is passed on, for them to refuse.
std::string ReadSavedActivation(ConfigReader& saved, bool from_arguments);
// What Megatron's quick GELU, its clamp and its offset make of a gated SiLU.
GateShape ReadSavedGateShape(ConfigReader& saved, bool from_arguments);
inline constexpr float kQuickGeluSharpness = 1.702F;

// As Hugging Face counts it, with a token's own key; 0 for none.
int ReadSavedWindow(ConfigReader& saved);
// Whether that window, if there is one, applies to this one of the `layers`.
bool IsSliding(ConfigReader& saved, size_t layer, size_t layers);
// That for every layer, as `layer_types`.
Json ListSavedWindows(ConfigReader& saved);

RoutingRule ReadSavedRouting(ConfigReader& saved);

// Megatron gives all MLPs and experts one activation, gate and choice of biases. This one has them.
const MlpConfig& FirstMlp(const DecoderConfig& config);

// Megatron scores a group by its best top_k / top_groups experts, and RoutingRule by its best two.
inline bool ScoresGroupsAlike(const RoutingRule& rule) {
  return rule.top_groups == rule.groups || rule.top_k / rule.top_groups == 2;
}

}  // namespace chorus
