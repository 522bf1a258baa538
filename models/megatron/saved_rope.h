// Restates a Megatron save's rotary embeddings as Hugging Face's rope_parameters.
#pragma once

#include "models/config/config_reader.h"
#include "util/json.h"

namespace chorus {

bool HasSavedRope(ConfigReader& saved);

// The share of a head that is rotated.
double ReadSavedRotaryShare(ConfigReader& saved);

// Leaves out that share. Faults are left in `saved`.
// In Gemma and DeepSeek-V4, `sliding` layers, which see only a window, have their own.
Json ReadSavedRope(ConfigReader& saved, bool from_arguments, bool sliding = false);

// Whether `no_rope_freq` exempts this one of the `layers`.
bool SkipsRope(ConfigReader& saved, size_t layer, size_t layers);

// Ministral 3's, which Bridge keeps in a copy of its Hugging Face config. See AttentionConfig.
struct QueryGrowth {
  double growth = 0;
  int period = 1;
};
QueryGrowth ReadSavedQueryGrowth(ConfigReader& saved);

}  // namespace chorus
