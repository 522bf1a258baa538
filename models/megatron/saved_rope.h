// Restates a Megatron save's rotary embeddings as Hugging Face's rope_parameters.
#pragma once

#include "models/config/config_reader.h"
#include "util/json.h"

namespace chorus {

bool HasSavedRope(ConfigReader& saved);

// The share of a head that is rotated.
double ReadSavedRotaryShare(ConfigReader& saved);

// Leaves out that share. Faults are left in `saved`.
Json ReadSavedRope(ConfigReader& saved, bool from_arguments);

}  // namespace chorus
