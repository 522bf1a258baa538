#include "models/families/common.h"
#include "models/families/families.h"

namespace chorus {

DecoderConfig ReadMistral(ConfigReader& config) {
  DecoderConfig decoder = ReadLlamaShape(config, {.max_positions = 131072, .kv_heads = 8});
  ReadLayerTypes(config, ReadWindow(config), /*first_sliding=*/0, decoder);
  return decoder;
}

}  // namespace chorus
