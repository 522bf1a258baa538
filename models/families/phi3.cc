#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadPhi3(ConfigReader& config) {
  constexpr RopeDefaults kRope{.partial_factor = 1, .always_longrope = true};
  LlamaParts parts =
      ReadLlamaShape(config, {.max_positions = 4096, .norm_epsilon = 1e-5, .rope = kRope});
  ReadLayerTypes(config, ReadWindow(config, /*usual=*/0), parts);
  AttentionNames& names = parts.attention.names;
  names.query = names.key = names.value = "self_attn.qkv_proj";
  parts.mlp.names.gate = parts.mlp.names.up = "mlp.gate_up_proj";
  return parts.Stack();
}

}  // namespace chorus
