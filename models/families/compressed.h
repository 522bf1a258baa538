// The settings of compressed attention, as DeepSeek spells them.
#pragma once

#include "models/families/common.h"

namespace chorus {

// One for each layer. Also gives `parts` its two ropes.
std::vector<CompressedConfig> ReadCompressedAttention(ConfigReader& config, LlamaParts& parts);

}  // namespace chorus
