// The model families, each a function from a config.json to a DecoderConfig.
#pragma once

#include "models/config/config_reader.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

// Chooses the family by `model_type`. Faults are left in `config`.
DecoderConfig ReadDecoderConfig(ConfigReader& config);

// A multimodal model whose `text_config` describes a family of ours.
struct Wrapper {
  std::string_view model_type;
  std::string_view text_model;
  bool names_its_text_model = false;  // then that is only the default
  bool ties_by_default = false;       // its embeddings
};
const Wrapper* FindWrapper(std::string_view model_type);
bool MayBeWrapped(std::string_view model_type);

DecoderConfig ReadArcee(ConfigReader& config);
DecoderConfig ReadDeepseekV3(ConfigReader& config);
DecoderConfig ReadDeepseekV32(ConfigReader& config);
DecoderConfig ReadDeepseekV4(ConfigReader& config);
DecoderConfig ReadGemma3(ConfigReader& config);
DecoderConfig ReadGemma4(ConfigReader& config);
DecoderConfig ReadGlm4Moe(ConfigReader& config);
DecoderConfig ReadGlm4MoeLite(ConfigReader& config);
DecoderConfig ReadGlmMoeDsa(ConfigReader& config);
DecoderConfig ReadGpt2(ConfigReader& config);
DecoderConfig ReadGptOss(ConfigReader& config);
DecoderConfig ReadGranite(ConfigReader& config);
DecoderConfig ReadGraniteHybrid(ConfigReader& config);
DecoderConfig ReadGraniteMoe(ConfigReader& config);
DecoderConfig ReadLlama(ConfigReader& config);
DecoderConfig ReadMiniMaxM2(ConfigReader& config);
DecoderConfig ReadMinistral3(ConfigReader& config);
DecoderConfig ReadMistral(ConfigReader& config);
DecoderConfig ReadMixtral(ConfigReader& config);
DecoderConfig ReadNemotron(ConfigReader& config);
DecoderConfig ReadNemotronH(ConfigReader& config);
DecoderConfig ReadOlmo2(ConfigReader& config);
DecoderConfig ReadOlmo3(ConfigReader& config);
DecoderConfig ReadPhi3(ConfigReader& config);
DecoderConfig ReadQwen2(ConfigReader& config);
DecoderConfig ReadQwen3(ConfigReader& config);
DecoderConfig ReadQwen35(ConfigReader& config);
DecoderConfig ReadQwen35Moe(ConfigReader& config);
DecoderConfig ReadQwen3Moe(ConfigReader& config);
DecoderConfig ReadQwen3Next(ConfigReader& config);
DecoderConfig ReadSmolLm3(ConfigReader& config);
DecoderConfig ReadStableLm(ConfigReader& config);
DecoderConfig ReadStarcoder2(ConfigReader& config);

}  // namespace chorus
