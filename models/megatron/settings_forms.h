// Brings the forms in which the releases of Megatron-LM and Bridge state a model to one flat form.
#pragma once

#include "util/json.h"

namespace chorus {

// From those two sections of a run_config.yaml.
Json FlattenRunConfig(Json model, const Json& tokenizer);

// Whether Megatron-LM wrote the run_config.yaml that `settings` came from, and not Bridge.
bool IsMegatronLmConfig(const Json& settings);

// Gives `settings` the YaRN of Megatron-LM's `arguments`, under Core's names. Its run_config.yaml
// leaves those out.
void TakeYarnFromArguments(const Json& arguments, Json& settings);

// Restates a hybrid stack in which mixers and MLPs take turns as the GPTModel with half as many
// layers that computes the same. A stack that only Granite's family can express keeps its pattern.
void PairHybridLayers(Json& settings);

// Bridge's Gemma classes give windows and rope bases in forms of their own, and imply some settings
// in their code. This restates them in Core's terms, or else in those of the dense Gemma 4.
void RestateGemma(Json& settings);

}  // namespace chorus
