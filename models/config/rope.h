// Rotary position embeddings: from a config's settings to a frequency for each pair of dimensions.
#pragma once

#include <vector>

#include "models/config/config_reader.h"

namespace chorus {

struct Rope {
  std::vector<float> frequencies;  // [head_dim / 2], radians per position
  float scale = 1;                 // on the cosines and sines
  int extended_context = 0;        // the context that YaRN stretches to, else 0
};

// Reads `rope_parameters`, which ReadModelConfig has made from the older spellings.
Rope ReadRope(ConfigReader& config, int head_dim, int max_positions);

}  // namespace chorus
