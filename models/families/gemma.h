// What Gemma 3 and Gemma 4 have in common.
#pragma once

#include "models/families/common.h"

namespace chorus {

// All but the ropes, attention's scale and the windows. Gemma 3's norms are `zero_centered`.
LlamaParts ReadGemmaParts(ConfigReader& config, int vocab_size, bool zero_centered);

// Gives Gemma 4's layers without a window their own heads, and all layers their ropes. The last
// layers get the keys of earlier ones. Returns the first of those.
int ReadGemma4Attention(ConfigReader& config, DecoderConfig& decoder);

// `layer` has only its attention and its MLP or experts.
void NameGemma4InMegatron(LayerConfig& layer);

}  // namespace chorus
