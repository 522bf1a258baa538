// The model families, each a function from a config.json to a DecoderConfig.
#pragma once

#include "models/config/config_reader.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

// Chooses the family by `model_type`. Faults are left in `config`.
DecoderConfig ReadDecoderConfig(ConfigReader& config);

DecoderConfig ReadGpt2(ConfigReader& config);
DecoderConfig ReadGranite(ConfigReader& config);
DecoderConfig ReadGraniteHybrid(ConfigReader& config);
DecoderConfig ReadLlama(ConfigReader& config);
DecoderConfig ReadMistral(ConfigReader& config);
DecoderConfig ReadQwen2(ConfigReader& config);
DecoderConfig ReadQwen3(ConfigReader& config);

}  // namespace chorus
