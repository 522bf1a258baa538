// Rotary position embeddings: from a config's settings to a frequency for each pair of dimensions.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "models/config/config_reader.h"

namespace chorus {

// What the frequencies were made from, with transformers' defaults filled in.
struct RopeSettings {
  std::string type = "default";
  double theta = 0;
  double factor = 1;
  int original_context = 0;
  // Pairs that turn fewer times than the first in the original context are slowed, and those that
  // turn more often than the second are not: Llama 3's two factors, or YaRN's betas.
  double few_turns = 0;
  double many_turns = 0;
  bool truncate = true;
};

struct Rope {
  std::vector<float> frequencies;  // [rotated dimensions / 2], radians per position
  float scale = 1;                 // on the cosines and sines
  int extended_context = 0;        // the context that YaRN or dynamic rope stretches to, else 0
  double logit_gain = 1;           // YaRN's, which only DeepSeek applies, to whole heads
  int usual_length = 0;            // past which dynamic rope raises its base; 0 for the other kinds
  // LongRoPE also has a usual length. A longer sequence takes these frequencies at every position.
  bool switches = false;
  std::vector<float> long_frequencies;
  RopeSettings settings;
  std::set<std::string> ignored_keys;  // those that transformers ignores too
};

// What transformers assumes for a family.
struct RopeDefaults {
  double theta = 10000;
  std::optional<double> partial_factor;  // set if the family may rotate only a part of each head
  std::string_view scaling;              // JSON: the settings, if the config names no rope_type
  bool always_longrope = false;          // what Phi-3's older configs call "su" or "yarn"
};

// Reads `rope_parameters`, which ReadModelConfig has made from the older spellings.
Rope ReadRope(ConfigReader& config, int head_dim, int max_positions,
              const RopeDefaults& defaults = {});

// The same for a family whose layers with a window have a rope of their own. Settings that name no
// kind of layer are for those without.
Rope ReadRopeOfLayers(ConfigReader& config, bool sliding, int head_dim, int max_positions,
                      const RopeDefaults& defaults);

// The rows of RopeTableOp::frequencies, one after another.
std::vector<float> FrequenciesByLength(const Rope& rope);

}  // namespace chorus
